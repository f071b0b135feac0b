"""The one device, and its memory. Addresses are real ones in this process."""

import contextlib
import ctypes
import types

import numpy as np

from cupy_double import counts, streams

POISON = 0xFF  # NaN as a float, so that a read of what was never written shows


class Device(contextlib.AbstractContextManager):
    id, compute_capability = 0, "90"
    # Few processors, so that small problems are split among blocks as large ones are on a card.
    attributes = types.MappingProxyType({"MultiProcessorCount": 4})

    def __init__(self, device=None):
        if getattr(device, "id", device) not in (None, 0):
            raise streams.CUDARuntimeError(101)

    def __exit__(self, *_):
        pass

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return self.id

    def __repr__(self):
        return "<CUDA Device 0>"

    def synchronize(self):
        streams.synchronize_device()


class Memory:
    """An allocation, which a new and dense NumPy array provides."""

    def __init__(self, owner):
        self._owner, self.size = owner, owner.nbytes

    @property
    def ptr(self):
        return self._owner.ctypes.data

    def bytes(self):
        return self._owner.ravel("K").view(np.uint8)


class MemoryPointer:
    device = Device()

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size, stream=None):
        streams.refuse_transfer("H2D", stream)
        streams.enqueue(lambda: ctypes.memmove(self.ptr, mem, size), stream)


class MemoryPool:
    def malloc(self, size):
        return alloc(size)

    def free_all_blocks(self):
        pass


def alloc(size):
    return MemoryPointer(Memory(np.full(size, POISON, np.uint8)), 0)


def using_allocator(allocator=None):
    return contextlib.nullcontext()


def memcpy_async(target, source, size, kind, stream):
    def copy():
        if size:
            counts.read([np.frombuffer((ctypes.c_char * size).from_address(source), np.uint8)])
            ctypes.memmove(target, source, size)

    streams.enqueue(copy, streams.stream_at(stream))
