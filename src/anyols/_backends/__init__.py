"""Primitives that the array API lacks or runs slowly. Only this package knows which library is in use."""

from anyols._backends.dispatch import backend_named, backend_of, compiled, is_cudf, is_dask, is_device_array
from anyols._backends.frames import Array, Frame, Gram
from anyols._backends.portable import Backend
from anyols._backends.shards import Shards
from anyols._backends.sparse import Sparse
from anyols._backends.trees import map_leaves, pytree, static

__all__ = [
    "Array",
    "Backend",
    "Frame",
    "Gram",
    "Shards",
    "Sparse",
    "backend_named",
    "backend_of",
    "compiled",
    "is_cudf",
    "is_dask",
    "is_device_array",
    "map_leaves",
    "pytree",
    "static",
]
