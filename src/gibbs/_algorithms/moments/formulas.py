"""Closed forms for the built-in residual losses at f = 0 and scale = 1, on the whole line.

Each class has the formulas that its loss has, as functions of the shapes; the rest are integrated.
``energy`` is E[ρ], to which log Z adds to make the entropy. A NaN from ``crps`` asks for the integral.
Where a variance can overflow though its root does not, ``spread`` takes the place of ``var``: given the scale
too, it returns a unit and the variance in that unit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbs import _families as losses
from gibbs._algorithms.moments.density import Density

if TYPE_CHECKING:
    from collections.abc import Callable

    from gibbs._base.arrays import Array

_ROOT_2PI = np.sqrt(2 * np.pi)


class _Symmetric:
    def mean(self, *shapes: Array) -> Any:
        return 0.0


class _SquaredError(_Symmetric):
    def var(self) -> Any:
        return 0.5

    def energy(self) -> Any:
        return 0.5

    def fisher(self) -> Any:
        return 2.0

    def crps(self, u: Array) -> Any:
        return u * special.erf(u) + np.exp(-u * u) / np.sqrt(np.pi) - 1 / _ROOT_2PI


class _AbsoluteError(_Symmetric):
    def var(self) -> Any:
        return 2.0

    def energy(self) -> Any:
        return 1.0

    def fisher(self) -> Any:
        return 1.0

    def crps(self, u: Array) -> Any:
        return np.abs(u) + np.exp(-np.abs(u)) - 0.75


class _Huber(_Symmetric):
    def _parts(self, delta: Array) -> tuple[Array, Array, Array, Array]:
        """δ, the probabilities of the core and of the tails, and E[u²] over the core."""
        delta = np.minimum(delta, 40.0)  # no mass lies further out
        core = _ROOT_2PI * special.erf(delta / np.sqrt(2)) * delta
        tails = 2 * np.exp(-delta * delta / 2)
        square = _ROOT_2PI * special.gammainc(1.5, delta * delta / 2) * delta
        return delta, core / (core + tails), tails / (core + tails), square / (core + tails)

    def spread(self, scale: Array, delta: Array) -> Any:
        delta, _, tails, square = self._parts(delta)
        rate = np.minimum(delta, 1.0)
        return scale / rate, (square + tails * (delta**2 + 2)) * rate**2 + 2 * tails * (rate / delta) ** 2

    def energy(self, delta: Array) -> Any:
        delta, _, tails, square = self._parts(delta)
        return square / 2 + tails * (delta**2 / 2 + 1)

    def fisher(self, delta: Array) -> Any:
        return self._parts(delta)[1]


class _Pinball:
    def mean(self, tau: Array) -> Any:
        return (1 - 2 * tau) / (tau * (1 - tau))

    def spread(self, scale: Array, tau: Array) -> Any:
        rate = np.minimum(tau, 1 - tau)
        return scale / rate, 1 + (rate / (1 - rate)) ** 2

    def energy(self, tau: Array) -> Any:
        return 1.0

    def fisher(self, tau: Array) -> Any:
        return tau * (1 - tau)

    def crps(self, u: Array, tau: Array) -> Any:
        rate, mass = np.where(u < 0, 1 - tau, tau), np.where(u < 0, tau, 1 - tau)
        at_zero = (1 - tau) ** 2 / (2 * tau) + tau**2 / (2 * (1 - tau))
        return at_zero + np.abs(u) + 2 * mass / rate * np.expm1(-rate * np.abs(u))


class _LogCosh(_Symmetric):
    def var(self) -> Any:
        return np.pi**2 / 4

    def energy(self) -> Any:
        return np.log(2)

    def fisher(self) -> Any:
        return 0.5


class _StudentT:
    def mean(self, df: Array) -> Any:
        return np.where(df > 1, 0.0, np.nan)

    def var(self, df: Array) -> Any:
        return np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan))

    def energy(self, df: Array) -> Any:
        # The digammas cancel at large df, where their difference's asymptotic series is exact.
        t = 1 / df
        series = (1 + t) / 2 * (1 + t * (0.5 + t * t * (-0.25 + t * t * (0.5 - 17 / 8 * t * t))))
        return np.where(df > 60, series, (df + 1) / 2 * (special.psi((df + 1) / 2) - special.psi(df / 2)))

    def fisher(self, df: Array) -> Any:
        return (1 + 1 / df) / (1 + 3 / df)

    def crps(self, u: Array, df: Array) -> Any:
        finite = df > 0.5
        df = np.where(finite, df, 2.0)
        t, standard = 1 / df, losses.StudentT().given(0.0, df=df)
        log_z = standard.log_partition()
        log_z_of_square = losses.StudentT().given(0.0, df=2 * df - 1).log_partition()
        excess = np.exp(-standard.energy(u) * (1 - t) / (1 + t) - log_z)
        gini = np.exp(log_z_of_square - 2 * log_z) / np.sqrt(2 - t)
        score = np.abs(u) * (1 - 2 * special.stdtr(df, -np.abs(u))) + 2 * (excess - gini) / (1 - t)
        # The last term is 0 / 0 at df = 1.
        return np.where(finite, np.where(np.abs(df - 1) < 1e-3, np.nan, score), np.inf)


class _EpsilonInsensitive(_Symmetric):
    def spread(self, scale: Array, epsilon: Array) -> Any:
        width = 1 + epsilon
        return scale * (width / 2), 4 / 3 + 4 / width**2 + 8 / (3 * width**3)

    def energy(self, epsilon: Array) -> Any:
        return 1 / (1 + epsilon)

    def fisher(self, epsilon: Array) -> Any:
        return 1 / (1 + epsilon)


class _Power(_Symmetric):
    def spread(self, scale: Array, p: Array) -> Any:
        return _from_log(scale, special.gammaln(1 + 3 / p) - special.gammaln(1 + 1 / p) - np.log(3))

    def energy(self, p: Array) -> Any:
        return 1 / p

    def fisher(self, p: Array) -> Any:
        return np.where(p > 0.5, p * special.gamma(2 - 1 / p) / special.gamma(1 + 1 / p), np.inf)


class _Barron:
    def mean(self, alpha: Array) -> Any:
        if np.any(alpha < 0):
            losses.Barron().given(0.0, alpha=alpha).log_partition()  # raises, and says why
        return np.where(alpha > 0, 0.0, np.nan)

    def spread(self, scale: Array, alpha: Array) -> Any:
        # Near α = 0 the variance comes from so far out that neither u² nor the density is a float there.
        remote = (alpha > 0) & (alpha < 0.02)
        unit, variance = Density(losses.Barron(), (0.0, 1.0, np.where(remote, 2.0, alpha))).spread()
        values, index = np.unique(alpha[remote], return_inverse=True)
        logs = np.zeros(alpha.shape)
        logs[remote] = np.array([self._log_var(value) for value in values.tolist()])[index]
        remote_unit, remote_variance = _from_log(scale, logs)
        return np.where(remote, remote_unit, scale * unit), np.where(remote, remote_variance, variance)

    def _log_var(self, alpha: float) -> float:
        """By the trapezoid rule in t, for u = √b sinh t: the integrands are even and analytic."""
        if alpha < 5e-5:
            return np.inf  # it is about 0.216 / α, more than any scale makes up for
        b = 2 - alpha
        t = np.arange(0.0, 0.5 / alpha + 12 / np.sqrt(alpha), 0.2)
        log_cosh = np.logaddexp(t, -t) - np.log(2)
        log_mass = log_cosh - b / alpha * np.expm1(alpha * log_cosh)
        log_mass[0] -= np.log(2)
        log_square = np.log(b) + 2 * (log_cosh + np.log(np.tanh(t)))
        return float(special.logsumexp(log_mass + log_square) - special.logsumexp(log_mass))


def _from_log(scale: Array, log_variance: Array) -> tuple[Array, Array]:
    """A unit and the variance in it, from the logarithm of the variance at scale 1."""
    huge = log_variance > 600
    unit = np.where(huge, np.exp(np.log(scale) + log_variance / 2), scale)
    return unit, np.where(huge, 1.0, np.exp(log_variance))


FORMULAS: dict[type, object] = {
    losses.SquaredError: _SquaredError(),
    losses.AbsoluteError: _AbsoluteError(),
    losses.Huber: _Huber(),
    losses.Pinball: _Pinball(),
    losses.LogCosh: _LogCosh(),
    losses.StudentT: _StudentT(),
    losses.EpsilonInsensitive: _EpsilonInsensitive(),
    losses.Power: _Power(),
    losses.Barron: _Barron(),
}


def formula(loss: object, name: str) -> Callable[..., Any] | None:
    return getattr(FORMULAS.get(type(loss)), name, None)
