"""The solver's only view of the data: map a function over blocks of rows, and add up the results."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import numpy as np
import scipy.sparse

from gibbs._base.arrays import Array
from gibbs._base.errors import BadValueError
from gibbs._native import gram

_Sum = TypeVar("_Sum")
_COLUMNS = ("y", "X", "f", "scale_X", "weights", "scale")
# A piece is read twice in a Newton pass, and at this size the second reading comes from the cache.
_PIECE_VALUES = 1 << 20
_PIECE_ROWS = 1 << 16


class SparseRows:
    """A large sparse matrix among a block's arrays. Only a piece of it is ever made dense, by `cleaned`."""

    ndim, dtype = 2, np.dtype(object)

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice | Array) -> SparseRows:
        return SparseRows(self.matrix[rows])

    def astype(self, dtype: type) -> Array:
        return self.matrix.toarray()


@dataclasses.dataclass(frozen=True)
class Block:
    """Some rows of the data. ``start`` is the number of the first; ``index`` has all, if some are skipped.

    A parameter's given values go by its name, and the matrix of its linear model by that name and ``_X``.
    """

    y: Array
    X: Array | None = None
    f: Array | None = None
    scale_X: Array | None = None
    weights: Array | None = None
    scale: Array | None = None
    start: int = 0
    index: Array | None = None
    others: dict[str, Array] = dataclasses.field(default_factory=dict)  # those of the shapes

    @classmethod
    def of(cls, arrays: dict[str, Array], start: int = 0, index: Array | None = None) -> Block:
        others = {name: array for name, array in arrays.items() if name not in _COLUMNS}
        X, f, scale_X, weights, scale = map(arrays.get, _COLUMNS[1:])
        return cls(arrays["y"], X, f, scale_X, weights, scale, start, index, others)

    def get(self, name: str) -> Array | None:
        return getattr(self, name) if name in _COLUMNS else self.others.get(name)

    def __getitem__(self, name: str) -> Array:
        return getattr(self, name) if name in _COLUMNS else self.others[name]

    def __len__(self) -> int:
        return len(self.y)

    def arrays(self) -> dict[str, Array]:
        """The arrays that are present, by name."""
        return {name: array for name in _COLUMNS if (array := getattr(self, name)) is not None} | self.others

    def numbers(self) -> Array:
        """Each row's number in the whole data."""
        return np.arange(self.start, self.start + len(self)) if self.index is None else self.index

    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def take(self, rows: slice | Array) -> Block:
        """Some of these rows: a view for a slice, a copy for an array of positions."""
        arrays = {name: array[rows] for name, array in self.arrays().items()}
        if self.index is None and isinstance(rows, slice):
            return Block.of(arrays, self.start + rows.start)
        return Block.of(arrays, 0, np.asarray(rows) + self.start if self.index is None else self.index[rows])

    def refuse(self, array: Array, wrong: Array, rule: str) -> None:
        """Raise an error that names the first wrong value, if there is one, by its row in the whole data."""
        if wrong.any():
            where = tuple(np.argwhere(wrong)[0])
            column = f", column {where[1]}" if len(where) > 1 else ""
            name = next((name for name, own in self.arrays().items() if own is array), "")
            message = f"{rule}, but row {self.numbers()[where[0]]}{column} is {array[where]}"
            raise BadValueError(message, name, where)

    def require_finite(self, array: Array, name: str) -> None:
        if not (finite := np.isfinite(array)).all():
            self.refuse(array, ~finite, f"{name} must be finite")

    def cleaned(self) -> Block:
        """These rows in float64, without those of weight 0. What is clean already is not copied."""
        block = self
        if self.weights is not None and not self.weights.all():
            block = self.take(np.flatnonzero(self.weights))
        arrays = block.arrays()
        changed = {k: a.astype(float) for k, a in arrays.items() if a.dtype != float or not a.flags.aligned}
        return Block.of(arrays | changed, block.start, block.index) if changed else block

    def pieces(self, width: int = 0) -> Iterator[Block]:
        """Clean runs of rows, of bounded size if each row needs ``width`` values of working space."""
        widths = [math.prod(array.shape[1:]) for array in self.arrays().values()]
        size = min(_PIECE_ROWS, max(1, _PIECE_VALUES // max(1, width, *widths)))
        if self.X is not None:
            # Each piece ends with work of order p³.
            size = max(size, 4 * self.X.shape[1])
        for first in range(0, len(self), size):
            piece = (self if len(self) <= size else self.take(slice(first, first + size))).cleaned()
            if len(piece):
                yield piece


class Nothing:
    """The sum over no rows."""

    __array_ufunc__ = None  # so that an array leaves the addition to this class

    def __add__(self, other: _Sum) -> _Sum:
        return other

    __radd__ = __add__


def with_width(width: int, function: Callable[..., _Sum], *arguments: object) -> Callable[[Block], _Sum]:
    """A picklable function of the block alone, which needs ``width`` values of working space for each row."""
    task = functools.partial(function, *arguments)
    vars(task)["width"] = width
    return task


def sum_block(function: Callable[[Block], _Sum], block: Block) -> _Sum:
    """Add up ``function`` over the clean pieces of a block of any size and type. That may be `Nothing`."""
    parts = map(function, block.pieces(getattr(function, "width", 0)))
    return cast(_Sum, functools.reduce(operator.add, parts, Nothing()))


class Totals(tuple):
    """Several sums at once."""

    def __add__(self, other: tuple) -> Totals:
        return Totals(a + b for a, b in zip(self, other, strict=True))


class Rows:
    """Data of ``n_rows`` rows, wherever it lives."""

    n_rows: int

    def sum(self, function: Callable[[Block], _Sum]) -> _Sum:
        """Add up `sum_block` of a picklable function over all the data, in a fixed order."""
        raise NotImplementedError

    def sample(self, size: int) -> Block:
        """About ``size`` rows spread over the data, the same on every call."""
        raise NotImplementedError


class ArrayRows(Rows):
    """Data in memory."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.n_rows = len(block)

    def sum(self, function: Callable[[Block], _Sum]) -> _Sum:
        return sum_block(function, self.block)

    def sample(self, size: int) -> Block:
        weights = self.block.weights
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            return self.block.take(kept if len(kept) <= size else kept[spread_positions(len(kept), size)])
        return self.block if self.n_rows <= size else self.block.take(spread_positions(self.n_rows, size))

    def gather(self, function: Callable[[Block], Array]) -> Array:
        """One result per row, with zeros for the rows of weight 0."""
        out = np.empty(0)
        for piece in self.block.pieces(getattr(function, "width", 0)):
            values = function(piece)
            if not len(out):
                out = np.zeros((self.n_rows, *values.shape[1:]))
            out[piece.numbers()] = values
        return out

    def replace(self, **arrays: Array) -> ArrayRows:
        return ArrayRows(Block.of(self.block.arrays() | arrays))


@functools.lru_cache(maxsize=4)
def spread_positions(n: int, size: int) -> Array:
    """One position in each of ``size`` equal runs, jittered so that no period of the data is missed."""
    edges = np.arange(size + 1) * n // size
    return edges[:-1] + (np.arange(size) * 0.6180339887498949 % 1 * np.diff(edges)).astype(np.intp)


def checksum(array: Array, start: int = 0) -> int:
    """A hash of an array's values as float64, whatever their type and layout, from row ``start`` on."""
    if isinstance(array, SparseRows):
        return sum(map(checksum, (array.matrix.data, array.matrix.indices, array.matrix.indptr))) % 2**64
    matrix = array.reshape(len(array), -1) if array.ndim != 2 else array
    width = matrix.shape[1]
    total = 0
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        for j in range(width):
            total += gram.checksum(np.require(matrix[:, j], np.float64, ["C", "A"]), start * width + j, width)
    else:
        size = max(1, _PIECE_VALUES // max(1, width))
        for first in range(0, len(matrix), size):
            values = np.require(matrix[first : first + size], np.float64, ["C", "A"]).reshape(-1)
            total += gram.checksum(values, (start + first) * width, 1)
    return total % 2**64
