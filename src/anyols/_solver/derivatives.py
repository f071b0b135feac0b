"""Derivatives of a solution. It does not depend on the route to it, so the ladder is never differentiated.

One Cholesky QR step from the solution, with its shift, basis and rank held fixed, is the exact least-squares
solution of any nearby data. It is well conditioned, so its derivatives of every order are finite and right.
"""

from typing import NamedTuple

from anyols._backends import Array, Backend, Gram
from anyols._backends.frames import combine
from anyols._masks import positive
from anyols._rows import Block, Rows
from anyols._solver.estimate import unshift
from anyols._solver.fitted import aliased_of
from anyols._solver.passes import Shift, row_tallies
from anyols._solver.solution import Solution


class Step(NamedTuple):
    """A least-squares solution, and the change that makes the kept columns of its basis orthonormal."""

    beta: Array
    rss: Array
    change: Array
    gram: Array
    log_weight: Array


def with_derivatives(rows: Rows, solution: Solution) -> Solution:
    return rows.ops.differentiable(solution, rows, _solve_nearby)


def cholesky_qr_step(rows: Rows, shift: Shift, basis: Array, kept: Array, beta: Array, unit: Array) -> Step:
    """Least squares on the `kept` columns of `basis`, from `beta`. Residuals are in multiples of `unit`."""
    ops, xp = rows.ops, rows.ops.xp
    gram, log_weight = rows.sweep(_products, shift, basis, beta, unit)
    identity = ops.eye(basis.shape[-1], basis)
    change = xp.where(kept, ops.inverse_cholesky(xp.where(kept & kept.mT, gram.xx, identity)), 0.0)
    along = gram.yx @ change
    beta = beta + (along * unit[..., None]) @ (basis @ change).mT
    return Step(beta, gram.yy - ops.dot(along, along), change, gram.xx, log_weight)


def _solve_nearby(rows: Rows, solution: Solution) -> Solution:
    ops, xp = rows.ops, rows.ops.xp
    shift, basis = Shift(solution.x_shift[..., 0, :], solution.y_shift), solution.basis[..., 0, :, :]
    kept, unit = ~aliased_of(ops, solution), positive(ops, solution.residual_norm)
    beta, rss, change, gram, log_weight = cholesky_qr_step(rows, shift, basis, kept, solution.beta, unit)
    projected = ops.eye(basis.shape[-1], basis) - change @ (change.mT @ gram)
    return solution._replace(
        basis=(basis @ xp.where(kept, change, projected))[..., None, :, :],
        beta=beta,
        coef=unshift(ops, beta, shift),
        residual_norm=xp.where(rss > 0, xp.sqrt(xp.where(rss > 0, rss, 1.0)), 0.0) * unit,
        log_weight=solution.log_weight + log_weight[..., None],  # only its derivative is used
    )


def _products(
    ops: Backend, block: Block, shift: Shift, basis: Array, beta: Array, unit: Array
) -> tuple[Gram, Array]:
    """As `passes.projected_gram`, without roots of the weights, which have no derivative at zero."""
    xp, weights = ops.xp, block.weights
    x = ops.centre(block.X, shift.x, weights)
    u, residuals = (
        combine(basis.mT, x),
        (ops.centre(block.y, shift.y, weights) - combine(beta, x)) / unit[..., None],
    )
    weighted, squares, log_weight = u, residuals * residuals, xp.zeros_like(unit[..., 0])
    if weights is not None:
        weights = xp.where(weights == 0, 0.0, weights)  # an absent row has no derivative
        weighted, squares = u * weights[..., None, :], squares * weights[..., None, :]
        log_weight = ops.total(row_tallies(ops, block._replace(weights=weights))[1])
    return Gram(ops.cross(weighted, u), ops.cross(residuals, weighted), ops.total(squares)), log_weight
