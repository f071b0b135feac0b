"""Iterative refinement (Björck 1996, section 2.9): β gains R⁻¹·Qᵀe, for the residuals e of the rows.

In the working precision, that recovers what was lost by subtracting sums of squares. With Aᵀe in extra
precision, it also recovers what an ill-conditioned design has cost.
"""

import math

from anyols._array import Array, Backend, compiled, map_leaves
from anyols._array.masks import all_finite, positive, power_of_two
from anyols._kernels.projected import ResidualProducts
from anyols._kernels.splitting import Grid, SplitGradient, SplitSums, split_residuals
from anyols._linalg.iterate import Iterate, corrected
from anyols._linalg.problem import Problem
from anyols._linalg.settings import MOST_CONTRACTION, tolerances
from anyols._rows import Rows, Source


def corrections_converge(ops: Backend, condition: Array) -> Array:
    """The Gram matrix's `condition` is the square of the design's."""
    return condition < (MOST_CONTRACTION / tolerances(ops, condition.dtype).eps) ** 2


def lost_by_subtraction(ops: Backend, iterate: Iterate) -> Array:
    """Whether some residual sum of squares is a small difference of large sums."""
    least = tolerances(ops, iterate.beta.dtype).cancellation ** 0.5 * iterate.last_step
    return ops.xp.any(iterate.residual_norm <= least, axis=-1)


def tolerable_step(ops: Backend, iterate: Iterate, problem: Problem) -> Array:
    """For each outcome, the largest last step whose rounding is likely to leave every coefficient on target."""
    xp, norm, tol = ops.xp, ops.linalg.norm, tolerances(ops, iterate.beta.dtype)
    beta, shift, lengths = iterate.beta, problem.shift, problem.x.shifted
    r_inverse = xp.where(iterate.kept[..., None, :], iterate.r_inverse, 0.0)
    condition = norm(norm(r_inverse) * lengths)[..., None]
    per_row = norm(beta * lengths[..., None, :]) + problem.y.shifted + condition * iterate.residual_norm
    allowed = tol.target / tol.eps * xp.abs(problem.unshift(beta))
    if problem.intercept:  # it is a difference of the shifts
        cancelled = xp.abs(shift.y) + norm(beta[..., 1:] * shift.x[..., None, :])
        allowed = xp.concat([allowed[..., :1] - cancelled[..., None], allowed[..., 1:]], axis=-1)
    sensitivity = ops.linalg.unit_stderr(r_inverse, shift.x if problem.intercept else None)[..., None, :]
    noise = xp.min(xp.where(sensitivity > 0, allowed / positive(ops, sensitivity), math.inf), axis=-1)
    return noise - per_row / xp.sqrt(problem.averaged_over)[..., None]  # rounding in single rows averages out


def correct_from_residuals(source: Source, problem: Problem, iterate: Iterate) -> Iterate:
    qty, squares = source.reduce(ResidualProducts(problem.linear_map(iterate.r_inverse, iterate.beta)))
    return corrected(source.ops, iterate, qty, squares, problem.y_scale)


def refine(rows: Rows, problem: Problem, iterate: Iterate) -> tuple[Iterate, Array]:
    """The iterate after a step in extra precision, and its unshifted coefficients."""
    grid = _lay_grid(rows.ops, iterate, problem)
    return _corrected(rows.ops, iterate, problem, grid, rows.reduce(SplitGradient(grid)))


@compiled
def _corrected(
    ops: Backend, iterate: Iterate, problem: Problem, grid: Grid, sums: SplitSums
) -> tuple[Iterate, Array]:
    xp, shift = ops.xp, problem.shift
    gradient = (sums.exact + sums.rest) / grid.residual_scale
    ones, off_grid = gradient[..., :1], shift.x[..., None, :] * grid.x_scale - grid.x_shift
    gradient = (gradient[..., 1:] - ones * off_grid) / grid.x_scale
    if problem.intercept:
        gradient = xp.concat([ones, gradient], axis=-1)
    root = xp.sqrt(grid.weight_scale)
    qty = gradient @ (iterate.r_inverse / root)
    start = iterate._replace(beta=xp.zeros_like(iterate.beta))
    change = corrected(ops, start, qty, sums.squares, (1 / grid.y_scale / root)[..., 0])
    refined = change._replace(beta=iterate.beta + change.beta)

    coef = refined.beta
    if problem.intercept:
        # The intercept is minus the residual of a row of zeros, which the split gives without cancellation.
        zero = map_leaves(xp.zeros_like, shift)
        *_, whole, part = split_residuals(ops, zero.x[..., None, :], zero.y[..., None, :], None, grid)
        moved = ops.linalg.unshift(change.beta, shift._replace(y=zero.y))[..., :1]
        coef = xp.concat([moved - (whole + part) / grid.y_scale, coef[..., 1:]], axis=-1)
    # Near the ends of the floating range the grids themselves overflow.
    finite = xp.all(all_finite(ops, coef, refined.residual_norm[..., None]), axis=-1)
    return ops.flow.select(finite, (refined, coef), (iterate, problem.unshift(iterate.beta)))


@compiled
def _lay_grid(ops: Backend, iterate: Iterate, problem: Problem) -> Grid:
    xp, tol = ops.xp, tolerances(ops, iterate.beta.dtype)
    beta, shift, root_weight, first = iterate.beta, problem.shift, problem.root_weight, int(problem.intercept)
    count = ops.cast(problem.counts.nobs, beta.dtype)[..., None]
    # Two factors and the growth of a sum over the rows have to fit in one significand.
    steps = xp.sqrt(1 / (64 * tol.eps * xp.sqrt(count)))
    steps = xp.where(steps < 64, 64.0, steps)

    def scale(size: Array) -> Array:
        return 1 / power_of_two(ops, size)

    x_size = problem.x.shifted / root_weight
    y_size = problem.y.shifted / root_weight + xp.sum(xp.abs(beta) * x_size[..., None, :], axis=-1)
    x_scale, y_scale = scale(x_size[..., first:] / steps), scale(y_size / steps**2)[..., None]
    residual_size = iterate.residual_norm / root_weight + tol.eps * y_size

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
