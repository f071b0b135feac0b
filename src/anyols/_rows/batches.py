"""Work on many problems a part at a time. Results are trees of arrays that start with the batch axes."""

import math
from collections.abc import Callable
from typing import TypeVar

from anyols._backends import Array, Backend, map_leaves
from anyols._backends.portable import blocks
from anyols._rows.memory import ArrayRows

T = TypeVar("T")


def in_parts(work: Callable[[ArrayRows], T], rows: ArrayRows, budget: int = 0) -> T:
    """`work(rows)`, in parts that bound memory and keep a hard problem's extra passes to its neighbours."""
    ops = rows.ops
    if rows.X.ndim == 2 or rows.traced:
        return work(rows)
    budget = budget or ops.batch_bytes(rows.work_bytes, rows.X)
    axis, spans = spans_of(rows.batch, rows.work_bytes, budget)
    if len(spans) == 1:
        return work(rows)
    parts = ops.each(lambda span: in_parts(work, rows.part(axis, span), budget), spans)
    return ops.join(list(parts), axis)


def spans_of(batch: tuple[int, ...], total: int, budget: int) -> tuple[int, list[slice]]:
    """The longest axis of a batch of `total` bytes, and slices of it of about `budget` each."""
    axis = batch.index(max(batch))
    step = max(1, batch[axis] * budget // total)
    return axis, [slice(start, start + size) for start, size in blocks(batch[axis], step)]


def as_outcomes(ops: Backend, results: T, axis: int, inner: int) -> T:
    """Undo `by_outcome`: batch axis `axis` replaces the single outcome that follows `inner` more axes."""
    xp = ops.xp
    return map_leaves(
        lambda part: xp.moveaxis(xp.squeeze(part, axis + inner + 1), axis, axis + inner), results
    )


def at_positions(ops: Backend, compute: Callable[[Array], T], positions: Array, values: int) -> T:
    """`compute(positions)`, in parts. It goes through so many `values` for each position."""
    xp, count = ops.xp, positions.shape[0]

    def step(start: Array, size: int) -> T:
        return map_leaves(
            lambda a: xp.moveaxis(a, 0, -1), compute(ops.slice_rows(positions, start, size, -1))
        )

    size = max(1, ops.batch_bytes(8 * count * values, positions) // (16 * values))
    return map_leaves(lambda a: xp.moveaxis(a, -1, 0), ops.map_blocks(step, count, size))


def amend(ops: Backend, results: T, doubtful: Array, compute: Callable[[Array], T]) -> T:
    """`results`, with `compute(positions)` in place of the doubtful ones along the first axis."""
    xp = ops.xp
    if ops.is_traced(doubtful):
        return ops.when(doubtful, lambda: compute(ops.arange(doubtful.shape[0], doubtful)), results)
    (positions,) = xp.nonzero(doubtful)
    count = positions.shape[0]
    if count == 0:
        return results
    # Repeating a few positions keeps the number of distinct shapes small.
    padded = max(count, math.ceil(ops.size_ratio ** math.ceil(math.log(count, ops.size_ratio))))
    redone = compute(xp.take(positions, ops.arange(padded, positions) % count))
    place = xp.cumulative_sum(ops.cast(doubtful, positions.dtype)) - 1
    place = xp.where(doubtful, place, 0)
    return ops.select(doubtful, map_leaves(lambda a: xp.take(a, place, axis=0), redone), results)
