"""Read which losses `rank_losses` is to try, and which of their shapes it is to learn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from gibbs._base.arrays import Array
from gibbs._distribution.distribution import Loss
from gibbs._families import (
    absolute_error,
    barron,
    epsilon_insensitive,
    huber,
    log_cosh,
    mahalanobis,
    pinball,
    power,
    squared_error,
    student_t,
)
from gibbs._stats.inputs import gives_masses

Candidates = Mapping[str, Loss] | Iterable[Loss] | Loss
_FEW_VALUES = 15


def read_candidates(
    losses: Candidates | None,
    extra: Candidates,
    learn: Mapping[str, Iterable[str]] | None,
    has_outputs: bool,
) -> dict[str, tuple[Loss, list[str]]]:
    """Return each candidate and its shapes to learn, by name."""
    named: dict[str, Loss] = {}
    _add(named, _defaults(has_outputs) if losses is None else losses, "losses")
    _add(named, extra, "extra")
    if not named:
        raise ValueError("losses is empty")
    if learn is not None and not isinstance(learn, Mapping):
        raise TypeError(
            f"learn must map a candidate's name to its shapes, as {{'Huber': []}}, not be {learn!r}"
        )
    shapes = {name: list(loss.shape) for name, loss in named.items()}
    for name, chosen in (learn or {}).items():
        if name not in named:
            raise ValueError(f"learn names {name!r}, which is not among the candidates {list(named)}")
        shapes[name] = [chosen] if isinstance(chosen, str) else list(chosen)
        if not set(shapes[name]) <= set(named[name].shape):
            raise ValueError(f"learn[{name!r}] is {chosen!r}, but its shapes are {list(named[name].shape)}")
    return {name: (loss, shapes[name]) for name, loss in named.items()}


def incomparable(losses: Mapping[str, Loss], y: Array) -> dict[str, str]:
    """Return the candidates of the wrong kind for y, each with the reason to leave it out."""
    densities = [name for name, loss in losses.items() if not gives_masses(loss)]
    if densities and any(map(_has_few_whole_values, y.reshape(len(y), -1).T)):
        reason = (
            "y has a few whole values, as counts and labels do, and a density wins on those by its spikes. "
            "Pass discrete losses=: Poisson() for log rates, BinaryCrossEntropy() or CrossEntropy() for "
            "logits, or any real loss with support=Integers(0)"
        )
        return dict.fromkeys(densities, reason)
    reason = (
        "it gives probabilities, which cannot be compared with the densities of the other losses. "
        "Pass losses= of one kind: support=Integers(0) makes a real loss discrete"
    )
    return {name: reason for name in losses if densities and name not in densities}


def _has_few_whole_values(y: Array) -> bool:
    """Whole numbers that spread wider, as prices do, are a measurement that a density describes well."""
    if any(np.any(part % 1) for part in (y[:100], y)):
        return False
    counts = np.sort(np.unique(y, return_counts=True)[1])
    return 2 * len(counts) <= len(y) and counts[-_FEW_VALUES:].sum() >= 0.9 * len(y)


def _defaults(has_outputs: bool) -> list[Loss]:
    scalar: list[Loss] = [
        squared_error.SquaredError(),
        absolute_error.AbsoluteError(),
        huber.Huber(),
        pinball.Pinball(),
        log_cosh.LogCosh(),
        student_t.StudentT(),
        epsilon_insensitive.EpsilonInsensitive(),
        power.Power(),
        barron.Barron(),
    ]
    return [*scalar, mahalanobis.Mahalanobis()] if has_outputs else scalar


def _add(named: dict[str, Loss], losses: Candidates, argument: str) -> None:
    listed = losses if isinstance(losses, Iterable) else [losses]
    pairs = losses.items() if isinstance(losses, Mapping) else [(type(one).__name__, one) for one in listed]
    for name, loss in pairs:
        if not isinstance(loss, Loss):
            raise TypeError(f"{argument} must hold losses, not {loss!r}")
        unique, count = str(name), 1
        while unique in named:
            count += 1
            unique = f"{name} {count}"
        named[unique] = loss
