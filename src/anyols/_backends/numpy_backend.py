"""NumPy: cache-sized blocks on threads, LAPACK for small matrices and SciPy for tail areas."""

import contextlib
import functools
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import special
from scipy.linalg import lapack

from anyols._backends import numpy_small as small
from anyols._backends.portable import Array, Backend, BlockStep, Gram, blocks, split_gram
from anyols._backends.threads import parallel_map, quiet_blas
from anyols._backends.trees import add, map_leaves, merge_pairwise

T = TypeVar("T")

_BLOCK_BYTES = 2**22
_LONG_LOOP = 8192  # below this, NumPy copies a broadcast operand through a buffer
_WIDEST = {"float": np.dtype("float64"), "int": np.dtype("int64")}
_RUN = 16
_MARGIN = 64
_WIDE = 500
_FEW_COLUMNS = 5
_FEW_OUTCOMES = 8
_LONG_RESULT = 32
_FEW_ELEMENTS = 2**15


class NumPyBackend(Backend):
    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        shape: tuple[int, ...] = getattr(like, "shape", ())
        tall = len(shape) > 1 and shape[-1] <= _WIDE and 8 * math.prod(shape) > 2 * _BLOCK_BYTES
        return quiet_blas() if tall else super().scope(like)

    def device(self, array: Array) -> Any:
        return "cpu"

    def placement(self, like: Array) -> dict[str, Any]:
        return {}

    def widest(self, kind: str, like: Array) -> Any:
        return _WIDEST[kind]

    def full(self, shape: tuple[int, ...], value: float, like: Array, dtype: Any = None) -> Array:
        result = np.empty(shape, like.dtype if dtype is None else dtype)
        result.fill(value)
        return result

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype, copy=False)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def freeze(self, array: Array) -> Array:
        if isinstance(array, np.ndarray) and array.ndim:
            array.flags.writeable = False
            return array
        return array[()]

    def may_hold(self, condition: Array) -> bool:
        return bool(np.count_nonzero(condition) if condition.ndim else condition)

    def block_bytes(self, total: int, like: Array) -> int:
        # Each call on a block hands the interpreter lock over, so smaller blocks lose more than cache gains.
        return max(_BLOCK_BYTES // 2, min(_BLOCK_BYTES, total // 2))

    def batch_bytes(self, total: int, like: Array) -> int:
        return max(_BLOCK_BYTES // 2, min(4 * _BLOCK_BYTES, total // 8))

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        with parallel_map(_workers(len(items))) as apply:
            yield from apply(function, items)

    def reduce_blocks(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        combine = merge or add
        spans = list(blocks(rows, size))
        # The grouping depends on the data alone, so the result does not depend on the number of threads.
        group = max(1, min(8, len(spans) // 32))

        def task(first: int) -> T:
            return merge_pairwise(combine, (step(*span) for span in spans[first : first + group]))

        with parallel_map(_workers(len(spans))) as apply:
            return merge_pairwise(combine, apply(task, range(0, len(spans), group)))

    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        if rows <= size or count <= size:
            return self.reduce_blocks(lambda *span: _sum_by(*step(*span), count), None, rows, size)
        return super().scatter_blocks(step, count, rows, size)

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        for sums, row in zip(table, values, strict=True):
            np.add.at(sums, ids, row)
        return table

    def take_rows(self, array: Array, index: Array) -> Array:
        # take is the faster, but would first copy the whole of any other layout.
        contiguous = isinstance(array, np.ndarray) and array.flags.c_contiguous
        return array.take(index, axis=-2) if contiguous else array[..., index, :]

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        if (
            labels.dtype.kind in "iu"
            and labels.size
            and int(labels.max()) - int(labels.min()) < 4 * labels.size
        ):
            # Marking a table of the range is several times faster than sorting.
            wide = labels if labels.itemsize == 8 else labels.astype(np.int64)
            offsets = (wide - wide.min()).astype(np.intp, copy=False)
            present = np.zeros(offsets.max() + 1, bool)
            present[offsets] = True
            levels = (np.flatnonzero(present).astype(wide.dtype) + wide.min()).astype(labels.dtype)
            return levels, offsets if present.all() else (np.cumsum(present) - 1)[offsets]
        return np.unique(labels, return_inverse=True)

    def stable_order(self, keys: Array) -> Array:
        shift = (keys.shape[-1] - 1).bit_length()
        if keys.size < _FEW_ELEMENTS or int(keys.max()).bit_length() + shift > 62:
            return super().stable_order(keys)
        # Only the unstable sort is vectorised. With its position in the low bits, no key ties.
        packed = keys.astype(np.int64) << shift
        packed |= np.arange(keys.shape[-1])
        packed.sort()
        packed &= (1 << shift) - 1
        return packed

    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        # Reducing along a short axis is slow: a product finds the few rows that need a look.
        suspect = np.nonzero(~np.isfinite(block @ np.ones(block.shape[-1], block.dtype)))
        nan, infinite = np.zeros((2, *block.shape[:-1]), bool)
        nan[suspect], infinite[suspect] = super().row_flaws(block[suspect])
        return nan, infinite

    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        if _integers_in_float32(block, shift):
            return super().centre(block, shift, weights)
        if block.ndim > 2 or shift.ndim > 1:
            if math.prod(block.shape[:-2]) * math.prod(shift.shape[:-1]) != 1:
                return super().centre(block, shift, weights)
            flat = None if weights is None else weights.ravel()
            centred = self.centre(block[(0,) * (block.ndim - 2)], shift.ravel(), flat)
            return centred[(np.newaxis,) * max(block.ndim - 2, shift.ndim - 1)]
        if _by_column(block):
            centred = np.subtract(block.T, shift[:, None], order="C", dtype=shift.dtype)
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

    def running_sum(self, a: Array) -> Array:
        # cumsum waits for each addition and holds the interpreter lock. Short runs are a matrix product.
        *lead, length = a.shape
        runs = -(-length // _RUN)
        if a.size < _FEW_ELEMENTS or runs < 2:
            return np.cumsum(a, axis=-1)
        padded = np.empty((*lead, runs * _RUN), a.dtype)
        padded[..., :length], padded[..., length:] = a, 0
        flat = padded.reshape(-1, _RUN)
        totals = np.dot(flat, np.ones(_RUN, a.dtype)).reshape(*lead, runs)
        padded[..., _RUN::_RUN] += np.cumsum(totals[..., :-1], axis=-1)
        return np.dot(flat, np.tri(_RUN, dtype=a.dtype).T).reshape(padded.shape)[..., :length]

    def squares(self, a: Array) -> Array:
        return np.vecdot(a, a) if a.strides[-1] == a.itemsize else np.einsum("...i,...i->...", a, a)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        (rows, p), k = X.shape[-2:], y.shape[-1]
        if k > _FEW_OUTCOMES or _integers_in_float32(X, x_shift) or _integers_in_float32(y, y_shift):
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

    def dot(self, a: Array, b: Array) -> Array:
        return np.vecdot(a, b)

    def factor(self, gram: Array) -> tuple[Array, Array]:
        return small.factor(gram) if gram.ndim > 2 and small.suits(gram) else super().factor(gram)

    def invert_triangle(self, upper: Array) -> Array:
        return small.invert_triangle(upper) if small.suits(upper) else super().invert_triangle(upper)

    def inverse_cholesky(self, gram: Array) -> Array:
        if gram.ndim > 2:
            q, problems = gram.shape[-1], math.prod(gram.shape[:-2])
            if problems == 1:
                return self.inverse_cholesky(gram.reshape(q, q)).reshape(gram.shape)
            if not small.suits(gram):
                return super().inverse_cholesky(gram)
            return small.batch_first(small.inverse_cholesky(small.batch_last(gram)), gram)
        single = gram.dtype == np.float32
        potrf, trtri = (lapack.spotrf, lapack.strtri) if single else (lapack.dpotrf, lapack.dtrtri)
        upper, failed = potrf(gram.T)
        return np.full_like(gram, np.nan) if failed else trtri(upper, overwrite_c=True)[0]

    def norm(self, a: Array) -> Array:
        squares = np.vecdot(a, a)
        unsafe = np.count_nonzero(np.abs(np.log(squares)) > (60 if a.itemsize == 4 else 600))
        return super().norm(a) if unsafe else np.sqrt(squares)

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        dtype = log_f.dtype
        log_f, df1, df2 = np.broadcast_arrays(np.asarray(log_f, float), df1, df2)
        tail = np.asarray(np.log(special.fdtrc(df1, df2, np.exp(log_f))))
        # SciPy is faster, but it underflows, and older versions lose digits at a large df2.
        hard = ((tail < -600) | (df2 > 1e7)) & ~np.isnan(log_f)
        if hard.any():
            tail[hard] = super().log_f_tail(*(np.asarray(a[hard], float) for a in (log_f, df1, df2)))
        return tail.astype(dtype, copy=False)


def _workers(tasks: int) -> int:
    """How many tasks of a block each can run at once, with extra memory under a tenth of the input."""
    return max(min(tasks // 2, 4), tasks // 32)


def _sum_by(ids: Array, values: Array, count: int) -> Array:
    if len(values) > len(ids) // 256:
        from scipy import sparse

        indicator = sparse.csc_array(
            (np.ones(len(ids), values.dtype), ids, np.arange(len(ids) + 1)), (count, len(ids))
        )
        return (indicator @ values.T).T
    return np.array([np.bincount(ids, row, count) for row in values], values.dtype)


def _integers_in_float32(block: Array, shift: Array) -> bool:
    return shift.itemsize == 4 and block.dtype.kind in "iu"


def _augmented(X: Array, y: Array, root: Array | None, x_shift: Array, y_shift: Array) -> Array:
    """The transpose of root·[1, X - x_shift, y - y_shift]."""
    (rows, p), k = X.shape[-2:], y.shape[-1]
    z = np.empty((*x_shift.shape[:-1], 1 + p + k, rows), x_shift.dtype)
    z[..., 0, :] = 1
    np.subtract(X.mT, x_shift[..., None], out=z[..., 1 : 1 + p, :], dtype=z.dtype)
    np.subtract(y.mT, y_shift[..., None], out=z[..., 1 + p :, :], dtype=z.dtype)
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
            batch[0], max(1, _BLOCK_BYTES // 32 // (math.prod(batch[1:]) * rows * width))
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
    if fold < 2 or not block.flags.c_contiguous:
        return np.subtract(block, shift, dtype=shift.dtype)
    result = np.empty(block.shape, shift.dtype)
    whole, folded = rows - rows % fold, (-1, fold * columns)
    shifts = shift[None].repeat(fold, axis=0).ravel()
    np.subtract(block[:whole].reshape(folded), shifts, out=result[:whole].reshape(folded), dtype=shift.dtype)
    np.subtract(block[whole:], shift, out=result[whole:], dtype=shift.dtype)
    return result


# Once a large array has been freed, glibc keeps smaller ones on its heap. Until then it would return
# every block's temporaries to the system and fault them in again, which doubles the time of a pass.
np.empty(7 * _BLOCK_BYTES, np.uint8)


def _lean_namespace() -> Any:
    """NumPy, less the Python wrappers around a few functions, in which a small fit would spend its time."""
    xp: Any = types.SimpleNamespace(**vars(np))
    xp.all, xp.any = (functools.partial(f.reduce, axis=None) for f in (np.logical_and, np.logical_or))
    xp.max = functools.partial(np.maximum.reduce, axis=None)
    xp.finfo = functools.cache(np.finfo)
    xp.linalg = types.SimpleNamespace(**vars(np.linalg))
    xp.linalg.diagonal = operator.methodcaller("diagonal", 0, -2, -1)
    return xp


NUMPY = NumPyBackend(_lean_namespace())
