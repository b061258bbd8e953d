"""What every result can do: print, render in a notebook, convert, plot and pickle."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from gibbs._base.optional import require
from gibbs._base.storage import Pickled, State
from gibbs._stats.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure
    from pandas import DataFrame

Canvas: TypeAlias = "Figure | SubFigure"
SIGNIFICANCE = 0.05  # where the printed sentences draw the line


def optional(module: str, needed_by: str) -> ModuleType:
    require(needed_by, module.partition(".")[0])
    return importlib.import_module(module)


class Result(Pickled):
    """A subclass gives its report, its main table, its other values, its picture and its arguments."""

    _figure_size = (7.0, 4.0)

    def _report(self) -> Report:
        raise NotImplementedError

    def _table(self) -> Sequence[Mapping[str, object]]:
        """Return the rows of the main table, whose first column names the row."""
        raise NotImplementedError

    def _values(self) -> State:
        return {}

    def _draw(self, figure: Canvas) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._report())

    def _repr_html_(self) -> str | None:
        return self._report()._repr_html_()

    def to_dict(self) -> State:
        """Return the result as plain Python values. ``"table"`` holds the main table, a dict for each row."""
        return {**self._values(), "table": self._table()}

    def to_frame(self) -> DataFrame:
        """Return the main table as a pandas DataFrame."""
        frame = optional("pandas", "to_frame()").DataFrame(self._table())
        return frame.set_index(frame.columns[0])

    def plot(self, figure: Figure | SubFigure | None = None) -> Figure | SubFigure:
        """Draw the result with matplotlib, and return the figure.

        Parameters
        ----------
        figure : Figure or SubFigure, optional
            An empty figure to draw in. By default a new one is made.
        """
        if figure is None:
            pyplot = optional("matplotlib.pyplot", "plot()")
            figure = pyplot.figure(figsize=self._figure_size, layout="constrained")
        elif not hasattr(figure, "subplots"):
            raise TypeError(f"figure must be a matplotlib Figure or SubFigure, not {type(figure).__name__}")
        self._draw(figure)
        return figure
