"""The two kinds of weights."""

import dataclasses
import math
from typing import Any

from anyols._array import Array
from anyols._backends import backend_of

MOST_OBSERVATIONS = 9e18
"""Just short of what a 64-bit integer can count."""


@dataclasses.dataclass(frozen=True, eq=False)
class Frequency:
    """Weights that say how many times each row occurs.

    Parameters
    ----------
    counts : array, shape (..., n)
        Whole numbers, zero or more. Every result is that of the data with its rows repeated.

    Examples
    --------
    >>> int(anyols.ols([1, 2, 3], [1, 3, 2], weights=anyols.Frequency([10, 20, 30])).nobs)
    60
    """

    counts: Any

    def __post_init__(self) -> None:
        if self.counts is None:
            raise TypeError("counts is None. Pass one whole number for each row.")


def unwrap(weights: Any) -> tuple[Any, bool]:
    """The values of a `weights` argument, and whether they are counts."""
    return (weights.counts, True) if isinstance(weights, Frequency) else (weights, False)


def checked_counts(counts: Array) -> Array:
    """Refuse more observations than can be counted. Traced ones become negative, which the status reports."""
    ops = backend_of(counts)
    with ops.eagerly():
        xp, values = ops.xp, ops.cast(counts, ops.widest("float", counts))
        total = xp.sum(xp.where((values > 0) & (values < math.inf), values, 0.0), axis=-1, keepdims=True)
        if ops.is_traced(total):
            return xp.where(total > MOST_OBSERVATIONS, -1.0, values)
        if ops.may_hold(total > MOST_OBSERVATIONS):
            refuse_count(float(ops.to_host(total).max()))
    return counts


def refuse_count(total: float) -> None:
    raise ValueError(
        f"The Frequency counts sum to {total:.3g}, and the limit is {MOST_OBSERVATIONS:.0e}. "
        "If they are not numbers of repeats, pass them as plain weights."
    )
