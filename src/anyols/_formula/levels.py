"""The levels of a factor, and the columns that code them."""

import dataclasses
import inspect
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from anyols._formula.evaluation import Categories

MOST_LEVELS = 5000
_MOST_NUMBERS_AS_TEXT = 100
_NUMBER = re.compile(r"[\s$€£+-]*[\d,. ]*\d([eE][+-]?\d+)?[\s%$€£]*")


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
        return Seen(self.levels | other.levels, self.factor._replace(values=order)).checked(name)

    def checked(self, name: str) -> "Seen":
        count = len(self.levels)
        if count > _MOST_NUMBERS_AS_TEXT and not self.factor.declared and self.factor.values is None:
            numeric = [level for level in self.levels if isinstance(level, str) and _NUMBER.fullmatch(level)]
            if len(numeric) > 0.8 * count:
                raise TypeError(
                    f"{name} holds numbers as text, such as {min(numeric)!r}, which would become "
                    f"{count:,} dummy "
                    f"columns. Convert it to numbers, or write C({name}) if they are labels."
                )
        if count > MOST_LEVELS:
            raise ValueError(
                f"{name} has {count:,} levels or more, and the limit for dummy columns is {MOST_LEVELS:,}. "
                "Absorb it, as in y ~ x | effect."
            )
        return self


@dataclasses.dataclass(frozen=True, eq=False)
class Coding:
    name: str
    levels: Sequence[Any]
    contrasts: Any
    spans_intercept: bool
    logical: bool

    @classmethod
    def of(cls, seen: Seen, name: str) -> "Coding":
        order, contrasts, levels, spans_intercept, _, logical = seen.factor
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
        contrasts = contrasts() if inspect.isclass(contrasts) else contrasts
        if not isinstance(contrasts, Contrasts):
            contrasts = TreatmentContrasts() if contrasts is None else CustomContrasts(contrasts)
        return cls(name, levels, contrasts, spans_intercept, logical)

    def columns(self, reduced: bool) -> tuple[list[str], np.ndarray]:
        """Names, and a row for each with its value at each level and then NaN, for a missing one."""
        if self.logical:  # one column of 0 and 1, except where the term needs both levels
            names = [self.name] if reduced else [f"{self.name}[{level}]" for level in (False, True)]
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
        place = {level: i for i, level in enumerate(self.levels)}
        if unseen := [level for level in numbered.present(used) if level not in place]:
            known = ", ".join(map(repr, self.levels[:8])) + ", ..." * (len(self.levels) > 8)
            raise ValueError(
                f"{self.name} has the level {unseen[0]!r}, which is not among those of the fit ({known}). "
                "Remove such rows, or fit again with them."
            )
        return np.array([*(place.get(level, -1) for level in numbered.distinct), -1], np.int32)[numbered.ids]
