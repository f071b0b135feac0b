"""Launch the kernels on arrays."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyols._array import Array, Shift, map_leaves
from anyols._kernels.cuda import sources
from anyols._kernels.cuda.sources import TYPE_NAMES, Program, Sums
from anyols._kernels.projected import LinearMap
from anyols._kernels.splitting import Grid

_WAVES = 2  # how many times the blocks of a launch fill the device
_UNEVEN_WAVES = 6  # the same, where the result is in pieces
_SHORT_ROWS = 1024  # up to here, a problem of a large batch is the work of one warp


class Device(NamedTuple):
    """What a launch needs of CuPy."""

    xp: Any
    kernel: Any
    """A function of source and name that gives a function of grid, block and arguments."""
    processors: int

    def launch(self, kernel: Program, blocks: int, *arguments: Any) -> None:
        self.kernel(kernel.source, kernel.name)((blocks,), (kernel.threads,), arguments)


def gram(device: Device, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Array:
    """The cross-products of [1, X, y], `(..., 1 + p + k, 1 + p + k)`. Like all results here, in float64."""
    return _reduce(device, X, y, weights, Shift(x_shift, y_shift), Sums(weighted=weights is not None))


def projected_gram(device: Device, X: Array, y: Array, weights: Array | None, mapping: LinearMap) -> Array:
    """The cross-products of the design times R⁻¹ and the residuals, `(..., q + k, q + k)`."""
    sums, first = Sums(weighted=weights is not None, mapped=True), _first_column(mapping)
    return _reduce(device, X, y, weights, mapping.shift, sums, _map(device.xp, mapping))[..., first:, first:]


def scores(
    device: Device, X: Array, y: Array, weights: Array | None, mapping: LinearMap, repeats: bool, *labels: Any
) -> Array:
    """`ScoreGram`; or `ScoreSums`, if `labels` are the rows' ids and their count. Outcomes go one by one."""
    weighted = 0 if weights is None else 2 - repeats
    sums = Sums(weighted, mapped=True, scored=True, labelled=bool(labels))
    results = []
    for one in (slice(j, j + 1) for j in range(y.shape[-1])):
        own = replace(mapping, beta=mapping.beta[..., one, :], scale=mapping.scale[..., one])
        shift = Shift(mapping.shift.x, mapping.shift.y[..., one])
        results.append(_reduce(device, X, y[..., one], weights, shift, sums, _map(device.xp, own), *labels))
    table = results[0][..., None, :, :] if len(results) == 1 else device.xp.stack(results, axis=-3)
    first = _first_column(mapping)
    return table.mT[..., first:, :] if labels else table[..., first:-1, first:-1]


def _first_column(mapping: LinearMap) -> int:
    """Where the design starts in [1, X]."""
    return int(not mapping.intercept)


def _map(xp: Any, mapping: LinearMap) -> Array:
    """The triangle that takes a row of [1, X, y], shifted, to its design times R⁻¹ and its residuals.

    The scales of the residuals follow on a row of their own.
    """
    first, last, k = _first_column(mapping), 1 + mapping.shift.x.shape[-1], mapping.scale.shape[-1]
    size = 16 * math.ceil((last + k) / 16)
    shapes = mapping.r_inverse.shape[:-2], mapping.beta.shape[:-2], mapping.scale.shape[:-1]
    batch = np.broadcast_shapes(*shapes)
    matrix = xp.zeros((*batch, size + 1, size), np.float64)
    matrix[..., first:last, first:last] = mapping.r_inverse
    matrix[..., first:last, last : last + k] = -mapping.beta.mT
    for j in range(k):
        matrix[..., last + j, last + j] = 1
    # Dividing the coefficients by the scale would round them, so the kernel divides the residuals.
    matrix[..., -1, :k] = mapping.scale
    return matrix


def _reduce(
    device: Device,
    X: Array,
    y: Array,
    weights: Array | None,
    shift: Shift,
    sums: Sums,
    matrix: Array | None = None,
    ids: Array | None = None,
    count: int = 0,
) -> Array:
    xp, (n, p), k = device.xp, X.shape[-2:], y.shape[-1]
    vectors = [a.shape[:-1] for a in (weights, shift.x, shift.y, ids) if a is not None]
    shapes = [*vectors, *(a.shape[:-2] for a in (X, y, matrix) if a is not None)]
    batch = np.broadcast_shapes(*shapes) if any(shapes) else ()
    problems, width = math.prod(batch), 1 + p + k

    def packed(array: Array, axes: int) -> Array:
        return xp.ascontiguousarray(_stacked(xp, array, batch, axes), np.float64)

    X, y = _stacked(xp, X, batch, 2), _stacked(xp, y, batch, 2)
    x_shift, y_shift = packed(shift.x, 1), packed(shift.y, 1)
    # The kernel does not read what stands in for an argument that is not there.
    w = y_shift if weights is None else _stacked(xp, weights.astype(np.float64, copy=False), batch, 1)
    ids = y_shift if ids is None else _stacked(xp, ids.astype(np.int64, copy=False), batch, 1)
    matrix = y_shift if matrix is None else packed(matrix, 2)
    x_strides = _, row, column = _strides(X)
    layout = "rows" if abs(column) < abs(row) else "columns"
    if row == p and (column == 1 or p == 1):
        layout = "packed"
    short = n <= _SHORT_ROWS and problems > device.processors
    kernel = sources.sums(TYPE_NAMES[X.dtype], TYPE_NAMES[y.dtype], p, k, layout, sums, short)

    parts = _parts(device, kernel, n, problems)
    if kernel.pieces > 1:  # each part has a large result of its own
        parts = min(parts, max(1, n // (16 * width), 2**23 // (problems * width**2)))
    if sums.labelled:
        # Blocks would queue for the few labels of one small table.
        copies = max(1, min(parts, 2**18 // (problems * count * width)))
        out = xp.zeros((*batch, copies, count, width), np.float64)
    else:
        copies, out = parts, xp.empty((*batch, parts, width, width), np.float64)
    arguments = (
        *(X, *x_strides, y, *_strides(y), w, *_strides(w)),
        *(ids, *_strides(ids), np.int64(count), np.int64(copies)),
        *(x_shift, y_shift, matrix, np.int64(n), np.int64(parts), out),
    )
    device.launch(kernel, problems * parts * kernel.pieces, *arguments)
    return out[..., 0, :, :] if copies == 1 else out.sum(axis=-3)


def _parts(device: Device, kernel: Program, n: int, problems: int) -> int:
    """How many shares of each problem's rows keep the device busy."""
    blocks = (_WAVES if kernel.pieces == 1 else _UNEVEN_WAVES) * kernel.resident * device.processors
    return max(1, min(n // (2 * kernel.rows), blocks // (problems * kernel.pieces)))


def split_gradient(device: Device, X: Array, y: Array, weights: Array | None, grid: Grid) -> Array:
    """The fields of `SplitSums` side by side, `(..., k, 2p + 3)`."""
    xp, (n, p), k = device.xp, X.shape[-2:], y.shape[-1]
    shapes = [a.shape[:-2] for a in (X, y, *grid)]
    batch = np.broadcast_shapes(*shapes, () if weights is None else weights.shape[:-1])
    fields = [xp.broadcast_to(field, (*batch, k, field.shape[-1])) for field in grid]
    table = xp.ascontiguousarray(xp.concatenate(fields, axis=-1), np.float64)
    X, y = _stacked(xp, X, batch, 2), _stacked(xp, y, batch, 2)
    w = X[:, 0] if weights is None else _stacked(xp, weights.astype(np.float64, copy=False), batch, 1)
    kernel = sources.gradient(TYPE_NAMES[X.dtype], TYPE_NAMES[y.dtype], p, weights is not None)
    parts = _parts(device, kernel, n, len(X) * k)
    out, sizes = xp.empty((*batch, k, parts, 2 * p + 3), np.float64), map(np.int64, (n, k, parts))
    arguments = X, *_strides(X), y, *_strides(y), w, *_strides(w), table, *sizes, out
    device.launch(kernel, len(X) * k * parts, *arguments)
    return out[..., 0, :] if parts == 1 else out.sum(axis=-2)


def column_products(device: Device, G: Array, shift: Array, Z: Array, weights: Array | None) -> Array:
    """`ColumnProducts`, as one `(..., q + 1, m)` array. It has batch axes only under vmap."""
    xp, (n, m), q = device.xp, G.shape[-2:], Z.shape[-1]
    if G.ndim > 2:
        arrays = G, shift, Z, weights
        count = max(len(array) for array in arrays if array is not None)
        problems = (map_leaves(lambda array, i=i: array[i % len(array)], arrays) for i in range(count))
        return xp.stack([column_products(device, *problem) for problem in problems])
    kernel = sources.columns(TYPE_NAMES[G.dtype], q, weights is not None)
    shift, Z = xp.ascontiguousarray(shift, np.float64), Z.astype(np.float64, copy=False)
    w = shift if weights is None else weights.astype(np.float64, copy=False)
    groups = math.ceil(m / kernel.threads)
    parts = max(1, min(n // (8 * kernel.rows), _WAVES * kernel.resident * device.processors // groups))
    out, sizes = xp.empty((parts, q + 1, m), np.float64), map(np.int64, (n, m, parts))
    arguments = G, *_strides(G), shift, Z, *_strides(Z), w, *_strides(w), *sizes, out
    device.launch(kernel, parts * groups, *arguments)
    return out[0] if parts == 1 else out.sum(axis=0)


def factor(device: Device, gram: Array) -> tuple[Array, Array]:
    """`Linalg.factor` of float64 matrices, in one launch."""
    xp, batch = device.xp, gram.shape[:-2]
    triangle, condition = xp.empty(gram.shape, np.float64), xp.empty(batch, np.float64)
    gram = _stacked(xp, gram, batch, 2)
    device.launch(sources.factor(gram.shape[-1]), len(gram), gram, *_strides(gram), triangle, condition)
    return triangle, condition


def invert_triangle(device: Device, upper: Array) -> Array:
    """`Linalg.invert_triangle` of float64 matrices."""
    xp, q = device.xp, upper.shape[-1]
    out, upper = xp.empty(upper.shape, np.float64), _stacked(xp, upper, upper.shape[:-2], 2)
    arguments = upper, *_strides(upper), np.int64(len(upper)), out
    device.launch(sources.invert(q), math.ceil(len(upper) * q / 4), *arguments)
    return out


def _stacked(xp: Any, array: Array, batch: tuple[int, ...], axes: int) -> Array:
    """`array` with exactly one batch axis before its last `axes`."""
    if not batch:
        return array[None]
    core = array.shape[array.ndim - axes :]
    return xp.broadcast_to(array, (*batch, *core)).reshape(-1, *core)


def _strides(array: Array) -> list[np.int64]:
    return [np.int64(stride // array.itemsize) for stride in array.strides]
