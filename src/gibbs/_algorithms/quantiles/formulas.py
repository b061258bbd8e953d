"""Closed forms for the built-in losses on the whole line."""

import numpy as np
from scipy import special

from gibbs import _core
from gibbs import _families as losses

from .law import LN2, Columns, Floats, Law, log_complement
from .special import log_gamma_tails, student_log_base, student_log_tail

SQRT2 = float(np.sqrt(2))
LOG_SQRT_2PI = float(np.log(2 * np.pi) / 2)


class Symmetric(Law):
    """A law of u = (y - f) / scale that is stated by its tail beyond |u|."""

    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        """log P(u > size), for size >= 0."""
        raise NotImplementedError

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        """The size with P(u > size) = tail, for tail <= 1/2."""
        raise NotImplementedError

    def log_tails(self, y: Floats, parameters: Columns) -> tuple[Floats, Floats]:
        f, scale, *shapes = parameters
        u = (y - f) / scale
        near = np.where(u == 0, -LN2, np.minimum(self.log_tail(np.abs(u), *shapes), -LN2))
        far = np.log1p(-np.exp(near))
        return np.where(u < 0, near, far), np.where(u < 0, far, near)

    def quantile(self, q: Floats, upper: bool, parameters: Columns) -> Floats:
        f, scale, *shapes = parameters
        size = np.where(q == 0.5, 0.0, np.maximum(self.size_at(np.minimum(q, 1 - q), *shapes), 0))
        return f + scale * np.copysign(size, 0.5 - q if upper else q - 0.5)

    def log_z(self, *shapes: Floats) -> Floats:
        args: tuple[Floats | float, ...] = (0.0, 0.0, 1.0, *shapes)
        return _core.evaluate(self.loss._kernel(_core.LOG_PARTITION, args), _core.LOG_PARTITION, args)


class Normal(Symmetric):
    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        return np.log(special.erfcx(size) / 2) - size * size

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        return special.ndtri(tail) / -SQRT2


class Laplace(Symmetric):
    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        return -LN2 - size

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        return -np.log(2 * tail)


class NormalWithLaplaceTails(Symmetric):
    @staticmethod
    def log_excess(delta: Floats) -> Floats:
        """Of the unnormalised mass by which a Laplace tail exceeds the normal tail that it replaces."""
        excess = 1 / delta - np.sqrt(np.pi / 2) * special.erfcx(delta / SQRT2)
        return np.log(np.maximum(excess, 0)) - delta * delta / 2

    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        (delta,) = shapes
        core = np.logaddexp(LOG_SQRT_2PI + special.log_ndtr(-size), self.log_excess(delta))
        return np.where(size <= delta, core, delta * (delta / 2 - size) - np.log(delta)) - self.log_z(delta)

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        (delta,) = shapes
        log_mass = np.log(tail) + self.log_z(delta)
        outer = delta / 2 - (np.log(delta) + log_mass) / delta
        log_normal = log_mass + log_complement(self.log_excess(delta) - log_mass) - LOG_SQRT_2PI
        return np.where(outer > delta, outer, np.fmin(-special.ndtri_exp(log_normal), delta))


class HyperbolicSecant(Symmetric):
    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        return np.where(size > 20, -size, np.log(np.arctan(np.exp(-size)))) + np.log(2 / np.pi)

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        central = np.arcsinh(np.tan(np.pi * (0.5 - tail)))
        return np.where(tail > 0.25, central, -np.log(np.tan(np.pi / 2 * tail)))


class FlatWithLaplaceTails(Symmetric):
    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        (epsilon,) = shapes
        inside = epsilon - size
        return np.where(inside > 0, np.log1p(inside), inside) - np.log1p(epsilon) - LN2

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        (epsilon,) = shapes
        mass = 2 * tail * (1 + epsilon)
        return np.where(mass > 1, (1 - 2 * tail) * (1 + epsilon), epsilon - np.log(mass))


class GeneralisedNormal(Symmetric):
    # Below this |u|^p, which may underflow, the density is flat to the last digit.
    FLAT = 1e-20

    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        a, x = 1 / shapes[0], size ** shapes[0]
        _, log_q = log_gamma_tails(a, x, lambda i: np.log(size[i]) - x[i] - special.gammaln(a[i]))
        return np.where(x < self.FLAT, np.log1p(-size / special.gamma(1 + a)), log_q) - LN2

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        a = 1 / shapes[0]
        x = special.gammainccinv(a, 2 * tail)
        return np.where(x < self.FLAT, (1 - 2 * tail) * special.gamma(1 + a), x**a)


class Student(Symmetric):
    NEWTON_STEPS = 50

    def log_tail(self, size: Floats, *shapes: Floats) -> Floats:
        (df,) = shapes
        log_tail = student_log_tail(size, np.minimum(df, 1e300), self.log_z(df))
        normal = np.isinf(df) | np.isinf(size)
        log_tail[normal] = special.log_ndtr(-size[normal])
        return log_tail

    def size_at(self, tail: Floats, *shapes: Floats) -> Floats:
        df = np.minimum(shapes[0], 1e300)
        log_z, log_tail = self.log_z(df), np.log(tail)
        # Where 1 is nothing beside u² / df, the tail is a pure power.
        log_ratio = -(log_tail + log_z + np.log(df) / 2) / df
        power_law = np.exp(log_ratio + np.log(df) / 2)
        size = np.where(log_ratio > 20, power_law, -special.stdtrit(df, np.maximum(tail, 1e-100)))
        # SciPy's inverse is only a start: far out it loses digits, or gives up.
        active = np.flatnonzero((log_ratio <= 20) & (tail < 0.5))
        for _ in range(self.NEWTON_STEPS):
            if not len(active):
                break
            u, v = size[active], df[active]
            reached = student_log_tail(u, v, log_z[active])
            log_density = -(v + 1) / 2 * student_log_base(u, v) - log_z[active]
            step = (reached - log_tail[active]) * np.exp(reached - log_density)
            size[active] = np.where(u < 1, u + step, u * np.exp(step / u))
            active = active[np.abs(step) > 1e-8 * np.maximum(u, 1)]
        size[active] = np.nan
        return size


class AsymmetricLaplace(Law):
    def log_tails(self, y: Floats, parameters: Columns) -> tuple[Floats, Floats]:
        f, scale, tau = parameters
        u = (y - f) / scale
        near = np.where(u < 0, np.log(tau) + (1 - tau) * u, np.log1p(-tau) - tau * u)
        far = log_complement(near)
        return np.where(u < 0, near, far), np.where(u < 0, far, near)

    def quantile(self, q: Floats, upper: bool, parameters: Columns) -> Floats:
        f, scale, tau = parameters
        log_below, log_above = (np.log1p(-q), np.log(q)) if upper else (np.log(q), np.log1p(-q))
        left, right = (log_below - np.log(tau)) / (1 - tau), (np.log1p(-tau) - log_above) / tau
        return f + scale * np.where(left < 0, left, np.maximum(right, 0))


FORMULAS: dict[type, type[Law]] = {
    losses.SquaredError: Normal,
    losses.AbsoluteError: Laplace,
    losses.Huber: NormalWithLaplaceTails,
    losses.Pinball: AsymmetricLaplace,
    losses.LogCosh: HyperbolicSecant,
    losses.StudentT: Student,
    losses.EpsilonInsensitive: FlatWithLaplaceTails,
    losses.Power: GeneralisedNormal,
}
