"""Properties of the design alone."""

import math

from anyols._array import Array
from anyols._inference.estimates import Estimates


def r_factor(fit: Estimates) -> Array:
    xp, factor = fit.ops.xp, fit.solution.r_factor
    if not fit.intercept:
        return factor
    ones = factor[..., :1]
    return xp.concat([ones, factor[..., 1:] + ones * fit.solution.x_shift[..., None, :]], axis=-1)


def gram(fit: Estimates) -> Array:
    factor = r_factor(fit)
    return factor.mT @ factor


def vif(fit: Estimates) -> Array:
    ops, first = fit.ops, int(fit.intercept)
    # Below the intercept's row, the factor is that of the centred columns.
    centred = fit.solution.r_factor[..., first:, :]
    inflation = (ops.linalg.norm(centred.mT) * ops.linalg.norm(fit.r_inverse)) ** 2
    return fit.nan_where(fit.aliased | (ops.arange(inflation.shape[-1], inflation) < first), inflation)


def cond(fit: Estimates) -> Array:
    xp = fit.ops.xp
    if fit.solution.coef.shape[-1] == 0:
        return fit.sigma * math.nan

    def norm(matrix: Array) -> Array:
        return xp.linalg.svdvals(xp.where(xp.isfinite(matrix), matrix, 0.0))[..., 0]

    # The smallest singular value of the factor can drown in rounding; the largest of its inverse cannot.
    kept = xp.where(fit.aliased[..., None, :], 0.0, r_factor(fit))
    empty = xp.all(fit.aliased, axis=-1) | (fit.rank == 0)
    return fit.nan_where(empty, norm(kept) * norm(fit.coef_directions))
