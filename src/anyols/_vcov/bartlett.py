"""The Bartlett-weighted sum of products of scores, at a cost that does not grow with the lags.

Slide a window of `span` = lags + 1 periods along the series. Two rows d periods apart share span - d of its
positions, so the weighted sum is the sum of the outer products of the window totals, over `span`. A total
changes only when a row enters or leaves, and is a difference of running sums.
"""

import math
from typing import Any

from anyols._array import Array, Backend
from anyols._inputs import check_count
from anyols._rows import take_last

_MOST_LAGS = 10**6


def bartlett(ops: Backend, scores: Array, gaps: Array, span: Array, halo: int) -> Array:
    """The part of the sum that starts with the rows of `scores`, `(..., k, q, rows)`, inside their halo.

    `gaps` is `(..., rows)`: the periods since the row before, at least one. `span` is `(..., 1)`, and no more
    than `halo` rows are within a span of each other.
    """
    xp = ops.xp
    clock = xp.cumulative_sum(gaps, axis=-1)
    sums = xp.cumulative_sum(scores, axis=-1, include_initial=True)
    size = gaps.shape[-1]
    inner, after = slice(halo, size - halo), slice(halo + 1, size - halo + 1)
    now, position = clock[..., inner], ops.cast(ops.arange(size, gaps), clock.dtype)[inner]

    def farthest(direction: int) -> Array:
        """For each row, the farthest one less than a span away, by bisection."""
        reach = xp.zeros_like(now + span)
        for level in reversed(range((halo - 1).bit_length())):
            trial = xp.where(reach + 2**level < halo, reach + 2**level, reach)
            distance = direction * (take_last(ops, clock, position + direction * trial) - now)
            reach = xp.where(distance < span, trial, reach)
        return position + direction * reach

    def outer(totals: Array, duration: Array) -> Array:
        share = ops.cast(duration, scores.dtype) / ops.cast(span, scores.dtype)
        return ops.columns.cross(totals * share[..., None, None, :], totals)

    first, last, following = farthest(-1), farthest(1), clock[..., after]
    entered = sums[..., after] - take_last(ops, sums, first[..., None, None, :])
    meat = outer(entered, xp.minimum(following, take_last(ops, clock, first) + span) - now)
    # A row that leaves just as another enters starts a stretch of no length.
    quiet = xp.minimum(take_last(ops, clock, last + 1), following + span) - (now + span)
    if not ops.may_hold(quiet):
        return meat
    return meat + outer(take_last(ops, sums, last[..., None, None, :] + 1) - sums[..., after], quiet)


def check_lags(lags: Any) -> int | None:
    if lags is not None and check_count("lags", lags) > _MOST_LAGS:
        raise ValueError(f"lags={lags} is over the limit of {_MOST_LAGS:,}. Use fewer, or a longer period.")
    return None if lags is None else int(lags)


def most_lags(lags: int | None, length: int) -> int:
    return math.floor(4 * (length / 100) ** (2 / 9)) if lags is None else lags


def window_span(ops: Backend, lags: int | None, length: Array, most: int) -> Array:
    """One more than the lags, for series of `length` periods, which is at most `most`."""
    xp = ops.xp
    if lags is not None:
        return xp.full_like(length, lags + 1)
    # Comparing whole numbers gives the same lags in any precision.
    steps = [math.ceil(100 * (count / 4) ** 4.5) for count in range(most_lags(None, most) + 1)]
    return ops.cast(xp.count_nonzero(length[..., None] >= ops.asarray(steps, length), axis=-1), length.dtype)


def with_halo(ops: Backend, values: Array, halo: int, fill: float) -> Array:
    margin = ops.full((*values.shape[:-1], halo), fill, values)
    return ops.xp.concat([margin, values, margin], axis=-1)
