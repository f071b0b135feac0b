"""Terms whose value in a row depends on the other rows, as a lag or a rank does.

In a panel, they must not run from one unit into the next. In `predict`, they change with the table.
"""

import ast
import copy
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from anyols._formula.evaluation import Evaluator
from anyols._formula.expression import Expression, alias, function_name, shown
from anyols._formula.functions import FUNCTIONS, Categories
from anyols._formula.levels import Numbered
from anyols._formula.rewriting import names_in
from anyols._formula.row_wise import is_row_wise
from anyols._formula.table import Columns, as_numbers
from anyols._formula.values import Values

_GROUPED_METHODS = {"shift", "diff", "pct_change", "ffill", "bfill", "cumsum", "cumprod", "cummin", "cummax"}
_WINDOWS = {"rolling", "expanding", "ewm"}
_IN_ORDER = _GROUPED_METHODS | _WINDOWS | {"interpolate", "lag"}
_TIME = re.compile(
    r"t|yr|fy|(.*[_. ])?(time|year|quarter|month|week|day|date|period|wave)s?([_. ].*)?", re.IGNORECASE
)


def take_fingerprints(
    expressions: Iterable[Expression], evaluator: Evaluator, table: Columns
) -> dict[Expression, bytes]:
    relative = (e for e in expressions if _depends_on_other_rows(e, evaluator, table))
    return {e: fingerprint(e, evaluator, table) for e in relative}


def _depends_on_other_rows(expression: Expression, evaluator: Evaluator, table: Columns) -> bool:
    """Whether it says so, or else whether some rows get other values when they are evaluated alone."""
    if is_row_wise(expression, evaluator, learnt=True):
        return False
    if _calls(expression) & (_IN_ORDER | {"groupby", "rank"}) or table.length < 2:
        return True
    probe = _Probe(expression, evaluator, table)
    halves = (probe.is_unchanged(np.arange(first, table.length, 2)) for first in (0, 1))
    singles = (probe.is_unchanged(np.array([row])) for row in (0, table.length // 2, table.length - 1))
    return not all(halves) or False in singles  # a function need not work on a single row


def fingerprint(expression: Expression, evaluator: Evaluator, table: Columns) -> bytes:
    """A digest of the columns that it uses, which is the same in every library of tables."""
    digest = hashlib.sha256()
    for name in evaluator.columns[expression].values():
        column = table.column(name)
        numbers = as_numbers(column)
        values = pd.Series(column if numbers is None else numbers.astype(float))
        hashable = values.map(str) if values.dtype == object else values
        hashes = pd.util.hash_pandas_object(hashable, index=False).to_numpy()
        digest.update(np.where(values.isna(), np.uint64(0), hashes).tobytes())  # nulls are of many kinds
    return digest.digest()


def refuse_across_units(
    expression: Expression, evaluator: Evaluator, table: Columns, labels: Mapping[str, Any]
) -> None:
    """Raise if it follows the order of the rows across units. One of `labels`, by name, may be the units."""
    unit = next((name for name in labels if name in table.names and not _TIME.fullmatch(name)), "unit")
    grouped = shown(_Grouper(expression, evaluator, unit).visit(copy.deepcopy(expression.tree)))
    if grouped == shown(expression.tree):
        candidates = [*labels.values(), *map(table.column, evaluator.columns[expression].values())]
        if "groupby" in _calls(expression) or not _Probe(expression, evaluator, table).crosses(candidates):
            return
        grouped = f"x.groupby({shown(alias(unit))}).transform(f), for a function f of one unit's x"
    raise ValueError(
        f"{expression.text} follows the order of the rows, so in a panel it would run from one unit into the "
        f"next. With each unit's rows in order of time, and if {unit} labels the units, write {grouped}. "
        "If the rows are a single series, add the term to the data as a column."
    )


def units_among_dummies(values: Values, evaluator: Evaluator, table: Columns) -> dict[str, Any]:
    """A factor whose levels are runs of rows that cover the same times. Seasons and regimes are not such."""
    times = [name for name in table.variables if _TIME.fullmatch(name)]
    for factor, value in values.factors.items():
        name = next(iter(evaluator.columns[factor].values()), factor.text)
        if not isinstance(value, Numbered) or value.factor.logical or name in times:
            continue
        if times and np.count_nonzero(np.diff(value.ids)) == len(value.distinct) - 1:
            stamps = table.take(times, np.arange(table.length)).native
            if stamps.duplicated().any() and not stamps.assign(_unit=value.ids).duplicated().any():
                return {name: value.ids}
    return {}


def units_of_grouped_lags(
    expressions: Iterable[Expression], evaluator: Evaluator, table: Columns
) -> dict[str, Any]:
    """The columns by which some term, such as `x.groupby(id).shift(1)`, keeps within units."""
    units = {}
    for expression in expressions:
        columns = evaluator.columns[expression]
        for node in ast.walk(expression.tree):
            match node:
                case ast.Attribute(ast.Call(ast.Attribute(attr="groupby"), [ast.Name(key)]), method):
                    if method in _GROUPED_METHODS and key in columns:
                        units[columns[key]] = table.column(columns[key])
    return units


def _calls(expression: Expression) -> set[str]:
    return {function_name(node) for node in ast.walk(expression.tree) if isinstance(node, ast.Call)}


class _Grouper(ast.NodeTransformer):
    """Group by the units each call that follows the order of the rows, unless it is grouped already."""

    def __init__(self, expression: Expression, evaluator: Evaluator, unit: str) -> None:
        self.columns, self.unit = evaluator.columns[expression].keys(), alias(unit)
        self.has_own_lag = evaluator.variable("lag", expression) is not FUNCTIONS["lag"]

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node  # it is given one group at a time

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node.func:
            case ast.Name(id="lag") if node.args and not self.has_own_lag:
                distance = [*node.args[1:], *(keyword.value for keyword in node.keywords), ast.Constant(1)]
                return ast.Call(ast.Attribute(self._grouped(node.args[0]), "shift"), distance[:1], [])
            case ast.Attribute(value=ast.Name(id="np"), attr="cumsum" | "cumprod" as name) if node.args:
                return ast.Call(ast.Attribute(self._grouped(node.args[0]), name), [], [])
            case ast.Attribute(attr=name) if name in _GROUPED_METHODS and self._is_ungrouped(node.func):
                node.func.value = self._grouped(node.func.value)
            case ast.Attribute(attr="interpolate") if self._is_ungrouped(node.func):
                return self._transformed(node, node.func)
            case ast.Attribute(value=ast.Call(func=ast.Attribute(attr=name) as window)):
                if name in _WINDOWS and self._is_ungrouped(window):
                    return self._transformed(node, window)
        return node

    def _is_ungrouped(self, method: ast.Attribute) -> bool:
        owner = method.value.value if isinstance(method.value, ast.Subscript) else method.value
        grouped = isinstance(owner, ast.Call) and function_name(owner) == "groupby"
        return not grouped and bool(names_in(owner) & self.columns)

    def _grouped(self, column: ast.expr) -> ast.expr:
        return ast.Call(ast.Attribute(column, "groupby"), [ast.Name(self.unit)], [])

    def _transformed(self, call: ast.Call, method: ast.Attribute) -> ast.expr:
        column, method.value = method.value, ast.Name("s")
        function = ast.parse(f"lambda s: {ast.unparse(call)}", mode="eval").body
        return ast.Call(ast.Attribute(self._grouped(column), "transform"), [function], [])


class _Probe:
    """Tell what unknown code does by evaluating it on some of the rows."""

    def __init__(self, expression: Expression, evaluator: Evaluator, table: Columns) -> None:
        self._expression, self._evaluator, self._table = expression, evaluator, table
        self._whole = self._columns(table)

    def is_unchanged(self, rows: np.ndarray) -> bool | None:
        """Whether these rows alone, in this order, keep their values; None if the code fails on them."""
        names = self._evaluator.columns[self._expression].values()
        try:
            alone = self._columns(self._table.take(names, rows))
        except ValueError:
            return None
        expected = (whole[rows] for whole in self._whole)
        return len(alone) == len(self._whole) and all(map(_same, expected, alone))

    def crosses(self, candidates: Iterable[Any]) -> bool:
        """Whether it depends on the order of the rows, and keeps within no candidate for the units."""
        if self.is_unchanged(np.random.default_rng(0).permutation(self._table.length)) is not False:
            return False
        for labels in candidates:
            if np.shape(labels) == (self._table.length,):
                odd = pd.factorize(pd.Series(labels))[0] % 2 == 1
                if all(self.is_unchanged(np.flatnonzero(half)) for half in (odd, ~odd) if half.any()):
                    return False
        return True

    def _columns(self, table: Columns) -> list[np.ndarray]:
        value = self._evaluator.columns_of(self._expression, table)
        return list(map(np.asarray, [value.values] if isinstance(value, Categories) else value.values()))


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind == b.dtype.kind == "f":
        rounding = 1e-9 * np.abs(a[np.isfinite(a)]).max(initial=0)
        return np.allclose(a, b, rtol=0, atol=rounding, equal_nan=True)
    known = ~pd.isna(a)
    return bool((known != pd.isna(b)).all() and (a[known] == b[known]).all())
