"""Read which losses `rank_losses` is to try, and which of their shapes it is to learn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gibbs._distribution.distribution import Loss
from gibbs._families import (
    absolute_error,
    barron,
    beta,
    binary_cross_entropy,
    binomial,
    epsilon_insensitive,
    gamma,
    huber,
    log_cosh,
    log_normal,
    mahalanobis,
    negative_binomial,
    pinball,
    poisson,
    power,
    squared_error,
    student_t,
    tweedie,
    weibull,
)
from gibbs._families.combinators.transformed import Transformed
from gibbs._families.combinators.zeros import Hurdle, ZeroInflated
from gibbs._model.censored import Censored, Observed
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._stats.inputs import Floats, gives_masses
from gibbs._stats.kinds import are_shares, exact_values, has_few_whole_values, is_whole, kind_of

Candidates = Mapping[str, Loss] | Iterable[Loss] | Loss


class Contest(NamedTuple):
    """Each candidate with its shapes to learn, and the reason for each that cannot take part."""

    candidates: dict[str, tuple[Loss, list[str]]]
    failed: dict[str, str]
    # Whether the predictions are in the units of y, so that each candidate's link is still to be applied.
    in_units: bool
    # Whether densities meet masses, and so are scored by their probability of rounding to y.
    rounds: bool


def read_losses(
    losses: Candidates | None, extra: Candidates
) -> tuple[dict[str, Loss] | None, dict[str, Loss]]:
    return None if losses is None else _named({}, losses, "losses"), _named({}, extra, "extra")


def layout(losses: list[Loss]) -> Family:
    """The family that says which axes of y and f are the rows."""
    families = map(family_of, losses or [squared_error.SquaredError()])
    return min(families, key=lambda family: (family.has_classes, family.is_scalar))


def contest(
    losses: dict[str, Loss] | None,
    extra: dict[str, Loss],
    learn: Mapping[str, Iterable[str]] | None,
    y: Observed,
    f: Floats,
) -> Contest:
    own = _defaults(y, f) if losses is None else losses
    named = _named(dict(own), extra, "extra")
    if not named:
        raise ValueError("losses is empty")
    if learn is not None and not isinstance(learn, Mapping):
        raise TypeError(
            f"learn must map a candidate's name to its shapes, as {{'Huber': []}}, not be {learn!r}"
        )
    # Which defaults are tried depends on the data, and a program must run on any.
    known = (_real(y) if losses is None else {}) | named
    shapes = {
        name: [key for key, shape in family_of(loss).shapes.items() if not shape.is_data]
        for name, loss in named.items()
    }
    for name, chosen in (learn or {}).items():
        if name not in known:
            raise ValueError(f"learn names {name!r}, which is not among the candidates {list(named)}")
        shapes[name] = [chosen] if isinstance(chosen, str) else list(chosen)
        if not set(shapes[name]) <= set(known[name].shape):
            raise ValueError(f"learn[{name!r}] is {chosen!r}, but its shapes are {list(known[name].shape)}")
    densities = [family_of(loss) for loss in named.values() if not gives_masses(loss)]
    # Beside a loss of y − f, the predictions can only be in the units of y.
    in_units = losses is None or any(family.is_residual for family in densities)
    rounds = losses is None and len(set(map(gives_masses, own.values()))) == 2
    failed = {} if rounds else _incomparable(named, own, y)
    return Contest({name: (loss, shapes[name]) for name, loss in named.items()}, failed, in_units, rounds)


def _incomparable(losses: Mapping[str, Loss], own: Mapping[str, Loss], y: Observed) -> dict[str, str]:
    """Return the candidates of the wrong kind for y, each with the reason to leave it out."""
    densities = [name for name, loss in losses.items() if not gives_masses(loss)]
    exact = exact_values(y)
    if densities and any(map(has_few_whole_values, np.atleast_2d(exact.T))):
        reason = (
            "y has a few whole values, as counts and labels do, and a density wins on those by its spikes. "
            "Pass discrete losses=: Poisson() for log rates, BinaryCrossEntropy() or CrossEntropy() for "
            "logits, or any real loss with support=Integers(0)"
        )
        return dict.fromkeys(densities, reason)
    reason = (
        "probabilities cannot be compared with densities, and the other losses are of the other kind. "
        "Pass losses= of one kind: support=Integers(0) makes a real loss discrete"
    )
    if not exact.size:
        return {}
    if all(map(gives_masses, own.values())):
        return dict.fromkeys(densities, reason)
    failed = {name: reason for name in losses if name not in densities}
    atoms = [name for name in densities if family_of(losses[name]).has_atom]
    if atoms and not exact.all():
        reason = "its density at 0 cannot be compared with the others' probability of 0: put it in a Hurdle"
        failed |= {name: reason for name in densities if name not in atoms}
    return failed


def _defaults(y: Observed, f: Floats) -> dict[str, Loss]:
    kind, exact = kind_of(y), exact_values(y)
    counts: list[Loss] = [poisson.Poisson(), negative_binomial.NegativeBinomial()]
    amounts: list[Loss] = [gamma.Gamma(), log_normal.LogNormal(), weibull.Weibull()]
    if kind == "binary":
        return _named({}, [binary_cross_entropy.BinaryCrossEntropy(), binomial.Binomial()], "")
    if kind == "counts":
        zeros = _around(ZeroInflated, counts) | _around(Hurdle, counts[1:])
        return _named({}, counts, "") | ({} if exact.all() else zeros)
    # A model that predicts 0 or less takes y for a real number.
    if kind == "real" or f.min() <= 0:
        return _real(y)
    if kind != "positive" and are_shares(exact) and f.max() < 1:
        amounts.append(beta.Beta())
    if kind == "zero or positive":
        return {"Tweedie": tweedie.Tweedie(), **_around(Hurdle, amounts)}
    named = _named(_real(y), amounts, "") | {"StudentT of log y": Transformed(student_t.StudentT(), np.log)}
    if kind == "shares" and f.max() < 1:
        named["SquaredError of logit y"] = Transformed(
            squared_error.SquaredError(), lambda y: np.log(y / (1 - y))
        )
    # Whole numbers far from 0 may be counts or measurements.
    return _named(named, counts, "") if exact is y and exact.ndim == 1 and is_whole(exact) else named


def _around(combinator: type[Hurdle | ZeroInflated], losses: list[Loss]) -> dict[str, Loss]:
    return {f"{combinator.__name__}({type(loss).__name__})": combinator(loss) for loss in losses}


def _real(y: Observed) -> dict[str, Loss]:
    losses: list[Loss] = [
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
    if isinstance(y, Censored):
        losses = [squared_error.SquaredError(), log_cosh.LogCosh(), student_t.StudentT()]
    elif y.ndim == 2 and y.shape[1] > 1:
        losses.append(mahalanobis.Mahalanobis())
    return _named({}, losses, "")


def _named(named: dict[str, Loss], losses: Candidates, argument: str) -> dict[str, Loss]:
    listed = losses if isinstance(losses, Iterable) else [losses]
    pairs = losses.items() if isinstance(losses, Mapping) else [(None, one) for one in listed]
    for name, loss in pairs:
        if not isinstance(loss, Loss):
            raise TypeError(f"{argument} must hold losses, not {loss!r}")
        name = family_of(loss).name if name is None else name
        unique, count = str(name), 1
        while unique in named:
            count += 1
            unique = f"{name} {count}"
        named[unique] = loss
    return named
