"""Find where a scalar loss is not smooth, and round it off there.

Near a kink at b, write t for the distance from it, and q(t) for a smooth function a little above |t|. The
smoothed energy is the straight line through the energies at b - q and b + q, read off at t. That needs no
knowledge of the loss's slopes, never evaluates it at the kink, and works for cusps and jumps too.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.optimize

from gibbs._base.arrays import Array, Values
from gibbs._core import ENERGY, LOG_PARTITION, Kernel, evaluate
from gibbs._distribution.distribution import Loss

from .taylor import Channel, Taylor, compose
from .terms import (
    F_SLOT,
    SCALE_SLOT,
    SHAPE_SLOT,
    Estimate,
    Inputs,
    kernel_terms,
    moved,
    natural_step,
    scalar_terms,
)

# The rounded corner is this share of the window. The rest gives Newton's method warning of a kink ahead.
CORNER = 0.05


@dataclasses.dataclass(frozen=True)
class Kink:
    """Breakpoint number ``index`` of a loss, or u = 0 for index -1."""

    index: int
    sharp: bool  # the observed curvature says little about the average one
    irregular: bool  # a jump or a cusp, at which estimates are not asymptotically normal


@dataclasses.dataclass(frozen=True)
class Smoothing:
    """Kinks, each rounded off within ``width`` of it: in u for a residual loss, and otherwise in y."""

    kinks: tuple[Kink, ...]
    width: float


def _positions(inputs: Inputs) -> list[Values]:
    energy, shape = inputs.family.energy, inputs.shape
    if not inputs.family.is_residual:
        return [*energy.breakpoints(inputs.f, shape), 0.0]
    switches = () if any(map(np.ndim, shape.values())) else energy.switches or ()
    unsolved = [switch.kernel for switch in switches if switch.roots is None]
    roots = [root for kernel in unsolved for root in _roots(kernel, *map(float, shape.values()))]
    return [*energy.breakpoints(0.0, shape), *roots, 0.0]


@functools.lru_cache(maxsize=64)
def _roots(switch: Kernel, *shapes: float) -> list[float]:
    """Where a traced loss changes branch, if no formula says: the first three on each side of u = 0."""

    def at(u: Values) -> Values:
        return evaluate(switch, ENERGY, (u, 0.0, 1.0, *shapes))

    roots = []
    for grid in np.outer([-1, 1], np.geomspace(1e-8, 1e8, 1025)):
        signs = np.sign(np.asarray(at(grid)))
        changes = np.flatnonzero((signs[:-1] * signs[1:] <= 0) & (signs[:-1] != 0))[:3]
        roots += [scipy.optimize.brentq(at, *grid[i : i + 2], xtol=1e-300) for i in changes]
        roots += [np.nan] * (3 - len(changes))
    return roots


def _argument(inputs: Inputs) -> Array:
    return (inputs.y - inputs.f) / inputs.scale if inputs.family.is_residual else inputs.y


def _in_y(inputs: Inputs, position: Values) -> Values:
    return inputs.f + inputs.scale * position if inputs.family.is_residual else position


def positions_in_y(inputs: Inputs) -> list[Values]:
    """Every place where the loss may not be smooth."""
    return [_in_y(inputs, b) for b in _positions(inputs)[: None if inputs.family.is_residual else -1]]


def speed(inputs: Inputs, kinks: Sequence[Kink], channel: Channel) -> float:
    """How fast a row at a kink leaves it as a channel moves, at the fastest kink."""
    inputs = inputs.core()
    if channel not in inputs.estimated:
        return 0.0
    positions = _positions(inputs)
    step, fastest = 1e-5 * natural_step(inputs, channel), 0.0
    for kink in kinks:
        y = _in_y(inputs, positions[kink.index]) + np.zeros(len(inputs.y))
        rates = distances(moved(inputs.with_values(y=y), channel, step), [kink]) / step
        if np.isfinite(rates).any():
            fastest = max(fastest, float(np.median(rates[np.isfinite(rates)])))
    return fastest


def distances(inputs: Inputs, kinks: Sequence[Kink]) -> Array:
    """Each row's distance from its nearest kink, which is infinite for a range or a mass."""
    inputs = inputs.core()
    argument, positions = _argument(inputs), _positions(inputs)
    nearest = np.full(len(inputs.y), np.inf)
    for kink in kinks:
        nearest = np.fmin(nearest, np.abs(argument - positions[kink.index]))
    return nearest


def find_kinks(inputs: Inputs) -> tuple[Kink, ...]:
    """Probe the loss at its breakpoints, and keep the kinks that move with an estimated parameter."""
    if not inputs.family.is_residual:
        return _probed_kinks(inputs.take(slice(0, None, max(1, len(inputs.f) // 8))))
    if any(map(np.ndim, inputs.shape.values())):
        return _probed_kinks(inputs.take(slice(1)).with_values(f=np.zeros(1), scale=1.0))
    shapes = tuple(map(float, inputs.shape.values()))
    return _residual_kinks(inputs.loss, shapes, tuple(inputs.estimated.items()))


@functools.lru_cache(maxsize=64)
def _residual_kinks(
    loss: Loss, shapes: tuple[float, ...], estimated: tuple[tuple[Channel, Estimate], ...]
) -> tuple[Kink, ...]:
    shape: dict[str, Values] = dict(zip(loss.shape, shapes, strict=True))
    return _probed_kinks(Inputs(loss, np.zeros(1), np.zeros(1), 1.0, shape, None, dict(estimated)))


def _probed_kinks(rows: Inputs) -> tuple[Kink, ...]:
    positions = [b + np.zeros(len(rows.f)) for b in _positions(rows)]
    follows_f = rows.family.is_residual and bool(rows.predictions)  # without which nothing crosses u = 0
    found: list[Kink] = []
    for index in [*range(len(positions) - 1), *[-1] * follows_f] if rows.estimated else ():
        b = positions[index]
        if any(np.allclose(b, positions[k.index], rtol=1e-12, atol=0, equal_nan=True) for k in found):
            continue
        exists = np.isfinite(b)
        kink = _probe(rows if exists.all() else rows.take(exists), index, b[exists]) if exists.any() else None
        if kink and (follows_f or _moves(rows, index)):
            found.append(kink)
    return tuple(found)


def _moves(rows: Inputs, index: int) -> bool:
    """Whether an estimate can carry a row across a breakpoint, as none can across a fixed threshold in y."""
    here = _in_y(rows, _positions(rows)[index])
    for channel, step in itertools.product(rows.estimated, (-1e-3, 1e-3)):
        there = moved(rows, channel, step * (1 + np.abs(rows.f).max() * (channel in rows.predictions)))
        if not np.array_equal(_in_y(there, _positions(there)[index]), here, equal_nan=True):
            return True
    return False


def _probe(rows: Inputs, index: int, b: Array) -> Kink | None:
    """If the loss is smooth, its changes of slope across a small and a large gap are in proportion."""
    unit = np.maximum(1.0, 1e-3 * np.abs(b))
    gaps = np.array([1e-6, 1e-2])[:, None, None] * unit
    points = b + np.array([-2.0, -1.0, 1.0, 2.0])[:, None] * gaps
    values = (rows.named | {"y": points}).values()
    args = [Taylor(np.broadcast_to(a, points.shape).ravel() if np.ndim(a) else a) for a in values]
    energy = np.reshape(kernel_terms(rows.family, ENERGY, args, 0, None, True).value, points.shape)
    energy = np.where(np.isfinite(energy).all(axis=(0, 1)), energy, 0.0)
    left, right = energy[:, 1] - energy[:, 0], energy[:, 3] - energy[:, 2]
    rounding = 1e-14 * (1 + np.abs(energy[0]).max(axis=0))
    near, far = np.abs(right - left) / gaps[:, 0]
    bent = np.abs(right - left)[0] > rounding
    step = np.abs(energy[0, 2] - energy[0, 1])
    jump = (step > 100 * (np.abs(left[0]) + np.abs(right[0]) + rounding)).any()
    if not jump and not (bent & (near > 1.5e-4 * far)).any():
        return None
    cusp = (bent & (near > 2 * far) & (near > 2)).any()
    return Kink(index, bool(jump or (bent & (near > 0.011 * far)).any()), bool(jump or cusp))


def smoothed_terms(inputs: Inputs, smoothing: Smoothing, order: int) -> Taylor:
    """Like `scalar_terms`, summed, with the kinks rounded off."""
    core = inputs.core()
    positions, argument, windows = _positions(core), _argument(core), []
    for kink in smoothing.kinks:
        others = [Taylor(positions[other.index]) for other in smoothing.kinks if other is not kink]
        inverse = _inverse_width(Taylor(positions[kink.index]), others, smoothing.width).value
        windows.append(np.flatnonzero(np.abs(argument - positions[kink.index]) * inverse < 1))
    weights = np.ones(len(argument)) if inputs.weights is None else inputs.weights.copy()
    is_bare = core.family is inputs.family
    for rows in windows if is_bare else ():
        weights[rows] = 0
    total = scalar_terms(dataclasses.replace(inputs, weights=weights), order, per_row=False)
    for kink, rows in zip(smoothing.kinks, windows, strict=True):
        if len(rows):
            near = core.take(rows)
            if not is_bare:  # what the combinators add stays
                _subtract(total, scalar_terms(near, order, per_row=False), rows, None)
            _subtract(total, _smoothed_energy(near, kink, smoothing, order), rows, near.weights)
            _subtract(total, _log_partition(near, order), rows, None)
    return total


def _subtract(total: Taylor, part: Taylor, rows: Array, weights: Array | None) -> None:
    """Take away ``part``, which covers ``rows``, from entries that are per row or summed."""

    def less(entry: Values, removed: Values) -> Values:
        removed = removed if weights is None else removed * weights
        if not np.ndim(entry):
            return entry - np.sum(removed)
        np.asarray(entry)[rows] -= removed
        return entry

    total.value = less(total.value, part.value)
    total.first |= {key: less(total.first[key], part.first[key]) for key in total.first.keys() & part.first}
    total.second |= {k: less(total.second[k], part.second[k]) for k in total.second.keys() & part.second}


def _log_partition(inputs: Inputs, order: int) -> Taylor:
    arguments = inputs.expansions(order)
    if inputs.is_on_line:
        arguments[F_SLOT] = Taylor(inputs.f)
    return kernel_terms(inputs.family, LOG_PARTITION, arguments, order, inputs.weights, per_row=False)


def _inverse_width(position: Taylor, others: Sequence[Taylor], width: float) -> Taylor:
    """One over a window's width. It narrows smoothly as another kink nears, so that no two overlap."""
    inverse = Taylor(1 / width)
    for other in others:
        gap = position - other
        size = np.where(np.isfinite(gap.value), np.maximum(np.abs(gap.value), 1e-100), np.inf)
        inverse += gap.apply(2 / size, -2 * np.copysign(size**-2, np.nan_to_num(gap.value)), 4 / size**3)
    return inverse


def _smoothed_energy(inputs: Inputs, kink: Kink, smoothing: Smoothing, order: int) -> Taylor:
    family, arguments = inputs.family, inputs.expansions(order)
    argument, f = arguments[:2]
    if family.is_residual:
        argument, f = (argument - f) * arguments[SCALE_SLOT].reciprocal(), Taylor(0.0)
    rest = [f, Taylor(1.0), *arguments[SHAPE_SLOT:]]
    positions = {other: _position(inputs, other, [Taylor(0.0), *rest], order) for other in smoothing.kinks}
    position = positions.pop(kink)
    inverse = _inverse_width(position, list(positions.values()), smoothing.width)
    x = (argument - position) * inverse
    q, slope, curvature = _rounded_size(x.value)
    reach = x.apply(q, slope, curvature) * inverse.reciprocal()
    tilt = (q - x.value * slope) / (2 * q * q)
    share = x.apply((1 + x.value / q) / 2, tilt, -(x.value * curvature / (2 * q) + 2 * tilt * slope) / q)
    sides = [[side, *rest] for side in (position - reach, position + reach)]
    if any(np.allclose(position.first.get(channel, 0.0), 1, atol=1e-3) for channel in inputs.predictions):
        # The kink follows f, so move that instead: y may sit on a threshold, or at an end of its support.
        sides = [[argument, f + argument - side, *rest[1:]] for side, *_ in sides]
    below, above = (kernel_terms(family, ENERGY, side, order, None, True) for side in sides)
    return below + share * (above - below)


def _rounded_size(x: Values) -> tuple[Values, Values, Values]:
    """A convex hyperbola-like curve that meets |x| at ±1 to second order, and its two derivatives."""
    size = np.abs(x)
    root = np.sqrt(x * x + CORNER**2)
    excess = CORNER**2 / (root + size)
    excess_slope = -excess / root
    rest = 1 - x * x
    taper, taper_slope = rest * rest * rest, -6 * size * rest * rest
    slope = 1 + excess_slope * taper + excess * taper_slope
    curvature = CORNER**2 / (root * root * root) * taper + 2 * excess_slope * taper_slope
    curvature += excess * rest * (30 * x * x - 6)
    return size + excess * taper, np.copysign(slope, x), curvature


def _position(inputs: Inputs, kink: Kink, arguments: Sequence[Taylor], order: int) -> Taylor:
    """Where a kink is, with derivatives by central differences, as breakpoints may be any function."""
    values = [argument.value for argument in arguments]
    slots = [slot for slot, argument in enumerate(arguments) if argument.first]
    steps = {i: 1e-5 * np.maximum(np.abs(values[i]), 1e-3 if i == F_SLOT else 1e-9) for i in slots}

    def at(*moves: tuple[int, int]) -> Values:
        point = list(values)
        for slot, sign in moves:
            point[slot] = point[slot] + sign * steps[slot]
        return _positions(inputs.with_values(**dict(zip(inputs.named, point, strict=True))))[kink.index]

    centre = at()
    first = {i: np.nan_to_num((at((i, 1)) - at((i, -1))) / (2 * steps[i])) for i in slots}
    second = {}
    for i, j in itertools.combinations_with_replacement(slots, 2) if order == 2 else ():
        change = sum(a * b * at((i, a), (j, b)) for a in (1, -1) for b in (1, -1))
        change = np.where(np.abs(change) > 2e-15 * np.abs(centre), change, 0.0)
        second[i, j] = change / (4 * steps[i] * steps[j])
    return compose(centre, first, second, arguments)
