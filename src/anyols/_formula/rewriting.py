"""Make a Python expression mean what it would in R, by passing its parts through the evaluator's helpers.

`_operators` and `_logic` stand for the operators. `_watch` notes NaN that a comparison would turn into false.
`_call` keeps what a call has learnt, such as the value of `x.mean()`, as it was in the data of the fit.
"""

import ast
import copy
from collections.abc import Collection

from anyols._formula.arithmetic import LOGIC, OPERATORS
from anyols._formula.expression import function_name

_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isfinite"}
_FILLS = {"fillna", "nan_to_num", "ffill", "bfill", "interpolate", "combine_first"}
_STATISTICS = {"mean", "median", "min", "max", "std", "var", "sum", "quantile"}
_OTHER_ROWS = {"shift", "lag", "diff", "rolling", "groupby", "len", "sd"}
_OTHER_ROWS |= _STATISTICS | {f"nan{name}" for name in _STATISTICS}
_CHOICES = {"where", "select", "ifelse", "if_else", "cond"}


def rewrite(tree: ast.AST, columns: Collection[str]) -> tuple[str, set[str]]:
    """The code, and the columns whose nulls make its result missing. It deals with those of the others."""
    tests = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and function_name(node) in _TESTS)
    rewriter = _Rewriter(set(columns), {name for node in tests for name in names_in(node)})
    return ast.unparse(rewriter.visit(copy.deepcopy(tree))), rewriter.watched


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _wrapped(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(helper), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, columns: set[str], tested: set[str]) -> None:
        self.columns, self.tested, self.watched = columns, tested, set[str]()
        self.watching, self.learning, self.places = True, True, 0

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if self.watching and node.id in self.columns - self.tested:
            self.watched.add(node.id)
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        # What it computes for each row or group is not a statistic of the data.
        outer, self.watching, self.learning = (self.watching, self.learning), False, False
        self.generic_visit(node)
        self.watching, self.learning = outer
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def visit_BinOp(self, node: ast.BinOp | ast.UnaryOp) -> ast.expr:
        name, watch = type(node.op).__name__, self._watches(node)
        self.generic_visit(node)
        operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
        if name in LOGIC:
            return _wrapped("_logic", ast.Constant(name), ast.Name("_watch" if watch else "_keep"), *operands)
        return _wrapped(f"_operators[{name!r}]", *operands) if name in OPERATORS else node

    visit_UnaryOp = visit_BinOp

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        watch = self._watches(node)
        self.generic_visit(node)
        if watch:
            node.left = _wrapped("_watch", node.left)
            node.comparators = [_wrapped("_watch", side) for side in node.comparators]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        """A single value, such as x.iloc[0], is a statistic too."""
        place = self._place(node)
        self.generic_visit(node)
        return _wrapped("_call", place, ast.Name("_keep"), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, outer, place = function_name(node), self.watching, self._place(node)
        self.watching = outer and name not in _FILLS | _OTHER_ROWS
        node.func = self.visit(node.func)
        node.keywords = list(map(self.visit, node.keywords))
        for i, argument in enumerate(node.args):
            # A branch that is not chosen does not matter, and NaN in one that is shows by itself.
            self.watching = self.watching and not (i and name in _CHOICES)
            node.args[i] = self.visit(argument)
        self.watching = outer
        return ast.Call(ast.Name("_call"), [place, node.func, *node.args], node.keywords)

    def _watches(self, node: ast.AST) -> bool:
        return self.watching and not names_in(node) & self.tested & self.columns

    def _place(self, node: ast.AST) -> ast.Constant:
        """The key to what a node learns, or None if it has nothing to learn from the data."""
        self.places += 1
        return ast.Constant(self.places if self.learning and names_in(node) & self.columns else None)
