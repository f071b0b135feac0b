"""The array libraries that tests run on."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from unittest import mock

import array_api_compat
import numpy as np
import pytest


@dataclasses.dataclass
class Library:
    name: str
    convert: Callable

    def __call__(self, values):
        return None if values is None else self.convert(np.asarray(values))


def host(array):
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if array_api_compat.is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(getattr(array, "_array", array))


def require_cupy():
    cupy = pytest.importorskip("cupy", reason="needs a GPU: CuPy is not installed")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        pytest.skip("needs a GPU: CUDA finds no device")
    return cupy


@contextlib.contextmanager
def open_library(name):
    kind, _, variant = name.partition("-")
    if kind == "numpy":
        yield Library(name, np.asarray)
    elif kind == "strict":
        xp = pytest.importorskip("array_api_strict")
        device = xp.Device("no_float64" if variant else "device1")
        yield Library(name, lambda a: xp.asarray(_narrow(a) if variant else a, device=device))
    elif kind == "jax":
        jax = pytest.importorskip("jax")
        with jax.enable_x64(not variant):
            yield Library(name, jax.numpy.asarray)
    elif kind == "torch":
        torch = pytest.importorskip("torch", reason="PyTorch is not installed")
        if variant and not torch.cuda.is_available():
            pytest.skip("needs a GPU: PyTorch finds no CUDA device")
        yield Library(name, lambda a: torch.asarray(a.copy(), device=variant or "cpu"))
    else:
        cupy = require_cupy()
        with mock.patch.dict(os.environ, ANYOLS_CUDA_KERNELS="0" if variant else "1"):
            yield Library(name, cupy.asarray)


def _narrow(array):
    return array.astype("float32") if array.dtype == "float64" else array


DOUBLE = ["numpy", "strict", "jax", "cupy", "cupy-plain", "torch", "torch-cuda"]
SINGLE = ["strict-float32", "jax-float32"]
