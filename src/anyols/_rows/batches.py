"""Work on many problems a part at a time. Results are trees of arrays that start with the batch axes."""

import math
from collections.abc import Callable
from typing import TypeVar

from anyols._array import Array, Backend, map_leaves, spans
from anyols._kernels import ProjectedGram
from anyols._rows.dense import DenseRows

T = TypeVar("T")

_KERNEL_BYTES = 2**27  # kernels want parts as large as those of a batch of this size


def in_parts(work: Callable[[DenseRows], T], rows: DenseRows, budget: int = 0) -> T:
    """`work(rows)`, in parts that bound memory and keep a hard problem's extra passes to its neighbours."""
    if rows.X.ndim == 2 or rows.traced:
        return work(rows)
    blocks, (n, p), k = rows.ops.blocks, rows.X.shape[-2:], rows.y.shape[-1]
    # A solve goes through a copy of the rows, unless kernels read them in place, and a few q × q matrices.
    copied = n if rows.kernel_bytes(ProjectedGram) is None else 0
    total = 8 * math.prod(rows.batch) * (copied + 4 * p + 4) * (p + k + 2)
    budget = budget or blocks.batch_bytes(total if copied else max(total, _KERNEL_BYTES), rows.X)
    axis, slices = spans_of(rows.batch, total, budget)
    if len(slices) == 1:
        return work(rows)
    sizes = [span.stop - span.start for span in slices]
    return blocks.joined(lambda span: in_parts(work, _part(rows, axis, span), budget), slices, sizes, axis)


def _part(rows: DenseRows, axis: int, span: slice) -> DenseRows:
    def cut(array: Array) -> Array:
        return array if array.shape[axis] == 1 else array[..., :, :][(*[slice(None)] * axis, span, ...)]

    shared = rows.weights is None or rows.weights.ndim == 1
    return rows.changed(X=cut(rows.X), y=cut(rows.y), weights=rows.weights if shared else cut(rows.weights))


def spans_of(batch: tuple[int, ...], total: int, budget: int) -> tuple[int, list[slice]]:
    """The longest axis of a batch of `total` bytes, and slices of it of about `budget` each."""
    axis = batch.index(max(batch))
    step = max(1, batch[axis] * budget // total)
    return axis, [slice(start, start + size) for start, size in spans(batch[axis], step)]


def at_positions(ops: Backend, compute: Callable[[Array], T], positions: Array, values: int) -> T:
    """`compute(positions)`, in parts. It goes through so many `values` for each position."""
    xp, count = ops.xp, positions.shape[0]

    def step(start: Array, size: int) -> T:
        results = compute(ops.slice_rows(positions, start, size, -1))
        return map_leaves(lambda a: xp.moveaxis(a, 0, -1), results)

    size = max(1, ops.blocks.batch_bytes(8 * count * values, positions) // (16 * values))
    return map_leaves(lambda a: xp.moveaxis(a, -1, 0), ops.blocks.map(step, count, size))


def refit(ops: Backend, results: T, needs_refit: Array, compute: Callable[[Array], T]) -> T:
    """`results`, with `compute(positions)` in place of those that need it, along the first axis."""
    xp = ops.xp
    if ops.is_traced(needs_refit):
        count = needs_refit.shape[0]
        return ops.flow.when(needs_refit, lambda: compute(ops.arange(count, needs_refit)), results)
    (positions,) = xp.nonzero(needs_refit)
    count = positions.shape[0]
    if count == 0:
        return results
    # Repeating a few positions keeps the number of distinct shapes small.
    padded = max(count, math.ceil(ops.blocks.size_ratio ** math.ceil(math.log(count, ops.blocks.size_ratio))))
    redone = compute(xp.take(positions, ops.arange(padded, positions) % count))
    place = xp.cumulative_sum(ops.cast(needs_refit, positions.dtype)) - 1
    place = xp.where(needs_refit, place, 0)
    return ops.flow.select(needs_refit, map_leaves(lambda a: xp.take(a, place, axis=0), redone), results)
