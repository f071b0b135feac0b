"""Ragged groups of rows as a few rectangular batches, each padded only to its own longest group."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anyols._array import Array, Backend, map_leaves
from anyols._rows.base import Rows
from anyols._rows.indexed import IndexedRows

T = TypeVar("T")

_FEW_VALUES = 2**19  # they take about as long as the calls for a batch do
_MOST_MASKED = 10**8  # entries of the index, in which traced labels pad every group to all the rows


class Batch(NamedTuple):
    groups: np.ndarray
    length: int


class Partition(NamedTuple):
    ops: Backend
    order: Array
    """Row positions, sorted by group."""
    starts: Array
    sizes: Array
    """These two are on the host, unless the labels are traced."""
    batches: list[Batch]

    def rows(self, batch: Batch) -> Array:
        """The rows of each group of `batch`, `(groups, length)`, padded with -1."""
        ops, xp, order = self.ops, self.ops.xp, self.order
        starts, sizes = (ops.asarray(a[batch.groups, None], order) for a in (self.starts, self.sizes))
        offsets = ops.cast(ops.arange(batch.length, order), order.dtype)
        inside = offsets < sizes
        places = xp.reshape(xp.where(inside, starts + offsets, 0), (-1,))
        return xp.where(inside, xp.reshape(xp.take(order, places), inside.shape), -1)

    def join(self, parts: list[T], axis: int) -> T:
        """Results for each batch, with its groups on `axis`, as one result with all the groups in order."""
        position = np.empty(len(self.sizes), np.int64)
        position[np.concatenate([batch.groups for batch in self.batches])] = np.arange(len(position))
        return _joined(self.ops, parts, self.ops.asarray(position, self.order), axis)

    def join_rows(self, parts: list[T], axis: int) -> T:
        """Results `(..., groups, k, length)` for each batch, as `(..., k, n)` in the order of the rows."""
        ops, xp = self.ops, self.ops.xp

        def flat(values: Array) -> Array:
            values = xp.moveaxis(values, axis, -2)
            return xp.reshape(values, (*values.shape[:-2], values.shape[-2] * values.shape[-1]))

        slots = slot_of_each_row(ops, [self.rows(batch) for batch in self.batches], self.order.shape[0])
        return _joined(ops, [map_leaves(flat, part) for part in parts], slots, -1)


def slot_of_each_row(ops: Backend, indexes: list[Array], n: int) -> Array:
    """Where each of n rows is in the padded `indexes`, laid end to end."""
    xp = ops.xp
    rows = xp.concat([xp.reshape(index, (-1,)) for index in indexes])
    return ops.segments.stable_order(xp.where(rows < 0, n, rows))[:n]


def _joined(ops: Backend, parts: list[T], order: Array, axis: int) -> T:
    return map_leaves(lambda *leaves: ops.xp.take(ops.xp.concat(leaves, axis=axis), order, axis=axis), *parts)


def partition(ops: Backend, ids: Array, count: int, row_values: int, group_values: int) -> Partition:
    """Batches of about a block each, for work that makes so many values of a row and of a group."""
    if ops.is_traced(ids):
        return _masks(ops, ids, count)
    with ops.eagerly():
        order, edges = ops.segments.by_label(ids, count)
    bounds = ops.to_host(edges).astype(np.int64)
    sizes = np.diff(bounds)
    classes = np.ceil(np.log(np.maximum(sizes, 1)) / math.log(ops.blocks.size_ratio)).astype(np.int16)
    # A batch has a cost of its own, so classes with few rows go in threes.
    few = np.bincount(classes, sizes)[classes] * row_values < _FEW_VALUES
    classes = np.where(few & (ops.blocks.size_ratio < 2), -(-classes // 3) * 3, classes)
    by_class = np.argsort(classes, kind="stable")
    budget = ops.blocks.batch_bytes(8 * (ids.shape[0] * row_values + count * group_values), ids) // 8
    batches = []
    for members in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
        length = max(1, int(sizes[members].max()))
        step = max(1, budget // (length * row_values + group_values))
        batches += [Batch(members[first : first + step], length) for first in range(0, len(members), step)]
    return Partition(ops, order, bounds[:-1], sizes, batches)


def _masks(ops: Backend, ids: Array, count: int) -> Partition:
    """Traced labels fix no sizes, so any group may be as long as the data."""
    n = ids.shape[0]
    if count * n > _MOST_MASKED:
        raise ValueError(
            f"by is traced, and its count times the rows is over the limit of {_MOST_MASKED:,}. "
            "Pass labels that are fixed outside jax.jit, or fit eagerly."
        )
    order, edges = ops.segments.by_label(ids, count)
    return Partition(ops, order, edges[:-1], edges[1:] - edges[:-1], [Batch(np.arange(count), n)])


def by_group(
    work: Callable[[IndexedRows, Any], T],
    rows: Rows,
    ids: Array,
    count: int,
    fit: Any = None,
    per_row: bool = False,
) -> T:
    """`work(rows, fit)` with the groups as a last batch axis, which results that are `per_row` fold away."""
    rows = rows.gathered("by")
    ops, axis, p, k = rows.ops, len(rows.batch), rows.stored.X.shape[-1], rows.stored.y.shape[-1]
    width = math.prod(rows.batch) * (p + k + 2)
    layout = partition(ops, ids, count, width, 4 * p * width)

    def one(batch: Batch) -> T:
        index = layout.rows(batch)
        some = map_leaves(lambda a: ops.xp.take(a, ops.asarray(batch.groups, index), axis=axis), fit)
        return work(IndexedRows.of(rows, index), some)

    parts = list(ops.blocks.each(one, layout.batches))
    return layout.join_rows(parts, axis) if per_row else layout.join(parts, axis)
