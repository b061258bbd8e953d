"""All that the algorithms and the statistics may know of a loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._base.batches import is_float32
from gibbs._base.frames import UNLABELLED
from gibbs._base.labels import Axis, Labels
from gibbs._core import Argument, Signature
from gibbs._model.energy import Energy
from gibbs._model.formulas import Formulas
from gibbs._model.parameter import IDENTITY, SCALE, Parameter
from gibbs._model.support import LINE, Binary, Classes, Reals, Support, Vectors

if TYPE_CHECKING:
    from gibbs._backends.formula import Formula

_Values = TypeVar("_Values", bound=Values)
_OUTCOMES: dict[type, Argument] = {
    Binary: Argument("y", 0.0, 1.0, "a binary target, from 0 to 1"),
    Classes: Argument("y", always_double=True),
    Vectors: Argument("y", row_axes=1),
}


Regular: TypeAlias = Callable[[Sequence[Array]], "Batch"]


class Transform(Protocol):
    """A monotone function of y."""

    def __call__(self, y: Values) -> Array: ...
    def inverse(self, z: Array) -> Array: ...
    def log_slope(self, y: Array) -> Array: ...


class Combination(NamedTuple):
    """How a family is made of another, whose parameters come first among its own.

    The rules take a `Member` of the inner family, a point or two ends, ``chosen``, and the further shapes.
    """

    inner: Family
    log_prob: Callable[..., Array]
    log_mass: Callable[..., Array]
    # The function of y that follows the inner family, if that is not y itself.
    transform: Transform | None = None


class Components(NamedTuple):
    """Of a mixture. Its arguments are the family's, with the logits after the first ``n_shapes`` shapes.

    Up to there they have a component on their last axis.
    """

    family: Family
    n_shapes: int

    def split(self, args: Sequence[Values], y: Values) -> tuple[tuple[Values, ...], Values]:
        """The family's arguments, with y first and a last axis on each array; and the logits."""
        logits = 2 + self.n_shapes
        y, *shared = (np.asarray(x)[..., None] if np.ndim(x) else x for x in (y, *args[logits + 1 :]))
        return (y, *args[:logits], *shared), args[logits]


# An infinity would send the first and last classes down the kernels' slow path.
NO_CUT = 1e300


class Bins(NamedTuple):
    """y counts the cuts that a hidden number exceeds. They are the first shape, and lie on its last axis."""

    # The family of numbers that gives log p. In place of the cuts it takes the first ``n_columns`` of the cut
    # below y, the cut above it, and the lowest cut. Where there is none, it takes ∓`NO_CUT` or ∓inf.
    local: Family
    n_columns: int = 2
    # If y stands for the outcomes in (low, high]: those ends, from y and the last shape.
    read_range: Callable[[Values, Values], tuple[Array, Array]] | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A loss without the values of its shapes, and so the key of all that is cached about it."""

    name: str
    support: Support
    # f, then the scale if there is one, then the shapes.
    parameters: tuple[Parameter, ...]
    energy: Energy
    formulas: Formulas = Formulas()  # noqa: RUF009
    # Whether the energy gives log Z on this support without an integral.
    has_log_z: bool = False
    # ℓ is a function of (y − f) / scale. If unimodal, it never falls as y moves away from f.
    is_residual: bool = False
    is_unimodal: bool = False
    is_quadratic: bool = False
    # Whether ℓ is convex in f, at the values of the shapes.
    is_convex: Callable[..., bool] = lambda *shapes: False
    # For a loss on the length of a vector: the scalar family of that length in so many dimensions.
    radial: Callable[[int], Family] | None = None
    combination: Combination | None = None
    components: Components | None = None
    bins: Bins | None = None
    # log Z as its user has stated it, which is checked before it is trusted.
    claimed_log_z: Formula | None = None
    # If the integrator cannot take the family as it is: from the arguments (f, scale, *shapes), the
    # distribution of an outcome that is not a mass at 0, in a form that it can.
    regular: Regular | None = None

    def __post_init__(self) -> None:
        # torch.compile cannot trace the first use of a cached property.
        _ = self.signature, self.has_classes

    @property
    def f(self) -> Parameter:
        return self.parameters[0]

    @cached_property
    def scale(self) -> Parameter | None:
        return next((parameter for parameter in self.parameters if parameter.name == "scale"), None)

    @cached_property
    def has_scale(self) -> bool:
        return self.scale is not None

    @cached_property
    def shapes(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters[1 + self.has_scale :]}

    @cached_property
    def signature(self) -> Signature:
        """The kernels' arguments (y, f, scale, *shapes). Without a scale of its own, that is always 1."""
        parameters = (self.f, self.scale or SCALE, *self.shapes.values())
        y = _OUTCOMES.get(type(self.support)) or Argument("y")
        return Signature(y, *(parameter.argument for parameter in parameters))

    @cached_property
    def has_classes(self) -> bool:
        return isinstance(self.support, Classes)

    @cached_property
    def has_vectors(self) -> bool:
        return isinstance(self.support, Vectors)

    @cached_property
    def is_scalar(self) -> bool:
        return not self.f.row_axes

    @property
    def has_logits(self) -> bool:
        """Whether f / scale holds the logits of classes, or of a binary outcome."""
        return isinstance(self.support, Classes | Binary)

    @property
    def predicts_y(self) -> bool:
        """Whether f is in the units of y, as far as is known, rather than on a link."""
        return self.f.link == IDENTITY

    @property
    def has_covariance(self) -> bool:
        return any(shape.is_cholesky for shape in self.shapes.values())

    @property
    def has_atom(self) -> bool:
        return isinstance(self.support, Reals) and self.support.has_atom

    @cached_property
    def is_on_line(self) -> bool:
        return self.support == LINE

    @cached_property
    def is_location_scale(self) -> bool:
        """Whether f and the scale only move and stretch one standard density of a number."""
        return self.is_residual and self.is_on_line

    @property
    def has_slope_in_y(self) -> bool:
        """A formula for whole numbers need not be smooth between them."""
        return not (self.has_log_z and self.support.is_discrete) or self.has_logits

    def position(self, name: str) -> int:
        """Among the kernels' arguments, of one that has a derivative."""
        allowed = ["y"] * self.has_slope_in_y + [p.name for p in self.parameters if not p.is_data]
        if name not in allowed:
            raise ValueError(f"wrt must be one of {', '.join(allowed)} for this loss; got {name!r}")
        return self.signature.names.index(name)

    def labelled(self, labels: Labels, event_ndim: int, parameters: Mapping[str, object]) -> Labels:
        """With the labels of some parameters. Broadcast axes end before place 0, which is f's own."""
        for name, values in parameters.items():
            if not isinstance(values, UNLABELLED):
                # A name that is no parameter's is that of a covariance, given for its factor.
                parameter = next((p for p in self.parameters if p.name == name), self.parameters[-1])
                stop = -event_ndim if parameter.per_sample else parameter.row_axes
                axes = Labels().meet(name, values, stop=stop)
                labels = labels.joined(
                    Axis(name, 0, a.labels) if parameter.is_cholesky and a.place in (0, 1) else a
                    for a in axes
                )
        return labels

    def stated(self, args: Sequence[_Values]) -> Sequence[_Values]:
        """Those of (f, scale, *shapes) that the formulas take."""
        return args[2:] if self.is_residual else args if self.has_scale else (args[0], *args[2:])

    @lru_cache(256)  # noqa: B019
    def on(self, support: Support) -> Family:
        """The same energy on another support, where no formula holds but that for its wall."""
        if support == self.support:
            return self
        return dataclasses.replace(
            self,
            support=support,
            formulas=Formulas(highest=self.formulas.highest),
            has_log_z=False,
            claimed_log_z=None,
        )


class Batch(NamedTuple):
    """Distributions of one family. ``args`` are (f, scale, *shapes), whose values are not yet checked."""

    family: Family
    args: tuple[Values, ...]
    event_ndim: int = 0

    @property
    def loop_shape(self) -> tuple[int, ...]:
        """The batch axes, then those of ``event_ndim``; a family's own axis of f is not among them."""
        return broadcast_shape(self.family.signature.arguments[1:], self.args, self.event_ndim)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shape = self.loop_shape
        return shape[: len(shape) - self.event_ndim]

    @property
    def event_shape(self) -> tuple[int, ...]:
        shape = self.loop_shape
        own = np.shape(self.args[0])[-1:] if self.family.has_vectors else ()
        return shape[len(shape) - self.event_ndim :] + own

    @property
    def is_float32(self) -> bool:
        return is_float32(self.args[0])

    def aligned(self) -> tuple[Values, ...]:
        """The arguments, checked, and padded so that NumPy broadcasts them as the driver does."""
        aligned = []
        for argument, values in zip(self.family.signature.arguments[1:], self.args, strict=True):
            argument.check(values)
            is_padded = argument.per_sample and np.ndim(values)
            aligned.append(np.asarray(values)[(..., *[None] * self.event_ndim)] if is_padded else values)
        return tuple(aligned)
