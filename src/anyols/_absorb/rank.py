"""The rank of the dummies D of three or more effects: their number, less the dimension of their null space.

Pairs of effects give most null vectors, and a reference level for each. Others, like the trend that age,
period and cohort share, are found by probing: solve DᵀD·α = DᵀD·r for random effects r, and what does not
come back, r - α, is a random null vector. Holding at zero a level where that is not zero removes one
dimension. This goes on until everything comes back, so no basis of the null space is ever stored.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyols._absorb import projection
from anyols._absorb.levels import Components, Links
from anyols._absorb.references import References
from anyols._array import Array, Backend, positive

_PROBES = 3
"""The fewest at a time, and the number that a fit keeps to tell which predictions are estimable."""
_SPARE_PROBES = 2
"""A search is over when this many find nothing new. Both miss a null vector about once in a million."""
_MOST_PROBES = 256
"""Eliminating among the probes costs the square of their number."""
_FREE_VALUES = 2**17
"""While rows times probes stay below this, more probes cost next to nothing."""
_MOST_VALUES = 2**22
"""Levels times probes stay below this, to bound memory."""
_FIRST_SLACK = 1e4
"""The first solve stops this much earlier. If next to nothing is left, that is proof enough."""
_MOST_PASSES = 12
"""In float32, each solve leaves the bias of its ridge, which the next one shrinks."""
_SHARES = 2**20
"""Pivots are compared as integers, in so many steps."""


class Rank(NamedTuple):
    rank: Array
    null_vectors: tuple[Array, ...]
    """For each effect, `(levels, probes)`: random null vectors that are zero at the references.

    Their sum over the levels of a row is below one if it is zero to rounding.
    """
    error: Array
    """What the iterations left, as in `projection.solve_effects`."""


class _Search(NamedTuple):
    """Its vectors are the levels of all the effects, end to end."""

    held: Array
    null_vectors: Array
    error: Array
    rounds: Array
    unfinished: Array


class _Pass(NamedTuple):
    left: Array
    error: Array
    slack: Array
    unsettled: Array


def dummy_rank(ops: Backend, links: Links, components: Components, rows: int) -> Rank:
    """`links` have weight one for each row in use, so that the weights of a fit have no say."""
    xp, totals = ops.xp, ops.xp.concat(links.totals)
    levels, present = totals.shape[0], [total > 0 for total in links.totals]
    references = References.of(ops, present, components, links.order, by_label=False)
    known = xp.concat(references.held)
    # The effect that the solver eliminates follows from the others, and none of its levels is ever held.
    candidate = xp.concat([own & (j != links.order[0]) for j, own in enumerate(present)])
    mass = xp.where(candidate, totals, 0.0)

    def search(state: _Search) -> _Search:
        width = _width(ops, rows, levels, xp.count_nonzero(state.held & ~known))
        draws = _draws(ops, ops.arange(levels, totals) + state.rounds, width, totals)
        probes = xp.where((candidate & ~state.held)[:, None], draws / xp.sqrt(totals)[:, None], 0.0)
        null, error = _null_part(ops, links, references, state.held, probes)
        none = (xp.zeros_like(known), xp.zeros_like(state.null_vectors), xp.zeros_like(state.rounds))
        found, kept, most = ops.flow.when(
            _exceeds_noise(ops, xp.sum(mass * ops.linalg.dot(null, null))),
            lambda: _independent_levels(ops, links, null, mass),
            none,
        )
        return _Search(
            held=state.held | known | found,
            null_vectors=xp.where(state.rounds == 0, kept, state.null_vectors),
            error=error,
            rounds=state.rounds + 1,
            unfinished=(most > width - _SPARE_PROBES) & (error <= projection.accuracy(ops, totals.dtype)),
        )

    # The first round holds nothing, since held levels slow the solver down, and it is usually the last.
    zero = ops.full((), 0, totals, ops.widest("int", totals))
    vectors = ops.full((levels, _PROBES), 0, totals)
    start = _Search(xp.zeros_like(known), vectors, ops.full((), 0, totals), zero, zero == 0)
    end = ops.flow.loop(lambda state: state.unfinished, search, start, levels)
    rank = ops.cast(xp.count_nonzero((totals > 0) & ~end.held), zero.dtype)
    return Rank(rank, _by_effect(links, end.null_vectors), end.error)


def _width(ops: Backend, rows: int, levels: int, found: Array) -> int:
    """How many probes to take. It grows with what has been `found`, unless a compiler needs one shape."""
    wanted = max(_FREE_VALUES // max(1, rows), 0 if ops.is_traced(found) else 2 * int(found))
    return max(_PROBES, min(wanted, levels, _MOST_PROBES, _MOST_VALUES // levels))


def _draws(ops: Backend, positions: Array, width: int, like: Array) -> Array:
    """Rows of a fixed random matrix, the same in every library.

    Each is a product of rows of two small tables, so that little is made on the host or compiled in.
    """
    rng, size = np.random.default_rng(0), math.isqrt(positions.shape[0]) + 1
    normal = rng.standard_normal((size, width))
    factor = rng.uniform(1, 2, (size, width)) * rng.choice([-1, 1], (size, width))
    normal, factor = (ops.asarray(table, like) for table in (normal, factor))
    return ops.take_rows(normal, positions % size) * ops.take_rows(factor, positions // size % size)


def _by_effect(links: Links, values: Array) -> tuple[Array, ...]:
    return tuple(values[start:end, ...] for start, end in itertools.pairwise(_starts(links)))


def _starts(links: Links) -> list[int]:
    return [0, *itertools.accumulate(total.shape[0] for total in links.totals)]


def _exceeds_noise(ops: Backend, squares: Array) -> Array:
    """A probe leaves a standard normal, or more, along a null vector, and elsewhere the solver's error."""
    return squares > projection.accuracy(ops, squares.dtype) ** 0.5


def _null_part(
    ops: Backend, links: Links, references: References, held: Array, probes: Array
) -> tuple[Array, Array]:
    """The part of each probe in the null space, zero at the references and where `held`; and the error."""
    xp, totals = ops.xp, ops.xp.concat(links.totals)[:, None]
    accuracy = projection.accuracy(ops, totals.dtype)

    def squares(vectors: Array) -> Array:
        return ops.columns.column_dot(vectors * totals, vectors)

    def solve(state: _Pass) -> _Pass:
        length = positive(ops, xp.sqrt(squares(state.left))) * state.slack
        sums = links.times(_by_effect(links, state.left / length))
        returned, error = projection.solve_effects(ops, links, sums, _by_effect(links, held))
        left = xp.concat(references.rebase(_by_effect(links, state.left - xp.concat(returned) * length)))
        # The error of a solve is relative to what it was given, so what is left is solved for again.
        size, change = xp.sum(squares(left)), xp.sum(squares(left - state.left))
        error = xp.max(error)
        final = ~_exceeds_noise(ops, change) & (state.slack == 1) & (error <= accuracy)
        stuck = error > accuracy**0.5
        return _Pass(left, error, xp.ones_like(size), _exceeds_noise(ops, size) & ~final & ~stuck)

    zero = ops.full((), 0, totals)
    start = _Pass(probes, zero, zero + _FIRST_SLACK, zero == 0)
    end = ops.flow.loop(lambda state: state.unsettled, solve, start, _MOST_PASSES)
    error = xp.where(_exceeds_noise(ops, xp.sum(squares(end.left))), end.error, 0.0)
    return end.left, xp.where(end.unsettled, 1.0, error)


def _independent_levels(ops: Backend, links: Links, null: Array, mass: Array) -> tuple[Array, Array, Array]:
    """Levels at which the vectors `null` are independent, by Gram-Schmidt with pivoting on their rows.

    The null space is a direct sum over blocks of levels that no row joins, so each block has a pivot of its
    own at every step. Also returns some of the vectors, as `Rank` has them, and the most pivots of a block.
    """
    xp, totals, accuracy = ops.xp, ops.xp.concat(links.totals), projection.accuracy(ops, null.dtype)
    size = xp.sqrt(totals * ops.linalg.dot(null, null))
    support = size > projection.MARGIN * accuracy * xp.max(size)
    null, block = xp.where(support[:, None], null, 0.0), _blocks(ops, links, support)
    level = ops.cast(ops.arange(block.shape[0], block), block.dtype)
    none = ops.full((2 * block.shape[0],), -1, block)

    def block_sum(values: Array) -> Array:
        return xp.take(ops.segments.bincount(block, values, none.shape[0]), block)

    def block_max(values: Array) -> Array:
        return xp.take(ops.segments.max_at(none, block, values), block)

    def eliminate(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        left, found, steps = state
        squares = mass * ops.linalg.dot(left, left)
        total = block_sum(squares)
        share = ops.cast(xp.sqrt(squares / positive(ops, total)) * _SHARES, block.dtype)
        pivot, real = block_max(xp.where(share == block_max(share), level, -1)), _exceeds_noise(ops, total)
        row = ops.take_rows(left, pivot)
        left = left - row * (ops.linalg.dot(left, row) / positive(ops, ops.linalg.dot(row, row)))[:, None]
        found, again = found | (real & (pivot == level)), xp.any(real)
        return (left, found, steps + ops.cast(again, steps.dtype)), again

    zero = ops.full((), 0, block)
    start = (null, xp.zeros_like(support), zero)
    _, found, steps = ops.flow.settle(eliminate, start, zero == 0, limit=null.shape[1])

    kept = xp.where(block_sum(ops.cast(found, null.dtype))[:, None] > 0, null[:, :_PROBES], 0.0)
    typical = xp.sqrt(block_sum(totals * ops.linalg.dot(kept, kept)) / positive(ops, block_sum(totals)))
    return found, kept / positive(ops, typical * accuracy**0.5)[:, None], steps


def _blocks(ops: Backend, links: Links, support: Array) -> Array:
    """The connected component of each level, in the graph of the levels in `support`."""
    xp, starts, integer = ops.xp, _starts(links), ops.widest("int", support)
    level = ops.cast(ops.arange(starts[-1], support), integer)
    edges: list[Sequence[Array]] = [(level, level, xp.ones_like(support))]
    for (i, j), matrix in links.pairs.items():
        rows, columns, values = matrix.triplets
        rows, columns = ops.cast(rows, integer) + starts[i], ops.cast(columns, integer) + starts[j]
        edges.append((rows, columns, (values != 0) & xp.take(support, rows) & xp.take(support, columns)))
    rows, columns, linked = ops.blocks.join(edges)
    graph = ops.sparse(rows, columns, ops.cast(linked, links.totals[0].dtype), (starts[-1], starts[-1]))
    return ops.cast(graph.components()[0], integer)
