"""Checks a log Z that a user has stated against the integral, over the range of the arguments in use."""

from functools import lru_cache

import numpy as np

from gibbs._algorithms.integration import quadrature_kernel
from gibbs._base.arrays import Array, Values
from gibbs._base.batches import without_repeats
from gibbs._base.errors import IntegrationError
from gibbs._core import ENERGY, LOG_PARTITION, Kernel, evaluate
from gibbs._model.family import Family

_POINTS, _TOLERANCE, _GROWTHS = 24, 1e-8, 8
# A range is checked with this much to spare, so that a training loop seldom leaves it.
_MARGIN = 1 / 8
# Points that spread evenly over a box of any dimension.
_SHARES = np.vstack(
    [
        np.zeros(15),
        np.ones(15),
        np.arange(1, _POINTS - 1)[:, None]
        * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47])
        % 1,
    ]
)


@lru_cache(128)
def _checked_boxes(family: Family) -> list[tuple[Array, Array]]:
    return []


def check_claim(family: Family, claim: Kernel, parameters: tuple[Values, ...]) -> None:
    """``parameters`` are (f, scale, *shapes)."""
    arrays = [np.asarray(without_repeats(values)) for values in parameters]
    if not all(array.size for array in arrays):
        return
    low, high = np.array([_finite_range(array) for array in arrays]).T
    boxes = _checked_boxes(family)
    if np.any(low > high) or any(np.all((start <= low) & (high <= stop)) for start, stop in boxes):
        return
    margin = _MARGIN * (high - low + np.maximum(abs(low), abs(high)) / 4)
    margin[1] = 0
    # A claim need not hold beyond the range in use, nor the loss be normalisable between the samples.
    for start, stop in (low - margin, high + margin), (low, high):
        try:
            _compare(family, claim, start + (stop - start) * _SHARES[:, : len(low)])
        except (ValueError, IntegrationError):
            continue
        boxes[:] = [(start, stop), *boxes[:31]]
        return
    columns = np.broadcast_arrays(*(np.array(x, ndmin=max(map(np.ndim, arrays))) for x in arrays))
    orders = [np.argsort(column, axis=None) for column in columns]
    rows = np.unique([order[np.linspace(0, len(order) - 1, _POINTS).astype(int)] for order in orders])
    _compare(family, claim, np.transpose([column.flat[rows] for column in columns]).astype(float))


@lru_cache(128)
def claimed_box(family: Family, shapes: tuple[float, ...], free: tuple[int, ...]) -> list[list[float]]:
    """The corners of a box of (f, scale, *shapes) in which the claim holds, for values that cannot be read.

    It grows from ``shapes`` along the ``free`` axes, each way in turn.
    """
    assert family.claimed_log_z
    claim, errors = family.claimed_log_z.kernel, []

    def holds(box: Array) -> bool:
        try:
            _compare(family, claim, box[0] + (box[1] - box[0]) * _SHARES[:, : box.shape[1]])
        except (ValueError, IntegrationError) as error:
            errors.append(error)
            return False
        return True

    box = next(filter(holds, (np.array([[f, 1.0, *shapes]] * 2) for f in (0.5, 2.0, -1.0))), None)
    if box is None:
        raise errors[0]
    sides = [(side, i, _GROWTHS) for i in free for side in (0, 1)]
    for side, i, left in sides:
        x, sign = box[side, i], 2 * side - 1
        for step in (3 * max(abs(x), 1), 0.75 * abs(x), 0.2 * abs(x)) if left else ():
            wider = box.copy()
            wider[side, i] = x + sign * step
            if holds(wider):
                box = wider
                sides.append((side, i, left - 1))
                break
    return box.tolist()


def _finite_range(array: Array) -> tuple[float, float]:
    low, high = float(array.min()), float(array.max())
    if np.isfinite(low + high):
        return low, high
    finite = array[np.isfinite(array)]
    return float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))


def _compare(family: Family, claim: Kernel, points: Array) -> None:
    args = (np.zeros(len(points)), *points.T)
    exact, stated = evaluate(quadrature_kernel(family), LOG_PARTITION, args), evaluate(claim, ENERGY, args)
    wrong = ~np.isnan(exact) & ~(np.abs(stated - exact) <= _TOLERANCE * np.maximum(1, np.abs(exact)))
    for i in np.flatnonzero(wrong)[:1]:
        f, _, *shapes = points[i].tolist()
        at = ", ".join(
            f"{name}={value:.6g}" for name, value in zip(["f", *family.shapes], [f, *shapes], strict=True)
        )
        raise ValueError(f"log_z is false: it gives {stated[i]:.10g} at {at}, where log Z is {exact[i]:.10g}")
