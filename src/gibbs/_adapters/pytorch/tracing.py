"""Runs a function that is written in PyTorch on symbols, at the level of ATen, or on NumPy's arrays."""

from __future__ import annotations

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

from gibbs._adapters.spellings import elementwise
from gibbs._base.arrays import Values
from gibbs._expr.symbol import BRANCHES, Symbol, is_boolean, recording_of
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
        recording = recording_of([_value(x) for x in tensors])
        if spelt in ("_local_scalar_dense", "is_nonzero"):
            recording.refuse(BRANCHES.replace("np.", "torch."))
        if spelt == "_is_all_true":  # torch.distributions checks its arguments with this
            return torch.tensor(True)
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


def _value(x: Tensor) -> object:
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
