"""Calls a function that could not be traced: on arrays if it takes them, else element by element."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gibbs._families.user.differences import Floats

_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Caller:
    """Applies ``function(*positional, **shapes)`` to rows of arguments, the shapes' rows last."""

    def __init__(self, function: Callable[..., object], names: Sequence[str], samples: Floats) -> None:
        """``samples`` are a few plausible arguments, to learn how the function can be called."""
        self._function = function
        self._names = tuple(names)
        self.n_shapes = len(names)
        with np.errstate(all="ignore"):
            together = _attempt(self._on_arrays, samples)
            floats = [_attempt(self._on_floats, column) for column in samples.T.tolist()]
            # A function that fails on all the samples may be right on others, so then both ways stay open.
            takes_floats = any(not isinstance(result, Exception) for result in floats)
            self._takes_arrays = not (isinstance(together, Exception) and takes_floats)
            self._takes_floats = takes_floats or isinstance(together, Exception)
            has_failed = isinstance(together, Exception) and not takes_floats
            self.failure = floats[0] if isinstance(floats[0], Exception) and has_failed else None
            if isinstance(floats[0], _ResultShapeError):
                raise ValueError(*floats[0].args)
            if not isinstance(together, Exception):
                self._check_elementwise(together, samples)
            # Whether it makes one number of several samples, and that is not their sum or mean.
            self.couples = isinstance(together, _ReducedError) and not _is_sum(together.total, floats)

    def __call__(self, rows: Floats, *, exploring: bool = False) -> Floats:
        """The values. Overflow gives NaN, as does leaving the domain while ``exploring`` beside a sample."""
        if self._takes_arrays:
            try:
                return self._on_arrays(rows)
            except (ArithmeticError, TypeError, ValueError):
                pass  # it may want a shape as a float; a real fault is met again below
        forgiven = (ArithmeticError, TypeError, ValueError) if exploring else OverflowError
        values = []
        for column in rows.T.tolist():
            try:
                values.append(self.on_element(column))
            except forgiven:
                values.append(math.nan)
        return np.array(values, dtype=float)

    def on_element(self, column: Sequence[float]) -> float:
        return self._on_floats(column) if self._takes_floats else self._on_one(column)

    def _call(self, args: Sequence[object]) -> object:
        count = len(args) - len(self._names)
        return self._function(*args[:count], **dict(zip(self._names, args[count:], strict=True)))

    def _on_arrays(self, rows: Floats) -> Floats:
        count = len(rows) - len(self._names)
        shapes = [float(row[0]) if (row == row[0]).all() else row.copy() for row in rows[count:]]
        result = _real(self._call([*rows[:count].copy(), *shapes]))
        if result.shape != rows.shape[1:]:
            message = (
                f"fn must return one number for each sample; got shape {result.shape} for {rows.shape[1]}"
            )
            raise _ReducedError(message, result.item()) if result.size == 1 else ValueError(message)
        return result

    def _on_one(self, column: Sequence[float]) -> float:
        return float(self._on_arrays(np.array(column)[:, None])[0])

    def _on_floats(self, column: Sequence[float]) -> float:
        result = self._call(column)
        if isinstance(result, float):
            return result
        array = _real(result)
        if array.size != 1:
            raise _ResultShapeError(
                f"fn must return one number for each sample; got shape {array.shape} for one. "
                "A value that differs between samples must be a named shape, passed to given()"
            )
        return array.item()

    def _check_elementwise(self, together: Floats, samples: Floats) -> None:
        for value, column in zip(together, samples.T, strict=True):
            alone = _attempt(self._on_one, column)
            if not isinstance(alone, Exception) and not np.isclose(alone, value, rtol=1e-4, equal_nan=True):
                raise ValueError(
                    f"fn must depend on each sample alone, but at {column[0]} it gave {value} among others "
                    f"and {alone} by itself"
                )


class _ResultShapeError(ValueError):
    pass


class _ReducedError(ValueError):
    def __init__(self, message: str, total: float = math.nan) -> None:
        super().__init__(message)
        self.total = total


def _is_sum(total: float, terms: Sequence[float | Exception]) -> bool:
    expected = sum(math.nan if isinstance(term, Exception) else term for term in terms)
    return bool(np.isclose(total, [expected, expected / len(terms)], rtol=1e-4, equal_nan=True).any())


def _real(result: object) -> Floats:
    array = np.asanyarray(result)
    if array.dtype.kind == "O" and all(hasattr(x, "__float__") for x in array.flat):
        return array.astype(float)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"fn must return real numbers; got {result!r:.80}")
    return np.where(getattr(array, "mask", False), np.nan, np.asarray(array, float))


def _attempt(function: Callable[[_In], _Out], argument: _In) -> _Out | Exception:
    try:
        return function(argument)
    except Exception as error:
        return error
