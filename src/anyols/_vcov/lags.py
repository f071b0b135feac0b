"""How many lags have any weight, and the margins that a series needs for them."""

import math
from typing import Any

from anyols._array import Array, Backend
from anyols._inputs import check_count

_MOST_LAGS = 10**6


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
