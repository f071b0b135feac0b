"""The primitives for which CuPy's own calls are slow, are missing, or cannot be recorded in a graph."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import cupy
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from anyols._array import Array, Blocks, Columns, Flow, Linalg, Segments, flatten, unflatten
from anyols._backends.cupy import MAJOR_VERSION, graphs, products
from anyols._backends.cupy.staged import staged
from anyols._backends.cupy.support import current_device, falls_back, kernels_run
from anyols._kernels.cuda import launch, sources

T = TypeVar("T")


class ReplayedFlow(Flow):
    ops: Any

    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        if not kernels_run():
            return function(*trees, **constants)
        owner = self.ops.staged if trees[0] is self.ops else trees[0]
        arrays, structure = flatten((owner, *trees[1:]), cupy.ndarray)

        def stage(arrays: list[Array]) -> tuple[list[Array], Hashable]:
            return flatten(function(*unflatten(structure, map(staged, arrays)), **constants), cupy.ndarray)

        results, shape = graphs.call(stage, arrays, (function, structure, *constants.items()))
        return unflatten(shape, map(self.ops.own, results))

    def loop(
        self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int, sure: bool = False
    ) -> T:
        _refuse_recording()
        return super().loop(proceed, body, state, limit, sure)


class LargeBlocks(Blocks):
    size_ratio = 2.0  # padding costs less than launches

    def block_bytes(self, total: int, like: Array) -> int:
        return max(3 * 2**24, min(2**30, total // 22))

    def batch_bytes(self, total: int, like: Array) -> int:
        return max(2**30, min(2**31, total // 16))


class CuPySegments(Segments):
    @falls_back
    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        if kernels_run():
            products.add_at(table.mT, ids, None, None, values.mT)
        else:
            cupy.add.at(table, (slice(None), ids), values)
        return table

    @falls_back
    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        table = table.astype(np.int64)
        if kernels_run():
            products.raise_to(ids, values, table)
        else:  # CuPy has this for 32 bits only
            narrow = table.astype(np.int32)
            cupy.maximum.at(narrow, ids, values.astype(np.int32))
            table[...] = narrow
        return table

    @falls_back
    def gather_and_sum(
        self, targets: Array, sources: Array, values: Array, dense: Array, count: int
    ) -> Array:
        if not kernels_run():
            return super().gather_and_sum(targets, sources, values, dense, count)
        table = self.ops.full((count, dense.shape[1]), 0, dense)
        return products.add_at(table, targets, sources, values, dense)

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        if labels.dtype.kind in "iu" and labels.size:
            low, high = cupy.stack([labels.min(), labels.max()]).tolist()
            if high - low < 4 * labels.size and high < 2**63:
                # Marking a table of the range is several times faster than sorting.
                offsets = labels.astype(np.int64, copy=False) - low if low else labels
                present = cupy.zeros(high - low + 1, bool)
                present[offsets] = True
                levels = (cupy.flatnonzero(present) + low).astype(labels.dtype)
                return levels, offsets if len(levels) == len(present) else (present.cumsum() - 1)[offsets]
        return super().unique_inverse(labels)

    def stable_order(self, keys: Array) -> Array:
        _refuse_recording()
        return super().stable_order(keys)


class CuPyColumns(Columns):
    ops: Any
    panel_columns = math.inf  # a product's other triangle costs less than launches

    def column_dot(self, a: Array, b: Array) -> Array:
        return _inner(self.ops, a.mT, b.mT) if kernels_run(a.dtype) else super().column_dot(a, b)

    @falls_back
    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        if block.size and kernels_run(block.dtype):
            return products.row_flaws(block)
        return super().row_flaws(block)

    @falls_back
    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        rounds_first = shift.dtype == np.float32 and block.dtype != np.float32 and block.itemsize >= 4
        if rounds_first or not kernels_run():
            return super().centre(block, shift, weights)
        by_row = abs(block.strides[-1]) <= abs(block.strides[-2])  # the result is stored as the block is
        operands = (block, shift[..., None, :]) if by_row else (block.mT, shift[..., None])
        if weights is None:
            centred = products.subtract(*operands)
        else:
            weights = weights[..., None] if by_row else weights[..., None, :]
            centred = products.subtract_where_weighted(*operands, weights)
        return self.ops.own(centred.mT if by_row else centred)

    def cross(self, a: Array, b: Array) -> Array:
        # In float64 one product is accurate enough, and batched products would copy their operands.
        return a @ b.mT if a.dtype == np.float64 else super().cross(a, b)

    def total(self, a: Array) -> Array:
        if kernels_run(a.dtype):
            return _inner(self.ops, a, cupy.ones(1, a.dtype))
        return a @ cupy.ones(a.shape[-1], a.dtype)

    def squares(self, a: Array) -> Array:
        return _inner(self.ops, a, a) if kernels_run(a.dtype) else super().squares(a)


class CuPyLinalg(Linalg):
    ops: Any

    def dot(self, a: Array, b: Array) -> Array:
        return _inner(self.ops, a, b)

    @falls_back
    def factor(self, gram: Array) -> tuple[Array, Array]:
        if not _kernel_takes(gram):
            return super().factor(gram)
        parts = launch.factor(current_device(), self.ops.cast(gram, np.float64))
        r_inverse, condition = (self.ops.cast(self.ops.own(part), gram.dtype) for part in parts)
        return r_inverse, condition

    def inverse_cholesky(self, gram: Array) -> Array:
        if _kernel_takes(gram):
            return self.factor(gram)[0]
        if gram.ndim > 2:
            return super().inverse_cholesky(gram)
        triangle = self.invert_triangle(self.xp.linalg.cholesky(gram).T)
        # cuSOLVER leaves finite numbers behind when it fails, and reading its flag would wait for the device.
        error = cupy.abs(triangle.T @ gram @ triangle - self.ops.eye(len(gram), gram)).max()
        return self.xp.where(error < 0.1, triangle, gram.dtype.type(np.nan))

    @falls_back
    def invert_triangle(self, upper: Array) -> Array:
        if _kernel_takes(upper):
            inverse = launch.invert_triangle(current_device(), self.ops.cast(upper, np.float64))
            return self.ops.cast(self.ops.own(inverse), upper.dtype)
        if upper.size == 0:
            return upper
        if upper.ndim > 2 and MAJOR_VERSION < 14:  # its triangular solver takes no batches
            return super().invert_triangle(upper)
        identity = cupy.broadcast_to(self.ops.eye(upper.shape[-1], upper), upper.shape)
        return self.ops.own(solve_triangular(upper, identity))


@falls_back
def _inner(ops: Any, a: Array, b: Array) -> Array:
    return ops.own(products.inner(a, b)) if kernels_run(a.dtype) else ops.xp.sum(a * b, axis=-1)


def _kernel_takes(matrices: Array) -> bool:
    return kernels_run(matrices.dtype) and matrices.size > 0 and matrices.shape[-1] <= sources.MOST_COLUMNS


def _refuse_recording() -> None:
    if graphs.recording():
        raise NotImplementedError("What depends on the values cannot be recorded.")
