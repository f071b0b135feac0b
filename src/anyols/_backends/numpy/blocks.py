"""Blocks of about the size of a cache, on a pool of threads."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from anyols._array import Array, Blocks, BlockStep, add, map_leaves, merge_pairwise, spans
from anyols._backends.numpy.threads import is_serial, parallel_map

T = TypeVar("T")

BLOCK_BYTES = 2**22


class ThreadedBlocks(Blocks):
    @property
    def threaded(self) -> bool:
        return not is_serial()

    def block_bytes(self, total: int, like: Array) -> int:
        # Each call on a block hands the interpreter lock over, so smaller blocks lose more than cache gains.
        return max(BLOCK_BYTES // 4, min(BLOCK_BYTES, total // 3))

    def batch_bytes(self, total: int, like: Array) -> int:
        return max(BLOCK_BYTES // 2, min(4 * BLOCK_BYTES, total // 8))

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        with parallel_map(_workers(len(items))) as apply:
            yield from apply(function, items)

    def at_once(self, function: Callable[[Any], T], items: Sequence[Any]) -> Generator[T]:
        with parallel_map(len(items)) as apply:
            yield from apply(function, items)

    def reduce(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        combine = merge or add
        all_spans = list(spans(rows, size))
        # The grouping depends on the data alone, so the result does not depend on the number of threads.
        group = max(1, min(8, len(all_spans) // 32))

        def task(first: int) -> T:
            return merge_pairwise(combine, (step(*span) for span in all_spans[first : first + group]))

        with parallel_map(_workers(len(all_spans))) as apply:
            return merge_pairwise(combine, apply(task, range(0, len(all_spans), group)))

    def map(self, step: BlockStep[T], rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        each = list(spans(rows, size))
        return self.joined(lambda span: step(*span), each, [size for _, size in each], axis=-1)

    def joined(
        self, function: Callable[[Any], T], items: Sequence[Any], sizes: Sequence[int], axis: int
    ) -> T:
        # Each thread writes its own part: joining them afterwards would take a second copy, on one thread.
        if len(items) == 1:
            return function(items[0])
        edges = [0, *itertools.accumulate(sizes)]
        made: dict[str, T] = {}

        def whole_like(part: Array) -> Array:
            shape = list(part.shape)
            shape[axis] = edges[-1]
            return np.empty_like(part, shape=shape)

        def store(i: int) -> None:
            def copy(whole: Array, part: Array) -> None:
                whole.swapaxes(0, axis)[edges[i] : edges[i + 1]] = part.swapaxes(0, axis)

            values = function(items[i])
            if not made:  # the first thread to get here wins
                made.setdefault("whole", map_leaves(whole_like, values))
            map_leaves(copy, made["whole"], values)

        list(self.each(store, range(len(items))))
        return made["whole"]


def _workers(tasks: int) -> int:
    """How many tasks of a block each can run at once, with extra memory under a tenth of the input."""
    return max(min(tasks // 2, 4), tasks // 32)


# Once a large array has been freed, glibc keeps smaller ones on its heap. Until then it would return
# every block's temporaries to the system and fault them in again, which doubles the time of a pass.
np.empty(7 * BLOCK_BYTES, np.uint8)
