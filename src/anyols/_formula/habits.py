"""What users of R and Stata type, and what to write for it. The functions that work are in `functions`."""

import ast
import collections
import re
from collections.abc import Collection

import pandas as pd

from anyols._formula.expression import STRING, Expression, shown

R_WORDS = {
    "TRUE": "True",
    "FALSE": "False",
    "as.factor": "factor",
    "as.numeric": "as_numeric",
    "as.double": "as_numeric",
    "as.integer": "as_integer",
    "is.na": "isna",
    "na.rm": "skipna",
}

_LAG = "lag({0}), or in a panel {0}.groupby(unit).shift(1)"
_LEAD = "lag({0}, -1), or in a panel {0}.groupby(unit).shift(-1)"
_DIFFERENCE = "{0}.diff(), or in a panel {0}.groupby(unit).diff()"
_IN_PLACE_OF = {
    "offset": "I({y} - {0}) before the ~, and add {0} to predictions",
    "i": "C({0}), or C({0}, Treatment(baseline)):x for its products with x",
    "l": _LAG,
    "L": _LAG,
    "f": _LEAD,
    "lead": _LEAD,
    "d": _DIFFERENCE,
    "diff": _DIFFERENCE,
    "cumsum": "{0}.cumsum(), or in a panel {0}.groupby(unit).cumsum()",
    "rank": "{0}.rank()",
    "quantile": "{0}.quantile(q)",
    "cut": "pd.cut({0}, breaks)",
    "ns": "cr({0}, df=4, constraints='center')",
    "s": "bs({0}, df=5)",
    "ordered": "C({0}, contr.poly)",
    "interaction": "C({0}):C({1})",
    "inrange": "{0}.between(low, high)",
    "inlist": "{0}.isin([...])",
    "missing": "{0}.isna()",
    "as.character": "C({0})",
    "as.logical": "I({0} != 0)",
    "as.Date": "pd.to_datetime({0})",
}

_STATA_FACTOR = re.compile(r"(?<![\w.])(?:(i|c|i?bn|i?b\d+|[LlFfDd]\d*)\.)?(\w+|\([\w\s]+\))")
_STATA_TERM = re.compile(rf"{STRING}|`[^`]*`|({_STATA_FACTOR.pattern}(?:\s*##?\s*{_STATA_FACTOR.pattern})*)")


def undefined_function(name: str, expression: Expression, outcome: Expression) -> ValueError:
    remedy = "Define or import it."
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.Call) and shown(node.func).strip("`") == name and name in _IN_PLACE_OF:
            arguments = [f"({shown(a)})" if isinstance(a, ast.BinOp) else shown(a) for a in node.args]
            instead = _IN_PLACE_OF[name].format(*arguments, "x", "z", y=shown(outcome.code))
            remedy = f"Write {instead}. A function of your own must be defined or imported."
    return ValueError(f"The formula calls {name}(), which is not defined. {remedy}")


def refuse_stata(text: str, columns: Collection[str]) -> None:
    """Raise with the translation of a term such as i.g, c.x#c.x or L.x."""
    for found in _STATA_TERM.finditer(text):
        term = found[1]
        if term is None or term in columns or text[found.end() :].startswith("."):
            continue
        prefix, name = _STATA_FACTOR.findall(term)[0]
        attribute = prefix in columns and hasattr(pd.Series, name)
        method = text[found.end() :].startswith("(")
        if "#" in term or (prefix and (name in columns or name[0] == "(") and not (attribute or method)):
            instead = _from_stata(term)
            if prefix.lower().startswith(("l", "f", "d")):
                instead += f". In a panel, group it first, as in {name}.groupby(unit).shift(1)"
            raise ValueError(f"formula={text!r}: {term} is Stata's notation. Write {instead}.")


def _from_stata(term: str) -> str:
    counts = collections.Counter(_factor_from_stata(*parts) for parts in _STATA_FACTOR.findall(term))
    crossed = "##" in term
    factors = []
    for factor, count in counts.items():
        powers = [factor, *(f"I({factor}**{power})" for power in range(2, count + 1))]
        factors.append(f"({' + '.join(powers)})" if crossed and count > 1 else powers[-1])
    return (" * " if crossed else ":").join(factors)


def _factor_from_stata(prefix: str, name: str) -> str:
    if name.startswith("("):
        return f"({' + '.join(_factor_from_stata(prefix, each) for each in name[1:-1].split())})"
    letters, number = prefix.rstrip("0123456789"), prefix.lstrip("ibncLlFfDd")
    match letters.lower():
        case "c":
            return name
        case "b" | "ib":
            return f"C({name}, Treatment({number}))"
        case "l":
            return f"lag({name}, {number})" if number else f"lag({name})"
        case "f":
            return f"lag({name}, -{number or 1})"
        case "d":
            return name + ".diff()" * int(number or 1)
    return f"C({name})"  # as Stata takes a bare name beside #
