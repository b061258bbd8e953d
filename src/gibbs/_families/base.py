"""How a class declares a family: its support, parameters and energy, and the formulas that it knows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import ClassVar

from gibbs._base.arrays import Values
from gibbs._base.storage import State
from gibbs._distribution.distribution import Loss
from gibbs._families.energy import StatedEnergy
from gibbs._model.energy import Energy
from gibbs._model.family import Family
from gibbs._model.formulas import Formulas
from gibbs._model.parameter import SCALE, F, Parameter
from gibbs._model.support import LINE, Support, SupportLike, as_argument, read_support


class DeclaredLoss(Loss):
    """The class attributes are fields of `Family`. Each of `Formulas` is a static method, as in ``_mean``.

    So are the expressions: ``_energy(y, f, [scale,] *shapes)``, ``_log_z(f, [scale,] *shapes)`` if there is a
    formula, and ``_log_prob``, which takes what ``_energy`` does, if those two would cancel. A residual loss
    has ``_energy(u, *shapes)`` and ``_log_z(*shapes)``. All may assume that y is in the support.
    """

    _support: ClassVar[Support] = LINE
    _parameters: ClassVar[tuple[Parameter, ...]]
    _energy: ClassVar[Energy | Callable[..., Values]]
    # Whether the expressions keep their digits in float32. If not, they are computed in float64 and rounded.
    _suits_float32 = False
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
        is_convex, energy = cls._is_convex, cls._energy
        if not isinstance(energy, Energy):
            has_scale = any(parameter.name == "scale" for parameter in cls._parameters)
            shapes = range(3, len(cls._parameters) + 2 - has_scale)
            energy = StatedEnergy(
                cls.__name__ if cls.__module__ == "gibbs" else f"{cls.__module__}.{cls.__name__}",
                (energy, getattr(cls, "_log_z", None), getattr(cls, "_log_prob", None)),
                [*range(1 if cls._is_residual else 2 + has_scale), *shapes],
                cls._support,
                cls._is_residual,
                cls._suits_float32,
            )
        return Family(
            cls.__name__,
            cls._support,
            cls._parameters,
            energy,
            Formulas.stated_by(cls),
            has_log_z=energy.has_log_z,
            is_residual=cls._is_residual,
            is_unimodal=cls._is_unimodal,
            is_quadratic=cls._is_quadratic,
            is_convex=is_convex if callable(is_convex) else lambda *shapes: is_convex,
        )

    def _set_up(self, support: SupportLike = None, **shape: object) -> None:
        family = self._declared()
        self._family = family if support is None else family.on(read_support(support))
        self._shape, self._labels = self._frozen(shape), family.labelled(self._labels, 0, shape)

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


class NormalisedLoss(DeclaredLoss, ScalarLoss):
    """ℓ = −log p, so that log Z is 0."""

    @staticmethod
    def _log_z(*parameters: Values) -> float:
        return 0.0


class ResidualLoss(DeclaredLoss, ScalarLoss):
    """ℓ = ρ(u) with u = (y − f) / scale, where ρ never falls as u moves away from 0."""

    _parameters: ClassVar[tuple[Parameter, ...]] = (F, SCALE)
    _is_residual = _is_unimodal = True

    def __init__(self, *, support: SupportLike = None) -> None:
        self._set_up(support)
