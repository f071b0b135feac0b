"""Replay a function of small arrays as one CUDA graph. Launching its operations costs more than they do."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import cupy
import numpy as np

from anyols._array import Array
from anyols._backends.cupy.staged import Staged

Stage = Callable[[list[Array]], tuple[list[Array], Hashable]]
"""From arrays to arrays, and the structure that they belong in."""

_MOST_BYTES = 2**21  # of the arguments, which every replay copies
_MOST_GRAPHS = 128  # each keeps a memory pool of its own
_state = threading.local()


class _Place(NamedTuple):
    """An array, by its offset in bytes from the first array that lives in the same allocation."""

    allocation: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [stride * (length - 1) for length, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(min(reach, 0) for reach in reaches)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize


class _Graph:
    """A graph has fixed addresses: arguments are copied to them, and results from them."""

    def __init__(self, stage: Stage, places: list[_Place], spans: list[tuple[int, int]]) -> None:
        self._spans, self._pool = spans, cupy.cuda.MemoryPool()
        self._caller = cupy.cuda.get_current_stream()  # held, so that no other stream takes its address
        with cupy.cuda.using_allocator(self._pool.malloc), cupy.cuda.Stream(non_blocking=True) as stream:
            self._inputs = [cupy.cuda.alloc(high - low) for low, high in spans]
            arguments = [
                Staged(shape, dtype, self._inputs[i] + (offset - spans[i][0]), strides)
                if 0 not in shape
                else Staged(shape, dtype)
                for i, offset, shape, strides, dtype in places
            ]
            stream.begin_capture()
            _state.recording = True
            try:
                results, self._structure = stage(arguments)
                ends = np.cumsum([0, *(-(-result.nbytes // 16) * 16 for result in results)]).tolist()
                self._layout = [(r.shape, r.dtype, start) for r, start in zip(results, ends, strict=False)]
                self._results = cupy.empty(ends[-1] + 16, np.uint8)
                for view, result in zip(self._unpack(self._results), results, strict=True):
                    cupy.copyto(view, result)
            finally:
                _state.recording = False
                self._graph = stream.end_capture()

    def _unpack(self, packed: Array) -> list[Array]:
        data = packed.data
        return [cupy.ndarray(shape, dtype, data + start) for shape, dtype, start in self._layout]

    def __call__(self, origins: list[int]) -> tuple[list[Array], Hashable]:
        runtime, stream = cupy.cuda.runtime, self._caller
        for target, origin, (low, high) in zip(self._inputs, origins, self._spans, strict=True):
            runtime.memcpyAsync(target.ptr, origin + low, high - low, runtime.memcpyDefault, stream.ptr)
        self._graph.launch(stream)
        return self._unpack(self._results.copy()), self._structure


_SEEN, _UNRECORDABLE = "seen", "unrecordable"
_graphs: collections.OrderedDict[Hashable, _Graph | str] = collections.OrderedDict()


def recording() -> bool:
    return getattr(_state, "recording", False)


def call(stage: Stage, arrays: list[Array], name: Hashable) -> tuple[list[Array], Hashable]:
    """`stage(arrays)`. The second call with this name and these shapes records it, and later ones replay."""
    small = sum([array.nbytes for array in arrays]) <= _MOST_BYTES
    if not small or recording() or threading.current_thread() is not threading.main_thread():
        return stage(arrays)
    firsts: dict[int, tuple[int, int]] = {}
    places = []
    for array in arrays:
        data = array.data
        allocation, origin = firsts.setdefault(id(data.mem), (len(firsts), data.ptr & ~7))
        places.append(_Place(allocation, data.ptr - origin, array.shape, array.strides, array.dtype))
    key = name, cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr, *places
    graph = _graphs.pop(key, None)
    if graph is _SEEN and _alone():
        graph = _record(stage, places, len(firsts))
    _graphs[key] = graph or _SEEN
    if len(_graphs) > _MOST_GRAPHS:
        _graphs.popitem(last=False)
    return graph([origin for _, origin in firsts.values()]) if isinstance(graph, _Graph) else stage(arrays)


def _alone() -> bool:
    """While a graph is being recorded, another thread that waits for the whole device would get an error."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return all(thread.daemon or thread.name.startswith("anyols") for thread in others)


def _record(stage: Stage, places: list[_Place], allocations: int) -> Any:
    spans = []
    for allocation in range(allocations):
        bounds = [place.bounds for place in places if place.allocation == allocation and 0 not in place.shape]
        lows, highs = zip(*bounds or [(0, 0)], strict=True)
        spans.append((min(lows) & ~7, max(highs)))
    if sum(high - low for low, high in spans) > 2 * _MOST_BYTES:
        return _UNRECORDABLE
    try:
        return _Graph(stage, places, spans)
    except RuntimeError:  # it loops on values, reads the host's memory, or calls cuBLAS or cuSOLVER
        return _UNRECORDABLE
