"""Finds wells that no search of the energy's values would, from the terms of which it is computed.

A narrow component of a mixture shows in the energy only from close by. But on its way the function computes
that component's own energy, or a distance from its centre, and these slope towards it from everywhere. So the
arrays with a value for each point are recorded, and those shaped like bowls are minimised. The results are
only starts for the search, so a term that is misread costs time and nothing else.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Container, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gibbs._algorithms.cubature.descent import descend
from gibbs._algorithms.cubature.energy import Array, Energy
from gibbs._algorithms.cubature.frames import Mode

# Every call has this many points, which tells the axis of the points from the others.
_ROWS = 509
_NEAR = 32
_FAR = 1e12
_WIDEST = 1024
_MOST_COLUMNS = 1 << 14
_MOST_STARTS = 256


class _Tape:
    """The arrays of one call, each as columns, by where it was made and how many were made there before."""

    def __init__(self, wanted: Container[Hashable] | None) -> None:
        self.arrays: dict[Hashable, Array] = {}
        self._wanted, self._columns = wanted, 0
        self._counts: Counter[Hashable] = Counter()
        self._seen: dict[int, object] = {}

    def record(self, source: Hashable, value: object) -> None:
        if type(value) is not np.ndarray or value.dtype.kind != "f" or _ROWS not in value.shape:
            return
        if id(value) in self._seen or value.size > _ROWS * _WIDEST:
            return
        self._seen[id(value)] = value
        self._counts[source] += 1
        key = (source, self._counts[source])
        if self._columns < _MOST_COLUMNS if self._wanted is None else key in self._wanted:
            self.arrays[key] = value.swapaxes(0, value.shape.index(_ROWS)).astype(float).reshape(_ROWS, -1)
            self._columns += value.size // _ROWS

    def on_return(self, frame: FrameType, event: str, result: object) -> None:
        """Code that converts its input, as SciPy's does, shows its terms in its variables and results."""
        if event == "return" and frame.f_globals is not globals():
            for name, value in (("return", result), *frame.f_locals.items()):
                self.record((frame.f_code, name), value)


_TAPE: ContextVar[_Tape | None] = ContextVar("tape", default=None)


class _Recorded(np.ndarray):
    """An array that puts on the tape whatever NumPy computes from it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> object:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(  # type: ignore[override]
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        result = function(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})
        if type(result) is not np.ndarray:
            return result
        if tape := _TAPE.get():
            # A view, so that an array which is updated in place is recorded each time.
            tape.record(function, result.view())
        return result.view(_Recorded)


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value)) if isinstance(value, tuple) else list(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, _Recorded) else value


def _run(function: Callable[[Array], ArrayLike], points: Array, wanted: Container[Hashable] | None) -> _Tape:
    tape = _Tape(wanted)
    token, is_free = _TAPE.set(tape), sys.getprofile() is None
    try:
        if is_free:
            sys.setprofile(tape.on_return)
        try:
            function(points.copy().view(_Recorded))
        except Exception:
            # It takes only a plain array. An error of its own is raised again here.
            function(points.copy())
    finally:
        if is_free:
            sys.setprofile(None)
        _TAPE.reset(token)
    return tape


@dataclass
class Terms:
    """Bowls among an energy's terms. As an objective, it gives each start of a descent its own bowl."""

    function: Callable[[Array], ArrayLike]
    dim: int
    eps: float
    keys: list[Hashable]
    # For each bowl: which of the keys, which column of that array, and the sign that makes it open upwards.
    bowls: NDArray[np.intp]

    @classmethod
    def of(cls, energy: Energy, mode: Mode, rng: np.random.Generator) -> Terms:
        """The terms that rise, or fall, far from the mode in every direction; the roundest come first."""
        radii = np.concatenate([[0], np.ones(_NEAR - 1), np.full(_ROWS - _NEAR, _FAR)])
        points = mode.centre + radii[:, None] * rng.standard_normal((_ROWS, energy.dim)) @ mode.axes
        arrays = _run(energy.function, points, None).arrays
        found: dict[bytes, tuple[float, float, int, int, int]] = {}
        for k, array in enumerate(arrays.values()):
            for sign in 1, -1:
                rises = sign * (array - array[0])
                far = np.nan_to_num(rises[_NEAR:], nan=np.inf, posinf=np.inf)
                for column in np.flatnonzero((far > 0).all(axis=0) & np.isfinite(array[0])):
                    # Of terms that differ by a factor or a constant, the steepest shows its minimum best.
                    near, (low, middle) = rises[:_NEAR, column], np.sort(far[:, column])[[10, _ROWS // 2]]
                    steepness = np.abs(near[np.isfinite(near)]).max()
                    shape = (np.round(near / steepness, 8) + 0.0).tobytes()
                    bowl = (float(steepness), float(np.nan_to_num(low / middle)), k, int(column), sign)
                    found[shape] = max(bowl, found.get(shape, bowl))
        bowls = [bowl[2:] for bowl in sorted(found.values(), key=lambda bowl: -bowl[1])]
        return cls(energy.function, energy.dim, energy.eps, list(arrays), np.array(bowls, int).reshape(-1, 3))

    def minima(self, centres: Array) -> Array:
        """Where the bowls lead from each centre. Each moves only the coordinates that it depends on."""
        bowl, centre = np.divmod(np.arange(min(len(self.bowls) * len(centres), _MOST_STARTS)), len(centres))
        return descend(self.among(bowl), centres[centre])[0]

    def among(self, starts: NDArray[np.intp]) -> Terms:
        """The objective of these starts."""
        return replace(self, bowls=self.bowls[starts])

    def probe(self, points: Array) -> Array:
        """At points (starts, ..., dim), the value of each start's bowl."""
        rows = points.reshape(-1, self.dim)
        values = np.full(len(rows), np.inf)
        finite = np.flatnonzero(np.isfinite(rows).all(axis=1))
        for first in range(0, len(finite), _ROWS):
            chosen = finite[first : first + _ROWS]
            which, columns, signs = self.bowls[chosen * len(points) // len(rows)].T
            wanted = {self.keys[k]: k for k in np.unique(which)}
            for key, array in _run(self.function, rows[np.resize(chosen, _ROWS)], wanted).arrays.items():
                own = np.flatnonzero((which == wanted[key]) & (columns < array.shape[1]))
                values[chosen[own]] = signs[own] * array[own, columns[own]]
        return np.where(np.isfinite(values), values, np.inf).reshape(points.shape[:-1])
