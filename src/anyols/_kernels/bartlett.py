"""The Bartlett-weighted sum of products of scores, at a cost that does not grow with the lags.

Slide a window of `span` = lags + 1 periods along the series. Two rows d periods apart share span - d of its
positions, so the weighted sum is the sum of the outer products of the window totals, over `span`. A total
changes only when a row enters or leaves, and is a difference of running sums.
"""

from anyols._array import Array, Backend, pytree, static, take_last
from anyols._kernels.block import Block
from anyols._kernels.projected import ScorePass


@pytree
class BartlettSum(ScorePass):
    """Over rows in order of time."""

    gaps: Array
    span: Array
    halo: int = static()
    copies = 2

    def on_block(self, ops: Backend, block: Block) -> Array:
        gaps = ops.slice_rows(self.gaps, block.start, block.X.shape[-2], -1)
        return bartlett(ops, self.map.scores(ops, block), gaps, self.span, self.halo)


def bartlett(ops: Backend, scores: Array, gaps: Array, span: Array, halo: int) -> Array:
    """The part of the sum that starts with the rows of `scores`, `(..., k, q, rows)`, inside their halo.

    `gaps` is `(..., rows)`: the periods since the row before, at least one. `span` is `(..., 1)`, and no more
    than `halo` rows are within a span of each other.
    """
    xp = ops.xp
    clock = xp.cumulative_sum(gaps, axis=-1)
    sums = xp.cumulative_sum(scores, axis=-1, include_initial=True)
    size = gaps.shape[-1]
    inner, after = slice(halo, size - halo), slice(halo + 1, size - halo + 1)
    now, position = clock[..., inner], ops.cast(ops.arange(size, gaps), clock.dtype)[inner]

    def farthest(direction: int) -> Array:
        """For each row, the farthest one less than a span away, by bisection."""
        reach = xp.zeros_like(now + span)
        for level in reversed(range((halo - 1).bit_length())):
            trial = xp.where(reach + 2**level < halo, reach + 2**level, reach)
            distance = direction * (take_last(ops, clock, position + direction * trial) - now)
            reach = xp.where(distance < span, trial, reach)
        return position + direction * reach

    def outer(totals: Array, duration: Array) -> Array:
        share = ops.cast(duration, scores.dtype) / ops.cast(span, scores.dtype)
        return ops.columns.cross(totals * share[..., None, None, :], totals)

    first, last, following = farthest(-1), farthest(1), clock[..., after]
    entered = sums[..., after] - take_last(ops, sums, first[..., None, None, :])
    meat = outer(entered, xp.minimum(following, take_last(ops, clock, first) + span) - now)
    # A row that leaves just as another enters starts a stretch of no length.
    quiet = xp.minimum(take_last(ops, clock, last + 1), following + span) - (now + span)
    if not ops.may_hold(quiet):
        return meat
    return meat + outer(take_last(ops, sums, last[..., None, None, :] + 1) - sums[..., after], quiet)
