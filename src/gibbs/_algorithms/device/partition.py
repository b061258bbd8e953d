"""Chooses how a device gets a log Z or a mass that has no formula."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from math import inf

import numpy as np

from gibbs._algorithms import likelihood
from gibbs._algorithms.claims import claimed_box
from gibbs._algorithms.device import rules, series
from gibbs._algorithms.device.sums import NotRenderedError, allow_gaps, is_on_host, nan_unless, with_terms
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import IntegrationError
from gibbs._core import LOG_PARTITION, LOG_PROB
from gibbs._model.family import Family

# From so many samples on, a series replaces the rule: in f on a bounded support, where it is sure to be
# smooth, and otherwise.
_MANY, _VERY_MANY = 256, 1 << 14
# f, the scale, and a factor on the shapes.
_PROBES = [(f, (1.0, 0.3, 3.0)[i % 3], (1.0, 0.8, 1.0, 1.25)[i % 4]) for i, f in enumerate(
    (0.0, 0.5, 1.0, -1.0, 2.0, 0.1, -0.3, 3.0, 0.9, -4.0, 8.0, 30.0)
)]  # fmt: skip


def log_z(fw: Framework, family: Family, args: Sequence[Values], own: Mapping[str, Values]) -> Values:
    """At (f, scale, *shapes), less log scale if `rules.is_standardised`. ``own`` are the loss's shapes."""
    args = (0.0, 1.0, *args[2:]) if family.is_location_scale else args
    if all(map(is_on_host, args)):
        return _on_host(family, args)
    arrays = [i for i, x in enumerate(args) if not isinstance(x, float)]
    if family.claimed_log_z:
        box = claimed_box(family, _typical(family, args, own), tuple(arrays))
        inside = [(fw.array(args[i]) >= box[0][i]) & (fw.array(args[i]) <= box[1][i]) for i in arrays]
        allow_gaps(fw)
        return nan_unless(
            fw, reduce(fw.xp.logical_and, inside), fw.run(family.claimed_log_z.expression, 0.0, *args)
        )
    if len(arrays) == 1 and not family.support.is_discrete:
        x, is_bounded = fw.array(args[arrays[0]]), math.isfinite(sum(map(abs, family.support.limits)))
        if math.prod(x.shape) > (_MANY if arrays == [0] and is_bounded else _VERY_MANY):
            allow_gaps(fw)
            table = series.table(family, tuple(x if isinstance(x, float) else None for x in args))
            if table is not None:
                return series.from_table(fw, table, x) - (math.log(args[1]) if family.is_residual else 0.0)
    return _by_rule(fw, family, args, own, -inf, inf)


def log_mass(
    fw: Framework, family: Family, args: Sequence[Values], own: Mapping[str, Values], low: Array, high: Array
) -> Array:
    """Of (low, high]. A NaN end is the support's."""
    part = _by_rule(fw, family, args, own, low, high)
    return part if family.has_log_z else part - fw.array(log_z(fw, family, args, own))


def _on_host(family: Family, args: Sequence[Values]) -> Values:
    value = likelihood.evaluate(family, LOG_PARTITION, (0.0, *(np.asarray(x, float) for x in args)))
    value = value - np.log(args[1]) * rules.is_standardised(family)
    return value if np.ndim(value) else float(value)


def _typical(family: Family, args: Sequence[Values], own: Mapping[str, Values]) -> tuple[float, ...]:
    shapes = zip(family.shapes, args[2:], strict=True)
    return tuple(x if isinstance(x, float) else float(np.ravel(own[name])[0]) for name, x in shapes)


def _by_rule(
    fw: Framework,
    family: Family,
    args: Sequence[Values],
    own: Mapping[str, Values],
    low: Values,
    high: Values,
) -> Array:
    energy, is_whole = family.energy, rules.is_summed_whole(family)
    if not energy.on_device and (energy.formula is None or family.has_atom):
        raise NotRenderedError(f"it needs integrals of {family.name}, which has no expression")
    if not is_whole:
        allow_gaps(fw)
        if not _suits_rule(family, _typical(family, args, own)):
            raise NotRenderedError("a fixed rule cannot integrate it")

    def integral(low: Values, high: Values, *args: Values) -> Array:
        return rules.log_integral(fw, family, args, low, high)

    n_terms = int(rules.n_outcomes(family) if is_whole else rules.TERMS) * energy.terms_on_device
    return with_terms(fw, n_terms, integral, low, high, *args)


@lru_cache(128)
def _suits_rule(family: Family, shapes: tuple[float, ...]) -> bool:
    """Whether the rule passes its own checks at most of some usual points, and the integrator agrees."""
    points: list[tuple[float, ...]] = []
    exact: list[float] = []
    for f, scale, factor in _PROBES:
        moved = (x if p.is_data else x * factor for x, p in zip(shapes, family.shapes.values(), strict=True))
        args = (f, scale if family.has_scale else 1.0, *moved)
        try:
            value = _on_host(family, args)
        except (ValueError, IntegrationError):
            continue
        points.append(args)
        exact.append(0.0 if family.has_log_z else float(value))
    if not points:
        return False
    with np.errstate(all="ignore"):
        found = rules.log_integral(Framework(), family, list(np.transpose(points)), -inf, inf)
        if family.has_atom:
            found = np.logaddexp(found, likelihood.evaluate(family, LOG_PROB, (0.0, *np.transpose(points))))
        errors = np.abs(found - np.array(exact))
        return bool(
            np.isnan(errors).mean() < 0.5 and not np.any(errors > 1e-8 * np.maximum(1, np.abs(exact)))
        )
