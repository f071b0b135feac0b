"""Arrays, their types and their devices."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

Array: TypeAlias = Any
HostArray: TypeAlias = np.ndarray | Sequence[np.ndarray]
"""An array, or the columns of a matrix."""


class Arrays:
    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        """The context for all work on the device of `like`. NaN and overflow are values here, not events."""
        return np.errstate(all="ignore")

    def device(self, array: Array) -> Any:
        """Where `array` lives, or None if that is not decided yet."""
        return compat.device(array)

    def placement(self, like: Array) -> dict[str, Any]:
        """Keywords that make a creation function put its result beside `like`."""
        return {"device": self.device(like)}

    def widest(self, kind: str, like: Array) -> Any:
        """The widest "float" or "int" type on the device of `like`."""
        available = self.xp.__array_namespace_info__().dtypes(**self.placement(like))
        return available.get(f"{kind}64", available[f"{kind}32"])

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        """A context with 64-bit types, if the device has them and the library has them switched off."""
        return contextlib.nullcontext()

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Host values on the device of `like`, in its type unless another is given."""
        if isinstance(values, np.ndarray):  # PyTorch objects to read-only and reversed arrays
            values = np.require(values, requirements=["C", "W"])
        return self.xp.asarray(values, dtype=like.dtype if dtype is None else dtype, **self.placement(like))

    def full(self, shape: tuple[int, ...], value: float, like: Array, dtype: Any = None) -> Array:
        dtype = like.dtype if dtype is None else dtype
        return self.xp.full(shape, value, dtype=dtype, **self.placement(like))

    def eye(self, size: int, like: Array) -> Array:
        return self.xp.eye(size, dtype=like.dtype, **self.placement(like))

    def arange(self, size: int, like: Array) -> Array:
        return self.xp.arange(size, **self.placement(like))

    def admit(self, array: Array) -> Array:
        """A user's array, ready for use."""
        return array

    def cast(self, array: Array, dtype: Any) -> Array:
        if array.dtype == dtype:
            return array
        if array.dtype == self.xp.complex64:  # see `exact_parts`
            return self.xp.astype(self.xp.real(array), dtype) + self.xp.astype(self.xp.imag(array), dtype)
        return self.xp.astype(array, dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def is_traced(self, array: Array) -> bool:
        """Whether `array` is a compiler's placeholder, whose values cannot be read."""
        return False

    def tracks(self, array: Array) -> bool:
        """Whether a derivative may be taken with respect to `array`."""
        return self.is_traced(array)

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which work on concrete arrays gives concrete arrays, even during compilation."""
        return contextlib.nullcontext()

    def may_hold(self, condition: Array) -> bool:
        """False only if `condition` is known to be false everywhere."""
        return self.is_traced(condition) or bool(self.xp.any(condition))

    def known_to_hold(self, condition: Array) -> bool:
        """True only if `condition` is known to be true somewhere."""
        return not self.is_traced(condition) and self.may_hold(condition)

    def freeze(self, array: Array) -> Array:
        """`array`, read-only where the library has such a thing."""
        return array

    def slice_rows(self, array: Array, start: Any, size: int, axis: int) -> Array:
        """`size` entries from `start` along a negative `axis`."""
        return array[(..., slice(start, start + size), *[slice(None)] * (-1 - axis))]

    def take_rows(self, array: Array, index: Array) -> Array:
        """The rows of a `(..., n, columns)` array at a vector of positions."""
        return self.xp.take(array, index, axis=array.ndim - 2)

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        return self.asarray(np.random.default_rng(seed).standard_normal(shape), like)

    def upload(self, host: HostArray, dtype: np.dtype, labels: bool = False) -> Callable[[], Array]:
        """Start to copy `host` to the default device. The result waits for the copy, and gives it."""
        raise NotImplementedError

    def shards(self, array: Array, axis: int) -> Any:
        """How the rows along a negative `axis` are spread over devices, as JAX's `MeshRows`; or None."""
        return None

    def number_sharded(self, *labels: Array) -> tuple[np.ndarray, Array]:
        """As `unique_inverse`, for the combinations of concrete labels that have `shards`."""
        raise NotImplementedError


class Part:
    """A group of primitives, which has the library's arrays to work with."""

    def __init__(self, ops: Arrays) -> None:
        self.ops, self.xp = ops, ops.xp


def storable(dtype: np.dtype) -> np.dtype:
    """The nearest type that devices have."""
    return np.dtype(float) if dtype.itemsize > 8 else dtype.newbyteorder("=")
