"""Whether one fit is a special case of another, and which restrictions make it so."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import scipy.linalg

from gibbs._base.arrays import Array
from gibbs._families.relations.nesting import special_case
from gibbs._model.loss import family_of
from gibbs._model.parameter import LOG
from gibbs._stats.fitting import Fit
from gibbs._stats.fitting.objective.design import Design
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.outcomes import core_of
from gibbs._stats.fitting.objective.predictors import Linear, Predictor
from gibbs._stats.fitting.objective.problem import Problem
from gibbs._stats.fitting.objective.rows import Block
from gibbs._stats.fitting.objective.taylor import PREDICTION
from gibbs._stats.fitting.search.local_search import Solution

Columns = Callable[[Block], Array]
# A column is made from others if no more than this share of it is left over.
SPANNED = 1e-5


class NotNestedError(ValueError):
    """One fit is visibly not a special case of another."""


def refuse(why: str) -> NoReturn:
    raise NotNestedError(f"small is not nested in big: {why}. For models that are not nested, use vuong_test")


def is_nested(small: Fit, big: Fit) -> bool:
    """Whether ``small`` can be seen to be a special case of ``big``."""
    if small.n_params > big.n_params:
        return False
    inner, outer = small._evidence.solution(), big._evidence.solution()
    try:
        restrictions(inner, outer, restricted_shapes(small, big))
    except NotNestedError:
        return False
    has_curve = "fit_model" in (small._record.source, big._record.source)
    return not has_curve or _is_in_tangent_plane(inner, outer)


def restricted_shapes(small: Fit, big: Fit) -> dict[str, bool]:
    """The shapes that only ``big`` learns, and whether ``small`` holds each at a bound."""
    inner, outer, learned = small.loss, big.loss, big._record.learn
    if family_of(outer).has_scale and big._record.scale_design is None and "chol" not in learned:
        if small._record.scale_design is not None:
            refuse("it learns a scale that big holds fixed")
        if type(core_of(inner)) is not type(core_of(outer)) or not np.array_equal(small.scale, big.scale):
            refuse("they have different losses or different fixed scales")
    if getattr(inner, "support", None) != getattr(outer, "support", None):
        refuse("their supports differ")
    if family_of(outer).has_covariance and learned and family_of(inner).is_quadratic:
        if small._record.scale is None:
            refuse("its scale varies by row")
        return {}
    if (values := special_case(inner, outer)) is None:
        refuse(f"{inner!r} is not a special case of {outer!r}")
    for name in values.keys() - set(learned):
        if name in small._record.learn or not np.array_equal(values[name], outer.shape[name]):
            refuse(f"big holds {name} fixed at {outer.shape[name]}, and small does not")
    for name in learned:
        if (
            np.ndim(values[name]) > family_of(outer).shapes[name].row_axes
            and name not in small._record.by_row
        ):
            refuse(f"its {name} differs by output, and big learns one for all")
    modelled = [[shape.name for shape in fit._record.shapes if shape.design] for fit in (small, big)]
    for name in set(modelled[0]) - set(modelled[1]):
        refuse(f"it has a model of {name}, and big has none")
    return {
        name: not np.ndim(values[name]) and values[name] in family_of(outer).shapes[name].link
        for name in learned
        if name not in small._record.learn
    }


def regress(problem: Problem, inner: Columns, outer: Columns) -> tuple[Array, float]:
    """Least squares of some columns on others, and the largest share of a column that is left over."""

    def products(block: Block) -> Array:
        left = outer(block)
        return (left.T if block.weights is None else left.T * _repeated(block, left)) @ np.hstack(
            [left, inner(block)]
        )

    sums = problem.memory.sum(products)
    size = np.sqrt(sums.diagonal()).clip(1e-300)[:, None]
    coefficients = (
        np.linalg.lstsq(sums[:, : len(sums)] / size / size.T, sums[:, len(sums) :] / size)[0] / size
    )

    def squares(block: Block) -> Array:
        columns = inner(block)
        return np.array(
            [np.sum((columns - outer(block) @ coefficients) ** 2, axis=0), np.sum(columns**2, axis=0)]
        )

    left, whole = problem.memory.sum(squares)
    return coefficients, float(np.sqrt(left / whole.clip(1e-300)).max(initial=0))


def _repeated(block: Block, stacked: Array) -> Array:
    return np.tile(np.asarray(block.weights), len(stacked) // len(block))


def _same_rows(solution: Solution, block: Block) -> Block:
    return solution.problem.memory.block.take(block.numbers()).cleaned()


def columns_of(solution: Solution, design: Design, name: str) -> Columns:
    return lambda block: design.dense(_same_rows(solution, block).get(name), len(block))


def spanning(model: Model) -> Design:
    """The columns of f, after a constant if cuts stand in for one."""
    return dataclasses.replace(model.mean.design, intercept=True) if model.cuts else model.mean.design


def _jacobian(solution: Solution) -> Columns:
    """The derivatives of all the predictions, output under output."""
    model = solution.problem.model

    def stacked(block: Block) -> Array:
        own, out = _same_rows(solution, block), np.zeros((model.width or 1, len(block), model.mean.size))
        for j in model.mean.outputs:
            view = model.view(solution.theta, own, (PREDICTION, j))
            out[j][:, view.place] = view.dense(len(block))
        # A constant added to every logit changes nothing.
        return np.concatenate(out - out[0] if model.family.has_classes else out)

    return stacked


def _predictions(solution: Solution, block: Block) -> Array:
    """A column for each output. Logits are relative to the first."""
    model = solution.problem.model
    f = model.mean.predict(solution.theta[: model.mean.size], _same_rows(solution, block))
    f = np.reshape(f if model.shift is None else f + model.shift, (len(block), -1))
    return f - f[:, :1] if model.family.has_classes else f


def _offset(solution: Solution, block: Block) -> Array:
    own, family = _same_rows(solution, block), solution.problem.model.family
    f = np.zeros((len(block), 1)) if own.f is None else own.f.reshape(len(block), -1)
    return f - f[:, :1] if family.has_classes else f


def _is_in_tangent_plane(small: Solution, big: Solution) -> bool:
    """Whether big's derivatives span small's and the way to its predictions, as in linear models."""
    own, outer = _jacobian(small), _jacobian(big)
    # With this step added, a gap of mere rounding is not measured against its own size.
    step = big.problem.units(big.theta)[: big.problem.model.mean.size]

    def inner(block: Block) -> Array:
        gap = (_predictions(small, block) - _predictions(big, block)).T.ravel()
        return np.column_stack([own(block), gap + outer(block) @ step])

    return regress(big.problem, inner, outer)[1] <= SPANNED


def _within(big: Solution, inner: Columns, outer: Columns, what: str) -> Array:
    coefficients, left_over = regress(big.problem, inner, outer)
    if left_over > SPANNED:
        refuse(f"{what} cannot be made from big's columns")
    return coefficients


def _mean_directions(small: Solution, big: Solution) -> Array:
    inner, outer = small.problem.model.mean, big.problem.model.mean
    if isinstance(inner, Linear) and isinstance(outer, Linear):
        columns = columns_of(big, spanning(big.problem.model), "X")
        found = _within(big, columns_of(small, inner.design, "X"), columns, "its columns")
        found = found[bool(big.problem.model.cuts) :]
        if small.problem.sample.f is not None or big.problem.sample.f is not None:
            _within(
                big,
                lambda block: _offset(small, block) - _offset(big, block),
                columns,
                "the offsets' difference",
            )
        return np.kron(np.eye(len(outer.outputs)), found)
    if not outer.size:
        f, other = small.problem.memory.block.f, big.problem.memory.block.f
        if f is None or not np.array_equal(f, np.asarray(other), equal_nan=True):
            refuse("their predictions differ")
        return np.empty((0, 0))
    if inner.size:
        # Two functions cannot be seen to be nested, but under the null their tangents are.
        return regress(big.problem, _jacobian(small), _jacobian(big))[0]
    if small.problem.memory.sum(lambda block: np.count_nonzero(np.isinf(np.asarray(block.f)))):
        refuse("it masks classes")
    if isinstance(outer, Linear):
        columns = columns_of(big, spanning(big.problem.model), "X")
        _within(
            big, lambda block: _predictions(small, block) - _offset(big, block), columns, "its predictions"
        )
    return np.empty((outer.size, 0))


def _noise_directions(small: Solution, big: Solution, outer: Predictor) -> Array:
    """Those of big's coefficients for the scale or a shape in which small can move."""
    inner = next(
        (p for p in small.problem.model.noise if (p.name, p.entry) == (outer.name, outer.entry)), None
    )
    fixed, link = small.problem.memory.block.get(outer.name), outer.parameter.link
    if not outer.size:
        if not np.array_equal(np.asarray(fixed), np.asarray(big.problem.memory.block.get(outer.name))):
            refuse(f"they have different fixed {outer.name}s")
        return np.empty((0, 0))
    columns = columns_of(big, outer.design, outer.matrix)
    if inner is not None and inner.size:
        what = f"its model of {'log ' * (link == LOG)}{outer.name}"
        found = _within(big, columns_of(small, inner.design, inner.matrix), columns, what)
        return np.kron(np.eye(len(outer.outputs)), found)
    if fixed is not None:
        _within(
            big,
            lambda block: np.reshape(link(fixed[block.numbers()]), (len(block), -1)),
            columns,
            f"its {outer.name}",
        )
    return np.empty((outer.size, 0))


def restrictions(small: Solution, big: Solution, shapes: dict[str, bool]) -> Array:
    """Rows that span the restrictions in big's coordinates, but for those on shapes at a boundary."""
    model = big.problem.model
    if (small.problem.model.width or 1) != (model.width or 1):
        refuse("they have different numbers of classes")
    blocks = [_mean_directions(small, big)]
    if model.learns_covariance:

        def noise_scores(solution: Solution) -> Columns:
            own = solution.problem.model
            return lambda block: own.scores(solution.theta, _same_rows(solution, block))[:, own.mean.size :]

        blocks.append(regress(big.problem, noise_scores(small), noise_scores(big))[0])
    else:
        blocks.append(_noise_directions(small, big, model.scale))
        for p in (p for p in model.shapes if p.size):
            is_at_bound = shapes.get(p.name) or p.name in model.pinned
            blocks.append(np.eye(p.size) if is_at_bound else _noise_directions(small, big, p))
    rows = scipy.linalg.block_diag(*map(complement, blocks)).T
    return rows + rows @ model.uncentring() if model.cuts else rows


def complement(directions: Array) -> Array:
    """A basis of the vectors orthogonal to some independent columns."""
    if directions.shape[1] > directions.shape[0]:
        refuse("it has parameters that big lacks")
    return np.linalg.qr(directions, mode="complete")[0][:, directions.shape[1] :]
