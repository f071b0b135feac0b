"""Put the double in the place of `cupy` and `cupyx` for a while.

`array_api_compat.cupy` is the real one, imported over the double, so its detours are tested and counted too.
"""

import contextlib
import functools
import importlib.machinery
import sys
import types

import numpy as np

from cupy_double import arrays, creation, functions, kernels, linalg, memory, random, streams


def _pick(module, names=None):
    return {name: getattr(module, name) for name in (names.split() if names else module.__all__)}


def _build(version):
    contents = {
        "cupy": functions.namespace()
        | _pick(creation)
        | _pick(kernels, "ElementwiseKernel RawKernel")
        | {"ndarray": arrays.ndarray, "__version__": version},
        "cupy.cuda": _pick(memory, "Device MemoryPointer MemoryPool alloc using_allocator")
        | _pick(streams, "Event Graph Stream get_current_stream"),
        "cupy.cuda.compiler": _pick(streams, "CompileException"),
        "cupy.cuda.device": _pick(memory, "Device"),
        "cupy.cuda.driver": _pick(streams, "CUDADriverError"),
        "cupy.cuda.runtime": {
            "CUDARuntimeError": streams.CUDARuntimeError,
            "deviceSynchronize": streams.synchronize_device,
            "getDevice": lambda: 0,
            "getDeviceCount": lambda: 1,
            "is_hip": False,
            "memcpyAsync": memory.memcpy_async,
            "memcpyDeviceToDevice": 3,
            "memcpyDefault": 4,
        },
        "cupy.fft": {},
        "cupy.linalg": _pick(linalg),
        "cupy.random": _pick(random),
        "cupyx": {"empty_pinned": np.empty},
        "cupyx.scipy": {},
        "cupyx.scipy.linalg": {
            "solve_triangular": functools.partial(linalg.solve_triangular, version >= "14")
        },
    }
    modules = {}
    for name, members in contents.items():
        modules[name] = module = types.ModuleType(name)
        vars(module).update(members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules


def _exchange(packages, modules):
    """Replace what is imported of `packages` with `modules`, and return it."""
    inside = tuple(f"{package}." for package in packages)
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if f"{name}.".startswith(inside)}
    sys.modules.update(modules)
    for package in packages:  # `from parent import child` looks at the parent first
        parent, _, child = package.rpartition(".")
        if parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)
            if package in modules:
                setattr(sys.modules[parent], child, modules[package])
    return removed


_kept = {}


@contextlib.contextmanager
def installed(*dependents, version="14.2.0", fresh=False):
    """Give `cupy`. `dependents` name the packages that import it, which the double gets its own copies of.

    Those are kept for the next time, unless `fresh`. Whatever was there before, as a real CuPy, comes back.
    """
    packages = "cupy", "cupyx", "array_api_compat.cupy", *dependents
    kept = {} if fresh else _kept
    before = _exchange(packages, kept.get((version, packages)) or _build(version))
    try:
        yield sys.modules["cupy"]
    finally:
        kept[version, packages] = _exchange(packages, before)
