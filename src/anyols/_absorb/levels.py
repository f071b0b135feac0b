"""What the labels alone decide: links, connected components and degrees of freedom."""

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


def is_nested(ops: Backend, effect: Codes, clusters: Codes, used: Array) -> Array:
    """Whether each level of `effect` lies within one cluster."""
    xp, ids = ops.xp, ops.xp.where(used, clusters.ids, -1)
    some = ops.max_at(ops.full((effect.count,), -1, ids), effect.ids, ids)
    return xp.all((xp.take(some, effect.ids) == ids) | ~used)


def overlaps(
    ops: Backend, present: Sequence[Array], components: dict[tuple[int, int], tuple[Array, Array]]
) -> Array:
    """The number of connected components of each pair of effects; on the diagonal, the number of levels."""
    xp, integer = ops.xp, ops.widest("int", present[0])

    def count(i: int, j: int) -> Array:
        marks = ops.cast(present[j], integer)
        if i == j:
            return xp.sum(marks)
        none = ops.full((present[i].shape[0] + present[j].shape[0],), 0, marks)
        return xp.sum(ops.max_at(none, components[i, j][1], marks))

    effects = range(len(present))
    counts = {pair: count(*pair) for pair in itertools.combinations_with_replacement(effects, 2)}
    return xp.stack([xp.stack([counts[min(i, j), max(i, j)] for j in effects]) for i in effects])


def count_parameters(ops: Backend, overlap: Array, counted: Array) -> Array:
    """The rank of a constant and the dummies of the `counted` effects. Exact for two; for more, a bound.

    An effect loses a level for each component that it forms with an earlier one. Taking next the one that
    loses most (Prim's spanning tree) makes the order in which they were given irrelevant.
    """
    xp, levels = ops.xp, ops.xp.linalg.diagonal(overlap)
    rank, lost, place = ops.full((), 1, levels), xp.ones_like(levels), ops.arange(levels.shape[0], levels)
    for _ in range(levels.shape[0]):
        chosen = counted & (place == xp.argmax(xp.where(counted, lost, 0)))
        rank = rank + xp.sum(xp.where(chosen, levels - lost, 0))
        lost, counted = xp.maximum(lost, xp.max(xp.where(chosen, overlap, 0), axis=1)), counted & ~chosen
    return rank
