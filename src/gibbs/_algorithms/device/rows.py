"""log p of classes and of vectors, whose sums along a row are the framework's own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from math import inf

from gibbs._algorithms.device import partition
from gibbs._algorithms.device.sums import NotRenderedError, nan_unless, padded, shape_of
from gibbs._algorithms.special import log_sphere_area
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values
from gibbs._expr.expression import Expression
from gibbs._model.family import Family


def _checked_scale(fw: Framework, scale: Values) -> tuple[Array, Array]:
    is_right = (fw.array(scale) > 0) & (fw.array(scale) < inf)
    return fw.xp.where(is_right, fw.array(scale), 1.0), is_right


def of_classes(fw: Framework, family: Family, y: Values, is_soft: bool, f: Values, scale: Values) -> Array:
    xp, ignored, smoothing = fw.xp, family.energy.ignore_index, family.energy.smoothing
    if is_soft and "float" not in str(getattr(y, "dtype", "")):
        raise NotRenderedError("y holds integers in f's own shape, and only their values show what they are")
    is_single = any("float32" in str(getattr(x, "dtype", "")) for x in (y, f))
    is_tempered, z, y = not (isinstance(scale, float) and scale == 1), fw.array(f), fw.array(y)
    scale, is_right = _checked_scale(fw, scale)
    if is_ignoring := ignored is not None and not is_soft:
        z = xp.where(padded(y == ignored), 0.0, z)
    if is_tempered:
        z = xp.where(z == -inf, -inf, xp.where(z == -inf, 0.0, z) / padded(scale))
    logs = fw.log_softmax(family.energy.on_device(fw, z) if family.energy.on_device else z)
    if is_soft:
        tolerance = 2**-11.5 if is_single else math.sqrt(fw.limits.eps)
        is_right = is_right & (y >= 0).all(-1) & (abs(y.sum(-1) - 1) <= tolerance)
        value = (y * xp.where((y == 0) & (logs == -inf), 0.0, logs)).sum(-1)
    else:
        is_label = (y >= 0) & (y < shape_of(z)[-1]) & (xp.floor(y) == y)
        value, is_right = fw.take(logs, xp.where(is_label, y, 0.0)), is_right & is_label
    if smoothing:
        value = logs.mean(-1) * smoothing + (
            value * (1 - smoothing) if smoothing < 1 else xp.zeros_like(value)
        )
    value = nan_unless(fw, is_right, xp.where(value == -inf, -inf, value))
    return xp.where(y == ignored, 0.0, value) if is_ignoring else value


def of_vectors(
    fw: Framework, family: Family, y: Values, args: Sequence[Values], own: Mapping[str, Values]
) -> Array:
    xp, (f, scale, *shapes), y = fw.xp, args, fw.array(y)
    size, is_outside = shape_of(f)[-1], xp.isinf(y).any(-1)
    difference, (scale, is_right) = xp.where(xp.isinf(y), 0.0, y) - fw.array(f), _checked_scale(fw, scale)
    # A NaN must not reach the gradient of what the samples share.
    is_number = (difference == difference).all(-1)
    difference = xp.where(difference == difference, difference, 0.0)
    if family.radial:
        if family.energy.formula is None:
            raise NotRenderedError("it could not be traced")
        square = (difference * difference).sum(-1)
        length = xp.where(square > 0, xp.sqrt(xp.where(square > 0, square, 1.0)), 0.0)
        standard = partition.log_z(fw, family.radial(int(size)), (0.0, 1.0, *shapes), own)
        log_z = fw.array(standard) + size * xp.log(scale) + float(log_sphere_area(int(size)))
        given, last = (length, 0.0, scale, *shapes, log_z), Expression((("input", 3 + len(shapes)),))
        value = fw.run(
            family.energy.formula.expression, *given, log_z=last, is_residual=True, compares_sides=True
        )
    else:
        factor = fw.array(shapes[0])
        diagonal, whitened = factor.diagonal(0, -2, -1), fw.solve_lower(xp.tril(factor), difference / scale)
        is_right = (is_right & (diagonal > 0)).all(-1) & (xp.triu(factor, 1) == 0).all(-1).all(-1)
        log_z = (xp.log(diagonal) + xp.log(scale)).sum(-1) + size * math.log(2 * math.pi) / 2
        value = -(whitened * whitened).sum(-1) / 2 - log_z
    return nan_unless(fw, is_right & is_number, xp.where(is_outside, -inf, value))
