"""The scikit-learn estimator."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

import gibbs
from gibbs._adapters.scikit import shared
from gibbs._base.arrays import Array, check_values
from gibbs._base.labels import Labels
from gibbs._base.optional import require
from gibbs._base.progress import Progress
from gibbs._base.storage import FORMAT, State, check_format, public_in
from gibbs._core import as_array
from gibbs._model.censored import Censored, Outcome
from gibbs._model.loss import family_of, with_shape
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.estimation import estimate_arrays
from gibbs._stats.inputs import encode_groups, require_count

from .features import Chosen, learn_features, read_features
from .folds import deal
from .growth import Growth, Settings
from .objective import Objective, Scores, given, limits_of
from .trees import Table, Trees

# The fitted state, by its names in a pickle. Each is an attribute with an underscore before it.
_FITTED = ("start", "limits", "levels", "unit", "has_offset", "row_shapes")


@public_in("gibbs.sklearn")
class BoostedRegressor(shared.DistributionMixin, RegressorMixin, BaseEstimator):
    """Boosted trees for f, the scale and the shapes of any loss on one number. It needs LightGBM.

    Trees are grown in each of ``n_folds`` folds for as long as the held-out likelihood rises, and the folds
    are averaged. The scale and the shapes are fitted to held-out errors, since training errors are too small.

    Parameters
    ----------
    loss
        A gibbs loss. None is `gibbs.SquaredError`.
    learn
        The shapes that get trees. None takes those that `gibbs.fit` learns by default.
    n_estimators
        The most trees for f in each fold. Each other parameter gets at most a third as many.
    learning_rate, num_leaves, min_samples_leaf
        The first rate of the trees for f, and the size of the finest. The other trees follow from these.
    n_folds
        The number of folds. Time is in proportion to it.
    categorical_features
        The names or positions of columns of categories, besides a data frame's categorical and text columns.
    progress
        Whether to show a line of progress on standard error.
    random_state
        Seeds the folds and the trees.

    Attributes
    ----------
    importances_
        For each parameter by name, each feature's share of what its trees gained.
    feature_importances_
        Those of f.
    n_trees_
        For each parameter by name, its number of trees in a fold. With none it is a constant.
    held_out_log_likelihood_
        The mean over the training rows, each under the fold that did not see it.
    loss_
        The loss, with any shapes that are learned but not boosted, as a vector of cuts is.

    Examples
    --------
    >>> from gibbs.sklearn import BoostedRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(4000, 1))
    >>> y = rng.normal(10 * X[:, 0], 1 + 2 * X[:, 0])
    >>> p = BoostedRegressor(random_state=0).fit(X, y).predict_dist([[0], [1]])
    >>> abs(p.mean()).round(), p.std().round()
    (array([ 0., 10.]), array([1., 3.]))
    """

    def __init__(
        self,
        loss: gibbs.Loss | None = None,
        *,
        learn: Sequence[str] | None = None,
        n_estimators: int = 600,
        learning_rate: float = 0.1,
        num_leaves: int = 31,
        min_samples_leaf: int = 4,
        n_folds: int = 5,
        categorical_features: Chosen = None,
        progress: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.loss = loss
        self.learn = learn
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.min_samples_leaf = min_samples_leaf
        self.n_folds = n_folds
        self.categorical_features = categorical_features
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: Outcome,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **shape: ArrayLike,
    ) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X
            Features, which may be missing.
        y
            The outcomes, which may be `gibbs.Censored`.
        sample_weight
            A weight of 2 is a repeated row.
        offset
            Added to f, as the log of an exposure is. Every prediction then needs one.
        groups
            Labels of rows that are held out together, such as those of one person.
        **shape
            A shape that is known for each row, as a number of trials is. Every prediction then needs it.
        """
        require("BoostedRegressor", "lightgbm")
        self.__dict__.pop("_trees", None)
        loss, settings = shared.regression_loss(self.loss), self._settings()
        if not (family := family_of(loss)).is_scalar:
            raise ValueError(f"loss must be one on a single number; got {loss!r}")
        Labels().check(X=X, y=y, sample_weight=sample_weight, offset=offset, groups=groups, **shape)
        X, self._levels = learn_features(self, X, self.categorical_features)
        y, n = _outcomes(y, len(X)), len(X)
        weights = shared.checked_weights(sample_weight, n)
        weights = np.ones(n) if weights is None else weights
        learned = self._learned(loss, shape)
        own = {name: v for name, v in loss.shape.items() if np.ndim(v) > family.shapes[name].row_axes}
        data = {name: _by_row(name, values, n) for name, values in (own | shape).items()}
        self._has_offset, self._row_shapes = offset is not None, list(data)
        offset = _by_row("offset", 0.0 if offset is None else offset, n)

        loss = with_shape(loss, **{name: values.max() for name, values in data.items()})
        known = data | {"offset": offset} if self._has_offset else data
        options = Options(loss, learn=learned, lenient=True)
        constant = estimate_arrays(options, None, X=np.empty((n, 0)), y=y, weights=weights, **known)
        vectors = [name for name in learned if np.ndim(loss.shape[name])]
        noise = [p for p in family.parameters[1:] if p.name in learned or (p is family.scale and p.learned)]
        values = {"scale": constant.scale, **constant.loss.shape}
        start = {p.name: float(p.link(values[p.name])) for p in noise if p.name not in vectors}
        self._limits = {p.name: limits_of(p, start[p.name]) for p in noise if p.name in start}
        start = {name: float(np.clip(value, *self._limits[name])) for name, value in start.items()}

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        columns = [*((y.low, y.high) if isinstance(y, Censored) else (y,)), offset, *data.values()]
        folds = deal(
            X, columns, weights, None if groups is None else encode_groups(groups, n), self.n_folds, rng
        )
        if groups is not None and folds.n_folds < 2:
            raise ValueError("groups has a single group, so no rows can be held out")
        rows = folds.rows
        data = {name: values[rows] for name, values in data.items()}
        objective = Objective(constant.loss, y[rows], folds.weights, data, self._limits)
        with Progress("BoostedRegressor", self.progress) as report:
            growth = Growth(
                objective, {"f": float(constant.intercept), **start}, offset[rows], folds, vectors, report
            )
            self._unit, self._start = growth.unit, growth.start
            if folds.n_folds > 1:
                growth.grow_f(Table(X[rows], list(self._levels), folds, rng), settings)
            if folds.n_folds > 1 and start:
                wider = self._beside(X[rows], np.asarray(growth.held["f"]))
                growth.grow_noise(Table(wider, list(self._levels), folds, rng), settings)
        self.loss_, self.held_out_log_likelihood_ = objective.loss, growth.log_likelihood
        self._start, self._trees = growth.start, growth.trees
        return self

    def _settings(self) -> Settings:
        require_count(self.n_folds, "n_folds", 2)
        if not isinstance(self.learning_rate, numbers.Real) or not 0 < self.learning_rate <= 1:
            raise ValueError(f"learning_rate must be above 0 and at most 1; got {self.learning_rate!r}")
        return Settings(
            require_count(self.n_estimators, "n_estimators", 0),
            float(self.learning_rate),
            require_count(self.num_leaves, "num_leaves", 2),
            require_count(self.min_samples_leaf, "min_samples_leaf", 1),
        )

    def _learned(self, loss: gibbs.Loss, known: Mapping[str, ArrayLike]) -> list[str]:
        shapes = family_of(loss).shapes
        for name in known.keys() - shapes.keys():
            raise TypeError(f"{name!r} is not an argument of fit, nor a shape of {loss!r}")
        if self.learn is None:
            return [name for name, shape in shapes.items() if shape.learned and name not in known]
        names = [self.learn] if isinstance(self.learn, str) else list(self.learn)
        for name in known.keys() & set(names):
            raise ValueError(f"{name} is given for each row, so learn cannot name it")
        return names

    def _beside(self, X: Array, f: Array) -> Array:
        """The noise often follows the prediction, so that is one more feature for it."""
        return np.column_stack([X, (f - self._start["f"]) / self._unit])

    def predict_dist(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, **shape: ArrayLike
    ) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row. ``offset`` and ``shape`` are as in `fit`."""
        check_is_fitted(self)
        Labels().check(X=X, offset=offset, **shape)
        X = read_features(self, X, self._levels)
        if self._has_offset != (offset is not None):
            how = "an offset, so it needs" if self._has_offset else "no offset, so it takes no"
            raise ValueError(f"this model was fitted with {how} offset=")
        for name in set(self._row_shapes) - shape.keys():
            raise ValueError(f"this model was fitted with {name} for each row, so it needs {name}=")
        for name in shape.keys() & self._start.keys():
            raise ValueError(f"{name} is predicted by this model, so it cannot be given")
        data = {name: _by_row(name, values, len(X)) for name, values in shape.items()}
        f = self._score("f", X) + _by_row("offset", 0.0 if offset is None else offset, len(X))
        wider = self._beside(X, f)
        scores: Scores = {name: self._score(name, wider) for name in self._limits}
        return given(self.loss_, scores | {"f": f}, self._limits, data)

    def _score(self, name: str, X: Array) -> Array:
        return sum((trees.predict(X) for trees in self._trees[name]), np.full(len(X), self._start[name]))

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, **shape: ArrayLike) -> Array:
        """The mean of each row's distribution, or its median where the tails are too heavy for a mean."""
        p = self.predict_dist(X, offset=offset, **shape)
        mean = p.mean()
        return mean if np.isfinite(mean).all() else np.where(np.isfinite(mean), mean, p.icdf(0.5))

    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, *, offset: ArrayLike | None = None, **shape: ArrayLike
    ) -> tuple[Array, Array]:
        """``(low, high)``: the equal-tailed interval that holds ``level`` of each row's distribution."""
        return self.predict_dist(X, offset=offset, **shape).interval(level)

    def score_samples(
        self, X: ArrayLike, y: Outcome | None = None, *, offset: ArrayLike | None = None, **shape: ArrayLike
    ) -> Array:
        """The log-likelihood of each row's ``y``, or without it the expected one: minus the entropy."""
        p = self.predict_dist(X, offset=offset, **shape)
        Labels().check(X=X, y=y)
        return -p.entropy() if y is None else p.log_prob(_outcomes(y, p.batch_shape[0]))

    @property
    def n_trees_(self) -> dict[str, int]:
        check_is_fitted(self)
        return {name: sum(trees.rounds for trees in all_trees) for name, all_trees in self._trees.items()}

    @property
    def importances_(self) -> dict[str, Array]:
        check_is_fitted(self)
        shares: dict[str, Array] = {}
        width = self.n_features_in_
        for name, all_trees in self._trees.items():
            gains = sum((trees.gains() for trees in all_trees), np.zeros(width + (name != "f")))
            if name != "f":  # a split on f is credited to the features that make f
                gains = gains[:width] + gains[width] * shares["f"]
            shares[name] = gains / (gains.sum() or 1.0)
        return shares

    @property
    def feature_importances_(self) -> Array:
        return self.importances_["f"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_trees")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if isinstance(self.loss, gibbs.Loss):
            tags.target_tags.positive_only = family_of(self.loss).support.limits[0] >= 0
        return tags

    def __getstate__(self) -> State:
        attributes = dict(vars(self))
        state = {"format": FORMAT, "attributes": attributes}
        if self.__sklearn_is_fitted__():
            state["fitted"] = {name: attributes.pop(f"_{name}") for name in _FITTED}
            state["trees"] = {name: [t.plain() for t in ts] for name, ts in attributes.pop("_trees").items()}
        if "feature_names_in_" in attributes:
            state["columns"] = attributes.pop("feature_names_in_").tolist()
        return state

    def __setstate__(self, state: State) -> None:
        check_format(state.get("format"), "BoostedRegressor")
        self.__dict__.update(state["attributes"])
        if "fitted" in state:
            require("BoostedRegressor", "lightgbm")
            self.__dict__.update({f"_{name}": value for name, value in state["fitted"].items()})
            self._trees = {name: [Trees.restored(*t) for t in ts] for name, ts in state["trees"].items()}
        if "columns" in state:
            self.feature_names_in_ = np.array(state["columns"], dtype=object)


def _outcomes(y: Outcome | None, n: int) -> Array | Censored:
    if y is None:
        raise ValueError("BoostedRegressor requires y to be passed, but the target y is None")
    read: Array | Censored = (
        y
        if isinstance(y, Censored)
        else column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), warn=True)
    )
    if read.shape != (n,):
        raise ValueError(f"y must have one value for each of the {n} rows of X; got shape {read.shape}")
    return read


def _by_row(name: str, values: ArrayLike, n: int) -> Array:
    array = np.asarray(as_array(name, values), np.float64)
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} must have one value for each of the {n} rows of X; got shape {array.shape}")
    check_values(name, array, lambda value: ~(np.abs(value) < math.inf), "finite")
    return np.broadcast_to(array, n)
