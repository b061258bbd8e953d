"""The callables of `gibbs.boosting`, which tell from their arguments which booster is calling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

import gibbs
from gibbs._adapters import checked_scale
from gibbs._adapters.boosters import steps, units
from gibbs._adapters.boosters.start import Step, first_step
from gibbs._base.arrays import Array, Values, at_index, find_first
from gibbs._base.storage import public_in
from gibbs._core import as_array
from gibbs._model.censored import Censored, Outcome
from gibbs._model.loss import check_loss, family_of

# A probability that has rounded to 0 or 1 has no curvature, and a leaf's value is divided by it.
_LEAST_CURVATURE = 1e-16
# XGBoost stops early at the highest value of a metric whose name starts with one of these.
_MAXIMISED = ("auc", "map", "ndcg", "pre")
Score = float | tuple[str, float] | tuple[str, float, bool]


@runtime_checkable
class DataSet(Protocol):
    """LightGBM's Dataset or XGBoost's DMatrix."""

    def get_label(self) -> Array | None: ...
    def get_weight(self) -> Array | None: ...


@public_in("gibbs.boosting")
def objective(
    loss: gibbs.Loss, scale: ArrayLike | None = None, *, y: Censored | None = None
) -> Callable[..., tuple[Array, Array]]:
    """The negative log-likelihood's gradient, with a curvature that gives steps of the right length.

    The second derivative of a robust or kinked loss is zero or negative, which ruins a Newton step, so the
    curvature is the Fisher information. It is raised where a step would overshoot, and for a piecewise linear
    loss it is a row's slope over its residual. For a real outcome, gradient and curvature are divided by the
    mean curvature. That leaves the step alone, and regularisation means what it does under the boosters' own
    squared error, in any units. Both are multiplied by the sample weights.

    A booster that is given no ``init_score``, ``base_score`` or ``base_margin`` starts at `starting_score`,
    and its predictions include that. LightGBM keeps it in the first tree, which is then not penalised.
    It cannot under ``use_quantized_grad``, and then starts at 0.

    Parameters
    ----------
    loss
        Any loss but a mixture. The booster's raw scores are its predictions f. Its shapes stay as they are,
        and one such as ``trials`` may have a value for each row.
    scale
        The scale of the noise, in the units of y; one for each output may be given. By default it is
        estimated from the training residuals in every round.
    y
        Censored outcomes, in place of the labels, which must lie in their ranges. XGBoost's own
        ``label_lower_bound`` and ``label_upper_bound`` are read without it.

    Examples
    --------
    >>> import gibbs.boosting, lightgbm
    >>> x = np.repeat([[0.0], [1.0]], 50, axis=0)
    >>> y = 3 * x[:, 0] + np.where(np.arange(100) % 10, 0, 1000)
    >>> robust = gibbs.boosting.objective(gibbs.StudentT())
    >>> lightgbm.LGBMRegressor(objective=robust, verbose=-1).fit(x, y).predict([[0.0], [1.0]]).round(1)
    array([0., 3.])
    """
    check_loss(loss)
    if family_of(loss).components:
        raise TypeError("a booster cannot train the components of a Mixture apart; use gibbs.torch.NLLLoss")
    return _Objective(loss, scale, y)


@public_in("gibbs.boosting")
def metric(
    loss: gibbs.Loss, scale: ArrayLike | None = None, name: str = "nll", *, y: Censored | None = None
) -> Callable[..., Score]:
    """The weighted mean negative log-likelihood of a booster's predictions, in nats. Lower is better.

    Under a booster's own objective these are probabilities or rates, and are put on the loss's link.

    Parameters
    ----------
    scale
        As in `objective`. By default it is the best scale for the rows that are being scored.
    name
        What the booster calls it. In XGBoost, a name that it would maximise gets the prefix ``nll_``.
    y
        As in `objective`, for the one data set that is scored.

    Examples
    --------
    >>> import gibbs.boosting
    >>> gibbs.boosting.metric(gibbs.AbsoluteError(), scale=0.5)([1.0, 3.0], [0.0, 1.0])
    3.0
    """
    # XGBoost splits its log at these.
    if not isinstance(name, str) or not name or any(c.isspace() or c in "-:" for c in name):
        raise ValueError(f"name must be a word without spaces, hyphens or colons; got {name!r}")
    return _Metric(loss, scale, name, y)


@public_in("gibbs.boosting")
def starting_score(
    loss: gibbs.Loss, y: Outcome, scale: ArrayLike | None = None, *, weights: ArrayLike | None = None
) -> Values:
    """The best constant prediction, at which `objective` starts a booster that is given no other start.

    It is a raw score: a float, or an array with an element for each output or class. It suits XGBoost's
    ``base_score``, and each row's ``init_score`` in LightGBM, which leaves that out of its predictions.

    Examples
    --------
    >>> import gibbs.boosting
    >>> round(gibbs.boosting.starting_score(gibbs.AbsoluteError(), [1.0, 2.0, 900.0]), 9)
    2.0
    """
    from gibbs._stats.fitting import estimate_linear

    scale = _scale_or_none(loss, scale)
    y = y if isinstance(y, Censored) else np.atleast_1d(as_array("y", y))
    fit = estimate_linear(
        loss,
        np.empty((len(y), 0)),
        y,
        scale=scale if family_of(loss).has_scale else None,
        weights=weights,
        lenient=True,
    )
    start = fit.predict(np.empty((1, 0)))[0]
    return start if start.ndim else float(start) if family_of(loss).is_residual else units.RawScore(start)


def _learns_scale(loss: gibbs.Loss) -> bool:
    scale = family_of(loss).scale
    return scale is not None and scale.learned


def _scale_or_none(loss: gibbs.Loss, scale: ArrayLike | None) -> Values | None:
    check_loss(loss)
    if scale is None:
        return None if _learns_scale(loss) else 1.0
    return checked_scale(loss, scale)


def _holds(ranges: Censored, labels: Array) -> bool:
    """As far as float32, in which a booster keeps them, can tell."""
    with np.errstate(over="ignore"):
        low, high, y = (x.astype(np.float32) for x in (ranges.low, ranges.high, labels))
    return y.shape == low.shape and not np.any((y < low) | (y > high))


class _Callback:
    def __init__(self, loss: gibbs.Loss, scale: ArrayLike | None, y: Censored | None) -> None:
        if not isinstance(y, Censored | None):
            raise TypeError(
                f"y must be Censored, since exact outcomes are the labels; got {type(y).__name__}"
            )
        self._loss, self._scale, self._y = loss, _scale_or_none(loss, scale), y

    def _read(
        self, first: ArrayLike, second: ArrayLike | DataSet, weights: Array | None
    ) -> tuple[Array | Censored, Array, Array | None]:
        """y, the scores and the weights, from ``(scores, data set)`` or from ``(y, scores)``."""
        labels: object = first
        ranges = self._y
        if isinstance(second, DataSet):
            if hasattr(second, "get_float_info") and (low := second.get_float_info("label_lower_bound")).size:
                ranges = Censored(low, second.get_float_info("label_upper_bound"))
            labels, weights, second = second.get_label(), second.get_weight(), first
            if ranges is not self._y:
                labels = low
            elif labels is None or not np.size(labels):
                raise ValueError("the data set has no labels")
        y, f = np.asarray(as_array("y", labels)), np.asarray(as_array("f", second))
        if not family_of(self._loss).is_scalar and f.ndim != 2:
            raise ValueError(
                f"{self._loss!r} needs a row of scores per sample, but the booster gave shape {f.shape}: "
                "set num_class for classes, or use BinaryCrossEntropy for two"
            )
        if y.size == f.size:
            y = y.reshape(f.shape)  # XGBoost flattens the labels of several outputs
        if ranges is not None and not _holds(ranges, y):
            raise ValueError(f"y is for other rows: labels of shape {y.shape} do not lie in {ranges!r}")
        return (
            y if ranges is None else ranges,
            f,
            None if weights is None or not np.size(weights) else weights,
        )

    def _scale_for(self, y: Array | Censored, f: Array, weights: Array | None) -> Values:
        if self._scale is not None:
            return self._scale
        try:
            return gibbs.fit_noise(self._loss, y, f, learn=(), weights=weights).scale
        except gibbs.NoMaximumError:
            if isinstance(y, Censored) or not family_of(self._loss).predicts_y:
                raise
            # So many rows are fitted exactly that the scale runs to 0; the rest still need a step.
            return float(np.mean(np.abs(np.nan_to_num(y - f)))) or 1.0

    def _given(self, f: Array, scale: Values) -> gibbs.Distribution:
        has_outputs = np.ndim(f) == 2 and family_of(self._loss).is_scalar
        return self._loss.given(f, scale=scale, event_ndim=int(has_outputs))

    def _plain_scale(self) -> object:
        return None if self._scale is None else np.asarray(self._scale).tolist()


class _Objective(_Callback, str):
    """LightGBM's estimators stop early on a metric of their own, unless this text names another."""

    __name__ = "gibbs"
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __new__(cls, loss: gibbs.Loss, scale: ArrayLike | None, y: Censored | None) -> Self:
        family = family_of(loss)
        return str.__new__(
            cls, "l2" if family.is_quadratic and family.is_location_scale and y is None else "custom"
        )

    # LightGBM counts these parameters, and XGBoost looks for the last one's name.
    def __call__(
        self, first: ArrayLike, second: ArrayLike | DataSet, sample_weight: Array | None = None
    ) -> tuple[Array, Array]:
        y, f, weights = self._read(first, second, sample_weight)
        step = self._step(y, f.astype(np.float64, copy=False), weights)

        def best() -> Values:
            try:
                start = starting_score(self._loss, y, self._scale, weights=weights)
            except gibbs.NoMaximumError:  # as when every count is 0
                start = 0.0
            # The last classes may not occur.
            return start if np.shape(start) == f.shape[1:] else np.zeros(f.shape[1:])

        return first_step(f, best, lambda start: self._step(y, np.full(f.shape, start), weights)) or step

    def _step(self, y: Array | Censored, f: Array, weights: Array | None) -> Step:
        family = family_of(self._loss)
        is_scale_free = family.is_quadratic and family.is_location_scale and not isinstance(y, Censored)
        scale = 1.0 if is_scale_free else self._scale_for(y, f, weights)
        slope, curvature = self._newton(y, f, scale, None if weights is None else np.sign(weights))
        unit: Values = 1.0
        if family.predicts_y or _learns_scale(self._loss):
            unit = np.mean(curvature, axis=0) if np.ndim(curvature) == f.ndim else curvature
            unit = np.where(unit > 0, unit, 1.0)
        slope /= -unit
        curvature = np.maximum(curvature / unit, _LEAST_CURVATURE)
        if weights is not None:
            by_row = np.reshape(weights, (-1,) + (1,) * (f.ndim - 1))
            slope, curvature = slope * by_row, curvature * by_row
        return slope, np.broadcast_to(curvature, f.shape).astype(np.float32, order="C")

    def _newton(
        self, y: Array | Censored, f: Array, scale: Values, kept: Array | None
    ) -> tuple[Array, Values]:
        """The slope of each row's log-likelihood, and its curvature."""
        p, family = self._given(f, scale), family_of(self._loss)
        total, slope = p.log_prob_and_grad(y, weights=kept, reduce="sum")
        if not np.isfinite(total):
            # Such a row has no gradient, so the booster would pass over it in silence.
            row = find_first(p.log_prob(y, weights=kept), lambda values: ~np.isfinite(values)) or (0,)
            got = f"({y.low[row]}, {y.high[row]}]" if isinstance(y, Censored) else y[row]
            raise ValueError(
                f"y must be possible under {self._loss!r}; got {got} for a score of {f[row]}{at_index(row)}"
            )
        information = (self._loss.given(0.0, scale=scale) if family.is_location_scale else p).fisher()
        if not np.all(np.isfinite(information)):
            raise ValueError(
                f"the Fisher information of {self._loss!r} is not finite, as at a jump or a sharp cusp, "
                "so it gives a booster no step length"
            )
        if isinstance(y, Censored) and family.is_residual:
            return slope, information
        if family.is_location_scale and slope.any() and not p.log_prob_grad_hess(y, weights=kept)[2].any():
            return slope, steps.across_kinks(slope, y - f)
        if family.is_residual or family.has_logits or not family.is_scalar:
            return slope, information

        def slope_at(move: Array) -> Array:
            return self._given(f + move, scale).log_prob_and_grad(y, weights=kept)[1]

        return slope, steps.without_overshoot(slope, np.maximum(information, _LEAST_CURVATURE), slope_at)

    def __reduce__(self) -> tuple[object, ...]:
        return objective if self._y is None else partial(objective, y=self._y), (
            self._loss,
            self._plain_scale(),
        )

    def __repr__(self) -> str:
        return f"objective({self._loss!r}, scale={self._plain_scale()})"


class _Metric(_Callback):
    def __init__(self, loss: gibbs.Loss, scale: ArrayLike | None, name: str, y: Censored | None) -> None:
        super().__init__(loss, scale, y)
        self._name = name
        # XGBoost reads this one.
        self.__name__ = f"nll_{name}" if name.startswith(_MAXIMISED) and name != "mape" else name

    # LightGBM's estimators pass the weights and groups by position, and XGBoost's pass the weights by name.
    def __call__(
        self,
        first: ArrayLike,
        second: ArrayLike | DataSet,
        *from_lightgbm: Array | None,
        sample_weight: Array | None = None,
    ) -> Score:
        y, scores, weights = self._read(first, second, from_lightgbm[0] if from_lightgbm else sample_weight)
        f = units.raw_scores(family_of(self._loss), scores).astype(np.float64, copy=False)
        scale = self._scale_for(y, f, weights)
        value = -float(self._given(f, scale).log_prob(y, weights=weights, reduce="mean"))
        if hasattr(second, "num_row"):
            return self.__name__, value
        return (self._name, value, False) if from_lightgbm or hasattr(second, "get_label") else value

    def __reduce__(self) -> tuple[object, ...]:
        return metric if self._y is None else partial(metric, y=self._y), (
            self._loss,
            self._plain_scale(),
            self._name,
        )

    def __repr__(self) -> str:
        return f"metric({self._loss!r}, scale={self._plain_scale()}, name={self._name!r})"
