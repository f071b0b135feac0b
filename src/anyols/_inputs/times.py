"""Times as whole numbers of periods."""

import datetime

import numpy as np

from anyols._backends import Array, backend_of
from anyols._inputs.labels import Encoded


def periods(time: Encoded, reach: int, in_use: np.ndarray | None) -> Array:
    """The period of each row, from the times `in_use`. Gaps are cut to `reach`, to keep the numbers small."""
    in_use = np.ones(time.count, bool) if in_use is None else in_use
    if time.levels is None or in_use.sum() < 2:
        return time.ids
    gaps = np.diff(_ticks(backend_of(time.levels).to_host(time.levels)[in_use]))
    gaps = np.minimum(gaps // np.gcd.reduce(gaps), reach).astype(np.int64)
    period = np.zeros(time.count, np.int64)
    period[in_use] = np.cumulative_sum(gaps, include_initial=True)
    ops = backend_of(time.ids)
    with ops.eagerly():
        return ops.xp.take(ops.asarray(period, time.ids), time.ids)


def _ticks(levels: np.ndarray) -> np.ndarray:
    """Sorted, distinct times as integers."""
    if levels.dtype == object:
        levels = _typed(levels)
    if levels.dtype.kind == "M":
        months, days = levels.astype("M8[M]"), levels.astype("M8[D]")
        day, gaps = np.timedelta64(1, "D"), np.diff(days)
        month_ends = ((days + day).astype("M8[M]") != months).all()
        same_day = not np.ptp(days - months)
        # Months differ in length, so monthly, quarterly and yearly dates are counted in months.
        monthly = month_ends or same_day or (gaps.min() >= 25 * day and np.ptp(gaps))
        if monthly and np.diff(months).all():
            return months.astype(np.int64)
        return (levels if np.ptp(levels - days) else days).astype(np.int64)
    if levels.dtype.kind == "f" and not (np.isfinite(levels) & (levels == np.round(levels))).all():
        raise ValueError(
            "time has fractions, so its period is unclear. Pass whole numbers of periods, or dates."
        )
    if levels.dtype == object:
        return levels  # integers beyond 64 bits
    return levels.astype(np.uint64 if levels.dtype.kind == "u" else np.int64)


def _typed(levels: np.ndarray) -> np.ndarray:
    first = levels[0]
    if hasattr(first, "ordinal"):  # a pandas Period
        return np.array([level.ordinal for level in levels])
    if isinstance(first, datetime.datetime):
        # By the clock on the wall, a day is a day when summer time starts; hours are by the true one.
        daily = len({level.time() for level in levels}) == 1
        zone = [
            level if daily or level.tzinfo is None else level.astimezone(datetime.UTC) for level in levels
        ]
        return np.array([level.replace(tzinfo=None) for level in zone], "M8[us]")
    if isinstance(first, datetime.time):
        return np.array(
            [datetime.datetime.combine(datetime.date(2000, 1, 1), level, None) for level in levels], "M8[us]"
        )
    if isinstance(first, datetime.timedelta):
        return np.array(levels.tolist(), "m8[us]")
    if isinstance(first, str | bytes | tuple):
        return np.arange(len(levels))  # nothing says how far apart they are
    return np.array(levels.tolist(), "M8[D]" if isinstance(first, datetime.date) else None)
