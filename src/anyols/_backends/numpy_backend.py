"""NumPy: cache-sized blocks on threads, LAPACK for small matrices and SciPy for tail areas."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import special
from scipy.linalg import lapack

from anyols._backends.portable import Array, Backend, BlockStep, Gram, blocks
from anyols._backends.threads import parallel_map
from anyols._backends.trees import add, merge_pairwise

T = TypeVar("T")

_BLOCK_BYTES = 2**21
_LONG_LOOP = 2048
_FEW_COLUMNS = 5
_FEW_OUTCOMES = 8


class NumPyBackend(Backend):
    def device(self, array: Array) -> Any:
        return "cpu"

    def placement(self, like: Array) -> dict[str, Any]:
        return {}

    def widest(self, kind: str, like: Array) -> Any:
        return np.dtype(f"{kind}64")

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def freeze(self, array: Array) -> Array:
        if isinstance(array, np.ndarray) and array.ndim:
            array.flags.writeable = False
            return array
        return array[()]

    def may_hold(self, condition: Array) -> bool:
        return bool(condition.any() if condition.ndim else condition)

    def block_bytes(self, total: int, like: Array) -> int:
        return _BLOCK_BYTES

    def reduce_blocks(
        self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int, workers: int
    ) -> T:
        if rows <= size:
            return step(0, rows)
        combine = merge or add
        spans = list(blocks(rows, size))
        # The grouping depends on the data alone, so the result does not depend on the number of threads.
        group = max(1, min(8, len(spans) // 32))

        def task(first: int) -> T:
            return merge_pairwise(combine, (step(*span) for span in spans[first : first + group]))

        with parallel_map(workers) as apply:
            return merge_pairwise(combine, apply(task, range(0, len(spans), group)))

    def map_blocks(self, step: BlockStep[T], rows: int, size: int, workers: int) -> T:
        with parallel_map(workers) as apply:
            return self.join(list(apply(lambda span: step(*span), blocks(rows, size))))

    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        # Reducing along a short axis is slow: a product finds the few rows that need a look.
        suspect = np.nonzero(~np.isfinite(block @ np.ones(block.shape[-1], block.dtype)))
        nan, infinite = np.zeros((2, *block.shape[:-1]), bool)
        nan[suspect], infinite[suspect] = super().row_flaws(block[suspect])
        return nan, infinite

    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        rows, columns = block.shape[-2:]
        if block.ndim > 2 or shift.ndim > 1:
            return super().centre(block, shift, weights)
        if block.flags.c_contiguous and columns > _FEW_COLUMNS:
            centred = _subtract_from_rows(block, shift).T
        else:
            by_column = columns <= _FEW_COLUMNS or abs(block.strides[0]) < abs(block.strides[1])
            centred = np.empty((columns, rows), shift.dtype, order="C" if by_column else "F")
            np.subtract(block.T, shift[:, None], out=centred, dtype=shift.dtype)
        if weights is not None:
            centred[:, np.flatnonzero(weights == 0)] = 0
        return centred

    def cross(self, a: Array, b: Array) -> Array:
        # Unlike matmul, dot releases the interpreter lock even when the result is small.
        return np.dot(a, b.T) if a.ndim == b.ndim == 2 else a @ b.mT

    def squares(self, a: Array) -> Array:
        return np.vecdot(a, a) if a.strides[-1] == a.itemsize else np.einsum("...i,...i->...", a, a)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        if x_shift.ndim > 1 or y.shape[-1] > _FEW_OUTCOMES:
            return super().gram(X, y, weights, x_shift, y_shift)
        (rows, p), k = X.shape, y.shape[-1]
        x, outcomes = self.centre(X, x_shift, weights), self.centre(y, y_shift, weights)
        if weights is None:
            root = np.ones(rows, x.dtype)
        else:
            root = np.sqrt(weights)
            x *= root
            outcomes *= root
        xx, yx = np.empty((p + 1, p + 1), x.dtype), np.empty((k, p + 1), x.dtype)
        xx[1:, 1:] = np.dot(x, x.T)
        xx[0, 0] = rows if weights is None else weights.sum()
        xx[0, 1:] = xx[1:, 0] = np.dot(x, root)
        yx[:, 0] = np.dot(outcomes, root)
        yx[:, 1:] = np.dot(outcomes, x.T)
        return Gram(xx, yx, self.squares(outcomes))

    def dot(self, a: Array, b: Array) -> Array:
        return np.vecdot(a, b)

    def inverse_cholesky(self, gram: Array) -> Array:
        if gram.ndim > 2:
            return super().inverse_cholesky(gram)
        single = gram.dtype == np.float32
        potrf, trtri = (lapack.spotrf, lapack.strtri) if single else (lapack.dpotrf, lapack.dtrtri)
        upper, failed = potrf(gram.T)
        return np.full_like(gram, np.nan) if failed else trtri(upper, overwrite_c=True)[0]

    def norm(self, a: Array) -> Array:
        squares = np.vecdot(a, a)
        safe = 1 / math.sqrt(np.finfo(a.dtype).tiny)
        if squares.size and 1 / safe < squares.min() and squares.max() < safe:
            return np.sqrt(squares)
        return super().norm(a)

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        dtype = log_f.dtype
        log_f, df1, df2 = np.broadcast_arrays(np.asarray(log_f, float), df1, df2)
        tail = np.asarray(np.log(special.fdtrc(df1, df2, np.exp(log_f))))
        # SciPy is faster, but it underflows, and older versions lose digits at a large df2.
        hard = ((tail < -600) | (df2 > 1e7)) & ~np.isnan(log_f)
        if hard.any():
            tail[hard] = super().log_f_tail(*(np.asarray(a[hard], float) for a in (log_f, df1, df2)))
        return tail.astype(dtype, copy=False)


def _subtract_from_rows(block: Array, shift: Array) -> Array:
    """`block - shift` for contiguous rows, taken many at a time: NumPy's loops are slow when short."""
    rows, columns = block.shape
    fold = _LONG_LOOP // columns
    if fold < 2 or rows < 16 * fold:
        return np.subtract(block, shift, dtype=shift.dtype)
    result = np.empty(block.shape, shift.dtype)
    whole, folded = rows - rows % fold, (-1, fold * columns)
    shifts = np.tile(shift, fold)
    np.subtract(block[:whole].reshape(folded), shifts, out=result[:whole].reshape(folded), dtype=shift.dtype)
    np.subtract(block[whole:], shift, out=result[whole:], dtype=shift.dtype)
    return result


NUMPY = NumPyBackend(np)
