"""Keeps a sample of weight 0 from failing a call by an integral of its own, as when its Z is infinite."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gibbs._base.arrays import Values, broadcast_shape
from gibbs._base.errors import IntegrationError
from gibbs._core import WEIGHTS, Signature
from gibbs._model.energy import Results


def run_dropping(
    run: Callable[[tuple[Values, ...]], Results],
    signature: Signature,
    args: tuple[Values, ...],
    weights: object,
    event_ndim: int,
    out: object,
) -> Results:
    """``run(args)``, and after a failed integral once more without the samples of weight 0."""
    if _overwrites(out, (*args, weights)):
        return run(_without_dropped(signature, args, weights, event_ndim) or args)
    try:
        return run(args)
    except (ValueError, IntegrationError):
        kept = _without_dropped(signature, args, weights, event_ndim)
        if kept is None:
            raise
    return run(kept)


def _overwrites(out: object, inputs: tuple[object, ...]) -> bool:
    """Whether a call that fails may already have written over one of its inputs."""
    if isinstance(out, tuple):
        return any(_overwrites(part, inputs) for part in out)
    return isinstance(out, np.ndarray) and any(np.may_share_memory(out, np.asarray(x)) for x in inputs)


def _without_dropped(
    signature: Signature, args: tuple[Values, ...], weights: object, event_ndim: int
) -> tuple[Values, ...] | None:
    """``args`` with NaN for each parameter that only samples of weight 0 use, or None if there is none.

    A NaN sample is not integrated, and its weight drops it. The shapes, and so the gradients', are kept.
    """
    sample_weights = WEIGHTS.read(weights)
    shape = broadcast_shape((*signature.arguments, WEIGHTS), (*args, sample_weights), event_ndim)
    dropped = np.broadcast_to(np.equal(sample_weights, 0)[(..., *[None] * event_ndim)], shape)
    masked = list(args)
    for position, (argument, values) in enumerate(zip(signature.arguments, args, strict=True)):
        if not position or argument.row_axes or not np.ndim(values):
            continue
        argument.check(values)
        own = np.shape(values) + (1,) * (event_ndim if argument.per_sample else 0)
        own = (1,) * (len(shape) - len(own)) + own
        shared_along = tuple(axis for axis, length in enumerate(own) if length == 1)
        unused = dropped.all(axis=shared_along).reshape(np.shape(values))
        if unused.any():
            masked[position] = np.where(unused, np.nan, values)
    return None if all(new is old for new, old in zip(masked, args, strict=True)) else tuple(masked)
