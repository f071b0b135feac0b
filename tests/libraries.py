"""The array libraries that tests run on."""

import contextlib
import dataclasses
import functools
import importlib.util
import math
import os
import threading
from collections.abc import Callable
from unittest import mock

import array_api_compat
import cupy_double
import numpy as np
import pytest

from anyols._backends.numpy import compiled

CUPY_BACKEND = "anyols._backends.cupy"


@dataclasses.dataclass
class Library:
    name: str
    convert: Callable

    @property
    def kind(self):
        """The name without its variant, as `backend=` takes it."""
        return self.name.partition("-")[0]

    def __call__(self, values):
        return None if values is None else self.convert(np.asarray(values))


def host(array):
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if array_api_compat.is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(getattr(array, "_array", array))


@functools.cache
def obstacle(name):
    """Why a library cannot be used here, or None."""
    if name == "cupy-double":
        return cupy_double.obstacle()
    kind = name.partition("-")[0]
    module = {"strict": "array_api_strict"}.get(kind, "numba" if name == "numpy-numba" else kind)
    if importlib.util.find_spec(module) is None:
        return f"{module} is not installed"
    if name == "torch-cuda" and not importlib.import_module("torch").cuda.is_available():
        return "needs a GPU: PyTorch finds no CUDA device"
    if kind == "cupy":
        try:
            importlib.import_module("cupy").cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError) as error:
            return f"needs a GPU: {error}"
    return None


def available(*names):
    """Those that can be used here. test_libraries.py skips once for each of the others."""
    return [name for name in names if obstacle(name) is None]


@contextlib.contextmanager
def open_library(name):
    if obstacle(name):
        pytest.skip(obstacle(name))
    kind, _, variant = name.partition("-")
    if kind == "numpy":
        with numba_kernels(at_any_size=True) if variant else contextlib.nullcontext():
            yield Library(name, np.asarray)
    elif kind == "strict":
        xp = importlib.import_module("array_api_strict")
        device = xp.Device("no_float64" if variant else "device1")
        yield Library(name, lambda a: xp.asarray(_narrow(a) if variant else a, device=device))
    elif kind == "jax":
        jax = importlib.import_module("jax")
        with jax.enable_x64(not variant):
            yield Library(name, jax.numpy.asarray)
    elif kind == "torch":
        torch = importlib.import_module("torch")
        yield Library(name, lambda a: torch.asarray(a.copy(), device=variant or "cpu"))
    else:
        with (
            _on_the_double() if variant == "double" else contextlib.nullcontext(),
            mock.patch.dict(os.environ, ANYOLS_CUDA_KERNELS="0" if variant == "plain" else "1"),
        ):
            yield Library(name, importlib.import_module("cupy").asarray)


def numba_kernels(at_any_size):
    """Use the CPU's kernels on small input too; or on none, as if Numba were absent."""
    limits = ("_LEAST_VALUES", "_LEAST_ENTRIES", "_LEAST_LABELS")
    return mock.patch.multiple(compiled, **dict.fromkeys(limits, 1 if at_any_size else math.inf))


@contextlib.contextmanager
def _on_the_double():
    # No graph is recorded while other threads live, so the idle pools of earlier tests are hidden.
    threads = threading.enumerate
    idle = set(threads()) - {threading.current_thread()}
    with (
        cupy_double.installed(CUPY_BACKEND),
        mock.patch("threading.enumerate", side_effect=lambda: list(set(threads()) - idle)),
    ):
        yield


def _narrow(array):
    return array.astype("float32") if array.dtype == "float64" else array


DOUBLE = ["numpy", "numpy-numba", "strict", "jax", "cupy", "cupy-plain", "cupy-double", "torch", "torch-cuda"]
SINGLE = ["strict-float32", "jax-float32"]
