"""Probabilities and quantiles by a quadrature per sample: the last resort, which answers or raises."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from gibbs._algorithms import integration
from gibbs._base.arrays import Array
from gibbs._base.errors import IntegrationError
from gibbs._core import ENERGY, LOG_PARTITION, Kernel, evaluate
from gibbs._model.family import Family

from .method import LARGEST, Columns, Method, take

MAX_STEPS = 400
# After this many steps, Newton's method alternates with bisection, which cannot fail.
PATIENCE = 12
TOLERANCE = 2e-12
LARGE_LOG_Z = 1000.0


@lru_cache(32)
def _integral_kernels(family: Family) -> tuple[Kernel, Kernel]:
    return integration.log_integral_kernel(family), integration.log_integral_kernel(family, anchored=True)


class Integrals(Method):
    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.low, self.high = family.support.limits
        self.plain, self.anchored = _integral_kernels(family)

    def energy(self, y: Array, parameters: Columns) -> Array:
        return evaluate(self.family.energy.kernel, ENERGY, (y, *parameters))

    def log_integral(
        self, low: Array | float, high: Array | float, parameters: Columns, anchors: Array | None = None
    ) -> Array:
        """Over (low, high]. A sample that has an anchor has its energies measured from that point's."""
        if anchors is None or np.isnan(anchors).all():
            return evaluate(self.plain, LOG_PARTITION, (0.0, *parameters, low, high))
        args, result = np.broadcast_arrays(anchors, *parameters, low, high), np.empty(len(anchors))
        for kernel, which in ((self.plain, np.isnan(anchors)), (self.anchored, ~np.isnan(anchors))):
            result[which] = evaluate(kernel, LOG_PARTITION, take(tuple(args), which))
        return result

    def anchors(self, log_z: Array, parameters: Columns) -> Array:
        """A point of high density where log Z is so large that its rounding would show, and NaN elsewhere."""
        anchors, large = np.full(len(log_z), np.nan), np.abs(log_z) > LARGE_LOG_Z
        if large.any():
            own = take(parameters, large)
            anchors[large] = self.likely_point(np.clip(own[0], self.low, self.high), log_z[large], own)
        return anchors

    def likely_point(self, guess: Array, log_z: Array, parameters: Columns) -> Array:
        """The guess, or the mode where the density at the guess is vanishingly small."""
        log_density = -(self.energy(guess, parameters) + log_z)
        unfit = ~(np.abs(log_density) <= LARGE_LOG_Z + 1e-14 * np.abs(log_z))
        if unfit.any():
            args = (0.0, *take(parameters, unfit))
            guess[unfit] = evaluate(integration.mode_kernel(self.family), LOG_PARTITION, args)
        return guess

    def log_pieces(self, cuts: Columns, parameters: Columns) -> Array:
        """The log masses of the pieces that ``cuts`` make of the support, up to a constant per sample."""

        def integrate(which: np.ndarray | slice, anchors: Array | None) -> Array:
            limits: list[Array | float] = [-np.inf, *take(cuts, which), np.inf]
            own = take(parameters, which)
            return np.array([self.log_integral(low, high, own, anchors) for low, high in pairwise(limits)])

        pieces = integrate(slice(None), None)
        anchors = self.anchors(pieces.max(axis=0), parameters)
        large = ~np.isnan(anchors)
        if large.any():
            pieces[:, large] = integrate(large, anchors[large])
        return pieces

    def log_tails(self, y: Array, parameters: Columns) -> tuple[Array, Array]:
        below, above = self.log_pieces((y,), parameters)
        return -np.logaddexp(0, above - below), -np.logaddexp(0, below - above)

    def log_mass(self, low: Array, high: Array, parameters: Columns) -> Array:
        below, inside, above = self.log_pieces((low, high), parameters)
        return 0.0 - np.logaddexp(0, np.logaddexp(below, above) - inside)

    def quantile(self, q: Array, upper: bool, parameters: Columns) -> Array:
        """Newton's method in a bracket, on x = ±y with the sign that makes the smaller tail the lower."""
        sign = np.where((q > 0.5) != upper, -1.0, 1.0)
        end, other_end = np.where(sign > 0, self.low, -self.high), np.where(sign > 0, self.high, -self.low)
        log_z = self.log_integral(-np.inf, np.inf, parameters)
        anchors = self.anchors(log_z, parameters)
        unanchored_log_z, large = log_z.copy(), ~np.isnan(anchors)
        log_z[large] = self.log_integral(-np.inf, np.inf, take(parameters, large), anchors[large])
        target = np.log(np.minimum(q, 1 - q))
        start = self.starting_point(parameters)
        start[~large] = self.likely_point(start[~large], log_z[~large], take(parameters, ~large))
        start *= sign
        # Just beside a pole there are too few doubles to integrate over, but there the mass is a pure power.
        has_pole = np.isfinite(end) & (
            self.energy(np.where(np.isfinite(end), sign * end, sign * start), parameters) == -np.inf
        )
        nearest = np.where(has_pole, end + np.maximum(2.0**-32 * np.abs(end), 1e-280), -np.inf)
        unit = np.maximum(parameters[1], 1e-12 * np.abs(start))

        result = np.full(len(q), np.nan)
        active = np.arange(len(q))
        x, below, above, log_below = start, end, other_end, np.full(len(q), -np.inf)
        for step in range(MAX_STEPS):
            x = np.maximum(x, nearest[active])
            # Only the stretch above the lower end of the bracket is new, and adding it cancels nothing.
            limits = np.sort([sign * below, sign * x], axis=0)
            log_new = self.log_integral(limits[0], limits[1], parameters, anchors[active]) - log_z[active]
            log_mass = np.logaddexp(log_below, log_new)
            short = log_mass < target
            below, above = np.where(short, x, below), np.where(short, above, x)
            log_below = np.where(short, log_mass, log_below)

            reach = np.exp(log_mass + (unanchored_log_z[active] + self.energy(sign * x, parameters)))
            newton = _newton_point(x, log_mass, target, reach, end, start, unit, 2.0**step)
            inside = (below < newton) & (newton < above)
            halfway = _bisection_point(below, above, start, unit, by_exponent=step % 4 < 2)
            miss = np.abs(log_mass - target)
            arrived = (miss <= TOLERANCE) | ((newton == x) & (miss < 1e-3))
            beside_pole = (x == nearest[active]) & ~short
            exhausted = ~((below < halfway) & (halfway < above))
            final = np.where(arrived, np.where(inside, newton, x), np.where(below == -np.inf, below, above))
            done = arrived | exhausted | beside_pole
            result[active[done]] = (sign * np.where(beside_pole, newton, final))[done]
            if done.all():
                return result

            x = np.where(inside & (step < PATIENCE or step % 2 == 0), newton, halfway)
            active, parameters = active[~done], take(parameters, ~done)
            state = (x, below, above, log_below, sign, end, target, start, unit)
            x, below, above, log_below, sign, end, target, start, unit = take(state, ~done)
        raise IntegrationError(f"the search for the quantile at {q[active[0]]} did not converge")

    def starting_point(self, parameters: Columns) -> Array:
        """The prediction if it lies inside the support, else a point near the closer end."""
        f, scale = parameters[:2]
        inset = np.minimum(
            np.maximum(scale, 1e-12 * np.abs(np.clip(f, self.low, self.high))), self.high / 2 - self.low / 2
        )
        return np.where(f <= self.low, self.low + inset, np.where(f >= self.high, self.high - inset, f))


def _newton_point(
    x: Array, log_mass: Array, target: Array, reach: Array, end: Array, start: Array, unit: Array, most: float
) -> Array:
    """One step, in variables that make the usual tails straight. ``reach`` is the mass over the density."""
    # Beside a finite end, the mass is a power of the distance from it. Early steps are short, since
    # a long one could land where the density falls too steeply to be integrated.
    distance = x - end
    growth = np.maximum((target - log_mass) * reach / distance, -most)
    bounded = np.where(growth > -1, x + distance * np.expm1(growth), end + distance * np.exp(growth))
    # Toward infinity, -log(mass) is a power of |x|, or of its logarithm.
    step = np.log(target / log_mass) * log_mass * reach
    offset = (x - start) / unit
    turn = step / (unit * np.hypot(1, offset))
    unbounded = start + unit * np.sinh(np.arcsinh(offset) + np.clip(turn, -4, 4))
    return np.where(np.isfinite(end), bounded, np.where(np.abs(turn) < 1e-3, x + step, unbounded))


def _bisection_point(below: Array, above: Array, start: Array, unit: Array, by_exponent: bool) -> Array:
    """A point inside the bracket, if it has one. Toward an infinite end, distances are squared."""
    known = np.where(np.isinf(below), above, below)
    distance = np.abs(known - start) / unit
    stride = np.minimum(unit * (1 + distance) * (1 + np.minimum(distance, 1e30)), LARGEST)
    outward = np.clip(np.where(np.isinf(below), above - stride, below + stride), -LARGEST, LARGEST)
    middle = below / 2 + above / 2
    if by_exponent:
        # Doubles of one sign are ordered as their bits are.
        bits = np.abs(below).view(np.int64) // 2 + np.abs(above).view(np.int64) // 2
        candidate = np.where((below < 0) & (above > 0), 0.0, np.copysign(bits.view(np.float64), middle))
        vast = np.abs(above - below) > 4 * np.minimum(np.abs(below), np.abs(above))
        middle = np.where(vast & (below < candidate) & (candidate < above), candidate, middle)
    return np.where(np.isinf(below) | np.isinf(above), outward, middle)
