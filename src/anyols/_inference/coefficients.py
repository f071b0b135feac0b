"""Coefficients, their covariance, and tests and intervals for them one at a time."""

import math
from typing import Any

from anyols._array import Array, Backend, compiled
from anyols._inference import sandwich
from anyols._inference.estimates import Estimates


def coef(fit: Estimates) -> Array:
    return fit.nan_where(fit.aliased, fit.solution.coef)


def stderr(fit: Estimates) -> Array:
    if fit.vcov.meat is None:
        return fit.nan_where(fit.aliased, fit.times_noise(fit.solution.unit_stderr, 1))
    return fit.nan_where(
        fit.aliased, sandwich.standard_errors(fit, fit.coef_directions, fit.solution.unit_stderr)
    )


def tvalues(fit: Estimates) -> Array:
    return fit.nan_where(fit.untestable[..., None], coef(fit) / stderr(fit))


def log_p(ops: Backend, t: Array, df: Array) -> Array:
    """The log of the two-sided p-values of t statistics."""
    return ops.tails.log_f_tail(2 * ops.xp.log(ops.xp.abs(t)), ops.xp.ones_like(df), df)


def _df(fit: Estimates) -> Array:
    return fit.df_of(lambda: fit.coef_directions)


def pvalues(fit: Estimates) -> Array:
    return fit.ops.xp.exp(log_p(fit.ops, tvalues(fit), _df(fit)))


def log10_pvalues(fit: Estimates) -> Array:
    return log_p(fit.ops, tvalues(fit), _df(fit)) / math.log(10)


def interval(fit: Estimates, centre: Array, error: Array, df: Array, level: float) -> Array:
    margin = error * fit.ops.tails.t_critical(level, df)
    return fit.ops.xp.stack([centre - margin, centre + margin], axis=-1)


@compiled
def conf_int(fit: Estimates, *, level: float) -> Array:
    return interval(fit, coef(fit), stderr(fit), _df(fit), level)


def cov(fit: Estimates) -> Array:
    return _blank_aliased(fit, sandwich.covariance(fit, fit.coef_directions))


def cov_unscaled(fit: Estimates) -> Array:
    directions = fit.coef_directions
    return _blank_aliased(fit, directions @ directions.mT)


def _blank_aliased(fit: Estimates, matrix: Array) -> Array:
    aliased = fit.aliased
    return fit.nan_where(aliased[..., None] | aliased[..., None, :], matrix)


def sample(fit: Estimates, shape: tuple[int, ...], seed: Any) -> Array:
    xp, centre = fit.ops.xp, coef(fit)
    draws = fit.ops.standard_normal((math.prod(shape), *centre.shape), seed, centre)
    root = sandwich.covariance_root(fit, fit.coef_directions)
    moved = xp.moveaxis(xp.moveaxis(draws, 0, -2) @ root.mT, -2, 0)
    return xp.reshape(centre + moved * fit.noise[..., None], (*shape, *centre.shape))
