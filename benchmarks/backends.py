"""The array libraries that are present, and the hardware under each."""

import dataclasses
import importlib.util
import math
import os
import pathlib
import platform
import re
from collections.abc import Callable

import numpy as np

BACKENDS = ("numpy", "cupy", "jax")


@dataclasses.dataclass(eq=False)
class Backend:
    name: str
    xp: object
    hardware: str
    gpu: bool = False
    compile: Callable = lambda function: function
    wait: Callable = lambda result: result
    to_host: Callable = np.asarray
    drawn: dict = dataclasses.field(default_factory=dict)

    def normal(self, shape, seed):
        if self.name == "jax":
            import jax

            return jax.random.normal(jax.random.key(seed), shape)
        if self.name == "cupy":
            return self.xp.random.default_rng(seed).standard_normal(shape)
        size = math.prod(shape)
        if len(self.drawn.get(seed, ())) < size:  # drawing takes longer than fitting, so keep the numbers
            self.drawn[seed] = np.random.default_rng(seed).standard_normal(size)
        return self.drawn[seed][:size].reshape(shape).copy()


def installed(module):
    return importlib.util.find_spec(module) is not None


def processor():
    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} cores of {model[1] if model else platform.machine()}"


def present(names):
    if "numpy" in names:
        yield Backend("numpy", np, processor())
    if "cupy" in names and installed("cupy"):
        import cupy

        try:
            card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except cupy.cuda.runtime.CUDARuntimeError:
            print("CuPy finds no GPU.")
        else:
            wait = cupy.cuda.Device().synchronize
            yield Backend(
                "cupy", cupy, card, True, wait=lambda result: (wait(), result)[1], to_host=cupy.asnumpy
            )
            cupy.get_default_memory_pool().free_all_blocks()
    if "jax" in names and installed("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        jax.config.update("jax_enable_x64", True)
        gpu = jax.default_backend() != "cpu"
        hardware = jax.devices()[0].device_kind if gpu else processor()
        yield Backend("jax", jax.numpy, hardware, gpu, jax.jit, jax.block_until_ready)
