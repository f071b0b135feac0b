"""Kernels inside JAX programs: CuPy launches them on XLA's buffers and XLA's stream."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.buffer_callback import buffer_callback

from anyols._backends.cuda import launch
from anyols._backends.frames import Array
from anyols._backends.trees import flatten, unflatten

PLATFORM = "cuda"


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def available() -> bool:
    return (
        launch.enabled() and jax.default_backend() == "gpu" and importlib.util.find_spec("cupy") is not None
    )


@contextlib.contextmanager
def _enter_cupy(context: Any, buffer: Any) -> Iterator[launch.Device]:
    import cupy

    from anyols._backends.cupy.backend import current_device

    with (
        cupy.cuda.Device(buffer.__dlpack_device__()[1]),
        cupy.cuda.Stream.from_external(_Stream(context.stream)),
    ):
        yield current_device()


def call(job: launch.Job, arguments: tuple[Any, ...], enter: Callable[..., Any] = _enter_cupy) -> Any:
    """The kernel on CUDA. Its twin serves any other platform, and gives the derivatives."""
    arrays, structure = flatten(arguments, jax.Array)

    def portable(*arrays: Array) -> Any:
        return job.twin(*unflatten(structure, iter(arrays)))

    def fill(context: Any, out: Any, *buffers: Any) -> None:
        with enter(context, out) as device:
            given = unflatten(structure, map(device.xp.asarray, buffers))
            device.xp.asarray(out)[...] = job.kernel(device, *given)

    def fused(*arrays: Array) -> Any:
        result = jax.ShapeDtypeStruct(job.shape, jax.dtypes.canonicalize_dtype(float))
        return job.finish(buffer_callback(fill, result, vmap_method="expand_dims")(*arrays))

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def either(*arrays: Array) -> Any:
        return jax.lax.platform_dependent(*arrays, default=portable, **{PLATFORM: fused})

    @either.defjvp  # type: ignore[untyped-decorator]
    def _(primals: Any, tangents: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.jvp(portable, primals, tangents)

    return either(*arrays)
