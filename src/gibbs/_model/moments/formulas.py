"""Closed forms for the built-in residual losses at f = 0 and scale = 1, on the whole line.

Each class has the formulas that its loss has, as functions of the shapes; the rest are integrated.
``energy`` is E[ρ], to which log Z adds to make the entropy. A NaN from ``crps`` asks for the integral.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbs._model import losses

if TYPE_CHECKING:
    from collections.abc import Callable

    from gibbs._arguments import Array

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

    def var(self, delta: Array) -> Any:
        delta, _, tails, square = self._parts(delta)
        return square + tails * (delta**2 + 2 + 2 / delta**2)

    def energy(self, delta: Array) -> Any:
        delta, _, tails, square = self._parts(delta)
        return square / 2 + tails * (delta**2 / 2 + 1)

    def fisher(self, delta: Array) -> Any:
        return self._parts(delta)[1]


class _Pinball:
    def mean(self, tau: Array) -> Any:
        return (1 - 2 * tau) / (tau * (1 - tau))

    def var(self, tau: Array) -> Any:
        return 1 / tau**2 + 1 / (1 - tau) ** 2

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
    def var(self, epsilon: Array) -> Any:
        return (1 + epsilon) ** 2 / 3 + 1 + 2 / (3 * (1 + epsilon))

    def energy(self, epsilon: Array) -> Any:
        return 1 / (1 + epsilon)

    def fisher(self, epsilon: Array) -> Any:
        return 1 / (1 + epsilon)


class _Power(_Symmetric):
    def var(self, p: Array) -> Any:
        return np.exp(special.gammaln(1 + 3 / p) - special.gammaln(1 + 1 / p)) / 3

    def energy(self, p: Array) -> Any:
        return 1 / p

    def fisher(self, p: Array) -> Any:
        return np.where(p > 0.5, p * special.gamma(2 - 1 / p) / special.gamma(1 + 1 / p), np.inf)


class _Barron:
    def mean(self, alpha: Array) -> Any:
        if np.any(alpha < 0):
            losses.Barron().given(0.0, alpha=alpha).log_partition()  # raises, and says why
        return np.where(alpha > 0, 0.0, np.nan)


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
