"""A noise distribution around any regressor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import BaseCrossValidator, GroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, check_array, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

import gibbs
from gibbs._adapters.scikit import shared
from gibbs._base.arrays import Array, check_values
from gibbs._base.storage import public_in
from gibbs._model.loss import family_of
from gibbs._stats.fitting import estimate_linear, estimate_noise


@public_in("gibbs.sklearn")
class NoiseRegressor(shared.DistributionMixin, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Any regressor, with a noise distribution fitted to its cross-validated errors.

    Errors on the training rows would be too small. The regressor is then fitted again, to all rows.

    Parameters
    ----------
    estimator
        The regressor. It gets X as it is given.
    loss
        A gibbs loss. None is `gibbs.SquaredError`. If it has a link, f is that of the regressor's prediction
        plus a fitted constant.
    learn
        The names of the shapes to learn besides the scale, as in `gibbs.fit`.
    cv
        The number of folds, which are not shuffled and keep ``groups`` whole, or a scikit-learn splitter.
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

    __metadata_request__fit = {"groups": True}

    def __init__(
        self,
        estimator: BaseEstimator,
        loss: gibbs.Loss | None = None,
        *,
        learn: Sequence[str] | None = None,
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
        """Fit the noise and the regressor. Both use the weights, and all splitters get ``groups``."""
        loss = shared.regression_loss(self.loss)
        family = family_of(loss)
        if family.bins or any(shape.is_data for shape in family.shapes.values()):
            raise ValueError(f"a prediction of y does not give the f of {loss!r}: use GibbsRegressor")
        if y is None:
            raise ValueError("NoiseRegressor requires y to be passed, but the target y is None")
        y = np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        weights = shared.checked_weights(sample_weight, len(y))
        X, _, groups = indexable(X, y, groups)
        cv = GroupKFold(self.cv) if groups is not None and isinstance(self.cv, int | np.integer) else self.cv
        folds = list(check_cv(cv).split(X, y, groups))
        metadata = {
            keyword: values
            for name, values in (("sample_weight", weights), ("groups", groups))
            if values is not None
            for keyword in _keywords(self.estimator, name)
        }
        self.estimator_ = clone(self.estimator).fit(X, y, **metadata)
        predict = delayed(_held_out_predictions)
        parts = Parallel(self.n_jobs)(predict(self.estimator, X, y, metadata, *fold) for fold in folds)
        f, rows = np.concatenate(parts), np.concatenate([np.arange(len(y))[test] for _, test in folds])
        kind = None if weights is not None and (weights % 1).any() else "frequency"
        if weights is not None or len(rows) > len(y):
            # A row that is held out several times still counts once.
            weights = (1.0 if weights is None else weights[rows]) / np.bincount(rows)[rows]
        held_out = y[rows].reshape(f.shape)
        options = {"learn": self.learn, "weights": weights, "weight_kind": kind, "lenient": True}
        if family.predicts_y or family.components:
            fit = estimate_noise(loss, held_out, f, **options)
        else:
            # A regressor aims at the mean, which is not the inverse link of f under a skew or a mass at 0.
            fit = estimate_linear(loss, np.empty((len(f), 0)), held_out, offset=_on_link(loss, f), **options)
        self.fit_ = shared.without_data(fit)
        self.loss_, self.scale_ = self.fit_.loss, self.fit_.scale
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The regressor's own predictions."""
        check_is_fitted(self, "fit_")
        return self.estimator_.predict(X)

    def predict_dist(self, X: ArrayLike) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row."""
        f = self.predict(X)
        if family_of(self.loss_).predicts_y:
            return self.fit_.given(f)
        return self.fit_.given(np.empty((len(f), 0)), offset=_on_link(self.loss_, f))

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.regressor_tags = inner.regressor_tags or tags.regressor_tags
        tags.non_deterministic = inner.non_deterministic
        return tags


def _on_link(loss: gibbs.Loss, predictions: Array) -> Array:
    low, high = link = family_of(loss).f.link
    must_be = f"strictly between {low} and {high}, for the link function of {loss!r}"
    check_values("the regressor's predictions", predictions, lambda x: (x <= low) | (x >= high), must_be)
    return np.asarray(link(np.asarray(predictions, float)))


def _keywords(estimator: BaseEstimator, name: str) -> list[str]:
    """The arguments of ``fit`` that carry the weights to the regressor, or the groups to each splitter."""
    is_weights = name == "sample_weight"
    if get_config()["enable_metadata_routing"]:
        return [name] * bool(is_weights or get_routing_for_object(estimator).consumes("fit", [name]))
    if isinstance(estimator, Pipeline):
        steps = estimator.steps[-1:] if is_weights else estimator.steps
        return [f"{step}__{keyword}" for step, inner in steps for keyword in _keywords(inner, name)]
    if isinstance(estimator, TransformedTargetRegressor):
        return _keywords(estimator.regressor, name)
    cv = getattr(estimator, "cv", ())
    # A user's own splitter may not say what it takes.
    splits = (
        cv.get_metadata_routing().consumes("split", [name])
        if hasattr(cv, "get_metadata_routing")
        else hasattr(cv, "split")
    )
    return [name] * bool(is_weights or splits or has_fit_parameter(estimator, name))


def _held_out_predictions(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: Array,
    metadata: dict[str, ArrayLike],
    train: Array,
    test: Array,
) -> Array:
    """One fold. Unlike ``cross_val_predict``, this lets folds overlap or leave rows out."""
    if get_tags(estimator).input_tags.pairwise:
        X = _safe_indexing(X, train, axis=1)
    own = {keyword: _safe_indexing(values, train) for keyword, values in metadata.items()}
    model = clone(estimator).fit(_safe_indexing(X, train), y[train], **own)
    return model.predict(_safe_indexing(X, test))
