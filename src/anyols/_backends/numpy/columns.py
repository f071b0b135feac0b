"""Shifting and multiplying a block, in the layouts that NumPy's loops and BLAS are fast on."""

import math

import numpy as np

from anyols._array import Array, Columns

FEW_ELEMENTS = 2**15  # they fit in a core's own cache, where layout hardly matters
_FEW_COLUMNS = 5  # a loop along so short a row is all overhead
_LONG_LOOP = 8192  # below this, NumPy copies a broadcast operand through a buffer
_MARGIN = 64  # values: several cache lines


class NumPyColumns(Columns):
    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        # Reducing along a short axis is slow: a product finds the few rows that need a look.
        suspect = np.nonzero(~np.isfinite(block @ np.ones(block.shape[-1], block.dtype)))
        nan, infinite = np.zeros((2, *block.shape[:-1]), bool)
        nan[suspect], infinite[suspect] = super().row_flaws(block[suspect])
        return nan, infinite

    def column_dot(self, a: Array, b: Array) -> Array:
        return np.einsum("...ij,...ij->...j", a, b)

    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        if block.ndim > 2 or shift.ndim > 1:
            if math.prod(block.shape[:-2]) * math.prod(shift.shape[:-1]) != 1:
                return super().centre(block, shift, weights)
            flat = None if weights is None else weights.ravel()
            centred = self.centre(block[(0,) * (block.ndim - 2)], shift.ravel(), flat)
            return centred[(np.newaxis,) * max(block.ndim - 2, shift.ndim - 1)]
        if by_column(block):
            centred = np.subtract(block.T, shift[:, None], out=np.empty(block.shape[::-1], shift.dtype))
        else:
            centred = _subtract_from_rows(block, shift).T
        if weights is not None:
            centred[:, np.flatnonzero(weights == 0)] = 0
        return centred

    def cross(self, a: Array, b: Array) -> Array:
        if a.ndim > 2 or b.ndim > 2:
            if math.prod(a.shape[:-2]) * math.prod(b.shape[:-2]) != 1:
                return a @ b.mT
            product = self.cross(a.reshape(a.shape[-2:]), b.reshape(b.shape[-2:]))
            return product[(np.newaxis,) * (max(a.ndim, b.ndim) - 2)]
        # BLAS updates the result all the time. Beside another thread's, in one cache line, that halves the
        # speed, hence the margins. And unlike matmul, dot releases the interpreter lock for a small result.
        size = len(a) * len(b)
        out = np.empty(size + 2 * _MARGIN, a.dtype)[_MARGIN : _MARGIN + size].reshape(len(a), len(b))
        return (np.dot if a.flags.forc and b.flags.forc else np.matmul)(a, b.T, out=out)  # dot would copy

    def squares(self, a: Array) -> Array:
        return np.vecdot(a, a) if a.strides[-1] == a.itemsize else np.einsum("...i,...i->...", a, a)


def by_column(block: Array) -> bool:
    """Whether a copy of `block` is best stored column by column."""
    small = block.shape[1] <= _FEW_COLUMNS or block.size <= FEW_ELEMENTS
    return small or abs(block.strides[0]) < abs(block.strides[1])


def _subtract_from_rows(block: Array, shift: Array) -> Array:
    """`block - shift` with contiguous rows taken many at a time: NumPy's loops are slow when short."""
    rows, columns = block.shape
    fold = -(-_LONG_LOOP // columns)
    result = np.empty(block.shape, shift.dtype)
    if fold < 2 or not block.flags.c_contiguous:
        return np.subtract(block, shift, out=result)
    whole, folded = rows - rows % fold, (-1, fold * columns)
    shifts = shift[None].repeat(fold, axis=0).ravel()
    np.subtract(block[:whole].reshape(folded), shifts, out=result[:whole].reshape(folded))
    np.subtract(block[whole:], shift, out=result[whole:])
    return result
