"""The energy, log Z, log p and their derivatives: by the family's own kernel, or with integrals."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import cast

import numpy as np

from gibbs._algorithms.dropping import run_dropping
from gibbs._base.arrays import Array, Values
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Kernel
from gibbs._core import evaluate as evaluate_kernel
from gibbs._model.energy import MODERATE_LOG_Z, Derivatives, Results
from gibbs._model.family import Batch, Family
from gibbs._model.support import onto_support

_IN_Y_AND_F = frozenset({(0,), (1,), (0, 0), (0, 1), (1, 0), (1, 1)})
_FLOAT = frozenset({float})


def kernel_for(
    family: Family, quantity: int, args: tuple[Values, ...], derivatives: Derivatives = ()
) -> Kernel:
    """The kernel for a quantity at ``args`` = (y, f, scale, *shapes), and quickest at these derivatives."""
    if family.has_log_z or not family.is_scalar or (quantity == ENERGY and family.is_on_line):
        return family.energy.kernel_for(quantity, args)
    from gibbs._algorithms import normalisation

    return normalisation.normalised_kernel(family, quantity, args, derivatives)


def evaluate(
    family: Family,
    quantity: int,
    args: tuple[Values, ...],
    derivatives: Derivatives = (),
    event_ndim: int = 0,
    weights: object = None,
    reduce: str | None = None,
    out: object = None,
) -> Results:
    """The value or, with ``derivatives``, a tuple of it and them."""
    if family.has_log_z:
        return family.energy.evaluate(
            quantity, args, derivatives, event_ndim, weights, reduce, out, family.signature
        )
    if not family.is_on_line and isinstance(args[0], np.ndarray):
        args = (onto_support(args[0], family.support), *args[1:])
    options = derivatives, event_ndim, weights, reduce, out, family.signature
    if quantity == LOG_PROB and (known := _with_known_log_z(family, args, derivatives)):
        return evaluate_kernel(known[0], quantity, known[1], *options)
    if quantity == ENERGY or weights is None:
        return evaluate_kernel(kernel_for(family, quantity, args, derivatives), quantity, args, *options)

    def run(values: tuple[Values, ...]) -> Results:
        return evaluate_kernel(kernel_for(family, quantity, values, derivatives), quantity, values, *options)

    return run_dropping(run, family.signature, args, weights, event_ndim, out)


def log_partition(batch: Batch) -> Array:
    f = batch.args[0]
    y = np.zeros(np.shape(f)[-1:]) if batch.family.has_vectors else 0.0
    return evaluate(batch.family, LOG_PARTITION, (y, *batch.args), (), batch.event_ndim)


def _with_known_log_z(
    family: Family, args: tuple[Values, ...], derivatives: Derivatives
) -> tuple[Kernel, tuple[Values, ...]] | None:
    """Where log Z is one number: a kernel that subtracts it, and the arguments with that number last."""
    is_shared = family.is_location_scale and _FLOAT.issuperset(map(type, args[2:]))
    if not (is_shared and _IN_Y_AND_F.issuperset(derivatives)):
        return None
    if (kernel := family.energy.log_prob_kernel(len(args))) is None:
        return None
    log_z = _standard_log_z(family, cast("tuple[float, ...]", args[3:]))
    return (kernel, (*args, log_z + math.log(args[2]))) if abs(log_z) < MODERATE_LOG_Z else None


@lru_cache(128)
def _standard_log_z(family: Family, shapes: tuple[float, ...]) -> float:
    return float(log_partition(Batch(family, (0.0, 1.0, *shapes))))
