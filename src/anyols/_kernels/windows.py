"""Every window's sums from running sums, with no subtraction (van Herk's method).

A series is cut into stretches as long as the window. A window is then the end of one stretch and the start of
the next, and each of those is a running sum of rows that are all inside it, so a row that has left leaves no
trace. The shift is the later stretch's first row, which is in every window that uses it.

A block is a batch of stretches, each after all but the first row of the one before, if there is one. Results
have an axis of all the windows.
"""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

from anyols._array import Array, Backend, CrossProducts, Shift, map_leaves, pytree, static
from anyols._kernels.base import Pass
from anyols._kernels.block import Block, Counts, as_count


class WindowSums(NamedTuple):
    shift: Shift
    gram: CrossProducts
    counts: Counts


@pytree
class WindowGram(Pass):
    length: int = static()

    def on_block(self, ops: Backend, block: Block) -> WindowSums:
        xp, halves, stretches = ops.xp, _halves(ops, block, self.length), block.X.shape[0]
        anchor = _anchor(ops, halves)
        columns = [_columns(ops, half, anchor) for half in halves]
        q, k = 1 + block.X.shape[-1], block.y.shape[-1]
        products = [_products(ops, z, half.weights, q) for z, half in zip(columns, halves, strict=True)]
        sums = _window_sums(ops, products)
        starts = [i * (q + k) - math.comb(i + 1, 2) for i in range(q)]
        places = [starts[min(i, j)] + max(i, j) for i in range(q + k) for j in range(q)]
        entries = xp.take(sums, ops.asarray(places, block.X, ops.widest("int", block.X)), axis=0)
        matrix = xp.moveaxis(xp.reshape(entries, (q + k, q, -1)), -1, 0)

        def for_each_window(point: Array) -> Array:
            repeated = xp.broadcast_to(point[:, None, :], (stretches, self.length, point.shape[-1]))
            return xp.reshape(repeated, (stretches * self.length, point.shape[-1]))

        counted = _window_sums(ops, [xp.stack(half.row_counts(ops)) for half in halves])
        return WindowSums(
            map_leaves(for_each_window, anchor),
            CrossProducts(matrix[:, :q, :], matrix[:, q:, :], sums[-k:, :].mT),
            Counts(as_count(ops, counted[0, :], block.frequency), counted[1, :]),
        )


@pytree
class WindowScoreGram(Pass):
    """The sum of the scores' outer products, in the shifted design; and the sizes of its diagonal's terms.

    With z = [1, x - shift, y - shift] and the residual v·z, each entry is made of sums of z⁴ times v².
    """

    shift: Shift  # of each stretch
    v: Array  # (1 + p + 1, windows)
    outcome: int = static()
    length: int = static()

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        xp, q, v = ops.xp, self.v.shape[0] - 1, self.v
        pairs = list(itertools.combinations_with_replacement(range(q + 1), 2))
        squares = xp.stack([v[i, :] * v[j, :] * (1 + (i != j)) for i, j in pairs])
        products = []
        for half in _halves(ops, block, self.length):
            columns = _columns(ops, half, self.shift)
            z = xp.concat([columns[:q, ...], columns[q + self.outcome, ...][None, ...]], axis=0)
            weighted = _products(ops, z, half.weights, q)
            # A count enters the meat once, and a precision twice.
            products.append((weighted, _products(ops, z, 1.0, q) if block.frequency else weighted))
        entries, sizes = {}, []
        for place, (a, b) in enumerate(pairs):
            if b < q:
                values = [first * second[place, ...] for first, second in products]
                terms = [sums * squares for sums in _running_sums(ops, values)]
                entries[a, b] = entries[b, a] = sum(xp.sum(own, axis=0) for own in terms)
                if a == b:
                    sizes.append(sum(xp.sum(xp.abs(own), axis=0) for own in terms))
        matrix = xp.stack([entries[a, b] for a in range(q) for b in range(q)], axis=-1)
        return xp.reshape(matrix, (-1, q, q)), xp.stack(sizes, axis=-1)


def _halves(ops: Backend, block: Block, length: int) -> list[Block]:
    """The later stretches; and the earlier ones backwards, after an absent row for the last window."""
    xp, earlier = ops.xp, block.X.shape[-2] - length

    def changed(change: Any) -> Block:
        return replace(block, X=change(block.X), y=change(block.y), weights=change(block.weights))

    def backwards(a: Array) -> Array:
        return xp.concat([xp.zeros_like(a[:, :1, ...]), xp.flip(a[:, :earlier, ...], axis=1)], axis=1)

    later = changed(lambda a: a[:, earlier:, ...])
    return [later, changed(backwards)] if earlier else [later]


def _anchor(ops: Backend, halves: list[Block]) -> Shift:
    """The first row in use of each later stretch, or else the last before it."""
    xp = ops.xp
    first = xp.argmax(ops.cast(xp.concat([half.weights != 0 for half in halves], axis=1), xp.int8), axis=1)

    def pick(parts: list[Array]) -> Array:
        rows = xp.concat(parts, axis=1)
        flat = xp.reshape(rows, (rows.shape[0] * rows.shape[1], rows.shape[2]))
        starts = rows.shape[1] * ops.arange(rows.shape[0], first)
        return ops.cast(xp.take(flat, starts + first, axis=0), halves[0].dtype)

    return Shift(pick([half.X for half in halves]), pick([half.y for half in halves]))


def _columns(ops: Backend, block: Block, shift: Shift) -> Array:
    """[1, X - shift, y - shift] as `(columns, stretches, length)`."""
    xp, design = ops.xp, block.shifted(ops, shift)
    return xp.stack(xp.unstack(xp.concat([design.first_column(ops), design.x, design.y], axis=1), axis=1))


def _products(ops: Backend, z: Array, weights: Array, q: int) -> Array:
    """Weighted products of each of the first q columns with those from it on; then the outcomes' squares.

    With one outcome, that is the order of `combinations_with_replacement`.
    """
    weighted = z * weights
    return ops.xp.concat([*(z[i:, ...] * weighted[i, ...] for i in range(q)), z[q:, ...] * weighted[q:, ...]])


def _running_sums(ops: Backend, halves: list[Array]) -> list[Array]:
    """Each half's part of every window, `(c, windows)`, from its values `(c, stretches, length)`."""
    xp = ops.xp
    later, *earlier = (xp.cumulative_sum(values, axis=-1) for values in halves)
    return [
        xp.reshape(sums, (sums.shape[0], -1)) for sums in (later, *(xp.flip(s, axis=-1) for s in earlier))
    ]


def _window_sums(ops: Backend, halves: list[Array]) -> Array:
    first, *others = _running_sums(ops, halves)
    return sum(others, first)
