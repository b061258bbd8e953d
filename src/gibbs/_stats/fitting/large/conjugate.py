"""Newton's method whose steps come from conjugate gradients, so that no Hessian is formed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gibbs._algorithms.likelihood import evaluate
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import NoMaximumError
from gibbs._base.progress import Progress
from gibbs._core import LOG_PROB
from gibbs._distribution.distribution import Loss
from gibbs._model.energy import Derivatives, Results
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._stats.fitting.objective.rows import Block

from .columns import Columns

_MOST_STEPS, _MOST_PRODUCTS = 200, 250
# Among so many coefficients, a few always lag far behind the typical one.
_VAST = 50_000
Operator = Callable[[Array], Array]


@dataclasses.dataclass
class Objective:
    """The penalised log-likelihood of the coefficients, at a fixed scale and shapes.

    They have a column for each output. For classes that includes the first, whose column stays 0.
    """

    loss: Loss
    scale: Values
    columns: Columns
    block: Block
    ridge: float
    symmetric: bool
    _known: tuple[float, Operator] | None = None

    @property
    def family(self) -> Family:
        return family_of(self.loss)

    def predictions(self, coefficients: Array) -> Array:
        f = self.columns.times(coefficients)
        return f if self.block.f is None else np.add(f, self.block.f.reshape(len(f), -1), out=f)

    def likelihood(self, f: Array, derivatives: Derivatives) -> Results:
        block, is_scalar = self.block, self.family.is_scalar
        y = block.y.reshape(f.shape) if is_scalar else block.y
        shapes = [
            np.reshape(x, (-1, 1)) if name in block.others else x
            for name, x in (self.loss.shape | block.others).items()
        ]
        args = (y, f, self.scale, *shapes)
        return evaluate(self.family, LOG_PROB, args, derivatives, int(is_scalar), block.weights, "sum")

    def pull(self, coefficients: Array) -> Array:
        """The penalty's gradient."""
        pull = self.ridge * coefficients
        if self.symmetric and self.family.has_classes and pull.shape[1] > 2:
            pull -= pull.mean(axis=1, keepdims=True)
        pull[0] = 0
        return pull

    def _free(self, values: Array) -> Array:
        values[:, : self.family.has_classes] = 0
        return values

    def expand(self, coefficients: Array, f: Array) -> tuple[float, Array, Array | None]:
        """The value, the gradient and, for a scalar loss, each row's curvature."""
        value, slope, *bend = self.likelihood(f, ((1,), (1, 1))[: 1 + self.family.is_scalar])
        pull = self.pull(coefficients)
        gradient = self._free(self.columns.transposed_times(slope) - pull)
        return float(value - np.vdot(pull, coefficients) / 2), gradient, -bend[0] if bend else None

    def information(self, f: Array, curvature: Array | None) -> tuple[Operator, Operator]:
        """The product with the negated Hessian, and about its inverse."""
        columns, rough = self.columns, self.columns.rough_type(f.shape[1])
        if curvature is None:
            by_row, inverse = self._of_classes(f, rough)
        else:
            # Where the loss is not convex, Fisher scoring still climbs.
            if curvature.min() < 0:
                curvature = np.maximum(curvature, 0) + 1e-3 * np.abs(curvature).mean(axis=0)
            by_output = np.maximum(curvature.sum(axis=0) / columns.weights.sum(), 1e-300)
            typical = float(np.sort(by_output)[len(by_output) // 2])
            bends: Array = curvature.astype(rough, copy=False)
            is_exact = f.shape[1] == 1 and columns.p > columns.n and not columns.is_sparse
            solve = (
                columns.solver(curvature[:, 0] / columns.weights, self.ridge)
                if is_exact
                else self._solver(typical)
            )

            def by_row(change: Array) -> Array:
                return np.multiply(change, bends, out=change)

            def inverse(r: Array) -> Array:
                return solve(r) * (typical / by_output)

        def product(v: Array) -> Array:
            # In float32 a vector of any size must first be brought into range.
            size = float(np.abs(v).max()) or 1.0
            change = by_row(columns.times((v / size).astype(rough, copy=False)))
            return self._free(size * columns.transposed_times(change) + self.pull(v))

        return product, inverse

    def _solver(self, curvature: float) -> Operator:
        """A factorisation serves until the curvature has doubled or halved."""
        if self._known is None or not 0.5 < curvature / self._known[0] < 2:
            self._known = curvature, self.columns.solver(curvature, self.ridge)
        return self._known[1]

    def _of_classes(self, f: Array, rough: type) -> tuple[Operator, Operator]:
        p: Array = f.astype(rough)
        p -= p.max(axis=1, keepdims=True)
        p /= float(np.asarray(self.scale))
        # Tinier probabilities add nothing, and would slow every product as denormal numbers.
        np.exp(np.maximum(p, -40, out=p), out=p)
        p /= p @ np.ones((p.shape[1], 1), rough)
        weights, width = self.columns.weights / np.square(self.scale), f.shape[1]
        spread = float(weights @ (1 - np.einsum("ij,ij->i", p, p))) / self.columns.weights.sum()
        typical = max(spread / (width - 1), 1e-12)
        solve, weighted = self._solver(typical), p * weights[:, None].astype(rough)
        # Moving all logits against the first has a curvature of its own.
        is_even = self.symmetric and width > 2
        together = solve if is_even else self.columns.solver(typical, self.ridge * width)

        def by_row(change: Array) -> Array:
            change -= np.einsum("ij,ij->i", change, p)[:, None]
            return np.multiply(change, weighted, out=change)

        def inverse(r: Array) -> Array:
            mean = r[:, 1:].mean(axis=1, keepdims=True)
            return self._free(solve(r - mean) + width * together(mean))

        return by_row, inverse


def _conjugate_gradients(product: Operator, inverse: Operator, gradient: Array, share: float) -> Array:
    """Until the residual has fallen to this share of the gradient."""
    step, residual = np.zeros_like(gradient), gradient.copy()
    direction = inverse(residual)
    size = first = np.vdot(residual, direction)
    for _ in range(_MOST_PRODUCTS):
        if size <= share**2 * first:
            break
        moved = product(direction)
        if not (curvature := np.vdot(direction, moved)) > 0:
            return step if step.any() else direction
        step += size / curvature * direction
        residual -= size / curvature * moved
        smoothed = inverse(residual)
        size, last = np.vdot(residual, smoothed), size
        direction = smoothed + size / last * direction
    return step


def maximise(
    objective: Objective, coefficients: Array, report: Progress, unit: Values
) -> tuple[Array, Array, bool]:
    """The coefficients, their predictions, and whether that is the maximum. f matters in ``unit``s."""
    columns = objective.columns
    f, share, drifts = objective.predictions(coefficients), 0.3, 0
    value, gradient, curvature = objective.expand(coefficients, f)
    if not math.isfinite(value):
        raise ValueError("the likelihood is zero where the search starts; check y against the loss")
    for count in range(_MOST_STEPS):
        report(f"step {count + 1}, log-likelihood {value:.10g}")
        step = _conjugate_gradients(*objective.information(f, curvature), gradient, share)
        decrement, change = float(np.vdot(step, gradient)), columns.times(step)
        axis = 0 if np.ndim(unit) else None
        reach = float(np.max(np.maximum(change.max(axis=axis), -change.min(axis=axis)) / unit))
        noise = 1e-13 * abs(value)
        # A typical coefficient is then within 3e-4 of its standard error, and this step takes most of that.
        is_level = decrement <= max(1e-5, 1e-7 * step.size) * columns.weights.mean() + noise
        if is_level and reach < (0.05 if objective.ridge and step.size > _VAST else 3e-3):
            return coefficients + step, np.add(f, change, out=f), True
        drifts = drifts + 1 if is_level and not objective.ridge else 0
        if drifts > 5:
            raise NoMaximumError(
                "the likelihood has no maximum: some coefficients run to infinity, as when a column "
                "separates the outcomes; add a ridge penalty"
            )
        length = 1.0 if objective.family.predicts_y else min(1.0, 30 / reach)
        change *= length
        for _ in range(40):
            trial = f + change
            found = objective.expand(coefficients + length * step, trial)
            if found[0] >= value + 1e-4 * length * decrement - noise:
                break
            length, change = length / 4, np.divide(change, 4, out=change)
        else:
            break
        coefficients, f, (value, gradient, curvature) = coefficients + length * step, trial, found
        share = min(0.3, max(1e-3, (decrement / columns.weights.sum()) ** 0.25))
        del change, trial, found
    return coefficients, f, False
