"""Copy host arrays to the card on several threads, each with page-locked memory and its own stream."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import cupy
import cupyx
import numpy as np

from anyols._array import Array, HostArray, spans

_SLICE_BYTES = 2**23  # the size of each thread's page-locked buffer
_MOST_THREADS = 16
_mine = threading.local()


def start_upload(host: HostArray, dtype: np.dtype) -> Callable[[], Array]:
    """`Backend.upload`. Data that is stored by columns stays so, since transposing on the host is slow."""
    if not isinstance(host, np.ndarray):
        target = cupy.empty((len(host), len(host[0])), dtype)
        pairs = [pair for j, column in enumerate(host) for pair in _slices(column, target[j])]
        result = target.T
    elif host.ndim == 2 and abs(host.strides[0]) < abs(host.strides[1]):
        target = cupy.empty(host.T.shape, dtype)
        pairs, result = list(_slices(host.T, target)), target.T
    else:
        result = cupy.empty(host.shape, dtype)
        pairs = list(_slices(host, result))
    # The memory may have been freed by work that is still running on the caller's stream.
    free = cupy.cuda.get_current_stream().record()
    copies = [_pool().submit(_copy, *pair, free) for pair in pairs]

    def finish() -> Array:
        wait(copies)
        for copy in copies:
            copy.result()
        return result

    return finish


def _slices(host: np.ndarray, target: Array) -> Iterator[tuple[np.ndarray, Array]]:
    if target.size == 0:
        return
    row_bytes = target.nbytes // len(target)
    if row_bytes > _SLICE_BYTES:
        for j, row in enumerate(host):
            yield from _slices(row, target[j])
    else:
        for first, size in spans(len(host), _SLICE_BYTES // row_bytes):
            yield host[first : first + size], target[first : first + size]


def _copy(host: np.ndarray, target: Array, free: Any) -> None:
    with cupy.cuda.Device(target.device.id):
        if getattr(_mine, "device", None) != target.device.id:
            _mine.stream = cupy.cuda.Stream(non_blocking=True)
            _mine.buffer = cupyx.empty_pinned(_SLICE_BYTES, np.uint8)
            _mine.device = target.device.id
        staging = _mine.buffer[: target.nbytes].view(target.dtype).reshape(target.shape)
        np.copyto(staging, host, casting="unsafe")
        _mine.stream.wait_event(free)
        target.data.copy_from_host_async(staging.ctypes.data, target.nbytes, _mine.stream)
        _mine.stream.synchronize()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), "anyols-upload")


if hasattr(os, "register_at_fork"):  # a forked child has none of the pool's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
