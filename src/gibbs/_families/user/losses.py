"""The classes behind from_residual, from_loss and from_norm."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gibbs._backends.formula import Formula, Switch
from gibbs._core import ENERGY, LOG_PARTITION, Argument, Kernel, Signature
from gibbs._expr.graph import SHAPE
from gibbs._families.user.breakpoints import Breakpoints
from gibbs._model.loss import BATCH_SCALE, SCALE, VECTOR_F, VECTOR_Y, F, Loss, ScalarLoss, Y

if TYPE_CHECKING:
    from gibbs._base.arrays import Values
    from gibbs._families.user.untraced import Untraced

PICKLE_FORMAT = 1
Bounds = Mapping[str, tuple[float, float]]
_WHOLE_LINE = (-np.inf, np.inf)
_DIMENSIONS_KEPT = 32
# The integrator takes a limited number, from up to two losses at once, and finds the rest by itself.
_MAX_FOUND_BREAKPOINTS = 100


class UserLoss(Loss):
    """What the three share: a definition, traced or not, that is compared, shown and pickled."""

    _constructor: ClassVar[str]
    _variables: ClassVar[tuple[str, ...]]
    _leading: ClassVar[tuple[Argument, ...]] = (Y, F, SCALE)

    def __init__(
        self,
        definition: Formula | Untraced,
        shape: Mapping[str, Any],
        bounds: Bounds,
        points: Breakpoints,
        support: Any,
    ) -> None:
        self._definition = definition
        self._compiled = isinstance(definition, Formula)
        self._signature = Signature(*self._leading, *map(Argument, shape))
        self._shape = self._own_shape(shape)
        self._bounds = {name: bounds.get(name, _WHOLE_LINE) for name in shape}
        self._points = points
        self._support = support

    def _arguments(self) -> dict[str, Any]:
        shapes = {name: np.asarray(value).tolist() for name, value in self._shape.items()}
        return {"fn": self._definition, **self._options(), "breakpoints": self._points, **shapes}

    def _options(self) -> dict[str, Any]:
        return {"support": self._support, "bounds": tuple(self._bounds.items())}

    def _limited(self) -> Bounds:
        return {name: ends for name, ends in self._bounds.items() if ends != _WHOLE_LINE}

    def __getattr__(self, name: str) -> Any:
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
        parts["bounds"] = parts["bounds"] and "{" + parts["bounds"] + "}"
        parts |= {name: _literal(np.asarray(value).tolist()) for name, value in self._shape.items()}
        options = "".join(f", {name}={text}" for name, text in parts.items() if text)
        return f"{self._constructor}({self._definition.text(names)}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The public constructor reads this record in place of a function.
        record = {
            "format": PICKLE_FORMAT,
            **self._definition.stored(),
            "shape": {name: np.asarray(value).tolist() for name, value in self._shape.items()},
            "bounds": self._limited(),
            "breakpoints": self._points.stored(),
            "support": self._support,
        }
        return getattr(importlib.import_module("gibbs"), self._constructor), (record,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _literal(value: object) -> str:
    return repr(value).replace("inf", "np.inf")


class ScalarUserLoss(UserLoss, ScalarLoss):
    @property
    def _energy(self) -> Kernel:  # type: ignore[override]
        return self._definition.kernel

    @property
    def _switches(self) -> tuple[Switch, ...] | None:
        """The functions whose zeros are its kinks and jumps, or None if these are unknown."""
        return self._definition.switches

    @property
    def _shape_branches(self) -> Sequence[Formula]:
        return self._definition.shape_branches if isinstance(self._definition, Formula) else ()

    @property
    def _may_be_periodic(self) -> bool:
        if not isinstance(self._definition, Formula):
            return True
        return any(operation in ("sin", "cos") for operation, *_ in self._definition.expression.steps)

    @property
    def _may_have_breakpoints(self) -> bool:
        # A function can give different numbers of them for different arguments.
        return self._points.function is not None or super()._may_have_breakpoints

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        shape = self._shape | shape
        declared, values = self._points.at(f, shape, has_f=not self._is_residual), tuple(shape.values())
        found = [*self._definition.roots(f, values), *self._definition.wells(f, values)]
        return [*declared, *found[:_MAX_FOUND_BREAKPOINTS]]

    def _overflows(self, y: float, f: float, scale: float, *shapes: float) -> int:
        """How many operations overflow at this point, which tells an accident from a deliberate infinity."""
        return self._definition.count_overflows(y, f, scale, *shapes)


class ResidualUserLoss(ScalarUserLoss):
    _constructor, _variables = "from_residual", ("u",)

    def _log_prob_kernel(self, n_args: int) -> Kernel | None:
        return self._definition.log_prob_kernel(n_args) if isinstance(self._definition, Formula) else None


class GeneralUserLoss(ScalarUserLoss):
    _constructor, _variables = "from_loss", ("y", "f")
    _is_residual = _has_scale = False


class NormLoss(UserLoss):
    _constructor, _variables = "from_norm", ("r",)
    _leading = (VECTOR_Y, VECTOR_F, BATCH_SCALE)
    _outcome = "vector"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Shared with the losses that differ only in their shapes' values, and so are the integrals' caches.
        self._shell = lru_cache(_DIMENSIONS_KEPT)(self._definition.with_shell)

    def _radial(self, dimension: int) -> ResidualUserLoss:
        """The scalar loss that induces the distribution of ‖u‖ in so many dimensions."""
        radial = object.__new__(ResidualUserLoss)
        signature = Signature(Y, F, SCALE, *self._signature.arguments[SHAPE:])
        vars(radial).update(
            vars(self), _definition=self._shell(dimension), _signature=signature, _support=(0.0, np.inf)
        )
        return radial

    @property
    def _profile(self) -> ResidualUserLoss:
        """ρ as a scalar loss on the positive half-line."""
        return self._radial(1)

    def _kernel(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        from gibbs._native.program_norm import NormKernel

        dimension = np.shape(args[1])[-1] if np.ndim(args[1]) else 0
        if quantity == ENERGY or not dimension:  # the driver refuses an f without a last axis
            return NormKernel(self._definition.kernel, len(args))
        radial = self._radial(dimension)._kernel(LOG_PARTITION, (0.0, 0.0, 1.0, *args[SHAPE:]))
        log_area = math.log(2) + dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2)
        return NormKernel(self._definition.kernel, len(args), radial, log_area)
