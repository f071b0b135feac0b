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
    variance = ops.linalg.dot(ops.linalg.product(unit, meat), unit)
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
    linalg, ratios, undefined = fit.ops.linalg, effects / fit.noise[..., None], fit.untestable | (count < 1)
    if fit.vcov.meat is not None and effects.shape[-1]:
        r_inverse, singular = _whitening(fit, axes, count)
        ratios, undefined = linalg.product(ratios[..., None, :], r_inverse)[..., 0, :], undefined | singular
    return fit.nan_where(undefined, linalg.dot(ratios, ratios) / count)


def _whitening(fit: Estimates, axes: Array, count: Array) -> tuple[Array, Array]:
    """The inverse factor of the meat along the `axes`, and whether it is too nearly singular for a test."""
    ops, xp, meat = fit.ops, fit.ops.xp, fit.vcov.meat
    spare = ops.linalg.dot(axes, axes) == 0
    middle = ops.linalg.product(ops.linalg.product(axes, meat), axes.mT)
    middle += xp.where(spare[..., None], ops.eye(spare.shape[-1], axes), 0.0)
    r_inverse, condition = ops.linalg.factor(middle)
    flat = xp.any((xp.linalg.diagonal(middle) <= _rounding(fit, axes)) | _unidentified(fit, axes), axis=-1)
    singular = flat | ~(condition * tolerances(ops, axes.dtype).pivot < 1)
    return r_inverse, singular if fit.vcov.df is None else singular | (count > fit.vcov.df)


def slope_effects(fit: Estimates) -> Array:
    """The fitted values in the orthonormal basis, less their mean: R's `effects`."""
    first = int(fit.intercept)
    factor, slopes = fit.solution.r_factor[..., first:, first:], fit.solution.beta[..., first:]
    if factor.shape[-3] == 1:  # broadcasting would copy it for each outcome on some backends
        return fit.ops.linalg.product(slopes, factor[..., 0, :, :].mT)
    return (factor @ slopes[..., None])[..., 0]


def slope_count(fit: Estimates) -> Array:
    if fit.absorbed is not None:
        return fit.real(fit.ops.xp.count_nonzero(~fit.aliased, axis=-1))
    return fit.real(fit.rank) - int(fit.intercept)


def fvalue(fit: Estimates) -> Array:
    """The slopes are zero exactly when their effects are, and the basis is already orthonormal."""
    return wald_f(fit, _slope_axes(fit), slope_effects(fit), slope_count(fit))


def _slope_axes(fit: Estimates) -> Array:
    """A unit vector for each slope, or zeros if it is aliased. In place, they keep the layout of R⁻¹."""
    ops, r_inverse, first = fit.ops, fit.solution.r_inverse, int(fit.intercept)
    axes = ops.xp.zeros_like(r_inverse[..., first:, :])
    axes += ops.eye(r_inverse.shape[-1], r_inverse)[first:, :]
    axes *= fit.real(~fit.aliased[..., first:, None])
    return axes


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
    status, axes, count = flag(ops, no_error, Status.UNDEFINED_ERROR), _slope_axes(fit), slope_count(fit)
    if axes.shape[-2]:
        no_test = ordinary & ~fit.untestable & (count > 0) & _whitening(fit, axes, count)[1]
        status = status | flag(ops, no_test, Status.UNDEFINED_F)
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
    return ops.linalg.dot(ops.linalg.product(unit, null), unit) > tolerances(ops, null.dtype).pivot * size
