"""Times as whole numbers of periods. Each problem of a batch finds its own period, from its own rows."""

import numpy as np

from anyols._array import Array, Backend, compiled, map_leaves, take_last
from anyols._backends import backend_of
from anyols._inputs import Clocks, Codes, Times, date_digits, fractions, look_up, read_clocks
from anyols._rows import DenseRows, Rows, outcomes_as_batch, outcomes_differ, sort_by
from anyols._vcov.labels import rows_by_label
from anyols._vcov.strays import SHORTEST_MONTH, are_offset, find_strays


def read_times(rows: DenseRows, codes: Codes, levels: Array) -> Times:
    ops, levels = rows.ops, backend_of(levels).to_host(levels)
    if (unclear := fractions(levels)).any():
        counts = rows_by_label(outcomes_as_batch(rows) if outcomes_differ(rows) else rows, codes)
        if ops.is_traced(counts) or ops.to_host(counts)[..., unclear].any():
            raise ValueError(
                "time has fractions, so its period is unclear. Pass whole numbers of periods, or dates."
            )
    if pattern := date_digits(levels):
        raise ValueError(
            f"time has numbers such as {levels[0]} that look like dates written as {pattern}, so each new "
            "year would count as a gap. Convert them to dates or to consecutive periods. If the gaps are "
            "meant, pass anyols.Codes(ids, count)."
        )
    return Times(codes.ids, levels, read_clocks(levels))


def refuse_offset_units(ops: Backend, times: Times, units: Codes, lags: int) -> None:
    if times.clocks is None or ops.is_traced(units.ids):
        return
    ticks = times.clocks.ticks if times.clocks.wall is None else times.clocks.wall
    days = times.clocks.days
    if days is None and (np.diff(ticks) == 1).all():  # no place is empty
        return
    ids = ops.to_host(times.ids)
    if are_offset(ticks[ids], None if days is None else days[ids], ops.to_host(units.ids), lags):
        raise ValueError(
            "time has a common step within each unit, but the units are offset from each other, which would "
            "shorten the period and every lag. Round it to that step. If it is meant, pass whole periods as "
            "anyols.Codes(ids, count)."
        )


def periods(rows: Rows, times: Times, reach: int) -> Array:
    """The period of each row, `(..., n)`. Gaps are cut to `reach`, to keep the numbers small."""
    if times.levels is None or len(times.levels) < 2:
        return times.ids
    ops, ids, shared = rows.ops, times.ids, times.ids.ndim == 1
    stamps, counts = _stamps_in_use(rows, ids, len(times.levels))
    if ops.is_traced(stamps) or ops.is_traced(counts):
        result = _while_traced(ops, times, stamps, counts, reach)
    else:  # the host has 64-bit integers, and can name a stamp
        stamps, counts = np.broadcast_arrays(*(backend_of(a).to_host(a) for a in (stamps, counts)))
        result, sparse = _count_periods(backend_of(stamps), times.clocks, stamps, counts > 0, reach=reach)
        _refuse_strays(times, stamps[sparse], counts[sparse], sparse.size)
        result = ops.asarray(result, ids)
    return take_last(ops, result, ids) if shared else result


def _stamps_in_use(rows: Rows, ids: Array, count: int) -> tuple[Array, Array]:
    """Times, as positions among the levels, and the number of rows that each problem uses at each."""
    ops = rows.ops
    if ids.ndim > 1:  # a group may have few of all the times, so it lists those of its rows
        return ids, rows.used()
    if rows.all_weights_one:
        with ops.eagerly():
            ones = ops.full((ids.shape[0],), 1, ids, rows.dtype)
            return np.arange(count), ops.segments.bincount(ids, ones, count)
    return np.arange(count), rows_by_label(rows, Codes(ids, count))[..., 0, :]


def _refuse_strays(times: Times, stamps: np.ndarray, counts: np.ndarray, series: int) -> None:
    """`stamps` and `counts` have a row for each problem that might have one."""
    if times.clocks is None or times.levels is None:
        return
    for own, rows in zip(stamps, counts, strict=True):
        distinct, which = np.unique(own[rows > 0], return_inverse=True)
        clocks = map_leaves(lambda clock, at=distinct: clock[at], times.clocks)
        strays = distinct[find_strays(clocks, np.bincount(which, rows[rows > 0]), series)]
        if len(strays):
            others = f" (and {len(strays) - 1:,} more)" if len(strays) > 1 else ""
            raise ValueError(
                f"time has {times.levels[strays[0]]}{others} off the grid of its other values, which would "
                "shorten the period and every lag. Round it or drop its row. If it is meant, pass whole "
                "periods as anyols.Codes(ids, count)."
            )


def _while_traced(ops: Backend, times: Times, stamps: Array, counts: Array, reach: int) -> Array:
    """The periods where the rows in use are not known yet. A problem that uses a stray has no errors."""
    xp, like, clocks = ops.xp, times.ids, times.clocks
    stamps, used = xp.broadcast_arrays(ops.asarray(stamps, like), counts > 0)
    if clocks is None:
        return _count_periods(ops, None, stamps, used, reach=reach)[0]
    if max(clock.max() for clock in clocks if clock is not None) > xp.iinfo(like.dtype).max:
        raise ValueError(
            f"time spans more periods than {like.dtype} can count. Round it to a longer period, or switch "
            "on 64-bit types."
        )
    strays = ops.asarray(find_strays(clocks, np.ones(len(clocks.ticks))), like, xp.bool)
    clocks = map_leaves(lambda clock: ops.asarray(clock, like), clocks)
    result, _ = _count_periods(ops, clocks, stamps, used, reach=reach)
    # Times that are all the same are flagged as bad labels.
    return xp.where(xp.any(used & look_up(ops, strays, stamps), axis=-1, keepdims=True), 0, result)


@compiled
def _count_periods(
    ops: Backend, clocks: Clocks | None, stamps: Array, used: Array, *, reach: int
) -> tuple[Array, Array]:
    """The period of each of `stamps`; and whether most gaps are longer than one, as beside a stray."""
    xp = ops.xp
    order = sort_by(ops, ops.cast(~used, stamps.dtype), stamps)
    stamps = take_last(ops, stamps, order)
    real = take_last(ops, used, order)[..., 1:] & (stamps[..., 1:] != stamps[..., :-1])
    gaps = ops.cast(real, stamps.dtype)
    if clocks is not None and real.shape[-1] > 0:
        steps = map_leaves(lambda clock: xp.where(real, xp.diff(look_up(ops, clock, stamps)), 0), clocks)
        gaps = _gaps_in_periods(ops, steps, real)
    sparse = xp.count_nonzero(gaps > 1, axis=-1) > xp.count_nonzero(gaps == 1, axis=-1)
    counted = xp.cumulative_sum(xp.where(gaps > reach, reach, gaps), axis=-1, include_initial=True)
    return take_last(ops, counted, ops.segments.stable_order(order)), sparse


def _gaps_in_periods(ops: Backend, gaps: Clocks, real: Array) -> Array:
    """The `real` gaps on the clock that suits each problem, over their greatest common divisor."""
    xp, chosen = ops.xp, gaps.ticks

    def always(condition: Array) -> Array:
        return xp.all(condition | ~real, axis=-1, keepdims=True)

    if gaps.wall is not None:
        coarser = _gcd(ops, xp.abs(gaps.wall)) > _gcd(ops, chosen)
        chosen = xp.where(always(gaps.wall > 0) & coarser, gaps.wall, chosen)
    if gaps.days is not None and gaps.months is not None:
        # Months differ in length, so dates this far apart are counted in months, unless days fit as well.
        monthly = always((gaps.days >= SHORTEST_MONTH) & (gaps.months > 0))
        if ops.may_hold(monthly):
            regular = _gcd(ops, xp.abs(gaps.days)) >= SHORTEST_MONTH
            chosen = xp.where(monthly, xp.where(regular, gaps.days, gaps.months), chosen)
    return chosen // _gcd(ops, chosen)


def _gcd(ops: Backend, values: Array) -> Array:
    """Of integers that are not negative, along the last axis; one if all are zero.

    This is Euclid's algorithm with least absolute remainders, so each step at least halves the divisor.
    """
    xp = ops.xp

    def reduce(divisor: Array) -> tuple[Array, Array]:
        remainder = xp.minimum(values % divisor, divisor - values % divisor)
        least = xp.min(xp.where(remainder > 0, remainder, divisor), axis=-1, keepdims=True)
        return least, xp.any(least < divisor)

    largest = xp.max(values, axis=-1, keepdims=True)
    start = xp.where(largest > 0, largest, 1)
    return ops.flow.settle(reduce, start, xp.any(largest > 0), limit=xp.iinfo(values.dtype).bits)
