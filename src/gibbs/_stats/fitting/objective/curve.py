"""Predictions from a function of the parameters, with its Jacobian given or found by differences."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbs._base.arrays import convert

from .design import Design
from .jets import PREDICTION, Jet
from .model import View
from .rows import Array, Block


def _generic_move(w: Array) -> Array:
    """A move of about each parameter's size, in proportions that no symmetry of a model shares."""
    return np.where(w == 0, 1.0, np.abs(w)) * np.sin(1.0 + np.arange(len(w)) ** 2)


class CurveMean:
    """``model(w)`` as the predictions. ``size_of_y`` is the norm of a change in them that is large."""

    def __init__(
        self, model: Callable[..., Any], jac: Callable[..., Any] | None, w: Array, size_of_y: float = 0.0
    ) -> None:
        self.model, self.jac, self.size = model, jac, len(w)
        first = np.asarray(convert("model(w)", model(w.copy())))
        self.shape = first.shape
        self._start, self._dtype = w, first.dtype if first.dtype.kind == "f" else float
        self.outputs = range(self.shape[1] if len(self.shape) == 2 else 1)
        self.kept: Any = slice(None)  # the rows that count
        self._is_exact = True
        self._anchor: Array | None = None
        self._size_of_y = size_of_y
        self._design = Design(np.zeros(self.size), np.eye(self.size), intercept=False)
        self._sensitivity = np.zeros(self.size)
        self._latest: dict[str, tuple[bytes, Array]] = {}

    @functools.cached_property
    def epsilon(self) -> float:
        """The relative rounding of the predictions, which their type need not show.

        A fourth difference of a smooth function grows with its step, and one of rounding does not.
        """
        w, before, least = self._start, 0.0, float(np.finfo(self._dtype).eps)
        for step in 1e-6 * 4.0 ** np.arange(9):
            f = np.array([self.call(w + k * step * _generic_move(w))[self.kept] for k in range(1, 6)])
            size, change, noise = (np.sqrt(np.mean(np.diff(f, order, axis=0) ** 2)) for order in (0, 1, 4))
            if step > 1e-6 and change > 0 and noise < 100 * least * size:
                break
            if before / 2 < noise < min(2 * before, change):
                return max(least, float(noise / size) / 2)
            before = noise
        return least

    @functools.cached_property
    def _steps(self) -> Array:
        return np.cbrt(self.epsilon) * np.where(self._start == 0, 1.0, np.abs(self._start))

    def restarted(self, w: Array) -> CurveMean:
        """The same model, with its rounding and its steps measured at ``w``."""
        other = CurveMean(self.model, self.jac, w, self._size_of_y)
        other.kept = self.kept
        return other

    def linearised(self, anchor: Array | None = None) -> CurveMean:
        """The same without second derivatives, and with the Jacobian of ``anchor`` everywhere if given."""
        _ = self._steps  # so that the copy shares them
        other = copy.copy(self)
        other._is_exact, other._anchor = False, anchor
        return other

    @property
    def affordable_iterations(self) -> int:
        """An exact Hessian takes about d² calls of the model, or 2d of its Jacobian."""
        calls = self.size**2 if self.jac is None else 8 * self.size
        return min(300, max(5, 100_000 // calls))

    def call(self, w: Array) -> Array:
        f = np.array(convert("model(w)", self.model(w.copy())), dtype=np.float64)
        if f.shape != self.shape:
            raise TypeError(f"model(w) returned shape {f.shape} after shape {self.shape}")
        return f

    def jacobian(self, w: Array) -> Array:
        """The derivatives of the predictions, on a last axis."""
        if self.jac is None:
            return self._by_differences(w)
        found = np.array(convert("jac(w)", self.jac(w.copy())), dtype=np.float64)
        if found.shape != (*self.shape, self.size):
            raise ValueError(f"jac(w) must have shape {(*self.shape, self.size)}; got {found.shape}")
        return found

    def _remembered(self, function: Callable[[Array], Array], w: Array) -> Array:
        key, name = w.tobytes(), function.__name__
        if name not in self._latest or self._latest[name][0] != key:
            self._latest[name] = key, function(w)
        return self._latest[name][1]

    def on_rows(self, index: Array, w: Array) -> CurveMean:
        jac = None if self.jac is None else lambda w: self.jacobian(w)[index]
        return CurveMean(lambda w: np.asarray(self.model(w))[index], jac, w, self._size_of_y)

    def predict(self, theta: Array, block: Block) -> Array:
        return self._remembered(self.call, theta)[block.numbers()]

    def view(self, theta: Array, block: Block, output: int) -> View:
        slopes = self._remembered(self.jacobian, theta if self._anchor is None else self._anchor)
        return View(self._design, self._of(slopes, block, output), slice(0, self.size))

    def _of(self, array: Array, block: Block, output: int) -> Array:
        rows = slice(block.start, block.start + len(block)) if block.index is None else block.index
        return array[rows, output] if len(self.shape) == 2 else array[rows]

    def units(self, theta: Array, widths: Array) -> Array:
        """The change in each parameter that moves f by the noise's width, at its most sensitive so far."""
        slopes = self._remembered(self.jacobian, theta)[self.kept].reshape(-1, len(widths), self.size)
        self._sensitivity = np.maximum(self._sensitivity / 2, np.sqrt(np.mean(slopes**2, axis=(0, 1))))
        return 1 / np.maximum(self._sensitivity / widths.mean(), 1 / np.maximum(np.abs(theta), 1.0))

    def rank(self, theta: Array) -> int:
        """The number of directions in which the parameters change the predictions."""
        slopes = self._remembered(self.jacobian, theta)[self.kept].reshape(-1, self.size)
        sizes = np.linalg.norm(slopes, axis=0)
        singular = np.linalg.svd(slopes / np.where(sizes > 0, sizes, 1), compute_uv=False)
        return int(np.count_nonzero(singular > max(1e-7, 100 * self.epsilon) * singular[0]))

    def degeneracy(self, w: Array) -> str | None:
        """How ``w`` has lost its hold on the predictions, other than by a symmetry of the model."""
        f, slopes = self._remembered(self.call, w)[self.kept], self._remembered(self.jacobian, w)[self.kept]
        effects = np.linalg.norm(slopes.reshape(-1, self.size), axis=0) * np.maximum(np.abs(w), 1)
        if (idle := effects <= self.epsilon * np.maximum(np.linalg.norm(f), self._size_of_y)).any():
            return f"w[{idle.argmax()}] has no effect on the predictions here"
        with contextlib.suppress(ValueError, ArithmeticError):
            if (rank := self.rank(w)) < self.size and rank < self.rank(w + 0.1 * _generic_move(w)):
                return "some of the parameters have the same effect on the predictions here"
        return None

    def curvature(self, theta: Array, block: Block, jet: Jet) -> Any:
        """The model's second derivatives, weighted by the log-likelihood's slope in each prediction."""
        if not self._is_exact:
            return 0.0
        slopes = {channel[1]: slope for channel, slope in jet.first.items() if channel[0] == PREDICTION}

        def weighted(array: Array) -> Any:
            return sum(slope @ self._of(array, block, output) for output, slope in slopes.items())

        if self.jac is not None:
            steps = np.diag((theta + self._steps) - theta)
            rows = np.array([weighted(self.jacobian(theta + s) - self.jacobian(theta - s)) for s in steps])
            rows /= 2 * steps.diagonal()[:, None]
            return (rows + rows.T) / 2
        steps, f = np.diag((theta + 20 * self._steps) - theta), self._remembered(self.call, theta)

        def bend(step: Array) -> float:
            return weighted((self.call(theta + step) - f) + (self.call(theta - step) - f))

        out = np.diag([bend(step) for step in steps])
        for i, j in itertools.combinations(range(self.size), 2):
            out[i, j] = out[j, i] = (bend(steps[i] + steps[j]) - out[i, i] - out[j, j]) / 2
        return out / np.outer(steps.diagonal(), steps.diagonal())

    def check_jacobian(self, w: Array) -> None:
        """A wrong Jacobian can still lead to the maximum, and would then give wrong standard errors."""
        if self.jac is None:
            return
        given, found = (
            a[self.kept].reshape(-1, self.size) for a in (self.jacobian(w), self._by_differences(w))
        )
        rounding = 100 * self.epsilon * np.abs(self.call(w)[self.kept]).max() / self._steps
        size = np.maximum(np.abs(given), np.abs(found))
        matters = size > np.maximum(0.01 * size.max(axis=0), 100 * rounding)
        # A few rows may sit on a kink of the model, as with ReLU.
        wrong = np.sum(matters & (np.abs(given - found) > 0.02 * size), axis=0) > 2 + matters.sum(axis=0) // 2
        if wrong.any():
            raise ValueError(
                f"jac(w) is not the derivative of model(w): it differs in parameter {wrong.argmax()}"
            )

    def _by_differences(self, w: Array) -> Array:
        f = self._remembered(self.call, w)
        size = max(float(np.linalg.norm(f[self.kept])), self._size_of_y)
        out = np.empty((self.size, *self.shape))
        for j in range(self.size):
            out[j] = self._difference(w, j, f, size)
        return np.moveaxis(out, 0, -1)

    def _difference(self, w: Array, j: int, f: Array, size: float) -> Array:
        """A central difference, with a step that is tuned until neither rounding nor bending spoils it."""
        rounding, best, trend = self.epsilon * size, np.cbrt(self.epsilon), 0
        for tries in itertools.count():
            step = np.zeros(self.size)
            step[j] = (w[j] + max(self._steps[j], 4 * np.spacing(abs(w[j])))) - w[j]
            above, below = self.call(w + step) - f, self.call(w - step) - f
            change, bend = (np.linalg.norm(a[self.kept]) for a in (above - below, above + below))
            if not change <= 100 * best * size or bend > max(30 * best * change, 100 * rounding):
                wanted = -1
            else:
                faint = change < 0.01 * best * size and bend <= best * change + 4 * rounding
                wanted = 1 if faint and self._steps[j] < 1e-3 * max(abs(w[j]), 1.0) else 0
            if wanted in (0, -trend) or tries == 12:
                break
            self._steps[j] *= 10.0**wanted
            trend = wanted
        return (above - below) / (2 * step[j])
