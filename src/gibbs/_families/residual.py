"""The built-in losses ρ(u) of the standardised residual u = (y − f) / scale."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nextafter
from typing import TYPE_CHECKING

import numpy as np

from gibbs._core import Argument, Kernel, Signature
from gibbs._model.loss import HUGE, SCALE, TINY, F, ScalarLoss, Y, positive, public, shape_property
from gibbs._native.builtin import Pointwise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Values


def _signature(*shapes: Argument) -> Signature:
    return Signature(Y, F, SCALE, *shapes)


class ResidualLoss(ScalarLoss):
    _signature = _signature()
    _has_formula = True

    def __init__(self, *, support: object = None) -> None:
        self._set_up(support)

    def _set_up(self, support: object, **shape: object) -> None:
        self._shape = self._own_shape(shape)
        self._set_support(support)

    def _log_prob_kernel(self, n_args: int) -> Kernel | None:
        return self._energy if self._shape else None


@public
class SquaredError(ResidualLoss):
    """ρ(u) = u²: a normal distribution with variance scale² / 2, so that **scale is √2 σ**.

    Examples
    --------
    >>> unit_normal = gibbs.SquaredError().given(0.0, scale=np.sqrt(2))
    >>> round(float(unit_normal.log_prob(0.0)), 6)
    -0.918939
    """

    _energy = Pointwise("squared_error")
    _convex = True


@public
class AbsoluteError(ResidualLoss):
    """ρ(u) = |u|: a Laplace distribution.

    Examples
    --------
    >>> gibbs.AbsoluteError().given(1.0).energy([-1.0, 4.0])
    array([2., 3.])
    """

    _energy = Pointwise("absolute_error")
    _convex = True

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        return (0.0,)


@public
class Huber(ResidualLoss):
    """Quadratic within ``delta`` of the prediction and linear beyond: a normal core with Laplace tails.

    ρ(u) = u² / 2 if |u| ≤ δ, else δ (|u| − δ / 2).

    Examples
    --------
    >>> gibbs.Huber(delta=2.0).given(0.0).energy([1.0, 5.0])
    array([0.5, 8. ])
    """

    _energy = Pointwise("huber")
    _signature = _signature(positive("delta"))
    _bounds = {"delta": (0.0, inf)}
    _convex = True
    delta = shape_property("delta")

    def __init__(self, delta: ArrayLike = 1.0, *, support: object = None) -> None:
        self._set_up(support, delta=delta)

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        return (-shape["delta"], shape["delta"])


@public
class Pinball(ResidualLoss):
    """ρ(u) = u (τ − [u < 0]), the quantile loss: an asymmetric Laplace distribution with P(y ≤ f) = τ.

    Examples
    --------
    >>> gibbs.Pinball(tau=0.75).given(0.0).energy([-4.0, 4.0])
    array([1., 3.])
    """

    _energy = Pointwise("pinball")
    _signature = _signature(Argument("tau", TINY, nextafter(1, 0), "strictly between 0 and 1"))
    _bounds = {"tau": (0.0, 1.0)}
    _convex = True
    tau = shape_property("tau")

    def __init__(self, tau: ArrayLike = 0.5, *, support: object = None) -> None:
        self._set_up(support, tau=tau)

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        return (0.0,)


@public
class LogCosh(ResidualLoss):
    """ρ(u) = log cosh u, smooth with linear tails: a hyperbolic secant distribution.

    Examples
    --------
    >>> gibbs.LogCosh().given(0.0).energy([0.0, 1000.0]).round(3)
    array([  0.   , 999.307])
    """

    _energy = Pointwise("log_cosh")
    _convex = True


@public
class StudentT(ResidualLoss):
    """ρ(u) = (ν + 1) / 2 · log(1 + u² / ν): Student's t, from Cauchy at ``df=1`` to normal at ``df=inf``.

    Examples
    --------
    >>> gibbs.StudentT(df=np.inf).given(0.0).energy([1.0, 2.0])
    array([0.5, 2. ])
    """

    _energy = Pointwise("student_t")
    _signature = _signature(Argument("df", 1e-300, inf, "positive (at least 1e-300)"))
    _bounds = {"df": (0.0, inf)}
    df = shape_property("df")

    def __init__(self, df: ArrayLike = 4.0, *, support: object = None) -> None:
        self._set_up(support, df=df)


@public
class EpsilonInsensitive(ResidualLoss):
    """ρ(u) = max(|u| − ε, 0), the loss of support vector regression: a flat top with Laplace tails.

    Examples
    --------
    >>> gibbs.EpsilonInsensitive(epsilon=0.5).given(0.0).energy([0.25, 2.0])
    array([0. , 1.5])
    """

    _energy = Pointwise("epsilon_insensitive")
    _signature = _signature(Argument("epsilon", 0.0, HUGE, "non-negative and finite"))
    _bounds = {"epsilon": (0.0, inf)}
    _convex = True
    epsilon = shape_property("epsilon")

    def __init__(self, epsilon: ArrayLike = 0.1, *, support: object = None) -> None:
        self._set_up(support, epsilon=epsilon)

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        return (-shape["epsilon"], shape["epsilon"])


@public
class Power(ResidualLoss):
    """ρ(u) = |u|^p: a generalised normal distribution. Any p > 0 is allowed, and p is learned from 1 up.

    Examples
    --------
    >>> gibbs.Power(p=3.0).given(0.0).energy([-2.0]).round(12)
    array([8.])
    """

    _energy = Pointwise("power")
    _signature = _signature(Argument("p", 1e-300, HUGE, "positive (at least 1e-300) and finite"))
    _bounds = {"p": (1.0, inf)}
    p = shape_property("p")

    def __init__(self, p: ArrayLike = 1.5, *, support: object = None) -> None:
        self._set_up(support, p=p)

    @property
    def _convex(self) -> bool:  # type: ignore[override]
        return bool(np.all(self.p >= 1))

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        return (0.0,)


@public
class Barron(ResidualLoss):
    """ρ(u) = (b / α) ((u² / b + 1)^(α / 2) − 1) with b = |α − 2|: Barron's family of robust losses.

    It is log(1 + u² / 2) at α = 0, pseudo-Huber at α = 1 and u² / 2 at α = 2. Below 0 it is bounded, and
    needs a bounded ``support``. The derivatives in α diverge logarithmically at α = 2, so there they are
    those at 2 − 1e-6.

    Examples
    --------
    >>> gibbs.Barron(alpha=1.0).given(0.0).energy([0.75]).round(12)
    array([0.25])
    """

    # In float32 the derivatives in alpha would lose most of their digits.
    _energy = Pointwise("barron", has_float32=False)
    _signature = _signature(Argument("alpha", -HUGE, HUGE, "finite"))
    _bounds = {"alpha": (0.0, 2.0)}
    _has_formula = False
    _unbounded_from = {"alpha": 0.0}
    _singular_at = {"alpha": (2.0, 2.0 - 1e-6)}
    alpha = shape_property("alpha")

    def __init__(self, alpha: ArrayLike = 1.0, *, support: object = None) -> None:
        self._set_up(support, alpha=alpha)

    @property
    def _convex(self) -> bool:  # type: ignore[override]
        return bool(np.all(self.alpha >= 1))
