"""What the labels alone decide: singletons, connected components, and degrees of freedom."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from anyols._backends import Array, Backend, Sparse
from anyols._inputs.labels import Codes


class Links(NamedTuple):
    """The cross-products of the dummies."""

    totals: list[Array]
    """The weight of each level of each effect."""
    pairs: dict[tuple[int, int], Sparse]
    """The weight that the levels of two effects share. The one with more levels is first."""
    order: list[int]
    """The effects, by falling number of levels."""

    @classmethod
    def of(cls, ops: Backend, effects: Sequence[Codes], weights: Array) -> "Links":
        order = sorted(range(len(effects)), key=lambda j: -effects[j].count)

        def shared(pair: tuple[int, int]) -> Sparse:
            a, b = (effects[j] for j in pair)
            return ops.sparse(a.ids, b.ids, weights, (a.count, b.count))

        pairs = list(itertools.combinations(order, 2))
        totals = [level_sums(ops, effect, weights) for effect in effects]
        return cls(totals, dict(zip(pairs, ops.together(shared, pairs), strict=True)), order)

    def components(self, ops: Backend) -> dict[tuple[int, int], tuple[Array, Array]]:
        """The component of each level, for each pair of effects in their given order."""
        found = zip(
            self.pairs,
            ops.together(lambda matrix: matrix.components(), list(self.pairs.values())),
            strict=True,
        )
        return {(min(i, j), max(i, j)): (a, b) if i < j else (b, a) for (i, j), (a, b) in found}


def level_sums(ops: Backend, effect: Codes, values: Array) -> Array:
    return ops.sum_at(effect.ids, values[None, :], effect.count)[0, :]


def without_singletons(ops: Backend, effects: Sequence[Codes], counts: Array) -> Array:
    """`counts` of the rows, with zero for any that is alone in a level, or is left so by that."""
    xp = ops.xp

    def drop(state: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, again = state[0], state[1] & False
        for effect in effects:
            single = level_sums(ops, effect, counts) == 1
            if ops.may_hold(single):
                counts, again = xp.where(xp.take(single, effect.ids), 0.0, counts), again | xp.any(single)
        return counts, again

    start = counts, xp.any(counts[:1] >= 0)
    return ops.loop(lambda state: state[1], drop, start, limit=counts.shape[0])[0]


def is_nested(ops: Backend, effect: Codes, clusters: Codes, used: Array) -> Array:
    """Whether each level of `effect` lies within one cluster."""
    xp, ids = ops.xp, ops.xp.where(used, clusters.ids, -1)
    some = ops.max_at(ops.full((effect.count,), -1, ids), effect.ids, ids)
    return xp.all((xp.take(some, effect.ids) == ids) | ~used)


def count_parameters(
    ops: Backend,
    totals: Sequence[Array],
    components: dict[tuple[int, int], tuple[Array, Array]],
    counted: Sequence[Array],
) -> Array:
    """The rank of a constant and the dummies of the `counted` effects. Exact for two; for more, a bound.

    An effect loses a level for each component that it forms with an earlier one.
    """
    xp, integer = ops.xp, ops.widest("int", totals[0])
    rank = ops.full((), 1, totals[0], integer)
    for j, total in enumerate(totals):
        present, lost = ops.cast(total > 0, integer), xp.ones_like(rank)
        for i in range(j):
            seen = ops.max_at(
                ops.full((totals[i].shape[0] + total.shape[0],), 0, rank), components[i, j][1], present
            )
            lost = xp.maximum(lost, xp.where(counted[i], xp.sum(seen), lost))
        rank = rank + xp.where(counted[j], xp.sum(present) - lost, 0)
    return rank
