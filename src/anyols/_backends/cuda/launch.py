"""Specialise the kernels to a shape and launch them. CuPy compiles each once and keeps it on disk."""

import functools
import importlib.resources
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyols._backends.frames import Array, Frame

MOST_COLUMNS = 144
"""The widest [1, X, y] whose cross-products fit in one block's registers."""

_MOST_OUTCOMES = 4
_THREADS = 256
_BLOCKS_PER_PROCESSOR = 4
_TILE_DOUBLES = (
    5640  # with the shifts, weights and labels, within the 48 KB of shared memory that every card gives
)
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
_NAMES = {np.dtype(name): name for name in _C_TYPES}


class Device(NamedTuple):
    """What a launch needs of CuPy."""

    xp: Any
    kernel: Any
    """A function of source and name that gives a function of grid, block and arguments."""
    processors: int


class Job(NamedTuple):
    """A function of this module, for a library to call."""

    kernel: Callable[..., Array]
    twin: Callable[..., Any]
    """The portable primitive, which equals `finish` of the kernel's result."""
    shape: tuple[int, ...]
    finish: Callable[[Array], Any]


class Sums(NamedTuple):
    """What the Gram kernel adds up; see its source."""

    weighted: int = 0
    mapped: bool = False
    scored: bool = False
    labelled: bool = False


def enabled() -> bool:
    """The kernels have not yet run on a GPU, so they are used only on request."""
    return os.environ.get("ANYOLS_CUDA_KERNELS") == "1"


def gram_fits(X: Array, y: Array) -> bool:
    p, k = X.shape[-1], y.shape[-1]
    known = X.dtype in _NAMES and y.dtype in _NAMES
    return known and p >= 1 and 1 <= k <= _MOST_OUTCOMES and 1 + p + k <= MOST_COLUMNS


@functools.cache
def _source(name: str, **definitions: object) -> str:
    header = "".join(f"#define {key} {value}\n" for key, value in definitions.items())
    return header + importlib.resources.files(__package__).joinpath(f"{name}.cu").read_text(encoding="utf-8")


@functools.cache
def gram_source(x_type: str, y_type: str, p: int, k: int, layout: str, sums: Sums) -> tuple[str, int]:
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
        BY_ROW=int(layout != "columns"),
        PACKED=int(layout == "packed"),
        **{name.upper(): int(value) for name, value in sums._asdict().items()},
    )
    return source, rows


def factor_source(q: int) -> tuple[str, int]:
    """The source, and the threads of its block."""
    down, across = (4, 8) if q <= 16 else (8, 16) if q <= 32 else (16, 32)
    return _source("factor", Q=q, DOWN=down, ACROSS=across), down * across


def invert_source(q: int) -> str:
    return _source("invert", Q=q)


def gram(device: Device, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Array:
    """The cross-products of [1, X, y], `(..., 1 + p + k, 1 + p + k)`. Like all results here, in float64."""
    return _sweep(device, X, y, weights, x_shift, y_shift, Sums(weighted=weights is not None))


def projected_gram(device: Device, X: Array, y: Array, weights: Array | None, frame: Frame) -> Array:
    """The cross-products of the design in the basis and the residuals, `(..., q + k, q + k)`."""
    sums, first = Sums(weighted=weights is not None, mapped=True), _first_column(frame)
    return _sweep(device, X, y, weights, *frame[:2], sums, _map(device.xp, frame))[..., first:, first:]


def score_gram(
    device: Device, X: Array, y: Array, weights: Array | None, frame: Frame, counts: bool
) -> Array:
    """`Backend.score_gram`."""
    sums = Sums(weighted=0 if weights is None else 2 - counts, mapped=True, scored=True)
    first = _first_column(frame)
    return _each_outcome(device, X, y, weights, frame, sums)[..., first:-1, first:-1]


def score_sums(
    device: Device, X: Array, y: Array, weights: Array | None, frame: Frame, ids: Array, count: int
) -> Array:
    """`Backend.score_sums`."""
    sums = Sums(weighted=0 if weights is None else 2, mapped=True, scored=True, labelled=True)
    return _each_outcome(device, X, y, weights, frame, sums, ids, count).mT[..., _first_column(frame) :, :]


def _first_column(frame: Frame) -> int:
    """Where the design starts in [1, X]."""
    return int(frame.basis.shape[-1] == frame.x_shift.shape[-1])


def _map(xp: Any, frame: Frame) -> Array:
    """The triangle that takes a row of [1, X, y], shifted, to its design in the basis and its residuals.

    The units of the residuals follow on a row of their own.
    """
    first, last, k = _first_column(frame), 1 + frame.x_shift.shape[-1], frame.unit.shape[-1]
    size = 16 * math.ceil((last + k) / 16)
    batch = np.broadcast_shapes(frame.basis.shape[:-2], frame.beta.shape[:-2], frame.unit.shape[:-1])
    matrix = xp.zeros((*batch, size + 1, size), np.float64)
    matrix[..., first:last, first:last] = frame.basis
    matrix[..., first:last, last : last + k] = -frame.beta.mT
    for j in range(k):
        matrix[..., last + j, last + j] = 1
    # Dividing the coefficients by the unit would round them, so the kernel divides the residuals.
    matrix[..., -1, :k] = frame.unit
    return matrix


def _each_outcome(
    device: Device, X: Array, y: Array, weights: Array | None, frame: Frame, sums: Sums, *labels: Any
) -> Array:
    results = []
    for one in (slice(j, j + 1) for j in range(y.shape[-1])):
        matrix = _map(device.xp, frame._replace(beta=frame.beta[..., one, :], unit=frame.unit[..., one]))
        shifts = frame.x_shift, frame.y_shift[..., one]
        results.append(_sweep(device, X, y[..., one], weights, *shifts, sums, matrix, *labels))
    return results[0][..., None, :, :] if len(results) == 1 else device.xp.stack(results, axis=-3)


def _sweep(
    device: Device,
    X: Array,
    y: Array,
    weights: Array | None,
    x_shift: Array,
    y_shift: Array,
    sums: Sums,
    matrix: Array | None = None,
    ids: Array | None = None,
    count: int = 0,
) -> Array:
    xp, (n, p), k = device.xp, X.shape[-2:], y.shape[-1]
    vectors = [a.shape[:-1] for a in (weights, x_shift, y_shift, ids) if a is not None]
    shapes = [*vectors, *(a.shape[:-2] for a in (X, y, matrix) if a is not None)]
    batch = np.broadcast_shapes(*shapes) if any(shapes) else ()
    problems, width = math.prod(batch), 1 + p + k

    def packed(array: Array, axes: int) -> Array:
        return xp.ascontiguousarray(_stacked(xp, array, batch, axes), np.float64)

    X, y = _stacked(xp, X, batch, 2), _stacked(xp, y, batch, 2)
    x_shift, y_shift = packed(x_shift, 1), packed(y_shift, 1)
    # The kernel does not read what stands in for an argument that is not there.
    w = y_shift if weights is None else _stacked(xp, weights.astype(np.float64, copy=False), batch, 1)
    ids = y_shift if ids is None else _stacked(xp, ids.astype(np.int64, copy=False), batch, 1)
    matrix = y_shift if matrix is None else packed(matrix, 2)
    x_strides = _, row, column = _strides(X)
    layout = (
        "packed" if row == p and (column == 1 or p == 1) else "rows" if abs(column) < abs(row) else "columns"
    )
    source, tile_rows = gram_source(_NAMES[X.dtype], _NAMES[y.dtype], p, k, layout, sums)

    parts = max(1, min(n // (4 * tile_rows), _BLOCKS_PER_PROCESSOR * device.processors // problems))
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
    device.kernel(source, "gram")((problems * parts,), (_THREADS,), arguments)
    return out[..., 0, :, :] if copies == 1 else out.sum(axis=-3)


def factor(device: Device, gram: Array) -> tuple[Array, Array]:
    """`Backend.factor` of float64 matrices, in one launch."""
    xp, batch = device.xp, gram.shape[:-2]
    triangle, growth = xp.empty(gram.shape, np.float64), xp.empty(batch, np.float64)
    gram, (source, threads) = _stacked(xp, gram, batch, 2), factor_source(gram.shape[-1])
    device.kernel(source, "factor")((len(gram),), (threads,), (gram, *_strides(gram), triangle, growth))
    return triangle, growth


def invert_triangle(device: Device, upper: Array) -> Array:
    """`Backend.invert_triangle` of float64 matrices."""
    xp, q = device.xp, upper.shape[-1]
    out, upper = xp.empty(upper.shape, np.float64), _stacked(xp, upper, upper.shape[:-2], 2)
    arguments = upper, *_strides(upper), np.int64(len(upper)), out
    device.kernel(invert_source(q), "invert")((math.ceil(len(upper) * q / 4),), (128,), arguments)
    return out


def _stacked(xp: Any, array: Array, batch: tuple[int, ...], axes: int) -> Array:
    """`array` with exactly one batch axis before its last `axes`."""
    if not batch:
        return array[None]
    core = array.shape[array.ndim - axes :]
    return xp.broadcast_to(array, (*batch, *core)).reshape(-1, *core)


def _strides(array: Array) -> list[np.int64]:
    return [np.int64(stride // array.itemsize) for stride in array.strides]
