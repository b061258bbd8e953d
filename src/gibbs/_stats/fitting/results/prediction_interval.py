"""An interval for a new y that counts the error of the estimates. For least squares it is the exact one.

As normal scores, the new noise and the error of f are two standard normal coordinates, and an end of the
interval is the farthest y on a circle in their plane. The error of the scale and the shapes widens the circle
as Student's t does.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from gibbs._base import linalg
from gibbs._base.arrays import Array
from gibbs._model.loss import with_shape

from .evidence import Evidence
from .record import Record

if TYPE_CHECKING:
    from gibbs._distribution.distribution import Distribution

_STEP = 1e-3


def interval_end(
    evidence: Evidence,
    given: Callable[[Record, Array], Distribution],
    f: Array,
    error: Array,
    level: float,
    side: int,
) -> Array:
    """The lower end for ``side`` −1, and the upper for 1. ``error`` is f's, by the information alone."""
    record, tail = evidence.record, (1 - level) / 2
    inflation = evidence.inflation() if record.learns_noise else 1.0

    def quantile(p: Distribution, chance: Array | float) -> Array:
        return p.isf(chance) if side > 0 else p.icdf(chance)

    plain = quantile(given(record, f), tail)

    def depth(record: Record, f: Array) -> Array:
        """The normal score of the plain end."""
        p = given(record, f)
        return np.clip(
            -scipy.special.ndtri(p.sf(plain) if side > 0 else p.cdf(np.nextafter(plain, -np.inf))), -38, 38
        )

    variance, own = 0 * plain, slice(record.n_mean, None)
    values, vectors = linalg.eigh(evidence.model_covariance()[own, own] * record.weight_unit * inflation)
    for value, step in zip(values[values > 0], _STEP * vectors.T[values > 0], strict=True):
        slope = (depth(_moved(record, step), f) - depth(_moved(record, -step), f)) / (2 * _STEP)
        variance = variance + value * slope**2
    df = scipy.special.ndtri(tail) ** 2 / 2 / np.maximum(np.nan_to_num(variance), 1e-12)
    radius = -scipy.special.stdtrit(np.maximum(df, 1), tail) * math.sqrt(inflation)
    slope = np.nan_to_num(depth(record, f - _STEP * error) - depth(record, f + _STEP * error)) / (2 * _STEP)
    # This angle is the best for normal noise. Heavy tails or a bounded y can favour either extreme.
    best = np.arctan(np.abs(slope))
    ends = [
        quantile(
            given(record, f + np.sign(slope) * radius * np.sin(angle) * error),
            scipy.special.ndtr(-radius * np.cos(angle)),
        )
        for angle in (0.0, best, best / 2 + math.pi / 4)
    ]
    return functools.reduce(np.maximum if side > 0 else np.minimum, ends)


def _moved(record: Record, step: Array) -> Record:
    """The record with the parameters of its noise moved a little, in the solver's coordinates."""
    scale, whole = record.scale, np.concatenate([np.zeros(record.n_mean), step])
    if record.n_scales and scale is not None:
        scale = scale * np.exp(step[: record.n_scales]).reshape(np.shape(scale))
    shapes = {
        name: (record.params[place] + record.slopes[place] @ whole).reshape(np.shape(record.loss.shape[name]))
        for name, design, _, place in record.shapes
        if not design and name not in record.at_boundary
    }
    loss = with_shape(record.loss, **shapes)
    return dataclasses.replace(record, theta=record.theta + whole, scale=scale, loss=loss)
