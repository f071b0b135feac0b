"""Going through rows a block at a time."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from anyols._array.arrays import Array, Part
from anyols._array.trees import add, map_leaves, merge_pairwise

T = TypeVar("T")
BlockStep: TypeAlias = Callable[[Any, int], T]
"""A function of the first row and the number of rows of a block."""


class Blocks(Part):
    size_ratio = 1.2
    """Ragged problems within this ratio of each other's length are padded into one batch."""

    def favoured_length(self, length: int) -> int:
        """The length to pad to, so that a library that compiles for each shape sees few."""
        return length

    def block_bytes(self, total: int, like: Array) -> int:
        """The size of a block of an input of `total` bytes. A step holds a few arrays of this size."""
        return max(2**25, min(2**29, total // 32))

    def batch_bytes(self, total: int, like: Array) -> int:
        """The size of the parts into which a batch of problems is cut."""
        return self.block_bytes(total, like)

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """`function` of each item, in order. An item stands for about a block of work."""
        return map(function, items)

    def at_once(self, function: Callable[[Any], T], items: Sequence[Any]) -> Generator[T]:
        """As `each`, for work that needs too little memory to limit how much of it runs at a time."""
        yield from map(function, items)

    def together(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return list(self.at_once(function, items))

    @property
    def threaded(self) -> bool:
        """False where it is known that work `at_once` has only one thread."""
        return False

    def reduce(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        """Merge, or add, `step` over blocks of `size` rows."""
        return merge_pairwise(merge or add, (step(*block) for block in spans(rows, size)))

    def map(self, step: BlockStep[T], rows: int, size: int) -> T:
        """Join the results of `step`, which have the block's rows on their last axis."""
        return self.join(list(self.each(lambda span: step(*span), list(spans(rows, size)))))

    def joined(
        self, function: Callable[[Any], T], items: Sequence[Any], sizes: Sequence[int], axis: int
    ) -> T:
        """Join the results of `each`, which have these `sizes` along an `axis`."""
        return self.join(list(self.each(function, items)), axis)

    def join(self, parts: list[T], axis: int = -1) -> T:
        if len(parts) == 1:
            return parts[0]
        return map_leaves(lambda *leaves: self.xp.concat(leaves, axis=axis), *parts)


def spans(rows: int, size: int) -> Iterator[tuple[int, int]]:
    """The first row and length of each block. No rows make one empty block."""
    for index in range(max(1, math.ceil(rows / size))):
        yield index * size, min(size, rows - index * size)
