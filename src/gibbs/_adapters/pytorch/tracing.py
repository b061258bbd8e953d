"""Runs a function that is written in PyTorch on symbols, at the level of ATen, or on NumPy's arrays."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from gibbs._adapters.spellings import MOST_TERMS, REDUCTIONS, elementwise, is_stack
from gibbs._base.arrays import Values
from gibbs._expr.symbol import BRANCHES, Recording, Symbol, is_boolean, recording_of
from gibbs._expr.tracing import Function

_VIEWS = ("alias", "detach", "view", "_unsafe_view", "expand", "squeeze", "unsqueeze", "broadcast_in_dim")
# ATen takes these thresholds as numbers only. Each loss is homogeneous in its threshold, to this degree.
_THRESHOLDS = {torch.nn.functional.huber_loss: ("delta", 2), torch.nn.functional.smooth_l1_loss: ("beta", 1)}


# The default type is shared by all threads.
_DEFAULT_TYPE = threading.RLock()


@contextmanager
def in_float64() -> Iterator[None]:
    with _DEFAULT_TYPE, torch.inference_mode(False), torch.no_grad():
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


def recognises(function: Function, /, *args: float, **shapes: float) -> bool:
    """Whether it makes tensors of numbers, or refuses numbers and gets further with tensors."""
    try:
        return any(isinstance(x, Tensor) for x in tree_leaves(function(*args, **shapes)))
    except Exception as refusal:
        try:
            on_arrays(function, *args, **shapes)
        except Exception as error:
            return isinstance(refusal, TypeError | AttributeError) and type(error) is not type(refusal)
    return True


def on_arrays(function: Function, /, *args: Values, **shapes: Values) -> object:
    tensors, named = tree_map_only((float, np.ndarray), lambda x: torch.tensor(np.array(x)), (args, shapes))
    return tree_map_only(Tensor, _value, function(*tensors, **named))


def on_symbols(function: Function, /, *args: Symbol, **shapes: Symbol) -> object:
    tensors, named = tree_map_only(Symbol, lambda x: _Traced(x, (1,)), (args, shapes))
    return tree_map_only(Tensor, _value, function(*tensors, **named))


class _Traced(Tensor):
    """One sample, on an axis so that a reduction shows. It has no data, and its views share its symbol."""

    symbol: Symbol
    # Those of a stack, whose own symbol is only that of the first.
    terms: Sequence[Tensor] = ()

    @staticmethod
    def __new__(cls: type[_Traced], symbol: Symbol, shape: Sequence[int]) -> _Traced:
        dtype = torch.bool if is_boolean(symbol) else torch.float64
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        self.symbol = symbol
        return self

    @classmethod
    def __torch_function__(
        cls,
        func: Function,
        types: object,
        args: Sequence[Tensor] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        options, (name, degree) = kwargs or {}, _THRESHOLDS.get(func, ("", 0))
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(unit := options.get(name), _Traced):
                return func(*(x / unit for x in args), **options | {name: 1.0}) * unit**degree
            return func(*args, **options)

    @classmethod
    def __torch_dispatch__(
        cls,
        func: OpOverload,
        types: object,
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, Tensor] | None = None,
    ) -> object:
        options, spelt = dict(kwargs or {}), func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, options)) if isinstance(x, Tensor)]
        recording = recording_of(x.symbol for x in tensors if isinstance(x, _Traced))
        if spelt in ("_local_scalar_dense", "is_nonzero"):
            recording.refuse(BRANCHES.replace("np.", "torch."))
        if spelt == "_is_all_true":  # torch.distributions checks its arguments with this
            return torch.tensor(True)
        if spelt in ("stack", "cat") or any(x.numel() > 1 for x in tensors):
            return _on_stacks(recording, func, args, options)
        if spelt in _VIEWS:
            shape = func(torch.empty(args[0].shape), *args[1:], **options).shape
            recording.lift(np.empty(shape))
            return _Traced(args[0].symbol, shape)
        name, target = spelt.strip("_").removeprefix("special_"), options.pop("out", None)
        if spelt.endswith("_") and not spelt.endswith("__"):
            target = args[0]
        # A decomposition of any other operation might take a short cut for an axis of one.
        is_pointwise = torch.Tag.pointwise in func.tags or "_loss" in name or "cross_entropy" in name
        if rule := _RULES.get(name) or (not options and elementwise(name, len(args))):
            values, named = tree_map_only(Tensor, lambda x: recording.lift(_value(x)), (args, options))
            result = recording.lift(rule(*values, **named)).copy()
        elif is_pointwise and func in decomposition_table:
            return decomposition_table[func](*args, **kwargs or {})
        elif (composite := func.decompose(*args, **kwargs or {})) is not NotImplemented:
            return composite
        else:
            recording.refuse_call(f"PyTorch's {name}", name, ', and pass reduction="none"')
        if target is None:
            traced = _Traced(result, torch.broadcast_shapes(*(x.shape for x in tensors)))
            return (traced, traced) if name == "log_sigmoid_forward" else traced
        if not isinstance(target, _Traced):
            recording.refuse(f"has {name} write into a tensor that was not made from its argument")
        np.positive(_converted(result, target.dtype), out=target.symbol)  # type: ignore[call-overload]
        return target


def _on_stacks(
    recording: Recording, func: OpOverload, args: Sequence[Tensor], options: Mapping[str, Tensor]
) -> object:
    """An operation that makes, maps or reduces one axis of a few terms."""
    name = func.overloadpacket.__name__
    blanks, named = tree_map_only(_Traced, lambda x: torch.zeros(x.shape, dtype=x.dtype), (args, options))
    shape = tree_leaves(func(*blanks, **named))[0].shape
    reduction = REDUCTIONS.get({"amax": "max", "amin": "min"}.get(name, name))
    if reduction and is_stack(args[0].shape, [x for x in tree_leaves(args[1:2]) if isinstance(x, int)]):
        terms = [recording.lift(_value(x)) for x in _terms(args[0])]
        value = _Traced(recording.lift(reduction(terms)), shape)
        place = REDUCTIONS.get(f"arg{name}")
        return (value, _Traced(recording.lift(place(terms)), shape)) if place else value
    if len(shape) < 2 or not 1 < shape.numel() == max(shape) <= MOST_TERMS:
        sizes = [shape, *(x.shape for x in tree_leaves(args) if isinstance(x, Tensor))]
        recording.refuse(f"uses an array of shape {tuple(max(sizes, key=math.prod))}")
    if name in ("stack", "cat"):
        parts = [term for x in args[0] for term in _terms(x)]
    elif name in _VIEWS and args[0].numel() == shape.numel():
        parts = list(_terms(args[0]))
    elif torch.Tag.pointwise in func.tags and not func._schema.is_mutable:
        columns = (
            tree_map_only(Tensor, lambda x, i=i: _terms(x)[i % x.numel()], (args, options))
            for i in range(shape.numel())
        )
        parts = [func(*own, **named) for own, named in columns]
    else:
        recording.refuse_call(f"PyTorch's {name} on several terms", name)
    # Copies, since an operand may yet be changed in place.
    parts = [_Traced(recording.lift(_value(x)).copy(), (1,)) for x in parts]
    stack = _Traced(parts[0].symbol, shape)
    stack.terms = parts
    return stack


def _terms(x: Tensor) -> Sequence[Tensor]:
    return (x.terms or [x]) if isinstance(x, _Traced) else x.reshape(-1).unbind()


def _value(x: Tensor) -> object:
    if isinstance(x, _Traced) and x.terms:
        recording_of([x.symbol]).refuse("uses an array that is not summed over")
    return (
        x.symbol if isinstance(x, _Traced) else (x if x.dtype == torch.bool else x.double()).numpy(force=True)
    )


def _converted(x: Symbol, dtype: torch.dtype | None = None, **_: object) -> object:
    if dtype is None or dtype == torch.bool:
        return x if dtype is None or is_boolean(x) else x != 0
    if dtype.is_floating_point or dtype.is_complex or is_boolean(x):
        return x.astype(complex if dtype.is_complex else float)
    return np.trunc(x)


def _filled(x: Symbol, value: object, dtype: torch.dtype | None = None, **_: object) -> object:
    return _converted(recording_of([x]).lift(np.full_like(x, value, None if dtype is None else float)), dtype)


def _filler(value: float) -> Callable[..., object]:
    return lambda x, *_, **options: _filled(x, value, **options)


def _scaled(x: Symbol, factor: float) -> Symbol:
    return x if factor == 1 else x * factor


def _divide(a: Symbol, b: Symbol, rounding_mode: str | None = None) -> object:
    return a // b if rounding_mode == "floor" else np.trunc(a / b) if rounding_mode else a / b


def _softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> object:
    # At the usual threshold PyTorch's own has a jump of 2e-9, which is no part of the loss.
    smooth = _scaled(Symbol.apply("logaddexp", 0, _scaled(x, beta)), 1 / beta)
    return smooth if threshold >= 20 else Symbol.apply("where", x * beta > threshold, x, smooth)


def _put(x: Symbol, masks: Sequence[Symbol], value: Symbol, accumulate: bool = False) -> Symbol:
    (mask,), x = masks, x.copy()
    x[mask] = x[mask] + value if accumulate else value
    return x


# Those that are not NumPy's or SciPy's by name, and have no decomposition or one with false kinks.
_RULES: dict[str, Callable[..., object]] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "div": _divide,
    "where": np.where,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "index": lambda x, masks: x[masks[0]],
    "index_put": _put,
    "clamp": lambda x, low=None, high=None: x.clip(low, high),
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "relu": lambda x: np.maximum(x, 0),
    "round": np.round,
    "logit": lambda p, eps=None: special.logit(p if eps is None else p.clip(eps, 1 - eps)),
    "softplus": _softplus,
    "log_sigmoid_forward": special.log_expit,
    "clone": lambda x, **_: x,
    "copy": lambda x, source, non_blocking=False: source,
    "to_copy": _converted,
    "convert_element_type": _converted,
    "fill": _filled,
    "full_like": _filled,
    "new_full": lambda x, size, value, **options: _filled(x, np.full(size, value), **options),
    **dict.fromkeys(("zero", "zeros_like", "new_zeros"), _filler(0.0)),
    **dict.fromkeys(("ones_like", "new_ones"), _filler(1.0)),
    "empty_like": _filler(np.nan),
}
