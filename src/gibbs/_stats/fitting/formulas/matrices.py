"""The matrix of a formula's right side, which formulaic builds from the factors, and the y of its left."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import Formula
from formulaic.parser import types
from formulaic.transforms import C

from gibbs._base.arrays import Array
from gibbs._base.frames import Data
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of

from . import factors
from .coding import Coding, Factor, Level, columns_read, listed
from .factors import Categories
from .table import Table

# Beyond these, a matrix of dummies is built sparse: 2 GB of numbers, in so many columns.
_MOST_DENSE, _WIDEST_DENSE = 1 << 28, 256
_MOST_COLUMNS = 100_000
# formulaic drops in silence a level that begins with two underscores, so those go behind this.
_GUARD = "\0"


def learn(argument: str, coding: Coding, table: Table) -> tuple[Coding, Array]:
    """The fitted coding, and its matrix without the intercept."""
    learned = [factors.learn(factor, table) for factor in coding.factors]
    coding = coding._replace(factors=[factor for factor, _ in learned])
    for factor in coding.factors:
        if factor.levels is not None and len(factor.levels) < 2:
            raise ValueError(f"{factor.name} has the one level {listed(factor.levels)}, so it has no effect")
        if len(set(map(str, factor.levels or ()))) < len(factor.levels or ()):
            raise ValueError(
                f"{factor.name} holds a level both as a number and as text; convert it to one type"
            )
    return _build(argument, coding, [value for _, value in learned], table)


def apply(argument: str, coding: Coding, table: Table) -> Array:
    """The matrix of new rows."""
    table.refuse_missing(columns_read(coding.factors))
    if not len(table.rows):
        return np.empty((0, len(coding.names)))
    found, matrix = _build(argument, coding, [factors.apply(f, table) for f in coding.factors], table)
    if found.names != coding.names:
        raise ValueError(
            f"{coding.formula!r} now gives the columns {listed(found.names)}, but the fit has "
            f"{listed(coding.names)}; fit again"
        )
    return matrix


def _build(argument: str, coding: Coding, values: list[Data], table: Table) -> tuple[Coding, Array]:
    if not coding.terms:
        return coding, np.empty((len(table.rows), 0))
    widths = [math.prod(_width(values[j]) for j in term.factors) for term in coding.terms]
    is_sparse = sum(widths) > _WIDEST_DENSE and sum(widths) * len(table.rows) > _MOST_DENSE
    if sum(widths) > _MOST_COLUMNS or (is_sparse and argument != "X"):
        raise ValueError(
            f"{coding.terms[np.argmax(widths)].name} gives {max(widths):,} columns of {len(table.rows):,} "
            f"rows, which is too many for {argument}. If a column holds numbers as text, convert it"
        )
    lookups = [types.Factor(factor.name, eval_method="lookup") for factor in coding.factors]
    terms = [types.Term([types.Factor("1", eval_method="literal")])] * coding.intercept
    terms += [types.Term(lookups[j] for j in term.factors) for term in coding.terms]
    try:
        with np.errstate(all="ignore"):
            built = Formula(terms, _ordering="none").get_model_matrix(
                pd.DataFrame(index=range(len(table.rows))),
                {factor.name: _marked(value) for factor, value in zip(coding.factors, values, strict=True)},
                output="sparse" if is_sparse else "numpy",
                na_action="ignore",
            )
    except (TypeError, ValueError) as error:
        raise ValueError(f"the formula {coding.formula!r} of {argument} cannot be coded: {error}") from error
    coded = [
        term._replace(columns=[name.replace(_GUARD, "") for name in part.columns])
        for term, part in zip(coding.terms, built.model_spec.structure[coding.intercept :], strict=True)
    ]
    coding = coding._replace(terms=coded)
    matrix = built.__wrapped__[:, int(coding.intercept) :].astype(float, copy=False)
    _require_finite(matrix, coding.names, table)
    return coding, scipy.sparse.csr_array(matrix) if is_sparse else matrix


def _width(value: Data) -> int:
    if isinstance(value, Categories):
        return len(value.data.categories)
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])


def _marked(value: Data) -> Data:
    if not isinstance(value, Categories):
        return value
    levels = [_GUARD + level if str(level).startswith("__") else level for level in value.data.categories]
    data = value.data.rename_categories(levels)
    return C(data, value.contrasts, levels=levels, spans_intercept=value.spans_intercept)


def _require_finite(matrix: Data, names: list[str], table: Table) -> None:
    with np.errstate(all="ignore"):
        columns = np.flatnonzero(~np.isfinite(np.ravel(matrix.sum(axis=0))))
    for j in columns:
        column = matrix[:, [j]].toarray()[:, 0] if scipy.sparse.issparse(matrix) else matrix[:, j]
        if (bad := ~np.isfinite(column)).any():
            where = f"{table.describe(bad.argmax())} of {table.name}"
            raise ValueError(f"{names[j]} must be finite, but it is {column[bad.argmax()]} in {where}")


def outcome(left: list[Factor], table: Table, loss: Loss) -> tuple[Array, list[Level] | None]:
    """The y of a left side and, if that is categorical, the levels that 0, 1, 2… stand for."""
    columns = []
    for factor, value in (factors.learn(factor, table) for factor in left):
        if isinstance(value, Categories) and len(left) == 1:
            is_ordered = value.levels is not None or _is_ordered(table[factor.columns[0].name])
            _check_classes(factor.name, factor.levels or [], is_ordered, loss)
            return np.asarray(value.data.codes, float), factor.levels
        if type(value) is not np.ndarray or value.ndim != 1:
            raise ValueError(f"{factor.name}, on the left of a formula, must be one column of numbers")
        columns.append(value)
    y = np.column_stack(columns)
    _require_finite(y, [factor.name for factor in left], table)
    return y if len(left) > 1 else y[:, 0], None


def _is_ordered(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)


def _check_classes(name: str, levels: list[Level], is_ordered: bool, loss: Loss) -> None:
    if (family := family_of(loss)).has_classes:
        return
    is_count = family.support.is_discrete and family.support.limits[0] == 0
    # The last possible y may depend on a shape.
    p, last = loss.given(0.0) if is_count else None, len(levels) - 1
    if p is None or np.any(p.log_sf(last) > -np.inf) or np.any(p.log_sf(last - 1) == -np.inf):
        raise TypeError(
            f"{name} holds the {len(levels)} categories {listed(levels)}, but this loss is not one of "
            "so many classes or levels; convert it to numbers, or use another loss"
        )
    is_ordered |= all(isinstance(level, int | float) for level in levels) and bool(
        np.all(np.diff(levels) > 0)
    )
    if len(levels) > 2 and not is_ordered:
        raise TypeError(
            f"this loss needs the order of the categories of {name}: write C({name}, levels={levels}) with "
            "the lowest first"
        )
