"""Stamps that lie off the grid of all the others.

One daily stamp that is six hours late makes the period six hours, and every lag a quarter as long.
"""

import math

import numpy as np

from anyols._inputs import Clocks

SHORTEST_MONTH = 25
"""In days, from one monthly date to the next, allowing for business days and holidays."""
_FEW = 0.1
"""The largest share of the rows that can be strays. An extra bar at each close of trading is more."""
_CHANCE = 1e-4
"""A grid is real if times at random would fit it less often than this. 1990, 2000, 2005 have no stray."""
_FEWEST_ON_GRID = 3  # any two times lie on a grid
_FEWEST_MONTHS = 5  # fewer dates show no usual day of the month
_DRIFT = 3
"""The days by which a weekend or a holiday moves a monthly date."""


def find_strays(clocks: Clocks, rows: np.ndarray, series: int = 1) -> np.ndarray:
    """Which of some distinct times, with so many `rows` each, alone keep the period from being longer.

    Among many `series`, more evidence is needed, since one of them may fit a grid by chance.
    """
    chance = _CHANCE / series
    if clocks.days is not None and clocks.months is not None:
        crowded = (np.diff(clocks.days) < SHORTEST_MONTH) | (np.diff(clocks.months) == 0)
        if not crowded.any():
            regular = _period(clocks.days) >= SHORTEST_MONTH
            return _off_grid(clocks.days if regular else clocks.months, rows, chance)
        if (strays := _off_the_month(clocks.days, crowded, rows)).any():
            return strays
    readings = [clocks.ticks]
    if clocks.wall is not None and (np.diff(clocks.wall) > 0).all():
        readings.insert(0, clocks.wall)
    period = max(map(_period, readings))
    for ticks in readings:
        strays = _off_grid(ticks, rows, chance)
        if strays.any() and _period(ticks[~strays]) > period:
            return strays
        if clocks.days is not None:  # a common time of day is no accident, so far less evidence will do
            strays = _off_grid(ticks, rows, 1 / series)
            if strays.any() and _day_length(np.diff(ticks[~strays]), np.diff(clocks.days[~strays])) > period:
                return strays
    return _after_a_shift(max(readings, key=_period), chance)


def _period(ticks: np.ndarray) -> int:
    return int(np.gcd.reduce(np.diff(ticks)))


def _day_length(ticks: np.ndarray, days: np.ndarray) -> int:
    """The ticks in a day, if these spans are all whole days; otherwise zero."""
    length = int(ticks.max() // days.max()) if days.max() > 0 else 0
    return length if (ticks == days * length).all() else 0


def _are_few(strays: np.ndarray, rows: np.ndarray) -> bool:
    return bool(0 < rows[strays].sum() <= max(1, _FEW * rows.sum()) and (~strays).sum() >= _FEWEST_ON_GRID)


def _most_common(values: np.ndarray, rows: np.ndarray) -> int:
    distinct, which = np.unique(values, return_inverse=True)
    return int(distinct[np.bincount(which, rows).argmax()])


def _longer_steps(ticks: np.ndarray) -> np.ndarray:
    """From fine to coarse, the steps over one that divide the most common gaps."""
    gaps, counts = np.unique(np.diff(ticks), return_counts=True)
    steps = np.unique(np.gcd.accumulate(gaps[np.lexsort((-gaps, -counts))]))
    return steps[steps > 1]


def _beyond_chance(on: float, off: int, step: int, chance: float) -> bool:
    log_ways = math.lgamma(on + off + 1) - math.lgamma(on + 1) - math.lgamma(off + 1)
    return log_ways - (on - 1) * math.log(step) < math.log(chance)


def _after_a_shift(ticks: np.ndarray, chance: float) -> np.ndarray:
    """The first time after each of a few jumps of the whole grid, as when a daily close is stored in UTC."""
    ticks = (ticks - ticks[0]) // max(1, _period(ticks))
    for step in _longer_steps(ticks):
        jumps = np.diff(ticks, prepend=0) % step != 0
        off = int(jumps.sum())
        if off <= _FEW * len(ticks) and _beyond_chance(len(ticks) - off, off, step, chance):
            return jumps
    return np.zeros(len(ticks), bool)


def _off_grid(ticks: np.ndarray, rows: np.ndarray, chance: float) -> np.ndarray:
    ticks = (ticks - ticks[0]) // max(1, _period(ticks))
    for step in _longer_steps(ticks):
        strays = ticks % step != _most_common(ticks % step, rows)
        if _are_few(strays, rows):
            # In a panel, the rows that share a time are not separate evidence.
            on = rows[~strays].sum() / rows[strays].mean()
            if _beyond_chance(on, int(strays.sum()), step, chance):
                return strays
    return np.zeros(len(rows), bool)


def are_offset(ticks: np.ndarray, days: np.ndarray | None, units: np.ndarray, lags: int) -> bool:
    """Whether units keep a common step, but at other times of day, or with places between them empty.

    Closing prices of two exchanges do. The offset would be taken for the period. If the `lags` then reach
    no other row, the status says so instead.
    """
    if _period(np.sort(ticks[units == units[0]])) == 1:  # the usual case, at little cost
        return False
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    step = int(np.gcd.reduce(ticks - ticks[first][unit]))
    places = step // max(1, _period(ticks))
    filled = len(np.unique(ticks[first] % max(1, step)))
    daily = days is not None and _day_length(ticks - ticks[first][unit], days - days[first][unit]) > _period(
        ticks
    )
    sparse = filled < places and _beyond_chance(len(ticks) - len(first), 0, places, _CHANCE)
    return places <= lags and (daily or sparse)


def _off_the_month(days: np.ndarray, crowded: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of each two dates that are too close to be monthly, the one further from the usual day of the month."""
    dates = days.astype("M8[D]")
    day = (dates - dates.astype("M8[M]")).astype(np.int64)
    distance = np.abs(day - _most_common(day, rows))
    pairs, strays = np.flatnonzero(crowded), np.zeros(len(rows), bool)
    strays[pairs + (distance[pairs + 1] >= distance[pairs])] = True
    monthly = (~strays).sum() >= _FEWEST_MONTHS and np.median(distance) <= _DRIFT
    return strays & (monthly and _are_few(strays, rows))
