"""Products of the residuals with the columns, to about 20 bits beyond the working precision.

Each factor is split into a whole number of grid steps and a remainder. Products of the whole numbers are
exact in plain matrix multiplication, and the rest are small. A value too large for its grid rounds as it
would have without the split.
"""

from typing import NamedTuple

from anyols._array import Array, Backend, pytree
from anyols._kernels.base import Pass
from anyols._kernels.block import Block


class Grid(NamedTuple):
    """A model in grid steps: x and y are multiplied by their scales, which are powers of two."""

    x_scale: Array  # (..., 1, p)
    x_shift: Array  # (..., 1, p), whole
    slopes: Array  # (..., k, p)
    y_scale: Array  # (..., k, 1)
    y_shift: Array  # (..., k, 1), whole
    constant: Array  # (..., k, 1), whole
    constant_rest: Array
    residual_scale: Array  # (..., k, 1)
    weight_scale: Array  # (..., 1, 1)


class SplitSums(NamedTuple):
    """Weighted products of the residuals with [1, X - shift], in grid steps."""

    exact: Array  # (..., k, 1 + p)
    rest: Array
    squares: Array
    """(..., k), of the residuals."""


def _split(
    ops: Backend, columns: Array, weights: Array | None, scale: Array, shift: Array
) -> tuple[Array, Array]:
    """Whole grid steps from the shift, and the remainder."""
    zero = ops.xp.zeros_like(scale[..., 0])
    high, low = ops.columns.exact_parts(columns, zero.dtype)
    values = ops.columns.centre(high, zero, weights)
    values *= scale
    whole = ops.xp.round(values)
    values -= whole
    whole -= shift
    return whole, values if low is None else values + ops.columns.centre(low, zero, weights) * scale


def split_residuals(
    ops: Backend, X: Array, y: Array, weights: Array | None, grid: Grid
) -> tuple[Array, Array, Array, Array]:
    """The split columns of X, then the residuals as an exact part and a small one."""
    x_whole, x_rest = _split(ops, X, weights, grid.x_scale.mT, grid.x_shift.mT)
    y_whole, y_rest = _split(ops, y, weights, grid.y_scale, grid.y_shift)
    slopes = ops.xp.round(grid.slopes)
    y_whole -= grid.constant
    y_whole -= slopes @ x_whole
    y_rest -= grid.constant_rest
    y_rest -= (grid.slopes - slopes) @ x_whole
    y_rest -= grid.slopes @ x_rest
    return x_whole, x_rest, y_whole, y_rest


@pytree
class SplitGradient(Pass):
    grid: Grid
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> SplitSums:
        xp, grid, weights = ops.xp, self.grid, block.weights
        x_whole, x_rest, exact, small = split_residuals(ops, block.X, block.y, weights, grid)
        left, scale = exact + small, grid.residual_scale
        if weights is None:
            squares = ops.columns.squares(left) * grid.weight_scale[..., 0]
            scale = scale * grid.weight_scale
        else:
            weights = weights[..., None, :] * grid.weight_scale
            squares = ops.columns.squares(left * xp.sqrt(weights))
            scale = scale * weights
        left *= scale
        exact *= scale
        small *= scale
        whole = xp.round(left)
        exact -= whole
        small += exact

        def with_ones(part: Array, products: Array) -> Array:
            return xp.concat([ops.columns.total(part)[..., None], products], axis=-1)

        rest = ops.columns.cross(small, x_whole) + ops.columns.cross(left, x_rest)
        return SplitSums(with_ones(whole, ops.columns.cross(whole, x_whole)), with_ones(small, rest), squares)
