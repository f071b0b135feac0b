"""The value of each factor of a formula on a table."""

import ast
import builtins
import copy
import importlib
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from anyols._formula.parsing import Expression, Parsed, unknown_column
from anyols._formula.table import Column, Columns, as_column, as_numbers

_AWARE_OF_NULLS = {
    "isna",
    "isnull",
    "notna",
    "notnull",
    "isnan",
    "isfinite",
    "fillna",
    "nan_to_num",
    "shift",
    "lag",
}
_HIDE_NULLS = {
    "isin",
    "between",
    "contains",
    "startswith",
    "endswith",
    "gt",
    "ge",
    "lt",
    "le",
    "eq",
    "ne",
    "where",
}


class Numbers(NamedTuple):
    columns: dict[str, np.ndarray]


class Categories(NamedTuple):
    """A factor's values, and what `C()` was told."""

    values: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
    declared: bool = True


class _Module(NamedTuple):
    """A module by its name, so that a fit can be pickled."""

    name: str


class Evaluator:
    """It keeps the variables that the formula borrows from its caller, and what transforms have learnt."""

    def __init__(
        self, parsed: Parsed, columns: Mapping[str, Any], length: int | None, caller: Mapping[str, Any]
    ) -> None:
        self.columns: dict[Expression, list[str]] = {}
        self._variables: dict[str, Any] = {}
        self._state: dict[Expression, dict[str, Any]] = {}
        for expression in parsed.expressions:
            used = self.columns[expression] = []
            for name in expression.names:
                if name in columns and name not in expression.called:
                    used.append(name)
                elif expression.lookup:
                    raise unknown_column(name, "The formula", columns)
                elif name in caller and not (
                    name in _BUILT_IN and _is_data(caller[name], length, expression, name)
                ):
                    self._variables[name] = _borrowed(caller[name], name, length, expression, columns)
                elif name not in _BUILT_IN and not (name in expression.called and hasattr(builtins, name)):
                    if name in expression.called:
                        raise ValueError(
                            f"The formula calls {name}(), which is not defined. Define or import it."
                        )
                    if name not in ("int", "float", "str", "bool"):
                        raise unknown_column(name, "The formula", columns)

    def variable(self, name: str) -> Any:
        value = (
            self._variables[name]
            if name in self._variables
            else _BUILT_IN.get(name, getattr(builtins, name, None))
        )
        return importlib.import_module(value.name) if isinstance(value, _Module) else value

    def evaluate(self, expression: Expression, table: Columns) -> Numbers | Categories:
        text = expression.text
        if expression.lookup:
            return _classified(table.column(text), text)
        value = self._run(expression, table)
        if isinstance(value, Categories):
            return value._replace(values=self._tidied(value.values, expression, table))
        if isinstance(value, FactorValues) and value.__formulaic_metadata__.encoder:
            raise ValueError(f"{text} has an encoding of its own, which is not supported. Use C().")
        parts = as_columns(value)
        if not isinstance(parts, dict):
            return _classified(self._tidied(parts, expression, table), text)
        named = {f"{text}[{key}]": part for key, part in parts.items() if not str(key).startswith("__")}
        columns = {name: as_numbers(self._tidied(part, expression, table)) for name, part in named.items()}
        if any(column is None for column in columns.values()):
            raise TypeError(f"{text} gives several columns that are not all numbers. Make each a term.")
        return Numbers(columns)  # type: ignore[arg-type]

    def _run(self, expression: Expression, table: Columns) -> Any:
        used = self.columns[expression]
        names = {
            name: table.operand(name) if name in used else self.variable(name) for name in expression.names
        }
        if "Q" in expression.called:
            names["Q"] = table.operand
        # What is learnt on the first table is kept, and later tables cannot change it.
        state = copy.deepcopy(self._state.get(expression, {}))
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(expression.text, names, {}, state, None)
        except Exception as error:
            raise ValueError(
                f"{expression.text} cannot be evaluated: {type(error).__name__}: {error}"
            ) from error
        self._state.setdefault(expression, state)
        return value

    def _tidied(self, value: Any, expression: Expression, table: Columns) -> Column:
        value = value.__wrapped__ if isinstance(value, FactorValues) else value
        if getattr(value, "shape", None) != (table.length,) and not (
            isinstance(value, list) and len(value) == table.length
        ):
            raise ValueError(
                f"{expression.text} does not give one value for each row of data. Make it do so."
            )
        if isinstance(value, pd.Series) and not value.index.equals(table.index):
            raise ValueError(
                f"{expression.text} changes the order of the rows. Make it keep the index of data."
            )
        series = pd.Series(value, table.index, copy=False)
        if _hides_nulls(expression):
            for name in self.columns[expression]:
                if (null := np.asarray(pd.isna(table.column(name)))).any():
                    series = (series.astype("boolean") if series.dtype == bool else series).mask(null)
        return as_column(series, expression.text)


def _classified(values: Column, name: str) -> Numbers | Categories:
    if isinstance(values, pd.Series) and values.dtype.kind == "c":
        raise TypeError(f"{name} holds complex numbers. Fit the real and imaginary parts separately.")
    numbers = as_numbers(values)
    return Categories(values, declared=False) if numbers is None else Numbers({name: numbers})


def _words(expression: Expression) -> Iterator[str]:
    for node in ast.walk(expression.syntax[0]):
        yield "eq" if isinstance(node, ast.Compare) else getattr(node, "attr", getattr(node, "id", ""))


def _hides_nulls(expression: Expression) -> bool:
    """In Python a comparison with NaN is false, where in R it is missing."""
    words = set(_words(expression))
    return bool(words & _HIDE_NULLS) and not words & _AWARE_OF_NULLS


def _is_data(value: Any, length: int | None, expression: Expression, name: str) -> bool:
    if name in expression.called:
        return not callable(value)
    size = (
        len(value)
        if hasattr(value, "__array__") and getattr(value, "ndim", 1) > 0 and not isinstance(value, type)
        else 0
    )
    return size > 1000 or (size > 0 and size == length) or hasattr(value, "iloc")


def _borrowed(
    value: Any, name: str, length: int | None, expression: Expression, columns: Mapping[str, Any]
) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(value.__name__)
    if _is_data(value, length, expression, name):  # it could not follow the rows to a new table
        raise unknown_column(name, "The formula", columns)
    return value if callable(value) else copy.deepcopy(value)


def _categorical(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Categories:
    return Categories(data, contrasts, levels, spans_intercept)


def _skipping_nulls(transform: Any) -> Any:
    """formulaic's means are NaN if any value is."""

    @stateful_transform  # type: ignore[untyped-decorator]
    def learnt(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        data = np.asarray(data, float)
        if not _state:
            complete = np.isfinite(data).all(axis=tuple(range(1, data.ndim)))
            transform(data[complete], *arguments, _state=_state, **options)
        return transform(data, *arguments, _state=_state, **options)

    return learnt


_BUILT_IN: dict[str, Any] = TRANSFORMS | {"C": _categorical, "factor": _categorical, "sqrt": np.sqrt}
_BUILT_IN |= {name: _skipping_nulls(TRANSFORMS[name]) for name in ("center", "scale", "standardize")}
