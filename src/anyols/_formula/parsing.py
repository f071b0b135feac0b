"""The text of a formula as terms, and the names that its expressions use."""

import ast
import dataclasses
import difflib
import functools
import keyword
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.utils.code import sanitize_variable_names


@dataclasses.dataclass(frozen=True)
class Expression:
    """A factor of a term: a column, or Python code."""

    text: str
    lookup: bool

    @functools.cached_property
    def syntax(self) -> tuple[ast.AST, dict[str, str]]:
        """The tree of the code, and the columns that stood in backticks, by their names in it."""
        aliases: dict[str, str] = {}
        return ast.parse(sanitize_variable_names(self.text, {}, aliases), mode="eval").body, aliases

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The columns and variables that it refers to."""
        if self.lookup:
            return (self.text,)
        tree, aliases = self.syntax
        nodes = list(ast.walk(tree))
        bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        found = [aliases.get(node.id, node.id) for node in nodes if isinstance(node, ast.Name)]
        quoted = [
            node.args[0] for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q"
        ]
        found += [str(node.value) for node in quoted if isinstance(node, ast.Constant)]
        return tuple(name for name in dict.fromkeys(found) if name not in bound)

    @functools.cached_property
    def called(self) -> frozenset[str]:
        """The names that it uses as functions or modules, which a column of that name does not hide."""
        nodes = [] if self.lookup else list(ast.walk(self.syntax[0]))
        return frozenset(n.func.id for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name))


Product = tuple[Expression, ...]


class Parsed(NamedTuple):
    text: str
    outcomes: tuple[Expression, ...]
    intercept: bool
    terms: tuple[Product, ...]
    effects: tuple[Product, ...]
    """What follows the bar."""

    @property
    def regressors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def expressions(self) -> tuple[Expression, ...]:
        absorbed = (factor for term in self.effects for factor in term)
        return tuple(dict.fromkeys((*self.outcomes, *self.regressors, *absorbed)))


@functools.lru_cache(256)
def parse(text: str, columns: tuple[str, ...]) -> Parsed:
    """`columns` are what a dot stands for."""
    try:
        formula = Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        odd = [
            name for name in columns if name in text and (keyword.iskeyword(name) or not name.isidentifier())
        ]
        hint = f" Put a name like {odd[0]!r} in backticks." if odd else ""
        raise ValueError(f"formula={text!r} cannot be read: {str(error).splitlines()[0]}{hint}") from None
    left = getattr(formula, "lhs", None)
    right = formula.rhs if left is not None else None
    parts = right if isinstance(right, tuple) else (right,)
    if not left or isinstance(left, tuple) or len(parts) > 2:
        raise ValueError(f'formula={text!r} is not of the form "y ~ x" or "y ~ x | effects". Write it so.')
    outcomes = _products(left)
    if len(outcomes) < len(left) or any(len(term) > 1 for term in outcomes):
        raise ValueError(f"formula={text!r} has an interaction or a number before the ~. Wrap it in I().")
    effects = _products(parts[1]) if len(parts) > 1 else ()
    intercept = bool(effects) or any(str(term) == "1" for term in parts[0])
    # As in R, the outcome does not explain itself, and nor does a dot repeat the effects.
    skipped = {*outcomes, *(effects if "." in text.replace("|", " ").split() else ())}
    terms = tuple(term for term in _products(parts[0]) if term not in skipped)
    return Parsed(text, tuple(term[0] for term in outcomes), intercept, terms, effects)


def _products(terms: Sequence[Any]) -> tuple[Product, ...]:
    return tuple(tuple(map(_expression, term.factors)) for term in terms if str(term) != "1")


def _expression(factor: Any) -> Expression:
    if factor.eval_method.value == "literal":
        raise ValueError(
            f"The formula multiplies a term by {factor.expr}. Write that as I({factor.expr} * x)."
        )
    return Expression(factor.expr, factor.eval_method.value == "lookup")


@functools.lru_cache(256)
def codings(parsed: Parsed, spanning: frozenset[Expression]) -> list[list[tuple[Expression, bool]]]:
    """The products that make a design of full rank, with which of the `spanning` factors lose a level."""
    if not spanning:
        return [[(factor, False) for factor in term] for term in parsed.terms]
    # formulaic decides this, from a frame of two rows whose columns stand for the factors.
    by_alias = {f"f{i}": factor for i, factor in enumerate(parsed.regressors)}
    alias = {factor: name for name, factor in by_alias.items()}
    frame = pd.DataFrame(
        {
            name: pd.Categorical([0, 1]) if factor in spanning else np.ones(2)
            for name, factor in by_alias.items()
        }
    )
    terms = [Term([Factor(alias[factor], eval_method="lookup") for factor in term]) for term in parsed.terms]
    ones = [Term([Factor("1", eval_method="literal")])] * parsed.intercept
    structure = Formula(ones + terms, _ordering="none").get_model_matrix(frame).model_spec.structure
    return [
        [(by_alias[part.factor.expr], part.reduced) for part in scoped.factors]
        for term in structure
        for scoped in term.scoped_terms
        if scoped.factors
    ]


def unknown_column(name: str, where: str, columns: Sequence[str] | Mapping[str, Any]) -> ValueError:
    by_lower = {column.lower(): column for column in columns}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    shown = ", ".join(list(columns)[:12]) + ", ..." * (len(columns) > 12)
    hint = f"Did you mean {by_lower[nearest[0]]!r}?" if nearest else f"Its columns are: {shown}."
    return ValueError(f"{where} names {name!r}, which is not a column of data. {hint}")
