"""Numbers held on the host in any container, read as NumPy arrays without copying them whole."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np


@dataclasses.dataclass(frozen=True)
class LazyMatrix:
    """A `(..., rows, columns)` matrix that is converted a slice of rows at a time."""

    read: Callable[[Any], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    column_dtypes: tuple[np.dtype, ...] = ()
    sources: tuple[np.ndarray, ...] = ()
    """The columns, if it is made of separate ones."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        """`[..., rows, :]` reads rows, and `[..., None, :, :]` adds a batch axis."""
        if index[1] is not None:
            return self.read(index[1])
        shape = (*self.shape[:-2], 1, *self.shape[-2:])
        return replace(self, read=lambda rows: self.read(rows)[..., None, :, :], shape=shape)

    def narrowed_to(self, span: slice) -> "LazyMatrix":
        """Some of its `sources`."""
        some = from_columns(self.sources[span])
        return replace(some, shape=(*self.shape[:-1], some.shape[-1]))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read(slice(None)), dtype)


def whole(array: Any) -> Any:
    """`array` itself, or all of a `LazyMatrix`."""
    return np.asarray(array) if isinstance(array, LazyMatrix) else array


def column_labels(value: Any) -> tuple[Any, ...] | None:
    """The column labels of a pandas, polars or pyarrow table; None for anything else."""
    kind = type(value)
    if kind is np.ndarray:
        return None
    if hasattr(kind, "collect") and hasattr(kind, "columns"):
        raise TypeError(f"A {kind.__name__} has no rows yet. Call .collect() on it first.")
    if hasattr(kind, "column_names"):
        return tuple(value.column_names)
    return tuple(value.columns) if hasattr(kind, "columns") else None


def series_name(value: Any) -> tuple[Any] | None:
    """The name of a pandas, polars, cuDF or Dask series, as the label of its one column."""
    name = getattr(value, "name", None) if hasattr(type(value), "to_frame") else None
    return None if name is None or name == "" else (name,)


def read_numbers(value: Any, name: str, labels: Sequence[Any] | None = None) -> np.ndarray | LazyMatrix:
    """`value` as real numbers, with NaN for nulls. `labels` picks and orders the columns of a table."""
    if type(value) is np.ndarray:
        return _real(value, name)
    if isinstance(value, LazyMatrix):
        return value
    if column_labels(value) is not None:
        return _read_table(value, name, labels)
    if isinstance(value, np.ma.MaskedArray):
        return _read_masked(value, name)
    if hasattr(value, "toarray") and hasattr(value, "nnz"):
        raise TypeError(f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray().")
    if str(getattr(value, "dtype", "")) == "category":
        raise TypeError(f"{name} is categorical. Convert it to numbers or to dummy columns.")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error} Give every row one length.") from None
    return _real(array, name)


def _real(array: np.ndarray, name: str) -> np.ndarray:
    kind = array.dtype.kind
    if kind in "fiub":
        return array
    if kind == "V" and array.dtype.names is None and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)  # bfloat16 and its kin, which NumPy takes from ml_dtypes
    if kind == "c":
        refuse_complex(name)
    if kind == "O":
        return np.array([_real_object(item, name) for item in array.flat], float).reshape(array.shape)
    found, remedy = {
        "M": ("dates", "Convert them to a number of days or seconds."),
        "m": ("durations", "Convert them to a number of days or seconds."),
        "V": ("records", "Stack the fields as columns."),
    }.get(kind, ("text", "Convert it to numbers or to dummy columns."))
    raise TypeError(f"{name} holds {found} ({array.dtype}), but must hold real numbers. {remedy}")


def refuse_complex(name: str) -> NoReturn:
    remedy = {
        "y": "With a real X, fit y.real and y.imag as two outcomes.",
        "b": "With a real a, solve for b.real and b.imag, which give the two parts of x.",
        "X": "Fit the real problem with the design [[X.real, -X.imag], [X.imag, X.real]] and the outcome "
        "[y.real, y.imag], and intercept=False.",
        "a": "Solve [[a.real, -a.imag], [a.imag, a.real]] @ [x.real, x.imag] = [b.real, b.imag].",
    }.get(name, "Convert it first.")
    raise TypeError(f"{name} holds complex numbers, but must hold real numbers. {remedy}")


def is_null(item: Any) -> bool:
    return item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _real_object(item: Any, name: str) -> float:
    if is_null(item):
        return np.nan
    if isinstance(item, numbers.Number | np.bool) and not isinstance(item, complex | np.complexfloating):
        return float(item)  # type: ignore[arg-type]
    raise TypeError(
        f"{name} holds {item!r:.60} ({type(item).__name__}), but must hold real numbers. "
        "Convert it to numbers or to dummy columns."
    )


def _read_masked(array: np.ma.MaskedArray, name: str) -> np.ndarray | LazyMatrix:
    mask = np.ma.getmask(array)
    if not isinstance(mask, np.ndarray) or not mask.any():
        return _real(np.asarray(array.data), name)
    data = np.where(mask, np.nan, array.data) if array.dtype == object else np.asarray(array.data)
    data = _real(data, name)
    if data.ndim < 2:
        return np.where(mask, np.nan, data)

    def read(rows: Any) -> np.ndarray:
        return np.where(mask[..., rows, :], np.nan, data[..., rows, :])

    return LazyMatrix(read, data.shape, np.result_type(data.dtype, np.nan))


def chosen_labels(table: Any, name: str, wanted: Sequence[Any] | None) -> tuple[Any, ...]:
    labels = column_labels(table) or ()
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"{name} has two columns called {repeated!r}. Rename or remove one.")
    if wanted is not None and (absent := [label for label in wanted if label not in labels]):
        raise ValueError(
            f"{name} lacks the columns {absent} that the model was fitted on. Add or rename them."
        )
    return labels if wanted is None else tuple(wanted)


def _read_table(table: Any, name: str, wanted: Sequence[Any] | None) -> np.ndarray | LazyMatrix:
    labels, wanted = column_labels(table), chosen_labels(table, name, wanted)
    columns = [np.asarray(read_numbers(table[label], f"{name}[{label!r}]")) for label in wanted]
    if not columns:
        return np.empty((len(table), 0))
    if wanted == labels and hasattr(table, "iloc") and all(t is columns[0].dtype for t in table.dtypes):
        owner = columns[0].base
        if owner is not None and all(column.base is owner for column in columns):
            return np.asarray(table)  # one pandas block, so this is a view
    return from_columns(columns)


def from_columns(columns: Sequence[np.ndarray]) -> LazyMatrix:
    """The matrix of these columns, which stay where they are."""
    dtypes = tuple(column.dtype for column in columns)
    dtype = np.result_type(*set(dtypes))

    def read(rows: Any) -> np.ndarray:
        return np.array([column[rows] for column in columns], dtype).T

    return LazyMatrix(read, (len(columns[0]), len(columns)), dtype, dtypes, tuple(columns))
