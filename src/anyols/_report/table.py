"""Tables as text, HTML and LaTeX."""

import html
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Section(NamedTuple):
    """A grid whose first row and first column are headings, with lines of text above and below."""

    title: str
    grid: Sequence[Sequence[str]]
    notes: Sequence[str]
    footer: int | None = None
    """The row of the grid above which there is a second rule."""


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

    def to_latex(self) -> str:
        """The table as `tabular` environments, which need the booktabs package."""
        return "\n\n".join(map(_as_latex, self.sections))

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
        footer = section.footer or len(lines)
        lines = [lines[0], rule, *lines[1:footer], *[rule] * bool(section.footer), *lines[footer:], rule]
    return "\n".join([*filter(None, [_printable(section.title)]), *lines, *map(_printable, section.notes)])


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _as_html(section: Section) -> str:
    def row(cells: Sequence[str], tag: str, ruled: bool = False) -> str:
        first = f'<th style="text-align:left">{html.escape(cells[0])}</th>'
        style = "text-align:right;padding-left:1em"
        rest = (f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells[1:])
        return ('<tr style="border-top:1px solid">' if ruled else "<tr>") + f"{first}{''.join(rest)}</tr>"

    parts = [f"<p><strong>{html.escape(section.title)}</strong></p>"] * bool(section.title)
    if section.grid:
        body = "".join(row(cells, "td", i == section.footer) for i, cells in enumerate(section.grid) if i)
        parts.append(f"<table><thead>{row(section.grid[0], 'th')}</thead><tbody>{body}</tbody></table>")
    if section.notes:
        parts.append(f"<p>{'<br>'.join(map(html.escape, section.notes))}</p>")
    # These classes keep notebooks from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, it would be read as an option of the line break
}


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(c, c) for c in _printable(text))
    return re.sub(r"^(?=\*)|(?<=-)(?=-)", "{}", escaped)  # so would a star, and two hyphens make a dash


def _latex_figure(text: str) -> str:
    """A number gets a true minus sign and raised stars."""
    if found := re.fullmatch(r"(-?)([\d.]+(?:e[+-]\d+)?)(\**)", text):
        sign, digits, stars = found.groups()
        return "$-$" * len(sign) + digits + f"$^{{{stars}}}$" * bool(stars)
    return _latex(text)


def _as_latex(section: Section) -> str:
    width = len(section.grid[0]) if section.grid else 1
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}"]
    lines += [rf"\multicolumn{{{width}}}{{l}}{{{_latex(section.title)}}} \\"] * bool(section.title)
    lines.append(r"\toprule")
    for i, (label, *cells) in enumerate(section.grid):
        lines += [r"\midrule"] * (i in (1, section.footer))
        lines.append(" & ".join([_latex(label), *map(_latex_figure if i else _latex, cells)]) + r" \\")
    lines.append(r"\bottomrule")
    lines += [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_latex(note)}}} \\" for note in section.notes]
    return "\n".join([*lines, r"\end{tabular}"])
