"""What the scikit-learn estimators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

import gibbs
from gibbs._base.arrays import Array
from gibbs._core import WEIGHTS
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Outcome
from gibbs._model.loss import check_loss, family_of, with_shape


class DistributionMixin:
    """The methods of a regressor that follow from its ``predict_dist``."""

    predict_dist: Callable[..., gibbs.Distribution]
    loss: gibbs.Loss | None

    def set_params(self, **params: ArrayLike) -> Self:
        """As for any estimator. A shape of the loss is named as in ``loss__delta``."""
        shapes = {key[len("loss__") :]: params.pop(key) for key in list(params) if key.startswith("loss__")}
        super().set_params(**params)  # type: ignore[misc]
        if shapes:
            loss = regression_loss(self.loss)
            for name in shapes.keys() - loss.shape.keys():
                raise ValueError(f"loss__{name} is not a shape of {loss!r}; it has {list(loss.shape)}")
            self.loss = with_shape(loss, **shapes)
        return self

    def predict_interval(self, X: ArrayLike, level: float = 0.95, **by_row: ArrayLike) -> tuple[Array, Array]:
        """``(low, high)``: the equal-tailed interval that holds ``level`` of each row's distribution.

        Several outputs each get their own. The uncertainty of the fitted parameters is left out.
        ``by_row`` is what ``predict_dist`` takes, such as ``trials``.
        """
        p = self.predict_dist(X, **by_row)
        if family_of(p.loss).has_covariance:  # each output alone is normal
            p = gibbs.SquaredError().given(p.mean(), scale=2**0.5 * p.std())
        return by_output(p).interval(level)

    def score_samples(self, X: ArrayLike, y: Outcome | None = None, **by_row: ArrayLike) -> Array:
        """The log-likelihood of each row's ``y``.

        Without ``y``, as scikit-learn calls it, this is the value that the model expects: minus the entropy.
        """
        p = self.predict_dist(X, **by_row)
        if y is None:
            return -p.entropy()
        if isinstance(y, gibbs.Censored):
            return p.log_prob(y)
        y, shape = np.asarray(check_array(y, ensure_2d=False, input_name="y")), p.batch_shape + p.event_shape
        if y.shape != shape and not (y.size == len(y) == shape[0] == np.prod(shape)):
            raise ValueError(f"y must have the shape of the predictions, {shape}; got {y.shape}")
        return p.log_prob(y.reshape(shape))


def by_output(p: gibbs.Distribution) -> gibbs.Distribution:
    """The distribution of each independent coordinate."""
    return gibbs.Distribution(p.loss, batch_of(p).args, 0)


def validated(model: BaseEstimator, X: ArrayLike, y: Outcome, **options: bool) -> tuple[ArrayLike, Array]:
    """X keeps the column names that it had as a pandas data frame, for the fit's summary."""
    is_censored = isinstance(y, gibbs.Censored)
    matrix, outcomes = validate_data(model, X, np.zeros(np.shape(y)) if is_censored else y, **options)
    if hasattr(X, "iloc") and hasattr(X, "axes") and len(X.axes) == 2:
        matrix = type(X)(matrix, *X.axes, copy=False)  # type: ignore[call-arg,call-overload]
    return matrix, y if is_censored else outcomes  # type: ignore[return-value]


def without_data(fit: gibbs.Fit) -> gibbs.Fit:
    """The fit as a pickle holds it."""
    stored = object.__new__(gibbs.Fit)
    stored.__setstate__(fit.__getstate__())
    return stored


def regression_loss(loss: gibbs.Loss | None) -> gibbs.Loss:
    if loss is None:
        return gibbs.SquaredError()
    check_loss(loss)
    if family_of(loss).has_classes:
        raise ValueError(f"loss must be one for regression; for {loss!r} use GibbsClassifier")
    return loss


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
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
