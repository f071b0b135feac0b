"""When Numba's kernels are used. Values have no say, so a call always gives the same bits."""

import functools
import importlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array, Backend, Kernel
from anyols._forks import no_fork
from anyols._kernels import Block, CentredGram, ColumnProducts, Gram, Pass, WindowGram

_LEAST_VALUES = 500_000  # fewer take about a millisecond without kernels
_LEAST_ENTRIES = 2**17  # the same, for a batch of small matrices
_FEWEST_PROBLEMS = 8  # to fill the widest vector
_LEAST_LABELS = 100_000
_MOST_COLUMNS = 1024  # a wider tile would leave the cache, and BLAS is then as fast
_WIDE, _TALL = 512, 32  # with more columns than the first, kernels need so many rows for each
_LARGEST_MATRIX = 100
_READABLE = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


@functools.cache
def kernels(module: str) -> Any:
    """A module of kernels, or None if Numba is absent, broken or switched off."""
    with no_fork:
        try:
            numba = importlib.import_module("numba")
        except (ImportError, OSError):  # the second is from a library of LLVM that does not load
            return None
        return (
            None if numba.config.DISABLE_JIT else importlib.import_module(f"anyols._kernels.numba.{module}")
        )


def linalg_kernels(matrices: Array) -> Any:
    """Those for a batch of small `matrices`, if it is large enough."""
    problems, q = math.prod(matrices.shape[:-2]), max(matrices.shape[-2:])
    suits = problems >= _FEWEST_PROBLEMS and problems * q * (q + 8) >= _LEAST_ENTRIES and q <= _LARGEST_MATRIX
    return kernels("linalg") if suits and matrices.dtype == np.float64 and matrices.size else None


def label_kernels(ids: Array) -> Any:
    """Those for the labels of rows, if there are enough."""
    return kernels("labels") if len(ids) >= _LEAST_LABELS else None


def pass_kernel(ops: Backend, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
    (n, p), k = X.shape[-2:], y.shape[-1]
    problems = math.prod(map(max, X.shape[:-2], y.shape[:-2]))
    # A row costs about four values more than it has, and a problem 32 rows.
    if problems * (n + 32) * (p + k + 4) < _LEAST_VALUES or not (_is_readable(X) and _is_readable(y)):
        return None
    in_tile = p if kind is Gram else k if kind is ColumnProducts else p + k
    if in_tile > min(_MOST_COLUMNS, max(_WIDE, n // _TALL)):
        return None
    # These two choose a shift, which the working type has to hold exactly.
    if kind in (CentredGram, WindowGram) and dtype != np.float64:
        return None
    if (passes := kernels("passes")) is None or kind not in passes.PASSES:
        return None
    return Kernel(functools.partial(_run, ops), row_bytes=0, reads_views=True)


def _run(ops: Backend, job: Pass, block: Block) -> Any:
    if block.weights is not None and not _is_readable(block.weights):
        block = replace(block, weights=block.weights.astype(block.dtype))
    return kernels("passes").run(ops, job, block)


def _is_readable(matrix: Array) -> bool:
    """Whether it is an array, or a frame's columns, in types that kernels read."""
    parts = [matrix] if isinstance(matrix, np.ndarray) else matrix.sources
    return len(parts) > 0 and all(part.dtype in _READABLE for part in parts)
