"""The callables of `gibbs.boosting`, which tell from their arguments which booster is calling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

import gibbs
from gibbs._adapters import checked_scale
from gibbs._base.arrays import Array, Values, at_index, find_first
from gibbs._base.storage import public_in
from gibbs._core import as_array
from gibbs._model.loss import check_loss, family_of

# A probability that has rounded to 0 or 1 has no curvature, and a leaf's value is divided by it.
_LEAST_CURVATURE = 1e-16
Score = float | tuple[str, float] | tuple[str, float, bool]


@runtime_checkable
class DataSet(Protocol):
    """LightGBM's Dataset or XGBoost's DMatrix."""

    def get_label(self) -> Array | None: ...
    def get_weight(self) -> Array | None: ...


@public_in("gibbs.boosting")
def objective(loss: gibbs.Loss, scale: ArrayLike | None = 1.0) -> Callable[..., tuple[Array, Array]]:
    """The negative log-likelihood's gradient, with the Fisher information as its curvature.

    The second derivative of a robust or kinked loss is zero or negative, which ruins a Newton step; the
    Fisher information is positive. For a real outcome, gradient and curvature are divided by the mean
    information. That leaves the step alone and makes a row's curvature 1, as under the boosters' own squared
    error, so their regularisation means the same in any units. Both are multiplied by the sample weights.

    Parameters
    ----------
    loss
        Any loss. The booster's raw scores are its predictions f.
    scale
        The scale of the noise, in the units of y; one for each output may be given. None estimates it from
        the training residuals in every round.

    Examples
    --------
    >>> import gibbs.boosting, lightgbm
    >>> x = np.repeat([[0.0], [1.0]], 50, axis=0)
    >>> y = 3 * x[:, 0] + np.where(np.arange(100) % 10, 0, 1000)
    >>> robust = gibbs.boosting.objective(gibbs.StudentT())
    >>> lightgbm.LGBMRegressor(objective=robust, verbose=-1).fit(x, y).predict([[0.0], [1.0]]).round(1)
    array([0., 3.])
    """
    return _Objective(loss, scale)


@public_in("gibbs.boosting")
def metric(loss: gibbs.Loss, scale: ArrayLike | None = 1.0, name: str = "nll") -> Callable[..., Score]:
    """The weighted mean negative log-likelihood of raw scores, in nats. Lower is better.

    Under an `objective` from here the booster gives it raw scores. Under its own logistic, softmax or Poisson
    objective it gives probabilities or rates instead, and this metric is then wrong: use the booster's own.

    Parameters
    ----------
    scale
        As in `objective`. None takes the best scale for the rows that are being scored.
    name
        What the booster calls it.

    Examples
    --------
    >>> import gibbs.boosting
    >>> gibbs.boosting.metric(gibbs.AbsoluteError(), scale=0.5)([1.0, 3.0], [0.0, 1.0])
    3.0
    """
    # XGBoost splits its log at these.
    if not isinstance(name, str) or not name or any(c.isspace() or c in "-:" for c in name):
        raise ValueError(f"name must be a word without spaces, hyphens or colons; got {name!r}")
    return _Metric(loss, scale, name)


@public_in("gibbs.boosting")
def starting_score(
    loss: gibbs.Loss, y: ArrayLike, scale: ArrayLike | None = 1.0, *, weights: ArrayLike | None = None
) -> Values:
    """The best constant prediction: XGBoost's ``base_score``, and each row's ``init_score`` in LightGBM.

    Neither finds its own start for a custom objective, and a robust loss pulls only weakly from far away. It
    is a float, or an array with an element for each output or class.

    It is a raw score. ``XGBClassifier`` reads the ``base_score`` of two classes as a probability, so give it
    ``scipy.special.expit`` of this.

    Examples
    --------
    >>> import gibbs.boosting
    >>> round(gibbs.boosting.starting_score(gibbs.AbsoluteError(), [1.0, 2.0, 900.0]), 9)
    2.0
    """
    from gibbs._stats.fitting import estimate_linear

    scale = _scale_or_none(loss, scale)
    y = np.atleast_1d(as_array("y", y))
    fit = estimate_linear(
        loss,
        np.empty((len(y), 0)),
        y,
        scale=scale if family_of(loss).has_scale else None,
        weights=weights,
        lenient=True,
    )
    start = fit.predict(np.empty((1, 0)))[0]
    return start if start.ndim else float(start)


def _scale_or_none(loss: gibbs.Loss, scale: ArrayLike | None) -> Values | None:
    check_loss(loss)
    if scale is None:
        # As in a fit, a temperature is confounded with the scores.
        return None if family_of(loss).has_scale and family_of(loss).predicts_y else 1.0
    return checked_scale(loss, scale)


class _Callback:
    def __init__(self, loss: gibbs.Loss, scale: ArrayLike | None) -> None:
        self._loss, self._scale = loss, _scale_or_none(loss, scale)

    def _read(
        self, first: ArrayLike, second: ArrayLike | DataSet, weights: Array | None
    ) -> tuple[Array, Array, Array | None, Values]:
        """y, f, the weights and the scale, from ``(scores, data set)`` or from ``(y, scores)``."""
        labels: object = first
        if isinstance(second, DataSet):
            labels, weights, second = second.get_label(), second.get_weight(), first
            if labels is None or not np.size(labels):
                raise ValueError("the data set has no labels")
        y, f = np.asarray(as_array("y", labels)), np.asarray(as_array("f", second), dtype=np.float64)
        if not family_of(self._loss).is_scalar and f.ndim != 2:
            raise ValueError(
                f"{self._loss!r} needs a row of scores per sample, but the booster gave shape {f.shape}: "
                "set num_class for classes, or use BinaryCrossEntropy for two"
            )
        if y.size == f.size:
            y = y.reshape(f.shape)  # XGBoost flattens the labels of several outputs
        if weights is not None and not np.size(weights):
            weights = None
        return y, f, weights, self._best_scale(y, f, weights) if self._scale is None else self._scale

    def _best_scale(self, y: Array, f: Array, weights: Array | None) -> Values:
        try:
            return gibbs.fit_noise(self._loss, y, f, weights=weights).scale
        except gibbs.NoMaximumError:
            # So many rows are fitted exactly that the scale runs to 0; the rest still need a step.
            return float(np.mean(np.abs(np.nan_to_num(y - f)))) or 1.0

    def _given(self, f: Array, scale: Values) -> gibbs.Distribution:
        has_outputs = np.ndim(f) == 2 and family_of(self._loss).is_scalar
        return self._loss.given(f, scale=scale, event_ndim=int(has_outputs))

    def _plain_scale(self) -> object:
        return None if self._scale is None else np.asarray(self._scale).tolist()


class _Objective(_Callback):
    __name__ = "gibbs"

    # LightGBM counts these parameters, and XGBoost looks for the last one's name.
    def __call__(
        self, first: ArrayLike, second: ArrayLike | DataSet, sample_weight: Array | None = None
    ) -> tuple[Array, Array]:
        y, f, weights, scale = self._read(first, second, sample_weight)
        p = self._given(f, scale)
        total, gradient = p.log_prob_and_grad(y, weights=weights, reduce="sum")
        if not np.isfinite(total):
            # Such a row has no gradient, so the booster would pass over it in silence.
            row = find_first(p.log_prob(y, weights=weights), lambda values: ~np.isfinite(values)) or (0,)
            raise ValueError(
                f"y must be possible under {self._loss!r}; "
                f"got {y[row]} for a score of {f[row]}{at_index(row)}"
            )
        is_constant = family_of(self._loss).is_location_scale
        curvature = (self._loss.given(0.0, scale=scale) if is_constant else p).fisher()
        if not np.all(np.isfinite(curvature)):
            raise ValueError(
                f"the Fisher information of {self._loss!r} is not finite, as at a jump or a sharp cusp, "
                "so it gives a booster no step length"
            )
        unit: Values = 1.0
        if family_of(self._loss).predicts_y:
            unit = curvature.mean(axis=0) if np.ndim(curvature) == f.ndim else curvature
            unit = np.where(unit > 0, unit, 1.0)
        gradient /= -unit
        curvature = np.maximum(curvature / unit, _LEAST_CURVATURE)
        if weights is not None:
            curvature = curvature * np.reshape(weights, (-1,) + (1,) * (f.ndim - 1))
        return gradient, np.broadcast_to(curvature, f.shape).astype(np.float32, order="C")

    def __reduce__(self) -> tuple[object, ...]:
        return objective, (self._loss, self._plain_scale())

    def __repr__(self) -> str:
        return f"objective({self._loss!r}, scale={self._plain_scale()})"


class _Metric(_Callback):
    def __init__(self, loss: gibbs.Loss, scale: ArrayLike | None, name: str) -> None:
        super().__init__(loss, scale)
        self.__name__ = name

    # LightGBM's estimators pass the weights and groups by position, and XGBoost's pass the weights by name.
    def __call__(
        self,
        first: ArrayLike,
        second: ArrayLike | DataSet,
        *from_lightgbm: Array | None,
        sample_weight: Array | None = None,
    ) -> Score:
        y, f, weights, scale = self._read(first, second, from_lightgbm[0] if from_lightgbm else sample_weight)
        value = -float(self._given(f, scale).log_prob(y, weights=weights, reduce="mean"))
        if hasattr(second, "num_row"):
            return self.__name__, value
        return (self.__name__, value, False) if from_lightgbm or hasattr(second, "get_label") else value

    def __reduce__(self) -> tuple[object, ...]:
        return metric, (self._loss, self._plain_scale(), self.__name__)

    def __repr__(self) -> str:
        return f"metric({self._loss!r}, scale={self._plain_scale()}, name={self.__name__!r})"
