"""Sorting labels, and sums and maxima by label."""

from collections.abc import Sequence
from typing import Any

from anyols._array.arrays import Array, Arrays, Part
from anyols._array.blocks import Blocks, BlockStep, spans
from anyols._array.flow import Flow


class Segments(Part):
    def __init__(self, ops: Arrays, flow: Flow, blocks: Blocks) -> None:
        super().__init__(ops)
        self.flow, self.blocks = flow, blocks

    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        """Sums by label, `(c, count)`, of the labels `(m,)` and values `(c, m)` that `step` gives."""
        table = None
        for ids, values in self.blocks.each(lambda span: step(*span), list(spans(rows, size))):
            table = self.ops.full((values.shape[0], count), 0, values) if table is None else table
            table = self.add_at(table, ids, values)
        return table

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        """`table` with each column of `values` added to its column `ids`. It may be overwritten."""
        xp = self.xp
        # The standard has no scatter: sort, then add up each run of equal labels by doubling.
        order = xp.argsort(ids)
        ids, values = xp.take(ids, order), xp.take(values, order, axis=1)
        for level in range((ids.shape[0] - 1).bit_length()):
            reach = 2**level
            earlier = xp.where(ids[reach:] == ids[:-reach], values[:, :-reach], 0.0)
            values = xp.concat([values[:, :reach], values[:, reach:] + earlier], axis=1)
        labels = self.ops.cast(self.ops.arange(table.shape[1], table), ids.dtype)
        last = xp.clip(xp.searchsorted(ids, labels, side="right") - 1, 0, None)
        return table + xp.where(xp.take(ids, last) == labels, xp.take(values, last, axis=1), 0.0)

    def sum_at(self, ids: Array, values: Array, count: int) -> Array:
        """Sums by label, `(c, count)`, of values `(c, m)` that are already in memory."""
        rows = max(1, ids.shape[0])
        return self.scatter_blocks(lambda *_: (ids, values), count, rows, rows)

    def bincount(self, ids: Array, values: Array, count: int) -> Array:
        """`sum_at` for one vector of values."""
        return self.sum_at(ids, values[None, :], count)[0, :]

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        """A vector of integers, with each entry raised to the largest of `values` at its `ids`."""
        xp, order = self.xp, self.xp.argsort(values)
        if ids.shape[0] == 0:
            return table
        order = xp.take(order, self.stable_order(xp.take(ids, order)))
        ids, labels = xp.take(ids, order), self.ops.cast(self.ops.arange(table.shape[0], table), ids.dtype)
        last = xp.clip(xp.searchsorted(ids, labels, side="right") - 1, 0, None)
        largest = xp.maximum(table, xp.take(values, xp.take(order, last)))
        return xp.where(xp.take(ids, last) == labels, largest, table)

    def is_nested(self, ids: Array, count: int, outer: Array, used: Array) -> Array:
        """Whether the `used` rows of each label all have one `outer` label."""
        xp, outer = self.xp, self.xp.where(used, outer, -1)
        some = self.max_at(self.ops.full((count,), -1, outer), ids, outer)
        return xp.all((xp.take(some, ids) == outer) | ~used)

    def gather_and_sum(
        self, targets: Array, sources: Array, values: Array, dense: Array, count: int
    ) -> Array:
        """For each of `count` targets, the sum of its `values` times the rows `sources` of `dense`."""

        def step(start: Any, size: int) -> tuple[Array, Array]:
            ids, at, scale = (self.ops.slice_rows(v, start, size, -1) for v in (targets, sources, values))
            return ids, (self.ops.take_rows(dense, at) * scale[:, None]).mT

        length, row_bytes = values.shape[0], 8 * dense.shape[1]
        size = self.blocks.block_bytes(length * row_bytes, dense) // row_bytes
        return self.scatter_blocks(step, count, length, size).mT

    def drop_singletons(self, labels: Sequence[tuple[Array, int]], counts: Array) -> Array:
        """`counts` of the rows, with zero for any that is alone in a label, or is left so by that.

        Each of `labels` is the ids of the rows and their number.
        """
        xp, needed = self.xp, self.xp.any(counts[:1] >= 0)

        def drop(counts: Array) -> tuple[Array, Array]:
            again = needed & False
            for ids, count in labels:
                single = self.bincount(ids, counts, count) == 1
                counts, again = xp.where(xp.take(single, ids), 0.0, counts), again | xp.any(single)
            return counts, again

        return self.flow.settle(drop, counts, needed, limit=counts.shape[0])

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        """The distinct labels in order, and the position among them of each."""
        xp = self.xp
        levels = xp.sort(xp.unique_values(labels))
        return levels, xp.searchsorted(levels, labels)

    def by_label(self, ids: Array, count: int) -> tuple[Array, Array]:
        """The `stable_order` of a vector of labels, and the edges of the `count` labels in it."""
        ops, xp, order = self.ops, self.xp, self.stable_order(ids)
        return order, xp.searchsorted(xp.take(ids, order), ops.cast(ops.arange(count + 1, ids), ids.dtype))

    def stable_order(self, keys: Array) -> Array:
        """The positions that sort non-negative integers along the last axis, keeping ties in order."""
        return self.xp.argsort(keys, axis=-1, stable=True)
