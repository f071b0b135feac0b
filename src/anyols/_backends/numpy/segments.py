"""Sorting, gathering and summing by label."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from anyols._array import Array, BlockStep, Segments
from anyols._backends.numpy.compiled import label_kernels

_FEW_KEYS = 2**15


class NumPySegments(Segments):
    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        if rows <= size or count <= size:
            return self.blocks.reduce(lambda *span: _sum_by(*step(*span), count), None, rows, size)
        return super().scatter_blocks(step, count, rows, size)

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        for sums, row in zip(table, values, strict=True):
            np.add.at(sums, ids, row)
        return table

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        table = table.copy()
        np.maximum.at(table, ids, values)
        return table

    def is_nested(self, ids: Array, count: int, outer: Array, used: Array) -> Array:
        if kernels := label_kernels(ids):
            return kernels.is_nested(ids, count, outer, used)
        return super().is_nested(ids, count, outer, used)

    def drop_singletons(self, labels: Sequence[tuple[Array, int]], counts: Array) -> Array:
        sizes = [np.bincount(ids, counts, count) for ids, count in labels]
        single = [np.flatnonzero(size == 1) for size in sizes]
        if not any(map(len, single)):
            return counts
        # The sum of a label's positions gives its last row, so a round touches only the rows that it drops.
        counts, positions = counts.copy(), np.arange(len(counts)) * (counts != 0)
        sums = [np.zeros(count, np.intp) for _, count in labels]
        for (ids, _), own in zip(labels, sums, strict=True):
            np.add.at(own, ids, positions)
        while len(rows := np.unique(np.concatenate([own[at] for own, at in zip(sums, single, strict=True)]))):
            counts[rows] = 0
            for j, (ids, _) in enumerate(labels):
                touched = ids[rows]
                np.subtract.at(sizes[j], touched, 1)
                np.subtract.at(sums[j], touched, rows)
                single[j] = touched[sizes[j][touched] == 1]
        return counts

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        low, high = (labels.min(), labels.max()) if labels.dtype.kind in "iu" and labels.size else (0, np.inf)
        if high < np.inf and int(high) - int(low) < 4 * labels.size:
            # Marking a table of the range is several times faster than sorting.
            wide = labels if labels.itemsize == 8 else labels.astype(np.int64)
            offsets = (wide - low if low else wide).astype(np.intp, copy=False)
            present = np.zeros(int(high) - int(low) + 1, bool)
            present[offsets] = True
            levels = (np.flatnonzero(present).astype(wide.dtype) + low).astype(labels.dtype)
            return levels, offsets if present.all() else (np.cumsum(present) - 1)[offsets]
        return np.unique(labels, return_inverse=True)

    def by_label(self, ids: Array, count: int) -> tuple[Array, Array]:
        if count == 1:
            return np.arange(len(ids)), np.array([0, len(ids)])
        if kernels := label_kernels(ids):
            return kernels.by_label(ids, count)
        return self.stable_order(ids), np.cumulative_sum(
            np.bincount(ids, minlength=count), include_initial=True
        )

    def stable_order(self, keys: Array) -> Array:
        shift = (keys.shape[-1] - 1).bit_length()
        if keys.size < _FEW_KEYS or int(keys.max()).bit_length() + shift > 62:
            return super().stable_order(keys)
        # Only the unstable sort is vectorised. With its position in the low bits, no key ties.
        packed = keys.astype(np.int64) << shift
        packed |= np.arange(keys.shape[-1])
        packed.sort()
        packed &= (1 << shift) - 1
        return packed


def _sum_by(ids: Array, values: Array, count: int) -> Array:
    if len(values) > max(1, len(ids) // 256):
        ones, starts = np.ones(len(ids), values.dtype), np.arange(len(ids) + 1)
        indicator = sparse.csc_array((ones, ids, starts), (count, len(ids)))
        return (indicator @ values.T).T
    return np.array([np.bincount(ids, row, count) for row in values], values.dtype)
