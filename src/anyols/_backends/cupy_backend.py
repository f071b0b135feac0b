"""CuPy: the array's own device, the caller's stream, and products in place of tall reductions."""

import contextlib
import functools
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from anyols._backends.cuda import launch
from anyols._backends.portable import Array, Backend, Gram, split_gram


class CuPyBackend(Backend):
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

    def may_hold(self, condition: Array) -> bool:
        return bool(condition.any() if condition.ndim else condition)

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        cupy.add.at(table, (slice(None), ids), values)
        return table

    def cross(self, a: Array, b: Array) -> Array:
        # In float64 one product is accurate enough, and batched products would copy their operands.
        return a @ b.mT if a.dtype == np.float64 else super().cross(a, b)

    def total(self, a: Array) -> Array:
        return a @ cupy.ones(a.shape[-1], a.dtype)

    def dot(self, a: Array, b: Array) -> Array:
        return _dot(a, b, axis=-1)

    def fuses_gram(self, X: Array, y: Array) -> bool:
        return launch.enabled() and launch.gram_fits(X, y)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        if not self.fuses_gram(X, y):
            return super().gram(X, y, weights, x_shift, y_shift)
        matrix = launch.gram_matrix(current_device(), X, y, weights, x_shift, y_shift)
        return split_gram(self.xp, self.cast(matrix, x_shift.dtype), 1 + X.shape[-1])

    def factor(self, gram: Array) -> tuple[Array, Array]:
        if not launch.enabled() or gram.shape[-1] > launch.MOST_COLUMNS:
            return super().factor(gram)
        triangle, growth = launch.factor(current_device(), self.cast(gram, np.float64))
        return self.cast(triangle, gram.dtype), self.cast(growth, gram.dtype)

    def inverse_cholesky(self, gram: Array) -> Array:
        if gram.ndim > 2:
            return super().inverse_cholesky(gram)
        triangle = self.invert_triangle(cupy.linalg.cholesky(gram).T)
        # cuSOLVER leaves finite numbers behind when it fails, and reading its flag would wait for the device.
        error = cupy.abs(triangle.T @ gram @ triangle - self.eye(len(gram), gram)).max()
        return cupy.where(error < 0.1, triangle, gram.dtype.type(np.nan))

    def invert_triangle(self, upper: Array) -> Array:
        return solve_triangular(upper, cupy.broadcast_to(self.eye(upper.shape[-1], upper), upper.shape))

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        if not isinstance(seed, cupy.random.Generator):
            seed = cupy.random.default_rng(int(np.random.default_rng(seed).integers(2**63)))
        return seed.standard_normal(shape, dtype=like.dtype)


def current_device() -> launch.Device:
    return _device(cupy.cuda.runtime.getDevice())


@functools.cache
def _device(index: int) -> launch.Device:
    return launch.Device(cupy, _kernel, cupy.cuda.Device(index).attributes["MultiProcessorCount"])


@functools.cache
def _kernel(source: str, name: str) -> Any:
    return cupy.RawKernel(source, name, options=("-std=c++17",))


_dot = cupy.ReductionKernel("T x, T y", "T z", "x * y", "a + b", "z = a", "0", "anyols_dot")
CUPY = CuPyBackend(array_api_compat.cupy)
