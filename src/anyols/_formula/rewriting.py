"""Make a Python expression mean what it would in R, by wrapping parts of it in three helpers.

`_number` lets booleans be added. `_watch` notes NaN that a comparison would turn into false. `_learnt` keeps
a statistic, such as `x.mean()`, at its value in the data of the fit.
"""

import ast
import copy
from collections.abc import Collection
from typing import NamedTuple

_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
_FILLS = {"fillna", "nan_to_num", "ffill", "bfill", "interpolate", "combine_first"}
_OTHER_ROWS = {
    "shift",
    "lag",
    "diff",
    "rolling",
    "groupby",
    "len",
    "mean",
    "median",
    "min",
    "max",
    "std",
    "var",
}
_OTHER_ROWS |= {"sum", "quantile", *(f"nan{name}" for name in ("mean", "median", "min", "max", "std"))}
_FLOATING = {"log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "sin", "cos", "tanh", "arcsinh"}


class Rewritten(NamedTuple):
    code: str
    watched: frozenset[str]
    """The columns whose nulls make the result missing. The expression deals with those of the others."""


def rewrite(tree: ast.AST, columns: Collection[str]) -> Rewritten:
    tests = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _function(node) in _TESTS)
    rewriter = _Rewriter(set(columns), {name for node in tests for name in _names(node)})
    return Rewritten(ast.unparse(rewriter.visit(copy.deepcopy(tree))), frozenset(rewriter.watched))


def _function(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _wrapped(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, columns: set[str], tested: set[str]) -> None:
        self.columns, self.tested, self.watched = columns, tested, set[str]()
        self.watching, self.calls = True, 0

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if self.watching and node.id in self.columns - self.tested:
            self.watched.add(node.id)
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        return node  # what it computes for each row or group is not a statistic of the data

    visit_ListComp = visit_GeneratorExp = visit_Lambda

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor):
            return node
        return ast.BinOp(_wrapped("_number", node.left), node.op, _wrapped("_number", node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return (
            ast.UnaryOp(node.op, _wrapped("_number", node.operand)) if isinstance(node.op, ast.USub) else node
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        watch = self.watching and not _names(node) & self.tested & self.columns
        self.generic_visit(node)
        if watch:
            node.left = _wrapped("_watch", node.left)
            node.comparators = [_wrapped("_watch", side) for side in node.comparators]
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, outer, of_data = _function(node), self.watching, _names(node) & self.columns
        self.watching = outer and name not in _FILLS | _OTHER_ROWS
        node.func = self.visit(node.func)
        node.keywords = list(map(self.visit, node.keywords))
        for i, argument in enumerate(node.args):
            # A branch that is not chosen does not matter, and NaN in one that is shows by itself.
            self.watching = self.watching and not (i and name in ("where", "select"))
            node.args[i] = (
                _wrapped("_number", self.visit(argument)) if name in _FLOATING else self.visit(argument)
            )
        self.watching, self.calls = outer, self.calls + 1
        return _wrapped("_learnt", ast.Constant(self.calls), node) if of_data else node
