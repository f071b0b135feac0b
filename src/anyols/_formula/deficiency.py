"""Why a design has lost a column, where the formula knows more than the name of that column can say."""

import itertools
import math

import numpy as np

from anyols._formula.design import Design
from anyols._formula.expression import Product, product_text
from anyols._formula.survey import Cell, Survey
from anyols._status import RankWarning, warn

_MOST_CELLS = 5


def warn_of_empty_cells(design: Design, survey: Survey) -> bool:
    """Whether any cell is empty. The fit names one that has a column, but one at a baseline has none."""
    any_empty = False
    for term, filled in survey.cells.items():
        codings = [design.codings[factor] for factor in term]
        count = math.prod(len(coding.levels) for coding in codings) - len(filled)
        if not count or any(coding.is_custom for coding in codings):
            continue
        any_empty = True
        empty = (cell for cell in itertools.product(*(c.levels for c in codings)) if cell not in filled)
        unnamed = (cell for cell in empty if not _has_own_column(design, term, cell))
        if cells := list(itertools.islice(unnamed, _MOST_CELLS)):
            listed = ", ".join(":".join(map(lambda c, v: c.label(v), codings, cell)) for cell in cells)
            warn(
                f"{product_text(term)} has {'an empty cell' if count == 1 else f'{count:,} empty cells'}: no "
                f"rows in use have {listed}{' and others' * (count > len(cells))}. Nothing can be estimated "
                "there, and the column that is dropped has another cell's name. Merge levels, or leave out "
                "the interaction.",
                RankWarning,
            )
            break
    return any_empty


def _has_own_column(design: Design, term: Product, cell: Cell) -> bool:
    levels = {f: design.codings[f].places[v] for f, v in zip(term, cell, strict=True)}
    for block in design.products:
        coded = {factor: matrix[:, :-1] for factor, matrix in block if matrix is not None}
        rows = (matrix[matrix[:, levels[factor]] != 0] for factor, matrix in coded.items())
        if coded.keys() == levels.keys() and all(1 in np.count_nonzero(own, axis=1) for own in rows):
            return True
    return False


def warn_of_unused_baselines(design: Design, aliased: np.ndarray) -> None:
    """A factor has all its levels where a margin seemed needed, and yet the fit has dropped the last."""
    for factor, term, last in design.unused_baselines:
        if aliased[last]:
            margin = product_text(tuple(other for other in term if other != factor))
            warn(
                f"The baseline or contrasts of {factor.text} are not used in {product_text(term)}, and the "
                f"last level is dropped instead. To use them, add {margin} to the formula as a term.",
                RankWarning,
            )
