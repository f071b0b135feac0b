"""Parts of `Linalg` for large batches of NumPy matrices. Results have the batch as their innermost axis."""

import math
from typing import Any

import numpy as np

from anyols._array import Array, Backend, CrossProducts, GramSolution, Shift
from anyols._kernels.numba import small
from anyols._kernels.numba.buffers import address, aligned, batch_first
from anyols._kernels.numba.instructions import LANES

_TASK_VALUES = 2**20


def solve(ops: Backend, gram: CrossProducts, shift: Shift | None) -> GramSolution:
    *batch, k, q = gram.yx.shape
    inputs = [_batch_last(a, len(batch)) for a in (*gram, *(shift or ()))]
    out = np.empty((q * q + 1 + q + k * (2 * q + 2), *batch))

    def work(*span: int) -> None:
        layouts = np.zeros((5, 2), np.int64)
        layouts[: len(inputs)] = [(address(a), a.strides[0] // 8) for a in inputs]
        small.solve(*span, aligned((q + 1) ** 2 * LANES), out, q, k, layouts)

    _in_spans(ops, work, out)
    outcomes = batch_first(out[q * q + 1 + q :], k, 2 * q + 2)
    return GramSolution(
        r_inverse=batch_first(out[: q * q], q, q),
        beta=outcomes[..., :q],
        coef=outcomes[..., q:-2],
        unit_stderr=batch_first(out[q * q + 1 :][:q], q),
        rss=outcomes[..., -2],
        condition=out[q * q],
        cancelled=outcomes[..., -1],
    )


def factor(ops: Backend, gram: Array) -> tuple[Array, Array]:
    solved = solve(ops, CrossProducts(gram, gram[..., :0, :], gram[..., 0, :0]), None)
    return solved.r_inverse, solved.condition


def product(ops: Backend, a: Array, b: Array) -> Array:
    batch, (height, depth), width = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    stacks = [np.broadcast_to(m, (*batch, *m.shape[-2:])).reshape(-1, *m.shape[-2:]) for m in (a, b)]
    stacks = [m if m.strides[0] == 8 else np.asfortranarray(m) for m in stacks]
    out = np.empty((height * width, *batch))

    def work(*span: int) -> None:
        layouts = np.array([(address(m), m.strides[1] // 8, m.strides[2] // 8) for m in stacks])
        small.product(*span, out, height, depth, width, layouts)

    _in_spans(ops, work, out)
    return batch_first(out, height, width)


def _batch_last(array: Array, axes: int) -> np.ndarray:
    """`(entries, problems)`, with the problems adjacent."""
    moved = array.transpose(*range(axes, array.ndim), *range(axes))
    flat = moved.reshape(math.prod(array.shape[axes:]), math.prod(array.shape[:axes]))
    return flat if flat.strides[1] == 8 else np.ascontiguousarray(flat)


def _in_spans(ops: Backend, work: Any, out: np.ndarray) -> None:
    """`work(first, end, count)` for even spans of the problems, none of them shorter than a vector."""
    count = math.prod(out.shape[1:])
    parts = max(1, min(out.size // _TASK_VALUES, count // LANES)) if ops.blocks.threaded else 1
    ops.blocks.together(lambda i: work(count * i // parts, count * (i + 1) // parts, count), range(parts))
