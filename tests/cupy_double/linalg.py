"""`cupy.linalg`. cuSOLVER's flags are not read, so a bad matrix gives bad numbers and no error."""

import numpy as np
import scipy.linalg

from cupy_double import streams
from cupy_double.operations import compute, require_arrays

__all__ = [
    *("LinAlgError", "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_power", "matrix_rank"),
    *("norm", "pinv", "qr", "slogdet", "solve", "svd"),
]

LinAlgError = np.linalg.LinAlgError


def _solver(function, *matrices, **options):
    require_arrays(*matrices)
    streams.refuse_library("cuSOLVER")
    if matrices[0].ndim < 2:
        raise LinAlgError("Array must be at least two-dimensional")
    if any(matrix.dtype == np.float16 for matrix in matrices):
        raise TypeError("float16 is unsupported in linalg")
    dtype = np.result_type(*(float if m.dtype.kind in "biu" else m.dtype for m in matrices))
    return compute(lambda *values: function(*(v.astype(dtype) for v in values), **options), *matrices)


def _each(function):
    """`function` of matrices, for batches. Its result has the shape of its last argument."""

    def batched(*matrices):
        batch = np.broadcast_shapes(*(m.shape[:-2] for m in matrices))
        matrices = [np.broadcast_to(m, (*batch, *m.shape[-2:])) for m in matrices]
        result = np.empty_like(matrices[-1])
        for index in np.ndindex(batch) if result.size else ():
            result[index] = function(*(m[index] for m in matrices))
        return result

    return batched


def _quietly(function):
    """`function`, with NaN for a matrix that is not finite, where NumPy would raise."""

    def quiet(a, **options):
        bad = ~np.isfinite(a).all(axis=(-2, -1))
        found = function(np.where(bad[..., None, None], 0, a), **options)
        for part in found if isinstance(found, tuple) else [found]:
            part[bad] = np.nan
        return found

    return quiet


def _for_columns(function):
    """`function` of a matrix and columns, for a single vector too."""
    return lambda a, b: _each(function)(a, b[:, None])[..., 0] if b.ndim == 1 else _each(function)(a, b)


def _eliminate(a, b):
    factor, substitute = scipy.linalg.get_lapack_funcs(["getrf", "getrs"], [a])
    return substitute(*factor(a)[:2], b)[0]


def cholesky(a):
    # LAPACK too stops at the first bad pivot, and leaves finite numbers behind.
    return _solver(_each(lambda a: scipy.linalg.get_lapack_funcs("potrf", [a])(a, lower=True)[0]), a)


def solve(a, b):
    return _solver(_for_columns(_eliminate), a, b)


def inv(a):
    return _solver(_each(lambda a: _eliminate(a, np.eye(len(a), dtype=a.dtype))), a)


def solve_triangular(
    batches, a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False
):
    """That of `cupyx.scipy.linalg`, which takes `batches` since CuPy 14."""
    if a.ndim != 2 and not batches:
        raise ValueError("expected square matrix")
    options = {"trans_a": {"N": 0, "T": 1, "C": 2}.get(trans, trans), "lower": lower, "diag": unit_diagonal}
    return _solver(
        _for_columns(lambda a, b: scipy.linalg.get_blas_funcs("trsm", [a])(1, a, b, **options)), a, b
    )


def qr(a, mode="reduced"):
    return _solver(np.linalg.qr, a, mode=mode)


def svd(a, full_matrices=True, compute_uv=True):
    return _solver(_quietly(np.linalg.svd), a, full_matrices=full_matrices, compute_uv=compute_uv)


def eigh(a, UPLO="L"):
    return _solver(_quietly(np.linalg.eigh), a, UPLO=UPLO)


def eigvalsh(a, UPLO="L"):
    return eigh(a, UPLO)[0]


def pinv(a, rcond=1e-15):
    return _solver(_quietly(np.linalg.pinv), a, rcond=rcond)


def det(a):
    return _solver(np.linalg.det, a)


def slogdet(a):
    return _solver(np.linalg.slogdet, a)


def lstsq(a, b, rcond=None):
    return _solver(np.linalg.lstsq, a, b, rcond=rcond)


def matrix_power(M, n):
    return _solver(np.linalg.matrix_power, M, n=n)


def matrix_rank(M, tol=None):
    return _solver(np.linalg.matrix_rank, M, tol=tol)


def norm(x, ord=None, axis=None, keepdims=False):
    return compute(np.linalg.norm, x, ord, axis, keepdims)
