"""Whether an expression gives each row a value from that row alone, so that chunks cannot change it."""

import ast
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts

from anyols._formula.evaluation import Evaluator
from anyols._formula.expression import Expression
from anyols._formula.functions import FUNCTIONS, LEARNT, ROW_WISE
from anyols._formula.rewriting import names_in

_FUNCTIONS = (np.where, np.clip, np.round, np.nan_to_num, abs, round, pd.to_numeric, *ROW_WISE.values())
_MEMBERS = {
    *("abs", "astype", "between", "clip", "fillna", "isin", "isna", "notna", "round"),
    *("dt", "year", "quarter", "month", "day", "dayofweek", "dayofyear", "weekday", "hour", "days"),
    *("day_of_week", "day_of_year", "minute", "second", "total_seconds", "pow", "normalize"),
    *("str", "lower", "upper", "strip", "len", "contains", "startswith", "endswith"),
}
# The last two fail on a column, with a message that says what to write.
_OPERATIONS = ast.BinOp | ast.UnaryOp | ast.Compare | ast.keyword | ast.BoolOp | ast.IfExp


def is_row_wise(expression: Expression, evaluator: Evaluator, learnt: bool = False) -> bool:
    """True only where that is certain. `learnt` says that transforms have already seen all the data."""
    if expression.lookup:
        return True

    def constant(node: ast.AST) -> bool:
        return not names_in(node) & evaluator.columns[expression].keys()

    def named(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(named(node.value), node.attr, None)
        return evaluator.variable(node.id, expression) if isinstance(node, ast.Name) else None

    def row_wise(node: ast.AST) -> bool:
        if isinstance(node, ast.MatMult):  # an inner product of columns
            return False
        if isinstance(node, ast.Name) or (not isinstance(node, ast.Call) and constant(node)):
            return True
        if isinstance(node, ast.Attribute):
            return node.attr in _MEMBERS and row_wise(node.value)
        if isinstance(node, ast.Call):
            arguments = [*node.args, *node.keywords]
            if isinstance(node.func, ast.Attribute) and not constant(node.func):
                alone = node.func.attr != "isin" or all(map(constant, arguments))
                return alone and row_wise(node.func) and all(map(row_wise, arguments))
            return _known_row_wise(named(node.func), node, learnt) and all(map(row_wise, arguments))
        return isinstance(node, _OPERATIONS) and all(map(row_wise, ast.iter_child_nodes(node)))

    return row_wise(expression.tree)


def _known_row_wise(function: Any, call: ast.Call, learnt: bool) -> bool:
    if learnt and any(function is transform for transform in LEARNT.values()):
        return True
    if function is FUNCTIONS["poly"]:
        return any(keyword.arg == "raw" and ast.unparse(keyword.value) == "True" for keyword in call.keywords)
    if isinstance(function, np.ufunc):
        return function.signature is None
    if isinstance(function, type):
        return issubclass(function, Contrasts)
    return any(function is known for known in (*_FUNCTIONS, FUNCTIONS["Treatment"]))
