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

from anyols._backends.numpy import blas
from anyols._forks import delaying_forks, no_fork


class _BlasLimit:
    """The callers that hold BLAS to one thread, and share the threads that it had.

    Each caller lowers and restores its own limits. Those of the process are lowered by the first caller in,
    and restored by the last one out.
    """

    def __init__(self) -> None:
        self._callers: set[int] = set()
        self._process_limits: blas.Limits = {}
        self._process_undo: blas.Limits = {}
        self._mine = threading.local()

    @property
    def share(self) -> int:
        """The threads that this one may start, or zero if it does not hold BLAS to one."""
        return getattr(self._mine, "share", 0)

    @contextlib.contextmanager
    def lowered(self, most: int | None = None) -> Iterator[int]:
        """Hold BLAS to one thread, and give this caller's share of the threads that it had."""
        if self.share:
            yield self.share
            return
        caller = threading.get_ident()
        with no_fork:
            per_thread, per_process = blas.libraries()
            own_limits = blas.limits_of(per_thread)
            if not self._callers:
                self._process_limits = blas.limits_of(per_process)
                self._process_undo = blas.lower(self._process_limits)
            own_undo = blas.lower(own_limits)
            self._callers.add(caller)
            allowed = blas.threads_allowed(own_limits | self._process_limits)
            # While another thread holds the limit, it stays as it is, and BLAS fills the cores.
            allowed //= max(blas.limits_of(per_process).values(), default=1)
            self._mine.share = max(1, min(allowed // len(self._callers), most or allowed))
        try:
            yield self.share
        finally:
            self._mine.share = 0
            with no_fork:
                self._leave({caller})
                blas.restore(own_undo)

    def _leave(self, callers: set[int]) -> None:
        self._callers -= callers
        if not self._callers:
            blas.restore(self._process_undo)
            self._process_undo = {}

    def start_worker(self) -> None:
        """A thread of the pool has one BLAS thread, and starts no pool of its own."""
        blas.lower(blas.limits_of(blas.libraries().per_thread))
        self._mine.share = 1
        np.seterr(all="ignore")

    def forget_other_threads(self) -> None:
        """In a forked child, the other callers are gone, and will never restore the limit."""
        self._leave(self._callers - {threading.get_ident()})


_limit = _BlasLimit()


@contextlib.contextmanager
def quiet_blas() -> Iterator[None]:
    """Keep BLAS's own threads asleep: once woken they spin for a tenth of a second, in the pool's way."""
    with _limit.lowered(), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def threaded_blas() -> Iterator[None]:
    """Leave BLAS its own threads. A fork must wait, since OpenBLAS hangs on one while they are at work."""
    with contextlib.nullcontext() if _limit.share else delaying_forks(), np.errstate(all="ignore"):
        yield


def at_most(threads: int | None) -> contextlib.AbstractContextManager[int]:
    """Keep BLAS to one thread, and any pool that this one starts to so many."""
    return _limit.lowered(threads)


def is_serial() -> bool:
    return _limit.share == 1


def _map_ahead(
    pool: ThreadPoolExecutor, ahead: int, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """`pool.map`, but results cannot pile up behind a slow consumer."""
    pending: collections.deque[Future[Any]] = collections.deque()

    def oldest() -> Any:
        pending[0].exception()  # it stays pending meanwhile, so that an interrupt waits for it too
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        wait([future for future in pending if not future.cancel()])


# Starting threads takes as long as a pass over 10 MB, so the last pool is kept. A forked child has none.
_idle: dict[int, ThreadPoolExecutor] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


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
