"""The factors of a formula on one table, and which of its rows are in use."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from anyols._formula.arithmetic import as_float
from anyols._formula.evaluation import Evaluator, Numbers
from anyols._formula.expression import Expression
from anyols._formula.functions import Categories
from anyols._formula.levels import Numbered
from anyols._formula.parsing import Parsed
from anyols._formula.table import Columns, as_numbers
from anyols._formula.text import refuse_column_of_numbers_as_text
from anyols._inputs import from_columns


class Values:
    def __init__(self, parsed: Parsed, evaluator: Evaluator, table: Columns, outcomes: bool) -> None:
        self.length, self.factors = table.length, dict[Expression, Numbers | Numbered]()
        for expression in parsed.regressors:
            value = evaluator.evaluate(expression, table)
            numbered = value if isinstance(value, Numbers) else Numbered.of(value, expression.text)
            self.factors[expression] = numbered
        self._widen(parsed, evaluator)
        self.outcomes: dict[str, np.ndarray] = {}
        for expression in parsed.outcomes * outcomes:
            value = evaluator.evaluate(expression, table)
            if isinstance(value, Categories) and value.logical:
                value = Numbers({expression.text: np.asarray(as_numbers(value.values))})
            if not isinstance(value, Numbers):
                if not value.declared:
                    refuse_column_of_numbers_as_text(value.values, expression.text)
                raise TypeError(f"The outcome {expression.text} is not numeric. Convert it to numbers.")
            self.outcomes |= value.columns
        self.absent: list[np.ndarray] = []

    def _widen(self, parsed: Parsed, evaluator: Evaluator) -> None:
        """Take a narrow column as exact if other regressors are computed from it.

        The solver allows for the rounding of float32, and would find year² collinear with a year that is
        uncertain in its seventh digit. But that square is of the year as stored.
        """
        numeric = {factor: value for factor, value in self.factors.items() if isinstance(value, Numbers)}
        sources = {name for f in numeric if not f.lookup for name in evaluator.columns[f].values()}
        for term in parsed.terms:
            if len(multiplied := [factor.text for factor in term if factor in numeric]) > 1:
                sources.update(multiplied)
        for factor, value in numeric.items():
            if factor.text in sources or not factor.lookup:
                self.factors[factor] = Numbers({n: as_float(c, "f") for n, c in value.columns.items()})

    def require(self, column: Any, nonzero: bool = False) -> None:
        """Rows are not in use where `column` is missing, or is zero when it should not be."""
        if np.shape(column) == (self.length,):  # any other shape is reported later
            self.absent.append(np.asarray(pd.isna(column)) | (nonzero and as_numbers(column) == 0))

    @functools.cached_property
    def used(self) -> np.ndarray:
        missing = np.zeros(self.length, bool)
        if self.outcomes:
            missing |= functools.reduce(np.logical_and, map(np.isnan, self.outcomes.values()))
        for value in self.factors.values():
            flaws = [value.ids < 0] if isinstance(value, Numbered) else map(np.isnan, value.columns.values())
            for flaw in flaws:
                missing |= flaw
        return ~functools.reduce(np.logical_or, self.absent, missing)

    def y(self) -> Any:
        columns = list(self.outcomes.values())
        return columns[0] if len(columns) == 1 else from_columns(columns)

    def refuse_vanished_powers(self, parsed: Parsed) -> None:
        """A factor, like a column of 0 and 1, is its own square. Other numbers are not."""
        for factor, written, meant in parsed.repeats:
            value = self.factors.get(factor)
            columns = value.columns.values() if isinstance(value, Numbers) else ()
            if not all(((column == 0) | (column == 1) | np.isnan(column)).all() for column in columns):
                raise ValueError(
                    f"In {written}, the power of {factor.text} would vanish: a formula crosses terms, and a "
                    f"term crossed with itself is unchanged. For the power, write {meant}."
                )
