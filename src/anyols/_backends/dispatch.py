"""Find the backend of an array, importing its library only when such an array is seen."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from anyols._backends.frames import Array
from anyols._backends.portable import Backend

P = ParamSpec("P")
R = TypeVar("R")
Owner = TypeVar("Owner")

_by_type: dict[type, Backend] = {}


def is_device_array(value: object) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and compat.is_array_api_obj(value)


def backend_of(array: Array) -> Backend:
    """The backend of `array`. Whatever belongs to no other library is host data, for NumPy."""
    return _by_type.get(type(array)) or _by_type.setdefault(type(array), _choose(array))


def _choose(array: Array) -> Backend:
    if not is_device_array(array):
        from anyols._backends.numpy.backend import NUMPY

        return NUMPY
    if compat.is_jax_array(array):
        from anyols._backends.jax_backend import JAX

        return JAX
    if compat.is_cupy_array(array):
        from anyols._backends.cupy.backend import backend_for

        return backend_for(array)
    if compat.is_dask_array(array) or compat.is_pydata_sparse_array(array):
        library = type(array).__module__.partition(".")[0]
        raise TypeError(f"{library} arrays are not supported. Convert them to dense arrays in memory.")
    return _portable(compat.array_namespace(array))


@functools.cache
def _portable(namespace: Any) -> Backend:
    return Backend(namespace)


def compiled(function: Callable[Concatenate[Owner, P], R]) -> Callable[Concatenate[Owner, P], R]:
    """Run `function` as one compiled program where the library can.

    Its first argument has the backend as `ops`. Positional arguments are trees of arrays;
    keyword arguments are hashable constants.
    """

    @functools.wraps(function)
    def call(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return owner.ops.run(function, owner, *args, **kwargs)

    return call
