"""A fork while other threads fit.

Only the thread that forks lives on in the child, so a lock that another thread held would stay held for ever.
Our own locks are made anew there. Work that takes other libraries' locks, as an import does, delays the fork.
"""

# These two take locks before a fork. Hooks run in reverse order, so ours will wait while theirs are free.
import concurrent.futures.thread  # noqa: F401
import contextlib
import logging  # noqa: F401
import os
import threading
import time
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

_LONGEST_WAIT = 60  # seconds. The other thread might be waiting for the one that forks.

no_fork = threading.RLock()
"""Held while state that the whole process shares is changed. A fork waits for it.

A pool's threads take this and not `delaying_forks`, which a fork denies them while it waits for their caller.
"""

_fork_waiting = threading.Lock()
_busy_threads: list[int] = []
_locks: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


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


def _before_fork() -> None:
    _fork_waiting.acquire()
    deadline = time.monotonic() + _LONGEST_WAIT
    try:
        while set(_busy_threads) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:  # even after an interrupt, Python goes on to fork
        no_fork.acquire()


def _after_fork() -> None:
    no_fork.release()
    _fork_waiting.release()


def _in_child() -> None:
    _busy_threads[:] = [thread for thread in _busy_threads if thread == threading.get_ident()]
    _locks.clear()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
