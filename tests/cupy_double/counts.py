"""What a piece of code costs on the device."""

import contextlib
import ctypes
import dataclasses
import math
import threading

import numpy as np
from numpy.lib.array_utils import byte_bounds


@dataclasses.dataclass
class Counts:
    passes: float = 0
    """The bytes of the watched array that were read, over its size. An operation counts each byte once."""
    launches: int = 0
    """Operations, kernels, copies and replayed graphs."""
    waits: int = 0
    """Synchronisations, including those that reading back implies."""


_counts = _watched = None
_lock = threading.Lock()


@contextlib.contextmanager
def counting(watched=None):
    """Count the work of all threads. `watched` is a contiguous device array; its copies are not watched."""
    global _counts, _watched
    assert _counts is None, "counting does not nest"
    assert watched is None or watched.flags.c_contiguous or watched.flags.f_contiguous
    _counts, _watched = Counts(), None if watched is None else watched._values
    try:
        yield _counts
    finally:
        _counts = _watched = None


def add(launches=0, waits=0, passes=0):
    with _lock:
        if _counts is not None:
            _counts.launches += launches
            _counts.waits += waits
            _counts.passes += passes


def watching():
    return _watched is not None


def read(operands, most=math.inf):
    """Note that an operation reads these NumPy views, but no more than `most` bytes of them."""
    if not watching():
        return
    views = [view for view in operands if np.may_share_memory(view, _watched)]
    if views:
        start, seen = _watched.ctypes.data, np.zeros(_watched.nbytes, bool)
        for view in views:
            low, high = byte_bounds(view)
            if low < start or high > start + len(seen):  # it reaches beyond the watched array
                seen[max(0, low - start) : high - start] = True
            else:
                shape, strides = (*view.shape, view.itemsize), (*view.strides, 1)
                np.ndarray(shape, bool, seen, view.ctypes.data - start, strides)[...] = True
        add(passes=min(most, int(seen.sum())) / len(seen))


@contextlib.contextmanager
def tracing(library):
    """Count the loads of a compiled kernel, whose arguments do not tell how far it reads."""
    if not watching():
        yield
        return
    seen = np.zeros(_watched.nbytes, bool)
    library.watch(*map(ctypes.c_void_p, (_watched.ctypes.data, len(seen), seen.ctypes.data)))
    try:
        yield
    finally:
        library.watch(None, None, None)
    add(passes=int(seen.sum()) / len(seen))
