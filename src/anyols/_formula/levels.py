"""The levels of a factor, and the columns that code them."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.sentinels import UNSET

from anyols._formula.functions import Categories
from anyols._formula.text import refuse_numbers_as_text

MOST_LEVELS = 5000


class Numbered(NamedTuple):
    """A factor on one table."""

    ids: np.ndarray
    """Positions in `distinct`; -1 where the value is missing."""
    distinct: list[Any]
    factor: Categories

    @classmethod
    def of(cls, factor: Categories, name: str) -> "Numbered":
        values = factor.values
        try:
            ids, distinct = pd.factorize(values)
        except TypeError as error:
            raise TypeError(f"{name} holds values that cannot be labels ({error}). Convert them.") from None
        order = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else None
        return cls(ids, _plain(distinct), factor._replace(values=None if order is None else _plain(order)))

    def labels(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.ids, pd.Index(self.distinct, object, tupleize_cols=False))

    def present(self, used: np.ndarray) -> list[Any]:
        ids = self.ids if used.all() else self.ids[used]
        return [self.distinct[i] for i in np.flatnonzero(np.bincount(ids, minlength=len(self.distinct)))]


def _plain(values: Any) -> list[Any]:
    """Whole numbers as integers, since a null turns a column of them into floats in some libraries."""
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist()]


class Seen(NamedTuple):
    """The levels in the rows in use, of one table or several."""

    levels: frozenset[Any]
    factor: Categories
    """Its `values` are the order that the column's type declares, if it does."""

    def joined(self, other: "Seen", name: str) -> "Seen":
        if not (self.levels and other.levels):
            return self if self.levels else other
        order = self.factor.values if self.factor.values == other.factor.values else None
        both = Seen(self.levels | other.levels, self.factor._replace(values=order))
        if len(both.levels) > MOST_LEVELS:  # there is no need to read on
            both.check(name)
        return both

    def check(self, name: str, numbered: Numbered | None = None) -> None:
        """`numbered` is the factor on all the rows, where they are in memory."""
        count = len(self.levels)
        if not self.factor.declared:
            refuse_numbers_as_text(self.levels, name, None if numbered is None else numbered.labels)
        if count > MOST_LEVELS:
            raise ValueError(
                f"{name} has {count:,} levels or more, and the limit for dummy columns is {MOST_LEVELS:,}. "
                "Absorb it, as in y ~ x | effect."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class Coding:
    name: str
    levels: Sequence[Any]
    contrasts: Any
    spans_intercept: bool
    logical: bool
    left_out: frozenset[Any]
    """The labels that the fit's data had only in rows that it did not use."""

    @classmethod
    def of(cls, seen: Seen, labels: frozenset[Any], name: str) -> "Coding":
        factor = seen.factor
        order, contrasts, levels = factor.values, factor.contrasts, factor.levels
        if levels is not None:
            levels = list(levels)
        elif order is not None:
            levels = [level for level in order if level in seen.levels]
        else:
            try:
                levels = sorted(seen.levels)
            except TypeError as error:
                raise TypeError(
                    f"{name} has levels that cannot be sorted ({error}). Give them one type."
                ) from None
        if factor.first is not None:
            levels.insert(0, levels.pop(_reference(factor.first, levels, name)))
        contrasts = contrasts() if inspect.isclass(contrasts) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        baseline = contrasts.base if isinstance(contrasts, TreatmentContrasts) else UNSET
        if baseline is not UNSET and baseline not in levels:
            raise _no_such_baseline(baseline, levels, name)
        return cls(name, levels, contrasts, factor.spans_intercept, factor.logical, labels - seen.levels)

    @property
    def is_custom(self) -> bool:
        return isinstance(self.contrasts, CustomContrasts)

    @functools.cached_property
    def places(self) -> dict[Any, int]:
        return {level: i for i, level in enumerate(self.levels)}

    def label(self, level: Any) -> str:
        return f"{self.name}[{bool(level) if self.logical else level}]"

    def columns(self, reduced: bool) -> tuple[list[str], np.ndarray]:
        """Names, and a row for each with its value at each level and then NaN, for a missing one."""
        if self.logical:  # one column of 0 and 1, except where the term needs both levels
            names = [self.name] if reduced else list(map(self.label, self.levels))
            return names, np.array([[1, 0, np.nan], [0, 1, np.nan]])[-len(names) :]
        if reduced and len(self.levels) < 2:
            raise ValueError(
                f"{self.name} has only the level {self.levels[0]!r} in the rows in use. Leave it out."
            )
        matrix = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
        pattern = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
        values = np.column_stack([matrix.to_numpy(float).T, np.full(matrix.shape[1], np.nan)])
        return [pattern.format(name=self.name, field=field) for field in matrix.columns], values

    def positions(self, numbered: Numbered, used: np.ndarray) -> np.ndarray:
        """Each row's level, or -1. A level that the fit has not seen is an error in a row that is `used`."""
        place = self.places
        if unseen := [v for v in numbered.present(used) if v not in place and v not in self.left_out]:
            raise ValueError(
                f"{self.name} has the level {unseen[0]!r}, which is not among those of the fit "
                f"({_listed(self.levels)}). Remove such rows, or fit again with them."
            )
        return np.array([*(place.get(level, -1) for level in numbered.distinct), -1], np.int32)[numbered.ids]


def _reference(reference: Any, levels: list[Any], name: str) -> int:
    """The position of the level that `relevel()` names: by its text or, as in R, by counting from one."""
    if isinstance(reference, str):
        if reference in (texts := list(map(str, levels))):
            return texts.index(reference)
    elif reference in range(1, len(levels) + 1):
        position = int(reference) - 1
        if reference in levels and levels[position] != reference:
            raise ValueError(
                f"In {name}, R would take {reference} as a position, that of the level {levels[position]!r}. "
                f"Name the level as text: ref='{reference}' or ref='{levels[position]}'."
            )
        return position
    elif reference in levels:
        return levels.index(reference)
    raise _no_such_baseline(reference, levels, name)


def _no_such_baseline(baseline: Any, levels: Sequence[Any], name: str) -> ValueError:
    return ValueError(
        f"The baseline {baseline!r} of {name} is not among the levels in the rows in use "
        f"({_listed(levels)}). Name one of them."
    )


def _listed(levels: Sequence[Any]) -> str:
    return ", ".join(map(repr, levels[:8])) + ", ..." * (len(levels) > 8)
