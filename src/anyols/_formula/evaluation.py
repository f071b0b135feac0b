"""The value of each factor of a formula on a table."""

import builtins
import copy
import functools
import importlib
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from anyols._formula.parsing import Expression, Parsed, alias, unalias, unknown_column
from anyols._formula.rewriting import rewrite
from anyols._formula.table import Column, Columns, as_column, as_numbers

_CONTRASTS = {"Treatment", "Sum", "Helmert", "Poly", "Diff", "contr"}
_PROBE_ROWS = 50
_SCALARS = int | float | str | np.generic | pd.Timestamp | pd.Timedelta


class Numbers(NamedTuple):
    columns: dict[str, np.ndarray]


class Categories(NamedTuple):
    """A factor's values, and what `C()` was told."""

    values: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
    declared: bool = True
    logical: bool = False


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
        self._state: dict[Expression, dict[Any, Any]] = {}
        for name in parsed.mentioned:
            if name not in columns:
                raise unknown_column(name, "The formula", columns)
        for expression in parsed.expressions:
            self.columns[expression] = [
                n for n in expression.names if n in columns and n not in expression.called
            ]
            for name in expression.names:
                called = name in expression.called
                if name in self.columns[expression]:
                    continue
                if name in caller and _may_borrow(caller[name], name, called, length):
                    self._variables[name] = _kept(caller[name])
                elif name not in _BUILT_IN and name not in ("int", "float", "str", "bool"):
                    if not called:
                        raise unknown_column(name, "The formula", columns)
                    if not hasattr(builtins, name):
                        raise ValueError(
                            f"The formula calls {name}(), which is not defined. Define or import it."
                        )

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
        value, missing = self._run(expression, table)
        tidied = functools.partial(_tidied, text=text, index=table.index, missing=missing)
        if isinstance(value, Categories):
            return value._replace(values=tidied(value.values))
        if isinstance(value, FactorValues) and value.__formulaic_metadata__.encoder:
            raise ValueError(f"{text} has an encoding of its own, which is not supported. Use C().")
        parts = as_columns(value)
        if not isinstance(parts, dict):
            return _classified(tidied(parts), text)
        named = {f"{text}[{key}]": part for key, part in parts.items() if not str(key).startswith("__")}
        columns = {name: as_numbers(tidied(part)) for name, part in named.items()}
        if any(column is None for column in columns.values()):
            raise TypeError(f"{text} gives several columns that are not all numbers. Make each a term.")
        return Numbers(columns)  # type: ignore[arg-type]

    def depends_on_other_rows(self, expression: Expression, table: Columns) -> bool:
        """Whether the last rows of `table` get other values when they are evaluated alone."""
        count = min(_PROBE_ROWS, table.length // 2)
        try:
            whole, alone = (self.evaluate(expression, rows) for rows in (table, table.tail(count)))
        except ValueError:
            return True
        pairs = zip(
            *(v.columns.values() if isinstance(v, Numbers) else [v.values] for v in (whole, alone)),
            strict=False,
        )
        return not all(_same(np.asarray(a)[table.length - count :], np.asarray(b)) for a, b in pairs)

    def _run(self, expression: Expression, table: Columns) -> tuple[Any, np.ndarray]:
        """The value, and the rows in which it is missing whatever it holds."""
        used, missing = self.columns[expression], np.zeros(table.length, bool)
        code, watched = rewrite(expression.tree, list(map(alias, used)))
        # What is learnt on the first table is kept, and later tables cannot change it.
        state = copy.deepcopy(self._state.get(expression, {}))

        def watch(value: Any) -> Any:
            if np.shape(value) == missing.shape:
                missing[np.asarray(pd.isna(value))] = True
            return value

        def learnt(place: int, value: Any) -> Any:
            return state.setdefault(place, value) if isinstance(value, _SCALARS) else value

        names = {"_number": _number, "_watch": watch, "_learnt": learnt}
        for name in expression.names:
            value = table.operand(name) if name in used else self.variable(name)
            if alias(name) in watched:
                value = watch(value).fillna(False).astype(bool) if value.dtype.kind == "b" else watch(value)
            names[alias(name)] = value
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(code, names, {}, state, None)
        except Exception as error:
            hint = " For a power, write ** in place of ^." * ("^" in code)
            reason = f"{type(error).__name__}: {unalias(str(error))}"
            raise ValueError(f"{expression.text} cannot be evaluated: {reason}{hint}") from error
        self._state.setdefault(expression, state)
        return value, missing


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


def _classified(values: Column, name: str) -> Numbers | Categories:
    if values.dtype.kind == "c":
        raise TypeError(f"{name} holds complex numbers. Fit the real and imaginary parts separately.")
    if values.dtype.kind == "b":
        return Categories(values, levels=[0, 1], logical=True)
    numbers = as_numbers(values)
    return Categories(values, declared=False) if numbers is None else Numbers({name: numbers})


def _number(value: Any) -> Any:
    return value.astype(float) if getattr(getattr(value, "dtype", None), "kind", "") == "b" else value


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind == b.dtype.kind == "f":
        return np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
    known = ~pd.isna(a)
    return bool((known != pd.isna(b)).all() and (a[known] == b[known]).all())


def _may_borrow(value: Any, name: str, called: bool, length: int | None) -> bool:
    """Whether a variable of the caller's is what the formula means."""
    if name in _BUILT_IN:
        # Those libraries have functions of the same names, which forget their state or take one number.
        namesake = (getattr(value, "__module__", None) or "").partition(".")[0] in (
            "patsy",
            "sklearn",
            "math",
        )
        if namesake or name in _CONTRASTS or (called and not callable(value)):
            return False
    if callable(value) or isinstance(value, types.ModuleType):
        return True
    # A column outside the table could not follow the rows to a new one.
    size = len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else 0
    return not (size > 1000 or (size > 0 and size == length) or hasattr(value, "iloc"))


def _kept(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return _Module(value.__name__)
    return value if callable(value) else copy.deepcopy(value)


def _categorical(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Categories:
    return Categories(data, contrasts, levels, spans_intercept)


def _on_numbers(transform: Any, skip_nulls: bool) -> Any:
    """formulaic would take dates as their raw ticks, and its means are NaN if any value is."""

    @stateful_transform  # type: ignore[untyped-decorator]
    def learnt(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        numbers = as_numbers(as_column(data, "data")) if isinstance(data, pd.Series) else data
        data = np.asarray(data if numbers is None else numbers, float)
        if skip_nulls and not _state:
            complete = np.isfinite(data).all(axis=tuple(range(1, data.ndim)))
            transform(data[complete], *arguments, _state=_state, **options)
        return transform(data, *arguments, _state=_state, **options)

    return learnt


_BUILT_IN: dict[str, Any] = TRANSFORMS | {"C": _categorical, "factor": _categorical, "sqrt": np.sqrt}
_BUILT_IN |= {name: _on_numbers(TRANSFORMS[name], True) for name in ("center", "scale", "standardize")}
_BUILT_IN |= {name: _on_numbers(TRANSFORMS[name], False) for name in ("poly", "bs", "cc", "cr", "cs")}
