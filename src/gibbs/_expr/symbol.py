"""The stand-in for an array that records what a function does to it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from gibbs._expr.expression import MAX_OPERATIONS, TOO_LARGE
from gibbs._expr.graph import COMPARISONS, Graph, Node
from gibbs._expr.operations import OPERATIONS

# On booleans NumPy's + is "or" and its * is "and".
_ON_BOOLEANS = {"add": "maximum", "multiply": "minimum", "maximum": "maximum", "minimum": "minimum"}
BRANCHES = "branches on a value in Python (`if`, `and`, `min`...), where np.where would trace"


class UntraceableError(Exception):
    """The function did something that a trace cannot record. Its text completes "because it ..."."""


class UnknownCallError(UntraceableError):
    """It applied a function to its argument that is not one of the table's, such as a reduction."""


def _is_genuine(ufunc: np.ufunc) -> bool:
    """Whether it is NumPy's or SciPy's, not another library's of the same name."""
    homes = np, sys.modules.get("scipy.special")
    return any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)


class Recording:
    """The graph of one trace, the functions that it spells out, and the first thing that it refused."""

    def __init__(
        self, ufuncs: Mapping[str, Callable[..., object]], functions: Mapping[object, Callable[..., object]]
    ) -> None:
        self.ufuncs, self.functions = ufuncs, functions
        self.graph = Graph(MAX_OPERATIONS, TOO_LARGE)
        # Kept because the function may catch the exception and carry on down another path.
        self.refusal: UntraceableError | None = None
        # Whether a framework has made one of its constants in a type of its own, which is shorter.
        self.is_rounded = False

    def refuse(self, reason: str, kind: type[UntraceableError] = UntraceableError) -> NoReturn:
        self.refusal = self.refusal or kind(reason)
        raise kind(reason)

    def refuse_call(self, what: str, name: str, advice: str = "", verb: str = "calls") -> NoReturn:
        advice = f", though it is the loss of one sample: leave sums to reduce= or event_ndim={advice}"
        is_sum = name in ("sum", "mean", "average", "norm", "dot")
        self.refuse(f"{verb} {what}{advice * is_sum}", UnknownCallError)

    def lift(self, value: object) -> Symbol:
        """``value`` as a symbol: a number becomes a constant, frozen from now on."""
        if isinstance(value, np.ndarray) and value.dtype == object and value.size == 1:
            value = value.item()  # np.asarray(u) wraps the symbol
        if isinstance(value, Symbol):
            if value._recording is not self:
                self.refuse("uses a symbolic value left from another trace")
            return value
        if type(value) in (int, float):
            return Symbol(self, self.graph.constant(value))  # type: ignore[arg-type]
        array = np.asanyarray(value)
        if array.dtype.kind not in "biuf" or hasattr(array, "mask"):
            self.refuse(f"uses a {type(value).__name__} that is not a real number")
        if array.size != 1:
            self.refuse(f"uses an array of shape {array.shape}")
        self.is_rounded |= array.dtype == np.float32 and not isinstance(value, np.ndarray | np.generic)
        return Symbol(self, self.graph.constant(array.item()), is_boolean=array.dtype.kind == "b")

    def apply(self, op: str, *operands: object) -> Symbol:
        symbols = [self.lift(x) for x in operands]
        masks = {x._mask for x in symbols if not x._node.is_constant} or {None}
        if len(masks) > 1:
            self.refuse("combines values selected by different masks")
        is_boolean = all(x._is_boolean for x in (symbols[1:] if op == "where" else symbols))
        if is_boolean and op in _ON_BOOLEANS:
            op = _ON_BOOLEANS[op]
        elif op != "where":
            is_boolean = op in COMPARISONS
        return Symbol(self, self.graph.node(op, *[x._node for x in symbols]), is_boolean, masks.pop())


class Symbol(NDArrayOperatorsMixin):
    """One sample's value. After ``u[mask]`` it stands for the samples in that mask only."""

    __slots__ = ("_is_boolean", "_mask", "_node", "_recording")

    def __init__(
        self, recording: Recording, node: Node, is_boolean: bool = False, mask: Node | None = None
    ) -> None:
        self._recording = recording
        self._node = node
        self._is_boolean = is_boolean
        self._mask = mask

    @staticmethod
    def apply(op: str, *operands: Symbol | float) -> Symbol:
        return recording_of(operands).apply(op, *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Symbol:
        recording, name = self._recording, ufunc.__name__
        if method != "__call__":
            recording.refuse(f"calls {name}.{method}", UnknownCallError)
        (out,) = cast("tuple[object]", options.pop("out", (None,)))
        chosen = options.pop("where", True)
        if options.pop("dtype", None) not in (None, float, np.float64) or options:
            recording.refuse(f"passes options to {name}")
        is_operation = name in OPERATIONS and OPERATIONS[name].module is not None
        if not _is_genuine(ufunc) or not (is_operation or name in recording.ufuncs):
            recording.refuse(f"calls {name}", UnknownCallError)
        if is_operation:
            result = recording.apply(name, *inputs)
        else:
            result = recording.lift(recording.ufuncs[name](*map(recording.lift, inputs)))
        if out is None and chosen is True:
            return result
        if not isinstance(out, Symbol):
            recording.refuse(f"has {name} write into an array")
        return out._assign(result if chosen is True else recording.apply("where", chosen, result, out))

    def __array_function__(
        self, function: Callable[..., object], _: object, args: tuple[object, ...], options: dict[str, object]
    ) -> object:
        if function not in self._recording.functions:
            self._recording.refuse_call(f"np.{function.__name__}", function.__name__)
        return self._recording.functions[function](self._recording, *args, **options)

    def __getitem__(self, mask: object) -> Symbol:
        return Symbol(self._recording, self._node, self._is_boolean, self._checked_mask(mask))

    def __setitem__(self, mask: object, value: object) -> None:
        node, new = self._checked_mask(mask), self._recording.lift(value)
        if new._mask is not node and not new._node.is_constant:
            self._recording.refuse("assigns values selected by a different mask")
        self._assign(
            self._recording.apply("where", mask, Symbol(new._recording, new._node, new._is_boolean), self)
        )

    def _checked_mask(self, mask: object) -> Node:
        if not isinstance(mask, Symbol) or not mask._is_boolean or mask._mask or self._mask:
            self._recording.refuse("indexes its argument")
        return self._recording.lift(mask)._node

    def _assign(self, value: Symbol) -> Symbol:
        if value._mask is not self._mask or (self._is_boolean and not value._is_boolean):
            self._recording.refuse("assigns values of another shape or type")
        self._node = value._node
        return self

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Symbol:
        kind = np.dtype(dtype)
        if kind.kind == "b":
            return self != 0
        if kind != np.float64 and not (self._is_boolean and kind.kind in "if"):
            self._recording.refuse(f"converts a value to {kind}")
        return Symbol(self._recording, self._node, False, self._mask)

    def clip(self, min: object = None, max: object = None) -> object:
        return self._recording.functions[np.clip](self._recording, self, min, max)

    def round(self, decimals: int = 0) -> object:
        return self._recording.functions[np.round](self._recording, self, decimals)

    def copy(self) -> Symbol:
        return Symbol(self._recording, self._node, self._is_boolean, self._mask)

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):
            # NumPy applies a ufunc to the wrapper that np.asarray(u) makes by calling a method of its name.
            return lambda *others: ufunc(self, *others)
        self._recording.refuse_call(f"the attribute .{name}", name, verb="reads")

    def __bool__(self) -> NoReturn:
        self._recording.refuse(BRANCHES)

    def __float__(self) -> NoReturn:
        self._recording.refuse("turns a value into a float, as `math` and interpolators do")

    def __iter__(self) -> NoReturn:
        self._recording.refuse("loops over its argument")

    __int__ = __index__ = __complex__ = __float__


def recording_of(values: Iterable[object]) -> Recording:
    """The trace that some of the values belong to."""
    return next(x for x in values if isinstance(x, Symbol))._recording


def is_boolean(x: Symbol) -> bool:
    return x._is_boolean
