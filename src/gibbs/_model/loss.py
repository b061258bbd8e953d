"""What every loss shares: its parameters, equality, pickling, and the choice of a kernel."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gibbs._base.arrays import DeferredArrayError, check_values, dask_adapter
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, Argument, Kernel, Signature, as_array, evaluate
from gibbs._distribution.distribution import Distribution
from gibbs._model.dropping import run_dropping

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Values

PICKLE_FORMAT = 1
TINY, HUGE = math.ulp(0.0), sys.float_info.max
Y, F = Argument("y"), Argument("f")
SCALE = Argument("scale", TINY, HUGE, "positive and finite")
BATCH_SCALE = Argument("scale", TINY, HUGE, "positive and finite", per_sample=True)
VECTOR_Y, VECTOR_F = Argument("y", row_axes=1), Argument("f", row_axes=1)
_IN_Y_AND_F = frozenset({(0,), (1,), (0, 0), (0, 1), (1, 0), (1, 1)})
# A larger log Z may cancel against the energy by more than a few roundings. The general path, in float64, has
# remedies for that.
MODERATE_LOG_Z = 8

_Class = TypeVar("_Class", bound=type)


def public(cls: _Class) -> _Class:
    """Give a class its public name, which is the one that pickles store."""
    cls.__module__ = "gibbs"
    return cls


def positive(name: str) -> Argument:
    return Argument(name, TINY, HUGE, "positive and finite")


def frozen(argument: Argument, value: object) -> Values:
    """A checked, read-only copy of a loss's own parameter."""
    array = np.array(as_array(argument.name, value), dtype=np.float64)
    check_values(argument.name, array, np.isnan, "a number")
    argument.check(array)
    array.flags.writeable = False
    return array if array.ndim else float(array)


def shape_property(name: str) -> Any:
    return property(lambda loss: loss._shape[name], doc=f"The loss's own ``{name}``.")


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


@public
class Loss:
    """A loss ℓ(y, f). Given predictions, it is the distribution p(y | f) = exp(−ℓ(y, f)) / Z.

    Losses are immutable, comparable and picklable. This is their common base class; to make a loss of your
    own, use `from_residual`, `from_loss` or `from_norm`.
    """

    # The arguments (y, f, scale, *shapes), and the shapes' values in that order.
    _signature: Signature
    _shape: dict[str, Any] = {}
    # Where each shape may be learned.
    _bounds: Mapping[str, tuple[float, float]] = MappingProxyType({})
    _outcome = "real"
    _has_scale = True
    # The kernel gives log Z without an integral; for a scalar loss, on the whole line.
    _has_formula = False
    _support: Any = None
    _convex = False
    _compiled = True

    @property
    def shape(self) -> dict[str, Any]:
        """The loss's own shape parameters, by name."""
        return dict(self._shape)

    @property
    def compiled(self) -> bool:
        """Whether the loss runs in compiled code, without calls to Python."""
        return self._compiled

    def given(
        self, f: ArrayLike, *, scale: ArrayLike = 1.0, event_ndim: int = 0, **shape: ArrayLike
    ) -> Distribution:
        """The distribution of y for each prediction in ``f``.

        Arrays are neither copied nor scanned here; their values are checked when they are used.

        Parameters
        ----------
        f
            The predictions. If they are float32, so are the results; otherwise results are float64.
        scale
            The unit of the residual u = (y − f) / scale, or the temperature of a cross-entropy.
        event_ndim
            How many of the last axes form one outcome of independent coordinates, whose values are summed.
        **shape
            Replaces a shape parameter of the loss, as a scalar, per output or per sample.

        Examples
        --------
        >>> p = gibbs.Huber().given([0.0, 1.0], scale=2.0, delta=[1.0, 3.0])
        >>> p.energy([6.0, 7.0])
        array([2.5, 4.5])
        """
        if not self._has_scale and not (isinstance(scale, int | float) and scale == 1):
            raise TypeError(f"{self!r} has no scale; got scale={scale!r}")
        try:
            args = self._signature.read_given(f, scale, self._shape_for(f, shape))
        except DeferredArrayError:
            return dask_adapter().given(self, f, scale, event_ndim, shape)
        if event_ndim or type(event_ndim) is not int:
            event_ndim = self._checked_event_ndim(event_ndim, args)
        return Distribution(self, args, event_ndim)

    def _shape_for(self, f: ArrayLike, given: dict[str, Any]) -> dict[str, Any]:
        """The loss's own shape, with what `given` replaces."""
        if not given:
            return self._shape
        for name in given.keys() - self._shape.keys():
            known = ", ".join(self._shape) or "none"
            raise TypeError(f"{name!r} is not a shape parameter of this loss (it has {known})")
        return self._shape | given

    def _checked_event_ndim(self, event_ndim: int, args: tuple[Values, ...]) -> int:
        try:
            count = operator.index(event_ndim)
        except TypeError:
            raise TypeError(f"event_ndim must be an integer; got {event_ndim!r}") from None
        most = max(np.ndim(args[0]) - self._signature.arguments[1].row_axes, 0)
        if not 0 <= count <= most:
            raise ValueError(
                f"event_ndim must be from 0 to {most} for f of shape {np.shape(args[0])}; got {count}"
            )
        return count

    def _kernel(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        raise NotImplementedError

    def _evaluate(
        self,
        quantity: int,
        args: tuple[Values, ...],
        derivatives: tuple[tuple[int, ...], ...],
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
    ) -> Any:
        options = derivatives, event_ndim, weights, reduce, out, self._signature
        is_formula = quantity == ENERGY or (self._has_formula and self._support is None)
        if not is_formula and quantity == LOG_PROB and (known := self._with_known_log_z(args, derivatives)):
            return evaluate(known[0], quantity, known[1], *options)
        if is_formula or weights is None:
            return evaluate(self._kernel(quantity, args), quantity, args, *options)

        def run(values: tuple[Values, ...]) -> Any:
            return evaluate(self._kernel(quantity, values), quantity, values, *options)

        return run_dropping(run, self._signature, args, weights, event_ndim, out)

    def _with_known_log_z(
        self, args: tuple[Values, ...], derivatives: tuple[tuple[int, ...], ...]
    ) -> tuple[Kernel, tuple[Values, ...]] | None:
        """Where log Z is one number: a kernel that subtracts it, and the arguments with that number last."""
        return None

    def _some_outcome(self, f: Values) -> Values:
        """A y of no more samples than ``f``, for a quantity that does not depend on y."""
        return np.zeros(np.shape(f)[-1:]) if self._signature.arguments[0].row_axes else 0.0

    def _own_shape(self, shape: Mapping[str, object]) -> dict[str, Any]:
        arguments = dict(zip(self._signature.names[3:], self._signature.arguments[3:], strict=True))
        return {name: frozen(arguments[name], value) for name, value in shape.items()}

    def _replace(self, **shape: object) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _shape=self._shape | self._own_shape(shape))
        return other

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values. They are the loss's identity."""
        return {name: np.asarray(value).tolist() for name, value in self._shape.items()}

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a loss is immutable: make a new one to change {name}")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Loss):
            return NotImplemented
        return type(other) is type(self) and other._arguments() == self._arguments()

    def __hash__(self) -> int:
        return hash((type(self), *map(_hashable, self._arguments().values())))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return type(self).__name__ + "(" + listed.replace("inf", "float('inf')") + ")"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "arguments": self._arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != PICKLE_FORMAT:
            raise ValueError(
                f"this loss was pickled in format {state.get('format')!r}; upgrade gibbs to read it"
            )
        type(self).__init__(self, **state["arguments"])


class ScalarLoss(Loss):
    """A loss on one number, whose ``_energy`` kernel gives ℓ and its derivatives whatever the support."""

    _energy: Kernel
    # ℓ is a function of (y − f) / scale.
    _is_residual = True
    # What the integrator may know of a loss. The values here are those of a built-in.
    # The functions whose zeros are kinks and jumps beyond `_breakpoints`, or None if these are unknown.
    _switches: Any = ()
    # Counts the operations that overflow at (y, f, scale, *shapes), to tell a wall. None if it has no walls.
    _overflows: Any = None
    # By shape: the value below which the loss is bounded, however little that shows.
    _unbounded_from: Mapping[str, float] = MappingProxyType({})
    # By shape: a value at which log Z has no derivatives, and the one at which to take them instead.
    _singular_at: Mapping[str, tuple[float, float]] = MappingProxyType({})
    # The functions of the shapes alone on whose sign the formula branches.
    _shape_branches: Any = ()
    _may_be_periodic: Any = False
    # The shapes of the last call that had one log Z, and that log Z at scale 1.
    _last_log_z: tuple[tuple[Values, ...] | None, float] = None, math.nan

    @property
    def support(self) -> Any:
        """Where y may lie: None for the whole line, ``(low, high)``, `Integers` or `Finite`."""
        return self._support

    def _set_support(self, support: object) -> None:
        if support is not None:
            from gibbs._model.support import checked_support

            self._support = checked_support(support)

    def _breakpoints(self, f: Values, **shape: Values) -> Sequence[Values]:
        """The known kinks and jumps: in u for a residual loss, else in y."""
        return ()

    @property
    def _may_have_breakpoints(self) -> bool:
        with np.errstate(all="ignore"):
            return bool(self._breakpoints(0.0, **dict.fromkeys(self._shape, 1.0)))

    def _log_prob_kernel(self, n_args: int) -> Kernel | None:
        """One that takes log Z as a further argument, which saves a pass over each output."""
        return None

    def _with_known_log_z(
        self, args: tuple[Values, ...], derivatives: tuple[tuple[int, ...], ...]
    ) -> tuple[Kernel, tuple[Values, ...]] | None:
        is_shared = self._support is None and all(type(x) is float for x in args[2:])
        if not (is_shared and _IN_Y_AND_F.issuperset(derivatives)):
            return None
        if (kernel := self._log_prob_kernel(len(args))) is None:
            return None
        shapes, log_z = self._last_log_z
        if shapes != args[3:]:
            standard = (0.0, 0.0, 1.0, *args[3:])
            log_z = float(self._evaluate(LOG_PARTITION, standard, (), 0, None, None, None))
            self._last_log_z = args[3:], log_z
        return (kernel, (*args, log_z + math.log(args[2]))) if abs(log_z) < MODERATE_LOG_Z else None

    def _kernel(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        if self._support is None and (self._has_formula or quantity == ENERGY):
            return self._energy
        from gibbs._algorithms import integration

        return integration.normalised_kernel(self, quantity, args)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | ({} if self._support is None else {"support": self._support})
