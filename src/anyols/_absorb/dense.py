"""The effects of a small problem whose weights are too uneven for the normal equations.

A light row that links heavy ones is lost in their sums of weights. An orthogonal factorisation of the dummies
themselves sees the roots of the weights, and so resolves twice as many decades.
"""

import itertools

from anyols._absorb.levels import Links
from anyols._backends import Array, Backend
from anyols._inputs.labels import Codes
from anyols._masks import positive
from anyols._solver.settings import tolerances

_UNEVEN = 1e4
"""Up to this ratio of weights, rounding in their sums stays below the accuracy of the iterations."""
_MOST_ENTRIES = 2**22
"""32 MB of dummies, which take a second or two to factor."""


def is_small(effects: list[Codes], rows: int) -> bool:
    counts = [effect.count for effect in effects]
    return len(effects) > 1 and rows * (sum(counts) - max(counts)) <= _MOST_ENTRIES


def are_uneven(ops: Backend, weights: Array) -> Array:
    return ops.xp.any((weights > 0) & (weights < ops.xp.max(weights) / _UNEVEN))


def solve_effects(
    ops: Backend, effects: list[Codes], links: Links, weights: Array, columns: Array
) -> list[Array]:
    """The effects, `(levels, c)`, that best fit `columns`, `(c, n)`. Only the largest has no dummies."""
    xp, (first, *rest) = ops.xp, links.order
    ids, count, root = effects[first].ids, effects[first].count, xp.sqrt(weights)

    def means(values: Array) -> Array:
        return ops.sum_at(ids, values * weights, count) / positive(ops, links.totals[first])

    def within(values: Array) -> Array:
        return (values - xp.take(means(values), ids, axis=1)) * root

    dummies = xp.concat(
        [ops.cast(ops.arange(effects[j].count, ids)[:, None] == effects[j].ids, root.dtype) for j in rest]
    )
    scale = 1 / xp.sqrt(positive(ops, xp.concat([links.totals[j] for j in rest])))[:, None]
    u, singular, vt = xp.linalg.svd((within(dummies) * scale).mT, full_matrices=False)
    real = singular > tolerances(ops, root.dtype).pivot  # the others belong to redundant dummies
    inverse = xp.where(real, 1 / positive(ops, singular), 0.0)
    solution = scale * (vt.mT @ ((within(columns) @ u) * inverse).mT)

    ends = [0, *itertools.accumulate(effects[j].count for j in rest)]
    values = {
        j: solution[start:end, :] for j, (start, end) in zip(rest, itertools.pairwise(ends), strict=True)
    }
    values[first] = means(columns - solution.mT @ dummies).mT
    return [values[j] for j in range(len(effects))]
