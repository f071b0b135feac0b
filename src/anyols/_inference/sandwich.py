"""The one sandwich product. A direction is an estimate's row in the orthonormal basis of the design."""

from dataclasses import replace

from anyols._array import Array, compiled, flag, nonnegative, positive
from anyols._inference.estimates import Estimates
from anyols._linalg import tolerances
from anyols._status import FAILED, NO_COVARIANCE, Status


def standard_errors(fit: Estimates, directions: Array, lengths: Array | None = None) -> Array:
    """For `(..., r, q)` directions, whose `lengths` may be known. NaN where there is no variance."""
    ops, xp, meat = fit.ops, fit.ops.xp, fit.vcov.meat
    lengths = ops.linalg.norm(directions) if lengths is None else lengths
    if meat is None:
        return fit.times_noise(lengths, 1)
    unit = directions / positive(ops, lengths)[..., None]
    variance = ops.linalg.dot(unit @ meat, unit)
    undefined = (variance <= _rounding(fit, unit)) & ~fit.has(Status.PERFECT_FIT)[..., None]
    undefined = (undefined | _unidentified(fit, unit)) & (lengths != 0)
    root = xp.where(variance <= 0, 0.0, xp.sqrt(xp.where(variance <= 0, 1.0, variance)))
    return fit.nan_where(undefined, fit.times_noise(lengths * root, 1))


def covariance(fit: Estimates, directions: Array) -> Array:
    scaled, meat = fit.times_noise(directions, 2), fit.vcov.meat
    if meat is None:
        return scaled @ scaled.mT
    product = scaled @ meat @ scaled.mT
    undefined = fit.ops.xp.isnan(standard_errors(fit, directions))
    return fit.nan_where(undefined[..., None] | undefined[..., None, :], (product + product.mT) / 2)


def covariance_root(fit: Estimates, directions: Array) -> Array:
    """L with L·Lᵀ the covariance over the noise squared, less any negative part of a multi-way estimate."""
    ops, xp, meat = fit.ops, fit.ops.xp, fit.vcov.meat
    if meat is None:
        return directions
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(meat), meat, 0.0))
    root = directions @ (vectors * xp.sqrt(nonnegative(ops, values))[..., None, :])
    return fit.nan_where(xp.isnan(standard_errors(fit, directions))[..., None], root)


def wald_f(fit: Estimates, axes: Array, effects: Array, count: Array) -> Array:
    """The F statistic of `count` estimates, `effects`, along orthonormal `axes`. Spare axes are zero."""
    ops, xp, meat = fit.ops, fit.ops.xp, fit.vcov.meat
    ratios, undefined = effects / fit.noise[..., None], fit.untestable | (count < 1)
    if meat is None or effects.shape[-1] == 0:
        return fit.nan_where(undefined, ops.linalg.dot(ratios, ratios) / count)
    spare = ops.linalg.dot(axes, axes) == 0
    middle = axes @ meat @ axes.mT + xp.where(spare[..., None], ops.eye(spare.shape[-1], meat), 0.0)
    r_inverse, condition = ops.linalg.factor(middle)
    flat = xp.any((xp.linalg.diagonal(middle) <= _rounding(fit, axes)) | _unidentified(fit, axes), axis=-1)
    undefined = undefined | flat | ~(condition * tolerances(ops, meat.dtype).pivot < 1)
    if fit.vcov.df is not None:
        undefined = undefined | (count > fit.vcov.df)
    whitened = (ratios[..., None, :] @ r_inverse)[..., 0, :]
    return fit.nan_where(undefined, ops.linalg.dot(whitened, whitened) / count)


def slope_effects(fit: Estimates) -> Array:
    """The fitted values in the orthonormal basis, less their mean: R's `effects`."""
    first = int(fit.intercept)
    factor, slopes = fit.solution.r_factor[..., first:, first:], fit.solution.beta[..., first:]
    if factor.shape[-3] == 1:  # broadcasting would copy it for each outcome on some backends
        return slopes @ factor[..., 0, :, :].mT
    return (factor @ slopes[..., None])[..., 0]


def slope_count(fit: Estimates) -> Array:
    if fit.absorbed is not None:
        return fit.real(fit.ops.xp.count_nonzero(~fit.aliased, axis=-1))
    return fit.real(fit.rank) - int(fit.intercept)


def fvalue(fit: Estimates) -> Array:
    """The slopes are zero exactly when their effects are, and the basis is already orthonormal."""
    beta, first = fit.solution.beta, int(fit.intercept)
    axes = fit.ops.xp.where(fit.aliased[..., None], 0.0, fit.ops.eye(beta.shape[-1], beta))
    return wald_f(fit, axes[..., first:, :], slope_effects(fit), slope_count(fit))


def with_status(fit: Estimates) -> Estimates:
    """`fit`, with a status that says what its meat leaves undefined."""
    if fit.vcov.meat is None:
        return fit
    floor, status = fit.in_parts(_floor_and_status)
    return Estimates(fit.solution, replace(fit.vcov, floor=floor, status=status))


@compiled
def _floor_and_status(fit: Estimates) -> tuple[Array, Array]:
    ops, xp = fit.ops, fit.ops.xp
    fit = Estimates(fit.solution, replace(fit.vcov, floor=rounding_floor(fit)))
    ordinary = ~fit.has(FAILED | NO_COVARIANCE | Status.NO_DEGREES_OF_FREEDOM)
    no_error = ordinary & xp.any(
        xp.isnan(standard_errors(fit, fit.coef_directions, fit.solution.unit_stderr)), axis=-1
    )
    no_test = ordinary & ~fit.untestable & (slope_count(fit) > 0) & xp.isnan(fvalue(fit))
    status = flag(ops, no_error, Status.UNDEFINED_ERROR) | flag(ops, no_test, Status.UNDEFINED_F)
    if fit.vcov.status is not None:
        status = status | xp.where(fit.has(FAILED), 0, fit.vcov.status)
    return fit.vcov.floor, status


def rounding_floor(fit: Estimates) -> Array:
    """The variance made by rounding residuals: row by row, and in step within clusters."""
    ops, solution = fit.ops, fit.solution
    fitted = fit.solution.terms_norm / positive(ops, solution.residual_norm)
    tol = tolerances(ops, fitted.dtype)
    # Beyond `close`, the solver has corrected its coefficients from the residuals.
    close = tol.cancellation**-0.5
    coefficients = fitted + tol.summing * (1 + ops.xp.where(fitted > close, close, fitted))
    per_cluster = fit.real(solution.nobs) / (fit.df_inference + 1)
    # A residual is a sum of many terms, and is allowed 32 roundings.
    return (32 * tol.eps * (1 + fitted)) ** 2 + (tol.eps * coefficients) ** 2 * per_cluster


def _rounding(fit: Estimates, unit: Array) -> Array:
    """The variance, along unit directions, that rounding in the meat or in the residuals could have made."""
    ops, xp, vcov = fit.ops, fit.ops.xp, fit.vcov
    sizes = xp.sqrt(xp.abs(xp.linalg.diagonal(vcov.meat)))[..., None, :]
    # An entry of the meat is a long sum, and is allowed 16 roundings.
    own = 16 * tolerances(ops, unit.dtype).eps * ops.linalg.dot(xp.abs(unit), sizes) ** 2
    return own if vcov.floor is None else own + vcov.floor[..., None] * ops.linalg.dot(unit, unit)


def _unidentified(fit: Estimates, unit: Array) -> Array:
    ops, null = fit.ops, fit.vcov.unidentified
    if null is None:
        return ops.full(unit.shape[:-1], False, unit, ops.xp.bool)
    size = 1 + ops.xp.sum(ops.xp.linalg.diagonal(null), axis=-1, keepdims=True)
    return ops.linalg.dot(unit @ null, unit) > tolerances(ops, null.dtype).pivot * size
