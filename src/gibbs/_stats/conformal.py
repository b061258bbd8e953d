"""Split conformal prediction, on the tail probabilities of a distribution."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from gibbs._algorithms.laws.classes import with_own_logits
from gibbs._base.arrays import Array, check_values
from gibbs._base.storage import State, public
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored, Outcome
from gibbs._stats.inputs import as_floats, require_finite
from gibbs._stats.report import Report, Table
from gibbs._stats.result import Canvas, Result

_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_LEAST_LOG_TAIL = math.log(1e-300)
# An outcome that ties with the threshold stays inside, however its probability was rounded.
_SLACK = 1e-10


def conformalize(p: Distribution, y: Outcome) -> Conformal:
    """Calibrate a model on held-out rows, for intervals whose coverage is guaranteed whatever the noise.

    Parameters
    ----------
    p
        The model's distribution for each of some rows that it was not fitted to.
    y
        Their outcomes. A censored one counts as the least likely value in its range.

    Returns
    -------
    Conformal
        Its ``interval(p_new, level)`` holds a new outcome with a probability of at least ``level``, if the
        new row and these are exchangeable. That is an average over rows, and no promise for each one.

    Examples
    --------
    >>> calibrated = gibbs.conformalize(gibbs.Huber().given(np.zeros(9)), [1, -2, 3, -4, 5, -6, 7, -8, 9])
    >>> low, high = calibrated.interval(gibbs.Huber().given([0.0, 100.0], scale=[1.0, 2.0]), 0.8)
    >>> low.round(6), high.round(6)
    (array([-8., 84.]), array([  8., 116.]))
    """
    each = _by_coordinate(p, "p")
    family, event = batch_of(p).family, p.event_shape
    if isinstance(y, Censored):
        low, high = y.low, y.high
    else:
        low = high = as_floats(y, "y")
        require_finite(np.atleast_1d(low), "y")
    shape = p.batch_shape + event
    if len(shape) > low.ndim or any(
        a not in (1, b) for a, b in zip(shape[::-1], low.shape[::-1], strict=False)
    ):
        kind = "a label" if family.has_classes else "an outcome"
        raise ValueError(f"y must hold {kind} for each sample of p, in shape {shape}; got {low.shape}")
    p.log_prob(y)  # refuses a label that is no class, and rows that are not those of p

    is_outside = False
    if family.has_classes:
        table = _log_probabilities(each)
        is_ignored = low == getattr(p.loss, "ignore_index", None)
        labels = np.where(is_ignored, 0, low).astype(np.intp)[..., None]
        scores = np.take_along_axis(np.broadcast_to(table, low.shape + table.shape[-1:]), labels, -1)[..., 0]
        scores = np.where(is_ignored, np.inf, scores)
    else:
        scores = np.minimum(each.log_cdf(low), _log_at_least(each, high))
        is_outside = bool(np.isneginf(scores).any() and np.any((high < each.icdf(0)) | (low > each.isf(0))))
    check_values("the probability of y under p", scores, np.isnan, "a number")
    scores = np.min(scores, axis=tuple(range(-len(event), 0)))
    if not (scores := np.ravel(scores[scores < np.inf])).size:
        raise ValueError("y has no outcomes to calibrate on")
    return Conformal(np.sort(scores), family.name, family.has_classes, event, is_outside)


@public
class Conformal(Result):
    """What `conformalize` returns. It keeps one number for each held-out row, and not the model."""

    def __init__(
        self, scores: Array, family: str, has_classes: bool, event_shape: tuple[int, ...], is_outside: bool
    ) -> None:
        # Sorted: the log of the smaller tail from each outcome, or of each label's probability.
        self._scores, self._family, self._has_classes = scores, family, has_classes
        self._event_shape, self._is_outside = tuple(event_shape), is_outside

    def interval(self, p_new: Distribution, level: ArrayLike = 0.95) -> tuple[Array, Array] | Array:
        """The model's own interval, at the level that covered enough of the held-out rows.

        Parameters
        ----------
        p_new
            The same model's distribution for each new row.
        level
            The least probability of coverage. With m held-out rows, a level above m / (m + 1) gives the whole
            support.

        Returns
        -------
        low, high
            Both ends are included. With ``event_ndim``, all coordinates are covered at once.
        sets
            In their place, for classes: booleans in the shape of the logits. A set may be empty.
        """
        each = _by_coordinate(p_new, "p_new")
        found = batch_of(p_new).family.name, p_new.event_shape
        if found != (self._family, self._event_shape):
            raise ValueError(
                f"p_new must come from the model that was calibrated, a {self._family} with outcomes of "
                f"shape {self._event_shape}; got a {found[0]} with {found[1]}"
            )
        levels = as_floats(level, "level")
        check_values("level", levels, lambda value: ~((value >= 0) & (value <= 1)), "in [0, 1]")
        least = self._threshold(levels)[(..., *[None] * len(self._event_shape))]
        if self._has_classes:
            table = _log_probabilities(each)
            check_values("each class's probability under p_new", table, np.isnan, "a number")
            return table >= least[..., None] * (1 + _SLACK)
        # A discrete outcome can have both tails above a half, where another row would have no such outcome.
        least = np.minimum(least, -math.log(2)) * (1 + _SLACK)
        tail = np.where(least > -np.inf, np.exp(np.maximum(least, _LEAST_LOG_TAIL)), 0.0)
        low, high = each.icdf(tail), each.isf(tail)
        if (is_far := (least < _LEAST_LOG_TAIL) & (least > -np.inf)).any():
            step = np.maximum(high - low, np.spacing(np.abs(low)))
            far = np.where(is_far, least, np.inf)
            low = np.maximum(_last(lambda y: each.log_cdf(y) >= far, low, -step), each.icdf(0))
            high = np.minimum(_last(lambda y: _log_at_least(each, y) >= far, high, step), each.isf(0))
        if self._is_outside:  # the outcomes are not held to the model's support
            low, high = np.where(tail > 0, low, -np.inf)[()], np.where(tail > 0, high, np.inf)[()]
        return low, high

    def _threshold(self, level: Array) -> Array:
        m = len(self._scores)
        # 100 * 0.07 is a little above 7.
        rank = np.maximum(np.ceil((m + 1) * level * (1 - 1e-15)), 1).astype(np.intp)
        return np.where(rank > m, -np.inf, self._scores[m - np.minimum(rank, m)])

    def _table(self) -> list[dict[str, float]]:
        name = "least probability" if self._has_classes else "each tail"
        rows = [{"level": level, name: float(np.exp(self._threshold(np.array(level))))} for level in _LEVELS]
        if not (self._has_classes or self._event_shape):
            for row in rows:
                row["uncalibrated coverage"] = float(
                    np.mean(self._scores >= math.log((1 - row["level"]) / 2))
                )
        return rows

    def _values(self) -> State:
        return {"n": len(self._scores)}

    def _report(self) -> Report:
        rows, m = self._table(), len(self._scores)
        return Report(
            f"Conformal calibration of {self._family} on {m} rows",
            Table(list(rows[0]), [list(row.values()) for row in rows], left=()),
            "A set holds each class to which the model gives at least that probability."
            if self._has_classes
            else "An interval leaves that much of the model's probability in each tail.",
            f"A level above {m}/{m + 1} gives every outcome.",
        )

    def _draw(self, figure: Canvas) -> None:
        axes, levels = figure.subplots(), np.linspace(0, 1, 501)
        if not self._has_classes:
            axes.plot([0, 1], [0.5, 0], color="grey", linestyle=":", label="uncalibrated")
        axes.plot(levels, np.exp(self._threshold(levels)), label="calibrated")
        axes.set(xlabel="level", ylabel=list(self._table()[0])[1])
        axes.legend()

    def _arguments(self) -> State:
        return {
            "scores": self._scores,
            "family": self._family,
            "has_classes": self._has_classes,
            "event_shape": self._event_shape,
            "is_outside": self._is_outside,
        }


def _by_coordinate(p: Distribution, name: str) -> Distribution:
    """In float64, since float32 would round an end across an outcome."""
    if not isinstance(p, Distribution):
        raise TypeError(f"{name} must be a Distribution, as from loss.given(f); got {type(p).__name__}")
    batch = batch_of(p)
    if batch.family.has_vectors:
        raise TypeError(
            f"{name} is a distribution of vectors, which have no interval: take each coordinate's"
        )
    return Distribution(p.loss, tuple(np.asarray(values, np.float64) for values in batch.aligned()), 0)


def _log_probabilities(p: Distribution) -> Array:
    logits, temperature = with_own_logits(batch_of(p)).args
    with np.errstate(invalid="ignore"):
        return log_softmax(np.minimum(logits / np.expand_dims(temperature, -1), 1e300), axis=-1)


def _log_at_least(p: Distribution, y: Array) -> Array:
    """log P(outcome ≥ y), which counts an atom at y."""
    return p.log_sf(np.where(y < np.inf, np.nextafter(y, -np.inf), y))


def _last(holds: Callable[[Array], Array], inner: Array, step: Array) -> Array:
    """Going on from ``inner`` in the direction of ``step``, the last point that ``holds``."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_open, outer = holds(inner), inner
        while (moving := holds(outer) & np.isfinite(outer)).any():
            inner, outer, step = (
                np.where(moving, outer, inner),
                np.where(moving, outer + step, outer),
                4 * step,
            )
        for _ in range(128):
            middle = inner / 2 + outer / 2
            if not (is_open := is_open & (middle != inner) & (middle != outer)).any():
                break
            inside = holds(middle)
            inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    return np.where(is_open | np.isinf(outer), outer, inner)[()]
