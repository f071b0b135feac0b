"""The Gram pass, in the layouts that NumPy's loops and BLAS are fast on."""

import math
from dataclasses import replace

import numpy as np

from anyols._array import Array, Backend, CrossProducts, Shift, map_leaves, spans
from anyols._backends.numpy.columns import FEW_ELEMENTS, by_column
from anyols._kernels import Block, Gram

FEW_OUTCOMES = 8
"""With more, the products between outcomes, which are not wanted, would cost too much."""
_CACHED_ELEMENTS = 2**17  # a megabyte of float64


def gram_of_block(ops: Backend, job: Gram, block: Block) -> CrossProducts:
    X, y, weights, shift = block.X, block.y, block.weights, job.shift
    if shift.x.ndim > 1:
        return _gram_of_batch(ops, shift, block)
    (rows, p), k = X.shape[-2:], y.shape[-1]
    root = None if weights is None else np.sqrt(weights)
    if by_column(X):
        z = _augmented(X, y, root, shift.x, shift.y)
        return CrossProducts.split(np, ops.columns.cross(z, z), 1 + p)

    # Copying rows into a wider matrix costs more than the two extra products.
    x, outcomes = ops.columns.centre(X, shift.x, weights), ops.columns.centre(y, shift.y, weights)
    if root is None:
        root = np.ones(rows, x.dtype)
    else:
        x *= root
        outcomes *= root
    xx, yx = np.empty((p + 1, p + 1), x.dtype), np.empty((k, p + 1), x.dtype)
    xx[1:, 1:] = ops.columns.cross(x, x)
    xx[0, 0] = rows if weights is None else weights.sum()
    xx[0, 1:] = xx[1:, 0] = ops.columns.cross(root[None], x)[0]
    yx[:, 0] = np.dot(outcomes, root)
    yx[:, 1:] = ops.columns.cross(outcomes, x)
    return CrossProducts(xx, yx, ops.columns.squares(outcomes))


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


def _gram_of_batch(ops: Backend, shift: Shift, block: Block) -> CrossProducts:
    """Large problems one by one, and small ones as many at a time as fit in cache."""
    batch, (rows, p), weights = shift.x.shape[:-1], block.X.shape[-2:], block.weights
    X, y = (np.broadcast_to(a, (*batch, *a.shape[-2:])) for a in (block.X, block.y))
    if rows * p > FEW_ELEMENTS:
        each = []
        for i in np.ndindex(batch):
            own = replace(block, X=X[i], y=y[i], weights=None if weights is None else weights[i])
            each.append(gram_of_block(ops, Gram(Shift(shift.x[i], shift.y[i])), own))
        return map_leaves(lambda *parts: np.reshape(parts, (*batch, *parts[0].shape)), *each)
    width = 1 + p + y.shape[-1]
    out = np.empty((*batch, width, width), shift.x.dtype)
    with np.errstate():  # which also restores the buffer size
        np.setbufsize(256)  # so that short loops run in place, and not through a buffer
        for start, size in spans(batch[0], max(1, _CACHED_ELEMENTS // (math.prod(batch[1:]) * rows * width))):
            part = slice(start, start + size)
            root = None if weights is None else np.sqrt(weights[part])
            z = _augmented(X[part], y[part], root, shift.x[part], shift.y[part])
            np.matmul(z, z.mT, out=out[part])
    return CrossProducts.split(np, out, 1 + p)
