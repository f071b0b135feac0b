"""Fitted values, residuals and intervals for rows of data. Rows are on the last axis."""

import math

from anyols._array import Array, Backend, compiled, pytree
from anyols._inference import coefficients, sandwich
from anyols._inference.estimates import Estimates
from anyols._kernels import Block, Design, Fitted
from anyols._linalg import Solution
from anyols._rows import Rows

_MANY_ROWS = 2**14  # for fewer, the test of the offsets costs more than it saves
_MOST_CANCELLED = 100  # two digits


def shifted_design(ops: Backend, X: Array, solution: Solution) -> Design:
    """Columns less the shift, `(..., outcomes or 1, p, rows)`."""
    return Design(ops.columns.centre(X[..., None, :, :], solution.x_shift), None)


@pytree
class _TrackedFitted(Fitted):
    """Zero times NaN would carry an incomplete row, or a failed fit, into the derivatives of the others."""

    def combine(self, ops: Backend, x: Array, beta: Array) -> Array:
        xp, no_x, no_beta = ops.xp, ops.xp.isnan(x), ops.xp.isnan(beta)
        values = Fitted.combine(self, ops, xp.where(no_x, 0.0, x), xp.where(no_beta, 0.0, beta))
        return xp.where(xp.any(no_x, axis=-2) | xp.any(no_beta, axis=-1, keepdims=True), math.nan, values)


def _fitted(fit: Estimates, rows: Rows, residuals: bool) -> Fitted:
    kind, solution = _TrackedFitted if fit.tracked or rows.stored.tracked else Fitted, fit.solution
    return kind(solution.x_shift, solution.y_shift, solution.beta, fit.intercept, residuals)


def _on_block(ops: Backend, block: Block, job: Fitted) -> Array:
    return job.on_block(ops, block)


def _error_block(ops: Backend, block: Block, fit: Estimates, new_row: bool) -> Array:
    """The standard error of the fitted mean, or of a new observation about it."""
    directions = shifted_design(ops, block.X, fit.solution).combine(fit.r_inverse.mT, fit.intercept).mT
    error = sandwich.standard_errors(fit, directions)
    if not new_row:
        return error
    noise = fit.noise[..., None]
    if block.weights is not None and not block.frequency:
        noise = noise / ops.xp.sqrt(block.weights)[..., None, :]
    return ops.xp.hypot(error, noise)


@compiled
def predict(fit: Estimates, rows: Rows) -> Array:
    ops, xp, solution = fit.ops, fit.ops.xp, fit.solution
    if (values := rows.in_one_kernel(job := _fitted(fit, rows, False))) is not None:
        return values
    is_plain = not fit.tracked and solution.r_inverse.shape[:-2] == (1,)
    if is_plain and rows.length >= _MANY_ROWS and rows.stored.X.dtype == rows.dtype != xp.float32:
        # Shifting the rows takes most of the time, and is needed only where large offsets cancel.
        first = int(fit.intercept)
        slopes = solution.beta[:, first:]
        offsets = solution.x_shift * slopes
        size = xp.abs(solution.y_shift) + solution.residual_norm / xp.sqrt(fit.real(solution.nobs))
        if not ops.may_hold(xp.sum(xp.abs(offsets), axis=-1) > _MOST_CANCELLED * size):
            constant = solution.y_shift + xp.sum(solution.beta[:, :first], axis=-1) - xp.sum(offsets, axis=-1)
            outputs = job.outputs - slopes.shape[1]
            return rows.map(lambda _, block: slopes @ block.X.mT + constant[:, None], outputs=outputs)
    return rows.map(_on_block, job, outputs=job.outputs)


@compiled
def residuals(fit: Estimates, rows: Rows) -> Array:
    values = rows.in_one_kernel(job := _fitted(fit, rows, True))
    return rows.map(_on_block, job, outputs=job.outputs) if values is None else values


@compiled
def interval(fit: Estimates, rows: Rows, *, kind: str, level: float) -> tuple[Array, Array]:
    scores = 0 if fit.vcov.meat is None else math.prod(fit.solution.beta.shape)
    error = rows.map(
        _error_block, fit, kind == "prediction", outputs=_fitted(fit, rows, False).outputs + scores
    )
    limits = coefficients.interval(fit, predict(fit, rows), error, fit.df_inference[..., None], level)
    return limits[..., 0], limits[..., 1]
