"""Find the backend of an array, importing its library only when such an array is seen."""

import functools
import importlib
from typing import Any

import array_api_compat as compat
import numpy as np

from anyols._array import Array, Backend
from anyols._extras import needs_extra
from anyols._forks import delaying_forks

_EXTRAS = {"numpy": "", "cupy": "cuda12", "jax": "jax"}
_by_type: dict[type, Backend] = {}


def is_device_array(value: object) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and compat.is_array_api_obj(value)


def backend_of(array: Array) -> Backend:
    """The backend of `array`. Whatever belongs to no other library is host data, for NumPy."""
    return _by_type.get(type(array)) or _by_type.setdefault(type(array), _choose(array))


def is_dask(value: object) -> bool:
    """Whether `value` is a Dask array, data frame or series."""
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "to_delayed")


def is_cudf(value: object) -> bool:
    """Whether `value` is a cuDF frame or series.

    The type is asked, since the proxies of cudf.pandas forward any attribute, but act as host data.
    """
    return hasattr(type(value), "to_cupy")


def backend_named(name: Any) -> Backend | None:
    """The backend that a `backend` argument asks for."""
    if name is None:
        return None
    if not isinstance(name, str) or name not in _EXTRAS:
        raise ValueError(f"backend={name!r} is not known. Choose from {', '.join(map(repr, _EXTRAS))}.")
    with needs_extra(_EXTRAS[name], f'backend="{name}"'), delaying_forks():
        return backend_of(importlib.import_module("jax.numpy" if name == "jax" else name).empty(0))


@delaying_forks()
def _choose(array: Array) -> Backend:
    if is_dask(array):
        raise TypeError(
            "Dask collections are not supported here, but only as X, and then its other arguments, in ols, "
            "lm, predict and residuals. Call .compute() first."
        )
    if not is_device_array(array):
        from anyols._backends.numpy.backend import NUMPY

        return NUMPY
    if compat.is_jax_array(array):
        from anyols._backends.jax.backend import JAX

        return JAX
    if compat.is_cupy_array(array):
        from anyols._backends.cupy.backend import backend_for

        return backend_for(array)
    if compat.is_torch_array(array):
        from anyols._backends.torch.backend import TORCH

        return TORCH
    if compat.is_pydata_sparse_array(array):
        raise TypeError("Sparse arrays are not supported. Convert them to dense arrays.")
    return _portable(compat.array_namespace(array))


@functools.cache
def _portable(namespace: Any) -> Backend:
    return Backend(namespace)
