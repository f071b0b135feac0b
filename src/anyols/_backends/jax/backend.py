"""JAX: compiled stages, loops that stay loops, and every product at the highest precision."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from anyols._backends.cuda import launch, xla
from anyols._backends.cuda.fused import FusedPasses
from anyols._backends.frames import Array
from anyols._backends.jax import mesh, triangles
from anyols._backends.jax.loops import anchored, block_starts, compensated_sum, merge_stack
from anyols._backends.jax.platforms import default_platform, on_platform_of, platform_of
from anyols._backends.numpy.backend import NUMPY
from anyols._backends.portable import BlockStep, HostArray, storable
from anyols._backends.shards import Shards
from anyols._backends.trees import map_leaves, register_pytrees

T = TypeVar("T")

_CPU_BLOCK_BYTES = 2**21


class JaxBackend(FusedPasses):
    size_ratio = 3.0  # each shape is compiled

    @contextlib.contextmanager
    def scope(self, like: Array) -> Iterator[None]:
        # By default, float32 products run in TF32 on GPUs and in bfloat16 on TPUs.
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"), on_platform_of(like):
            yield

    def device(self, array: Array) -> Any:
        return None if self.is_traced(array) or not array.committed else frozenset(array.devices())

    def placement(self, like: Array) -> dict[str, Any]:
        return {}  # an array without a device follows those that it meets

    def widest(self, kind: str, like: Array) -> Any:
        return jax.dtypes.canonicalize_dtype(f"{kind}64")

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        return super().widened() if default_platform() == "tpu" else jax.enable_x64(True)

    def shards(self, array: Array, axis: int) -> Shards | None:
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

    def favoured_length(self, length: int) -> int:
        return max(64, 1 << (length - 1).bit_length())

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def slice_rows(self, array: Array, start: Any, size: int, axis: int) -> Array:
        return lax.dynamic_slice_in_dim(array, start, size, array.ndim + axis, allow_negative_indices=False)

    def set_row(self, matrix: Array, index: Any, row: Array) -> Array:
        return matrix.at[..., index, :].set(row)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return jax.ensure_compile_time_eval()

    def may_hold(self, condition: Array) -> bool:
        return self.is_traced(condition) or bool(np.asarray(condition).any())

    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        return _jit(function, tuple(constants))(*trees, **constants)

    def stop_gradient(self, tree: T) -> T:
        return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if self.is_traced(leaf) else leaf, tree)

    def differentiable(self, result: T, inputs: Any, formula: Callable[[Any, T], T]) -> T:
        traced = any(map(self.is_traced, jax.tree.leaves(inputs)))
        return _with_derivative(formula, inputs, result) if traced else result

    def loop(self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int) -> T:
        if not any(map(self.is_traced, jax.tree.leaves(state))):  # the body may be reading a stream
            return super().loop(proceed, body, state, limit)

        # Unlike lax.cond, a loop that no problem needs costs nothing under vmap.
        def advance(carry: tuple[Array, T]) -> tuple[Array, T]:
            count, old = carry
            return count + 1, self.select(proceed(old), anchored(body, count, old), old)

        return lax.while_loop(lambda c: (c[0] < limit) & jnp.any(proceed(c[1])), advance, (0, state))[1]

    def repeat(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        return lax.fori_loop(0, count, body, state)

    def block_bytes(self, total: int, like: Array) -> int:
        return _CPU_BLOCK_BYTES if platform_of(like) == "cpu" else super().block_bytes(total, like)

    def batch_bytes(self, total: int, like: Array) -> int:
        return 8 * _CPU_BLOCK_BYTES if platform_of(like) == "cpu" else super().batch_bytes(total, like)

    def reduce_blocks(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        starts, last = block_starts(rows, size)
        if merge is None:
            return compensated_sum(lambda start: step(start, size), starts, step(last, rows - last))
        return merge(merge_stack(merge, lax.map(lambda s: step(s, size), starts)), step(last, rows - last))

    def map_blocks(self, step: BlockStep[T], rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        starts, last = block_starts(rows, size)
        stacked = lax.map(lambda start: step(start, size), starts)
        head = map_leaves(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], last), stacked)
        return self.join([head, step(last, rows - last)])

    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        def sums(start: Any, length: int) -> Array:
            ids, values = step(start, length)
            return jax.ops.segment_sum(values.T, ids, count)

        if count <= size or rows <= size:
            return self.reduce_blocks(sums, None, rows, size).T

        def accumulate(table: Array, start: Array) -> tuple[Array, None]:
            ids, values = step(start, size)
            return table.at[ids].add(values.T), None

        starts, last = block_starts(rows, size)
        return lax.scan(jax.checkpoint(accumulate), sums(last, rows - last), starts)[0].T

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        return table.at[ids].max(values)

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        if platform_of(labels) != "cpu":
            return super().unique_inverse(labels)
        levels, ids = NUMPY.unique_inverse(np.asarray(labels))  # the same memory, and nothing to compile
        return jnp.asarray(levels), jnp.asarray(ids)

    def has_kernels(self, like: Array, dtype: Any) -> bool:
        return platform_of(like) == "gpu" and xla.available(dtype)

    def call_kernel(self, job: launch.Job, *arguments: Any) -> Any:
        return xla.call(job, arguments, functools.partial(self.twin_by_blocks, job))

    def inverse_cholesky(self, gram: Array) -> Array:
        return triangles.inverse_cholesky(gram)

    def invert_triangle(self, upper: Array) -> Array:
        return triangles.invert_triangle(upper)

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        if not isinstance(seed, jax.Array):
            if seed is None and self.is_traced(like):
                raise ValueError("seed is None, which jax.jit would freeze into one draw. Pass a key.")
            seed = jax.random.key(int(np.random.default_rng(seed).integers(2**31)))
        return jax.random.normal(seed, shape, like.dtype)


@functools.cache
def _jit(function: Callable[..., T], constants: tuple[str, ...]) -> Callable[..., T]:
    return jax.jit(function, static_argnames=constants)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(formula: Callable[[Any, T], T], inputs: Any, result: T) -> T:
    return result


def _derivative(
    formula: Callable[[Any, T], T], primals: tuple[Any, T], tangents: tuple[Any, T]
) -> tuple[T, T]:
    inputs, result = primals
    # JAX calls this after the fit has returned, outside its scope.
    with JAX.scope(jax.tree.leaves(inputs)[0]):
        _, tangent = jax.jvp(lambda varied: JAX.run(formula, varied, result), (inputs,), (tangents[0],))
    return _with_derivative(formula, inputs, result), tangent


_with_derivative.defjvp(_derivative)


register_pytrees(jax.tree_util.register_dataclass)  # the import lock makes this happen once
jax.tree_util.register_static(JaxBackend)
JAX = JaxBackend(jnp)
