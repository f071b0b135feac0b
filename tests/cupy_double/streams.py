"""Streams and graphs. Work runs at once, unless its stream is capturing: then it is only written down."""

import itertools
import threading

import numpy as np

from cupy_double import counts


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA runtime error {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA driver error {status}")
        self.status = status


class CompileException(Exception):
    pass


INVALID_VALUE, ILLEGAL_STATE, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 1, 401, 900, 901


class Stream:
    _addresses = itertools.count()

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else 16 * (1 + next(self._addresses))
        self._recorded, self._invalidated = None, False

    def __enter__(self):
        _entered.streams.append(self)
        return self

    def __exit__(self, *_):
        _entered.streams.pop()

    def is_capturing(self):
        return self._recorded is not None

    def begin_capture(self):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        if self.is_capturing():
            raise CUDARuntimeError(ILLEGAL_STATE)
        self._recorded, self._invalidated = [], False
        _capturing[self.ptr] = self

    def end_capture(self):
        if not self.is_capturing():
            raise CUDARuntimeError(ILLEGAL_STATE)
        recorded, self._recorded = self._recorded, None
        del _capturing[self.ptr]
        if self._invalidated:
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        return Graph(recorded)

    def synchronize(self):
        if self.is_capturing():
            self._invalidated = True
            raise CUDARuntimeError(CAPTURE_UNSUPPORTED)
        counts.add(waits=1)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        pass


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._stream = Stream.null

    def record(self, stream=None):
        self._stream = stream or get_current_stream()

    def synchronize(self):
        self._stream.synchronize()


class Graph:
    def __init__(self, recorded):
        self._recorded = recorded

    def launch(self, stream=None):
        stream = stream or get_current_stream()
        if stream.is_capturing():
            stream.synchronize()  # CUDA refuses both alike
        enqueue(lambda: [work() for work in self._recorded], stream)


class _Entered(threading.local):
    def __init__(self):
        self.streams = [Stream.null]


Stream.null = Stream(null=True)
_entered = _Entered()
_capturing = {}


def get_current_stream():
    return _entered.streams[-1]


def stream_at(address):
    """Streams that are not capturing all behave alike."""
    return _capturing.get(address, Stream.null)


def capturing():
    return get_current_stream().is_capturing()


def enqueue(work, stream=None):
    stream = stream or get_current_stream()
    if stream.is_capturing():
        stream._recorded.append(work)
    else:
        counts.add(launches=1)
        with np.errstate(all="ignore"):  # a device does not warn
            work()


def synchronize_device():
    for stream in list(_capturing.values()):  # whichever thread is capturing
        stream.synchronize()
    counts.add(waits=1)


def refuse_transfer(direction, stream=None):
    if (stream or get_current_stream()).is_capturing():
        raise RuntimeError(f"the current stream is capturing, so {direction} transfers are disallowed")


def refuse_library(name):
    if capturing():
        raise NotImplementedError(f"calling {name} API during stream capture is currently unsupported")
