"""Arguments are paired by position. Where their axes have labels, those must agree."""

import itertools
from typing import Any, NamedTuple

import numpy as np


class _Labelled(NamedTuple):
    name: str
    dimensions: tuple[Any, ...]
    """The names of all its axes, which only xarray has."""
    paired: list[tuple[Any, Any]]
    """The name and the index, or None, of its rows and then of its batch axes, the last one first."""


def check_indexes(**arguments: Any) -> None:
    """Refuse pandas and xarray objects that would be paired against their labels. The first is the matrix."""
    matrix_axes = max(2, getattr(next(iter(arguments.values())), "ndim", 2))
    labelled = [
        found
        for name, value in arguments.items()
        if value is not None and type(value) is not np.ndarray
        if (found := _labelled(name, value, matrix_axes))
    ]
    for first, other in itertools.combinations(labelled, 2):
        pairs = zip(first.paired, other.paired, strict=False)
        for (dimension, index), (other_dimension, other_index) in pairs:
            is_shared = dimension in other.dimensions or other_dimension in first.dimensions
            if is_shared and dimension != other_dimension:
                raise ValueError(
                    f"{first.name} has the dimensions {first.dimensions} and {other.name} has "
                    f"{other.dimensions}, which would pair {dimension!r} with {other_dimension!r}. "
                    "Use .transpose() to put batch dimensions first, then the rows, then any columns."
                )
            if index is not None and other_index is not None and not index.equals(other_index):
                align = ".reindex_like({})" if first.dimensions else ".reindex({}.index)"
                raise ValueError(
                    f"The indexes of {first.name} and {other.name} differ. Align them, for instance with "
                    f"{align.format(first.name)}, or pass .to_numpy() to pair the rows by position."
                )


def _labelled(name: str, value: Any, matrix_axes: int) -> _Labelled | None:
    if not (hasattr(value, "iloc") or hasattr(value, "isel")):
        value = getattr(value, "ids", None)  # Codes wrap their labels
    if hasattr(value, "iloc"):
        return _Labelled(name, (), [(None, value.index)])
    if not (hasattr(value, "isel") and hasattr(value, "ndim")):
        return None
    paired = value.dims[:-1] if value.ndim == matrix_axes else value.dims
    # A batch axis of length one is shared, whatever its label.
    indexes = [value.indexes.get(d) if value.sizes[d] > 1 or d == paired[-1] else None for d in paired]
    return _Labelled(name, value.dims, list(zip(paired, indexes, strict=True))[::-1])
