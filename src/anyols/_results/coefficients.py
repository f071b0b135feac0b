"""Coefficients, their covariance, and tests and intervals for them one at a time."""

import math
from typing import Any

from anyols._backends import Array, compiled
from anyols._results import sandwich
from anyols._results.estimates import Estimates


def coef(fit: Estimates) -> Array:
    return fit.nan_where(fit.aliased, fit.solution.coef)


def stderr(fit: Estimates) -> Array:
    return fit.nan_where(fit.aliased, sandwich.standard_errors(fit, fit.bread))


def tvalues(fit: Estimates) -> Array:
    return fit.nan_where(fit.untestable[..., None], coef(fit) / stderr(fit))


def log_p(fit: Estimates, t: Array) -> Array:
    """The log of the two-sided p-values of the statistics on the last axis of `t`."""
    xp, df = fit.ops.xp, fit.df_inference[..., None]
    return fit.ops.log_f_tail(2 * xp.log(xp.abs(t)), xp.ones_like(df), df)


def pvalues(fit: Estimates) -> Array:
    return fit.ops.xp.exp(log_p(fit, tvalues(fit)))


def log10_pvalues(fit: Estimates) -> Array:
    return log_p(fit, tvalues(fit)) / math.log(10)


def interval(fit: Estimates, centre: Array, error: Array, level: float) -> Array:
    margin = error * fit.ops.t_critical(level, fit.df_inference)[..., None]
    return fit.ops.xp.stack([centre - margin, centre + margin], axis=-1)


@compiled
def conf_int(fit: Estimates, *, level: float) -> Array:
    return interval(fit, coef(fit), stderr(fit), level)


def cov(fit: Estimates) -> Array:
    return _blank_aliased(fit, sandwich.covariance(fit, fit.bread))


def cov_unscaled(fit: Estimates) -> Array:
    bread = fit.bread
    return _blank_aliased(fit, bread @ bread.mT)


def _blank_aliased(fit: Estimates, matrix: Array) -> Array:
    aliased = fit.aliased
    return fit.nan_where(aliased[..., None] | aliased[..., None, :], matrix)


def sample(fit: Estimates, shape: tuple[int, ...], seed: Any) -> Array:
    centre = coef(fit)
    draws = fit.ops.standard_normal((math.prod(shape), *centre.shape), seed, centre)
    xp = fit.ops.xp
    moved = xp.moveaxis(xp.moveaxis(draws, 0, -2) @ sandwich.covariance_root(fit, fit.bread).mT, -2, 0)
    return xp.reshape(centre + moved * fit.noise[..., None], (*shape, *centre.shape))
