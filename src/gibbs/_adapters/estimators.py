"""What the scikit-learn estimators share."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array, get_tags

import gibbs
from gibbs._adapters import check_loss
from gibbs._core import WEIGHTS


class DistributionMixin:
    """The methods of a regressor that follow from its ``predict_dist``."""

    predict_dist: Any

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Any, Any]:
        """``(low, high)``: the equal-tailed interval that holds ``level`` of each row's distribution.

        Several outputs each get their own. The uncertainty of the fitted parameters is left out.
        """
        return by_output(self.predict_dist(X)).interval(level)

    def score_samples(self, X: Any, y: Any = None) -> Any:
        """The log-likelihood of each row's ``y``.

        Without ``y``, as scikit-learn calls it, this is the value that the model expects: minus the entropy.
        """
        p = self.predict_dist(X)
        if y is None:
            return -p.entropy()
        y, shape = check_array(y, ensure_2d=False, input_name="y"), p.batch_shape + p.event_shape
        if y.shape != shape and not (y.size == len(y) == shape[0] == np.prod(shape)):
            raise ValueError(f"y must have the shape of the predictions, {shape}; got {y.shape}")
        return p.log_prob(y.reshape(shape))


def by_output(p: gibbs.Distribution) -> gibbs.Distribution:
    """The distribution of each independent coordinate."""
    return gibbs.Distribution(p.loss, p._args, 0)


def regression_loss(loss: Any) -> Any:
    if loss is None:
        return gibbs.SquaredError()
    check_loss(loss)
    if loss._outcome == "class":
        raise ValueError(f"loss must be one for regression; for {loss!r} use GibbsClassifier")
    return loss


def checked_weights(sample_weight: Any, n_rows: int) -> Any:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape {(n_rows,)}; got {weights.shape}")
    WEIGHTS.check(weights)
    if not weights.any():
        raise ValueError("sample_weight must have at least one non-zero weight; all are zero")
    return weights


def fitted_clone(estimator: Any, X: Any, y: Any, weights: Any) -> Any:
    if weights is None:
        return clone(estimator).fit(X, y)
    keyword, last = "", estimator
    while isinstance(last, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = last.steps[-1]
        keyword += f"{name}__"
    return clone(estimator).fit(X, y, **{keyword + "sample_weight": weights})


def held_out_predictions(estimator: Any, X: Any, y: Any, weights: Any, train: Any, test: Any) -> Any:
    """One fold. Unlike ``cross_val_predict``, this lets folds overlap or leave rows out."""
    if get_tags(estimator).input_tags.pairwise:
        X = _safe_indexing(X, train, axis=1)
    model = fitted_clone(
        estimator, _safe_indexing(X, train), y[train], None if weights is None else weights[train]
    )
    return model.predict(_safe_indexing(X, test))
