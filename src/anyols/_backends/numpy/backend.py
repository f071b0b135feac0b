"""NumPy: cache-sized blocks on threads, LAPACK for small matrices and SciPy for tail areas."""

import contextlib
import functools
import math
import operator
import os
import types
from typing import Any

import numpy as np

from anyols._array import Array, Backend, Kernel, Sparse
from anyols._backends.numpy.blocks import BLOCK_BYTES, ThreadedBlocks
from anyols._backends.numpy.columns import NumPyColumns
from anyols._backends.numpy.compiled import label_kernels, pass_kernel
from anyols._backends.numpy.gram import FEW_OUTCOMES, gram_of_block
from anyols._backends.numpy.linalg import NumPyLinalg
from anyols._backends.numpy.segments import NumPySegments
from anyols._backends.numpy.sparse import CompiledRows, CompressedRows
from anyols._backends.numpy.tails import SciPyTails
from anyols._backends.numpy.threads import quiet_blas, threaded_blas
from anyols._kernels import Gram

_WIDEST = {"float": np.dtype("float64"), "int": np.dtype("int64")}
_WIDE = 500  # from about here, factoring takes longer than a pass over 16 rows for each column and core
_ROWS_PER_COLUMN = 16 * (os.cpu_count() or 1)
_SERIAL_COLUMNS = 24  # up to here, BLAS does not wake its threads for a square matrix
_SERIAL_WORK = 2**17  # nor for a product of this many multiplications


class NumPyBackend(Backend):
    blocks_type = ThreadedBlocks
    columns_type = NumPyColumns
    segments_type = NumPySegments
    linalg_type = NumPyLinalg
    tails_type = SciPyTails

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        if kernel := pass_kernel(self, kind, X, y, dtype):
            return kernel
        if kind is Gram and y.shape[-1] <= FEW_OUTCOMES:
            return Kernel(functools.partial(gram_of_block, self))
        return None

    def sparse(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
        kind = CompiledRows if values.dtype == np.float64 and label_kernels(rows) else CompressedRows
        return kind.of(self.segments, rows, columns, values, shape)

    def take_rows(self, array: Array, index: Array) -> Array:
        return _take(array, index, array.ndim - 2) if isinstance(array, np.ndarray) else array[..., index, :]

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        shape: tuple[int, ...] = getattr(like, "shape", ())
        size = math.prod(shape)
        if len(shape) < 2:
            return super().scope(like)
        # Beside a short pass, factoring a wide matrix is worth BLAS's own threads.
        wide = shape[-1] > max(_WIDE, shape[-2] // _ROWS_PER_COLUMN)
        tall, triangle = 8 * size > BLOCK_BYTES // 2, shape[-2] == shape[-1] > _SERIAL_COLUMNS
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


def _take(array: Array, index: Array, axis: int = 0) -> Array:
    """NumPy's own would first copy the whole of an array that is not in C order."""
    if array.flags.c_contiguous:
        return array.take(index, axis)
    order = np.argsort(array.strides, stable=True)[::-1]
    if (turned := array.transpose(order)).flags.c_contiguous:
        return turned.take(index, list(order).index(axis % array.ndim)).transpose(np.argsort(order))
    return array[(*[slice(None)] * (axis % array.ndim), index)]


def _lean_namespace() -> Any:
    """NumPy, less the Python wrappers around a few functions, in which a small fit would spend its time."""
    xp: Any = types.SimpleNamespace(**vars(np))
    xp.all, xp.any = (functools.partial(f.reduce, axis=None) for f in (np.logical_and, np.logical_or))
    xp.max = functools.partial(np.maximum.reduce, axis=None)
    if isinstance(np.count_nonzero(0), int):  # before NumPy 2.3, a count of all entries is not an array
        xp.count_nonzero = lambda array, **options: np.intp(np.count_nonzero(array, **options))
    xp.take = _take
    xp.finfo = functools.cache(np.finfo)
    xp.linalg = types.SimpleNamespace(**vars(np.linalg))
    xp.linalg.diagonal = operator.methodcaller("diagonal", 0, -2, -1)
    return xp


NUMPY = NumPyBackend(_lean_namespace())
