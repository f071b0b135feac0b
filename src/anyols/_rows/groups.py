"""Ragged groups of rows as a few rectangular batches, each padded only to its own longest group."""

import math
from typing import NamedTuple

import numpy as np

from anyols._backends import Array, Backend


class Batch(NamedTuple):
    groups: np.ndarray
    length: int


class Partition(NamedTuple):
    ops: Backend
    order: Array
    """Row positions, sorted by group."""
    starts: np.ndarray
    sizes: np.ndarray
    batches: list[Batch]

    def rows(self, batch: Batch) -> Array:
        """The rows of each group of `batch`, `(groups, length)`, padded with -1."""
        ops, xp, order = self.ops, self.ops.xp, self.order
        starts, sizes = (ops.asarray(a[batch.groups, None], order) for a in (self.starts, self.sizes))
        offsets = ops.cast(ops.arange(batch.length, order), order.dtype)
        inside = offsets < sizes
        places = xp.reshape(xp.where(inside, starts + offsets, 0), (-1,))
        return xp.where(inside, xp.reshape(xp.take(order, places), inside.shape), -1)


def partition(ops: Backend, ids: Array, count: int, row_values: int, group_values: int) -> Partition:
    """Batches of about a block each, for work that makes so many values of a row and of a group."""
    xp = ops.xp
    with ops.eagerly():
        order = ops.stable_order(ids)
        edges = xp.searchsorted(xp.take(ids, order), ops.cast(ops.arange(count + 1, ids), ids.dtype))
    bounds = ops.to_host(edges).astype(np.int64)
    sizes = np.diff(bounds)
    classes = np.ceil(np.log(np.maximum(sizes, 1)) / math.log(ops.size_ratio)).astype(np.int16)
    by_class = np.argsort(classes, kind="stable")
    budget = ops.batch_bytes(8 * (ids.shape[0] * row_values + count * group_values), ids) // 8
    batches = []
    for members in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
        length = max(1, int(sizes[members].max()))
        step = max(1, budget // (length * row_values + group_values))
        batches += [Batch(members[first : first + step], length) for first in range(0, len(members), step)]
    return Partition(ops, order, bounds[:-1], sizes, batches)
