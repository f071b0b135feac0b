"""Which factors of each term lose a level, so that the design has full rank.

A factor with all its levels spans its contrasts and a constant. So a term spans a set of margins: the
products of its numbers with the contrasts of some of its factors. It is given columns only for those margins
that nothing before it spans, as in R.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyols._formula.expression import Expression, Product
from anyols._formula.parsing import Parsed
from anyols._formula.terms import check_size

Margin = frozenset[Expression]


class Part(NamedTuple):
    factor: Expression
    reduced: bool
    """Whether it is coded by its contrasts, and not by a dummy for every level."""


def layout(
    parsed: Parsed, spanning: frozenset[Expression], absorbed: Mapping[Product, Sequence[Margin]]
) -> list[list[Part]]:
    """The parts of each block of columns.

    `spanning` are the factors whose levels add up to a constant. For a term, `absorbed` has sets of its
    factors that are constant within the levels of some effect, which thus spans any product of them.
    """
    spanned: set[Margin] = {Margin()} if parsed.intercept else set()
    blocks = []
    for term in parsed.terms:
        margins = _new_margins(term, spanning, spanned, absorbed.get(term, ()))
        spanned |= margins
        blocks += _merged(term, margins, spanning)
    return blocks


def _new_margins(
    term: Product, spanning: frozenset[Expression], spanned: set[Margin], absorbed: Sequence[Margin]
) -> set[Margin]:
    """The term itself is always one: if the effects span that too, the fit says so."""
    found, pending = {Margin(term)}, [Margin(term)]
    while pending:
        larger = pending.pop()
        for margin in (larger - {factor} for factor in larger & spanning):
            if not (margin in found or margin in spanned or any(margin <= each for each in absorbed)):
                found.add(margin)
                pending.append(margin)
        check_size(len(found))
    return found


def _merged(term: Product, margins: set[Margin], spanning: frozenset[Expression]) -> list[list[Part]]:
    """The fewest blocks: a product, and the same times a factor's contrasts, is that times all its levels."""
    blocks: dict[frozenset[Part], int] = {}
    ordered = sorted(margins, key=lambda margin: (len(margin), [f not in margin for f in term]))
    for position, margin in enumerate(ordered):
        block = frozenset(Part(factor, factor in spanning) for factor in margin)
        while parts := [part for part in block if part.reduced and block - {part} in blocks]:
            part = min(parts, key=lambda part: blocks[block - {part}])
            del blocks[block - {part}]
            block = block - {part} | {part._replace(reduced=False)}
        blocks[block] = position
    return [sorted(block, key=lambda part: term.index(part.factor)) for block in blocks if block]
