"""A fork while other threads fit.

Only the thread that forks lives on in the child. A lock that any other thread held would stay held for ever.
"""

# These two take locks before a fork. Hooks run in reverse order, so ours will wait while theirs are free.
import concurrent.futures.thread  # noqa: F401
import contextlib
import functools
import importlib
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

_IMPORTED_BY_FITS = {"anyols", "formulaic", "jax", "narwhals", "numpy", "pandas", "pyarrow", "scipy", "tqdm"}
_LONGEST_WAIT = 60  # seconds. The other thread might be waiting for the one that forks.
_HAVE_PROPERTIES = ("anyols", "formulaic")

no_fork = threading.RLock()
"""Held for a moment, while state that the whole process shares is changed. A fork waits for it."""

_fork_waiting = threading.RLock()
_busy_threads: list[int] = []
_locks: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_import_locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


def lock_for(key: Hashable) -> contextlib.AbstractContextManager[Any]:
    """The one lock of `key`. A fork does not wait for it, and the child finds it free."""
    with no_fork:
        return _locks.setdefault(key, threading.RLock())


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Longer work that a fork waits for. Meanwhile no thread starts more of it."""
    thread = threading.get_ident()
    with contextlib.nullcontext() if thread in _busy_threads else _fork_waiting:
        _busy_threads.append(thread)
    try:
        yield
    finally:
        _busy_threads.remove(thread)


def _imports_of_other_threads() -> list[str]:
    locks = {name: reference() for name, reference in _import_locks.copy().items()}
    held = (name for name, lock in locks.items() if lock and lock.owner not in (None, threading.get_ident()))
    return [name for name in held if name.partition(".")[0] in _IMPORTED_BY_FITS]


def _others_are_busy() -> bool:
    # A first fit imports what it needs. A child cannot finish that, nor repeat a package that is half done.
    return bool(set(_busy_threads) - {threading.get_ident()} or _imports_of_other_threads())


def _before_fork() -> None:
    _fork_waiting.acquire()
    deadline = time.monotonic() + _LONGEST_WAIT
    try:
        while _others_are_busy() and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:  # even after an interrupt, Python goes on to fork
        no_fork.acquire()


def _in_parent() -> None:
    no_fork.release()
    _fork_waiting.release()


def _free_imports() -> None:
    """Forget the imports that began just before the fork, so that the child makes its own."""
    for name in _imports_of_other_threads():
        del _import_locks[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def _free_progress_bars() -> None:
    """tqdm shares a semaphore with its children. One that takes itself for the holder never releases it."""
    locks: Any = getattr(sys.modules.get("tqdm.std"), "TqdmDefaultWriteLock", None)
    if locks:
        locks.th_lock._at_fork_reinit()
    if getattr(locks, "mp_lock", None):
        locks.mp_lock._semlock._after_fork()


def _free_cached_properties() -> None:
    """Before Python 3.12, each holds one lock, for all instances, while it is computed."""
    modules = filter(None, (sys.modules[name] for name in sys.modules if name.startswith(_HAVE_PROPERTIES)))
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, functools.cached_property):
            vars(member)["lock"] = threading.RLock()


def _in_child() -> None:
    for lock in (no_fork, _fork_waiting):
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    _busy_threads[:] = [thread for thread in _busy_threads if thread == threading.get_ident()]
    _locks.clear()
    _free_imports()
    _free_progress_bars()
    if sys.version_info < (3, 12):
        _free_cached_properties()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
