"""The leverages of rows, and the meat of HC2 and HC3, which is adjusted for them."""

from typing import NamedTuple

from anyols._array import Array, Backend, pytree, static
from anyols._kernels.block import Block
from anyols._kernels.projected import ScorePass, outer_scores


def leverages(ops: Backend, block: Block, design: Array) -> Array:
    """`(..., 1, rows)`, from the orthonormal `design`. Under frequency weights, those of a single repeat."""
    squares = ops.columns.squares(design.mT)
    if block.weights is not None:
        weighted = squares if block.frequency else squares * block.weights
        squares = ops.xp.where(block.weights == 0, 0.0, weighted)
    return squares[..., None, :]


class AdjustedSums(NamedTuple):
    meat: Array
    unidentified: Array


@pytree
class AdjustedScoreGram(ScorePass):
    """The meat with each squared residual over (1 - h) to a `power`. Rows of leverage one are set apart."""

    tolerance: Array
    power: int = static()

    def on_block(self, ops: Backend, block: Block) -> AdjustedSums:
        xp, (design, residuals) = ops.xp, self.map.apply(ops, block)
        h = leverages(ops, block, design)
        is_one = 1 - h <= self.tolerance[..., None]
        adjusted = xp.where(is_one, 0.0, residuals / xp.where(is_one, 1.0, 1 - h) ** (self.power / 2))
        meat = outer_scores(ops, block, design, adjusted, block.frequency)
        if not ops.may_hold(is_one):
            return AdjustedSums(meat, xp.zeros_like(self.map.r_inverse)[..., None, :, :])
        alone = design * block.weighted(ops.cast(is_one, h.dtype))
        return AdjustedSums(meat, ops.columns.cross(alone, design)[..., None, :, :])
