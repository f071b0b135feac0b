"""Whether an expression gives each row a value from that row alone, so that chunks cannot change it."""

import ast
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts

from anyols._formula.evaluation import Evaluator
from anyols._formula.parsing import Expression, alias

_FUNCTIONS = (
    np.where,
    np.clip,
    np.round,
    np.nan_to_num,
    abs,
    *(TRANSFORMS[name] for name in ("I", "exp10")),
)
_MEMBERS = {
    *("abs", "astype", "between", "clip", "fillna", "isin", "isna", "notna", "round"),
    *("dt", "year", "quarter", "month", "day", "dayofweek", "dayofyear", "weekday", "hour", "days"),
    *("str", "lower", "upper", "strip", "len", "contains", "startswith", "endswith"),
}
_OPERATIONS = (
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.keyword,
    ast.operator,
    ast.unaryop,
    ast.cmpop,
    ast.Load,
)


def is_row_wise(expression: Expression, evaluator: Evaluator) -> bool:
    """True only where that is certain."""
    if expression.lookup:
        return True
    columns = set(map(alias, evaluator.columns[expression]))

    def constant(node: ast.AST) -> bool:
        return not any(part.id in columns for part in ast.walk(node) if isinstance(part, ast.Name))

    def named(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(named(node.value), node.attr, None)
        return evaluator.variable(node.id) if isinstance(node, ast.Name) else None

    def row_wise(node: ast.AST) -> bool:
        if isinstance(node, ast.Name | ast.Constant) or (not isinstance(node, ast.Call) and constant(node)):
            return True
        if isinstance(node, ast.Attribute):
            return node.attr in _MEMBERS and row_wise(node.value)
        if isinstance(node, ast.Call):
            arguments = [*node.args, *node.keywords]
            if isinstance(node.func, ast.Attribute) and not constant(node.func):
                alone = node.func.attr != "isin" or all(map(constant, arguments))
                return alone and row_wise(node.func) and all(map(row_wise, arguments))
            return _known_row_wise(named(node.func), node, evaluator) and all(map(row_wise, arguments))
        if isinstance(node, _OPERATIONS) and not isinstance(node, ast.MatMult):
            return all(map(row_wise, ast.iter_child_nodes(node)))
        return False

    return row_wise(expression.tree)


def _known_row_wise(function: Any, call: ast.Call, evaluator: Evaluator) -> bool:
    if function is evaluator.variable("poly"):
        return any(keyword.arg == "raw" and ast.unparse(keyword.value) == "True" for keyword in call.keywords)
    if isinstance(function, np.ufunc):
        return function.signature is None
    contrasts = function is TRANSFORMS["Treatment"] or (
        isinstance(function, type) and issubclass(function, Contrasts)
    )
    return contrasts or any(function is known for known in (*_FUNCTIONS, evaluator.variable("factor")))
