"""What a library offers for arrays whose rows are spread over several devices."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from anyols._array.arrays import Array

T = TypeVar("T")


class Shards(Protocol):
    """A `function` here takes a device's rows of `matrices` and of `vectors`, and all of `shared`."""

    @property
    def known(self) -> bool:
        """False where a compiler has yet to decide the layout, and splitting the rows is only a choice."""

    def reduce(self, function: Callable[..., T], merge: Any, matrices: Any, vectors: Any, shared: Any) -> T:
        """Merge, or add, the results of every device."""

    def map(self, function: Callable[..., T], matrices: Any, vectors: Any, shared: Any) -> T:
        """Results that have the rows on their last axis, left on their devices."""

    def place(self, array: Array, axis: int, like: Array) -> Array:
        """`array`, with its rows along a negative `axis` spread as those of the matrix `like`."""

    def local(self, matrices: Any, vectors: Any) -> Iterator[tuple[int, Any, Any]]:
        """The first row and the concrete arrays of each device of this process."""
