"""Tables and reports that read well in a terminal and in a notebook."""

from __future__ import annotations

import html
import math
import numbers
import textwrap
from collections.abc import Iterable, Sequence

_TEXT_WIDTH = 100


def number(value: float, digits: int = 4) -> str:
    """Format ``value`` to ``digits`` significant digits, with an exponent only if it is extreme."""
    if isinstance(value, numbers.Integral):
        return str(value)
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    magnitude = int(f"{value:.{digits - 1}e}".partition("e")[2])  # after rounding: 9.99996 is 10.00
    if not -4 <= magnitude < 9:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - magnitude, 0)}f}"


def probability(value: float) -> str:
    """Format a p-value: three decimals, or two digits and an exponent below 0.001."""
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 1e-3 else f"{value:.3f}"


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return number(value)  # type: ignore[arg-type]
    return str(value)


class Table:
    """Rows of cells under a header. Numbers go through `number`, and None is an empty cell.

    Columns are aligned to the right, except those whose index is in ``left``. With ``header=None`` the table
    is a plain list, such as one of names and values.
    """

    def __init__(
        self, header: Sequence[str] | None, rows: Iterable[Sequence[object]], *, left: Sequence[int] = (0,)
    ) -> None:
        self.header = None if header is None else list(header)
        self.rows = [[_cell(value) for value in row] for row in rows]
        self.left = frozenset(left)

    def text(self) -> str:
        """Return the table in aligned columns."""
        lines = self.rows if self.header is None else [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        if self.header is not None:
            lines.insert(1, ["-" * width for width in widths])
        return "\n".join(
            "  ".join(
                cell.ljust(width) if index in self.left else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        )

    def html(self) -> str:
        """Return the table as HTML, with every cell escaped."""
        head = "" if self.header is None else f"<thead>{self._html_row(self.header, 'th')}</thead>"
        body = "".join(self._html_row(row, "td") for row in self.rows)
        return f"<table>{head}<tbody>{body}</tbody></table>"

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        sides = ("left" if index in self.left else "right" for index in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"


class Report:
    """A title followed by paragraphs and tables. Empty parts are left out."""

    def __init__(self, title: str, *parts: str | Table | None) -> None:
        self.title = title
        self.parts = [part for part in parts if part]

    def __repr__(self) -> str:
        parts = (
            part.text()
            if isinstance(part, Table)
            else textwrap.fill(part, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
            for part in self.parts
        )
        return "\n\n".join([self.title, *parts])

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        parts = (
            part.html() if isinstance(part, Table) else f"<p>{html.escape(part)}</p>" for part in self.parts
        )
        return f"<div><p><strong>{html.escape(self.title)}</strong></p>{''.join(parts)}</div>"
