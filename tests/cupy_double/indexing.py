"""Indexing by CuPy's rules: a scalar is a 0-d view, a mask waits, and arrays of positions wrap around."""

import numpy as np

from cupy_double import arrays, operations, streams


def _prepare(key):
    """The key as a tuple that has an ellipsis, with its arrays on the device, and whether it has any."""
    parts, advanced = [], False
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | np.ndarray):
            part = operations.upload(np.asarray(part, None if np.size(part) else int))
        if isinstance(part, slice):
            part = slice(*(end if end is None else int(end) for end in (part.start, part.stop, part.step)))
        elif isinstance(part, arrays.ndarray):
            advanced = True
            if part.dtype.kind not in "biu":
                raise IndexError("arrays used as indices must be of integer or boolean type")
            if part.dtype == bool:  # the host needs the number of entries that it selects
                streams.get_current_stream().synchronize()
        parts.append(part)
    if not any(part is ... for part in parts):
        parts.append(...)
    return tuple(parts), advanced


def _wrapped(shape, key):
    def axes(part):
        is_mask = isinstance(part, np.ndarray) and part.dtype == bool
        return part.ndim if is_mask else int(part is not None and part is not ...)

    parts, axis = [], 0
    for part in key:
        wraps = isinstance(part, np.ndarray) and part.dtype != bool and axis < len(shape) and shape[axis]
        parts.append(np.asarray(part.astype(np.int64) % shape[axis]) if wraps else part)
        axis += len(shape) - sum(map(axes, key)) if part is ... else axes(part)
    return tuple(parts)


def get(array, key):
    key, advanced = _prepare(key)
    if not advanced:
        return array._view(array._values[key])
    return operations.compute(lambda a, key: a[_wrapped(a.shape, key)], array, key, _gathers=True)


def assign(array, key, value):
    key, advanced = _prepare(key)
    if isinstance(value, np.ndarray | list | tuple):
        if not advanced and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        value = operations.upload(value)
    operations.update(lambda a, key, value: a.__setitem__(_wrapped(a.shape, key), value), array, key, value)


def scatter(ufunc, array, key, values):
    """`ufunc.at`, which exists only where CUDA has the atomic operation."""
    types = {np.add: "ilILefd", np.maximum: "iILfd", np.minimum: "iILfd"}
    if ufunc not in types:
        raise NotImplementedError(f"`cupy_{ufunc.__name__}.at` is not supported yet")
    if array.dtype.char not in types[ufunc]:
        raise TypeError(f"cupy.{ufunc.__name__}.at does not support {array.dtype}")
    key, _ = _prepare(key)
    operations.update(lambda a, key, values: ufunc.at(a, _wrapped(a.shape, key), values), array, key, values)
