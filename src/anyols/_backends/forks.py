"""Locks that are safe in a forked child.

Only the thread that forks lives on in the child. A lock that any other thread held would stay held for ever.
"""

# These two take locks before a fork. Hooks run in reverse order, so ours will wait while theirs are free.
import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import sys
import threading
import time
import weakref
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any

_IMPORTED_BY_FITS = {"anyols", "formulaic", "jax", "narwhals", "numpy", "pandas", "pyarrow", "scipy", "tqdm"}
_IMPORT_SECONDS = 30
_HAVE_PROPERTIES = ("anyols", "formulaic")

no_fork = threading.RLock()
"""Held for a moment, while state that the whole process shares is changed. A fork waits for it."""

_locks: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_import_locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


def lock_for(key: Hashable) -> AbstractContextManager[Any]:
    """The one lock of `key`. A fork does not wait for it, and the child finds it free."""
    with no_fork:
        return _locks.setdefault(key, threading.RLock())


def _imports_of_other_threads() -> list[str]:
    locks = {name: reference() for name, reference in _import_locks.copy().items()}
    held = (name for name, lock in locks.items() if lock and lock.owner not in (None, threading.get_ident()))
    return [name for name in held if name.partition(".")[0] in _IMPORTED_BY_FITS]


def _before_fork() -> None:
    # A first fit imports what it needs. A child cannot finish that, nor repeat a package that is half done.
    deadline = time.monotonic() + _IMPORT_SECONDS
    while _imports_of_other_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    no_fork.acquire()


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
    no_fork._at_fork_reinit()  # type: ignore[attr-defined]
    _locks.clear()
    _free_imports()
    _free_progress_bars()
    if sys.version_info < (3, 12):
        _free_cached_properties()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=no_fork.release, after_in_child=_in_child)
