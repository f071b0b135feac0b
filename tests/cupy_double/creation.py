"""New arrays, and copies between host and device. No function takes `device=`."""

import numpy as np

from cupy_double.arrays import ndarray
from cupy_double.operations import compute, require_arrays, update, upload

__all__ = [
    *("arange", "array", "asarray", "ascontiguousarray", "asfortranarray", "asnumpy", "copy", "copyto"),
    *("empty", "empty_like", "eye", "full", "full_like", "identity", "linspace", "ones", "ones_like"),
    *("tri", "zeros", "zeros_like"),
]


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, list | tuple) and obj and all(isinstance(part, ndarray) for part in obj):
        obj, copy = compute(np.stack, obj), False
    if isinstance(obj, ndarray):
        plain = obj if type(obj) is ndarray else obj.view(type=ndarray)
        return plain.astype(obj.dtype if dtype is None else dtype, order or "K", copy)
    return upload(np.asarray(obj, dtype), order or "K")


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order)


def ascontiguousarray(a, dtype=None):
    require_arrays(a)
    return array(a if a.ndim else a[None], dtype, False, "C")


def asfortranarray(a, dtype=None):
    require_arrays(a)
    return array(a if a.ndim else a[None], dtype, False, "F")


def asnumpy(a, stream=None, order="C"):
    return a.get(stream, order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def copy(a, order="K"):
    return a.copy(order)


def copyto(dst, src, casting="same_kind", where=None):
    require_arrays(src, scalars=True)
    update(np.copyto, dst, src, casting, True if where is None else where)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.asarray(fill_value).dtype
    result = empty(shape, dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(a, dtype=None, order="K", shape=None):
    if order in "KA":
        order = "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"
    return empty(a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order)


def full_like(a, fill_value, dtype=None, order="K", shape=None):
    result = empty_like(a, dtype, order, shape)
    result.fill(fill_value)
    return result


def zeros_like(a, dtype=None, order="K", shape=None):
    return full_like(a, 0, dtype, order, shape)


def ones_like(a, dtype=None, order="K", shape=None):
    return full_like(a, 1, dtype, order, shape)


def arange(start, stop=None, step=1, dtype=None):
    # The length depends on them, so they are read back.
    ends = [end.item() if isinstance(end, ndarray) else end for end in (start, stop, step)]
    return compute(np.arange, *ends, dtype=dtype)


def linspace(start, stop, num=50, endpoint=True, dtype=None):
    return compute(np.linspace, start, stop, num, endpoint, dtype=dtype)


def eye(N, M=None, k=0, dtype=float):
    return compute(np.eye, N, M, k, dtype)


def identity(n, dtype=float):
    return eye(n, dtype=dtype)


def tri(N, M=None, k=0, dtype=float):
    return compute(np.tri, N, M, k, dtype)
