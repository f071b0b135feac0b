"""What the labels alone decide: links, connected components, nesting and the rank of pairs."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from anyols._array import Array, Backend, Sparse
from anyols._inputs import Codes

Components: TypeAlias = dict[tuple[int, int], tuple[Array, Array]]
"""For each pair of effects, in their given order: the connected component of each of their levels."""


class Links(NamedTuple):
    """The cross-products of the dummies."""

    totals: list[Array]
    """The weight of each level of each effect."""
    pairs: dict[tuple[int, int], Sparse]
    """The weight that the levels of two effects share. The one with more levels is first."""
    order: list[int]
    """The effects, by falling number of levels."""
    unexplained: list[Array]
    """For each later effect in that order: the weight of its levels that the first does not explain."""

    @classmethod
    def of(cls, ops: Backend, effects: Sequence[Codes], weights: Array) -> "Links":
        order = sorted(range(len(effects)), key=lambda j: -effects[j].count)

        def shared(pair: tuple[int, int]) -> Sparse:
            a, b = (effects[j] for j in pair)
            return ops.sparse(a.ids, b.ids, weights, (a.count, b.count))

        pairs = list(itertools.combinations(order, 2))
        totals = [ops.segments.bincount(effect.ids, weights, effect.count) for effect in effects]
        matrices = dict(zip(pairs, ops.blocks.together(shared, pairs), strict=True))
        unexplained = ops.blocks.together(
            lambda j: matrices[order[0], j].unexplained(totals[order[0]]), order[1:]
        )
        return cls(totals, matrices, order, unexplained)

    def times(self, values: Sequence[Array]) -> list[Array]:
        """DᵀWD times the `values`, `(levels, columns)`, of each effect."""
        products = [own * total[:, None] for own, total in zip(values, self.totals, strict=True)]
        for (i, j), shared in self.pairs.items():
            products[i] += shared.times(values[j])
            products[j] += shared.transposed_times(values[i])
        return products

    def components(self, ops: Backend) -> Components:
        labels = ops.blocks.together(lambda matrix: matrix.components(), list(self.pairs.values()))
        found = zip(self.pairs, labels, strict=True)
        return {(min(i, j), max(i, j)): (a, b) if i < j else (b, a) for (i, j), (a, b) in found}


def pairwise_rank(
    ops: Backend, present: Sequence[Array], components: Components, counted: Sequence[Array]
) -> Array:
    """The rank of a constant and the dummies of the `counted` effects, if those are at most two.

    Each effect loses a level to the constant, and a pair loses one more for each further component.
    """
    xp, integer = ops.xp, ops.widest("int", present[0])
    marks = [ops.cast(own, integer) for own in present]
    rank = 1 + sum(xp.where(own, xp.sum(levels) - 1, 0) for own, levels in zip(counted, marks, strict=True))
    for (i, j), (_, labels) in components.items():
        none = ops.full((marks[i].shape[0] + marks[j].shape[0],), 0, marks[j])
        count = xp.sum(ops.segments.max_at(none, labels, marks[j]))
        rank = rank - xp.where(counted[i] & counted[j], count - 1, 0)
    return rank
