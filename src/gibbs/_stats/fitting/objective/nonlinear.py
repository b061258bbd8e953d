"""Predictions from a function of the coefficients, with its Jacobian given or found by differences."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base import linalg
from gibbs._base.arrays import Array, Values, convert
from gibbs._model.parameter import F

from .design import Design
from .predictors import Predictor, View
from .rows import Block
from .taylor import PREDICTION, Taylor

Function: TypeAlias = Callable[[Array], ArrayLike]


def generic_move(w: Array) -> Array:
    """A move of about each coefficient's size, in proportions that no symmetry of a model shares."""
    return np.where(w == 0, 1.0, np.abs(w)) * np.sin(1.0 + np.arange(len(w)) ** 2)


class Nonlinear(Predictor):
    """``model(w)`` as f, in the rows that are ``kept``. ``size_of_y`` is the norm of a large change in it."""

    def __init__(
        self,
        model: Function,
        jac: Function | None,
        w: Array,
        size_of_y: float = 0.0,
        kept: Array | slice = np.s_[:],
    ) -> None:
        f = np.asarray(convert("model(w)", model(w.copy())))
        design = Design(np.zeros(len(w)), np.eye(len(w)), intercept=False)
        super().__init__(F, design, f.shape[1] if f.ndim == 2 else None)
        self.model, self.jac, self.size, self.shape, self.kept = model, jac, len(w), f.shape, kept
        self._start, self._dtype, self._size_of_y = w, f.dtype if f.dtype.kind == "f" else float, size_of_y
        self._is_exact, self._sensitivity = True, np.zeros(len(w))
        self._anchor: Array | None = None
        self._latest: dict[str, tuple[bytes, Array]] = {}
        # An exact Hessian takes about d² calls of the model, or 2d of its Jacobian.
        self.affordable_iterations = min(300, max(5, 100_000 // (len(w) * (len(w) if jac is None else 8))))

    @cached_property
    def epsilon(self) -> float:
        """The relative rounding of the predictions, which their type need not show.

        A fourth difference of a smooth function grows with its step, and one of rounding does not.
        """
        w, before, least = self._start, 0.0, float(np.finfo(self._dtype).eps)
        for step in 1e-6 * 4.0 ** np.arange(9):
            f = np.array([self.call(w + k * step * generic_move(w))[self.kept] for k in range(1, 6)])
            size, change, noise = (np.sqrt(np.mean(np.diff(f, order, axis=0) ** 2)) for order in (0, 1, 4))
            if step > 1e-6 and change > 0 and noise < 100 * least * size:
                break
            if before / 2 < noise < min(2 * before, change):
                return max(least, float(noise / size) / 2)
            before = noise
        return least

    @cached_property
    def _steps(self) -> Array:
        return np.cbrt(self.epsilon) * np.where(self._start == 0, 1.0, np.abs(self._start))

    def restarted(self, w: Array) -> Nonlinear:
        """The same model, with its rounding and its steps measured at ``w``."""
        return Nonlinear(self.model, self.jac, w, self._size_of_y, self.kept)

    def linearised(self, anchor: Array | None = None) -> Nonlinear:
        """The same without second derivatives, and with the Jacobian of ``anchor`` everywhere if given."""
        _ = self._steps  # so that the copy shares them
        other = copy.copy(self)
        other._is_exact, other._anchor = False, anchor
        return other

    def on_rows(self, index: Array, w: Array) -> Nonlinear:
        jac = None if self.jac is None else lambda w: self.jacobian(w)[index]
        return Nonlinear(lambda w: np.asarray(self.model(w))[index], jac, w, self._size_of_y)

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

    def _slopes(self, w: Array) -> Array:
        return self._remembered(self.jacobian, w)[self.kept].reshape(-1, self.size)

    def _of(self, array: Array, block: Block, output: int | None) -> Array:
        rows = slice(block.start, block.start + len(block)) if block.index is None else block.index
        return array[rows, output] if self.width and output is not None else array[rows]

    def place(self, output: int) -> slice:
        return self.span

    def predict(self, theta: Array, block: Block, output: int | None = None) -> Array:
        return self._of(self._remembered(self.call, theta[self.span]), block, output)

    def view(self, theta: Array, block: Block, output: int) -> View:
        slopes = self._remembered(self.jacobian, theta[self.span] if self._anchor is None else self._anchor)
        return View(self.design, self._of(slopes, block, output), self.span)

    def units(self, w: Array, widths: Array) -> Array:
        """The change in each coefficient that moves f by the noise's width, at its most sensitive of late."""
        self._sensitivity = np.maximum(self._sensitivity / 2, np.sqrt(np.mean(self._slopes(w) ** 2, axis=0)))
        return 1 / np.maximum(self._sensitivity / widths.mean(), 1 / np.maximum(np.abs(w), 1.0))

    def rank(self, w: Array) -> int:
        """The number of directions in which the coefficients change the predictions."""
        sizes = np.linalg.norm(slopes := self._slopes(w), axis=0)
        singular = linalg.svd(slopes / np.where(sizes > 0, sizes, 1), compute_uv=False)
        return int(np.count_nonzero(singular > max(1e-7, 100 * self.epsilon) * singular[0]))

    def degeneracy(self, w: Array) -> str | None:
        """How ``w`` has lost its hold on the predictions, other than by a symmetry of the model."""
        effects = np.linalg.norm(self._slopes(w), axis=0) * np.maximum(np.abs(w), 1)
        if (idle := effects <= self.epsilon * self._size(w)).any():
            return f"w[{idle.argmax()}] has no effect on the predictions here"
        with contextlib.suppress(ValueError, ArithmeticError):
            if (rank := self.rank(w)) < self.size and rank < self.rank(w + 0.1 * generic_move(w)):
                return "some of the parameters have the same effect on the predictions here"
        return None

    def curvature(self, w: Array, block: Block, terms: Taylor) -> Values:
        """The model's second derivatives, weighted by the log-likelihood's slope in each prediction."""
        if not self._is_exact:
            return 0.0
        slopes = {channel[1]: slope for channel, slope in terms.first.items() if channel[0] == PREDICTION}

        def weighted(array: Array) -> Values:
            return sum(np.dot(slope, self._of(array, block, output)) for output, slope in slopes.items())

        if self.jac is not None:
            steps = np.diag((w + self._steps) - w)
            rows = np.array([weighted(self.jacobian(w + s) - self.jacobian(w - s)) for s in steps])
            rows /= 2 * steps.diagonal()[:, None]
            return (rows + rows.T) / 2
        steps, f = np.diag((w + 20 * self._steps) - w), self._remembered(self.call, w)

        def bend(step: Array) -> Values:
            return weighted((self.call(w + step) - f) + (self.call(w - step) - f))

        out = np.diag([bend(step) for step in steps])
        for i, j in itertools.combinations(range(self.size), 2):
            out[i, j] = out[j, i] = (bend(steps[i] + steps[j]) - out[i, i] - out[j, j]) / 2
        return out / np.outer(steps.diagonal(), steps.diagonal())

    def check_jacobian(self, w: Array) -> None:
        """A wrong Jacobian can still lead to the maximum, and would then give wrong standard errors."""
        if self.jac is None:
            return
        given, found = self._slopes(w), self._by_differences(w)[self.kept].reshape(-1, self.size)
        rounding = 100 * self.epsilon * np.abs(self.call(w)[self.kept]).max() / self._steps
        size = np.maximum(np.abs(given), np.abs(found))
        matters = size > np.maximum(0.01 * size.max(axis=0), 100 * rounding)
        # A few rows may sit on a kink of the model, as with ReLU.
        wrong = np.sum(matters & (np.abs(given - found) > 0.02 * size), axis=0) > 2 + matters.sum(axis=0) // 2
        if wrong.any():
            raise ValueError(f"jac(w) is not the derivative of model(w) in parameter {wrong.argmax()}")

    def _size(self, w: Array) -> float:
        return max(float(np.linalg.norm(self._remembered(self.call, w)[self.kept])), self._size_of_y)

    def _by_differences(self, w: Array) -> Array:
        """Central differences, with steps that are tuned until neither rounding nor bending spoils them."""
        f, size, out = self._remembered(self.call, w), self._size(w), np.empty((self.size, *self.shape))
        rounding, best = self.epsilon * size, np.cbrt(self.epsilon)
        for j in range(self.size):
            step, trend = np.zeros(self.size), 0
            for tries in itertools.count():
                step[j] = (w[j] + max(self._steps[j], 4 * np.spacing(abs(w[j])))) - w[j]
                above, below = self.call(w + step) - f, self.call(w - step) - f
                change, bend = (np.linalg.norm(a[self.kept]) for a in (above - below, above + below))
                coarse = not change <= 100 * best * size or bend > max(30 * best * change, 100 * rounding)
                faint = change < 0.01 * best * size and bend <= best * change + 4 * rounding
                wanted = -1 if coarse else int(faint and self._steps[j] < 1e-3 * max(abs(w[j]), 1.0))
                if wanted in (0, -trend) or tries == 12:
                    break
                self._steps[j] *= 10.0**wanted
                trend = wanted
            out[j] = (above - below) / (2 * step[j])
        return np.moveaxis(out, 0, -1)
