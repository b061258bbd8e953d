"""Evaluate a factor on some rows. The first time, it learns its levels and what its transforms need."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS

from gibbs._base.arrays import Array
from gibbs._base.frames import Data
from gibbs._base.storage import State, to_plain

from .coding import Column, Factor, Level, listed
from .table import Table


class Categories(NamedTuple):
    """What ``C(...)`` gives in a formula. formulaic's own would code an unknown level as the reference."""

    data: Data
    contrasts: object = None
    levels: Iterable[Level] | None = None
    spans_intercept: bool = True


ALIAS = re.compile(r"\b_column(\d+)_\b")
_BUILTINS = (abs, bool, float, int, len, list, max, min, range, round, str)
NAMESPACE = {**TRANSFORMS, "C": Categories, **{function.__name__: function for function in _BUILTINS}}


def learn(factor: Factor, table: Table) -> tuple[Factor, Data]:
    """The fitted factor, and its values: `Categories` of a pandas Categorical, or one or more columns."""
    columns, is_column = [table[column.name] for column in factor.columns], ALIAS.fullmatch(factor.source)
    states: list[State] = []
    value = _run(factor, columns, states)
    factor = factor._replace(states=states)
    if not is_column:
        factor = factor._replace(
            columns=list(map(_with_categories, factor.columns, columns)),
            is_by_row=_is_by_row(factor, columns, _as_matrix(value)),
        )
    if isinstance(value, Categories):
        found = pd.Categorical(value.data).remove_unused_categories().categories
        factor = factor._replace(levels=_plain(found if value.levels is None else value.levels))
    elif isinstance(value, dict) and len(value) > 1:
        factor = factor._replace(spans_intercept=bool(np.allclose(sum(value.values()), 1, 0, 1e-12)))
    return factor, _coded(factor, value, table)


def apply(factor: Factor, table: Table) -> Data:
    """The values of a fitted factor for other rows."""
    if not factor.is_by_row:
        raise ValueError(
            f"{factor.name} depends on the other rows, so it would mean something else for new ones. Use "
            "center() or scale(), which remember the fitted rows, or add it to the data as a column"
        )
    columns = [
        table[name]
        if categories is None
        else pd.Series(_categorical(name, table[name], categories, table).set_categories(categories, ordered))
        for name, categories, ordered in factor.columns
    ]
    states = copy.deepcopy(factor.states or [])
    value = _run(factor, columns, states)
    if to_plain(states) != to_plain(factor.states):
        raise ValueError(f"this release of formulaic cannot read what {factor.name} learned; fit again")
    if factor.levels is not None and not isinstance(value, Categories):
        value = Categories(value)
    if factor.levels is None and isinstance(value, Categories):
        found = _plain(pd.Series(value.data).iloc[:3])
        raise TypeError(
            f"{factor.name} held numbers in the fit, but in {table.name} it holds {listed(found)}"
        )
    return _coded(factor, value, table)


def _run(factor: Factor, columns: list[pd.Series], states: list[State]) -> Data:
    calls = itertools.count()

    def remembering(transform: Callable[..., object]) -> Callable[..., object]:
        def call(x: Data, *args: object, **options: object) -> object:
            if not np.isfinite(x).all():  # it would spread to every row, and hide which one it came from
                return x
            if (j := next(calls)) == len(states):
                states.append({})
            return transform(x, *args, **options, _state=states[j])

        return call

    names = {
        k: remembering(v) if hasattr(v, "__is_stateful_transform__") else v for k, v in NAMESPACE.items()
    }
    # Integers overflow in silence, so they stay only where they may be levels.
    keeps_integers = factor.source.startswith(("C(", "hashed(")) or ALIAS.fullmatch(factor.source)
    for j, column in enumerate(columns):
        is_cast = column.dtype.kind in "iu" and not keeps_integers
        names[f"_column{j}_"] = column.astype(float) if is_cast else column
    try:
        with np.errstate(all="ignore"):  # the finished matrix is checked
            value = eval(factor.source, {"__builtins__": {}, **names})
    except Exception as error:
        cause = ALIAS.sub(lambda m: factor.columns[int(m[1])].name, str(error))
        hint = "; a power is written x ** 2" * ("^" in factor.source)
        raise ValueError(f"{factor.name} cannot be evaluated: {cause}{hint}") from error
    inner = value.data if isinstance(value, Categories) else value
    shape = np.shape(next(iter(inner.values()), ()) if isinstance(inner, dict) else inner)
    if not columns or shape[:1] != (len(columns[0]),):
        raise ValueError(f"{factor.name} must give a value for each row, from the columns of the data")
    if isinstance(value, Categories | dict | FactorValues) or len(shape) > 1:
        return value
    series = pd.Series(value)
    if series.dtype.kind in "mMc":
        raise TypeError(
            f"{factor.name} holds {series.dtype}, which is neither real numbers nor categories; convert it"
        )
    return Categories(series) if series.dtype.kind not in "biuf" else series.to_numpy()


def _with_categories(column: Column, values: pd.Series) -> Column:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return column
    return Column(column.name, _plain(values.cat.categories), bool(values.cat.ordered))


def _plain(levels: Iterable[object]) -> list[Level]:
    """Dates and the like go by their text."""
    found = (level.item() if isinstance(level, np.generic) else level for level in levels)
    return [level if type(level) in (str, int, float, bool) else str(level) for level in found]  # type: ignore[misc]


def _categorical(name: str, values: Data, levels: list[Level], table: Table) -> pd.Categorical:
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    places, found = {level: j for j, level in enumerate(levels)}, _plain(distinct)
    for code, level in enumerate(found):
        if level != level or level not in places:
            where = f"{table.describe(np.argmax(codes == code))} of {table.name}"
            if level != level:
                raise ValueError(f"{name} is missing in {where}")
            raise ValueError(
                f"{name} has a new level, {level!r}, in {where}; its levels are {listed(levels)}"
            )
    return pd.Categorical.from_codes(np.array([places[level] for level in found], int)[codes], levels)


def _coded(factor: Factor, value: Data, table: Table) -> Data:
    if factor.levels is not None:
        return value._replace(data=_categorical(factor.name, value.data, factor.levels, table))
    if factor.spans_intercept:
        return FactorValues(value, spans_intercept=True, drop_field=next(iter(value)))
    return value.astype(float) if type(value) is np.ndarray else value


def _as_matrix(value: Data) -> Array:
    if isinstance(value, dict):
        return np.column_stack(list(value.values()))
    return np.column_stack([np.asarray(value.data if isinstance(value, Categories) else value)])


def _is_by_row(factor: Factor, columns: list[pd.Series], whole: Array) -> bool:
    """Whether the rows at the ends of its range give the same values when each is alone."""
    is_real = whole.dtype.kind == "f"
    order = whole[:, 0] if is_real else pd.factorize(whole[:, 0])[0]
    for row in {int(np.argmin(order)), int(np.argmax(order)), len(whole) - 1}:
        alone = [column.iloc[row : row + 1].reset_index(drop=True) for column in columns]
        try:
            found = _as_matrix(_run(factor, alone, copy.deepcopy(factor.states or [])))[0]
        except ValueError:
            return False
        if found.shape != whole[row].shape:
            return False
        with np.errstate(all="ignore"):
            size = np.abs(whole[row]).max() if is_real else 0
            if not np.all(np.abs(found - whole[row]) <= 1e-9 * size if is_real else found == whole[row]):
                return False
    return True
