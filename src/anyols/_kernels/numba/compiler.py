"""Compile on first use, and keep the machine code on disk for later processes."""

import ctypes
import functools
import pathlib
import pickle
import zlib
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir

from anyols._kernels.numba.instructions import INT64, call_at, instruction

# Without fastmath, NaN reaches the results, and sums are added in the order written. Kernels allocate nothing.
_OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}
_FILES = sorted(pathlib.Path(__file__).parent.glob("*.py"))
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))

Decorator = Callable[[Callable[..., Any]], Any]

helper: Decorator = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Marks a short function that becomes part of each kernel that calls it."""


def shared(result: Any, *parameters: Any, on_demand: bool = False) -> Decorator:
    """Marks a long function that is compiled once, for all the kernels that call it.

    If few calls need it, it is compiled `on_demand`: whoever sets up such a call must `link` it first.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        symbol, slot = f"anyols_{function.__name__}_{_VERSION:x}", ctypes.c_void_p()
        llvmlite.binding.add_symbol(symbol, ctypes.addressof(slot))

        @functools.cache
        def link() -> Any:
            compiled = by_address(function, result(*parameters))
            slot.value = compiled.address
            return compiled

        def emit(builder: Any, *values: Any) -> Any:
            place = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, INT64, symbol)
            return call_at(
                builder, builder.load(place), ir.VoidType() if result is numba.void else INT64, *values
            )

        vars(emit).update(link=link, on_demand=on_demand)
        return instruction(result, *parameters)(emit)

    return decorate


def kernel(*parameters: Any) -> Decorator:
    """Marks a function for Python to call without the interpreter lock. Calling the mark compiles it."""

    def decorate(function: Callable[..., Any]) -> Any:
        return functools.cache(
            lambda: _compile(numba.njit, function, parameters, nogil=True, no_cfunc_wrapper=True)
        )

    return decorate


def by_address(function: Callable[..., Any], signature: Any) -> Any:
    """`function`, for compiled code to call at its `address`."""
    return _compile(numba.cfunc, function, signature)


def _compile(decorator: Any, function: Any, signature: Any, **options: bool) -> Any:
    _link_callees(function)
    # Numba's cache notices changes to a function's own file, but not to its helpers'. So they change its name.
    function.__qualname__ = f"{function.__name__}_{_VERSION:x}"
    try:
        return decorator(signature, cache=True, **options, **_OPTIONS)(function)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # the cache is unwritable or damaged
        return decorator(signature, **options, **_OPTIONS)(function)


def _link_callees(function: Any) -> None:
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if not getattr(callee, "on_demand", True):
            callee.link()
        elif hasattr(callee, "py_func"):
            _link_callees(callee.py_func)
