"""Carries a scipy.stats density's power-law tails on past the point where its logpdf underflows.

Many families take the logarithm of their pdf, which turns to noise and then to −inf while the tail still
decides whether a moment exists. Each such tail is described by three more shapes of the loss.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._base.batches import distinct

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gibbs._base.arrays import Array

_SIDES = {"left": -1.0, "right": 1.0}
_PARTS = ("start", "height", "power")
_PROBES = 2.0 ** np.arange(0, 1024, 4)
_NEVER = float(np.finfo(np.float64).max)
# Energies below which a pdf has all its digits, and above which it cannot have come from a pdf.
_EXACT, _UNDERFLOWED = 600.0, 746.0


def own_shapes(shape: dict[str, Array]) -> list[Array]:
    """The family's shapes, without those of the tails."""
    return [value for name, value in shape.items() if name.startswith("shape")]


def power_laws(family: Any, shapes: Sequence[Array]) -> dict[str, Array]:
    """The shapes of the tails that need carrying on."""
    sets, index = distinct([0.0, *shapes])
    found: dict[str, Array] = {}
    for side, sign in _SIDES.items():
        unbounded = np.isinf(family.support(*sets[1:])[sign > 0])
        if not index.size or not np.any(unbounded):
            continue
        with np.errstate(all="ignore"):
            try:
                energies = -family.logpdf(sign * _PROBES[:, None], *sets[1:])
            except (ArithmeticError, RuntimeError, ValueError):
                continue  # the integrator may never need to look so far
            is_power, *parts = _fit(energies)
        is_power &= unbounded
        if is_power.any():
            for name, part, default in zip(_PARTS, parts, (_NEVER, 0.0, 0.0), strict=True):
                found[f"{side}_{name}"] = np.where(is_power, part, default)[index]
    return found


def _fit(energies: Array) -> tuple[Array, Array, Array, Array]:
    """For each column: whether it is a power law that underflows, and its start, height and power."""
    columns = np.arange(energies.shape[1])
    last = len(_PROBES) - 1 - np.argmax((np.abs(energies) < _EXACT)[::-1], axis=0)
    rows = (last // 2, 3 * last // 4, last)
    (a, b, c), (inner, middle, outer) = np.log(_PROBES)[list(rows), ...], energies[rows, columns]
    power = (outer - inner) / (c - a)
    straight = (a < b) & (b < c) & (np.abs(inner + power * (b - a) - middle) < 1e-10)
    underflows = ~np.isfinite(energies[-1]) & ~(np.isfinite(energies) & (energies > _UNDERFLOWED)).any(axis=0)
    return straight & underflows & (power > 1), _PROBES[last], outer, power


def energy(family: Any, u: Array, shape: dict[str, Array]) -> Any:
    """−logpdf, or the power law from its start on."""
    values = -family.logpdf(u, *own_shapes(shape))
    for side, sign in _SIDES.items():
        if f"{side}_start" in shape:
            start, height, power = (shape[f"{side}_{name}"] for name in _PARTS)
            beyond = height + power * np.log(np.maximum(sign * u / start, 1.0))
            values = np.where(sign * u > start, beyond, values)
    return values
