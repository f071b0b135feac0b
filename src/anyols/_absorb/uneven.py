"""Weights that are too uneven for the normal equations: a light row is lost in its sums with heavy ones.

A small problem factors the dummies themselves, which sees the roots of the weights and so resolves twice as
many decades. A large one is corrected from its residuals, by solves with the weights clipped in turn to the
upper and the lower part of their range. Each turn is exact for effects that rest on rows in its part.
"""

import itertools
from typing import Any

from anyols._array import Array, Backend, positive
from anyols._inputs import Codes
from anyols._linalg import tolerances

NEEDS_FACTORING = 1e6
"""Up to this ratio of weights, the iterations lose no digit that matters."""
_MOST_ENTRIES = 2**20
"""So many entries of dummies are factored in a fraction of a second."""
NEEDS_TURNS = 1e10
"""The largest ratio of weights at which the iterations can be trusted."""
_OVERLAP = 1e4
"""The ratio that the two parts of the range share. Two turns divide the error by about this."""
TURNS = 3
"""The upper part comes first and last, since heavy rows matter most."""


def is_small(effects: list[Codes], rows: int) -> bool:
    counts = [effect.count for effect in effects]
    return rows * (sum(counts) - max(counts)) <= _MOST_ENTRIES


def ratio_exceeds(ops: Backend, weights: Array, ratio: float) -> Array:
    return ops.xp.any((weights > 0) & (weights < ops.xp.max(weights) / ratio))


def clipped(ops: Backend, weights: Array, turn: Any) -> Array:
    """The weights within the upper part of their range, or the lower in odd turns. Zero stays zero."""
    xp = ops.xp
    top = xp.max(weights) * (_OVERLAP / NEEDS_TURNS) ** (turn % 2)
    return xp.where(weights > 0, xp.maximum(xp.minimum(weights, top), top / NEEDS_TURNS), 0.0)


def factor_effects(ops: Backend, effects: list[Codes], weights: Array, columns: Array) -> list[Array]:
    """The effects, `(levels, c)`, that best fit `columns`, `(c, n)`. Only the largest has no dummies."""
    first, *rest = sorted(range(len(effects)), key=lambda j: -effects[j].count)
    xp = ops.xp
    totals = [positive(ops, ops.segments.bincount(effect.ids, weights, effect.count)) for effect in effects]
    ids, count, root = effects[first].ids, effects[first].count, xp.sqrt(weights)

    def means(values: Array) -> Array:
        return ops.segments.sum_at(ids, values * weights, count) / totals[first]

    def within(values: Array) -> Array:
        return (values - xp.take(means(values), ids, axis=1)) * root

    dummies = xp.concat(
        [ops.cast(ops.arange(effects[j].count, ids)[:, None] == effects[j].ids, root.dtype) for j in rest]
    )
    scale = 1 / xp.sqrt(xp.concat([totals[j] for j in rest]))[:, None]
    u, singular, vt = xp.linalg.svd((within(dummies) * scale).mT, full_matrices=False)
    real = singular > tolerances(ops, root.dtype).pivot  # the others belong to redundant dummies
    inverse = xp.where(real, 1 / positive(ops, singular), 0.0)
    solution = scale * (vt.mT @ ((within(columns) @ u) * inverse).mT)

    spans = itertools.pairwise([0, *itertools.accumulate(effects[j].count for j in rest)])
    values = {j: solution[start:end, :] for j, (start, end) in zip(rest, spans, strict=True)}
    values[first] = means(columns - solution.mT @ dummies).mT
    return [values[j] for j in range(len(effects))]
