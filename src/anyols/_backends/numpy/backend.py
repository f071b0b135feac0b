"""NumPy: cache-sized blocks on threads, LAPACK for small matrices and SciPy for tail areas."""

import contextlib
import functools
import math
import operator
import os
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import scipy
from scipy import special
from scipy.linalg import lapack

from anyols._backends.frames import Array
from anyols._backends.numpy import small
from anyols._backends.numpy.labels import LabelOperations
from anyols._backends.numpy.products import BlockProducts
from anyols._backends.numpy.threads import parallel_map, quiet_blas, threaded_blas
from anyols._backends.portable import BlockStep, blocks
from anyols._backends.trees import add, map_leaves, merge_pairwise

T = TypeVar("T")

_BLOCK_BYTES = 2**22
_WIDEST = {"float": np.dtype("float64"), "int": np.dtype("int64")}
_RUN = 16
_WIDE = 500
_ROWS_PER_COLUMN = 16 * (os.cpu_count() or 1)
_SERIAL_COLUMNS = 24  # up to here, BLAS does not wake its threads for a square matrix
_SERIAL_WORK = 2**17  # nor for a product of this many multiplications
_FEW_ELEMENTS = 2**15
_OLD_SCIPY = scipy.__version__.startswith("1.16.")


class NumPyBackend(BlockProducts, LabelOperations):
    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        shape: tuple[int, ...] = getattr(like, "shape", ())
        size = math.prod(shape)
        if len(shape) < 2:
            return super().scope(like)
        # Beside a short pass, factoring a wide matrix is worth BLAS's own threads.
        wide = shape[-1] > max(_WIDE, shape[-2] // _ROWS_PER_COLUMN)
        tall, triangle = 8 * size > _BLOCK_BYTES // 2, shape[-2] == shape[-1] > _SERIAL_COLUMNS
        if (tall or triangle) and not wide:
            return quiet_blas()
        return threaded_blas() if size * shape[-1] > _SERIAL_WORK else super().scope(like)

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
        return max(_BLOCK_BYTES // 4, min(_BLOCK_BYTES, total // 3))

    def batch_bytes(self, total: int, like: Array) -> int:
        return max(_BLOCK_BYTES // 2, min(4 * _BLOCK_BYTES, total // 8))

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        with parallel_map(_workers(len(items))) as apply:
            yield from apply(function, items)

    def together(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        with parallel_map(len(items)) as apply:
            return list(apply(function, items))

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

    def map_blocks(self, step: BlockStep[T], rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        # Each thread writes its own block: joining them afterwards would take a second copy, on one thread.
        out = map_leaves(lambda part: np.empty((*part.shape[:-1], rows), part.dtype), first := step(0, size))

        def store(span: tuple[int, int]) -> None:
            values = step(*span) if span[0] else first
            map_leaves(lambda whole, part: np.copyto(whole[..., span[0] : sum(span)], part), out, values)

        list(self.each(store, list(blocks(rows, size))))
        return out

    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        # Reducing along a short axis is slow: a product finds the few rows that need a look.
        suspect = np.nonzero(~np.isfinite(block @ np.ones(block.shape[-1], block.dtype)))
        nan, infinite = np.zeros((2, *block.shape[:-1]), bool)
        nan[suspect], infinite[suspect] = super().row_flaws(block[suspect])
        return nan, infinite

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

    def dot(self, a: Array, b: Array) -> Array:
        return np.vecdot(a, b)

    def column_dot(self, a: Array, b: Array) -> Array:
        return np.einsum("ij,ij->j", a, b)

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

    def t_critical(self, level: float, df: Array) -> Array:
        return -special.stdtrit(df, (1 - level) / 2).astype(df.dtype)

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        dtype = log_f.dtype
        log_f, df1, df2 = np.broadcast_arrays(np.asarray(log_f, float), df1, df2)
        tail = np.asarray(np.log(_f_tail(df1, df2, np.exp(log_f))))
        # SciPy is faster, but it underflows, and does not take an infinite df2.
        hard = ((tail < -600) | np.isinf(df2)) & ~np.isnan(log_f)
        if hard.any():
            tail[hard] = super().log_f_tail(*(np.asarray(a[hard], float) for a in (log_f, df1, df2)))
        return tail.astype(dtype, copy=False)


def _f_tail(df1: Array, df2: Array, f: Array) -> Array:
    tail = np.asarray(special.fdtrc(df1, df2, f))
    if _OLD_SCIPY:  # it forms 1 / (1 + ratio), in which a small ratio loses its digits
        ratio = df1 * f / df2
        near = (ratio < 1e-3) & ~np.isnan(tail)
        tail[near] = special.betaincc(df1[near] / 2, df2[near] / 2, ratio[near] / (1 + ratio[near]))
    return tail


def _workers(tasks: int) -> int:
    """How many tasks of a block each can run at once, with extra memory under a tenth of the input."""
    return max(min(tasks // 2, 4), tasks // 32)


# Once a large array has been freed, glibc keeps smaller ones on its heap. Until then it would return
# every block's temporaries to the system and fault them in again, which doubles the time of a pass.
np.empty(7 * _BLOCK_BYTES, np.uint8)


def _lean_namespace() -> Any:
    """NumPy, less the Python wrappers around a few functions, in which a small fit would spend its time."""
    xp: Any = types.SimpleNamespace(**vars(np))
    xp.all, xp.any = (functools.partial(f.reduce, axis=None) for f in (np.logical_and, np.logical_or))
    xp.max = functools.partial(np.maximum.reduce, axis=None)
    if isinstance(np.count_nonzero(0), int):  # before NumPy 2.3, a count of all entries is not an array
        xp.count_nonzero = lambda array, **options: np.intp(np.count_nonzero(array, **options))
    xp.finfo = functools.cache(np.finfo)
    xp.linalg = types.SimpleNamespace(**vars(np.linalg))
    xp.linalg.diagonal = operator.methodcaller("diagonal", 0, -2, -1)
    return xp


NUMPY = NumPyBackend(_lean_namespace())
