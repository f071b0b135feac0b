"""From a table to X and y. X is built a block of rows at a time, so dummies never exist whole."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anyols._formula.evaluation import Categories, Evaluator, Numbers
from anyols._formula.levels import Coding, Numbered, Seen
from anyols._formula.parsing import Expression, Parsed, codings
from anyols._formula.table import Columns, as_numbers
from anyols._inputs.host import LazyMatrix, from_columns
from anyols._inputs.problem import check_columns


class Survey(NamedTuple):
    """What a design depends on in some rows: the names of numeric factors, and the levels of others."""

    factors: dict[Expression, tuple[str, ...] | Seen]
    rows: int

    def joined(self, other: "Survey") -> "Survey":
        if not (self.rows and other.rows):
            return self if self.rows else other
        factors = {}
        for expression, mine in self.factors.items():
            theirs = other.factors[expression]
            if isinstance(mine, Seen) and isinstance(theirs, Seen):
                mine = mine.joined(theirs, expression.text)
            elif mine != theirs:
                raise TypeError(
                    f"{expression.text} is numeric in some chunks and not in others. Give it one type."
                )
            factors[expression] = mine
        return Survey(factors, self.rows + other.rows)


class Values:
    """The factors of a formula on one table. `others` are the weights and labels that go with its rows."""

    def __init__(self, parsed: Parsed, evaluator: Evaluator, table: Columns, outcomes: bool) -> None:
        self.length, self.factors = table.length, dict[Expression, Numbers | Numbered]()
        for expression in parsed.regressors:
            value = evaluator.evaluate(expression, table)
            self.factors[expression] = (
                value if isinstance(value, Numbers) else Numbered.of(value, expression.text)
            )
        self.outcomes: dict[str, np.ndarray] = {}
        for expression in parsed.outcomes * outcomes:
            value = evaluator.evaluate(expression, table)
            if isinstance(value, Categories) and value.logical:
                value = Numbers({expression.text: np.asarray(as_numbers(value.values))})
            if not isinstance(value, Numbers):
                raise TypeError(f"The outcome {expression.text} is not numeric. Convert it to numbers.")
            self.outcomes |= value.columns
        self.absent: list[np.ndarray] = []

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
            for flaw in (
                [value.ids < 0] if isinstance(value, Numbered) else map(np.isnan, value.columns.values())
            ):
                missing |= flaw
        return ~functools.reduce(np.logical_or, self.absent, missing)

    def survey(self) -> Survey:
        factors: dict[Expression, Any] = {
            expression: tuple(value.columns)
            if isinstance(value, Numbers)
            else Seen(frozenset(value.present(self.used)), value.factor).checked(expression.text)
            for expression, value in self.factors.items()
        }
        levelled = any(isinstance(value, Numbered) for value in self.factors.values())
        return Survey(factors, int(self.used.sum()) if levelled else self.length)

    def y(self) -> Any:
        columns = list(self.outcomes.values())
        return columns[0] if len(columns) == 1 else from_columns(columns)


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The columns of X, settled once for every table."""

    names: tuple[str, ...]
    products: Sequence[Sequence[tuple[Expression, np.ndarray | None]]]
    """The factors of each block of columns, with the coding of those that have levels."""
    codings: dict[Expression, Coding]

    @classmethod
    def of(cls, parsed: Parsed, survey: Survey) -> "Design":
        seen = {factor: value for factor, value in survey.factors.items() if isinstance(value, Seen)}
        if seen and not survey.rows:
            raise ValueError(
                "No rows are left to fit: every row of data has a missing value or a weight of zero."
            )
        coded = {factor: Coding.of(value, factor.text) for factor, value in seen.items()}
        spanning = frozenset(factor for factor, coding in coded.items() if coding.spans_intercept)
        columns: Any = functools.cache(
            lambda f, reduced: coded[f].columns(reduced) if f in coded else (survey.factors[f], None)
        )
        layout = codings(parsed, spanning)
        check_columns(
            sum(math.prod(len(columns(*part)[0]) for part in term) for term in layout), "The formula"
        )
        # As in R, the first factor of an interaction varies fastest.
        labels = (itertools.product(*(columns(*part)[0] for part in reversed(term))) for term in layout)
        names = tuple(":".join(reversed(label)) for label in itertools.chain.from_iterable(labels))
        return cls(names, [[(part[0], columns(*part)[1]) for part in term] for term in layout], coded)

    def matrix(self, values: Values) -> Any:
        sources: dict[Expression, Any] = {}
        for factor, value in values.factors.items():
            value = self._as_in_fit(factor, value)
            if (
                factor in self.codings
                and isinstance(value, Numbers)
                and np.isnan(*value.columns.values()).all()
            ):
                sources[factor] = np.full(values.length, -1)  # a column of nulls has no type
            elif (factor in self.codings) != isinstance(value, Numbered):
                kinds = ("numbers", "labels")[:: -1 if factor in self.codings else 1]
                raise TypeError(
                    f"{factor.text} held {kinds[0]} in the fit, but holds {kinds[1]} here. Convert it."
                )
            elif isinstance(value, Numbered):
                sources[factor] = self.codings[factor].positions(value, values.used)
            else:
                sources[factor] = list(value.columns.values())
        if not self.names:
            return np.empty((values.length, 0))
        if not self.codings and all(len(term) == 1 for term in self.products):
            return from_columns([column for term in self.products for column in sources[term[0][0]]])
        stored = tuple(dtype for term in self.products for dtype in _precisions(term, sources))
        read = functools.partial(self._read, sources, values.length)
        return LazyMatrix(read, (values.length, len(self.names)), np.dtype(float), stored)

    def _as_in_fit(self, factor: Expression, value: Numbers | Numbered) -> Numbers | Numbered:
        """Booleans may stand for 0 and 1, and the other way round."""
        coding = self.codings.get(factor)
        if isinstance(value, Numbers) and coding is not None and coding.logical:
            return Numbered.of(Categories(*value.columns.values()), factor.text)  # type: ignore[arg-type]
        if isinstance(value, Numbered) and coding is None and value.factor.logical:
            return Numbers({factor.text: np.array([*value.distinct, np.nan], float)[value.ids]})
        return value

    def _read(self, sources: dict[Expression, Any], length: int, rows: Any) -> np.ndarray:
        shape = (len(range(length)[rows]),) if isinstance(rows, slice) else rows.shape
        out, first = np.empty((len(self.names), *shape)), 0
        for term in self.products:
            blocks = [
                np.array([column[rows] for column in sources[factor]], float)
                if coding is None
                else coding[:, sources[factor][rows]]
                for factor, coding in term
            ]
            block = functools.reduce(lambda a, b: (b[:, None] * a).reshape(len(a) * len(b), *shape), blocks)
            out[first : first + len(block)] = block
            first += len(block)
        return out.T


def _precisions(
    term: Sequence[tuple[Expression, np.ndarray | None]], sources: dict[Expression, Any]
) -> list[Any]:
    """The narrowest type behind each column of a product."""
    count = math.prod(len(sources[factor] if coding is None else coding) for factor, coding in term)
    types = [column.dtype for factor, coding in term if coding is None for column in sources[factor]]
    return [
        min((t for t in types if t.kind == "f"), key=lambda t: t.itemsize, default=np.dtype(float))
    ] * count
