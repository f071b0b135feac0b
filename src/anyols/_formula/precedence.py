"""Read Python code, and refuse logic that Python would group otherwise than R and Stata do.

In Python, & and | bind more tightly than a comparison, so `t > 5 & T` is `t > (5 & T)`. Its `and`, `or` and
`not` bind as R's &, | and ! do, so reading the code with those shows where the parentheses belong.
"""

import ast
import functools

from anyols._formula.expression import Expression, replace_outside_strings, shown

_AS_WORDS = {r"&&?": " and ", r"\|\|?": " or ", r"!(?!=)": " not ", r"%in%": " in ", r"\^": "**"}
_BEFORE_AN_EXPONENT = r"\^(?=[\s(-]*\.?\d)(?!\s*1(?![\d.]))"  # flag ^ 1 could be Python's negation


def read_code(code: str) -> Expression:
    code = replace_outside_strings(_BEFORE_AN_EXPONENT, "**", code.strip())
    try:
        tree = ast.parse(f"({code})", mode="eval").body
    except SyntaxError as error:
        meant = as_meant(code)
        remedy = f"Write {meant}." if meant else f"It must be Python ({error.msg})."
        raise SyntaxError(f"{shown(code)} is not valid. {remedy}") from None
    if any(isinstance(node, ast.Compare) and _has_bare_logic(node) for node in ast.walk(tree)):
        raise ValueError(
            f"In {shown(code)}, Python would apply & and | before the comparison. Write {as_meant(code)}."
        )
    return Expression(ast.unparse(tree), lookup=isinstance(tree, ast.Name))


def _has_bare_logic(comparison: ast.Compare) -> bool:
    """Whether a side is made with & or |. One in parentheses does not reach the comparison's own ends."""
    left, *middle, right = comparison.left, *comparison.comparators
    if (left.lineno, left.col_offset) == (comparison.lineno, comparison.col_offset):
        middle.append(left)
    if (right.end_lineno, right.end_col_offset) == (comparison.end_lineno, comparison.end_col_offset):
        middle.append(right)
    return any(isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in middle)


def as_meant(code: str) -> str | None:
    """What to write for code that has R's operators and precedence, if it can be read so."""
    for pattern, word in _AS_WORDS.items():
        code = replace_outside_strings(pattern, word, code)
    return for_columns(code)


def for_columns(code: str) -> str | None:
    """The code with operators that work on columns, in place of those for single truth values."""
    try:
        return shown(_Elementwise().visit(ast.parse(f"({code})", mode="eval").body))
    except SyntaxError:
        return None


def _joined(operator: ast.operator, parts: list[ast.expr]) -> ast.expr:
    return functools.reduce(lambda left, right: ast.BinOp(left, operator, right), parts)


class _Elementwise(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        match self.generic_visit(node):
            case ast.BoolOp(operator, values):
                return _joined(ast.BitAnd() if isinstance(operator, ast.And) else ast.BitOr(), values)
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(ast.Invert(), operand)
            case ast.IfExp(test, yes, no):
                return ast.Call(ast.Name("ifelse"), [test, yes, no], [])
            case ast.Call(ast.Name("max" | "min" as name), [_, _, *_] as arguments, []):
                # Stata's max(x, 0) is for each row, but Python's compares whole columns.
                return functools.reduce(lambda a, b: ast.Call(ast.Name(f"p{name}"), [a, b], []), arguments)
            case ast.Compare(left, operators, others):
                return _joined(ast.BitAnd(), list(map(_comparison, [left, *others], operators, others)))
        return node


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(left, ast.UnaryOp) and isinstance(left.op, ast.Invert):
        return ast.UnaryOp(ast.Invert(), _comparison(left.operand, operator, right))
    if isinstance(operator, ast.NotIn):
        return ast.UnaryOp(ast.Invert(), _comparison(left, ast.In(), right))
    if isinstance(operator, ast.In):
        return ast.Call(ast.Attribute(left, "isin"), [right], [])
    return ast.Compare(left, [operator], [right])
