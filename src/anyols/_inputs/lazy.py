"""Arguments of which the first is a Dask collection."""

from typing import Any

from anyols._backends import is_dask
from anyols._inputs.arrays import as_array
from anyols._inputs.host import check_indexes, whole


def row_chunks(numbers: dict[str, Any], labels: dict[str, Any]) -> Any:
    """The chunks of rows that the arguments share. Those in memory are cut to match."""
    from anyols._backends.dask import RowChunks

    in_memory = {name: value for name, value in numbers.items() if not is_dask(value)}
    check_indexes(**in_memory)
    arrays = numbers | {name: whole(as_array(value, name)) for name, value in in_memory.items()} | labels
    for name, value in arrays.items():
        if value.ndim == 0:
            raise ValueError(f"{name} is a single value. Pass one for each row.")
    return RowChunks(arrays)
