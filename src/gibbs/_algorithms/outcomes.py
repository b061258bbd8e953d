"""Where an outcome, exact or censored, meets a batch."""

from collections.abc import Sequence

from gibbs._algorithms.likelihood import evaluate
from gibbs._base.arrays import Array, Values
from gibbs._base.deferred import refuse_deferred
from gibbs._core import LOG_PROB, as_array
from gibbs._model.censored import Censored
from gibbs._model.energy import Derivatives
from gibbs._model.family import Batch, Family


def with_outcome(
    family: Family, args: tuple[Values, ...], y: object, quantity: int, wanted: Derivatives
) -> tuple[Family, tuple[Values, ...]]:
    """The family to evaluate, and its arguments with the outcome first."""
    if not isinstance(y, Censored):
        return family, (as_array("y", y), *args)
    if quantity != LOG_PROB or any(0 in derivative for derivative in wanted):
        raise TypeError("a Censored y has a log-probability, but no energy and no gradient in y")
    from gibbs._algorithms.composition.censoring import uncensored

    refuse_deferred("y", y.low)
    family, first, last = uncensored(family, y)
    return family, (first, *args, last)


def derivatives(
    batch: Batch,
    y: object,
    wanted: Sequence[Sequence[str]],
    weights: object = None,
    reduce: str | None = None,
    out: object = None,
) -> tuple[Array, ...]:
    """``(log_prob, *derivatives)``, where each derivative is named by one or two arguments."""
    positions = tuple(tuple(map(batch.family.position, names)) for names in wanted)
    family, args = with_outcome(batch.family, batch.args, y, LOG_PROB, positions)
    return evaluate(family, LOG_PROB, args, positions, batch.event_ndim, weights, reduce, out)
