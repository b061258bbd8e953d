"""Outcomes beside another model's predictions, in the shapes that models give them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gibbs._base.arrays import Array
from gibbs._base.deferred import is_deferred
from gibbs._base.frames import Data
from gibbs._base.labels import Axis, Labels
from gibbs._distribution.distribution import Distribution, with_labels
from gibbs._distribution.likelihood import batch_of
from gibbs._model.family import Family
from gibbs._model.parameter import LOG, LOGIT

# Enough for bfloat16, and for probabilities that were saved with two decimals.
_SUM_TOLERANCE = 0.02


def label_rows(y: Data, **others: Data) -> Labels:
    """The labels of a fit's arguments, from place 0 for the rows. A design's columns meet nothing."""
    labels = Labels().meet("y", y)
    whole = getattr(y, "shape", ())
    for name, data in others.items():
        if name.endswith("X"):
            labels = labels.check(**{name: data})
            continue
        shape = () if is_deferred(data) else getattr(data, "shape", ())
        is_per_row = name not in ("f", "scale") and len(whole) < 3
        is_shared = not is_per_row and 0 < len(shape) < len(whole) and shape == whole[-len(shape) :]
        labels = labels.meet(name, data, start=len(whole) - len(shape) if is_shared else 0)
    return labels


def with_outputs(
    p: Distribution, columns: Mapping[str, list[str] | None], rows: Labels | None = None
) -> Distribution:
    """A fitted distribution, held to the columns of the fit's y and f, and to its new rows."""
    place = -batch_of(p).family.is_scalar
    outputs = ((name, columns.get(name) or []) for name in ("y", "f"))
    labels = Labels(Axis(f"the fitted {name}", place, names) for name, names in outputs if len(names) > 1)
    return with_labels(p, labels.joined(rows.shifted(-len(batch_of(p).loop_shape))) if rows else labels)


def differ_in_unit_axes(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """As (n,) and (n, 1) do."""
    return a != b and [n for n in a if n != 1] == [n for n in b if n != 1]


def as_rows(family: Family, y: Array, f: Array, **per_row: Array) -> dict[str, Array]:
    """The arrays with the rows on their first axis. Each pixel of an image, or each position, is a row."""
    if family.has_classes:
        if f.ndim > 1 and y.shape != f.shape and differ_in_unit_axes(y.shape, f.shape[:-1]):
            y = y.reshape(f.shape[:-1])
        if f.ndim < 2 or y.shape not in (f.shape, f.shape[:-1]):
            raise ValueError(f"f must hold logits on a last axis, for y of shape {y.shape}; got {f.shape}")
    else:
        if differ_in_unit_axes(y.shape, f.shape) and f.size > 1:
            y, f = (y.ravel(), f.ravel()) if f.ndim == 1 else (y, f.reshape(y.shape))
        if f.shape not in (y.shape, y.shape[1:], (), (1, *y.shape[1:])):
            raise ValueError(f"f has shape {f.shape}, but y has shape {y.shape}")
        f = np.broadcast_to(f, y.shape)
    rows = f.shape[:1] if f.ndim < 3 else f.shape if family.is_scalar else f.shape[:-1]
    for name, array in per_row.items():
        if name == "scale" and (f.ndim == 2 or family.has_vectors) and array.shape in (f.shape, f.shape[-1:]):
            continue
        if differ_in_unit_axes(array.shape, rows):
            per_row[name] = array.reshape(rows)
        elif len(rows) > 1 and array.ndim:
            per_row[name] = _spread(name, array, rows)
    arrays = {"y": y, "f": f, **per_row}
    if len(rows) < 2:
        return arrays
    return {name: a.reshape(-1, *a.shape[len(rows) :]) if a.ndim > 1 else a for name, a in arrays.items()}


def _spread(name: str, array: Array, rows: tuple[int, ...]) -> Array:
    """One value for each image, or any shape that broadcasts against them."""
    if array.shape == rows[:1]:
        if rows[0] == rows[-1] > 1:
            raise ValueError(f"{name} of shape {array.shape} fits two axes of {rows}; give it all of them")
        array = array[(..., *[None] * (len(rows) - 1))]
    try:
        return np.broadcast_to(array, rows)
    except ValueError:
        raise ValueError(f"{name} of shape {array.shape} does not broadcast to the rows, {rows}") from None


def refuse_probabilities(family: Family, y: Array, f: Array) -> None:
    """Taken for logits, probabilities pass for a very underconfident classifier."""
    if not (family.has_logits and f.size and 0 <= f.min() < f.max() <= 1):
        return
    if family.has_classes:
        if np.all(np.abs(f.sum(axis=-1, dtype=np.float64) - 1) <= _SUM_TOLERANCE):
            raise ValueError(
                "f must hold logits, but its rows are probabilities: they are never negative, and sum to 1. "
                "Pass their log, np.log(f)"
            )
        return
    # The logits of a weak classifier can lie in [0, 1] too, so the outcomes decide. The chances are held back
    # from 0 and 1, where a few confident errors would outweigh the rest.
    as_logits = np.sum(y * f - np.logaddexp(0, f), dtype=np.float64)
    for chance in (np.clip(f, least, 1 - least) for least in (0.1, 0.3)):
        if np.sum(y * np.log(chance) + (1 - y) * np.log1p(-chance), dtype=np.float64) > as_logits + 2:
            raise ValueError(
                "f must hold logits, but it lies in [0, 1] and fits y as probabilities. "
                "Pass their log odds, scipy.special.logit(f)"
            )


def refuse_means(family: Family, y: Array, f: Array) -> None:
    """Most models predict the mean of y, which passes for its log or logit and gives far too much noise."""
    link = family.f.link
    if link not in (LOG, LOGIT) or family.bins or family.has_logits or y.shape != f.shape:
        return
    if not (f.size and link.low < f.min() < f.max() < link.high and y.max() <= link.high):
        return
    with np.errstate(over="ignore"):
        centres = np.asarray(link.inverse(f)[0])
    # Extra zeros lower the mean of y, but its other values are then no lower than the link says.
    kept = y != 0 if family.combination else np.ones(y.shape, bool)
    if family.combination and y[kept].sum() >= centres[kept].sum():
        return
    if _predicts_far_better(y, f, centres) and _misses(y[kept], centres[kept]):
        name, function = ("log", "np.log") if link == LOG else ("logit", "scipy.special.logit")
        raise ValueError(
            f"f must be on the {name} scale for this loss, but it fits y as it is. Pass {function}(f)"
        )


def refuse_logs(y: Array, f: Array) -> None:
    """The linear predictor of a model of amounts passes for a very biased prediction of y."""
    with np.errstate(over="ignore"):
        means = np.exp(f)
    # A median of a skewed y is far below its mean too, but half of the outcomes are below it.
    if y.min() >= 0 and np.mean(y > f) > 0.9 and _predicts_far_better(y, means, f) and _misses(y, f):
        raise ValueError("f must be in the units of y here, but it fits y as a log mean. Pass np.exp(f)")


def _predicts_far_better(y: Array, one: Array, other: Array) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        mean, chance = y.mean(dtype=np.float64), 3 * _stderr(y)
        near, far = (abs(x.mean(dtype=np.float64) - mean) for x in (one, other))
    return bool(near - chance < min(mean / 3, far / 5))


def _misses(y: Array, means: Array) -> bool:
    """By far more than chance, which takes some rows to judge."""
    if y.size < 20:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        gap = abs(means.mean(dtype=np.float64) - y.mean(dtype=np.float64))
        return bool(gap > 6 * _stderr(y))


def _stderr(y: Array) -> float:
    return float(y.std(dtype=np.float64) / np.sqrt(y.size))
