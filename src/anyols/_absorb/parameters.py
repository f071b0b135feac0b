"""How many parameters the effects use, in all and for the factor of clustered errors."""

import functools
import operator
from typing import NamedTuple

from anyols._absorb import levels
from anyols._absorb.levels import Components, Links
from anyols._absorb.rank import Rank, dummy_rank
from anyols._array import Array, Backend
from anyols._inputs import Codes


class Parameters(NamedTuple):
    total: Array
    not_nested: Array
    """The rank of a constant and the effects that do not lie within the clusters."""
    null_vectors: tuple[Array, ...]
    error: Array
    """These two are as in `Rank`. One or two effects need no null vectors."""


def count_parameters(
    ops: Backend,
    effects: list[Codes],
    clusters: list[Codes],
    used: Array,
    links: Links,
    components: Components,
    weighted: bool,
) -> Parameters:
    """`links` are those of the rows that are `used`, and may be `weighted`."""
    xp, present, like = ops.xp, [total > 0 for total in links.totals], links.totals[0]
    never = ops.full((), False, used)

    def is_nested(effect: Codes) -> Array:
        within = (ops.segments.is_nested(effect.ids, effect.count, way.ids, used) for way in clusters)
        return functools.reduce(operator.or_, within, never)

    counted = [~is_nested(effect) for effect in effects]
    not_nested = levels.pairwise_rank(ops, present, components, counted)
    if len(effects) < 3:
        total = levels.pairwise_rank(ops, present, components, [~never] * len(effects))
        return Parameters(total, not_nested, (), ops.full((), 0, like))

    rows = used.shape[0]
    links = Links.of(ops, effects, ops.cast(used, like.dtype)) if weighted else links
    total, null_vectors, error = dummy_rank(ops, links, components, rows)
    number = xp.count_nonzero(xp.stack(counted))

    def without_nested() -> Rank:
        # A constant stands in for each nested effect, so that shapes do not depend on which they are.
        others = [Codes(xp.where(own, e.ids, 0), e.count) for own, e in zip(counted, effects, strict=True)]
        own = Links.of(ops, others, ops.cast(used, like.dtype))
        return dummy_rank(ops, own, own.components(ops), rows)._replace(null_vectors=())

    some = Rank(xp.where(number == len(effects), total, not_nested), (), error)
    if clusters and len(effects) > 3:
        some = ops.flow.when((number >= 3) & (number < len(effects)), without_nested, some)
    return Parameters(total, some.rank, null_vectors, xp.maximum(error, some.error))
