"""Read, lower and restore the thread limits of the BLAS libraries that are loaded."""

import functools
import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import threadpoolctl

Library: TypeAlias = Any
"""One of threadpoolctl's controllers."""

Limits: TypeAlias = dict[Library, int]

_VARIABLES = (
    "OMP_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)


class Libraries(NamedTuple):
    """The libraries, by how far a change of their limit reaches."""

    per_thread: list[Library]
    per_process: list[Library]


@functools.cache
def _controller() -> Any:
    return threadpoolctl.ThreadpoolController()


@functools.cache
def libraries() -> Libraries:
    found = _controller().select(user_api="blas").lib_controllers
    if not all(map(_has_own_pool, found)):  # it may take its threads from OpenMP, whose limit then counts too
        found = _controller().select(user_api="openmp").lib_controllers + found
    per_thread = list(filter(_is_per_thread, found))
    return Libraries(per_thread, [library for library in found if library not in per_thread])


def _has_own_pool(library: Library) -> bool:
    """Whether it is OpenBLAS as in NumPy's wheels, with one pool and one limit for the process."""
    return library.internal_api == "openblas" and library.threading_layer != "openmp"


def _is_local_mkl(library: Library) -> bool:
    """Whether it is MKL, limited for one thread, as threadpoolctl does from version 3.7."""
    return "MKL_Set_Num_Threads_Local" in getattr(library, "check_symbols", ())


def _is_per_thread(library: Library) -> bool:
    if _has_own_pool(library) or library.internal_api == "mkl":
        return _is_local_mkl(library)
    # The others depend on the build and the platform, so see whether a change in another thread shows here.
    before = library.num_threads
    other = threading.Thread(target=library.set_num_threads, args=(2 if before == 1 else 1,))
    other.start()
    other.join()
    if library.num_threads == before:
        return True
    library.set_num_threads(before)
    return False


def limits_of(some: Iterable[Library]) -> Limits:
    """The limits as this thread sees them."""
    return {library: library.num_threads or 1 for library in some}


def threads_allowed(limits: Limits) -> int:
    """The lowest limit of a BLAS. An OpenMP runtime may be another package's, and has no say."""
    allowed = [limit for library, limit in limits.items() if library.user_api == "blas"]
    return min(allowed) if allowed else _threads_in_environment()


def _threads_in_environment() -> int:
    """The limit where threadpoolctl finds no BLAS to ask, as with Apple's Accelerate."""
    # OpenMP takes a list, with a number for each level of nesting.
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES)
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return min(limits, default=os.cpu_count() or 1)


def lower(before: Limits) -> Limits:
    """Set these limits to one, and return what `restore` needs to undo that."""
    undo = {}
    for library, limit in before.items():
        replaced = library.set_num_threads(1)
        if _is_local_mkl(library):
            undo[library] = replaced  # zero if the thread follows the limit of the process
        elif library.num_threads == 1:  # if not, another thread holds the limit, and will restore it
            undo[library] = limit
    _let_go(before)
    return undo


def restore(limits: Limits) -> None:
    for library, limit in limits.items():
        library.set_num_threads(limit)
    _let_go(limits)


def _let_go(some: Iterable[Library]) -> None:
    """threadpoolctl 3.8 ignores other threads until the one that set a limit has left a `with` block."""
    if any(map(_has_own_pool, some)):
        with _controller().select(user_api=[]).limit(limits=None):
            pass
