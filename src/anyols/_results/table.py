"""Tables as text and as HTML."""

import html
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Section(NamedTuple):
    """A grid whose first row and first column are headings, with lines of text above and below."""

    title: str
    grid: Sequence[Sequence[str]]
    notes: Sequence[str]


class Table(str):
    """The text of a table. Notebooks show it as HTML."""

    sections: Sequence[Section]

    def __new__(cls, sections: Sequence[Section]) -> "Table":
        table = super().__new__(cls, "\n\n".join(map(_as_text, sections)))
        table.sections = sections
        return table

    def __getnewargs__(self) -> tuple[Sequence[Section]]:  # type: ignore[override]
        return (self.sections,)

    def __repr__(self) -> str:
        return str(self)

    def to_html(self) -> str:
        """The table as an HTML fragment."""
        return "\n".join(map(_as_html, self.sections))

    _repr_html_ = to_html


def number(value: float, digits: int = 5) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def _as_text(section: Section) -> str:
    grid = [[_printable(cell) for cell in row] for row in section.grid]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    lines = []
    for row in grid:
        gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, row, strict=True)]
        cells = [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
        lines.append("  ".join(cells).rstrip())
    if lines:
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        lines = [lines[0], rule, *lines[1:], rule]
    return "\n".join([_printable(section.title), *lines, *map(_printable, section.notes)])


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _as_html(section: Section) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        first = f'<th style="text-align:left">{html.escape(cells[0])}</th>'
        rest = (f'<{tag} style="text-align:right">{html.escape(cell)}</{tag}>' for cell in cells[1:])
        return f"<tr>{first}{''.join(rest)}</tr>"

    parts = [f"<p><strong>{html.escape(section.title)}</strong></p>"]
    if section.grid:
        body = "".join(row(cells, "td") for cells in section.grid[1:])
        parts.append(f"<table><thead>{row(section.grid[0], 'th')}</thead><tbody>{body}</tbody></table>")
    if section.notes:
        parts.append(f"<p>{'<br>'.join(map(html.escape, section.notes))}</p>")
    # These classes keep notebooks from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
