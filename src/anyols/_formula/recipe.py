"""Everything that turns a table into the arguments of a fit. A fit from `lm` keeps one, for new tables."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from anyols._backends import backend_of, is_device_array
from anyols._covariance import Covariance
from anyols._formula.design import Design, Values
from anyols._formula.evaluation import Evaluator, Numbers
from anyols._formula.parsing import Parsed, Product
from anyols._formula.table import Columns
from anyols._inputs.host import check_indexes, column_labels, read_numbers
from anyols._inputs.labels import Codes, host_labels
from anyols._inputs.weights import Frequency, unwrap
from anyols._results.model import Data
from anyols._status import InferenceWarning, warn


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    parsed: Parsed
    evaluator: Evaluator
    weights: Any
    by: Any
    labels: tuple[Any, ...]
    """These three are as given: column names, arrays or None. The last are those of the covariance."""
    design: Design | None = None
    relative: tuple[str, ...] = ()
    """The factors whose value in a row depends on the other rows, of which the fit had `rows`."""
    rows: int = 0

    @property
    def text(self) -> str:
        return self.parsed.text

    @property
    def columns(self) -> list[str]:
        """The columns of a table that a fit reads."""
        given = (unwrap(self.weights)[0], self.by, *self.labels)
        names = (name for used in self.evaluator.columns.values() for name in used)
        return list(dict.fromkeys((*names, *(name for name in given if isinstance(name, str)))))

    def settled(self, design: Design) -> "Recipe":
        """With its design, and without any array of the data."""
        weights, frequency = unwrap(self.weights)
        weights = (self.weights if frequency else weights) if isinstance(weights, str) else None
        labels = tuple(label for label in self.labels if isinstance(label, str))
        return Recipe(
            self.parsed,
            self.evaluator,
            weights,
            self.by if isinstance(self.by, str) else None,
            labels,
            design,
        )

    def values(self, table: Columns, outcomes: bool = True) -> Values:
        values = Values(self.parsed, self.evaluator, table, outcomes)
        if outcomes and not all(isinstance(value, Numbers) for value in values.factors.values()):
            if self.weights is not None:
                values.require(
                    np.asarray(read_numbers(_on_host(unwrap(weights_of(table, self.weights))[0]), "weights")),
                    True,
                )
            for label in (self.by, *self.labels, *(self.effects(table) or ())):
                if label is not None and not isinstance(label, Codes):
                    label = _on_host(labels_of(table, label, "A label"))
                    values.require(label if isinstance(label, pd.Series) else host_labels(label))
        return values

    def effects(self, table: Columns) -> list[Any] | None:
        return [self._effect(term, table) for term in self.parsed.effects] or None

    def read(self, data: Any, given: Data, outcomes: bool, own: bool) -> Data:
        """The arguments for a method of the fit. What is not `given` comes from the table."""
        table, design = Columns(data), self.design
        assert design is not None
        if self.relative and table.length != self.rows:
            warn(
                f"{self.relative[0]} depends on the other rows, and has been computed from these, not from "
                "those of the fit. Add it to the data as a column.",
                InferenceWarning,
            )
        check_indexes(data=table.native, y=given.y, weights=unwrap(given.weights)[0], by=given.by)
        weights = self.weights if own and given.weights is None else given.weights
        by = self.by if given.by is None else given.by
        recipe = dataclasses.replace(self, weights=weights if own else None, by=by, labels=self.labels * own)
        values = recipe.values(table, outcomes and given.y is None)
        y = values.y() if values.outcomes else given.y
        if own and self.labels:  # rows without a label were not in the fit
            unlabelled = functools.reduce(
                np.logical_or, (np.asarray(pd.isna(table.column(n))) for n in self.labels)
            )
            if unlabelled.any():
                y = np.where(unlabelled, np.nan, np.asarray(read_numbers(y, "y")).T).T
        absorb = self.effects(table) if given.absorb is None else given.absorb
        return Data(design.matrix(values), y, weights_of(table, weights), labels_of(table, by, "by"), absorb)

    def weights_in(self, data: Any) -> Any:
        """The column of a table that has the name of the fit's precision weights, if there is one."""
        labels = data if isinstance(data, dict) else column_labels(data) or ()
        named = isinstance(self.weights, str) and self.weights in map(str, labels)
        return Columns(data).column(self.weights) if named else None

    def covariance(self, data: Any, covariance: Covariance) -> Covariance:
        """`covariance`, with the columns of a table in place of their names."""
        return covariance.relabelled(
            functools.partial(labels_of, data if isinstance(data, Columns) else Columns(data))
        )

    def _effect(self, term: Product, table: Columns) -> Any:
        columns: list[Any] = []
        for factor in term:
            value = table.column(factor.text) if factor.lookup else self.evaluator.evaluate(factor, table)
            columns += (
                value.columns.values()
                if isinstance(value, Numbers)
                else [getattr(value, "values", value) if isinstance(value, tuple) else value]
            )
        if len(columns) == 1:
            return columns[0]
        pairs = pd.MultiIndex.from_arrays(columns)
        ids, distinct = pairs.factorize()
        ids[np.any([codes < 0 for codes in pairs.codes], axis=0)] = -1
        return pd.Series(pd.Categorical.from_codes(ids, distinct.to_flat_index()), table.index)


def weights_of(table: Columns, weights: Any) -> Any:
    values, frequency = unwrap(weights)
    if not isinstance(values, str):
        return weights
    column = table.column(values, "weights")
    return Frequency(column) if frequency else column


def labels_of(table: Columns, labels: Any, where: str = "cov") -> Any:
    return table.column(labels, where) if isinstance(labels, str) else labels


def _on_host(values: Any) -> Any:
    return backend_of(values).to_host(values) if is_device_array(values) else values
