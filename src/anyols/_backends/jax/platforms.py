"""Where work will run. A machine with a GPU also has arrays on its CPU."""

import contextlib
from typing import Any

import jax

from anyols._backends.frames import Array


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
