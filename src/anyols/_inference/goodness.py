"""Statistics of the model as a whole, by R's conventions."""

import math

from anyols._array import Array
from anyols._inference.estimates import Estimates
from anyols._inference.sandwich import fvalue, slope_count, slope_effects
from anyols._linalg import ROUNDING_UNITS, tolerances
from anyols._status import Status


def rss(fit: Estimates) -> Array:
    return fit.solution.residual_norm**2


def outcome_norm(fit: Estimates, centred: bool) -> Array:
    """The weighted length of y, about its mean or about zero."""
    xp, solution = fit.ops.xp, fit.solution
    if centred and fit.absorbed is not None:
        return fit.absorbed.y_norm
    length = xp.hypot(fit.ops.linalg.norm(slope_effects(fit)), solution.residual_norm)
    if centred or not fit.intercept:
        return length
    ones = solution.r_factor[..., 0, :]
    return xp.hypot(length, fit.ops.linalg.dot(ones, solution.beta) + ones[..., 0] * solution.y_shift)


def _shares(fit: Estimates) -> tuple[Array, Array]:
    """The explained and the unexplained share of the variation, each without cancellation."""
    explained, left = fit.ops.linalg.norm(slope_effects(fit)), fit.solution.residual_norm
    total = fit.nan_where(fit.has(Status.CONSTANT_OUTCOME), fit.ops.xp.hypot(explained, left))
    return (explained / total) ** 2, (left / total) ** 2


def r2(fit: Estimates) -> Array:
    if fit.absorbed is None:
        return r2_within(fit)
    total = fit.absorbed.y_norm
    origin = fit.ops.xp.abs(fit.absorbed.y_origin) * fit.real(fit.solution.nobs) ** 0.5
    constant = total <= ROUNDING_UNITS * tolerances(fit.ops, total.dtype).eps * origin
    return 1 - (fit.solution.residual_norm / fit.nan_where(constant, total)) ** 2


def r2_within(fit: Estimates) -> Array:
    return _shares(fit)[0]


def r2_adj(fit: Estimates) -> Array:
    df = fit.real(fit.df_resid)
    if fit.absorbed is not None:
        return 1 - (1 - r2(fit)) * (fit.real(fit.solution.nobs) - 1) / fit.nan_where(df < 1, df)
    explained, left = _shares(fit)
    return explained - left * slope_count(fit) / fit.nan_where(df < 1, df)


def f_pvalue(fit: Estimates) -> Array:
    xp = fit.ops.xp
    return xp.exp(fit.ops.tails.log_f_tail(xp.log(fvalue(fit)), slope_count(fit), fit.df_inference))


def loglik(fit: Estimates) -> Array:
    xp, solution = fit.ops.xp, fit.solution
    n = fit.real(solution.nobs)
    value = (solution.log_weight - n * (math.log(2 * math.pi) + 1)) / 2
    value = value - n * xp.log(solution.residual_norm / xp.sqrt(n))
    return fit.nan_where(fit.has(Status.PERFECT_FIT | Status.NO_DEGREES_OF_FREEDOM), value)


def aic(fit: Estimates) -> Array:
    return 2 * (fit.real(fit.rank) + 1) - 2 * loglik(fit)  # R counts sigma as a parameter


def bic(fit: Estimates) -> Array:
    return fit.ops.xp.log(fit.real(fit.solution.nobs)) * (fit.real(fit.rank) + 1) - 2 * loglik(fit)
