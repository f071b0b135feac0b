"""What a design depends on in the rows. It is taken of each chunk, and the results are joined."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anyols._formula.evaluation import Numbers
from anyols._formula.expression import Expression, Product
from anyols._formula.levels import Numbered, Seen
from anyols._formula.margins import Margin
from anyols._formula.parsing import Parsed
from anyols._formula.values import Values

Cell = tuple[Any, ...]
"""A level of each of some factors."""


class Nesting(NamedTuple):
    """The question whether a factor is constant within each level of an effect, or of a set of dummies."""

    factor: Expression
    groups: Product


class Survey(NamedTuple):
    factors: dict[Expression, tuple[str, ...] | Seen]
    """The names of the columns of numeric factors, and the levels of others, in the rows in use."""
    rows: int
    labels: dict[Expression, frozenset[Any]]
    """The levels in all rows, in use or not."""
    cells: dict[Product, frozenset[Cell]]
    """For the factors with levels in each interaction, the combinations that have rows."""
    constant: dict[Nesting, dict[Any, Cell]]
    """Where a factor is constant within groups, its value in each."""

    @classmethod
    def of(cls, parsed: Parsed, values: Values, effects: Sequence[Any] = ()) -> "Survey":
        levelled = {factor: value for factor, value in values.factors.items() if isinstance(value, Numbered)}
        factors: dict[Expression, Any] = {
            expression: tuple(value.columns)
            if isinstance(value, Numbers)
            else Seen(frozenset(value.present(values.used)), value.factor)
            for expression, value in values.factors.items()
        }
        if not levelled:
            return cls(factors, values.length, {}, {}, {})
        groups = _Groups(values, dict(zip(parsed.effects, effects, strict=True)))
        crossings = dict.fromkeys(tuple(f for f in term if f in levelled) for term in parsed.terms)
        nestings = dict.fromkeys(nesting for _, nesting in _nestings(parsed, factors))
        within = {nesting: groups.values_within(nesting) for nesting in nestings}
        return cls(
            factors,
            len(groups.rows),
            labels={factor: frozenset(value.distinct) for factor, value in levelled.items()},
            cells={term: frozenset(groups.cells(term)) for term in crossings if len(term) > 1},
            constant={nesting: found for nesting, found in within.items() if found is not None},
        )

    def joined(self, other: "Survey") -> "Survey":
        labels = {
            factor: self.labels.get(factor, frozenset()) | other.labels.get(factor, frozenset())
            for factor in self.labels | other.labels
        }
        if not (self.rows and other.rows):
            return (self if self.rows else other)._replace(labels=labels)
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
        cells = {term: found | other.cells[term] for term, found in self.cells.items()}
        constant = {}
        for nesting in self.constant.keys() & other.constant.keys():
            both = self.constant[nesting] | other.constant[nesting]
            if self.constant[nesting].items() <= both.items():
                constant[nesting] = both
        return Survey(factors, self.rows + other.rows, labels, cells, constant)

    def absorbed(self, parsed: Parsed) -> dict[Product, list[Margin]]:
        """For each interaction, the sets of its factors that are constant within the same groups."""
        found: dict[Product, dict[Product, Margin]] = {}
        for term, nesting in _nestings(parsed, self.factors):
            if nesting in self.constant:
                by_groups = found.setdefault(term, {})
                by_groups[nesting.groups] = by_groups.get(nesting.groups, Margin()) | {nesting.factor}
        return {term: list(by_groups.values()) for term, by_groups in found.items()}


def _nestings(parsed: Parsed, factors: Mapping[Expression, Any]) -> Iterator[tuple[Product, Nesting]]:
    """What could change the coding of each interaction that lacks one of its margins as a term.

    Dummies count as effects only where the term has a chosen baseline, or a boolean, whose baseline is False.
    Elsewhere they leave the columns that R has, and the fit drops the last.
    """
    levelled = {factor: seen.factor for factor, seen in factors.items() if isinstance(seen, Seen)}
    written, dummies = set(map(Margin, parsed.terms)), list[Product]()
    for term in parsed.terms:
        own = [factor for factor in term if factor in levelled]
        if len(term) > 1 and not all(Margin(term) - {factor} in written for factor in own):
            chosen = any(levelled[factor].logical or levelled[factor].has_chosen_coding for factor in own)
            for groups in (*parsed.effects, *dummies * chosen):
                yield from ((term, Nesting(factor, groups)) for factor in term)
        if len(own) == len(term) and not any(levelled[factor].has_custom_contrasts for factor in own):
            dummies.append(term)


class _Groups:
    """The rows in use, grouped by an effect or by the levels of some factors."""

    def __init__(self, values: Values, effects: Mapping[Product, Any]) -> None:
        self._values, self._effects, self.rows = values, effects, np.flatnonzero(values.used)
        self._latest: dict[Product, tuple[np.ndarray, np.ndarray]] = {}

    def cells(self, term: Product) -> list[Cell]:
        examples = self._numbered(term)[1]
        return list(zip(*(self._at(factor, examples)[0] for factor in term), strict=True))

    def values_within(self, nesting: Nesting) -> dict[Any, Cell] | None:
        ids, examples = self._numbered(nesting.groups)
        value, leaders = self._values.factors[nesting.factor], examples[ids]
        columns = [value.ids] if isinstance(value, Numbered) else value.columns.values()
        if not all(np.array_equal(column[self.rows], column[leaders]) for column in columns):
            return None
        if nesting.groups in self._effects:
            return {}  # data with effects comes whole, so there is nothing to join it with
        found = zip(*self._at(nesting.factor, examples), strict=True)
        return dict(zip(self.cells(nesting.groups), found, strict=True))

    def _numbered(self, term: Product) -> tuple[np.ndarray, np.ndarray]:
        """The group of each row in use, and a row of each group."""
        if term in self._latest:  # the questions about one grouping come together
            return self._latest[term]
        if term in self._effects:
            ids = pd.factorize(pd.factorize(self._effects[term])[0][self.rows])[0]
        else:
            ids = np.zeros(len(self.rows), np.intp)
            for factor in term:
                value: Any = self._values.factors[factor]
                ids = pd.factorize(ids * len(value.distinct) + value.ids[self.rows])[0]
        examples = np.empty(ids.max(initial=-1) + 1, np.intp)
        examples[ids] = self.rows
        self._latest = {term: (ids, examples)}
        return ids, examples

    def _at(self, factor: Expression, rows: np.ndarray) -> list[list[Any]]:
        """The values of each column of a factor in some rows."""
        value = self._values.factors[factor]
        if isinstance(value, Numbered):
            return [[value.distinct[i] for i in value.ids[rows]]]
        return [column[rows].tolist() for column in value.columns.values()]
