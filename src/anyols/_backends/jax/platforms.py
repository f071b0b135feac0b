"""Where work will run. A machine with a GPU also has arrays on its CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from anyols._array import Array


def default_platform() -> str:
    """That of new arrays: "cpu", "gpu" or "tpu"."""
    device = jax.config.jax_default_device
    return getattr(device, "platform", device) or jax.default_backend()


def platform_of(array: Array) -> str:
    """That of `array`. A compiler's placeholder has none, so the default is the best guess."""
    if isinstance(array, jax.core.Tracer):
        array = array.to_concrete_value()  # there is one under jax.grad
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
        return next(iter(array.sharding.device_set)).platform
    return default_platform()


def on_platform_of(array: Array) -> contextlib.AbstractContextManager[Any]:
    """Make the platform of `array` the default, which tells our compiled stages, and keys their cache."""
    platform = platform_of(array)
    if platform == default_platform():
        return contextlib.nullcontext()
    return jax.default_device(jax.local_devices(backend=platform)[0])


@contextlib.contextmanager
def full_precision(like: Array) -> Iterator[None]:
    """On the platform of `like`. By default, float32 products run in TF32 on GPUs and in bfloat16 on TPUs."""
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"), on_platform_of(like):
        yield
