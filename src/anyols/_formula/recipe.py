"""Everything that turns a table into the arguments of a fit. A fit from `lm` keeps one, for new tables."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd

from anyols._backends import backend_of, is_device_array
from anyols._forks import delaying_forks
from anyols._formula.design import Design, changed_kind
from anyols._formula.effects import effect_labels
from anyols._formula.evaluation import Evaluator, Numbers
from anyols._formula.expression import Expression
from anyols._formula.other_rows import fingerprint, refuse_across_units
from anyols._formula.parsing import Parsed
from anyols._formula.table import Columns, as_table, from_cudf
from anyols._formula.values import Values
from anyols._inputs import (
    Codes,
    Data,
    Frequency,
    check_indexes,
    column_labels,
    host_labels,
    read_numbers,
    unwrap,
)
from anyols._status import InferenceWarning, warn
from anyols._vcov import Covariance

_TIMES = {"dates", "durations"}


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    parsed: Parsed
    evaluator: Evaluator
    weights: Any
    by: Any
    labels: tuple[Any, ...]
    """These three are as given: column names, arrays or None. The last are those of the covariance."""
    design: Design | None = None
    kinds: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """What each column of the formula held in the fit."""
    fingerprints: dict[Expression, bytes] = dataclasses.field(default_factory=dict)
    """For the factors whose value in a row depends on the other rows, those of the fit."""

    @property
    def relative(self) -> tuple[str, ...]:
        return tuple(expression.text for expression in self.fingerprints)

    @property
    def text(self) -> str:
        return self.parsed.text

    @property
    def columns(self) -> list[str]:
        """The columns of a table that a fit reads."""
        given = (unwrap(self.weights)[0], self.by, *self.labels)
        names = (name for used in self.evaluator.columns.values() for name in used.values())
        return list(dict.fromkeys((*names, *(name for name in given if isinstance(name, str)))))

    def settled(self, design: Design, table: Columns) -> "Recipe":
        """With its design, and without any array of the data."""
        weights = self.weights if isinstance(unwrap(self.weights)[0], str) else None
        labels = tuple(label for label in self.labels if isinstance(label, str))
        by = self.by if isinstance(self.by, str) else None
        kinds = {name: table.kind(name) for used in self.evaluator.columns.values() for name in used.values()}
        return dataclasses.replace(self, weights=weights, by=by, labels=labels, design=design, kinds=kinds)

    def values(self, table: Columns, outcomes: bool = True, effects: list[Any] | None = None) -> Values:
        values = Values(self.parsed, self.evaluator, table, outcomes)
        if outcomes and not all(isinstance(value, Numbers) for value in values.factors.values()):
            if self.weights is not None:
                weights = _on_host(unwrap(weights_of(table, self.weights))[0])
                values.require(np.asarray(read_numbers(weights, "weights")), nonzero=True)
            for label in (self.by, *self.labels, *(effects or ())):
                if label is not None and not isinstance(label, Codes):
                    values.require(labels_on_host(table, label, "A label"))
        return values

    def effects(self, table: Columns) -> list[Any] | None:
        fitting = self.design is None
        return [effect_labels(term, self.evaluator, table, fitting) for term in self.parsed.effects] or None

    @delaying_forks()
    def read(self, data: Any, given: Data, outcomes: bool, own: bool) -> Data:
        """The arguments for a method of the fit. What is not `given` comes from the table."""
        table, design = Columns(data), self.design
        assert design is not None
        given = given._replace(y=from_cudf(given.y), weights=from_cudf(given.weights), by=from_cudf(given.by))
        outcomes = outcomes and given.y is None
        self._compare_with_fit(table, outcomes, effects=given.absorb is None)
        check_indexes(data=table.native, y=given.y, weights=unwrap(given.weights)[0], by=given.by)
        weights = self.weights if own and given.weights is None else given.weights
        by = self.by if given.by is None else given.by
        recipe = dataclasses.replace(self, weights=weights if own else None, by=by, labels=self.labels * own)
        absorb = self.effects(table) if given.absorb is None else given.absorb
        values = recipe.values(table, outcomes, absorb if given.absorb is None else None)
        y = values.y() if values.outcomes else given.y
        # Rows without a label were not in the fit.
        unlabelled = np.any([np.asarray(pd.isna(table.column(name))) for name in recipe.labels], axis=0)
        if unlabelled.any():
            y = np.where(unlabelled, np.nan, np.asarray(read_numbers(y, "y")).T).T
        return Data(design.matrix(values), y, weights_of(table, weights), labels_of(table, by, "by"), absorb)

    def weights_in(self, data: Any) -> Any:
        """The column of a table that has the name of the fit's precision weights, if there is one."""
        data = as_table(data)
        named = isinstance(self.weights, str) and self.weights in map(str, column_labels(data) or ())
        return Columns(data).column(self.weights) if named else None

    def covariance(self, data: Any, covariance: Covariance) -> Covariance:
        """`covariance`, with the columns of a table in place of their names."""
        table = Columns(data)
        self.refuse_across_units(table, panel_labels(table, covariance))  # a new one may show a panel
        return covariance.relabelled(functools.partial(labels_of, table))

    def refuse_across_units(self, table: Columns, labels: dict[str, Any]) -> None:
        for expression in self.fingerprints if labels else ():
            refuse_across_units(expression, self.evaluator, table, labels)

    def _compare_with_fit(self, table: Columns, outcomes: bool, effects: bool) -> None:
        """Check the columns of the factors that are about to be evaluated."""
        absorbed = [factor for term in self.parsed.effects for factor in term]
        for expression in (*self.parsed.outcomes * outcomes, *self.parsed.regressors, *absorbed * effects):
            for name in self.evaluator.columns[expression].values():
                before, now = self.kinds[name], table.kind(name)
                # Dates and durations count as numbers of days, so a mistake would not show by itself.
                if before and now and before != now and before != "text" and {before, now} & _TIMES:
                    raise changed_kind(name, before, now)
            known = self.fingerprints.get(expression)
            if known is not None and known != fingerprint(expression, self.evaluator, table):
                warn(
                    f"{expression.text} depends on the other rows, and has been computed from these, not "
                    "from those of the fit. Add it to the data as a column.",
                    InferenceWarning,
                )


def panel_labels(table: Columns, covariance: Covariance) -> dict[str, Any]:
    """The labels by which a covariance shows that the data is a panel, by their names."""
    given = covariance.unit_columns()
    return {name_of(labels, where): labels_on_host(table, labels, where) for where, labels in given.items()}


def name_of(labels: Any, where: str) -> str:
    """The name of a column, or else of the argument that was given an array."""
    return labels if isinstance(labels, str) else where


def labels_on_host(table: Columns, labels: Any, where: str) -> Any:
    labels = _on_host(labels.ids if isinstance(labels, Codes) else labels_of(table, labels, where))
    return labels if isinstance(labels, pd.Series) else host_labels(labels)


def weights_of(table: Columns, weights: Any) -> Any:
    values, frequency = unwrap(weights)
    if not isinstance(values, str):
        return weights
    column = table.column(values, "weights")
    return Frequency(column) if frequency else column


def labels_of(table: Columns, labels: Any, where: str = "cov") -> Any:
    return table.column(labels, where) if isinstance(labels, str) else from_cudf(labels)


def _on_host(values: Any) -> Any:
    return backend_of(values).to_host(values) if is_device_array(values) else values
