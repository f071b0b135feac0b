"""JAX: compiled stages, loops that stay loops, and every product at the highest precision."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from anyols._array import Array, Backend, HostArray, Kernel, register_pytrees, storable
from anyols._backends.jax import cuda, mesh
from anyols._backends.jax.flow import CompiledFlow
from anyols._backends.jax.loops import LoopedBlocks
from anyols._backends.jax.platforms import default_platform, full_precision, platform_of
from anyols._backends.jax.segments import JaxSegments
from anyols._backends.jax.triangles import JaxLinalg
from anyols._backends.numpy.lending import Lender, NotLendable
from anyols._kernels.cuda.passes import find_kernel

T = TypeVar("T")


class JaxBackend(Backend):
    flow_type = CompiledFlow
    blocks_type = LoopedBlocks
    segments_type = JaxSegments
    linalg_type = JaxLinalg

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        if platform_of(X) == "gpu" and cuda.available(dtype):
            return find_kernel(self, functools.partial(cuda.call, self), kind, X, y)
        return None

    def with_kernels(self, function: Callable[[Any], T], tree: Any, rows: Any) -> T:
        # Only eager calls: a program that calls back into Python could be neither exported nor cached.
        # Without x64, frequencies are counted in floats.
        if self.is_traced(rows.X) or (rows.frequency and self.widest("int", None) != np.int64):
            return function(tree)
        placed = (a.sharding for a in (rows.X, rows.y, rows.weights) if a is not None and self.device(a))
        take_back = functools.partial(jax.device_put, device=next(placed, None))
        return Lender(jax.Array, _lend, take_back, {rows.dtype: np.dtype(rows.dtype)}).fit(
            function, tree, rows
        )

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        return full_precision(like)

    def device(self, array: Array) -> Any:
        return None if self.is_traced(array) or not array.committed else frozenset(array.devices())

    def placement(self, like: Array) -> dict[str, Any]:
        return {}  # an array without a device follows those that it meets

    def widest(self, kind: str, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(f"{kind}64")

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        return super().widened() if default_platform() == "tpu" else jax.enable_x64(True)

    def shards(self, array: Array, axis: int) -> mesh.MeshRows | None:
        return mesh.shards_of(array, axis) if isinstance(array, jax.Array) and array.ndim >= -axis else None

    def number_sharded(self, *labels: Array) -> tuple[np.ndarray, Array]:
        return mesh.number(*labels)

    def upload(self, host: HostArray, dtype: np.dtype, labels: bool = False) -> Callable[[], Array]:
        # Without x64, JAX would wrap large integers round.
        narrowed = jax.dtypes.canonicalize_dtype(storable(dtype)) != dtype
        dtype = self.widest("int" if labels else "float", None) if narrowed else dtype
        host = host if isinstance(host, np.ndarray) else np.array(host, dtype).T
        # On the CPU, JAX would go on using the caller's buffer.
        array = jax.device_put(np.array(host, dtype, copy=default_platform() == "cpu" or None))
        return array.block_until_ready

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def slice_rows(self, array: Array, start: Any, size: int, axis: int) -> Array:
        return lax.dynamic_slice_in_dim(array, start, size, array.ndim + axis, allow_negative_indices=False)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return jax.ensure_compile_time_eval()

    def may_hold(self, condition: Array) -> bool:
        return self.is_traced(condition) or bool(np.asarray(condition).any())

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        if not isinstance(seed, jax.Array):
            if seed is None and self.is_traced(like):
                raise ValueError("seed is None, which jax.jit would freeze into one draw. Pass a key.")
            seed = jax.random.key(int(np.random.default_rng(seed).integers(2**31)))
        return jax.random.normal(seed, shape, like.dtype)


def _lend(array: Array) -> np.ndarray:
    if JAX.is_traced(array) or len(array.devices()) > 1 or platform_of(array) != "cpu":
        raise NotLendable
    return np.asarray(array)


register_pytrees(jax.tree_util.register_dataclass)  # the import lock makes this happen once
jax.tree_util.register_static(JaxBackend)
JAX = JaxBackend(jnp)
