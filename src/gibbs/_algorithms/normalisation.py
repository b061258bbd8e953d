"""Chooses how a loss without a formula gets its log Z: once, from a table or series, or per sample."""

from functools import lru_cache

from gibbs._algorithms.claims import check_claim
from gibbs._base.arrays import Values
from gibbs._base.batches import is_float32, without_repeats
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Kernel, evaluate
from gibbs._model.energy import MODERATE_LOG_Z, Derivatives
from gibbs._model.family import Family
from gibbs._native.quadrature import Partition
from gibbs._native.quadrature_normalised import Normalised, Patched

from .integration.integrals import LEAST_MEMO_SLOTS, count_of, memo_slots
from .integration.problem import FIRST_SHAPE, Problem, needs_dense_scan
from .integration.series import series_for, truncated_series

# In nanoseconds a row. Unlike values on a bounded support, they are not integrated in batches.
LEAST_COST_OF_DERIVATIVES = 1500


def normalised_kernel(
    family: Family, quantity: int, args: tuple[Values, ...], derivatives: Derivatives
) -> Kernel:
    """The kernel for a quantity of a family at ``args`` = (y, f, scale, *shapes)."""
    if quantity == ENERGY:
        return _energy_on_support(family)
    if family.claimed_log_z:
        check_claim(family, family.claimed_log_z.kernel, args[1:])
        return _claimed(family, family.claimed_log_z.kernel)
    in_u = family.is_location_scale
    first = FIRST_SHAPE if in_u else 1
    compact = args[:first] + tuple(map(without_repeats, args[first:]))
    n_distinct = count_of(compact[first:])
    if n_distinct == 1:
        return _constant(family, in_u and quantity == LOG_PROB and _suits_float32(family, compact))
    slots = memo_slots(n_distinct, count_of(args))
    make = _partition if slots <= LEAST_MEMO_SLOTS else _partition.__wrapped__
    partition = make(family, needs_dense_scan(family, n_distinct), slots, bool(derivatives))
    shortcut = _shortcut(family, compact, frozenset().union(*derivatives), partition)
    return Normalised(partition.problem, shortcut, partition, in_u, False)


@lru_cache(128)
def _claimed(family: Family, claim: Kernel) -> Kernel:
    precise = Partition(Problem(family))
    return Normalised(precise.problem, claim, precise, False, False)


@lru_cache(128)
def _energy_on_support(family: Family) -> Kernel:
    return Normalised(Problem(family), None, None, False, False)


@lru_cache(128)
def _partition(family: Family, dense_scan: bool, slots: int, has_derivatives: bool = False) -> Partition:
    partition = Partition(Problem(family, dense_scan=dense_scan), family.is_location_scale, slots)
    if has_derivatives:
        partition.cost = max(partition.cost, LEAST_COST_OF_DERIVATIVES)
    return partition


@lru_cache(128)
def _constant(family: Family, in_float32: bool) -> Kernel:
    partition = _partition(family, needs_dense_scan(family, 1), LEAST_MEMO_SLOTS)
    kernel = Normalised(partition.problem, partition, partition, family.is_location_scale, True)
    kernel.has_float32 = in_float32
    return kernel


def _suits_float32(family: Family, args: tuple[Values, ...]) -> bool:
    if not family.energy.kernel.has_float32 or not is_float32(args[1]):
        return False
    standard = (0.0, 0.0, 1.0, *args[FIRST_SHAPE:])
    log_z = evaluate(_constant(family, False), LOG_PARTITION, standard, signature=family.signature)
    return bool(abs(log_z) < MODERATE_LOG_Z)


def _shortcut(
    family: Family, args: tuple[Values, ...], differentiated: frozenset[int], partition: Kernel
) -> Kernel:
    """Whatever spares the rows an integral each."""
    if family.is_on_line or not family.is_residual or family.support.is_discrete:
        series = series_for(family, args, differentiated)
    else:
        from gibbs._algorithms.quantiles.partition import interval_partition_kernel

        # A table of the density has no derivative in a shape.
        wants_shapes = max(differentiated, default=0) >= FIRST_SHAPE
        if table := not wants_shapes and interval_partition_kernel(family, args, partition):
            return table
        series = truncated_series(family, args, differentiated)
    return Patched([*series.kernels, partition], series.missed) if series.kernels else partition
