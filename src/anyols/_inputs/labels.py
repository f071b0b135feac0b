"""Labels of any kind as small integers on the device of the data."""

import contextlib
import dataclasses
import datetime
import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array, Backend, pytree, static
from anyols._backends import backend_of, is_cudf, is_device_array
from anyols._inputs.arrays import check_same_place
from anyols._inputs.host import column_labels, is_null
from anyols._inputs.options import check_count
from anyols._inputs.times import Times
from anyols._rows import DenseRows, IndexedRows, renumber

_MOST_UNUSED_CODES = 10**6
"""Tables have an entry for every code. With this many more codes than rows, they are still small."""


@pytree
class Codes:
    """Labels that are already numbered, which is how traced labels pass through `jax.jit`.

    Parameters
    ----------
    ids : integer array, shape (n,)
        Values from 0 to `count - 1`.
    count : int
        The number of labels. It fixes shapes, and need not all occur. For `by` and `absorb`, and under
        `jax.jit`, it may exceed the number of rows by a million at most.

    Examples
    --------
    >>> cov = anyols.Cluster(anyols.Codes([0, 0, 1, 1, 2], 3))
    >>> float(anyols.ols([1, 2, 3, 4, 5], [1, 3, 2, 5, 3], cov=cov).df_inference)
    2.0
    """

    ids: Any
    count: int = static()

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", check_count("count", self.count, least=1))
        backend_of(self.ids)  # loads the backend, which makes this class a pytree


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Labels numbered in sorted order, in their own library."""

    ids: Array
    count: int
    levels: Array | None = None
    """The distinct labels; None if they were given as `Codes`."""
    missing: Array | None = None
    """Which rows have no label, and zero for an id."""


@dataclasses.dataclass(frozen=True, eq=False)
class Levels:
    """Distinct labels in order, on the host. They compare by value, as constants of a program."""

    values: np.ndarray
    on_device: bool

    @classmethod
    def of(cls, encoded: Encoded) -> "Levels":
        levels = encoded.levels
        values = np.arange(encoded.count) if levels is None else backend_of(levels).to_host(levels).copy()
        values.flags.writeable = False
        return cls(values, is_device_array(encoded.ids))

    def __hash__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Levels) and np.array_equal(self.values, other.values))

    def find(self, labels: np.ndarray) -> np.ndarray:
        """The position of each of `labels`, or -1."""
        known = self.values
        if {known.dtype.kind, labels.dtype.kind} in ({"M"}, {"M", "O"}):  # dates, in any unit or as objects
            known, labels = known.astype("M8[ns]"), labels.astype("M8[ns]")
        if known.dtype.kind == labels.dtype.kind != "O" and (known[1:] > known[:-1]).all() and len(known):
            places = np.minimum(np.searchsorted(known, labels), len(known) - 1)
            return np.where(known[places] == labels, places, -1)
        positions = {label: i for i, label in enumerate(known.tolist())}
        return np.array([positions.get(label, -1) for label in labels.tolist()], np.int64)


def look_up(ops: Backend, table: Array, ids: Array) -> Array:
    """`table[ids]`, for `ids` of any shape. The array API takes only a vector of them."""
    entries = ops.xp.take(table, ops.xp.reshape(ids, (math.prod(ids.shape),)), axis=0)
    return ops.xp.reshape(entries, (*ids.shape, *table.shape[1:]))


def regroup(labels: dict[str, Any], rows: IndexedRows) -> dict[str, Any]:
    return {name: _regroup(rows.ops, own, rows.index) for name, own in labels.items()}


def _regroup(ops: Backend, labels: Codes | Times, index: Array) -> Codes | Times:
    """The labels of the rows at `index`. `Codes` are renumbered in each group, to keep them few."""
    ids, length = look_up(ops, labels.ids, ops.xp.where(index < 0, 0, index)), index.shape[-1]
    if isinstance(labels, Codes) and labels.count > length:
        return Codes(renumber(ops, ids), length)
    return replace(labels, ids=ids)


def encode(labels: Any, name: str, n: int, most_codes: int = 0, compact: bool = False) -> Encoded:
    """`Codes` keep their numbers, unless they far outnumber both the rows and `most_codes`.

    Then they are refused; or numbered again if `compact`, for results that have no entry for each code.
    """
    if isinstance(labels, Codes):
        ids = _checked_codes(labels, name, n)
        if labels.count <= max(most_codes, n + _MOST_UNUSED_CODES):
            return Encoded(ids, labels.count)
        if compact and not backend_of(ids).is_traced(ids):
            return encode(ids, name, n)
        raise ValueError(
            f"The Codes of {name} have count={labels.count:,} for {n:,} rows, and the limit is "
            f"{_MOST_UNUSED_CODES:,} more than the rows. Pass the labels without Codes, or number them "
            "from 0 with np.unique(ids, return_inverse=True)."
        )
    if isinstance(labels, str) or labels is None or column_labels(labels) is not None:
        found = "a table" if column_labels(labels) is not None else repr(labels)
        raise TypeError(f"{name} is {found}, but must be one label for each row. Pass a single column.")
    backend_of(labels)  # which refuses what is lazy
    if is_cudf(labels):
        labels = _from_cudf(labels)
    if hasattr(labels, "factorize") and labels.dtype.kind in "OT":
        with contextlib.suppress(TypeError):  # the general route says what is wrong
            return _encode_by_pandas(labels, name, n)
    values = labels if is_device_array(labels) else host_labels(labels)
    _check_shape(values, name, n)
    ops = backend_of(values)
    if ops.is_traced(values):
        raise TypeError(f"{name} is traced, so its labels cannot be counted. Pass anyols.Codes(ids, count).")
    if not is_device_array(values) and values.dtype.kind in "OUST":
        return _encode_objects(values.tolist(), name, _declared_order(labels))
    with ops.eagerly():
        xp, missing = ops.xp, None if ops.xp.isdtype(values.dtype, "integral") else values != values
        missing = missing if missing is not None and ops.may_hold(missing) else None
        if ops.shards(values, -1):
            levels, ids = ops.number_sharded(values)
            return Encoded(ids, len(levels), levels, missing)
        if missing is None:
            levels, ids = ops.segments.unique_inverse(values)
            return Encoded(ids, levels.shape[0], levels)
        levels, _ = ops.segments.unique_inverse(values[~missing])
        if levels.shape[0] == 0:
            return Encoded(ops.cast(~missing, xp.int32), 1, levels, missing)
        ids = xp.where(missing, 0, xp.searchsorted(levels, values))
        return Encoded(ids, levels.shape[0], levels, missing)


def _from_cudf(labels: Any) -> Any:
    """Complete integers stay on the device. Anything else goes to pandas."""
    integers = labels.dtype.kind in "iu"
    if integers and not labels.hasnans:
        return labels.to_cupy()
    values = labels.to_pandas()
    # Beside nulls, integers come as floats, which would merge large ones.
    return labels.to_pandas(nullable=True) if integers and (values.abs() >= 2**53).any() else values


def _encode_by_pandas(labels: Any, name: str, n: int) -> Encoded:
    """pandas finds the distinct labels far faster, and leaves only those to be sorted."""
    _check_shape(labels, name, n)
    codes, distinct = labels.factorize()
    few = _encode_objects([*distinct, None], name, _declared_order(labels))
    missing = few.missing[codes]  # type: ignore[index]
    return Encoded(few.ids[codes], few.count, few.levels, missing if missing.any() else None)


def label_sets(labels: Any, name: str) -> dict[str, Any]:
    """One set of labels or several, by the names that messages use."""
    if isinstance(labels, dict):
        return {f"{name}[{key!r}]": column for key, column in labels.items()}
    if (columns := column_labels(labels)) is not None:
        return {f"{name}[{key!r}]": labels[key] for key in columns}
    if isinstance(labels, tuple | list) and all(map(_is_column, labels)):
        return {f"{name}[{i}]" if len(labels) > 1 else name: column for i, column in enumerate(labels)}
    return {name: labels}


def _is_column(item: Any) -> bool:
    sized = hasattr(item, "__len__") and hasattr(item, "__array__") and not isinstance(item, np.generic)
    return isinstance(item, list | range | Codes) or bool(getattr(item, "ndim", sized))


def _check_shape(values: Array, name: str, n: int) -> None:
    if tuple(values.shape) != (n,):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but X has {n} rows. Pass one label for each."
        )


def host_labels(labels: Any) -> np.ndarray:
    """An array that keeps labels apart: NumPy would round integers beside a null, or make text of NaN."""
    if isinstance(labels, list | tuple):
        return np.fromiter(labels, object, len(labels))
    if isinstance(labels, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(labels), np.array(None), labels.data.astype(object))
    array, declared = np.asarray(labels), getattr(labels, "dtype", getattr(labels, "type", ""))
    rounded = array.dtype.kind == "f" and not re.search("float|double", str(declared).lower())
    zoned = array.dtype.kind == "M" and getattr(declared, "time_zone", getattr(declared, "tz", None))
    if rounded or zoned:
        return host_labels(labels.to_pylist() if hasattr(labels, "to_pylist") else list(labels))
    return array


def _declared_order(labels: Any) -> dict[Any, int] | None:
    """The place of each category of an ordered pandas categorical or a polars Enum."""
    dtype: Any = getattr(labels, "dtype", None)
    if getattr(dtype, "ordered", type(dtype).__name__ == "Enum"):
        return {category: place for place, category in enumerate(dtype.categories)}
    return None


def _encode_objects(items: list[Any], name: str, order: dict[Any, int] | None) -> Encoded:
    try:
        distinct = dict.fromkeys(items, -1)
        if any(type(item) is datetime.datetime and item.tzinfo for item in distinct):
            items = list(map(_unfolded, items))
            distinct = dict.fromkeys(items, -1)
        known = (item for item in distinct if not (is_null(item) or item != item))
        levels = sorted(known, key=None if order is None else order.__getitem__)
    except TypeError as error:
        raise TypeError(
            f"{name} has labels that cannot be sorted ({error}). Give them all one type."
        ) from None
    distinct.update(zip(levels, range(len(levels)), strict=True))
    ids = np.fromiter(map(distinct.__getitem__, items), np.intp, len(items))
    missing = ids < 0 if len(levels) < len(distinct) else None
    plain = all(type(level) in (int, bool) and abs(level) < 2**63 for level in levels)
    plain = plain or all(type(level) is float for level in levels)
    array = np.array(levels) if plain else np.fromiter(levels, object, len(levels))
    return Encoded(np.maximum(ids, 0), max(1, len(levels)), array, missing)


def _unfolded(item: Any) -> Any:
    """When summer time ends, Python tells the repeated hour from the first only by a fixed offset."""
    repeated = getattr(item, "fold", 0) and item.tzinfo
    return item.replace(tzinfo=datetime.timezone(item.utcoffset()), fold=0) if repeated else item


def _checked_codes(codes: Codes, name: str, n: int) -> Array:
    ids = _from_cudf(codes.ids) if is_cudf(codes.ids) else codes.ids
    ids = ids if is_device_array(ids) else np.asarray(ids)
    ops = backend_of(ids)
    _check_shape(ids, name, n)
    if n and not ops.xp.isdtype(ids.dtype, "integral"):
        raise TypeError(
            f"The Codes of {name} have type {ids.dtype}. Pass integers, or the labels without Codes."
        )
    if n and not ops.is_traced(ids):
        with ops.eagerly():
            low, high = int(ops.xp.min(ids)), int(ops.xp.max(ids))
        if low < 0 or high >= codes.count:
            raise ValueError(
                f"The Codes of {name} run from {low} to {high}, but count={codes.count}. "
                "Number them from 0 to count - 1."
            )
    return ids


def on_device(rows: DenseRows, integers: Array, name: str) -> Array:
    ops, like = rows.ops, rows.X
    with ops.eagerly():
        if is_device_array(integers):
            check_same_place(like, integers, name)
            return rows.beside(ops.cast(integers, ops.widest("int", like)))
        return rows.beside(ops.asarray(integers, like, ops.widest("int", like)))


def without_unlabelled(rows: DenseRows, missing: Array | None, name: str) -> DenseRows:
    """Drop the rows that lack a label, or refuse them unless their weight is zero."""
    if missing is None:
        return rows
    ops, xp = rows.ops, rows.ops.xp
    with ops.eagerly():
        missing = on_device(rows, missing, name) == 1
        if rows.drop_missing or (rows.weights is not None and ops.is_traced(rows.weights)):
            given = ops.full(missing.shape, 1, missing, rows.dtype) if rows.weights is None else rows.weights
            weights = ops.cast(given, rows.dtype)
            return replace(rows, weights=xp.where(missing & (weights > 0), np.nan, weights))
        if rows.weights is not None:
            in_use = missing & ops.cast(rows.weights, xp.bool)
            missing = xp.any(xp.reshape(in_use, (-1, missing.shape[0])), axis=0)
        if ops.may_hold(missing):
            row = int(xp.argmax(ops.cast(missing, xp.int8)))
            raise ValueError(f'{name} has a missing label at row {row}. Fill it, or pass missing="drop".')
    return rows
