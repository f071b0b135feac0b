"""The Gram kernel inside JAX programs: CuPy launches it on XLA's buffers and XLA's stream."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from anyols._backends.cuda import launch
from anyols._backends.portable import Array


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

    from anyols._backends.cupy_backend import current_device

    with (
        cupy.cuda.Device(buffer.__dlpack_device__()[1]),
        cupy.cuda.Stream.from_external(_Stream(context.stream)),
    ):
        yield current_device()


def gram_matrix(
    X: Array,
    y: Array,
    weights: Array | None,
    x_shift: Array,
    y_shift: Array,
    enter: Callable[..., Any] = _enter_cupy,
) -> Array:
    """`launch.gram_matrix` as a JAX operation, rounded once to the type of the shifts."""
    width = 1 + X.shape[-1] + y.shape[-1]
    result = jax.ShapeDtypeStruct((*x_shift.shape[:-1], width, width), x_shift.dtype)
    call = buffer_callback(functools.partial(_fill, enter), result, vmap_method="expand_dims")
    if weights is not None:
        weights = weights[(np.newaxis,) * (x_shift.ndim - weights.ndim)]
    return call(X, y, weights, x_shift, y_shift)


def _fill(enter: Callable[..., Any], context: Any, out: Any, *buffers: Any) -> None:
    with enter(context, out) as device:
        arrays = [None if buffer is None else device.xp.asarray(buffer) for buffer in buffers]
        device.xp.asarray(out)[...] = launch.gram_matrix(device, *arrays)
