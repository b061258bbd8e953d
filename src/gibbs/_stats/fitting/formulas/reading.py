"""From the formulas, frames and missing values among a fit's arguments to plain arrays."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import keyword
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import scipy.sparse

from gibbs._base.arrays import Array
from gibbs._base.frames import Data, as_frame, column_names, describe_column, is_table, types_of
from gibbs._base.labels import Axis, Labels
from gibbs._model.censored import Censored
from gibbs._model.loss import family_of, with_shape
from gibbs._stats.fitting.arguments.inputs import as_array, is_scale_by_row, shapes_by_row
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.objective.outcomes import outcome_of
from gibbs._stats.fitting.objective.rows import Block
from gibbs._stats.predictions import label_rows

from .coding import Coding, Factor, columns_read, require_formulaic
from .origin import Origin

if TYPE_CHECKING:
    from pandas import Index

    from .table import Table

_NEEDS_DATA = "a formula reads its columns from a frame: pass it as data="


class _Formulas(NamedTuple):
    table: Table
    left: list[Factor]
    codings: dict[str, Coding]

    @property
    def columns(self) -> list[str]:
        return columns_read([*self.left, *(f for coding in self.codings.values() for f in coding.factors)])


def read(
    options: Options, arguments: dict[str, Data], data: Data, missing: str, intercept: bool
) -> tuple[Options, dict[str, Data], Origin]:
    """``arguments`` go by the names of `estimate_arrays`. Arrays and frames of numbers pass untouched."""
    if not isinstance(missing, str) or missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop"; got {missing!r}')
    texts = {name: text for name, text in arguments.items() if name.endswith("X") and isinstance(text, str)}
    arrays = {name: a for name, a in arguments.items() if name not in texts and a is not None}
    for name in arrays:
        if name.endswith("X"):
            _suggest_formula(name, arrays[name])
    if data is None and texts and is_table(arguments["X"]):
        data = arguments["X"]
    if (data is None) == bool(texts):
        raise TypeError(
            _NEEDS_DATA if texts else 'only a formula reads data=, as in fit(loss, "y ~ a + b", data=df)'
        )
    formulas = _parse(texts, data, intercept) if texts else None
    if ("y" in arrays) == bool(formulas and formulas.left):
        raise TypeError(
            "y is given twice: leave out either it or the formula's left side"
            if "y" in arrays
            else "fit needs y, or a formula with a left side"
        )
    if not formulas and missing == "raise":
        return options, arguments, Origin()

    labels = label_rows(**{"y": None} | arrays, scale=options.scale)
    names = {name: column_names(a) for name, a in arrays.items() if name == "y" or name.endswith("X")}
    arrays = {name: _as_rows(name, values) for name, values in arrays.items()}
    if formulas:
        labels, n, whose = labels.joined(formulas.table.labels), formulas.table.n_rows, "data"
    else:
        n, whose = (*arrays["y"].shape, 1)[0], "y"
    for name, values in arrays.items():
        if values.shape and values.shape[0] != n:
            raise ValueError(f"{name} has {values.shape[0]} rows, but {whose} has {n}")
    options = dataclasses.replace(options, labels=names, row_order=labels)
    if missing == "drop":
        options, arrays = _drop(options, arrays, formulas, n)
    origin = Origin(dropped=np.flatnonzero([] if options.kept is None else ~options.kept), data=data)
    return _code(options, arrays, formulas, origin) if formulas else (options, arguments | arrays, origin)


@contextlib.contextmanager
def numbering_rows(options: Options) -> Iterator[None]:
    """An error about a row gives its number among all the rows, the dropped ones too."""
    try:
        yield
    except ValueError as error:
        if options.kept is not None:
            rows = np.flatnonzero(options.kept)

            def original(found: re.Match[str]) -> str:
                return str(rows[int(found[0])]) if int(found[0]) < len(rows) else found[0]

            error.args = (re.sub(r"(?<=\brow )\d+", original, str(error)),)
        raise


def more_columns(text: str, data: Data, options: Options, origin: Origin, block: Block) -> Array:
    """The matrix of another formula, on the rows of a fit."""
    if data is None:
        raise TypeError(_NEEDS_DATA)
    own = origin.codings.get("X")
    intercept = own.intercept if own else options.intercept or family_of(options.loss).bins is not None
    formulas = _parse({"X": text}, data, intercept, options.labels.get("y"))
    from . import matrices

    table, y = formulas.table, outcome_of(block)
    options.row_order.joined(table.labels)
    if options.kept is not None and len(options.kept) == table.n_rows:
        table.rows = table.rows[options.kept]
    if len(table.rows) != len(block):
        raise ValueError(f"data has {table.n_rows} rows, but the fit has {len(block)}")
    if formulas.codings["X"].intercept != intercept:
        raise ValueError("big_X must keep the intercept of the fit")
    spread = _without_weightless(table, block.weights)
    table.refuse_missing(formulas.columns, "; fit again to the rows that have all the columns")
    if formulas.left:
        found = matrices.outcome(formulas.left, table, options.loss)[0]
        if isinstance(y, Censored) or not np.array_equal(found, block.cleaned().y):
            raise ValueError("the left side of big_X is not the y of the fit")
    return matrices.learn("X", formulas.codings["X"], table)[1][spread]


def _suggest_formula(name: str, values: Data) -> None:
    if (frame := as_frame(values)) is None:
        return
    import narwhals as nw

    types = types_of(frame)
    for column, dtype in types.items():
        if dtype in (nw.Categorical, nw.Enum, nw.String):
            texts = [str(own or "x") if own != 0 else "0" for own in types]
            terms = [t if t.isidentifier() and not keyword.iskeyword(t) else f"`{t}`" for t in texts]
            formula = '"~ ' + (" + ".join(terms) if len(terms) <= 20 else ".") + '"'
            call = {"X": f"{formula}, y", "scale_X": f"…, scale_X={formula}"}.get(
                name, f'…, shape_X={{"{name.removesuffix("_X")}": {formula}}}'
            )
            kind = "text. Convert it if it holds numbers" if dtype == nw.String else "categorical"
            raise TypeError(
                f"{describe_column(name, column)} is {kind}; for dummies, "
                f"write gibbs.fit(loss, {call}, data=df)"
            )


def _parse(
    texts: dict[str, str], data: Data, intercept: bool, outcomes: list[str] | None = None
) -> _Formulas:
    require_formulaic()
    from .parsing import parse
    from .table import Table

    table, codings = Table("data", data), {}
    left: list[Factor] = []
    for name, text in texts.items():
        own, coding = parse(name, text, table, [*columns_read(left), *(outcomes or ())])
        if name == "X":
            left, coding = own, coding._replace(intercept=coding.intercept and bool(intercept))
        elif own or not coding.intercept:
            raise ValueError(
                f'{name} takes a formula with an intercept and no left side, as "~ a"; got {text!r}'
            )
        codings[name] = coding
    return _Formulas(table, left, codings)


def _as_rows(name: str, values: Data) -> Data:
    if isinstance(values, Censored):
        return values
    return scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else as_array(name, values)


def _is_missing(values: Data) -> Array:
    if isinstance(values, Censored):
        return _is_missing(values.low) | _is_missing(values.high)
    if scipy.sparse.issparse(values):
        return np.isnan(abs(values).sum(axis=1))
    return np.isnan(values).any(axis=tuple(range(1, values.ndim)))


def _drop(
    options: Options, arrays: dict[str, Data], formulas: _Formulas | None, n: int
) -> tuple[Options, dict[str, Data]]:
    outputs = len(formulas.left) if formulas else 0
    shape = arrays["y"].shape if not outputs else (n, outputs) if outputs > 1 else (n,)
    shapes = shapes_by_row(options.loss, shape)
    scale = {"scale": as_array("scale", options.scale)} if is_scale_by_row(options, shape) else {}
    missing = {name: _is_missing(a) for name, a in (arrays | shapes | scale).items() if a.shape}
    if formulas:
        missing |= {f"column {name!r}": formulas.table.missing(name) for name in formulas.columns}
    kept = ~functools.reduce(np.logical_or, missing.values(), np.zeros(n, bool))
    if kept.all():
        return options, arrays
    if not kept.any():
        worst = max(missing, key=lambda name: missing[name].sum())
        raise ValueError(
            f"every row has a missing value: {worst} is missing in {missing[worst].sum()} of {n}"
        )
    rows = np.flatnonzero(kept)
    if formulas:
        formulas.table.rows = rows
    indices = ((a, cast("Index", a.labels)) for a in options.row_order if a.place == 0)
    shorter = (
        a._replace(labels=index[rows]) for a, index in indices if index is not None and len(index) == n
    )
    options = dataclasses.replace(
        options,
        loss=with_shape(options.loss, **{name: values[rows] for name, values in shapes.items()}),
        scale=scale["scale"][rows] if scale else options.scale,
        # A later argument may hold all the rows, or only those that were kept.
        row_order=Labels((*options.row_order, *shorter)),
        kept=kept,
    )
    return options, {
        name: Censored(a.low[rows], a.high[rows]) if isinstance(a, Censored) else a[rows] if a.shape else a
        for name, a in arrays.items()
    }


def _without_weightless(table: Table, weights: Array | None) -> Array | slice:
    """Rows of weight 0 may hold anything, so they are not read. Returns the rows that stand in for all."""
    if weights is None or weights.ndim != 1 or weights.all() or not weights.any():
        return slice(None)
    table.rows = table.rows[weights != 0]
    return np.maximum(np.cumsum(weights != 0) - 1, 0)


def _refuse_missing_ends(y: Censored, labels: Labels, weights: Array | None) -> None:
    for end, values in ("low", y.low), ("high", y.high):
        if (missing := _is_missing(values) & (weights is None or np.ravel(weights) != 0)).any():
            names = [a.labels for a in labels if a.argument == f"y's {end}" and isinstance(a.labels, list)]
            whose = describe_column(f"y.{end}", names[0][0] if names and values.ndim == 1 else None)
            raise ValueError(
                f"{whose} is missing in row {missing.argmax()}; an open end is infinite. Fill it in, or pass "
                'missing="drop"'
            )


def _code(
    options: Options, arrays: dict[str, Data], formulas: _Formulas, origin: Origin
) -> tuple[Options, dict[str, Data], Origin]:
    from . import matrices

    table, family, names, labels = (
        formulas.table,
        family_of(options.loss),
        dict(options.labels),
        options.row_order,
    )
    if not table.n_rows:
        raise ValueError("too few rows: data has none")
    spread, codings, classes = _without_weightless(table, arrays.get("weights")), {}, None
    table.refuse_missing(formulas.columns, '; fill it in, or pass missing="drop"')
    if isinstance(y := arrays.get("y"), Censored):
        _refuse_missing_ends(y, labels, arrays.get("weights"))
    if formulas.left:
        y, classes = matrices.outcome(formulas.left, table, options.loss)
        arrays["y"], names["y"] = y[spread], [factor.name for factor in formulas.left]
        labels = labels.joined([Axis("y", None, names["y"])])
        if classes and family.has_classes:
            names["y"] = list(map(str, classes))
    for name, coding in formulas.codings.items():
        codings[name], matrix = matrices.learn(name, coding, table)
        arrays[name], names[name] = matrix[spread], codings[name].names
    intercept = options.intercept and ("X" not in codings or codings["X"].intercept)
    options = dataclasses.replace(options, labels=names, row_order=labels, intercept=intercept)
    return options, arrays, dataclasses.replace(origin, codings=codings, classes=classes)
