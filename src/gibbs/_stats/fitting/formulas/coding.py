"""How a formula makes a matrix of a frame. The field names are part of the pickle format.

It is all text and numbers, so a pickle holds nothing of formulaic's, and opening one evaluates nothing.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from gibbs._base.optional import require
from gibbs._base.storage import State

Level: TypeAlias = str | int | float


class Column(NamedTuple):
    name: str
    # Of a categorical column in an expression, which may read their order or their codes.
    categories: list[Level] | None = None
    ordered: bool = False


class Factor(NamedTuple):
    """A column or a Python expression. Terms are products of these."""

    name: str
    source: str  # in which columns[j] is called `_column{j}_`
    columns: list[Column]
    levels: list[Level] | None = None
    # What each call of a transform has learned, such as a spline's knots. None until it is fitted.
    states: list[State] | None = None
    spans_intercept: bool = False  # a basis that sums to 1
    is_by_row: bool = True  # unlike x - x.mean()


class Term(NamedTuple):
    name: str
    factors: list[int]
    columns: list[str]  # of the matrix


class Coding(NamedTuple):
    formula: str
    intercept: bool
    factors: list[Factor]
    terms: list[Term]

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.columns]

    @classmethod
    def from_state(cls, state: State) -> Coding:
        factors = [Factor(**f | {"columns": [Column(**c) for c in f["columns"]]}) for f in state["factors"]]
        return cls(state["formula"], state["intercept"], factors, [Term(**term) for term in state["terms"]])


def columns_read(factors: list[Factor]) -> list[str]:
    return list(dict.fromkeys(column.name for factor in factors for column in factor.columns))


def listed(values: list[str] | list[Level]) -> str:
    return ", ".join(map(repr, values[:12])) + f" and {len(values) - 12} more" * (len(values) > 12)


def require_formulaic() -> None:
    require("a formula", "formulaic")
