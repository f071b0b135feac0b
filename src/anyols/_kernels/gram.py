"""Passes over the shifted rows, before there is any solution."""

import math
from dataclasses import replace
from typing import ClassVar, NamedTuple

from anyols._array import Array, Backend, CrossProducts, Shift, positive, pytree, spans, static
from anyols._kernels.base import Pass, SumByLabel
from anyols._kernels.block import Block, Counts

# A general product forms both triangles of a Gram matrix. Between panels of columns, only one need be formed.
_MOST_PANELS = 4
_FEW_OUTCOMES = 8  # with more, the unwanted products between outcomes cost too much


@pytree
class Gram(Pass):
    """The weighted `CrossProducts` of [1, X - shift] and y - shift."""

    shift: Shift
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> CrossProducts:
        xp, cross, design = ops.xp, ops.columns.cross, block.shifted(ops, self.shift)
        ones, x, y = (block.root_weighted(ops, a) for a in (design.first_column(ops), design.x, design.y))
        p = x.shape[-2]
        width = max(1, math.ceil(p / min(_MOST_PANELS, 1 + p // ops.columns.panel_columns)))
        if width >= p and y.shape[-2] <= _FEW_OUTCOMES:  # one product is faster than five thin ones
            joined = xp.concat([ones.mT, x.mT, y.mT], axis=-1).mT
            return CrossProducts.split(xp, cross(joined, joined), 1 + p)
        panels = [ones, *(x[..., start : start + size, :] for start, size in spans(p, width))]
        places = range(len(panels))
        upper = {(i, j): cross(panels[i], panels[j]) for i in places for j in places if i <= j}
        tiles = [[upper[i, j] if i <= j else upper[j, i].mT for j in places] for i in places]
        bands = [xp.concat(band, axis=-1) for band in tiles]
        yx = xp.concat([cross(y, panel) for panel in panels], axis=-1)
        return CrossProducts(xp.concat(bands, axis=-2), yx, ops.columns.squares(y))


@pytree
class CentredGram(Pass):
    """For whole, short problems: the `means` of their leading rows, `Gram` about those, and the counts."""

    leading: ClassVar[int] = 128
    most_rows: ClassVar[int] = 512
    """With no more, the leading rows are about a spread from the mean even on a trend."""

    def on_block(self, ops: Backend, block: Block) -> tuple[Shift, CrossProducts, Counts]:
        head, weights = slice(min(self.leading, block.X.shape[-2])), block.weights
        X, y, weights = (
            block.X[..., head, :],
            block.y[..., head, :],
            None if weights is None else weights[..., head],
        )
        shift, _ = means(ops, replace(block, X=X, y=y, weights=weights))
        return shift, Gram(shift).on_block(ops, block), block.counts(ops)


def means(ops: Backend, block: Block) -> tuple[Shift, Array]:
    """The weighted means of some rows, and their weight."""
    xp, X, y, weights = ops.xp, ops.cast(block.X, block.dtype), ops.cast(block.y, block.dtype), block.weights
    if weights is None:
        share = ops.full((*y.shape[:-2], 1, X.shape[-2]), 1 / X.shape[-2], X)
        total = share[..., 0, :1]  # any number will do that is the same for equal parts
    else:
        absent, total = weights[..., None] == 0, xp.sum(weights, axis=-1, keepdims=True)
        X, y = xp.where(absent, 0.0, X), xp.where(absent, 0.0, y)
        share = (weights / positive(ops, total))[..., None, :]
    x_mean, y_mean = (share @ X)[..., 0, :], (share @ y)[..., 0, :]
    if y_mean.ndim > 1:
        y_mean = xp.broadcast_to(y_mean, (*x_mean.shape[:-1], y_mean.shape[-1]))
    return Shift(x_mean, y_mean), total


def shifted_columns(ops: Backend, block: Block, shift: Shift) -> Array:
    """Those of X and then of y, `(p + k, rows)`, for a single problem."""
    design = block.shifted(ops, shift)
    return ops.xp.concat([design.x, design.y])


@pytree
class ColumnSums(SumByLabel):
    """The weighted sums of X - shift and y - shift, for a single problem."""

    shift: Shift
    count: int = static()

    def values(self, ops: Backend, block: Block) -> Array:
        return block.weighted(shifted_columns(ops, block, self.shift))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.shift.x.shape[0] + self.shift.y.shape[0],)


class MeanSizes(NamedTuple):
    root_weight: Array  # (..., 1)
    x: Array  # (..., p)
    y: Array  # (..., k)
    negative_weights: Array  # (...) their number


@pytree
class Magnitudes(Pass):
    """The mean absolute values of the columns. It squares nothing, so it cannot overflow."""

    zero: Shift
    share: Array  # (...) one over the number of rows

    def on_block(self, ops: Backend, block: Block) -> MeanSizes:
        xp, design = ops.xp, block.shifted(ops, self.zero)
        ones = xp.ones_like(design.first_column(ops))
        weights = block.weighted(ones)
        root, x, y = (
            ops.columns.cross(ones * self.share[..., None, None], xp.abs(values))[..., 0, :]
            for values in (xp.sqrt(xp.abs(weights)), design.x, design.y)
        )
        return MeanSizes(root, x, y, xp.count_nonzero((weights < 0) & (weights > -math.inf), axis=(-2, -1)))


@pytree
class ColumnProducts(Pass):
    """Weighted products of each column of a wide X - shift with those of a finite y, and with itself."""

    shift: Array
    square = False

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        x = ops.columns.centre(block.X, self.shift, block.weights)
        weighted = block.weighted(x)
        squares = ops.columns.squares(x) if block.weights is None else ops.columns.total(weighted * x)
        return ops.columns.cross(weighted, block.y.mT), squares
