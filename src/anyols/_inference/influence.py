"""How much each row matters to the fit."""

from anyols._array import Array, Backend, compiled, pytree
from anyols._inference.estimates import Estimates
from anyols._kernels import Block, LinearMap, leverages
from anyols._rows import Rows
from anyols._status import Status
from anyols._vcov import Scores


@pytree
class Influence:
    """R's `hatvalues`, `rstudent` and `cooks.distance`, in the shape of y; NaN for rows not in use."""

    leverage: Array
    studentized: Array
    cooks_distance: Array


@compiled
def influence(fit: Estimates, rows: Rows) -> Influence:
    """With the rows on the last axis."""
    scores = Scores(fit.solution)
    mapping, tolerance = scores.linear_map(), scores.leverage_tolerance()
    return rows.map(_measure, fit, mapping, tolerance, outputs=2 * scores.values_per_row)


def pearson(ops: Backend, block: Block, residuals: Array) -> Array:
    """Residuals times the root of their precision."""
    return residuals if block.frequency else block.root_weighted(ops, residuals)


def standard_influence(
    ops: Backend, block: Block, design: Array, residuals: Array, fit: Estimates, tolerance: Array
) -> tuple[Array, ...]:
    """The leverage h, R's `rstandard` and Cook's distance."""
    xp = ops.xp
    h = xp.broadcast_to(leverages(ops, block, design), residuals.shape)
    h = fit.nan_where(fit.has(Status.OTHER_DATA)[..., None], h)
    if block.weights is not None:
        h = fit.nan_where(block.weights[..., None, :] == 0, h)
    is_one = 1 - h <= tolerance[..., None]
    variance = fit.nan_where(is_one | fit.has(Status.PERFECT_FIT)[..., None], 1 - h)
    standard = pearson(ops, block, residuals) / xp.sqrt(variance)
    return xp.where(is_one, 1.0, h), standard, standard**2 * h / (variance * fit.real(fit.rank)[..., None])


def _measure(ops: Backend, block: Block, fit: Estimates, mapping: LinearMap, tolerance: Array) -> Influence:
    design, residuals = mapping.apply(ops, block)
    h, standard, cooks = standard_influence(ops, block, design, residuals, fit, tolerance)
    df = fit.real(fit.df_resid)[..., None]
    others = fit.nan_where(df - standard**2 <= tolerance[..., None] * df, df - standard**2)
    return Influence(h, standard / ops.xp.sqrt(others / fit.nan_where(df < 2, df - 1)), cooks)
