"""What the solver is asked to do, and the thresholds that it works to."""

from typing import Any, NamedTuple

from anyols._backends import Backend


class Settings(NamedTuple):
    """Constants of one solve."""

    intercept: bool
    method: str
    x_eps: tuple[float, ...]
    """Relative precision with which X is stored: one figure, or one for each column."""
    y_eps: float
    printed: float = 1e-9
    """Data that went through text is collinear only to its printed digits."""
    roundings: int = 1
    """How many times the shifted rows have been rounded to the working type."""
    pivot: bool = True
    """Whether to choose other columns where their order cannot settle the rank, or to give up."""


class Tolerances(NamedTuple):
    """Thresholds of one working type."""

    eps: float
    target: float
    """The relative error that the automatic method aims for."""
    growth: float
    """The most that normal equations may magnify rounding and still meet the target."""
    harmless: float
    """Up to this growth, normal equations are about as good as QR in every coefficient, small ones too."""
    cancellation: float
    """The smallest share of a sum of squares that may be found by subtraction."""
    summing: float
    """Units of rounding that a long sum of products may collect."""
    tiny: float
    huge: float
    """Sums of squares between `tiny` and `huge` are safe from underflow and overflow."""

    @property
    def pivot(self) -> float:
        """Below this share of its diagonal, a pivot of a summed Gram matrix may be rounding alone."""
        return self.eps**0.75


_DOUBLE = Tolerances(
    2.0**-52,
    target=1e-12,
    growth=1000,
    harmless=30,
    cancellation=2.5e-5,
    summing=4000,
    tiny=1e-250,
    huge=1e250,
)
_SINGLE = Tolerances(
    2.0**-23, target=1e-5, growth=16, harmless=3, cancellation=1e-2, summing=2, tiny=1e-20, huge=1e30
)

ROUNDING_UNITS = 3
"""A remainder within this many units of the data's rounding is nothing."""
OFFSET_FLOOR = 1e-13
"""So is one below this share of the uncentred column."""
NEARLY_COLLINEAR = 1e-6
MOST_CONTRACTION = 0.01
"""A correction multiplies the error by several times eps · condition number. Past this, it may diverge."""


def tolerances(ops: Backend, dtype: Any) -> Tolerances:
    return _SINGLE if dtype == ops.xp.float32 else _DOUBLE
