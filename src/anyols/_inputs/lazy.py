"""Arguments of which the first is a Dask collection."""

from typing import Any

from anyols._backends import is_dask, is_device_array
from anyols._inputs.arrays import as_array
from anyols._inputs.host import whole
from anyols._inputs.labels import Codes, host_labels


def row_chunks(numbers: dict[str, Any], labels: dict[str, Any]) -> Any:
    """The chunks of rows that the arguments share. Those in memory are cut to match."""
    from anyols._backends.dask import RowChunks

    def sliceable(name: str, value: Any) -> Any:
        value = value.ids if isinstance(value, Codes) else value
        if not (is_dask(value) or is_device_array(value) or hasattr(value, "iloc")):
            value = whole(as_array(value, name)) if name in numbers else host_labels(value)
        if value.ndim == 0:
            raise ValueError(f"{name} is a single value. Pass one for each row.")
        return value

    return RowChunks({name: sliceable(name, value) for name, value in (numbers | labels).items()})
