"""The log-partition of a table."""

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array
from gibbs._core import LOG_PROB, Argument, Signature, as_array, evaluate
from gibbs._native.builtin import Softmax

_KERNEL = Softmax("nothing")
_SIGNATURE = Signature(Argument("y"), Argument("x", row_axes=1))


def logsumexp(x: ArrayLike, axis: int | tuple[int, ...] | None = -1) -> Array:
    """log Σ exp(x) along an axis, without overflow: the log-partition of a table of negated energies.

    Examples
    --------
    >>> gibbs.logsumexp([[0.0, 0.0], [1000.0, -np.inf]]).round(6)
    array([6.93147e-01, 1.00000e+03])
    """
    if on_device := getattr(x, "_logsumexp", None):
        return on_device(axis)
    array = np.atleast_1d(as_array("x", x))
    if axis != -1:
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(array.ndim) if axis is None else axis, array.ndim
        )
        array = np.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim))
        if not axes:
            array = array[..., None]
        # Several axes are summed one after another, since to merge them might take a copy.
        if len(axes) > 1:
            return logsumexp(logsumexp(array), axis=tuple(range(1 - len(axes), 0)))
    if not array.shape[-1]:
        return np.full(array.shape[:-1], -np.inf, np.float32 if array.dtype.char == "f" else np.float64)[()]
    return evaluate(_KERNEL, LOG_PROB, (0.0, array), signature=_SIGNATURE)
