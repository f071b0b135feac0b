"""Compile on first use, and keep the machine code on disk for later processes."""

import ctypes
import functools
import pathlib
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from anyols._forks import no_fork
from anyols._kernels.numba.buffers import address
from anyols._kernels.numba.instructions import FEATURES, INT64, call_at, instruction

# Without fastmath, NaN reaches the results, and sums are added in the order written. No kernel allocates.
_OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}
_SOURCES = b"".join(path.read_bytes() for path in sorted(pathlib.Path(__file__).parent.glob("*.py")))
_VERSION = zlib.crc32(_SOURCES + FEATURES.encode())
_compiled: dict[tuple[Any, Any], Any] = {}

Decorator: TypeAlias = Callable[[Callable[..., Any]], Any]

helper: Decorator = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Marks a function that becomes part of each kernel that calls it."""


def kernel(*parameters: Any) -> Decorator:
    """Marks a function for Python to call. It gets each array's address, and frees the interpreter lock."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = functools.cache(lambda: _compile(numba.njit, function, parameters))
        return lambda *given: compiled()(*(address(a) if isinstance(a, np.ndarray) else a for a in given))

    return decorate


def shared(result: Any, *parameters: Any, on_demand: bool = False) -> Decorator:
    """Marks a long function, giving an integer or nothing, that is compiled once for all kernels.

    If few calls need it, it is compiled `on_demand`: whoever sets up such a call must `link` it first.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        symbol, slot = f"anyols_{function.__name__}", ctypes.c_void_p()
        llvmlite.binding.add_symbol(symbol, ctypes.addressof(slot))

        @functools.cache
        def link() -> None:
            slot.value = entry_point(function, result(*parameters))

        def emit(builder: Any, *values: Any) -> Any:
            place = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, INT64, symbol)
            returned = ir.VoidType() if result is numba.void else INT64
            return call_at(builder, builder.load(place), returned, *values)

        vars(emit).update(link=link, on_demand=on_demand)
        return instruction(result, *parameters)(emit)

    return decorate


def entry_point(function: Callable[..., Any], signature: Any) -> int:
    """The address at which compiled code can call `function`."""
    return _compile(numba.cfunc, function, signature).address


def _compile(decorator: Any, function: Any, signature: Any) -> Any:
    with no_fork, global_compiler_lock:
        if (function, signature) not in _compiled:
            _link_callees(function)
            _compiled[function, signature] = _from_cache(decorator, function, signature)
        return _compiled[function, signature]


def _from_cache(decorator: Any, function: Any, signature: Any) -> Any:
    # Numba's cache misses changes to a helper in another file. And processes that add different versions of
    # one function at once can swap them. So each version has a name, and with it files, of its own.
    function.__qualname__ = f"{function.__name__}_{zlib.crc32(str(signature).encode(), _VERSION):x}"
    options = _OPTIONS | ({"nogil": True, "no_cfunc_wrapper": True} if decorator is numba.njit else {})
    try:
        return decorator(signature, cache=True, **options)(function)
    except Exception:  # the cache cannot be written, or is damaged. Any other error will come again.
        return decorator(signature, **options)(function)


def _link_callees(function: Any) -> None:
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if not getattr(callee, "on_demand", True):
            callee.link()
        elif hasattr(callee, "py_func"):
            _link_callees(callee.py_func)
