"""Arguments as arrays of one library, on one device."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from anyols._array import Array, Backend
from anyols._backends import backend_of, is_cudf, is_device_array
from anyols._inputs.host import LazyMatrix, chosen_labels, read_numbers, refuse_complex
from anyols._inputs.narrowing import keeping_offsets
from anyols._rows import refuse_shards


def as_array(value: Any, name: str, labels: Sequence[Any] | None = None) -> Array:
    """`value` as an array of real numbers, wherever it is. A host table stays a `LazyMatrix`."""
    if value is None:
        raise TypeError(f"{name} is None. Pass an array.")
    backend_of(value)  # which refuses what is lazy or sparse
    if is_cudf(value):
        value = _from_cudf(value, name, labels)
    if not is_device_array(value):
        return read_numbers(value, name, labels)
    ops = backend_of(value)
    if ops.xp.isdtype(value.dtype, "complex floating"):
        refuse_complex(name)
    if not ops.xp.isdtype(value.dtype, ("real floating", "integral", "bool")):
        _refuse_type(name, value.dtype)
    return ops.admit(value)


def _refuse_type(name: str, dtype: Any) -> NoReturn:
    raise TypeError(f"{name} has type {dtype}, but must hold real numbers. Convert it first.")


def _from_cudf(frame: Any, name: str, labels: Sequence[Any] | None) -> Array:
    """A cuDF frame or series as a CuPy array on its device, with NaN for nulls."""
    if frame.ndim == 2:
        frame = frame[list(chosen_labels(frame, name, labels))]
    types = dict(frame.dtypes) if frame.ndim == 2 else {frame.name: frame.dtype}
    for label, dtype in types.items():
        if getattr(dtype, "kind", "O") not in "fiub":
            _refuse_type(f"{name}[{label!r}]", dtype)
    narrow = all(dtype == np.float32 for dtype in types.values())
    dtype = np.float32 if narrow else np.float64
    if any(own.kind != "f" for own in types.values()):
        frame = frame.astype(dtype)  # to_cupy fills nulls before it converts, and integers cannot hold NaN
    return frame.to_cupy(dtype=dtype, na_value=np.nan)


def beside(like: Array, array: Array, name: str, owner: str = "X") -> Array:
    """`array` in the library and on the device of `like`. Only host data is moved."""
    ops = backend_of(like)
    if not is_device_array(array):
        if not is_device_array(like):
            return array
        host = np.asarray(array)
        narrow = host.dtype.kind == "f" and host.itemsize <= 4
        return ops.asarray(host, like, ops.xp.float32 if narrow else ops.widest("float", like))
    check_same_place(like, array, name, owner)
    return array


def columns_beside(like: Array, matrix: Array, name: str, owner: str = "X") -> Array:
    """As `beside`, for `(..., rows, columns)` data that is to be shifted before it is rounded."""
    ops = backend_of(like)
    if is_device_array(like) and not is_device_array(matrix) and not has_float64(ops, like):
        matrix = keeping_offsets(np.asarray(matrix))
        if matrix.dtype == np.complex64:
            return ops.asarray(matrix, like, ops.xp.complex64)
    return beside(like, matrix, name, owner)


def has_float64(ops: Backend, like: Array) -> bool:
    return float_bits(ops, ops.widest("float", like)) == 64


def check_same_place(like: Array, array: Array, name: str, owner: str = "X") -> None:
    ops = backend_of(like)
    if backend_of(array) is not ops:
        raise TypeError(
            f"{name} is a {_library(array)} array, but {owner} is in {_library(like)}. "
            "Convert one to the other's library."
        )
    here, there = ops.device(like), ops.device(array)
    if here is not None and there is not None and here != there:
        raise ValueError(f"{name} is on {there}, but {owner} is on {here}. Move them to one device.")


def check_whole(matrix: Array, feature: str) -> None:
    if (shards := backend_of(matrix).shards(matrix, -2)) and shards.known:
        refuse_shards(feature)


def _library(array: Array) -> str:
    return type(array).__module__.partition(".")[0].removesuffix("lib") if is_device_array(array) else "numpy"


@functools.lru_cache(None, typed=True)
def float_bits(ops: Backend, dtype: Any) -> int:
    """The width of a floating type, or zero for any other."""
    return ops.xp.finfo(dtype).bits if ops.xp.isdtype(dtype, "real floating") else 0


def result_type(X: Array, *others: Array) -> str:
    """The name of the type of results: the inputs' floating type, or the widest if they are integers."""
    ops = backend_of(X)
    widest = float_bits(ops, ops.widest("float", X))
    bits = max(float_bits(backend_of(array), array.dtype) for array in (X, *others)) or widest
    return "float64" if min(bits, widest) > 32 else "float32"


def storage_eps(array: Array, least: float = sys.float_info.epsilon) -> tuple[float, ...]:
    """The relative precision with which `array` is stored, or `least`; for each column if they differ."""
    ops = backend_of(array)
    dtypes = array.column_dtypes if isinstance(array, LazyMatrix) else ()
    if not dtypes:
        return (max(_eps(ops, array.dtype), least),)
    each = tuple(max(_eps(ops, dtype), least) for dtype in dtypes)
    return each if len(set(each)) > 1 else each[:1]


@functools.lru_cache(None, typed=True)
def _eps(ops: Backend, stored: Any) -> float:
    single = float(np.finfo(np.float32).eps)
    if stored == ops.xp.complex64:  # a pair of float32
        return single**2
    # 16-bit values count as the float32 that they equal: an allowance of 1% would alias real columns.
    return min(float(ops.xp.finfo(stored).eps), single) if float_bits(ops, stored) else 0.0
