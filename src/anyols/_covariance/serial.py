"""Errors correlated over time (Newey and West 1987; Driscoll and Kraay 1998)."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from anyols._backends import Array, Backend, Frame, backend_of, compiled
from anyols._covariance.bartlett import bartlett
from anyols._covariance.cluster import label_status, outside_range, row_counts, score_sums
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._covariance.periods import periods, read_times, refuse_offset_units
from anyols._covariance.scores import frame_of, score_values, standardise
from anyols._inputs.labels import Codes, Encoded, on_device
from anyols._inputs.options import check_count
from anyols._inputs.times import Times
from anyols._masks import flag
from anyols._rows import ArrayRows, Block, sort_by, take_last
from anyols._solver import Solution
from anyols._status import Status

_MOST_LAGS = 10**6
_MOST_REPEATED_ROWS = 10**8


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
        self.lags, self.time, self.unit = _check_lags(lags), time, unit

    def columns(self) -> dict[str, Any]:
        return {
            name: labels for name, labels in (("time", self.time), ("unit", self.unit)) if labels is not None
        }

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return NeweyWest(self.lags, find(self.time), find(self.unit))

    def bind(self, rows: ArrayRows) -> tuple[ArrayRows, Labels]:
        rows, labels = super().bind(rows.gathered("NeweyWest"))
        if self.time is not None and self.unit is not None:
            refuse_offset_units(rows.ops, labels["time"], labels["unit"], _most_lags(self.lags, rows.length))
        return rows, labels

    def place(self, rows: ArrayRows, encoded: Encoded, name: str) -> Any:
        if name == "time" and isinstance(self.time, Codes):  # they are periods, however many are unused
            ids = encoded.ids
            ids = ids if encoded.levels is None else take_last(backend_of(ids), encoded.levels, ids)
            return Times(on_device(rows, ids, name), None)
        codes = super().place(rows, encoded, name)
        return read_times(rows, codes, encoded.levels) if name == "time" else codes

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        rows, time, unit = rows.gathered("NeweyWest"), labels.get("time"), labels.get("unit")
        if time is not None:
            time = periods(rows, time, _most_lags(self.lags, rows.length) + 1)
        if rows.frequency:
            rows, time, unit = _repeated(rows, time, unit)
        return _newey_west(rows, solution, time, unit, lags=self.lags)

    def describe(self) -> str:
        return "Newey-West" + (" within units" if self.unit is not None else "")

    def __repr__(self) -> str:
        return f"<anyols.NeweyWest: lags={self.lags}>"


class DriscollKraay(Covariance):
    """Errors that may be correlated across units in a period, and with those of nearby periods.

    Parameters
    ----------
    time : labels, shape (n,)
        The period of each row. The periods in use, in sorted order, are taken as consecutive.
    lags : int, optional
        The last lag with any weight. By default floor(4·(T/100)^(2/9)), for T periods.

    Examples
    --------
    >>> cov = anyols.DriscollKraay([2020, 2021, 2022] * 2, lags=1)
    >>> float(anyols.ols([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 3, 7], cov=cov).df_inference)
    2.0
    """

    def __init__(self, time: Any, lags: int | None = None) -> None:
        self.time, self.lags = time, _check_lags(lags)

    def columns(self) -> dict[str, Any]:
        return {"time": self.time}

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return DriscollKraay(find(self.time), self.lags)

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        return _driscoll_kraay(rows, solution, labels["time"], lags=self.lags)

    def describe(self) -> str:
        return "Driscoll-Kraay"

    def __repr__(self) -> str:
        return f"<anyols.DriscollKraay: lags={self.lags}>"


def _check_lags(lags: Any) -> int | None:
    if lags is not None and check_count("lags", lags) > _MOST_LAGS:
        raise ValueError(f"lags={lags} is over the limit of {_MOST_LAGS:,}. Use fewer, or a longer period.")
    return None if lags is None else int(lags)


def _most_lags(lags: int | None, length: int) -> int:
    return math.floor(4 * (length / 100) ** (2 / 9)) if lags is None else lags


def _span(ops: Backend, lags: int | None, length: Array, most: int) -> Array:
    """One more than the lags, for series of `length` periods, which is at most `most`."""
    xp = ops.xp
    if lags is not None:
        return xp.full_like(length, lags + 1)
    # Comparing whole numbers gives the same lags in any precision.
    steps = [math.ceil(100 * (count / 4) ** 4.5) for count in range(_most_lags(None, most) + 1)]
    return ops.cast(xp.count_nonzero(length[..., None] >= ops.asarray(steps, length), axis=-1), length.dtype)


def _padded(ops: Backend, values: Array, halo: int, fill: float) -> Array:
    margin = ops.full((*values.shape[:-1], halo), fill, values)
    return ops.xp.concat([margin, values, margin], axis=-1)


@compiled
def _newey_west(
    rows: ArrayRows, solution: Solution, time: Array | None, unit: Codes | None, *, lags: int | None
) -> Errors:
    ops, xp, n = rows.ops, rows.ops.xp, rows.length
    integer, used = ops.widest("int", rows.X), rows.used()
    absent = None if used is None else ops.cast(~used, integer)
    keys = [key for key in (absent, None if unit is None else unit.ids, time) if key is not None]
    order = sort_by(ops, *keys) if keys else ops.cast(ops.arange(n, rows.X), integer)

    def steps(key: Array) -> Array:
        ordered = take_last(ops, key, order)
        return ordered[..., 1:] - ordered[..., :-1]

    length = ops.cast(solution.nobs, integer) if unit is None else _longest_series(rows, unit)
    span, apart = _span(ops, lags, length, n), _most_lags(lags, n) + 1
    gaps = xp.ones_like(order[..., 1:]) if time is None else steps(time)
    if unit is not None:
        gaps = xp.where(steps(unit.ids) != 0, apart, gaps)
    if absent is not None:
        gaps = xp.where(take_last(ops, absent, order)[..., 1:] == 1, apart, gaps)
    status = flag(ops, xp.any(gaps == 0, axis=-1, keepdims=True), Status.BAD_LABELS)
    status = status | label_status(
        ops, xp.zeros_like(length), outside_range(ops, [] if unit is None else [unit])
    )

    if time is not None:
        lonely = (length > 1) & (span > 1) & ~xp.any(gaps < span, axis=-1, keepdims=True)
        status = status | flag(ops, lonely, Status.NO_NEIGHBOURS)

    halo = min(apart, n)
    gaps = _padded(ops, xp.where(gaps > apart, apart, gaps), halo + 1, apart)[..., :-1]
    ordered = rows.take(_padded(ops, order, halo, -1)[(*[None] * (len(rows.batch) + 1 - order.ndim), ...)])
    meat = ordered.sweep(
        _smoothed, frame_of(ops, solution), gaps, span, halo, halo=halo, outputs=2 * score_values(solution)
    )
    return Errors(meat=meat, lags=span - 1, status=status)


def _longest_series(rows: ArrayRows, unit: Codes) -> Array:
    ops = rows.ops
    return ops.cast(ops.xp.max(row_counts(rows, unit), axis=-1), ops.widest("int", rows.X))


def _smoothed(ops: Backend, block: Block, frame: Frame, gaps: Array, span: Array, halo: int) -> Array:
    scores = standardise(ops, block, frame).scores
    return bartlett(ops, scores, ops.slice_rows(gaps, block.start, scores.shape[-1], -1), span, halo)


def _repeated(
    rows: ArrayRows, time: Array | None, unit: Codes | None
) -> tuple[ArrayRows, Array | None, Codes | None]:
    """Each row as often as its count, since repeats are neighbours in the series."""
    ops, xp = rows.ops, rows.ops.xp
    counts: Array = rows.weights
    if ops.is_traced(counts) or counts.ndim > 1 or rows.index is not None:
        raise ValueError(
            "NeweyWest does not support Frequency counts that are traced, batched or grouped. Repeat "
            "the rows."
        )
    with ops.eagerly():
        counts = ops.cast(counts, rows.dtype)
        counts = ops.cast(
            xp.where((counts > 0) & xp.isfinite(counts), counts, 0.0), ops.widest("int", rows.X)
        )
        ends = xp.cumulative_sum(counts)
        if float(xp.sum(ops.cast(counts, rows.dtype))) > _MOST_REPEATED_ROWS:
            raise ValueError(
                f"NeweyWest supports Frequency counts that sum to {_MOST_REPEATED_ROWS:,} at most. Use HC0."
            )
        index = xp.searchsorted(
            ends, ops.cast(ops.arange(max(1, int(ends[-1])), ends), ends.dtype), side="right"
        )
        index = xp.where(index < rows.length, index, 0)
    single = dataclasses.replace(rows, weights=None, frequency=False).take(
        index[(*[None] * len(rows.batch), ...)]
    )
    time = None if time is None else take_last(ops, time, index)
    return single, time, None if unit is None else Codes(xp.take(unit.ids, index), unit.count)


@compiled
def _driscoll_kraay(rows: ArrayRows, solution: Solution, time: Codes, *, lags: int | None) -> Errors:
    ops, xp = rows.ops, rows.ops.xp
    table = score_sums(rows, solution, time)
    integer, present = ops.widest("int", rows.X), table[..., :1, -1, :] > 0
    count = ops.cast(xp.count_nonzero(present, axis=-1), integer)
    span, apart = _span(ops, lags, count, time.count), _most_lags(lags, time.count) + 1
    halo = min(apart, time.count)
    gaps = _padded(ops, ops.full((time.count - 1,), 1, count), halo + 1, apart)[..., :-1]
    order = _padded(ops, ops.stable_order(ops.cast(~present, integer)), halo, -1)[..., None, :]

    def step(start: Any, size: int) -> Array:
        at, own_gaps = (ops.slice_rows(vector, start, size + 2 * halo, -1) for vector in (order, gaps))
        sums = take_last(ops, table, xp.where(at < 0, 0, at))[..., :-1, :]
        return bartlett(ops, xp.where(at < 0, 0.0, sums), own_gaps, span, halo)

    period_bytes = 24 * score_values(solution)
    size = max(2 * halo, ops.block_bytes(time.count * period_bytes, table) // period_bytes)
    meat = ops.reduce_blocks(step, None, time.count, size)
    df = ops.cast(count, rows.dtype) - 1
    return Errors(
        meat=meat, df=df, lags=span - 1, status=label_status(ops, count, outside_range(ops, [time]))
    )
