"""The algebra of terms (Wilkinson and Rogers, 1973), expanded as it is read, by recursive descent.

sum         = product, joined by + or -
product     = interaction, joined by * or /
interaction = power, joined by : or %in%
power       = atom, perhaps with ^ or ** and a whole number
atom        = factor, number, dot, or a sum in parentheses
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from anyols._formula.expression import Expression, Product, alias, shown, unalias
from anyols._formula.precedence import as_meant, read_code
from anyols._formula.tokens import Token, split
from anyols._inputs import MOST_COLUMNS

Terms = dict[frozenset[Expression], Product]
"""Products in the order in which they arose. The order of the factors does not make a new one."""


class Repeat(NamedTuple):
    """A factor times itself. The algebra takes that for the factor, which is wrong for most numbers."""

    factor: Expression
    written: str
    meant: str


def check_size(count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"The formula expands to {count:,} columns or more, and the limit is {MOST_COLUMNS:,}. "
            "Cross fewer terms, or absorb large factors, as in y ~ x | a:b."
        )


class Expansion:
    """The terms of one part of a formula. `dot` holds the columns that a dot stands for."""

    def __init__(self, code: str, tokens: list[Token], dot: Sequence[str] = ()) -> None:
        self._code, self._tokens, self._dot, self._position = code, tokens, dot, 0
        self.intercept = True
        self.repeats: list[Repeat] = []
        self.mentioned: list[str] = []
        """The columns that stand alone, those that are subtracted included."""
        self._numbers: list[int] = []
        """The positions of the zeros and ones that have set the intercept."""
        terms = self._sum(negated=False) if tokens else {}
        if self._position < len(tokens):
            raise self._unexpected()
        self.terms = tuple(sorted(terms.values(), key=len))

    def _sum(self, negated: bool) -> Terms:
        terms: Terms = {}
        first = self._position
        while self._position == first or self._next() in ("+", "-"):
            subtracted = False
            while sign := self._take("+", "-"):
                subtracted ^= sign == "-"
            part = self._product(negated ^ subtracted)
            if subtracted:
                terms = {key: term for key, term in terms.items() if key not in part}
            else:
                terms.update((key, term) for key, term in part.items() if key not in terms)
        return terms

    def _product(self, negated: bool) -> Terms:
        start, terms = self._position, self._interaction(negated)
        while operator := self._take("*", "/"):
            other = self._interaction(negated)
            self._check_product(start, terms, other)
            outer = terms.values() if operator == "*" else [tuple(_factors(terms))]
            alone = other.values() if operator == "*" else ()
            terms = _distinct(itertools.chain(terms.values(), alone, _crossed(outer, other.values())))
        return terms

    def _interaction(self, negated: bool) -> Terms:
        start, terms = self._position, self._power(negated)
        while self._take(":", "%in%"):
            other = self._power(negated)
            self._check_product(start, terms, other)
            terms = _distinct(_crossed(terms.values(), other.values()))
        return terms

    def _power(self, negated: bool) -> Terms:
        start, base = self._position, self._atom(negated)
        if not self._take("^", "**"):
            return base
        exponent = self._next()
        if not exponent.isdecimal() or int(exponent) == 0:
            raise self._arithmetic(start)
        self._position += 1
        self._refuse_numbers(start)
        terms = base
        for _ in range(int(exponent) - 1):
            count, terms = len(terms), _distinct(_crossed(terms.values(), base.values()))
            if len(terms) == count:
                break
        if int(exponent) > 1 and len(terms) == len(base) and not self._has_dot(start):
            written = self._text(start)
            meant = f"I({written.replace('^', '**').replace(':', '*')})"
            self.repeats += [Repeat(factor, written, meant) for factor in _factors(base)]
        return terms

    def _atom(self, negated: bool) -> Terms:
        if self._take("("):
            terms = self._sum(negated)
            if not self._take(")"):
                raise self._unexpected()
            return terms
        if self._take("."):
            return _distinct((Expression(alias(name), lookup=True),) for name in self._dot)
        if not self._next() or (token := self._tokens[self._position]).kind == "operator":
            raise self._unexpected()
        if token.kind == "number":
            if token.text not in ("0", "1"):
                raise self._arithmetic(self._position)
            self.intercept = (token.text == "1") != negated
            self._numbers.append(self._position)
            self._position += 1
            return {}
        self._position += 1
        factor = _factor(token.text)
        self.mentioned += [factor.text] * factor.lookup
        return _distinct([(factor,)])

    def _check_product(self, start: int, left: Terms, right: Terms) -> None:
        """A sum times a sum means all their pairs, as a dot does. One term times itself does not."""
        self._refuse_numbers(start)
        if 1 in (len(left), len(right)) and not self._has_dot(start):
            for factor in _factors(left).keys() & _factors(right).keys():
                self.repeats.append(Repeat(factor, self._text(start), f"I({shown(factor.code)}**2)"))

    def _refuse_numbers(self, start: int) -> None:
        if self._numbers and self._numbers[-1] >= start:
            raise self._arithmetic(start)

    def _next(self) -> str:
        return self._tokens[self._position].text if self._position < len(self._tokens) else ""

    def _take(self, *operators: str) -> str | None:
        if (text := self._next()) not in operators:
            return None
        self._position += 1
        return text

    def _has_dot(self, start: int) -> bool:
        return any(token.text == "." for token in self._tokens[start : self._position])

    def _text(self, start: int) -> str:
        return shown(self._code[self._tokens[start].start : self._tokens[self._position - 1].end])

    def _as_code(self, position: int) -> str | None:
        """The summand that holds a token, as it would be written in I()."""
        token = self._tokens[position]
        run = next((run for run in split(self._tokens, "+") if token in run), [token])
        return as_meant(f"I({self._code[run[0].start : run[-1].end]})")

    def _arithmetic(self, position: int) -> SyntaxError:
        meant = self._as_code(position) or "I(2 * x)"
        return SyntaxError(
            f"its operators combine terms, and its only numbers are + 0, - 1 and + 1 for the intercept. "
            f"For arithmetic, write {meant.replace(' ** ', '**')}."
        )

    def _unexpected(self) -> SyntaxError:
        text = self._next()
        if not text:
            return SyntaxError("a term is missing at the end.")
        if text == "|":
            return SyntaxError("random effects are not supported. For fixed ones, write y ~ x | g.")
        meant = self._as_code(self._position)
        remedy = f"For an expression, write {meant}." if meant else "Join the names of columns with +."
        return SyntaxError(f"{shown(text)} is out of place. {remedy}")


def _factor(code: str) -> Expression:
    """A lone word is a column, whatever Python would make of it. So is one like x.1, but not date.dt.year."""
    has_attributes = "." in code and all(part.isidentifier() for part in code.split("."))
    if re.fullmatch(r"[\w.]+", code) and not has_attributes:
        return Expression(alias(unalias(code)), lookup=True)
    return read_code(code)


def _factors(terms: Terms) -> dict[Expression, None]:
    return dict.fromkeys(itertools.chain.from_iterable(terms.values()))


def _crossed(left: Iterable[Product], right: Iterable[Product]) -> Iterable[Product]:
    return (a + b for a, b in itertools.product(left, right))


def _distinct(products: Iterable[Product]) -> Terms:
    terms: Terms = {}
    for product in products:
        if (key := frozenset(product)) not in terms:
            terms[key] = product if len(key) == len(product) else tuple(dict.fromkeys(product))
            check_size(len(terms))
    return terms
