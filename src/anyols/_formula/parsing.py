"""The text of a formula as its outcomes, terms and effects."""

import ast
import functools
import itertools
import re
from typing import NamedTuple

from anyols._formula.expression import Expression, Product, alias, shown
from anyols._formula.habits import refuse_stata
from anyols._formula.precedence import read_code
from anyols._formula.terms import Expansion, Repeat
from anyols._formula.tokens import Token, split, tokenize, with_aliases


class Parsed(NamedTuple):
    text: str
    outcomes: tuple[Expression, ...]
    intercept: bool
    terms: tuple[Product, ...]
    effects: tuple[Product, ...]
    """What follows the bar."""
    mentioned: tuple[str, ...]
    """The columns that stand alone in the text, those that it subtracts included."""
    repeats: tuple[Repeat, ...]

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
    known = frozenset(columns)
    refuse_stata(text, known)
    try:
        return _parse(text, with_aliases(text, known), columns)
    except SyntaxError as error:
        unquoted = re.sub("`[^`]*`", "", text)
        odd = [name for name in columns if not name.isdigit() and alias(name) != name and name in unquoted]
        odd = [name for name in odd if with_aliases(name, known) == name]
        hint = f" Put a name like {odd[0]!r} in backticks." if odd else ""
        raise ValueError(f"formula={text!r} cannot be read: {error.msg}{hint}") from None


def _parse(text: str, code: str, columns: tuple[str, ...]) -> Parsed:
    sides = split(tokenize(code), "~")
    regressors, *after_bar = split(sides[-1], "|")
    if len(sides) != 2 or not sides[0] or len(after_bar) > 1:
        raise ValueError(f'formula={text!r} is not of the form "y ~ x" or "y ~ x | effects". Write it so.')
    outcomes = _outcomes(code, sides[0])
    effects = _effects(code, after_bar[0] if after_bar else [])
    taken = {name for f in itertools.chain(outcomes, *effects.terms) for name in f.operands.values()}
    right = Expansion(code, regressors, dot=[name for name in columns if name not in taken])
    terms = tuple(term for term in right.terms if len(term) > 1 or term[0] not in outcomes)  # as in R
    intercept, mentioned = right.intercept or bool(effects.terms), (*right.mentioned, *effects.mentioned)
    return Parsed(text, outcomes, intercept, terms, effects.terms, mentioned, tuple(right.repeats))


def _outcomes(code: str, tokens: list[Token]) -> tuple[Expression, ...]:
    """Before the ~, a plus lists outcomes, as R's cbind() does. Any other operator is arithmetic, as in R."""
    written = code[tokens[0].start : tokens[-1].end]
    if all(token.kind == "factor" or token.text in ("+", "(", ")") for token in tokens):
        listed = (term[0] for term in Expansion(code, tokens).terms)
        return tuple(itertools.chain.from_iterable(map(_unbound, listed)))
    if len(split(tokens, "+")) > 1:
        raise SyntaxError(
            f"it has arithmetic before the ~, where + lists outcomes. For one outcome, write "
            f"I({shown(written)}); for several, wrap each in I()."
        )
    return (read_code(f"I({written})"),)


def _unbound(outcome: Expression) -> list[Expression]:
    match ast.parse(outcome.code, mode="eval").body:
        case ast.Call(func=ast.Name(id="cbind"), args=[_, *_] as parts, keywords=[]):
            return [Expression(ast.unparse(part), isinstance(part, ast.Name)) for part in parts]
    return [outcome]


def _effects(code: str, tokens: list[Token]) -> Expansion:
    for token, following in itertools.zip_longest(tokens, tokens[1:]):
        combined = token.text == "^" and following is not None and following.kind == "factor"
        if combined or re.match(r"\w+\[", token.text):
            raise SyntaxError("write a combined effect as a:b. Varying slopes are not supported.")
    if any(token.text == "." for token in tokens):
        raise SyntaxError("a dot cannot follow the bar. Name each effect.")
    return Expansion(code, tokens)
