"""Iterative refinement (Björck 1996, section 2.9): β gains R⁻¹·Qᵀe, for the residuals e of the rows.

In the working precision, that recovers what was lost by subtracting sums of squares. With Aᵀe in extra
precision, it also recovers what an ill-conditioned design has cost.
"""

import functools

from anyols._array import Array, Backend, all_finite, compiled, map_leaves, power_of_two
from anyols._kernels import Grid, ResidualProducts, SplitGradient, SplitSums, split_residuals
from anyols._linalg.accuracy import assess, needs_refining
from anyols._linalg.iterate import Factored, Iterate, corrected
from anyols._linalg.problem import Problem
from anyols._linalg.settings import Settings, tolerances
from anyols._rows import Rows, Source


def refinement(
    source: Source, rows: Rows, problem: Problem, found: Factored, settings: Settings
) -> tuple[Iterate, Array, Array]:
    """The iterate after whichever steps it needs, its unshifted coefficients, and the status."""
    ops, iterate = source.ops, found.iterate
    verdict = assess(ops, found, problem, method=settings.method)
    reread = functools.partial(correct_from_residuals, source, problem, iterate)
    iterate = ops.flow.when(verdict.reread, reread, iterate)
    coef, needed = needs_refining(ops, iterate, problem, verdict)
    if settings.refine and settings.method.accurate:
        iterate, coef = ops.flow.when(
            needed, lambda: _in_extra_precision(rows, problem, iterate), (iterate, coef)
        )
    return iterate, coef, verdict.status


def correct_from_residuals(source: Source, problem: Problem, iterate: Iterate) -> Iterate:
    qty, squares = source.reduce(ResidualProducts(problem.linear_map(iterate.r_inverse, iterate.beta)))
    return corrected(source.ops, iterate, qty, squares, problem.y_scale)


def _in_extra_precision(rows: Rows, problem: Problem, iterate: Iterate) -> tuple[Iterate, Array]:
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
