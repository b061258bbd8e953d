"""Chooses how a loss without a formula gets its log Z: once, from a table or interpolant, or per sample."""

from typing import Any

from gibbs import _core
from gibbs._base.batches import is_float32, without_repeats
from gibbs._core import Kernel
from gibbs._model.loss import MODERATE_LOG_Z, ScalarLoss
from gibbs._native.quadrature import Partition
from gibbs._native.quadrature_normalised import Normalised

from .cache import cached_by_family
from .integrals import FEW, LEAST_MEMO_SLOTS, count_of, memo_slots, standardises
from .interpolation import interpolant
from .problem import FIRST_SHAPE, Problem


def normalised_kernel(loss: ScalarLoss, quantity: int, args: tuple[Any, ...]) -> Kernel:
    """The kernel for a quantity of ``loss`` at ``args`` = (y, f, scale, *shapes)."""
    if quantity == _core.ENERGY:
        return loss._energy if loss.support is None else _energy_on_support(loss)
    in_u = standardises(loss)
    first = FIRST_SHAPE if in_u else 1
    compact = args[:first] + tuple(map(without_repeats, args[first:]))
    n_distinct = count_of(compact[first:])
    if n_distinct == 1:
        return _constant(loss, in_u and quantity == _core.LOG_PROB and _suits_float32(loss, compact))
    slots = memo_slots(n_distinct, count_of(args))
    if slots <= LEAST_MEMO_SLOTS:
        partition = _partition(loss, n_distinct <= FEW, slots)
    else:
        partition = Partition(Problem(loss), in_u, slots)
    shortcut = interpolant(loss, compact, n_distinct) if in_u else _table(loss, compact, partition)
    return Normalised(partition.problem, shortcut or partition, partition, in_u, False)


@cached_by_family(128)
def _energy_on_support(loss: ScalarLoss) -> Kernel:
    return Normalised(Problem(loss), None, None, False, False)


@cached_by_family(128)
def _partition(loss: ScalarLoss, thorough: bool, slots: int) -> Partition:
    return Partition(Problem(loss, thorough=thorough), standardises(loss), slots)


@cached_by_family(128)
def _constant(loss: ScalarLoss, single: bool) -> Kernel:
    partition = _partition(loss, True, LEAST_MEMO_SLOTS)
    kernel = Normalised(partition.problem, partition, partition, standardises(loss), True)
    kernel.has_float32 = single
    return kernel


def _suits_float32(loss: ScalarLoss, args: tuple[Any, ...]) -> bool:
    if not loss._energy.has_float32 or not is_float32(args[1]):
        return False
    standard = (0.0, 0.0, 1.0, *args[FIRST_SHAPE:])
    log_z = _core.evaluate(_constant(loss, False), _core.LOG_PARTITION, standard, signature=loss._signature)
    return bool(abs(log_z) < MODERATE_LOG_Z)


def _table(loss: ScalarLoss, args: tuple[Any, ...], fallback: Kernel) -> Kernel | None:
    if not (loss._is_residual and isinstance(loss.support, tuple)):
        return None
    # Tables are built on this package's integrals, so they cannot be imported with it.
    from gibbs._algorithms.quantiles.partition import interval_partition_kernel

    return interval_partition_kernel(loss, args, fallback)
