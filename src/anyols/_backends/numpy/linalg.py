"""LAPACK for a single matrix. Many small ones have the batch as the inner loop, to save a call for each."""

import math

import numpy as np
from scipy.linalg import lapack

from anyols._array import Array, CrossProducts, GramSolution, Linalg, Shift
from anyols._backends.numpy.compiled import linalg_kernels

_LARGEST = 24  # beyond this, a call to LAPACK is little beside its work
_WIDE = 200  # from here, arithmetic outweighs calls
_MANY_VALUES = 2**12
_FEWEST = 16  # matrices, to pay for a loop over their columns


class NumPyLinalg(Linalg):
    def dot(self, a: Array, b: Array) -> Array:
        # vecdot makes a call for each product.
        return (
            np.einsum("...i,...i->...", a, b)
            if a.size > _MANY_VALUES and a.shape[-1] <= _LARGEST
            else np.vecdot(a, b)
        )

    def product(self, a: Array, b: Array) -> Array:
        kernels = (
            b.ndim > 2
            and a.dtype == b.dtype
            and max(*a.shape[-2:], b.shape[-1]) <= _LARGEST
            and linalg_kernels(b)
        )
        return kernels.product(self.ops, a, b) if kernels else a @ b

    def solve(self, gram: CrossProducts, shift: Shift | None) -> GramSolution:
        kernels = gram.xx.ndim > 2 and linalg_kernels(gram.xx)
        return kernels.solve(self.ops, gram, shift) if kernels else super().solve(gram, shift)

    def factor(self, gram: Array) -> tuple[Array, Array]:
        if gram.ndim > 2:
            if kernels := linalg_kernels(gram):
                return kernels.factor(self.ops, gram)
            return _factor(gram) if _suits(gram) else super().factor(gram)
        r_inverse = self.inverse_cholesky(gram)  # rounding in Cholesky does not depend on the scaling
        return r_inverse, self.condition(r_inverse * np.sqrt(gram.diagonal())[:, None])

    def condition(self, r_inverse: Array) -> Array:
        if r_inverse.ndim > 2 or len(r_inverse) < _WIDE:
            return super().condition(r_inverse)
        # A product of triangles is a third of the work. It gives half of the symmetric result.
        (lauum,) = lapack.get_lapack_funcs(("lauum",), (r_inverse,))
        half = lauum(r_inverse)[0]
        squares = np.einsum("ij,ij->i", half, half) + np.einsum("ij,ij->j", half, half)
        return np.sqrt(np.max(squares - half.diagonal() ** 2))

    def invert_triangle(self, upper: Array) -> Array:
        return _invert_triangle(upper) if _suits(upper) else super().invert_triangle(upper)

    def inverse_cholesky(self, gram: Array) -> Array:
        if gram.ndim > 2:
            q, problems = gram.shape[-1], math.prod(gram.shape[:-2])
            if problems == 1:
                return self.inverse_cholesky(gram.reshape(q, q)).reshape(gram.shape)
            if kernels := linalg_kernels(gram):
                return kernels.factor(self.ops, gram)[0]
            if not _suits(gram):
                return super().inverse_cholesky(gram)
            return _batch_first(_inverse_cholesky(_batch_last(gram)), gram)
        single = gram.dtype == np.float32
        potrf, trtri = (lapack.spotrf, lapack.strtri) if single else (lapack.dpotrf, lapack.dtrtri)
        upper, failed = potrf(gram.T)
        return np.full_like(gram, np.nan) if failed else trtri(upper, overwrite_c=True)[0]

    def bordered(self, upper: Array, beside: Array, diagonal: Array) -> Array:
        q, size = len(upper), len(upper) + len(diagonal)
        whole = np.zeros((size, size), upper.dtype)  # pages that stay zero are never touched
        whole[:q, :q], whole[:q, q:] = upper, beside
        np.fill_diagonal(whole[q:, q:], diagonal)
        return whole

    def norm(self, a: Array) -> Array:
        squares = self.dot(a, a)
        # Floats end near exp(±87) and exp(±708). Well inside that, no square that matters was lost.
        unsafe = np.count_nonzero(np.abs(np.log(squares)) > (60 if a.itemsize == 4 else 600))
        return super().norm(a) if unsafe else np.sqrt(squares)


def _suits(matrices: Array) -> bool:
    q = matrices.shape[-1]
    return 0 < q <= _LARGEST and matrices.size >= _FEWEST * q * q


def _batch_last(matrices: Array) -> Array:
    q = matrices.shape[-1]
    return np.array(np.moveaxis(matrices, (-2, -1), (0, 1)), order="C").reshape(q, q, -1)


def _batch_first(columns: Array, like: Array) -> Array:
    """The matrices whose columns are the first axis of `columns`."""
    return np.ascontiguousarray(columns.T).reshape(like.shape)


def _inverse_cholesky(gram: Array) -> Array:
    """The columns of the inverse factor."""
    columns = np.zeros_like(gram)
    for j in range(len(gram)):
        above = np.einsum("lib,ib->lb", columns[:j, :j], gram[j, :j])  # column j of R, above the diagonal
        columns[j, j] = scale = 1 / np.sqrt(gram[j, j] - np.einsum("lb,lb->b", above, above))
        above *= -scale
        np.einsum("lib,lb->ib", columns[:j, :j], above, out=columns[j, :j])
    return columns


def _factor(gram: Array) -> tuple[Array, Array]:
    stacked = _batch_last(gram)
    columns = _inverse_cholesky(stacked)
    unit = columns * np.sqrt(np.einsum("iib->ib", stacked))
    inverse = np.einsum("lib,ljb->ijb", unit, unit)
    condition = np.sqrt(np.einsum("ijb,ijb->ib", inverse, inverse).max(axis=0))
    return _batch_first(columns, gram), condition.reshape(gram.shape[:-2])


def _invert_triangle(upper: Array) -> Array:
    stacked = _batch_last(upper)
    columns = np.zeros_like(stacked)
    for j in range(len(stacked)):
        columns[j, j] = scale = 1 / stacked[j, j]
        np.einsum("lib,lb->ib", columns[:j, :j], stacked[:j, j] * -scale, out=columns[j, :j])
    return columns.T.reshape(upper.shape)
