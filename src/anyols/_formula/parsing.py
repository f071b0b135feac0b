"""The text of a formula as terms, and the names that its expressions use."""

import ast
import dataclasses
import difflib
import functools
import itertools
import keyword
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term

_PIECES = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|((?<![\w.])[^\W\d]\w*)|%in%""")
_ALIAS = re.compile(r"_column_([0-9a-f]*)_")


def alias(name: str) -> str:
    """An identifier for a column. Python would refuse some names, and change the letters of others."""
    plain = (
        name.isidentifier() and not keyword.iskeyword(name) and unicodedata.normalize("NFKC", name) == name
    )
    return name if plain else f"_column_{name.encode().hex()}_"


def unalias(code: str, quote: str = "") -> str:
    return _ALIAS.sub(lambda found: quote + bytes.fromhex(found[1]).decode() + quote, code)


@dataclasses.dataclass(frozen=True)
class Expression:
    """A factor of a term: a column, or Python code. Columns in it go by their `alias`."""

    code: str
    lookup: bool

    @functools.cached_property
    def text(self) -> str:
        return unalias(self.code, "" if self.lookup else "`")

    @functools.cached_property
    def tree(self) -> ast.AST:
        """The code, with `Q("name")` as the column that it quotes."""
        return _Unquoter().visit(ast.parse(self.code, mode="eval").body)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The columns and variables that it refers to."""
        if self.lookup:
            return (self.text,)
        nodes = list(ast.walk(self.tree))
        bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return tuple(
            dict.fromkeys(unalias(n.id) for n in nodes if isinstance(n, ast.Name) and n.id not in bound)
        )

    @functools.cached_property
    def called(self) -> frozenset[str]:
        """The names that it uses as functions, which a column of that name does not hide."""
        nodes = [] if self.lookup else list(ast.walk(self.tree))
        return frozenset(n.func.id for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name))


class _Unquoter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return ast.Name(alias(name), ast.Load())
        return self.generic_visit(node)


Product = tuple[Expression, ...]


class Parsed(NamedTuple):
    text: str
    outcomes: tuple[Expression, ...]
    intercept: bool
    terms: tuple[Product, ...]
    effects: tuple[Product, ...]
    """What follows the bar."""
    mentioned: tuple[str, ...]
    """The columns that stand alone in the text, those that it subtracts included."""

    @property
    def regressors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def expressions(self) -> tuple[Expression, ...]:
        absorbed = (factor for term in self.effects for factor in term)
        return tuple(dict.fromkeys((*self.outcomes, *self.regressors, *absorbed)))


@functools.lru_cache(256)
def parse(text: str, columns: tuple[str, ...]) -> Parsed:
    """`columns` are what a dot stands for, less those of the outcome and the effects."""
    parsed = _parse(text, columns)
    if "." not in (token.token for token in tokenize(_with_aliases(text))):
        return parsed
    taken = {
        name for factor in (*parsed.outcomes, *itertools.chain(*parsed.effects)) for name in factor.names
    }
    return _parse(text, tuple(name for name in columns if name not in taken))


def _with_aliases(text: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        string, quoted, word = found.groups()
        if quoted is not None or (word and not word.isascii()):
            return alias(word or quoted)
        return string or word or ":"  # R reads a %in% b as a:b, and formulaic as b / a

    return _PIECES.sub(replacement, text)


def _parse(text: str, columns: tuple[str, ...]) -> Parsed:
    code = _with_aliases(text)
    if re.search(r"\|[^()]*(\^\s*[^\W\d]|\[)[^|)]*$", code):
        raise ValueError(
            f"formula={text!r}: write a combined effect as a:b. Varying slopes are not supported."
        )
    try:
        formula = Formula(code, _context={"__formulaic_variables_available__": list(map(alias, columns))})
    except (FormulaicError, SyntaxError) as error:
        odd = [name for name in columns if alias(name) != name and name in text and f"`{name}`" not in text]
        hint = f" Put a name like {odd[0]!r} in backticks." if odd else ""
        raise ValueError(
            f"formula={text!r} cannot be read: {unalias(str(error).splitlines()[0])}{hint}"
        ) from None
    left = getattr(formula, "lhs", None)
    right = formula.rhs if left is not None else None
    parts = right if isinstance(right, tuple) else (right,)
    if not left or isinstance(left, tuple) or len(parts) > 2:
        raise ValueError(f'formula={text!r} is not of the form "y ~ x" or "y ~ x | effects". Write it so.')
    tokens = list(tokenize(code))
    before = list(itertools.takewhile(lambda token: not token.token.startswith("~"), tokens))
    if any(token.kind.value in ("operator", "value") and token.token != "+" for token in before):
        raise ValueError(f"formula={text!r} has arithmetic before the ~. Wrap it in I().")
    outcomes, effects = _products(left), _products(parts[1]) if len(parts) > 1 else ()
    intercept = bool(effects) or any(str(term) == "1" for term in parts[0])
    terms = tuple(term for term in _products(parts[0]) if term not in outcomes)  # as in R
    mentioned = tuple(
        unalias(token.token) for token in tokens if token.kind.value == "name" and token.token != "."
    )
    return Parsed(text, tuple(term[0] for term in outcomes), intercept, terms, effects, mentioned)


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
    by_label = {f"f{i}": factor for i, factor in enumerate(parsed.regressors)}
    label = {factor: name for name, factor in by_label.items()}
    frame = pd.DataFrame(
        {
            name: pd.Categorical([0, 1]) if factor in spanning else np.ones(2)
            for name, factor in by_label.items()
        }
    )
    terms = [Term([Factor(label[factor], eval_method="lookup") for factor in term]) for term in parsed.terms]
    ones = [Term([Factor("1", eval_method="literal")])] * parsed.intercept
    structure = Formula(ones + terms, _ordering="none").get_model_matrix(frame).model_spec.structure
    return [
        [(by_label[part.factor.expr], part.reduced) for part in scoped.factors]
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
