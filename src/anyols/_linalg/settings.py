"""What the solver is asked to do, and the thresholds that it works to."""

from typing import Any, NamedTuple

from anyols._array import Backend


class Method(NamedTuple):
    """Which steps of the solver may run."""

    accurate: bool = True
    """Whether to go for the target. If not, half the digits will do, and less than that is refused."""
    always_householder: bool = False
    fallback: bool = True
    """Whether to turn to Householder QR where Cholesky QR cannot settle the rank, or to give up."""


METHODS = {"auto": Method(), "normal": Method(accurate=False), "qr": Method(always_householder=True)}

ROUNDING_UNITS = 3
"""A remainder within this many units of the data's rounding is nothing: a sum of columns has as much."""
OFFSET_FLOOR = 1e-13
"""So is one below this share of the uncentred column, since offsets come from arithmetic of their own."""
MOST_CONTRACTION = 0.01
"""A correction multiplies the error by several times eps · condition number. Past this, it may diverge."""


class Settings(NamedTuple):
    """Constants of one solve."""

    intercept: bool
    method: Method
    x_eps: tuple[float, ...]
    """Relative precision with which X is stored: one figure, or one for each column."""
    y_eps: float
    printed: float = 1e-9
    """Data that went through text is collinear only to its printed digits."""
    offset_floor: float = OFFSET_FLOOR
    refine: bool = True
    """Whether the rows themselves may be read to refine the solution of their factor."""
    roundings: int = 1
    """How many times the shifted rows have been rounded to the working type."""


class Tolerances(NamedTuple):
    """Thresholds of one working type. A condition is that of the Gram matrix, as from `Linalg.condition`."""

    eps: float
    target: float
    """The relative error that the automatic method aims for."""
    most_condition: float
    """Up to here, normal equations meet the target: it is the target over a few eps."""
    harmless_condition: float
    """Up to here they are about as good as QR in every coefficient, small ones too."""
    cancellation: float
    """The smallest share of a sum of squares that may be found by subtraction, and keep about the target."""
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
    eps=2.0**-52,
    target=1e-12,
    most_condition=1000,
    harmless_condition=30,
    cancellation=2.5e-5,
    summing=4000,
    tiny=1e-250,
    huge=1e250,
)
_SINGLE = Tolerances(
    eps=2.0**-23,
    target=1e-5,
    most_condition=16,
    harmless_condition=3,
    cancellation=1e-2,
    summing=2,
    tiny=1e-20,
    huge=1e30,
)


def tolerances(ops: Backend, dtype: Any) -> Tolerances:
    return _SINGLE if dtype == ops.xp.float32 else _DOUBLE
