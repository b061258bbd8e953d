"""Exact coefficients for a piecewise linear loss, from a linear program over the rows near a kink.

A row far from every kink adds a linear term, so all such rows collapse into one. The program's solution is
the whole problem's if none of them has crossed a kink; any that has joins the program for another round.
"""

import functools

import numpy as np
import scipy.optimize

from gibbs._base.arrays import Array
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.predictors import EPSILON, Linear
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block

from .interruptible import interruptibly

_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}
_HIGHS = functools.partial(scipy.optimize.linprog, method="highs-ds", options=_OPTIONS)
# HiGHS does not hear Ctrl-C. Its time grows as rows × columns², and is about a second at this size.
_LONG = 150_000_000
_FAR = 1e6


def linear_pieces(problem: Problem, theta: Array, output: int = 0) -> tuple[float, Array, Array] | None:
    """The loss's leftmost slope, its kinks and the slope that each adds; None if no program applies."""
    model = problem.model
    pieces = model.family.formulas.linear_pieces
    # Of the predictors, that of f must be linear, and those of the shapes the same in every row.
    varies = any(p.varies for p in model.shapes)
    if not pieces or not isinstance(model.mean, Linear) or problem.ridge or varies or not problem.is_plain:
        return None
    return pieces(*model.shape(theta, output).values())


def rows_in_program(problem: Problem) -> int:
    return 400 + 24 * problem.model.mean.design.size


def exact_coefficients(problem: Problem, theta: Array, constraint: Array | None = None) -> Array | None:
    """``theta`` with the best coefficients for its scale and shapes, or None if that could not be proved.

    Each output keeps its share of ``constraint @ theta``.
    """
    theta = theta.copy()
    for output in problem.model.mean.outputs:
        kept = (0 * theta if constraint is None else constraint)[problem.model.mean.place(output)]
        if not _solve_output(problem, theta, output, kept):
            return None
    return theta


def _offsets(model: Model, theta: Array, output: int, kinks: Array, block: Block) -> Array:
    """Per row: the weight of a unit of residual, and then the residual's distance beyond each kink."""
    inputs = model.inputs_of(theta, block, output)
    weights = (np.ones(len(block)) if inputs.weights is None else inputs.weights) / inputs.scale
    return np.column_stack([weights, *(inputs.y - inputs.f - kink * inputs.scale for kink in kinks)])


def _solve_output(problem: Problem, theta: Array, output: int, kept: Array) -> bool:
    model, rows = problem.model, problem.memory
    pieces = linear_pieces(problem, theta, output)
    if pieces is None:
        return False
    leftmost, kinks, jumps = pieces
    size, sides = rows_in_program(problem), None
    near = np.zeros((rows.n_rows, len(kinks)), dtype=bool)
    place, unit, far = model.mean.place(output), np.inf, False
    for _ in range(100):
        table = rows.gather(functools.partial(_offsets, model, theta, output, kinks))
        weight, offsets = table[:, 0], table[:, 1:]
        weight /= weight.mean()
        offsets[weight == 0] = np.inf
        rounding = 64 * EPSILON * (np.abs(theta[place]).sum() + problem.fine[output])
        if sides is not None:
            crossed = ~near & np.where(sides, offsets < -rounding, offsets > rounding)
            if not (crossed.any() or far or _unit(offsets[near], rounding) < 1e-3 * unit):
                return True
            # After a long move most of the rows that crossed say nothing about where the optimum is.
            if np.count_nonzero(crossed) <= size:
                near |= crossed
            else:
                size *= 2
        sides = offsets > 0
        while True:
            near |= _nearest(offsets, size)
            row, kink = np.nonzero(near)
            columns = model.mean.design.dense(rows.block.take(row).cleaned().X, len(row))
            pull = rows.sum(functools.partial(_pull, model, leftmost, jumps, weight, sides & ~near))
            # Only the sign of a far residual matters, and its size would drown the others.
            unit = _unit(offsets[near], rounding)
            scaled = np.clip(offsets[near] / unit, -_FAR, _FAR)
            move = _solve_dual(columns, scaled, jumps[kink] * weight[row], pull, kept)
            if move is not None:
                break
            if size >= offsets.size:
                return False
            size *= 4
        theta[place] += unit * move
        far = np.abs(columns @ move).max() > _FAR / 2
        del table, weight, offsets
    return False


def _pull(model: Model, leftmost: float, jumps: Array, weight: Array, beyond: Array, block: Block) -> Array:
    """The linear term of a block's rows, given the kinks that each is far beyond."""
    rows = block.numbers()
    slopes = weight[rows] * (leftmost + np.sum(beyond[rows] * jumps, axis=1))
    return model.mean.design.products(block.X, None, [slopes])[1][0]


def _unit(offsets: Array, rounding: float) -> float:
    """A small distance from a kink, among the rows that are not on one."""
    sizes = np.sort(np.abs(offsets[np.abs(offsets) > rounding]))
    return float(sizes[len(sizes) // 10]) if len(sizes) else 1e3 * rounding + 1e-300


def _nearest(offsets: Array, size: int) -> Array:
    if size >= offsets.size:
        return np.isfinite(offsets)
    distances = np.abs(offsets).ravel()
    distances.partition(size)
    return (offsets <= distances[size]) & (offsets >= -distances[size]) & np.isfinite(offsets)


def _solve_dual(columns: Array, offsets: Array, capacities: Array, pull: Array, kept: Array) -> Array | None:
    """Minimise ``capacities @ max(offsets - columns @ move, 0) - pull @ move``; None if it is unbounded.

    The dual has one constraint per coefficient, however many rows there are, and ``move`` is its multipliers.
    A variable without bounds makes ``kept @ move`` zero.
    """
    if len(offsets) > 5000:
        # Data with many ties has many copies of each row at the kink.
        merged, copy_of = np.unique(np.column_stack([columns, offsets]), axis=0, return_inverse=True)
        columns, offsets, capacities = merged[:, :-1], merged[:, -1], np.bincount(copy_of.ravel(), capacities)
    bounds = np.column_stack([np.zeros(len(offsets)), capacities])
    if kept.any():
        columns, offsets = np.vstack([columns, kept / np.abs(kept).max()]), np.append(offsets, 0.0)
        bounds = np.vstack([bounds, [-np.inf, np.inf]])
    program = functools.partial(_HIGHS, -offsets, A_eq=columns.T, b_eq=-pull, bounds=bounds)
    result = program() if columns.size * len(pull) < _LONG else interruptibly(program)
    return -result.eqlin.marginals if result.status == 0 else None
