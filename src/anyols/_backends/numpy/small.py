"""Many small matrices in NumPy, with the batch as the inner loop. LAPACK would be called for each one."""

import numpy as np

from anyols._backends.frames import Array

_LARGEST = 24
_FEWEST = 16


def suits(matrices: Array) -> bool:
    q = matrices.shape[-1]
    return 0 < q <= _LARGEST and matrices.size >= _FEWEST * q * q


def batch_last(matrices: Array) -> Array:
    q = matrices.shape[-1]
    return np.array(np.moveaxis(matrices, (-2, -1), (0, 1)), order="C").reshape(q, q, -1)


def batch_first(columns: Array, like: Array) -> Array:
    """The matrices whose columns are the first axis of `columns`."""
    return np.ascontiguousarray(columns.T).reshape(like.shape)


def inverse_cholesky(gram: Array) -> Array:
    """The columns of the inverse factor."""
    columns = np.zeros_like(gram)
    for j in range(len(gram)):
        along = np.einsum("lib,ib->lb", columns[:j, :j], gram[j, :j])
        columns[j, j] = scale = 1 / np.sqrt(gram[j, j] - np.einsum("lb,lb->b", along, along))
        along *= -scale
        np.einsum("lib,lb->ib", columns[:j, :j], along, out=columns[j, :j])
    return columns


def factor(gram: Array) -> tuple[Array, Array]:
    stacked = batch_last(gram)
    columns = inverse_cholesky(stacked)  # rounding in Cholesky does not depend on the scaling
    unit = columns * np.sqrt(np.einsum("iib->ib", stacked))
    inverse = np.einsum("lib,ljb->ijb", unit, unit)
    growth = np.sqrt(np.einsum("ijb,ijb->ib", inverse, inverse).max(axis=0))
    return batch_first(columns, gram), growth.reshape(gram.shape[:-2])


def invert_triangle(upper: Array) -> Array:
    stacked = batch_last(upper)
    columns = np.zeros_like(stacked)
    for j in range(len(stacked)):
        columns[j, j] = scale = 1 / stacked[j, j]
        np.einsum("lib,lb->ib", columns[:j, :j], stacked[:j, j] * -scale, out=columns[j, :j])
    return batch_first(columns, upper)
