"""Passes over the rows as a solution sees them: the design times R⁻¹, and the residuals."""

import math
from typing import ClassVar

from anyols._array import Array, Backend, CrossProducts, Shift, pytree, static
from anyols._kernels.base import Pass, SumByLabel
from anyols._kernels.block import Block, Design


@pytree
class LinearMap:
    """It takes a row a of the design and its y to a·R⁻¹ and (y - a·β) / scale, both after the shift."""

    shift: Shift
    r_inverse: Array  # (..., q, q), upper triangular
    beta: Array  # (..., k, q)
    scale: Array  # (..., k)
    intercept: bool = static()

    def residuals(self, design: Design) -> Array:
        """`(..., k, rows)`. It may overwrite the design's outcomes."""
        residuals = design.y
        residuals -= design.combine(self.beta, self.intercept)
        residuals /= self.scale[..., None]
        return residuals

    def apply(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        """The design in the new basis, `(..., q, rows)`, and the residuals. Neither is weighted."""
        design = block.shifted(ops, self.shift)
        return design.combine(self.r_inverse.mT, self.intercept), self.residuals(design)

    def scores(self, ops: Backend, block: Block) -> Array:
        """`(..., k, q, rows)`: the design in the new basis, times each outcome's weighted residuals."""
        design, residuals = self.apply(ops, block)
        return row_scores(design, block.weighted(residuals))


@pytree
class ProjectedGram(Pass):
    """The weighted `CrossProducts` of the design in the new basis and of the residuals."""

    map: LinearMap
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> CrossProducts:
        design, residuals = self.map.apply(ops, block)
        if block.weights is not None:
            root = ops.xp.sqrt(block.weights)[..., None, :]
            design *= root
            residuals *= root
        cross = ops.columns.cross
        return CrossProducts(cross(design, design), cross(residuals, design), ops.columns.squares(residuals))


@pytree
class ClusterProducts(Pass):
    """The `xx` and `yx` of `ProjectedGram`, with no root of the weights, which has no derivative at zero."""

    map: LinearMap

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        design, residuals = self.map.apply(ops, block)
        weighted = block.weighted(design)
        return ops.columns.cross(weighted, design), ops.columns.cross(residuals, weighted)


@pytree
class ResidualProducts(Pass):
    """The `yx` and `yy` of `ProjectedGram`, at a cost of p for each row and not p²."""

    map: LinearMap
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        design = block.shifted(ops, self.map.shift)
        residuals = block.root_weighted(ops, self.map.residuals(design))
        weighted = block.root_weighted(ops, residuals)
        products = ops.columns.cross(weighted, design.x)
        if self.map.intercept:
            total = ops.columns.total(weighted if design.ones is None else weighted * design.ones)
            products = ops.xp.concat([total[..., None], products], axis=-1)
        return products @ self.map.r_inverse, ops.columns.squares(residuals)


def row_scores(design: Array, residuals: Array) -> Array:
    """`(..., k, q, rows)`: the design times each outcome's residuals."""
    return design[..., None, :, :] * residuals[..., None, :]


def outer_scores(ops: Backend, block: Block, design: Array, residuals: Array, repeats: bool) -> Array:
    """The sum of the scores' outer products. Weights enter squared, unless they are independent `repeats`."""
    weighted = row_scores(design, block.weighted(residuals))
    return ops.columns.cross(weighted, row_scores(design, residuals) if repeats else weighted)


@pytree
class ScorePass(Pass):
    """A pass whose twin holds so many `copies` of the scores of a block."""

    map: LinearMap
    copies: ClassVar[int] = 1

    @property
    def outputs(self) -> int:
        return self.copies * math.prod(self.map.beta.shape)


@pytree
class ScoreGram(ScorePass):
    """`outer_scores` of all the rows, `(..., k, q, q)`."""

    repeats: bool = static()
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> Array:
        return outer_scores(ops, block, *self.map.apply(ops, block), self.repeats)


@pytree
class ScoreSums(ScorePass, SumByLabel):
    """Each label's score, and after it the number of its rows in use: `(..., k, q + 1, count)`."""

    count: int = static()
    shows_nan = True
    copies = 2

    def values(self, ops: Backend, block: Block) -> Array:
        design, residuals = self.map.apply(ops, block)
        scores = row_scores(design, block.weighted(residuals))
        return ops.xp.concat([scores, block.used(ops, residuals[..., None, :])], axis=-2)

    @property
    def shape(self) -> tuple[int, ...]:
        k, q = self.map.beta.shape[-2:]
        return k, q + 1
