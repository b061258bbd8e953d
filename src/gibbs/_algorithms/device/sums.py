"""What the parts of a device's log p share."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan, prod

import numpy as np

from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values
from gibbs._expr.expression import Expression

ZERO = Expression((("constant", "0.0"),))
_SECOND = Expression((("input", 1),))


class NotRenderedError(TypeError):
    """The kernels on the host are needed. The message completes "it cannot, because …"."""


def with_terms(fw: Framework, n_terms: int, function: Callable[..., Array], *args: Values) -> Array:
    """``function(*args)``, which is elementwise and sums so many terms for each sample."""
    if n_terms * prod(fw.xp.broadcast_shapes(*map(shape_of, args))) <= fw.most_terms:
        return function(*args)
    if (value := fw.in_batches(function, args, max(int(fw.most_terms // n_terms), 1))) is None:
        raise NotRenderedError(f"its sums and integrals would have more than {fw.most_terms} terms in all")
    return value


def allow_gaps(fw: Framework) -> None:
    """A check is to follow that gives NaN where it fails."""
    if not fw.most_terms:
        raise NotRenderedError("only the kernels have an answer for every sample")
    fw.has_gaps = True


def shape_of(x: Values) -> tuple[int, ...]:
    return tuple(getattr(x, "shape", ()))


def is_on_host(x: Values) -> bool:
    return isinstance(x, float | np.ndarray)


def padded(x: Values, count: int = 1) -> Values:
    """With so many more last axes."""
    return x[(..., *[None] * count)] if count and shape_of(x) else x  # type: ignore[index]


def nan_unless(fw: Framework, is_right: Array, value: Array) -> Array:
    """The derivatives are NaN there too."""
    return fw.run(_SECOND, fw.xp.where(is_right, fw.array(0.0), nan), value)


def log_sum(fw: Framework, logs: Array) -> Array:
    """Over the last axis. A term of −inf has no gradient."""
    xp, has_mass = fw.xp, logs > -inf
    top = xp.amax(xp.where(has_mass, fw.stop_gradient(logs), float(fw.limits.min)), axis=-1)
    total = xp.exp(xp.where(has_mass, logs - top[..., None], -inf)).sum(-1)
    value = xp.where(total == 0, -inf, xp.log(xp.where(total == 0, 1.0, total)) + top)
    return nan_unless(fw, (logs == logs).all(-1), value)
