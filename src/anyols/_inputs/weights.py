"""The two kinds of weights."""

import dataclasses
from typing import Any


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
