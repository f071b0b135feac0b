"""From a table to X and y. X is built a block of rows at a time, so dummies never exist whole."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._formula.evaluation import Numbers
from anyols._formula.expression import Expression, Product
from anyols._formula.functions import Categories
from anyols._formula.levels import Coding, Numbered, Seen
from anyols._formula.margins import layout
from anyols._formula.parsing import Parsed
from anyols._formula.survey import Survey
from anyols._formula.terms import check_size
from anyols._formula.text import warn_of_two_spellings
from anyols._formula.values import Values
from anyols._inputs import LazyMatrix, from_columns

Block = Sequence[tuple[Expression, np.ndarray | None]]
"""The factors of some columns, with the coding of those that have levels."""


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The columns of X, settled once for every table."""

    names: tuple[str, ...]
    products: Sequence[Block]
    codings: dict[Expression, Coding]
    numeric: dict[Expression, tuple[str, ...]]
    """The names of the columns of the other factors."""
    unused_baselines: Sequence[tuple[Expression, Product, int]]
    """A factor whose baseline or contrasts go unused in an interaction, that term, and its last column."""

    @classmethod
    def of(cls, parsed: Parsed, survey: Survey, values: Values | None = None) -> "Design":
        """`values` are those of all the rows, where they are in memory."""
        seen = {factor: value for factor, value in survey.factors.items() if isinstance(value, Seen)}
        numeric = {factor: names for factor, names in survey.factors.items() if not isinstance(names, Seen)}
        if seen and not survey.rows:
            raise ValueError(
                "No rows are left to fit: every row of data has a missing value or a weight of zero."
            )
        coded = {}
        for factor, value in seen.items():
            value.check(factor.text, values.factors[factor] if values else None)  # type: ignore[arg-type]
            coded[factor] = Coding.of(value, survey.labels[factor], factor.text)
            warn_of_two_spellings(coded[factor].levels, factor.text)
        spanning = frozenset(factor for factor, coding in coded.items() if coding.spans_intercept)
        plain = {factor for factor, coding in coded.items() if not coding.is_custom}
        columns: Any = functools.cache(
            lambda f, reduced: coded[f].columns(reduced) if f in coded else (numeric[f], None)
        )
        blocks, count, unused = layout(parsed, spanning, survey.absorbed(parsed)), 0, []
        for block in blocks:
            # A bound that needs no coding matrices, which are large for large factors.
            check_size(math.prod(len(coded[f].levels) - 1 for f, _ in block if f in plain))
            count += math.prod(len(columns(*part)[0]) for part in block)
            check_size(count)
            term = tuple(part.factor for part in block)
            full = (f for f, reduced in block if f in spanning and not reduced and len(term) > 1)
            unused += [(f, term, count - 1) for f in full if seen[f].factor.has_chosen_coding]
        # As in R, the first factor of an interaction varies fastest.
        labels = (itertools.product(*(columns(*part)[0] for part in reversed(block))) for block in blocks)
        names = tuple(":".join(reversed(label)) for label in itertools.chain.from_iterable(labels))
        products = [[(part.factor, columns(*part)[1]) for part in block] for block in blocks]
        return cls(names, products, coded, numeric, unused)

    def matrix(self, values: Values) -> Any:
        sources = {factor: self._source(factor, values) for factor in values.factors}
        if not self.names:
            return np.empty((values.length, 0))
        if not self.codings and all(len(term) == 1 for term in self.products):
            return from_columns([column for term in self.products for column in sources[term[0][0]]])
        stored = tuple(dtype for term in self.products for dtype in _precisions(term, sources))
        read = functools.partial(self._read, sources, values.length)
        return LazyMatrix(read, (values.length, len(self.names)), np.dtype(float), stored)

    def _source(self, factor: Expression, values: Values) -> Any:
        """Its columns, or each row's level. Booleans may stand for 0 and 1, and the other way round."""
        value, coding = values.factors[factor], self.codings.get(factor)
        if coding is None:
            if isinstance(value, Numbered):
                if not value.factor.logical:
                    raise changed_kind(factor.text, "numbers", "labels")
                value = Numbers({factor.text: np.array([*value.distinct, np.nan], float)[value.ids]})
            if tuple(value.columns) != self.numeric[factor]:
                raise ValueError(
                    f"{factor.text} gives other columns here than in the fit. For dummies, write C(); or add "
                    "its columns to the data."
                )
            return list(value.columns.values())
        if isinstance(value, Numbers) and coding.logical:
            value = Numbered.of(Categories(*value.columns.values()), factor.text)  # type: ignore[arg-type]
        if isinstance(value, Numbered):
            return coding.positions(value, values.used)
        if np.isnan(*value.columns.values()).all():
            return np.full(values.length, -1)  # a column of nulls has no type
        raise changed_kind(factor.text, "labels", "numbers")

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


def _precisions(term: Block, sources: dict[Expression, Any]) -> list[Any]:
    """The narrowest type behind each column of a product."""
    count = math.prod(len(sources[factor] if coding is None else coding) for factor, coding in term)
    types = [column.dtype for factor, coding in term if coding is None for column in sources[factor]]
    narrowest = min((t for t in types if t.kind == "f"), key=lambda t: t.itemsize, default=np.dtype(float))
    return [narrowest] * count


def changed_kind(name: str, before: str, now: str) -> TypeError:
    return TypeError(f"{name} held {before} in the fit, but holds {now} here. Convert it.")
