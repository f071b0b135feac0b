"""CuPy: the array's own device, the caller's stream, fused passes and few launches."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import array_api_compat.cupy
import cupy
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from anyols._backends.cuda import launch, sources
from anyols._backends.cuda.fused import FusedPasses
from anyols._backends.cupy import MAJOR_VERSION, graphs, products, upload
from anyols._backends.cupy.staged import Namespace, Staged, plain, staged
from anyols._backends.cupy.support import falls_back, kernels_run
from anyols._backends.frames import Array
from anyols._backends.portable import Backend, HostArray, storable
from anyols._backends.trees import flatten, unflatten

T = TypeVar("T")


class CuPyBackend(FusedPasses):
    size_ratio = 2.0  # padding costs less than launches
    panel_columns = math.inf  # and so does a product's other triangle

    def __init__(self, xp: Any, own: Callable[[Array], Array]) -> None:
        """`own` gives an array the type that `xp` returns."""
        super().__init__(xp)
        self._own = own

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        # CuPy works on the current device. A Device object cannot be entered twice, so make a new one.
        return cupy.cuda.Device(like.device.id)

    def device(self, array: Array) -> Any:
        return f"cuda:{array.device.id}"

    def placement(self, like: Array) -> dict[str, Any]:
        return {}  # the scope has made it current

    def widest(self, kind: str, like: Array) -> Any:
        return np.dtype(f"{kind}64")

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def upload(self, host: HostArray, dtype: np.dtype, labels: bool = False) -> Callable[[], Array]:
        return upload.start(host, storable(dtype))

    def may_hold(self, condition: Array) -> bool:
        if graphs.recording():
            return True
        return bool((condition if condition.size <= 2**12 else condition.any()).get().any())

    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        if not kernels_run():
            return function(*trees, **constants)
        arrays, structure = flatten((_STAGED, *trees[1:]) if trees[0] is self else trees, cupy.ndarray)

        def stage(arrays: list[Array]) -> tuple[list[Array], Hashable]:
            return flatten(function(*unflatten(structure, map(staged, arrays)), **constants), cupy.ndarray)

        results, shape = graphs.call(stage, arrays, (function, structure, *constants.items()))
        return unflatten(shape, map(self._own, results))

    def loop(self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int) -> T:
        _refuse_recording()
        return super().loop(proceed, body, state, limit)

    def block_bytes(self, total: int, like: Array) -> int:
        return max(3 * 2**24, min(2**30, total // 22))

    def batch_bytes(self, total: int, like: Array) -> int:
        return max(2**30, min(2**31, total // 16))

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
        return products.add_at(self.full((count, dense.shape[1]), 0, dense), targets, sources, values, dense)

    def column_dot(self, a: Array, b: Array) -> Array:
        return self.dot(a.mT, b.mT) if kernels_run(a.dtype) else super().column_dot(a, b)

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
            centred = products.subtract_where_weighted(
                *operands, weights[..., None] if by_row else weights[..., None, :]
            )
        return self._own(centred.mT if by_row else centred)

    def cross(self, a: Array, b: Array) -> Array:
        # In float64 one product is accurate enough, and batched products would copy their operands.
        return a @ b.mT if a.dtype == np.float64 else super().cross(a, b)

    def total(self, a: Array) -> Array:
        if kernels_run(a.dtype):
            return self.dot(a, cupy.ones(1, a.dtype))
        return a @ cupy.ones(a.shape[-1], a.dtype)

    def squares(self, a: Array) -> Array:
        return self.dot(a, a) if kernels_run(a.dtype) else super().squares(a)

    @falls_back
    def dot(self, a: Array, b: Array) -> Array:
        return self._own(products.inner(a, b)) if kernels_run(a.dtype) else super().dot(a, b)

    def has_kernels(self, like: Array, dtype: Any) -> bool:
        return kernels_run(dtype)

    @falls_back
    def call_kernel(self, job: launch.Job, *arguments: Any) -> Any:
        if not kernels_run():  # a kernel has failed since this pass was planned
            return self.twin_by_blocks(job, *arguments)
        return job.finish(self._own(job.kernel(current_device(), *arguments)))

    @falls_back
    def factor(self, gram: Array) -> tuple[Array, Array]:
        if not _kernel_takes(gram):
            return super().factor(gram)
        parts = launch.factor(current_device(), self.cast(gram, np.float64))
        triangle, growth = (self.cast(self._own(part), gram.dtype) for part in parts)
        return triangle, growth

    def inverse_cholesky(self, gram: Array) -> Array:
        if _kernel_takes(gram):
            return self.factor(gram)[0]
        if gram.ndim > 2:
            return super().inverse_cholesky(gram)
        triangle = self.invert_triangle(self.xp.linalg.cholesky(gram).T)
        # cuSOLVER leaves finite numbers behind when it fails, and reading its flag would wait for the device.
        error = cupy.abs(triangle.T @ gram @ triangle - self.eye(len(gram), gram)).max()
        return self.xp.where(error < 0.1, triangle, gram.dtype.type(np.nan))

    @falls_back
    def invert_triangle(self, upper: Array) -> Array:
        if _kernel_takes(upper):
            inverse = launch.invert_triangle(current_device(), self.cast(upper, np.float64))
            return self.cast(self._own(inverse), upper.dtype)
        if upper.size == 0:
            return upper
        if upper.ndim > 2 and MAJOR_VERSION < 14:  # its triangular solver takes no batches
            return super().invert_triangle(upper)
        return self._own(
            solve_triangular(upper, cupy.broadcast_to(self.eye(upper.shape[-1], upper), upper.shape))
        )

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        if not isinstance(seed, cupy.random.Generator):
            seed = cupy.random.default_rng(int(np.random.default_rng(seed).integers(2**63)))
        return seed.standard_normal(shape, dtype=like.dtype)


def _kernel_takes(matrices: Array) -> bool:
    return kernels_run(matrices.dtype) and matrices.size > 0 and matrices.shape[-1] <= sources.MOST_COLUMNS


def _refuse_recording() -> None:
    if graphs.recording():
        raise NotImplementedError("What depends on the values cannot be recorded.")


def backend_for(array: Array) -> Backend:
    return _STAGED if isinstance(array, Staged) else CUPY


def current_device() -> launch.Device:
    return _device(cupy.cuda.runtime.getDevice())


@functools.cache
def _device(index: int) -> launch.Device:
    return launch.Device(cupy, _kernel, cupy.cuda.Device(index).attributes["MultiProcessorCount"])


@functools.cache
def _kernel(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=("-std=c++17",))


CUPY = CuPyBackend(array_api_compat.cupy, plain)
_STAGED = CuPyBackend(Namespace(array_api_compat.cupy), staged)
