"""Sorting, gathering and summing by label."""

import numpy as np

from anyols._backends.frames import Array
from anyols._backends.portable import Backend, BlockStep
from anyols._backends.sparse import Sparse

_FEW_KEYS = 2**15


class LabelOperations(Backend):
    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        if rows <= size or count <= size:
            return self.reduce_blocks(lambda *span: _sum_by(*step(*span), count), None, rows, size)
        return super().scatter_blocks(step, count, rows, size)

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        for sums, row in zip(table, values, strict=True):
            np.add.at(sums, ids, row)
        return table

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        table = table.copy()
        np.maximum.at(table, ids, values)
        return table

    def sparse(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
        from anyols._backends.numpy.sparse import CompressedRows

        return CompressedRows.of(self, rows, columns, values, shape)

    def take_rows(self, array: Array, index: Array) -> Array:
        # take is the faster, but would first copy the whole of any other layout.
        contiguous = isinstance(array, np.ndarray) and array.flags.c_contiguous
        return array.take(index, axis=-2) if contiguous else array[..., index, :]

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
        from scipy import sparse

        indicator = sparse.csc_array(
            (np.ones(len(ids), values.dtype), ids, np.arange(len(ids) + 1)), (count, len(ids))
        )
        return (indicator @ values.T).T
    return np.array([np.bincount(ids, row, count) for row in values], values.dtype)
