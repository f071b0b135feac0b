"""Linear restrictions written as text. They are parsed, and never evaluated."""

import ast
import difflib
import itertools
import re
from collections.abc import Sequence

import numpy as np


def parse_restrictions(
    text: str, names: Sequence[str], argument: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, u and v of R·β + u = v, from text such as "a = 2*b + 1, c - 1". The longest name that fits wins."""
    longest_first = "|".join(_loosely(name) for name in sorted(names, key=len, reverse=True))
    pattern = re.compile(
        rf"`(?P<quoted>{longest_first})`|(?<![\w.])(?P<bare>{longest_first})(?![\w.])"
        r"|(?P<other>`[^`]*`|(?<![\w.])[^\W\d][\w.]*)"
    )
    place = {name: j for j, name in enumerate(names)}
    place = {"".join(name.split()): j for name, j in place.items()} | place

    def refuse(reason: str) -> ValueError:
        return ValueError(f"{argument}={text!r} {reason}")

    def placeholder(match: re.Match[str]) -> str:
        if unknown := match["other"]:
            # A low cutoff, since names such as x1 are short.
            nearest = difflib.get_close_matches(unknown.strip("`"), names, n=1, cutoff=0.3)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "See fit.names."
            raise refuse(f"names {unknown!r}, which is not a coefficient. {hint}")
        if match["bare"] and re.fullmatch(r"[\d.]+", match["bare"]):
            return match["bare"]  # a name that is a number needs backticks
        name = match["quoted"] or match["bare"]
        return f" b{place[name if name in place else ''.join(name.split())]} "

    def linear(node: ast.AST) -> np.ndarray:
        """The weight of each coefficient, and then the constant."""
        match node:
            case ast.Name(id=name):
                return np.eye(1, len(names) + 1, int(name[1:]))[0]
            case ast.Constant(value=int(number) | float(number)):
                return np.eye(1, len(names) + 1, len(names))[0] * number
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return linear(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left=left, op=op, right=right):
                a, b = linear(left), linear(right)
                if isinstance(op, ast.Add | ast.Sub):
                    return a + b if isinstance(op, ast.Add) else a - b
                if isinstance(op, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else b * a[-1]
                if isinstance(op, ast.Div) and not b[:-1].any() and b[-1]:
                    return a / b[-1]
        raise refuse("is not linear in the coefficients. Use +, -, and multiples by numbers.")

    rows: list[np.ndarray] = []
    for equation in pattern.sub(placeholder, text).replace("==", "=").split(","):
        try:
            sides = [linear(ast.parse(side.strip(), mode="eval").body) for side in equation.split("=")]
        except SyntaxError:
            raise refuse('cannot be read. Write restrictions like "x1 = x2, 2*x3 = 1".') from None
        rows += [np.r_[sides[0], 0]] * (len(sides) == 1)
        rows += [np.r_[(a - b)[:-1], 0, (b - a)[-1]] for a, b in itertools.pairwise(sides)]
    return np.array(rows)[:, :-2], np.array(rows)[:, -2], np.array(rows)[:, -1]


def _loosely(name: str) -> str:
    """A pattern for `name` in which the spaces beside its operators are optional."""
    return r"\s*".join(map(re.escape, re.findall(r"\w+(?: +\w+)*|\S", name))) or "(?!)"
