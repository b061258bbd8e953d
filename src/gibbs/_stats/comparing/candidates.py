"""Read which losses `rank_losses` is to try, and which of their shapes it is to learn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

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
from gibbs._model.loss import family_of
from gibbs._stats.inputs import Floats, gives_masses, require_finite

Candidates = Mapping[str, Loss] | Iterable[Loss] | Loss


def read_candidates(
    losses: Candidates | None,
    extra: Candidates,
    learn: Mapping[str, Iterable[str]] | None,
    y: Floats,
    f: Floats,
) -> dict[str, tuple[Loss, list[str]]]:
    """Return each candidate and its shapes to learn, by name, having checked that they suit the data."""
    named: dict[str, Loss] = {}
    _add(named, _defaults(y) if losses is None else losses, "losses")
    _add(named, extra, "extra")
    if not named:
        raise ValueError("losses is empty")
    if all(family_of(loss).has_classes for loss in named.values()):
        if f.ndim != 2 or len(f) != len(y):
            raise ValueError(f"f must hold a row of logits for each of the {len(y)} rows of y, not {f.shape}")
    elif f.shape != y.shape:
        raise ValueError(f"y and f must have the same shape, not {y.shape} and {f.shape}")
    else:
        require_finite(f, "f")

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


def incomparable(losses: Mapping[str, Loss]) -> dict[str, str]:
    """Return the discrete candidates, each with the reason to leave it out, if there are continuous ones."""
    discrete = [name for name, loss in losses.items() if gives_masses(loss)]
    reason = (
        "it gives probabilities, which cannot be compared with the densities of the other losses. "
        "Pass losses= of one kind: support=Integers(0) makes a real loss discrete"
    )
    return dict.fromkeys(discrete, reason) if len(discrete) < len(losses) else {}


def _defaults(y: Floats) -> list[Loss]:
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
    return scalar if y.ndim == 1 else [*scalar, mahalanobis.Mahalanobis()]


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
