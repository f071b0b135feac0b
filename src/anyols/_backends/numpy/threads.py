"""A pool of threads that each use one BLAS thread, within the limit that the user has set."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import threadpoolctl


class _BlasLimit:
    """BLAS threads are a process-wide setting: the first caller in lowers it and the last out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._allowed = 1
        self._limiter: Any = None
        self._mine = threading.local()

    @functools.cached_property
    def _blas(self) -> Any:
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def _threads(self) -> list[int]:
        return [library.num_threads for library in self._blas.lib_controllers]

    def _let_go(self) -> None:
        """threadpoolctl 3.8 ignores other threads until the one that set a limit has left a `with` block."""
        with self._blas.limit(limits=None):
            pass

    @contextlib.contextmanager
    def lowered(self, alone: bool = False) -> Iterator[int]:
        """Hold BLAS to one thread, and give this caller's share of the threads that it had."""
        if share := getattr(self._mine, "share", 0):
            yield share
            return
        with self._lock:
            if self._callers == 0:
                allowed = min(self._threads(), default=os.cpu_count() or 1)
                self._limiter = self._blas.limit(limits=1)
                self._let_go()
                # While another thread holds the limit, it stays as it is, and BLAS fills the cores.
                self._allowed = allowed // max(self._threads(), default=1)
            self._callers += 1
            self._mine.share = 1 if alone else max(1, self._allowed // self._callers)
        try:
            yield self._mine.share
        finally:
            self._mine.share = 0
            with self._lock:
                self._callers -= 1
                if self._callers == 0:
                    self._limiter.restore_original_limits()
                    self._let_go()

    def start_worker(self) -> None:
        """A thread of the pool starts no pool of its own."""
        self._mine.share = 1
        np.seterr(all="ignore")


_limit = _BlasLimit()


@contextlib.contextmanager
def quiet_blas() -> Iterator[None]:
    """Keep BLAS's own threads asleep: once woken they spin for a tenth of a second, in the pool's way."""
    with _limit.lowered(), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def serial() -> Iterator[None]:
    """Start no pool from this thread, and keep BLAS to one."""
    with _limit.lowered(alone=True):
        yield


def _map_ahead(
    pool: ThreadPoolExecutor, ahead: int, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """`pool.map`, but results cannot pile up behind a slow consumer."""
    pending: collections.deque[Future[Any]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


# Starting threads takes as long as a pass over 10 MB, so the last pool is kept. A forked child has none.
_idle: dict[int, ThreadPoolExecutor] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextlib.contextmanager
def parallel_map(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """An ordered `map` on at most `workers` threads."""
    if workers < 2:
        yield map
        return
    with _limit.lowered() as share:
        if share < 2:
            yield map
            return
        size = min(share, workers)
        pool = _idle.pop(size, None) or ThreadPoolExecutor(size, "anyols", initializer=_limit.start_worker)
        try:
            yield functools.partial(_map_ahead, pool, 2 * size)
        finally:
            _idle.clear()  # a pool's threads end when it is collected
            _idle[size] = pool
