"""The value of each factor of a formula on a table."""

import builtins
import copy
import functools
import importlib
import re
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.utils.cast import as_columns

from anyols._formula import arithmetic
from anyols._formula.expression import Expression, replace_outside_strings, unalias, unknown_column
from anyols._formula.functions import CONTRASTS, FUNCTIONS, VALUES, Categories
from anyols._formula.habits import undefined_function
from anyols._formula.parsing import Parsed
from anyols._formula.precedence import for_columns
from anyols._formula.rewriting import rewrite
from anyols._formula.table import Column, Columns, as_column, as_numbers, is_text
from anyols._formula.text import refuse_column_of_numbers_as_text

_SCALARS = int | float | str | np.generic | pd.Timestamp | pd.Timedelta | pd.Period
_HELPERS = {"_operators": arithmetic.OPERATORS, "_logic": arithmetic.logic, "_keep": lambda value: value}


class Numbers(NamedTuple):
    columns: dict[str, np.ndarray]


class _Module(NamedTuple):
    """A module by its name, so that a fit can be pickled."""

    name: str


class Evaluator:
    """It keeps the variables that the formula borrows from its caller, and what transforms have learnt."""

    def __init__(
        self, parsed: Parsed, columns: Mapping[str, Any], length: int | None, caller: Mapping[str, Any]
    ) -> None:
        self.columns: dict[Expression, dict[str, str]] = {}
        """The names of the columns that each expression uses, by their identifiers."""
        self._borrowed: dict[tuple[str, bool], Any] = {}
        self._state: dict[Expression, dict[int, Any]] = {}
        for name in parsed.mentioned:
            if name not in columns:
                raise unknown_column(name, "The formula", columns)
        for expression in parsed.expressions:
            used = self.columns[expression] = {i: n for i, n in expression.operands.items() if n in columns}
            for identifier, name in expression.names.items():
                if identifier in used:
                    continue
                if expression.lookup:
                    raise unknown_column(name, "The formula", columns)
                called = identifier in expression.called
                if name in caller and _may_borrow(caller[name], name, called, length):
                    self._borrowed[name, called] = _kept(caller[name])
                elif called and name not in FUNCTIONS and not hasattr(builtins, name):
                    raise undefined_function(name, expression, parsed.outcomes[0])
                elif not called and name not in VALUES:
                    raise unknown_column(_with_dots(name, expression), "The formula", columns)

    def variable(self, identifier: str, expression: Expression) -> Any:
        """What a name that is not a column stands for."""
        name, called = unalias(identifier), identifier in expression.called
        if (name, called) not in self._borrowed:
            return (FUNCTIONS if called else VALUES).get(name, getattr(builtins, name, None))
        value = self._borrowed[name, called]
        return importlib.import_module(value.name) if isinstance(value, _Module) else value

    def evaluate(self, expression: Expression, table: Columns) -> Numbers | Categories:
        """The expression as a regressor."""
        text, value = expression.text, self.columns_of(expression, table)
        if isinstance(value, Categories):
            return value
        if text not in value:
            columns = {name: as_numbers(part) for name, part in value.items()}
            if any(column is None for column in columns.values()):
                raise TypeError(f"{text} gives several columns that are not all numbers. Make each a term.")
            return Numbers(columns)  # type: ignore[arg-type]
        values = value[text]
        if values.dtype.kind == "c":
            raise TypeError(f"{text} holds complex numbers. Fit the real and imaginary parts separately.")
        if values.dtype.kind == "b":
            return Categories(values, levels=[0, 1], logical=True)
        if (numbers := as_numbers(values)) is not None:
            return Numbers({text: numbers})
        # Text that the formula has made from other types, as by x.astype(str), is meant as labels.
        from_text = any(is_text(table.column(name)) for name in self.columns[expression].values())
        return Categories(values, declared=not (from_text and is_text(values)))

    def columns_of(self, expression: Expression, table: Columns) -> dict[str, Column] | Categories:
        """The columns of its value by name, in their own types; or the result of `C()`."""
        text = expression.text
        if expression.lookup:
            return {text: table.column(text)}
        value, missing = self._run(expression, table)
        tidied = functools.partial(_tidied, text=text, index=table.index, missing=missing)
        if isinstance(value, Categories):
            return value._replace(values=tidied(value.values))
        if isinstance(value, FactorValues) and value.__formulaic_metadata__.encoder:
            raise ValueError(f"{text} has an encoding of its own, which is not supported. Use C().")
        parts = as_columns(value)
        if not isinstance(parts, dict):
            return {text: tidied(parts)}
        return {f"{text}[{key}]": tidied(parts[key]) for key in parts if not str(key).startswith("__")}

    def _run(self, expression: Expression, table: Columns) -> tuple[Any, np.ndarray]:
        """The value, and the rows in which it is missing whatever it holds."""
        used = self.columns[expression]
        code, watched = rewrite(expression.tree, used)
        # What is learnt on the first table is kept, and later tables cannot change it.
        run = _Run(table.length, copy.deepcopy(self._state.get(expression, {})))
        names = _HELPERS | {"_watch": run.watch, "_call": run.call}
        for identifier, name in expression.names.items():
            value = table.operand(name) if identifier in used else self.variable(identifier, expression)
            names[identifier] = run.watch(value) if identifier in watched else value
        try:
            with np.errstate(all="ignore"):
                value = eval(code, names)
        except Exception as error:
            for name in used.values():
                refuse_column_of_numbers_as_text(table.column(name), name)
            raise ValueError(_failure(expression, error)) from error
        self._state.setdefault(expression, run.state)
        return value, run.missing


class _Run:
    """One evaluation of rewritten code."""

    def __init__(self, length: int, state: dict[int, Any]) -> None:
        self.missing, self.state = np.zeros(length, bool), state

    def watch(self, value: Any) -> Any:
        if np.shape(value) != self.missing.shape:
            return value
        self.missing |= np.asarray(pd.isna(value))
        nullable = isinstance(getattr(value, "dtype", None), pd.BooleanDtype)
        return value.fillna(False).astype(bool) if nullable else value

    def call(self, place: int | None, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if place is None:
            return arithmetic.call(function, *arguments, **options)
        if getattr(function, "__is_stateful_transform__", False):
            return function(*arguments, _state=self.state.setdefault(place, {}), **options)
        if place in self.state:
            return self.state[place]
        value = arithmetic.call(function, *arguments, **options)
        if isinstance(value, _SCALARS):
            self.state[place] = value
        return value


def _failure(expression: Expression, error: Exception) -> str:
    reason = unalias(str(error))
    if "truth value" in reason:
        meant = for_columns(replace_outside_strings(r"\^", "**", expression.code))
        if "ambiguous" in reason:
            reason = (
                "and, or, not, if, in, min, max and chains of comparisons take single values, not columns."
            )
        reason += f" Write {meant}." * (meant != expression.text)
    kind = f"{type(error).__name__}: " * (type(error) is not ValueError)
    return f"{expression.text} cannot be evaluated: {kind}{reason}"


def _tidied(value: Any, text: str, index: Any, missing: np.ndarray) -> Column:
    value = value.__wrapped__ if isinstance(value, FactorValues) else value
    if (np.shape(value) if isinstance(value, list) else getattr(value, "shape", None)) != missing.shape:
        raise ValueError(f"{text} does not give one value for each row of data. Make it do so.")
    if isinstance(value, pd.Series) and not value.index.equals(index):
        raise ValueError(f"{text} changes the order of the rows. Make it keep the index of data.")
    series = pd.Series(value, index, copy=False)
    if missing.any():
        nullable = not isinstance(series.dtype, np.dtype) or series.dtype.kind not in "biu"
        series = (series if nullable else pd.Series(pd.array(series.to_numpy()), index)).mask(missing)
    return as_column(series, text)


def _with_dots(name: str, expression: Expression) -> str:
    """A name with the words that follow it, since pop.dens is more likely a column than an attribute."""
    found = re.search(rf"(?<![\w.]){re.escape(name)}(\.\w+\b(?!\())+", expression.text)
    return found[0] if found else name


def _may_borrow(value: Any, name: str, called: bool, length: int | None) -> bool:
    """Whether a variable of the caller's is what the formula means."""
    if name in (FUNCTIONS if called else VALUES):
        # Those libraries have functions of the same names, which forget their state or take one number.
        library = (getattr(value, "__module__", None) or "").partition(".")[0]
        if library in ("patsy", "sklearn", "math", "statistics") or value is np.log or name in CONTRASTS:
            return False
    if callable(value) or isinstance(value, types.ModuleType):
        return True
    # A column outside the table could not follow the rows to a new one.
    size = len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else 0
    return not (called or size > 1000 or (size > 0 and size == length) or hasattr(value, "iloc"))


def _kept(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(value.__name__)
    return value if callable(value) else copy.deepcopy(value)
