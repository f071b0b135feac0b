"""The columns of a pandas, polars, pyarrow or cuDF table, read in one way."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow

from anyols._backends import is_cudf, is_dask
from anyols._formula.expression import unknown_column
from anyols._inputs import Frequency, column_labels, read_numbers

Column: TypeAlias = np.ndarray | pd.Series
"""Numbers, with NaN for nulls; or a series of anything else."""


class Columns:
    """Each is converted when it is first asked for, and numbers are not copied unless they hold nulls."""

    def __init__(self, data: Any) -> None:
        if is_dask(data) or hasattr(data, "scanner"):
            raise TypeError(
                "Data that is read in chunks is not supported by this method. Pass a table in memory."
            )
        self.native = as_table(data)
        if (labels := column_labels(self.native)) is None:
            raise TypeError(f"data is a {type(data).__name__}. Pass a pandas, polars or pyarrow table.")
        if type(self.native).__name__ == "RecordBatch":
            self.native = pyarrow.table(self.native)
        self.labels, self._read = labels, dict[str, Column]()
        self.names, self.length = {str(label): label for label in labels}, len(self.native)
        is_pandas = isinstance(self.native, pd.DataFrame)
        self.index = self.native.index if is_pandas else pd.RangeIndex(self.length)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, less those of an index that pandas has stored as columns."""
        schema = self.native.schema if hasattr(type(self.native), "schema") else None
        stored = getattr(schema, "pandas_metadata", None)
        index = stored["index_columns"] if stored else []
        return tuple(name for name in self.names if not (name in index or name.startswith("__index_level_")))

    def take(self, names: Iterable[str], rows: np.ndarray) -> "Columns":
        columns = {name: getattr(self.column(name), "array", self.column(name))[rows] for name in names}
        return Columns(pd.DataFrame(columns, self.index[rows]))

    def kind(self, name: str) -> str | None:
        """What a column holds, in a word; None if it is all nulls, which have no type."""
        values = self.column(name)
        if self.length and pd.isna(values.take([0])).all() and pd.isna(values).all():
            return None
        if isinstance(values, np.ndarray):
            return "numbers" if self.length else None  # Dask's empty column of objects is read as numbers
        dtype = values.cat.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
        if isinstance(dtype, pd.PeriodDtype):
            return "dates"
        return {"M": "dates", "m": "durations"}.get(dtype.kind, "numbers" if dtype.kind in "biuf" else "text")

    def column(self, name: str, where: str = "The formula") -> Column:
        if name not in self._read:
            if name not in self.names:
                raise unknown_column(name, where, self.names)
            if self.labels.count(self.names[name]) > 1:
                raise ValueError(f"data has two columns called {name!r}. Rename or remove one.")
            self._read[name] = self._convert(self.native[self.names[name]], name)
        return self._read[name]

    def operand(self, name: str) -> pd.Series:
        """A column for Python code to work on. Narrow types would overflow or round there."""
        values = self.column(name)
        if not isinstance(values, np.ndarray):
            return values.astype(float) if _exact_in_float(values) else values
        if values.dtype.kind == "f" or _exact_in_float(values):
            values = values.astype(float, copy=False)
        return pd.Series(values, self.index, name=name, copy=False)

    def _convert(self, native: Any, name: str) -> Column:
        if isinstance(native, pd.Series):
            if not str(native.dtype).startswith("dictionary"):
                return as_column(native, name)
            native = pyarrow.table({"": native})[0]
        if getattr(getattr(native, "type", None), "extension_name", None) == "pandas.period":
            return as_column(native.to_pandas().set_axis(self.index), name)
        series = nw.from_native(native, series_only=True)
        dtype = series.dtype
        if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
            return series.to_numpy()
        if dtype.is_integer():  # through floats, large labels would run together
            return as_column(series.to_arrow().to_pandas(types_mapper=pd.ArrowDtype), name)
        if dtype == nw.Date:
            series = series.cast(nw.Datetime("ms"))
        values = series.to_native().to_pandas()
        if dtype == nw.String:  # pandas 2 holds it as objects, which have no type if there are none
            return values.set_axis(self.index)
        if isinstance(values.dtype, pd.CategoricalDtype) and dtype != nw.Enum and not values.cat.ordered:
            # Here the order of the categories is only that in which they came.
            values = values.cat.reorder_categories(values.cat.categories.sort_values())
        return as_column(values.set_axis(self.index), name)


def as_table(data: Any) -> Any:
    """A table on the host, also from a mapping, or from one row as a series or a mapping of single values."""
    data = from_cudf(data)
    if isinstance(data, pd.Series) and any(isinstance(label, str) for label in data.index):
        data = dict(data.items())
    if not isinstance(data, Mapping):
        return data
    one_row = not any(map(pd.api.types.is_list_like, data.values()))
    return pd.DataFrame({name: [value] if one_row else value for name, value in data.items()})


def from_cudf(value: Any) -> Any:
    """cuDF's frames and series as those of pandas, so that their indexes can be compared."""
    if isinstance(value, Frequency):
        return Frequency(from_cudf(value.counts))
    return value.to_pandas() if is_cudf(value) else value


def is_text(values: Column) -> bool:
    """Or a mixture of types, but not a categorical."""
    return not isinstance(values.dtype, pd.CategoricalDtype | pd.PeriodDtype) and values.dtype.kind in "OUT"


def as_column(series: pd.Series, name: str) -> Column:
    """Numbers and booleans as an array, unless they have nulls and floats would change them."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return series.to_numpy()
    if dtype == np.dtype(object):
        kind = pd.api.types.infer_dtype(series)
        if kind in ("floating", "mixed-integer-float", "decimal", "empty"):
            return np.asarray(read_numbers(series.to_numpy(), f"data[{name!r}]"))
        if kind in ("period", "timedelta"):
            return series.infer_objects()
        if kind == "mixed" and all(isinstance(value, pd.offsets.BaseOffset) for value in series.dropna()):
            periods = series.map(lambda span: span.n, na_action="ignore")
            return periods.to_numpy(float, na_value=np.nan)
        if kind in ("date", "datetime"):
            return pd.to_datetime(series, utc=kind == "datetime")
        if kind in ("integer", "boolean"):
            series = series.convert_dtypes()
    elif isinstance(dtype, pd.ArrowDtype) and dtype.kind in "Mm":
        return series if getattr(dtype.pyarrow_dtype, "tz", None) else series.astype(dtype.numpy_dtype)
    if series.dtype.kind == "b":
        return series.astype("boolean") if series.hasnans else series.to_numpy(bool)
    if series.dtype.kind in "iu" and not _exact_in_float(series):
        return series
    if pd.api.types.is_numeric_dtype(series.dtype):
        narrow = series.dtype.kind == "f" and getattr(series.dtype, "itemsize", 8) == 4
        return series.to_numpy(np.float32 if narrow else float, na_value=np.nan)
    return series


def _exact_in_float(values: Any) -> bool:
    if values.dtype.kind not in "iu":
        return False
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    return bool(pd.isna(low) or (int(low) >= -(2**53) and int(high) <= 2**53))


def as_numbers(values: Column) -> np.ndarray | None:
    """A column as a regressor, or None if it is a factor. Dates (since 1970) and durations are in days."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values.dtype, pd.PeriodDtype):
        return as_numbers(values.dt.start_time)
    if values.dtype.kind == "M":
        return as_numbers(values - pd.Timestamp(0, tz=values.dt.tz and "UTC").as_unit("s"))
    if values.dtype.kind == "m":
        return (values / pd.Timedelta(days=1).as_unit("s")).to_numpy(float, na_value=np.nan)
    return values.to_numpy(float, na_value=np.nan) if values.dtype.kind in "iub" else None
