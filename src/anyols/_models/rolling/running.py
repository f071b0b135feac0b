"""Every window's cross-products from running sums, with no subtraction (van Herk's method).

A series is cut into tiles as long as the window. A window is then the end of one tile and the start of the
next, and each of those is a running sum of rows that are all inside it, so a row that has left leaves no
trace. The shift is the later tile's first row, which is in every window that uses it.
"""

import functools
import itertools
import math
from typing import NamedTuple

from anyols._array import Array, Backend, CrossProducts, Shift, compiled, map_leaves, spans
from anyols._inputs import Codes
from anyols._kernels import Block, Counts, as_count
from anyols._linalg import Settings, Solution, solve_gram, tolerances
from anyols._rows import DenseRows, IndexedRows, partition, slot_of_each_row


class _Tiles(NamedTuple):
    """Positions of rows, `(tiles, length)`. A window that holds its whole series needs no earlier tile."""

    later: Array
    earlier: Array | None


class _Side(NamedTuple):
    """Tiles `(..., tiles, length)` of rows; the earlier tiles run backwards."""

    columns: Array  # [1, X - shift, y - shift]
    weights: Array


def meat_pays(series: DenseRows, window: int) -> bool:
    """Whether running sums of fourth powers cost less than going over each window's rows."""
    q = series.X.shape[-1] + 1
    return math.comb(q + 2, 2) * math.comb(q + 1, 2) < 2 * window


def solve_all(
    series: DenseRows, codes: Codes, window: int, settings: Settings, robust: bool
) -> tuple[Solution, Array | None, Array]:
    """For each row: its window's solution, the meat of HC0 if `robust`, and whether they need a refit."""
    ops, xp, n = series.ops, series.ops.xp, series.length
    values = 4 * (1 + series.X.shape[-1] + series.y.shape[-1]) ** 2  # a few Gram matrices for each row
    layout = partition(ops, codes.ids, codes.count, values, 0)
    budget = ops.blocks.batch_bytes(8 * n * values, codes.ids)
    parts = []
    for batch in layout.batches:
        index, length = layout.rows(batch), min(window, batch.length)
        blank = functools.partial(ops.full, value=-1, like=index)
        before, after = (blank((len(batch.groups), size)) for size in (length, -batch.length % length))
        padded = xp.concat([before, index, after], axis=1)
        later = xp.reshape(padded[:, length:], (-1, length))
        earlier = xp.reshape(padded[:, :-length], (-1, length))
        # The first row of the earlier tile is in none of these windows.
        earlier = xp.concat([blank((later.shape[0], 1)), xp.flip(earlier[:, 1:], axis=1)], axis=1)
        for start, size in spans(later.shape[0], max(1, budget // (8 * values * length))):
            tiles = slice(start, start + size)
            parts.append(_Tiles(later[tiles, :], None if length == batch.length else earlier[tiles, :]))
    solve = functools.partial(_solve_tiles, series, settings=settings, robust=robust)
    joined = ops.blocks.join(list(ops.blocks.each(solve, parts)), axis=0)
    if codes.count == 1:
        return map_leaves(lambda part: part[:n, ...], joined)
    slots = slot_of_each_row(ops, [part.later for part in parts], n)
    return map_leaves(lambda part: xp.take(part, slots, axis=0), joined)


@compiled
def _solve_tiles(
    series: DenseRows, positions: _Tiles, *, settings: Settings, robust: bool
) -> tuple[Solution, Array | None, Array]:
    ops, xp, (tiles, length) = series.ops, series.ops.xp, positions.later.shape
    halves = [IndexedRows(series, index).block(0, length) for index in positions if index is not None]
    anchor = _anchor(ops, halves, series.dtype)
    sides = [_side(ops, block, anchor) for block in halves]
    width = sides[0].columns.shape[0]

    pairs = list(itertools.combinations_with_replacement(range(width), 2))
    sums = _window_sums(ops, [_products(ops, side.columns, side.weights) for side in sides])
    places = [pairs.index((min(i, j), max(i, j))) for i in range(width) for j in range(width)]
    entries = xp.take(sums, ops.asarray(places, positions.later), axis=0)
    matrix = xp.moveaxis(xp.reshape(entries, (width, width, -1)), -1, 0)

    counted = _window_sums(ops, [xp.stack(block.row_counts(ops)) for block in halves])
    counts = Counts(as_count(ops, counted[0, :], series.frequency), counted[1, :])
    repeated = map_leaves(lambda a: xp.broadcast_to(a[:, None, :], (tiles, length, a.shape[-1])), anchor)
    shift = map_leaves(lambda a: xp.reshape(a, (tiles * length, a.shape[-1])), repeated)
    limit = tolerances(ops, series.dtype).most_condition
    gram = CrossProducts.split(xp, matrix, 1 + series.X.shape[-1])
    first = solve_gram(ops, shift, gram, counts, settings=settings, most_condition=limit)
    solution, needs_refit = first.solution, first.inaccurate
    if not robust:
        return solution, None, needs_refit
    outcomes = range(series.y.shape[-1])
    meats, inexact = zip(*(_meat(series, sides, shift, solution, j) for j in outcomes), strict=True)
    return solution, xp.stack(meats, axis=1), needs_refit | xp.any(xp.stack(inexact), axis=0)


def _anchor(ops: Backend, halves: list[Block], dtype: object) -> Shift:
    """The first row in use of each later tile, or else the last before it."""
    xp = ops.xp
    first = xp.argmax(ops.cast(xp.concat([block.weights != 0 for block in halves], axis=1), xp.int8), axis=1)

    def pick(parts: list[Array]) -> Array:
        rows = xp.concat(parts, axis=1)
        flat = xp.reshape(rows, (rows.shape[0] * rows.shape[1], rows.shape[2]))
        starts = rows.shape[1] * ops.arange(rows.shape[0], first)
        return ops.cast(xp.take(flat, starts + first, axis=0), dtype)

    return Shift(pick([block.X for block in halves]), pick([block.y for block in halves]))


def _side(ops: Backend, block: Block, anchor: Shift) -> _Side:
    xp, weights = ops.xp, block.weights
    x, y = ops.columns.centre(block.X, anchor.x, weights), ops.columns.centre(block.y, anchor.y, weights)
    columns = xp.concat([xp.ones_like(y[:, :1, :]), x, y], axis=1)
    return _Side(xp.stack(xp.unstack(columns, axis=1)), weights)


def _products(ops: Backend, columns: Array, weights: Array) -> Array:
    """Weighted products of each pair of the columns, in the order of `combinations_with_replacement`."""
    weighted = columns * weights
    return ops.xp.concat([columns[i:, ...] * weighted[i, ...] for i in range(columns.shape[0])], axis=0)


def _window_sums(ops: Backend, values: list[Array]) -> Array:
    """`(c, tiles · length)` from the later and the reversed earlier tiles, `(c, tiles, length)`."""
    xp = ops.xp
    sums = ops.columns.running_sum(values[0])
    if len(values) > 1:
        sums = sums + xp.flip(ops.columns.running_sum(values[1]), axis=-1)
    return xp.reshape(sums, (sums.shape[0], -1))


def _meat(
    series: DenseRows, sides: list[_Side], shift: Shift, solution: Solution, outcome: int
) -> tuple[Array, Array]:
    """The meat of HC0, and whether it has lost digits. With residuals v·z, it is sums of z⁴ times v²."""
    ops, xp, q = series.ops, series.ops.xp, series.X.shape[-1] + 1
    beta, r_inverse = solution.beta[:, outcome, :], solution.r_inverse[:, 0, ...]
    if not solution.intercept:  # the ones carry the shift
        constant = ops.linalg.dot(beta, shift.x) - shift.y[:, outcome]
        beta = xp.concat([constant[:, None], beta], axis=1)
        r_inverse = xp.concat([shift.x[:, None, :] @ r_inverse, r_inverse], axis=1)
    df = ops.cast(solution.nobs - solution.rank, beta.dtype)[:, 0]
    sigma = solution.residual_norm[:, outcome] / xp.sqrt(df)
    v = xp.concat([-beta.mT, xp.ones_like(sigma)[None, :]], axis=0) / sigma
    pairs = list(itertools.combinations_with_replacement(range(q + 1), 2))
    squares = xp.stack([v[i, :] * v[j, :] * (1 + (i != j)) for i, j in pairs])

    products = []
    for side in sides:
        z = xp.concat([side.columns[:q, ...], side.columns[q + outcome, ...][None, ...]], axis=0)
        weighted = _products(ops, z, side.weights)
        # A count enters the meat once, and a precision twice.
        products.append((weighted, _products(ops, z, 1.0) if series.frequency else weighted))
    entries, sizes = {}, []
    for place, (a, b) in enumerate(pairs):
        if b < q:
            terms = _window_sums(ops, [first * second[place, ...] for first, second in products])
            terms *= squares
            entries[a, b] = entries[b, a] = xp.sum(terms, axis=0)
            if a == b:
                sizes.append(xp.sum(xp.abs(terms), axis=0))
    middle = xp.reshape(xp.stack([entries[a, b] for a in range(q) for b in range(q)], axis=-1), (-1, q, q))
    meat, tol = r_inverse.mT @ middle @ r_inverse, tolerances(ops, series.dtype)
    error = tol.eps * (xp.sqrt(xp.stack(sizes, axis=-1))[:, None, :] @ xp.abs(r_inverse))[:, 0, :] ** 2
    # The bound takes every rounding at its worst, so it may be two digits over the target.
    return meat, ~xp.all(error < 100 * tol.target * xp.linalg.diagonal(meat), axis=-1)
