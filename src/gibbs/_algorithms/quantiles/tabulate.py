"""Builds the table of one density, and remembers the latest ones."""

from functools import lru_cache

import numpy as np

from gibbs._algorithms import integration
from gibbs._algorithms.special import LN2
from gibbs._base.arrays import Array
from gibbs._core import ENERGY, LOG_PARTITION, evaluate
from gibbs._model.family import Family
from gibbs._model.support import Reals
from gibbs._native.table import GUESS_TERMS, TERMS, TOTAL_BITS, DensityTable

from .panels import (
    DEPTH,
    NARROWEST,
    NEGLIGIBLE,
    RESOLVED,
    ROUGH,
    SMALLEST,
    TO_MEAN,
    Energy,
    Panels,
    resolve,
    running_mean_matrix,
    transform,
)

# The integrator takes a heavy tail from FAR times the spread on or, if draws can land there, from FARTHEST.
FAR, FARTHEST = 2.0**100, 2.0**480
LOG_RAREST_DRAW = -45.0
# A tail is checked in stretches over which its log mass falls by this much.
STRETCH, CHECKED_RTOL = 6.0, 1e-8
TO_RUNNING_MEAN = running_mean_matrix()
GUESS_NODES = (1 - np.cos(np.pi * (np.arange(GUESS_TERMS) + 0.5) / GUESS_TERMS)) / 2
# A typical table takes under 1 MB.
CACHED_TABLES = 16


@lru_cache(maxsize=CACHED_TABLES)
def density_table(
    family: Family, parameters: tuple[float, ...], low: float, high: float
) -> DensityTable | None:
    """The table of exp(-loss) for y in (low, high) at ``parameters`` = (f, scale, *shapes), or None."""
    try:
        with np.errstate(all="ignore"):
            return build_table(family, parameters, low, high)
    except Exception:
        # The range may be wider than any sample needs, and the loss undefined or not normalisable there.
        # A failure that does concern a sample is raised again by the quadrature that takes over.
        return None


def build_table(
    family: Family, parameters: tuple[float, ...], low: float, high: float
) -> DensityTable | None:
    """As `density_table`, but every time, and raising what the loss or the integrator raises."""

    def energy(y: Array) -> Array:
        return evaluate(family.energy.kernel, ENERGY, (y, *parameters))

    family = family.on(Reals(low, high))
    survey = integration.survey(family, parameters[0], parameters[1], parameters[2:])
    edges, open_ends = _first_edges(energy, survey, (low, high))
    singular = np.concatenate([survey.breaks, survey.poles, [0.0, low, high]])
    panels = resolve(energy, edges, singular, survey.log_z)
    if panels is None:
        return None
    panels = _with_tails(panels, (low, high), open_ends)

    rough, floor = np.flatnonzero(panels.kind == ROUGH), panels.floor.copy()
    # A few at a time, since an integral that fails is slow to do so.
    for start in range(0, len(rough), 16):
        some, integral = rough[start : start + 16], integration.log_integral_kernel(family)
        args = (0.0, *parameters, panels.left[some], panels.right[some])
        floor[some] = -evaluate(integral, LOG_PARTITION, args)
    masses, log_total = _masses(panels._replace(floor=floor))
    # Two independent integrations of one density: if they differ, one has missed something.
    if not abs(log_total - survey.log_z) <= 1e-9 + 2 * survey.error:
        return None
    if integration.bounds_of(family) and not _is_confirmed(
        family, parameters, panels, masses, log_total, singular
    ):
        return None
    return _assemble(panels, masses, log_total)


def _is_confirmed(
    family: Family,
    parameters: tuple[float, ...],
    panels: Panels,
    masses: Array,
    log_total: float,
    singular: Array,
) -> bool:
    """Whether integrals agree all along the tails, where a peak that is nothing beside Z would still show."""
    tails = np.log(np.minimum(np.cumsum(masses), np.cumsum(masses[::-1])[::-1])) - TOTAL_BITS * LN2
    starts = np.flatnonzero(np.diff(np.maximum(tails, -DEPTH) // STRETCH, prepend=np.nan))
    # Close to such a point, an integral would see mostly the rounding of y.
    cuts = panels.left[starts, None]
    starts = starts[(starts == 0) | np.all(np.abs(cuts - singular) > 1e-4 * np.abs(cuts), axis=1)]
    ends = np.append(panels.left[starts], panels.right[-1])
    kernel = integration.log_integral_kernel(family, CHECKED_RTOL)
    exact = evaluate(kernel, LOG_PARTITION, (0.0, *parameters, ends[:-1], ends[1:]))
    own = np.log(np.add.reduceat(masses, starts)) - TOTAL_BITS * LN2 + log_total
    is_beyond = np.maximum(exact, own) - log_total < 4 * STRETCH - DEPTH
    return bool(np.all(is_beyond | (np.abs(exact - own) <= 2 * CHECKED_RTOL)))


def _first_edges(
    energy: Energy, survey: integration.Survey, limits: tuple[float, float]
) -> tuple[Array, list[bool]]:
    """Edges that reach as far as there is mass, and for each side whether mass is left beyond them."""
    landmarks, mode = np.concatenate([survey.edges, survey.modes, survey.breaks]), survey.mode
    # Right beside a pole or 0, one rough panel does better than many.
    for centre in (*survey.poles, 0.0):
        margin = max(NARROWEST * abs(centre), SMALLEST)
        landmarks = np.append(landmarks[np.abs(landmarks - centre) > margin], centre)
        mode = float(np.clip(centre, *limits)) if abs(mode - centre) <= margin else mode
    quartiles = np.searchsorted(np.cumsum(np.exp(survey.log_masses - survey.log_z)), [0.25, 0.75])
    spread = np.ptp(survey.edges.take(quartiles + np.array([0, 1]), mode="clip"))
    peak_width = np.exp(survey.log_z + energy(np.array([mode]))[0])
    distances = np.ldexp(
        np.fmin(np.fmax(peak_width, max(spread / FAR, NARROWEST * abs(mode))), spread), np.arange(1100)
    )
    sides, open_ends = [], []
    for direction, limit, tail in zip((-1, 1), limits, survey.tails, strict=True):
        points = np.concatenate([landmarks, mode + direction * distances])
        reach = direction * (points - mode)
        # An open side stops short of overflow, to leave the integrator some tail to extrapolate from.
        farthest = min(abs(tail.end - mode), FARTHEST) * 0.75 if np.isinf(limit) else np.inf
        points = points[(reach > 0) & (reach < farthest) & (direction * points < direction * limit)]
        points = np.unique(points)[::direction]
        log_bounds = np.log(np.abs(points - mode)) - energy(points) - survey.log_z
        needed = (log_bounds > -DEPTH - 1) | np.isin(points, survey.modes)
        count = np.flatnonzero(needed)[-1] + 2 if needed.any() else 1
        is_open = count > len(points)
        if np.isinf(limit):
            is_far = (np.abs(points - mode) > FAR * spread) & (log_bounds < LOG_RAREST_DRAW)
            if is_far[:count].any():
                count, is_open = np.argmax(is_far) + 1, True
        sides.append(np.append(points, limit) if is_open and np.isfinite(limit) else points[:count])
        open_ends.append(bool(is_open and np.isinf(limit)))
    return np.unique(np.concatenate([*sides, [mode]])), open_ends


def _with_tails(panels: Panels, limits: tuple[float, float], open_ends: list[bool]) -> Panels:
    """Add a panel that reaches to infinity on each side that stops short of its limit."""

    def tail(left: float, right: float, has_mass: bool) -> Panels:
        kind = ROUGH if has_mass else NEGLIGIBLE
        return Panels(
            np.array([left]), np.array([right]), np.array([kind]), np.zeros(1), np.ones(1), panels.series[:1]
        )

    first, last = panels.left[0], panels.right[-1]
    parts = [tail(-np.inf, first, open_ends[0])] if first > limits[0] else []
    parts += [panels, tail(last, np.inf, open_ends[1])] if last < limits[1] else [panels]
    return Panels(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _masses(panels: Panels) -> tuple[Array, float]:
    """Masses that add up to 2^TOTAL_BITS, and the log of their true sum. A rough panel's is exp(-floor)."""
    resolved = panels.kind == RESOLVED
    sizes = np.where(resolved, (panels.right - panels.left) * np.einsum("ij,j", panels.series, TO_MEAN), 1.0)
    floor = np.where(resolved | (panels.kind == ROUGH), panels.floor, np.inf)
    heaviest = np.argmax(np.log(sizes) - floor)
    # Powers of two are kept apart, so that nothing overflows and no logarithm is rounded.
    depth = np.minimum(floor - floor[heaviest], 1e4)
    halvings = np.round(depth / LN2)
    mantissas, exponents = np.frexp(sizes)
    shifts = exponents - exponents[heaviest] - halvings.astype(np.int32) + TOTAL_BITS
    masses = np.ldexp(mantissas * np.exp(halvings * LN2 - depth), shifts)
    total = np.ldexp(masses.sum(), -TOTAL_BITS)
    return masses / total, float(np.log(total) + exponents[heaviest] * LN2 - floor[heaviest])


def _assemble(panels: Panels, masses: Array, log_total: float) -> DensityTable:
    edges = np.append(panels.left, panels.right[-1])
    widths = np.diff(edges)
    # A rough panel is read as flat, which is nearly right if its energy barely changes.
    slack = np.where(panels.kind == ROUGH, masses * np.fmin(panels.rise + 1e-15, 1), 0.0)
    series = np.where((panels.kind == RESOLVED)[:, None], panels.series[:, :TERMS], np.eye(TERMS)[0])
    series /= np.einsum("ij,j", series, TO_MEAN[:TERMS])[:, None]
    headers = np.column_stack([masses, slack, widths, 1 / widths])
    if_resolved = np.where(panels.kind == RESOLVED, 1 / widths, np.nan)

    both_edges = np.array([edges, -edges[::-1]])
    both_masses = np.array([masses, masses[::-1]])
    below = np.pad(np.cumsum(both_masses, axis=1), ((0, 0), (1, 0)))
    means = transform(TO_RUNNING_MEAN, np.vstack([series, series[::-1] * (-1.0) ** np.arange(TERMS)]))
    columns = (both_edges[:, :-1], [if_resolved, if_resolved[::-1]], below[:, :-1], both_masses)
    rows = np.dstack([*columns, means.reshape(2, -1, TERMS)])
    guesses = _inverse_guesses(means).reshape(2, -1, GUESS_TERMS)

    total = 2.0**TOTAL_BITS
    middle = int(np.clip(np.argmin(np.abs(below[0] - total / 2)), 1, len(masses) - 1))
    spread = min(widths[middle - 1] + widths[middle], FARTHEST)
    neglected = np.exp(np.log(total) - DEPTH + 8)
    return DensityTable(
        both_edges, below, [headers, headers[::-1]], rows, guesses, middle, spread, log_total, neglected
    )


def _inverse_guesses(means: Array) -> Array:
    """Per panel, the powers of (2 share - 1) in a polynomial that is close to position / share."""
    mean = transform(np.vander(2 * GUESS_NODES - 1, TERMS, increasing=True), means).T.copy()
    nodes, differences = 2 * GUESS_NODES[:, None] * mean - 1, 1 / mean
    for order in range(1, GUESS_TERMS):
        differences[order:] = np.diff(differences[order - 1 :], axis=0) / (nodes[order:] - nodes[:-order])
    for k in range(GUESS_TERMS - 2, -1, -1):
        differences[k:-1] -= nodes[k] * differences[k + 1 :]
    return differences.T
