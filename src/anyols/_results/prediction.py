"""Fitted values, residuals and intervals for rows of data. Rows are on the last axis until the end."""

import math

from anyols._backends import Array, Backend, compiled
from anyols._results import coefficients
from anyols._results.estimates import Estimates
from anyols._rows import ArrayRows, Block
from anyols._solver.passes import combine


def shifted_design(ops: Backend, block: Block, fit: Estimates) -> Array:
    """The block's columns less the shift, `(..., outcomes or 1, p, rows)`."""
    return ops.centre(block.X[..., None, :, :], fit.solution.x_shift)


def shifted_fit(x: Array, fit: Estimates) -> Array:
    """Fitted values less the shift of y. Large offsets cancel in the shifted data, where that is exact."""
    beta = fit.solution.beta
    if x.shape[-3] == 1:
        return combine(beta, x[..., 0, :, :])
    return combine(beta[..., None, :], x)[..., 0, :]


def _predict_block(ops: Backend, block: Block, fit: Estimates) -> Array:
    return shifted_fit(shifted_design(ops, block, fit), fit) + fit.solution.y_shift[..., None]


def _residual_block(ops: Backend, block: Block, fit: Estimates) -> Array:
    return ops.centre(block.y, fit.solution.y_shift) - shifted_fit(shifted_design(ops, block, fit), fit)


def _error_block(ops: Backend, block: Block, fit: Estimates) -> Array:
    return fit.spread(combine(fit.basis.mT, shifted_design(ops, block, fit)).mT)


def _outputs(fit: Estimates) -> int:
    """How many values a row of data becomes, at most."""
    solution = fit.solution
    return math.prod(solution.y_shift.shape) + math.prod(solution.x_shift.shape)


@compiled
def predict(fit: Estimates, rows: ArrayRows) -> Array:
    return rows.map(_predict_block, fit, outputs=_outputs(fit)).mT


@compiled
def residuals(fit: Estimates, rows: ArrayRows) -> Array:
    return rows.map(_residual_block, fit, outputs=_outputs(fit)).mT


@compiled
def interval(fit: Estimates, rows: ArrayRows, *, kind: str, level: float) -> Array:
    ops, xp = fit.ops, fit.ops.xp
    error = rows.map(_error_block, fit, outputs=_outputs(fit))
    if kind == "prediction":
        noise = fit.noise[..., None]
        if rows.weights is not None:
            noise = noise / xp.sqrt(ops.cast(rows.weights, noise.dtype))[..., None, :]
        error = xp.hypot(error, noise)
    return xp.moveaxis(coefficients.interval(fit, predict(fit, rows).mT, error, level), -3, -2)
