"""One step of iterative refinement, with the gradient in more than the working precision."""

from anyols._backends import Array, Backend, compiled, splitting
from anyols._backends.splitting import Grid, SplitGradient
from anyols._masks import all_finite, power_of_two
from anyols._rows import Block, Rows
from anyols._solver.conditioning import Norms, origin
from anyols._solver.estimate import Estimate, corrected, kept_basis, unshift
from anyols._solver.passes import Shift
from anyols._solver.settings import tolerances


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
    grid = _lay_grid(rows.ops, estimate, shift, x, y, root_weight, nobs)
    return _corrected(rows.ops, estimate, shift, grid, rows.sweep(_gradient, grid, fusable=True))


def _gradient(ops: Backend, block: Block, grid: Grid) -> SplitGradient:
    return ops.split_gradient(block.X, block.y, block.weights, grid)


@compiled
def _corrected(
    ops: Backend, estimate: Estimate, shift: Shift, grid: Grid, sums: SplitGradient
) -> tuple[Estimate, Array]:
    xp, intercept = ops.xp, estimate.beta.shape[-1] > shift.x.shape[-1]
    gradient = (sums.exact + sums.rest) / grid.residual_scale
    ones, off_grid = gradient[..., :1], shift.x[..., None, :] * grid.x_scale - grid.x_shift
    gradient = (gradient[..., 1:] - ones * off_grid) / grid.x_scale
    if intercept:
        gradient = xp.concat([ones, gradient], axis=-1)
    root = xp.sqrt(grid.weight_scale)
    along = gradient @ (estimate.basis / root)
    start = estimate._replace(beta=xp.zeros_like(estimate.beta))
    change = corrected(ops, start, along, sums.squares, (1 / grid.y_scale / root)[..., 0])
    refined = change._replace(beta=estimate.beta + change.beta)

    coef = refined.beta
    if intercept:
        # The intercept is minus the residual of a row of zeros, which the split gives without cancellation.
        zero = origin(ops, shift)
        whole, part = splitting.residuals(ops, zero.x[..., None, :], zero.y[..., None, :], None, grid)[2:]
        moved = unshift(ops, change.beta, shift._replace(y=zero.y))[..., :1]
        coef = xp.concat([moved - (whole + part) / grid.y_scale, coef[..., 1:]], axis=-1)
    # Near the ends of the floating range the grids themselves overflow.
    finite = xp.all(all_finite(ops, coef, refined.residual_norm[..., None]), axis=-1)
    return ops.select(finite, (refined, coef), (estimate, unshift(ops, estimate.beta, shift)))


@compiled
def _lay_grid(
    ops: Backend, estimate: Estimate, shift: Shift, x: Norms, y: Norms, root_weight: Array, nobs: Array
) -> Grid:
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
    return Grid(
        x_scale=x_scale[..., None, :],
        x_shift=xp.round(x_shift)[..., None, :],
        slopes=slopes,
        y_scale=y_scale,
        y_shift=xp.round(y_shift),
        constant=xp.round(constant),
        constant_rest=rest - slopes @ (x_shift - xp.round(x_shift))[..., None],
        residual_scale=scale(residual_size * y_scale[..., 0] / steps)[..., None],
        weight_scale=scale(root_weight**2 / count)[..., None],
    )
