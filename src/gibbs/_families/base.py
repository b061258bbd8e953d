"""How a class declares a family: its support, parameters and energy, and the formulas that it knows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import ClassVar

from gibbs._base.arrays import Values
from gibbs._base.storage import State
from gibbs._core import LOG_PARTITION, Kernel
from gibbs._distribution.distribution import Loss
from gibbs._model.energy import Energy
from gibbs._model.family import Family
from gibbs._model.formulas import Formulas
from gibbs._model.parameter import SCALE, F, Parameter
from gibbs._model.support import LINE, Support, SupportLike, as_argument, read_support
from gibbs._native.builtin import Pointwise, ZeroPartition


class HandWritten(Energy):
    def __init__(
        self,
        name: str,
        kinks: Callable[..., Sequence[Values]] | None = None,
        *,
        has_float32: bool = True,
        has_log_z: bool = True,
        is_normalised: bool = False,
    ) -> None:
        self.kernel, self.has_log_z = Pointwise(name, has_float32), has_log_z
        self._kinks, self.may_have_breakpoints = kinks, kinks is not None
        self._partition = ZeroPartition(has_classes=False) if is_normalised else self.kernel

    def breakpoints(self, f: Values, shape: Mapping[str, Values]) -> Sequence[Values]:
        return self._kinks(**shape) if self._kinks else ()

    def kernel_for(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        return self._partition if quantity == LOG_PARTITION else self.kernel

    def log_prob_kernel(self, n_args: int) -> Kernel | None:
        return self.kernel if n_args > 3 else None


class DeclaredLoss(Loss):
    """The class attributes are fields of `Family`. Each of `Formulas` is a static method, as in ``_mean``."""

    _support: ClassVar[Support] = LINE
    _parameters: ClassVar[tuple[Parameter, ...]]
    _energy: ClassVar[Energy]
    _is_residual = _is_unimodal = _is_quadratic = False
    # A bool, or a function of the shapes.
    _is_convex: ClassVar[bool | Callable[..., bool]] = False

    def __init_subclass__(cls) -> None:
        for name in (parameter.name for parameter in vars(cls).get("_parameters", ())):
            if name not in ("f", "scale"):
                setattr(cls, name, _shape_property(name))

    @classmethod
    @cache
    def _declared(cls) -> Family:
        is_convex = cls._is_convex
        return Family(
            cls.__name__,
            cls._support,
            cls._parameters,
            cls._energy,
            Formulas.stated_by(cls),
            has_log_z=cls._energy.has_log_z,
            is_residual=cls._is_residual,
            is_unimodal=cls._is_unimodal,
            is_quadratic=cls._is_quadratic,
            is_convex=is_convex if callable(is_convex) else lambda *shapes: is_convex,
        )

    def _set_up(self, support: SupportLike = None, **shape: object) -> None:
        family = self._declared()
        self._family = family if support is None else family.on(read_support(support))
        self._shape = self._frozen(shape)

    def _arguments(self) -> State:
        support = self._family.support
        return super()._arguments() | ({} if support == self._support else {"support": as_argument(support)})


def _shape_property(name: str) -> property:
    return property(lambda loss: loss._shape[name], doc=f"The loss's own ``{name}``.")


class ScalarLoss(Loss):
    """A loss on one number."""

    @property
    def support(self) -> SupportLike:
        """Where y may lie: None for the whole line, ``(low, high)``, `Integers` or `Finite`."""
        return as_argument(self._family.support)


class ResidualLoss(DeclaredLoss, ScalarLoss):
    """ℓ = ρ(u) with u = (y − f) / scale, where ρ never falls as u moves away from 0."""

    _parameters: ClassVar[tuple[Parameter, ...]] = (F, SCALE)
    _is_residual = _is_unimodal = True

    def __init__(self, *, support: SupportLike = None) -> None:
        self._set_up(support)
