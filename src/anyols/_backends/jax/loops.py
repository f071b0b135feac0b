"""Sums and merges over many blocks, as loops that compile once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from anyols._array import Array, Blocks, BlockStep, add, map_leaves
from anyols._backends.jax.platforms import platform_of

T = TypeVar("T")

_CPU_BLOCK_BYTES = 2**21  # a block and its copies stay in cache


class LoopedBlocks(Blocks):
    size_ratio = 3.0  # each shape is compiled

    def favoured_length(self, length: int) -> int:
        return max(64, 1 << (length - 1).bit_length())

    def block_bytes(self, total: int, like: Array) -> int:
        return _CPU_BLOCK_BYTES if platform_of(like) == "cpu" else super().block_bytes(total, like)

    def batch_bytes(self, total: int, like: Array) -> int:
        return 8 * _CPU_BLOCK_BYTES if platform_of(like) == "cpu" else super().batch_bytes(total, like)

    def reduce(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        starts, last = block_starts(rows, size)
        if merge is None:
            return compensated_sum(lambda start: step(start, size), starts, step(last, rows - last))
        return merge(merge_stack(merge, lax.map(lambda s: step(s, size), starts)), step(last, rows - last))

    def map(self, step: BlockStep[T], rows: int, size: int) -> T:
        if rows <= size:
            return step(0, rows)
        starts, last = block_starts(rows, size)
        stacked = lax.map(lambda start: step(start, size), starts)
        head = map_leaves(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], last), stacked)
        return self.join([head, step(last, rows - last)])


def block_starts(rows: int, size: int) -> tuple[Array, int]:
    """Where the full blocks start, and where the last one does, which may be shorter."""
    count = (rows - 1) // size
    return jnp.arange(count) * size, count * size


def compensated_sum(term: Callable[[Array], T], arguments: Array, first: T) -> T:
    """Kahan's sum: as accurate as a tree, in a loop that has a reverse derivative."""

    def accumulate(carry: tuple[T, T], argument: Array) -> tuple[tuple[T, T], None]:
        total, lost = carry
        addend = add(term(argument), lost)
        new = add(total, addend)
        return (new, map_leaves(lambda a, n, t: a - (n - t), addend, new, total)), None

    return lax.scan(jax.checkpoint(accumulate), (first, map_leaves(jnp.zeros_like, first)), arguments)[0][0]


def merge_stack(merge: Callable[[T, T], T], stack: T) -> T:
    """Merge the leading axis in a tree, by a circular queue: take two from the front, put one at the back."""
    count = len(jax.tree.leaves(stack)[0])

    def entry(queue: T, index: Any) -> T:
        return map_leaves(lambda a: a[index % count], queue)

    def merge_front(index: Array, queue: T) -> T:
        merged = merge(entry(queue, 2 * index), entry(queue, 2 * index + 1))
        return map_leaves(lambda a, new: a.at[index].set(new), queue, merged)

    return entry(lax.fori_loop(0, count - 1, merge_front, stack), count - 2)
