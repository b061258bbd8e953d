"""A noise distribution around any regressor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, check_array, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

import gibbs
from gibbs._adapters.scikit import shared
from gibbs._base.arrays import Array
from gibbs._base.storage import public_in
from gibbs._model.loss import family_of
from gibbs._stats.fitting import estimate_noise


@public_in("gibbs.sklearn")
class NoiseRegressor(shared.DistributionMixin, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Any regressor, with a noise distribution fitted to its cross-validated errors.

    Errors on the training rows would be too small. The regressor is then fitted again, to all rows.

    Parameters
    ----------
    estimator
        The regressor. It gets X as it is given.
    loss
        A gibbs loss whose f is in the units of y. None is `gibbs.SquaredError`.
    learn
        The names of the shapes to learn, besides the scale.
    cv
        The number of folds, which are not shuffled, or any scikit-learn splitter.
    n_jobs
        How many folds are fitted at once.

    Attributes
    ----------
    estimator_
        The regressor, fitted to all rows.
    loss_, scale_, fit_
        The loss with its learned shapes, the scale, and the `gibbs.Fit` of the noise without its data.

    Examples
    --------
    >>> from gibbs.sklearn import NoiseRegressor
    >>> from sklearn.dummy import DummyRegressor
    >>> model = NoiseRegressor(DummyRegressor(), gibbs.AbsoluteError(), cv=2)
    >>> round(model.fit(np.zeros((4, 1)), [0.0, 2.0, 4.0, 6.0]).scale_, 6)
    4.0
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        loss: gibbs.Loss | None = None,
        *,
        learn: Sequence[str] = (),
        cv: int | BaseCrossValidator | Iterable[tuple[Array, Array]] = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.learn = learn
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the noise and the regressor. Both use the weights; ``groups`` goes to the splitter."""
        loss = shared.regression_loss(self.loss)
        if not family_of(loss).predicts_y:
            raise ValueError(
                f"loss must take predictions in the units of y, but {loss!r} has a link function"
            )
        if y is None:
            raise ValueError("NoiseRegressor requires y to be passed, but the target y is None")
        y = np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        weights = shared.checked_weights(sample_weight, len(y))
        X, _, groups = indexable(X, y, groups)
        folds = list(check_cv(self.cv).split(X, y, groups))
        self.estimator_ = _fitted_clone(self.estimator, X, y, weights)
        predict = delayed(_held_out_predictions)
        parts = Parallel(self.n_jobs)(predict(self.estimator, X, y, weights, *fold) for fold in folds)
        f, rows = np.concatenate(parts), np.concatenate([np.arange(len(y))[test] for _, test in folds])
        if weights is not None or len(rows) > len(y):
            # A row that is held out several times still counts once.
            weights = (1.0 if weights is None else weights[rows]) / np.bincount(rows)[rows]
        held_out = y[rows].reshape(f.shape)
        self.fit_ = shared.without_data(
            estimate_noise(loss, held_out, f, learn=self.learn, weights=weights, lenient=True)
        )
        self.loss_, self.scale_ = self.fit_.loss, self.fit_.scale
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The regressor's own predictions f."""
        check_is_fitted(self, "fit_")
        return self.estimator_.predict(X)

    def predict_dist(self, X: ArrayLike) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row."""
        f = self.predict(X)
        return self.fit_.given(f)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.regressor_tags = inner.regressor_tags or tags.regressor_tags
        tags.non_deterministic = inner.non_deterministic
        return tags


def _fitted_clone(estimator: BaseEstimator, X: ArrayLike, y: Array, weights: Array | None) -> BaseEstimator:
    if weights is None:
        return clone(estimator).fit(X, y)
    keyword, last = "", estimator
    while isinstance(last, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = last.steps[-1]
        keyword += f"{name}__"
    return clone(estimator).fit(X, y, **{keyword + "sample_weight": weights})


def _held_out_predictions(
    estimator: BaseEstimator, X: ArrayLike, y: Array, weights: Array | None, train: Array, test: Array
) -> Array:
    """One fold. Unlike ``cross_val_predict``, this lets folds overlap or leave rows out."""
    if get_tags(estimator).input_tags.pairwise:
        X = _safe_indexing(X, train, axis=1)
    model = _fitted_clone(
        estimator, _safe_indexing(X, train), y[train], None if weights is None else weights[train]
    )
    return model.predict(_safe_indexing(X, test))
