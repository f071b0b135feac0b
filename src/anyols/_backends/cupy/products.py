"""Products and sums for the shapes on which CuPy's are slow: small, thin, strided or batched."""

import math
from typing import Any

import cupy
import numpy as np

from anyols._array import Array

_THREADS = 2**17  # enough to fill the device
_SHORT = 64  # up to this length, an inner product is the work of one thread
_RUN = 8  # entries that one thread of `_scatter` adds up
_SMALL_WORK = 2**24

# The arguments are references into the arrays, so a thread can walk on from the entry that it is given.
_walk = cupy.ElementwiseKernel(
    "T a, T b, int64 a_step, int64 b_step, int64 length, int64 lanes",
    "T total",
    """
    double sum = 0;
    const long long lane = i % lanes;
    #pragma unroll 4
    for (long long j = lane; j < length; j += lanes) sum += double((&a)[j * a_step]) * (&b)[j * b_step];
    total = sum;
    """,
    "anyols_inner",
)

_flaws = cupy.ElementwiseKernel(
    "T first, int64 step, int64 length",
    "bool has_nan, bool has_infinity",
    """
    bool nan = false, infinite = false;
    for (long long j = 0; j < length; j++) {
        const double value = (&first)[j * step];
        nan |= isnan(value);
        infinite |= isinf(value);
    }
    has_nan = nan;
    has_infinity = infinite;
    """,
    "anyols_flaws",
)

subtract = cupy.ElementwiseKernel(
    "S value, T shift", "T centred", "centred = T(value) - shift", "anyols_subtract"
)

subtract_where_weighted = cupy.ElementwiseKernel(
    "S value, T shift, W weight",
    "T centred",
    "centred = weight == 0 ? T(0) : T(value) - shift",
    "anyols_centre",
)


# A thread takes a run of entries in one column, and adds to the table when the target changes.
_scatter = cupy.ElementwiseKernel(
    "raw I targets, raw J sources, raw T values, T first, int64 step, int64 length, bool plain, "
    "int64 copies, int64 columns, int64 copy_step, int64 row_step, int64 column_step",
    "raw T table",
    f"""
    const long long run = i / columns, start = run * {_RUN}, end = min(start + {_RUN}, length);
    T* column = &table[0] + run % copies * copy_step + i % columns * column_step;
    T sum = 0;
    for (long long e = start; e < end; e++) {{
        sum += plain ? (&first)[e * step] : values[e] * (&first)[sources[e] * step];
        if (e + 1 < end && targets[e + 1] == targets[e]) continue;
        atomicAdd(column + targets[e] * row_step, sum);
        sum = 0;
    }}
    """,
    "anyols_scatter",
)

raise_to = cupy.ElementwiseKernel(
    "I at, J value",
    "raw int64 table",
    "if (table[at] < value) atomicMax(&table[at], (long long)value)",
    "anyols_max",
)


def add_at(table: Array, targets: Array, sources: Array | None, values: Array | None, dense: Array) -> Array:
    """Add rows of `dense` to the rows `targets` of `table`: its own in order, or `values` times `sources`."""
    length, columns, plain = len(targets), dense.shape[1], sources is None
    if length == 0:
        return table
    # Threads would queue for the few entries of one small table.
    copies = max(1, min(_THREADS // table.size, length // (16 * len(table))))
    into = table[None] if copies == 1 else cupy.zeros((copies, *table.shape), table.dtype)
    first = cupy.broadcast_to(dense[:1], (-(-length // _RUN), columns))
    entries = (targets, targets, dense) if plain else (targets, sources, values)
    steps = (stride // into.itemsize for stride in into.strides)
    step = dense.strides[0] // dense.itemsize
    _scatter(*entries, first, step, length, plain, copies, columns, *steps, into)
    if copies > 1:
        table += into.sum(axis=0)
    return table


def inner(a: Array, b: Array) -> Array:
    """Inner products along the last axis, of any length and in any layout, with no copy."""
    dtype = a.dtype if a.dtype == b.dtype else np.promote_types(a.dtype, b.dtype)
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    *shape, length = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    if length == 0 or 0 in shape:
        return cupy.zeros(shape, dtype)
    steps = _step(a), _step(b)
    if length <= _SHORT:
        # An axis is kept, since CuPy gives the kernel a copy of the entry of an array that has none.
        return _walk(a[..., :1], b[..., :1], *steps, length, 1)[..., 0]
    # Several lanes share each product: enough to fill the device, and to read neighbouring entries together.
    lanes = min(length // 8, max(_THREADS // math.prod(shape), 16 if 1 in steps else 1))
    parts = cupy.empty((*shape, lanes), dtype)
    return _walk(a[..., :1], b[..., :1], *steps, length, lanes, parts).sum(axis=-1)


def matmul(a: Array, b: Array) -> Array:
    if a.ndim == 1 or b.ndim == 1:
        product = matmul(a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        return product[(..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))]
    (rows, length), columns = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    problems = math.prod(batch)
    thin = min(rows, columns) == 1 or rows * columns * length <= 2**13
    if problems * rows * columns * length <= _SMALL_WORK or (problems > 1 and thin):
        return inner(a[..., :, None, :], b.mT[..., None, :, :])
    if problems == 1:  # a batched product would copy its operands, and not split a long sum
        return cupy.dot(a.reshape(rows, length), b.reshape(length, columns)).reshape(*batch, rows, columns)
    return cupy.matmul(a, b)


def row_flaws(block: Array) -> Any:
    return _flaws(block[..., 0], _step(block), block.shape[-1])


def _step(array: Array) -> int:
    return 0 if array.shape[-1] == 1 else array.strides[-1] // array.itemsize
