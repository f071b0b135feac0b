"""Shifting and multiplying a block, in the layouts that NumPy's loops and BLAS are fast on."""

import math

import numpy as np

from anyols._backends.frames import Array, Gram, split_gram
from anyols._backends.portable import Backend, blocks
from anyols._backends.trees import map_leaves

_CACHED_ELEMENTS = 2**17
_FEW_ELEMENTS = 2**15
_FEW_COLUMNS = 5
_FEW_OUTCOMES = 8
_LONG_LOOP = 8192  # below this, NumPy copies a broadcast operand through a buffer
_LONG_RESULT = 32
_MARGIN = 64


class BlockProducts(Backend):
    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        if block.ndim > 2 or shift.ndim > 1:
            if math.prod(block.shape[:-2]) * math.prod(shift.shape[:-1]) != 1:
                return super().centre(block, shift, weights)
            flat = None if weights is None else weights.ravel()
            centred = self.centre(block[(0,) * (block.ndim - 2)], shift.ravel(), flat)
            return centred[(np.newaxis,) * max(block.ndim - 2, shift.ndim - 1)]
        if _by_column(block):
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
        return np.dot(a, b.T, out=out)

    def squares(self, a: Array) -> Array:
        return np.vecdot(a, a) if a.strides[-1] == a.itemsize else np.einsum("...i,...i->...", a, a)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        (rows, p), k = X.shape[-2:], y.shape[-1]
        if k > _FEW_OUTCOMES:
            return super().gram(X, y, weights, x_shift, y_shift)
        if x_shift.ndim > 1 and rows * p > _FEW_ELEMENTS:
            batch = x_shift.shape[:-1]
            X, y = (np.broadcast_to(a, (*batch, *a.shape[-2:])) for a in (X, y))
            each = [
                self.gram(X[i], y[i], None if weights is None else weights[i], x_shift[i], y_shift[i])
                for i in np.ndindex(batch)
            ]
            return map_leaves(lambda *parts: np.reshape(parts, (*batch, *parts[0].shape)), *each)
        if x_shift.ndim > 1:
            return split_gram(self.xp, _batched_gram(X, y, weights, x_shift, y_shift), 1 + p)
        root = None if weights is None else np.sqrt(weights)
        if _by_column(X):
            z = _augmented(X, y, root, x_shift, y_shift)
            return split_gram(self.xp, self.cross(z, z), 1 + p)

        # Copying rows into a wider matrix costs more than the two extra products.
        x, outcomes = self.centre(X, x_shift, weights), self.centre(y, y_shift, weights)
        if root is None:
            root = np.ones(rows, x.dtype)
        else:
            x *= root
            outcomes *= root
        xx, yx = np.empty((p + 1, p + 1), x.dtype), np.empty((k, p + 1), x.dtype)
        if p > _LONG_RESULT:
            np.matmul(x, x.T, out=xx[1:, 1:])
        else:
            xx[1:, 1:] = self.cross(x, x)
        xx[0, 0] = rows if weights is None else weights.sum()
        xx[0, 1:] = xx[1:, 0] = self.cross(root[None], x)[0]
        yx[:, 0] = np.dot(outcomes, root)
        yx[:, 1:] = self.cross(outcomes, x)
        return Gram(xx, yx, self.squares(outcomes))


def _augmented(X: Array, y: Array, root: Array | None, x_shift: Array, y_shift: Array) -> Array:
    """The transpose of root·[1, X - x_shift, y - y_shift]."""
    (rows, p), k = X.shape[-2:], y.shape[-1]
    z = np.empty((*x_shift.shape[:-1], 1 + p + k, rows), x_shift.dtype)
    z[..., 0, :] = 1
    np.subtract(X.mT, x_shift[..., None], out=z[..., 1 : 1 + p, :])
    np.subtract(y.mT, y_shift[..., None], out=z[..., 1 + p :, :])
    if root is not None:
        z.mT[np.nonzero(root == 0)] = 0
        z *= root[..., None, :]
    return z


def _batched_gram(X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Array:
    """Cross-products of [1, X, y], for as many problems at a time as fit in cache."""
    batch, rows, width = x_shift.shape[:-1], X.shape[-2], 1 + X.shape[-1] + y.shape[-1]
    X, y = (np.broadcast_to(a, (*batch, *a.shape[-2:])) for a in (X, y))
    out = np.empty((*batch, width, width), x_shift.dtype)
    with np.errstate():  # which also restores the buffer size
        np.setbufsize(256)  # so that short loops run in place, and not through a buffer
        for start, size in blocks(
            batch[0], max(1, _CACHED_ELEMENTS // (math.prod(batch[1:]) * rows * width))
        ):
            part = slice(start, start + size)
            z = _augmented(
                X[part],
                y[part],
                None if weights is None else np.sqrt(weights[part]),
                x_shift[part],
                y_shift[part],
            )
            np.matmul(z, z.mT, out=out[part])
    return out


def _by_column(block: Array) -> bool:
    """Whether a copy of `block` is best stored column by column."""
    small = block.shape[1] <= _FEW_COLUMNS or block.size <= _FEW_ELEMENTS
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
