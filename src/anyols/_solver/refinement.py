"""One step of iterative refinement, with the gradient taken to about 20 bits beyond the working precision.

Each factor is split into a whole number of grid steps and a remainder. Products of the whole numbers are
exact in plain matrix multiplication, and the rest are small. A value too large for its grid rounds as it
would have without the split.
"""

from typing import NamedTuple

from anyols._backends import Array, Backend, compiled
from anyols._masks import all_finite, power_of_two
from anyols._rows import Block, Rows
from anyols._solver.conditioning import Norms, origin
from anyols._solver.estimate import Estimate, corrected, kept_basis, unshift
from anyols._solver.passes import Shift
from anyols._solver.settings import tolerances


class _Grid(NamedTuple):
    """The model in grid steps: x and y are multiplied by their scales, which are powers of two."""

    zero: Shift
    x_scale: Array  # (..., p, 1)
    x_shift: Array  # (..., p, 1), whole
    y_scale: Array  # (..., k, 1)
    y_shift: Array  # (..., k, 1), whole
    slopes: Array  # (..., k, p)
    constant: Array  # (..., k, 1), whole
    constant_rest: Array
    residual_scale: Array  # (..., k, 1)
    weight_scale: Array  # (..., 1, 1)


@compiled
def misses_target(ops: Backend, estimate: Estimate, shift: Shift, x: Norms, y: Norms, nobs: Array) -> Array:
    """Whether rounding is likely to have moved a coefficient by more than the target."""
    xp, tol = ops.xp, tolerances(ops, estimate.beta.dtype)
    basis, beta = kept_basis(ops, estimate.basis, estimate.kept), estimate.beta
    condition = ops.norm(ops.norm(basis) * x.shifted)[..., None]
    per_row = ops.norm(beta * x.shifted[..., None, :]) + y.shifted + condition * estimate.residual_norm
    # Errors of single rows average out; those of the last correction do not.
    noise = per_row / xp.sqrt(ops.cast(nobs, beta.dtype))[..., None] + estimate.moved
    bread = unshift(ops, basis.mT, shift._replace(y=xp.zeros_like(basis[..., 0]))).mT
    error = noise[..., None] * ops.norm(bread)[..., None, :]
    coef = unshift(ops, beta, shift)
    if beta.shape[-1] > shift.x.shape[-1]:
        cancelled = xp.abs(shift.y) + ops.norm(beta[..., 1:] * shift.x[..., None, :])
        error = xp.concat([error[..., :1] + cancelled[..., None], error[..., 1:]], axis=-1)
    return xp.any(tol.eps * error > tol.target * xp.abs(coef), axis=(-2, -1))


def refine(
    rows: Rows, estimate: Estimate, shift: Shift, x: Norms, y: Norms, root_weight: Array, nobs: Array
) -> tuple[Estimate, Array]:
    """The improved estimate, and its unshifted coefficients. `root_weight` is the norm of the ones."""
    ops, xp = rows.ops, rows.ops.xp
    p = shift.x.shape[-1]
    intercept = estimate.beta.shape[-1] > p
    grid = _lay_grid(ops, estimate, shift, x, y, root_weight, nobs)
    exact, rest, squares = rows.sweep(_gradient, grid)

    gradient = (exact + rest) / grid.residual_scale
    ones = gradient[..., :1]
    x_scale = grid.x_scale.mT
    gradient = (gradient[..., 1:] - ones * (shift.x[..., None, :] * x_scale - grid.x_shift.mT)) / x_scale
    if intercept:
        gradient = xp.concat([ones, gradient], axis=-1)
    root = xp.sqrt(grid.weight_scale)
    along = gradient @ (estimate.basis / root)
    start = estimate._replace(beta=xp.zeros_like(estimate.beta))
    change = corrected(ops, start, along, squares, (1 / grid.y_scale / root)[..., 0])
    refined = change._replace(beta=estimate.beta + change.beta)

    coef = refined.beta
    if intercept:
        # The intercept is minus the residual of a row of zeros, which the split gives without cancellation.
        whole, part = _residuals(
            ops, Block(grid.zero.x[..., None, :], grid.zero.y[..., None, :], None), grid
        )[2:]
        moved = unshift(ops, change.beta, shift._replace(y=grid.zero.y))[..., :1]
        coef = xp.concat([moved - (whole + part) / grid.y_scale, coef[..., 1:]], axis=-1)
    # Near the ends of the floating range the grids themselves overflow.
    finite = xp.all(all_finite(ops, coef, refined.residual_norm[..., None]), axis=-1)
    return ops.select(finite, (refined, coef), (estimate, unshift(ops, estimate.beta, shift)))


@compiled
def _lay_grid(
    ops: Backend, estimate: Estimate, shift: Shift, x: Norms, y: Norms, root_weight: Array, nobs: Array
) -> _Grid:
    xp, tol = ops.xp, tolerances(ops, estimate.beta.dtype)
    beta, p = estimate.beta, shift.x.shape[-1]
    first = beta.shape[-1] - p
    count = ops.cast(nobs, beta.dtype)[..., None]
    # Two factors and the growth of a sum over the rows have to fit in one significand.
    steps = xp.sqrt(1 / (64 * tol.eps * xp.sqrt(count)))
    steps = xp.where(steps < 64, 64.0, steps)

    def scale(size: Array) -> Array:
        return 1 / power_of_two(ops, size)

    x_size = x.shifted / root_weight
    y_size = y.shifted / root_weight + xp.sum(xp.abs(beta) * x_size[..., None, :], axis=-1)
    x_scale, y_scale = scale(x_size[..., first:] / steps), scale(y_size / steps**2)[..., None]
    residual_size = estimate.residual_norm / root_weight + tol.eps * y_size

    x_shift, y_shift = shift.x * x_scale, shift.y[..., None] * y_scale
    slopes = beta[..., first:] * y_scale / x_scale[..., None, :]
    constant = xp.sum(beta[..., :first], axis=-1, keepdims=True) * y_scale
    rest = (constant - xp.round(constant)) + (y_shift - xp.round(y_shift))
    return _Grid(
        zero=origin(ops, shift),
        x_scale=x_scale[..., None],
        x_shift=xp.round(x_shift)[..., None],
        y_scale=y_scale,
        y_shift=xp.round(y_shift),
        slopes=slopes,
        constant=xp.round(constant),
        constant_rest=rest - slopes @ (x_shift - xp.round(x_shift))[..., None],
        residual_scale=scale(residual_size * y_scale[..., 0] / steps)[..., None],
        weight_scale=scale(root_weight**2 / count)[..., None],
    )


def _split(
    ops: Backend, columns: Array, weights: Array | None, zero: Array, scale: Array, shift: Array
) -> tuple[Array, Array]:
    """Whole grid steps from the shift, and the remainder."""
    high, low = ops.exact_parts(columns, zero.dtype)
    values = ops.centre(high, zero, weights)
    values *= scale
    whole = ops.xp.round(values)
    values -= whole
    whole -= shift
    return whole, values if low is None else values + ops.centre(low, zero, weights) * scale


def _residuals(ops: Backend, block: Block, grid: _Grid) -> tuple[Array, Array, Array, Array]:
    """The split columns of X, then the residuals as an exact part and a small one."""
    x_whole, x_rest = _split(ops, block.X, block.weights, grid.zero.x, grid.x_scale, grid.x_shift)
    y_whole, y_rest = _split(ops, block.y, block.weights, grid.zero.y, grid.y_scale, grid.y_shift)
    slopes = ops.xp.round(grid.slopes)
    y_whole -= grid.constant
    y_whole -= slopes @ x_whole
    y_rest -= grid.constant_rest
    y_rest -= (grid.slopes - slopes) @ x_whole
    y_rest -= grid.slopes @ x_rest
    return x_whole, x_rest, y_whole, y_rest


def _gradient(ops: Backend, block: Block, grid: _Grid) -> tuple[Array, Array, Array]:
    """Products of the residuals with [1, X], as an exact part and the rest, and their sums of squares."""
    xp = ops.xp
    x_whole, x_rest, exact, small = _residuals(ops, block, grid)
    residuals, scale = exact + small, grid.residual_scale
    if block.weights is None:
        squares = ops.squares(residuals) * grid.weight_scale[..., 0]
        scale = scale * grid.weight_scale
    else:
        weights = block.weights[..., None, :] * grid.weight_scale
        squares = ops.squares(residuals * xp.sqrt(weights))
        scale = scale * weights
    residuals *= scale
    exact *= scale
    small *= scale
    whole = xp.round(residuals)
    exact -= whole
    small += exact

    def with_ones(part: Array, products: Array) -> Array:
        return xp.concat([ops.total(part)[..., None], products], axis=-1)

    rest = ops.cross(small, x_whole) + ops.cross(residuals, x_rest)
    return with_ones(whole, ops.cross(whole, x_whole)), with_ones(small, rest), squares
