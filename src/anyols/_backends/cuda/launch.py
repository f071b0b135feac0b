"""Specialise the kernels to a shape and launch them. CuPy compiles each once and keeps it on disk."""

import functools
import importlib.resources
import math
import os
from typing import Any, NamedTuple

import numpy as np

from anyols._backends.portable import Array

MOST_COLUMNS = 144
"""The widest [1, X, y] whose cross-products fit in one block's registers."""

_MOST_OUTCOMES = 4
_THREADS = 256
_TILE_DOUBLES = 5700  # with the shifts and weights, within the 48 KB of shared memory that every card gives
_C_TYPES = {
    "float64": "double",
    "float32": "float",
    "int64": "long long",
    "int32": "int",
    "int16": "short",
    "int8": "signed char",
    "uint8": "unsigned char",
    "bool": "bool",
}


class Device(NamedTuple):
    """What a launch needs of CuPy."""

    xp: Any
    kernel: Any
    """A function of source and name that gives a function of grid, block and arguments."""
    processors: int


def enabled() -> bool:
    """The kernels have not yet run on a GPU, so they are used only on request."""
    return os.environ.get("ANYOLS_CUDA_KERNELS") == "1"


def gram_fits(X: Array, y: Array) -> bool:
    p, k = X.shape[-1], y.shape[-1]
    known = str(X.dtype) in _C_TYPES and str(y.dtype) in _C_TYPES
    return known and p >= 1 and 1 <= k <= _MOST_OUTCOMES and 1 + p + k <= MOST_COLUMNS


@functools.cache
def _source(name: str, **definitions: object) -> str:
    header = "".join(f"#define {key} {value}\n" for key, value in definitions.items())
    return header + importlib.resources.files(__package__).joinpath(f"{name}.cu").read_text(encoding="utf-8")


@functools.cache
def gram_source(x_type: str, y_type: str, p: int, k: int, weighted: bool, layout: str) -> tuple[str, int]:
    """The source, and the rows of its tile, for X stored "packed", by "rows" or by "columns"."""
    eights = math.ceil((1 + p + k) / 8)
    patches = sum(range(eights, 0, -2))
    rows = next(
        r for r in (256, 128, 64, 32) if max(r * (8 * eights + 4), (r + 4) * 8 * eights) <= _TILE_DOUBLES
    )
    source = _source(
        "gram",
        XType=_C_TYPES[x_type],
        YType=_C_TYPES[y_type],
        P=p,
        K=k,
        ROWS=rows,
        ROLES=next((roles for roles in (1, 2, 4) if patches <= 6 * roles), 8),
        WEIGHTED=int(weighted),
        BY_ROW=int(layout != "columns"),
        PACKED=int(layout == "packed"),
    )
    return source, rows


def factor_source(q: int) -> str:
    return _source("factor", Q=q)


def gram_matrix(
    device: Device, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array
) -> Array:
    """The cross-products of [1, X, y] in float64, `(..., 1 + p + k, 1 + p + k)`."""
    xp, (n, p), k = device.xp, X.shape[-2:], y.shape[-1]
    batch = np.broadcast_shapes(*(a.shape[:-2] for a in (X, y)), x_shift.shape[:-1], y_shift.shape[:-1])
    if weights is not None:
        batch = np.broadcast_shapes(batch, weights.shape[:-1])
    problems, width = math.prod(batch), 1 + p + k

    X, y = _stacked(xp, X, batch, 2), _stacked(xp, y, batch, 2)
    x_shift, y_shift = (
        xp.ascontiguousarray(_stacked(xp, s, batch, 1), np.float64) for s in (x_shift, y_shift)
    )
    w = y_shift if weights is None else _stacked(xp, weights.astype(np.float64, copy=False), batch, 1)
    _, row, column = _strides(X)
    layout = (
        "packed" if row == p and (column == 1 or p == 1) else "rows" if abs(column) < abs(row) else "columns"
    )
    source, tile_rows = gram_source(str(X.dtype), str(y.dtype), p, k, weights is not None, layout)

    # Twelve blocks for each processor make whole waves, whether one, two, three, four or six fit at once.
    parts = max(
        1, min(n // (4 * tile_rows), 12 * device.processors // problems, 2**23 // width**2 // problems)
    )
    out = xp.empty((*batch, width, width, parts), np.float64)
    arguments = (
        X,
        *_strides(X),
        y,
        *_strides(y),
        w,
        *_strides(w),
        x_shift,
        y_shift,
        np.int64(n),
        np.int64(parts),
    )
    device.kernel(source, "gram")((problems * parts,), (_THREADS,), (*arguments, out))
    return out[..., 0] if parts == 1 else out.sum(axis=-1)


def factor(device: Device, gram: Array) -> tuple[Array, Array]:
    """`Backend.factor` of float64 matrices, in one launch."""
    xp, batch, q = device.xp, gram.shape[:-2], gram.shape[-1]
    triangle, growth = xp.empty(gram.shape, np.float64), xp.empty(batch, np.float64)
    gram = _stacked(xp, gram, batch, 2)
    threads = min(_THREADS, 32 * math.ceil(q * q / 128))
    device.kernel(factor_source(q), "factor")(
        (len(gram),), (threads,), (gram, *_strides(gram), triangle, growth)
    )
    return triangle, growth


def _stacked(xp: Any, array: Array, batch: tuple[int, ...], axes: int) -> Array:
    """`array` with exactly one batch axis before its last `axes`."""
    if not batch:
        return array[None]
    core = array.shape[array.ndim - axes :]
    return xp.broadcast_to(array, (*batch, *core)).reshape(-1, *core)


def _strides(array: Array) -> list[np.int64]:
    return [np.int64(stride // array.itemsize) for stride in array.strides]
