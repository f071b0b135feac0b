"""What every source of rows offers."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from anyols._backends import Array, Backend

T = TypeVar("T")


class Block(NamedTuple):
    """Some rows, as stored. A row of weight zero is absent, whatever it holds."""

    X: Array  # (..., rows, p)
    y: Array  # (..., rows, k)
    weights: Array | None  # (..., rows) in the working type; None if all are one
    start: Any = 0
    """The position of the first row."""
    frequency: bool = False
    """Whether weights count repeats of a row, and are not precisions."""


class Rows(Protocol):
    """Rows that can be read many times."""

    @property
    def ops(self) -> Backend: ...

    @property
    def dtype(self) -> Any:
        """The working type."""

    def means(self) -> tuple[Array, Array, Array]:
        """Weighted means of X and y in a few rows from all over the data, and the weight of those rows."""

    def originals(self, nobs: Array) -> "tuple[Rows, Array] | None":
        """The rows as they were given and their count, where these `nobs` only stand for them."""

    def inherited_blur(self) -> tuple[Array, Array] | None:
        """The lengths of the errors that the columns of X and of y have from earlier work, if any."""

    def sweep(
        self,
        step: Callable[..., T],
        *arguments: Any,
        merge: Callable[[T, T], T] | None = None,
        fusable: bool = False,
        through: str = "",
    ) -> T:
        """Apply `step(ops, block, *arguments)` to every block and merge the results, by default by adding.

        `fusable` promises that the step touches X only through the primitives of `Backend.fuses`.
        `through` names the one primitive that it uses, if that is "gram" or "column_products".
        """
