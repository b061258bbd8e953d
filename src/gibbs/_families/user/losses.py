"""The classes behind from_residual, from_loss and from_norm."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from gibbs._backends.formula import Formula
from gibbs._base.arrays import Values
from gibbs._base.storage import FORMAT, State
from gibbs._distribution.distribution import Loss
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE
from gibbs._families.base import ScalarLoss
from gibbs._families.user.breakpoints import Breakpoints
from gibbs._families.user.energy import UserEnergy
from gibbs._model.family import Family
from gibbs._model.parameter import IDENTITY, SCALE, F, Link, Parameter
from gibbs._model.support import Support, as_argument

if TYPE_CHECKING:
    from gibbs._families.user.untraced import Untraced

Bounds = Mapping[str, tuple[float, float]]
COUPLES = (
    "fn couples the coordinates of its argument, as np.max(u) and np.linalg.norm(u) do, but it must be the "
    "loss of one number. Use from_norm for a loss of the length, and axis=0 to combine a list of terms"
)


class UserLoss(Loss):
    """What the three share: a definition, traced or not, that is compared, shown and pickled."""

    _constructor: ClassVar[str]
    _variables: ClassVar[tuple[str, ...]]
    _log_z: Expression | None = None

    def __init__(
        self,
        definition: Formula | Untraced,
        shape: Mapping[str, Values],
        bounds: Bounds,
        points: Breakpoints,
        support: Support,
    ) -> None:
        self._definition, self._points, self._support = definition, points, as_argument(support)
        shapes = [Parameter(name, link=Link(*bounds.get(name, IDENTITY))) for name in shape]
        self._family = self._family_on(support, shapes)
        self._shape = self._frozen(shape)

    def _family_on(self, support: Support, shapes: list[Parameter]) -> Family:
        is_residual = self._definition.is_residual
        parameters = (F, *[SCALE] * is_residual, *shapes)
        energy = UserEnergy(self._definition, self._points, shapes)
        return Family(self._constructor, support, parameters, energy, is_residual=is_residual)

    def _checked_event_ndim(self, event_ndim: int, args: tuple[Values, ...]) -> int:
        # On single numbers such a function may be right, as np.max([u, -u]) is.
        if event_ndim and not isinstance(self._definition, Formula) and self._definition.caller.couples:
            raise ValueError(COUPLES)
        return super()._checked_event_ndim(event_ndim, args)

    def _arguments(self) -> State:
        options = {"support": self._support, "bounds": tuple(self._limited().items()), "log_z": self._log_z}
        return {"fn": self._definition, **options, "breakpoints": self._points, **super()._arguments()}

    def _limited(self) -> Bounds:
        links = {name: shape.link for name, shape in self._family.shapes.items()}
        return {name: (link.low, link.high) for name, link in links.items() if link != IDENTITY}

    def __getattr__(self, name: str) -> Values:
        if name in self._shape:
            return self._shape[name]
        raise AttributeError(f"a loss made by {self._constructor} has no attribute {name!r}")

    def __repr__(self) -> str:
        names = dict(enumerate(self._variables)) | dict(enumerate(self._shape, SHAPE))
        parts = {
            "support": "" if self._support is None else _literal(self._support),
            "breakpoints": self._points.text({i: name for i, name in names.items() if i}),
            "bounds": ", ".join(f"{name!r}: {_literal(ends)}" for name, ends in self._limited().items()),
        }
        if self._log_z:
            parts["log_z"] = Formula(self._log_z, False).text({i: name for i, name in names.items() if i})
        parts["bounds"] = parts["bounds"] and "{" + parts["bounds"] + "}"
        parts |= {name: _literal(np.asarray(value).tolist()) for name, value in self._shape.items()}
        options = "".join(f", {name}={text}" for name, text in parts.items() if text)
        return f"{self._constructor}({self._definition.text(names)}{options})"

    def _record(self) -> State:
        return {
            **self._definition.stored(),
            "shape": super()._arguments(),
            "bounds": self._limited(),
            "breakpoints": self._points.stored(),
            "support": self._support,
            **({"log_z": self._log_z.steps} if self._log_z else {}),
        }

    def __reduce__(self) -> tuple[object, ...]:
        # The public constructor reads this record in place of a function.
        record = {"format": FORMAT, **self._record()}
        return getattr(importlib.import_module("gibbs"), self._constructor), (record,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _literal(value: object) -> str:
    return repr(value).replace("inf", "np.inf")


class ResidualUserLoss(UserLoss, ScalarLoss):
    _constructor, _variables = "from_residual", ("u",)


class GeneralUserLoss(UserLoss, ScalarLoss):
    _constructor, _variables = "from_loss", ("y", "f")

    def _claiming(self, log_z: Expression) -> Self:
        self._log_z = log_z
        self._family = dataclasses.replace(self._family, claimed_log_z=Formula(log_z, False))
        return self
