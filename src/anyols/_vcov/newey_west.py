"""Errors correlated over time (Newey and West 1987)."""

from collections.abc import Callable
from typing import Any

from anyols._array import Array, compiled, flag, take_last
from anyols._backends import backend_of
from anyols._inputs import Codes, Encoded, Times, on_device
from anyols._kernels import BartlettSum
from anyols._rows import DenseRows, IndexedRows, Rows, sort_by
from anyols._status import Status
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.labels import label_status, outside_range, rows_by_label
from anyols._vcov.lags import check_lags, most_lags, window_span, with_halo
from anyols._vcov.periods import periods, read_times, refuse_offset_units
from anyols._vcov.scores import Scores

_MOST_REPEATED_ROWS = 10**8  # each repeat has an entry in an index


class NeweyWest(Covariance):
    """Errors that may be heteroskedastic and correlated with those of nearby times.

    Parameters
    ----------
    lags : int, optional
        The last lag with any weight. By default floor(4·(T/100)^(2/9)), for the T rows of the longest series.
    time : labels, shape (n,), optional
        Whole numbers, dates or `Codes`. Gaps count: a period is the largest step that divides them all, or
        a month for monthly dates. A stamp off the grid of the others is an error. By default
        the rows in use are consecutive.
    unit : labels, shape (n,), optional
        Panel units. Lags stay within a unit.

    Examples
    --------
    >>> anyols.ols([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 3, 7], cov=anyols.NeweyWest(1)).stderr.round(3)
    array([0.474, 0.165])
    """

    def __init__(self, lags: int | None = None, time: Any = None, unit: Any = None) -> None:
        self.lags, self.time, self.unit = check_lags(lags), time, unit

    def columns(self) -> dict[str, Any]:
        given = {"time": self.time, "unit": self.unit}
        return {name: labels for name, labels in given.items() if labels is not None}

    def unit_columns(self) -> dict[str, Any]:
        return {} if self.unit is None else {"unit": self.unit}  # times alone are those of one series

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return NeweyWest(self.lags, find(self.time), find(self.unit))

    def bind(self, rows: DenseRows) -> tuple[DenseRows, Labels]:
        rows, labels = super().bind(rows.gathered("NeweyWest"))
        if self.time is not None and self.unit is not None:
            refuse_offset_units(rows.ops, labels["time"], labels["unit"], most_lags(self.lags, rows.length))
        return rows, labels

    def place(self, rows: DenseRows, encoded: Encoded, name: str) -> Any:
        if name == "time" and isinstance(self.time, Codes):  # they are periods, however many are unused
            ids = encoded.ids
            ids = ids if encoded.levels is None else take_last(backend_of(ids), encoded.levels, ids)
            return Times(on_device(rows, ids, name), None)
        codes = super().place(rows, encoded, name)
        return read_times(rows, codes, encoded.levels) if name == "time" else codes

    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> Vcov:
        rows, time, unit = rows.gathered("NeweyWest"), labels.get("time"), labels.get("unit")
        if time is not None:
            time = periods(rows, time, most_lags(self.lags, rows.length) + 1)
        if rows.stored.frequency:
            rows, time, unit = _repeated(rows, time, unit)
        return _newey_west(rows, scores, time, unit, lags=self.lags, name=self.name)

    @property
    def name(self) -> str:
        return "Newey-West" + (" within units" if self.unit is not None else "")

    def __repr__(self) -> str:
        return f"<anyols.NeweyWest: lags={self.lags}>"


@compiled
def _newey_west(
    rows: Rows, scores: Scores, time: Array | None, unit: Codes | None, *, lags: int | None, name: str
) -> Vcov:
    ops, xp, n = rows.ops, rows.ops.xp, rows.length
    integer, used = ops.widest("int", rows.stored.X), rows.used()
    absent = None if used is None else ops.cast(~used, integer)
    keys = [key for key in (absent, None if unit is None else unit.ids, time) if key is not None]
    order = sort_by(ops, *keys) if keys else ops.cast(ops.arange(n, rows.stored.X), integer)

    def steps(key: Array) -> Array:
        ordered = take_last(ops, key, order)
        return ordered[..., 1:] - ordered[..., :-1]

    longest = scores.solution.nobs if unit is None else xp.max(rows_by_label(rows, unit), axis=-1)
    length = ops.cast(longest, integer)
    span, apart = window_span(ops, lags, length, n), most_lags(lags, n) + 1
    gaps = xp.ones_like(order[..., 1:]) if time is None else steps(time)
    if unit is not None:
        gaps = xp.where(steps(unit.ids) != 0, apart, gaps)
    if absent is not None:
        gaps = xp.where(take_last(ops, absent, order)[..., 1:] == 1, apart, gaps)
    status = flag(ops, xp.any(gaps == 0, axis=-1, keepdims=True), Status.BAD_LABELS)
    outside = outside_range(ops, [] if unit is None else [unit])
    status = status | label_status(ops, xp.zeros_like(length), outside)

    if time is not None:
        lonely = (length > 1) & (span > 1) & ~xp.any(gaps < span, axis=-1, keepdims=True)
        status = status | flag(ops, lonely, Status.NO_NEIGHBOURS)

    halo = min(apart, n)
    gaps = with_halo(ops, xp.where(gaps > apart, apart, gaps), halo + 1, apart)[..., :-1]
    index = with_halo(ops, order, halo, -1)[(*[None] * (len(rows.batch) + 1 - order.ndim), ...)]
    meat = IndexedRows(rows, index).reduce(BartlettSum(scores.linear_map(), gaps, span, halo))
    return Vcov(name, meat=meat, lags=span - 1, status=status)


def _repeated(rows: Rows, time: Array | None, unit: Codes | None) -> tuple[Rows, Array | None, Codes | None]:
    """Each row as often as its count, since repeats are neighbours in the series."""
    ops, xp = rows.ops, rows.ops.xp
    counts: Array = rows.stored.weights
    if ops.is_traced(counts) or counts.ndim > 1 or rows.batch != rows.stored.batch:
        raise ValueError(
            "NeweyWest does not support Frequency counts that are traced, batched or grouped. Repeat "
            "the rows."
        )
    with ops.eagerly():
        counts = ops.cast(counts, rows.dtype)
        counts = xp.where((counts > 0) & xp.isfinite(counts), counts, 0.0)
        counts = ops.cast(counts, ops.widest("int", rows.stored.X))
        ends = xp.cumulative_sum(counts)
        if float(xp.sum(ops.cast(counts, rows.dtype))) > _MOST_REPEATED_ROWS:
            raise ValueError(
                f"NeweyWest supports Frequency counts that sum to {_MOST_REPEATED_ROWS:,} at most. Use HC0."
            )
        repeats = ops.cast(ops.arange(max(1, int(ends[-1])), ends), ends.dtype)
        index = xp.searchsorted(ends, repeats, side="right")
        del repeats
        index = xp.where(index < rows.length, index, 0)
    single = IndexedRows.of(rows.changed(weights=None, frequency=False), index)
    time = None if time is None else take_last(ops, time, index)
    return single, time, None if unit is None else Codes(xp.take(unit.ids, index), unit.count)
