"""Times of any type as whole numbers, on each of the clocks by which they might be evenly spaced."""

import dataclasses
import datetime
import numbers
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from anyols._array import Array

_FIRST_YEAR, _LAST_YEAR = 1500, 2200  # numbers that start otherwise are unlikely to be dates
_FEWEST_DATES = 6  # fewer numbers could look like dates by chance
_DATE_FIELDS = {"yyyyq": (4,), "yyyymm": (12,), "yyyyww": (53,), "yyyymmdd": (12, 31)}
"""The last value of each field after the year."""


class Clocks(NamedTuple):
    """Readings for each distinct time, in order. The first two share a unit, and start from zero."""

    ticks: Array
    wall: Array | None = None
    """Local time, for stamps with a time zone. By it, a day is a day when summer time starts."""
    days: Array | None = None
    months: Array | None = None


@dataclasses.dataclass(frozen=True)
class Times:
    """The time of each row. Its period is left open, since that depends on the rows that a fit uses."""

    ids: Array
    """Positions among the `levels`, on the device."""
    levels: np.ndarray | None
    """The distinct times; None if they were given as `Codes`, which are periods already."""
    clocks: Clocks | None = None
    """On the host; None for times such as strings, which have only an order."""


def fractions(levels: np.ndarray) -> np.ndarray:
    """Which of the distinct times are numbers that are not whole."""
    if levels.dtype == object and any(isinstance(level, float | Decimal) for level in levels):
        levels = levels.astype(float)
    if levels.dtype.kind != "f":
        return np.zeros(len(levels), bool)
    return ~np.isfinite(levels) | (levels != np.round(levels))


def date_digits(levels: np.ndarray) -> str | None:
    """The pattern of sorted numbers that spell dates of more than one month or year, such as "yyyymm"."""
    if len(levels) < _FEWEST_DATES or not all(isinstance(end, numbers.Real) for end in levels[[0, -1]]):
        return None
    for pattern, last_values in _DATE_FIELDS.items():
        base = 10 ** len(str(last_values[-1]))
        year = base ** len(last_values)
        if _FIRST_YEAR * year <= levels[0] and levels[-1] < _LAST_YEAR * year:
            values = levels.astype(np.int64)
            fields = np.transpose(np.unravel_index(values % year, [base] * len(last_values)))
            valid = ((fields >= 1) & (fields <= last_values)).all()
            # Steps of a whole year, or month, leave no false gaps.
            if valid and values[0] // base < values[-1] // base and np.ptp(values % year) > 0:
                return pattern
    return None


def read_clocks(levels: np.ndarray) -> Clocks | None:
    """The clocks of sorted, distinct times. Those with `fractions` get readings that mean nothing."""
    if len(levels) < 2 or isinstance(levels[0], str | bytes | tuple):
        return None
    times, wall = _typed(levels) if levels.dtype == object else (levels, None)
    if times.dtype.kind == "f":
        whole = ~fractions(times)
        times = np.where(whole, times, times[whole.argmax()] if whole.any() else 0)
    readings = _small_integers(times if wall is None else np.concatenate([times, wall]))
    clocks = Clocks(*np.split(readings, len(readings) // len(levels)))
    if times.dtype.kind != "M":
        return clocks
    days, months = ((times if wall is None else wall).astype(unit) for unit in ("M8[D]", "M8[M]"))
    return clocks._replace(days=days.astype(np.int64), months=months.astype(np.int64))


def _small_integers(times: np.ndarray) -> np.ndarray:
    """From zero, in the largest unit that keeps them whole."""
    times = times.astype(np.int64) if times.dtype.kind in "Mmb" else times
    if max(-int(times.min()), int(times.max())) < 2**62:
        times = times.astype(np.int64)
    else:  # differences could overflow
        times = np.array([int(time) for time in times], object)
    times = times - times.min()
    times = times // max(1, np.gcd.reduce(times))
    if times.max() >= 2**63:
        raise ValueError("time spans more than 2⁶³ periods. Round it to a longer period.")
    return times.astype(np.int64)


def _typed(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Python objects as NumPy's types; and their local times, if they have a time zone."""
    first = levels[0]
    if hasattr(first, "ordinal"):  # a pandas Period
        return np.array([level.ordinal for level in levels]), None
    if isinstance(first, datetime.datetime):
        wall = np.array([level.replace(tzinfo=None) for level in levels], "M8[us]")
        if first.tzinfo is None:
            return wall, None
        return wall - np.array([level.utcoffset() for level in levels], "m8[us]"), wall
    if isinstance(first, datetime.time):
        day = datetime.date(2000, 1, 1)
        return np.array([datetime.datetime.combine(day, level, None) for level in levels], "M8[us]"), None
    if isinstance(first, datetime.timedelta):
        return np.array(levels.tolist(), "m8[us]"), None
    return np.array(levels.tolist(), "M8[D]" if isinstance(first, datetime.date) else None), None
