"""Calls a NumPy function of whole rows on a framework's array, by way of a stand-in."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial, partialmethod
from typing import NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gibbs._algorithms.device.sums import NotRenderedError, log_sum
from gibbs._backends.arrays import Framework
from gibbs._base.arrays import Array, Values
from gibbs._expr.expression import Expression
from gibbs._expr.symbol import Symbol, is_boolean
from gibbs._expr.tracing import Function, trace

_REDUCTIONS: dict[object, str] = {
    **dict.fromkeys((np.add, np.sum), "sum"),
    **dict.fromkeys((np.maximum, np.max, np.amax), "amax"),
    **dict.fromkeys((np.minimum, np.min, np.amin), "amin"),
    np.mean: "mean",
    np.logaddexp: "logsumexp",
}


def called(fw: Framework, function: Function, rows: Array) -> Array:
    """``function(rows)``, or `NotRenderedError`."""
    try:
        _check(function, int(rows.shape[-1]))
        return _plain(fw, function(_Proxy(fw, rows)))
    except Exception as error:
        raise NotRenderedError(f"its function cannot be called on the framework's arrays: {error}") from None


@lru_cache(64)
def _check(function: Function, length: int) -> None:
    """A stand-in has no views, for one, so a function that writes through them would differ."""
    rows = 2 * np.sin(np.arange(1.0, 1 + 3 * length)).reshape(3, -1)
    with np.errstate(all="ignore"):
        found = _plain(Framework(), function(_Proxy(Framework(), rows)))
        if not np.allclose(found, np.asarray(function(rows.copy())), rtol=1e-9, equal_nan=True):
            raise TypeError("it gives another result there")


def _plain(fw: Framework, x: object) -> Array:
    return x.array if isinstance(x, _Proxy) else fw.array(np.asarray(x, float))


@lru_cache(256)
def _traced(function: Function, operands: tuple[float | type, ...]) -> tuple[Expression, bool]:
    """And whether the result is boolean. An operand is a number, or the type of an array."""
    results: list[Symbol] = []

    def on_symbols(*symbols: Symbol) -> Symbol:
        rest = iter(symbols)
        args = [next(rest).astype(x) if isinstance(x, type) else x for x in operands]
        results.append(function(*args))  # type: ignore[arg-type]
        return results[-1]

    (expression,) = trace(on_symbols, range(sum(isinstance(x, type) for x in operands)), ())
    return expression, is_boolean(results[-1])


class _Proxy(NDArrayOperatorsMixin):
    """Elementwise calls have gibbs's derivatives, and others the framework's. Booleans are 0 or 1."""

    def __init__(self, fw: Framework, array: Array, dtype: type = float) -> None:
        self.fw, self.array, self.dtype, self.shape, self.ndim = fw, array, dtype, array.shape, array.ndim

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Values, **options: object) -> _Proxy:
        if method == "reduce":
            return self._reduced(_REDUCTIONS[ufunc], **{"axis": 0, **options})  # type: ignore[arg-type]
        out = options.pop("out", None)
        if method != "__call__" or options:
            raise TypeError(f"it calls {ufunc.__name__}.{method}, or passes options")
        result = self._product(*args) if ufunc is np.matmul else self._elementwise(ufunc, args)
        if out is None:
            return result
        out[0].array = self.fw.xp.broadcast_to(result.array, out[0].shape)  # type: ignore[index]
        return out[0]  # type: ignore[index]

    def __array_function__(
        self, function: Function, _: object, args: Sequence[Values], options: dict[str, Values]
    ) -> _Proxy:
        fw = self.fw
        if function in _REDUCTIONS:
            return self._reduced(_REDUCTIONS[function], *args[1:], **options)  # type: ignore[arg-type]
        if function is np.where:
            test, a, b = map(partial(_plain, fw), args)
            return _Proxy(fw, fw.xp.where(test != 0, a, b))
        if function in (np.clip, np.zeros_like, np.ones_like, np.full_like) and not options:
            return self._elementwise(function, args)
        if function in (np.cumsum, np.expand_dims):
            return getattr(self, function.__name__)(*args[1:], **options)
        if function is np.dot:
            return self._product(*args)
        raise TypeError(f"it calls np.{function.__name__}")

    def _elementwise(self, function: Function, args: Sequence[object]) -> _Proxy:
        is_array = [isinstance(x, _Proxy) or np.ndim(x) > 0 for x in args]  # type: ignore[arg-type]
        kinds = (bool if getattr(x, "dtype", float) == bool else float for x in args)  # noqa: E721
        operands = (
            kind if varies else x if x is None else float(x)  # type: ignore[arg-type]
            for x, kind, varies in zip(args, kinds, is_array, strict=True)
        )
        expression, is_mask = _traced(function, tuple(operands))
        arrays = (_plain(self.fw, x) for x, varies in zip(args, is_array, strict=True) if varies)
        return _Proxy(self.fw, self.fw.run(expression, *arrays), bool if is_mask else float)

    def _reduced(
        self, name: str, axis: int | None = None, dtype: None = None, keepdims: bool = False
    ) -> _Proxy:
        xp = self.fw.xp
        if axis is None or dtype is not None:
            raise TypeError("it reduces with no axis, or with a dtype")
        last = xp.moveaxis(self.array, axis, -1)
        result = _Proxy(
            self.fw, log_sum(self.fw, last) if name == "logsumexp" else getattr(xp, name)(last, -1)
        )
        return result.expand_dims(axis) if keepdims else result

    sum, mean, max, min, _logsumexp = map(
        partial(partialmethod, _reduced), ("sum", "mean", "amax", "amin", "logsumexp")
    )

    def _product(self, a: object, b: object) -> _Proxy:
        return _Proxy(self.fw, _plain(self.fw, a) @ _plain(self.fw, b))

    def cumsum(self, axis: int) -> _Proxy:
        return _Proxy(self.fw, self.array.cumsum(axis))

    def expand_dims(self, axis: int) -> _Proxy:
        return self[(*[slice(None)] * (axis % (self.ndim + 1)), None)]

    def reshape(self, *shape: int) -> _Proxy:
        return _Proxy(self.fw, self.array.reshape(*shape), self.dtype)

    def copy(self) -> _Proxy:
        return self[...]

    def __getitem__(self, index: object) -> _Proxy:
        return _Proxy(self.fw, self.array[index], self.dtype)  # type: ignore[call-overload]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("it needs a NumPy array; in place of SciPy's softmax, use gibbs.logsumexp")

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on a value")
