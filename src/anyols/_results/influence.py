"""How much each row matters to the fit."""

import dataclasses

from anyols._backends import Array, Backend, Frame, compiled, pytree
from anyols._covariance.scores import Standardised, frame_of, leverage, score_values, slack, standardise
from anyols._results.estimates import Estimates
from anyols._rows import ArrayRows, Block
from anyols._status import Status


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Influence:
    """R's `hatvalues`, `rstudent` and `cooks.distance`, in the shape of y; NaN for rows not in use."""

    leverage: Array
    studentized: Array
    cooks_distance: Array


@compiled
def influence(fit: Estimates, rows: ArrayRows) -> tuple[Array, ...]:
    """With the rows on the last axis."""
    frame, near = frame_of(fit.ops, fit.solution), slack(fit.ops, fit.solution)
    return rows.map(_measure, fit, frame, near, outputs=2 * score_values(fit.solution))


def pearson(ops: Backend, block: Block, residuals: Array) -> Array:
    """Residuals times the root of their precision."""
    if block.weights is None or block.frequency:
        return residuals
    return residuals * ops.xp.sqrt(block.weights)[..., None, :]


def standard_influence(
    ops: Backend, block: Block, rows: Standardised, fit: Estimates, near: Array
) -> tuple[Array, ...]:
    """The leverage, R's `rstandard` and Cook's distance."""
    xp = ops.xp
    hat = xp.broadcast_to(leverage(ops, block, rows), rows.residuals.shape)
    hat = fit.nan_where(fit.has(Status.OTHER_DATA)[..., None], hat)
    if block.weights is not None:
        hat = fit.nan_where(block.weights[..., None, :] == 0, hat)
    pinned = 1 - hat <= near[..., None]
    room = fit.nan_where(pinned | fit.has(Status.PERFECT_FIT)[..., None], 1 - hat)
    standard = pearson(ops, block, rows.residuals) / xp.sqrt(room)
    return xp.where(pinned, 1.0, hat), standard, standard**2 * hat / (room * fit.real(fit.rank)[..., None])


def _measure(ops: Backend, block: Block, fit: Estimates, frame: Frame, near: Array) -> tuple[Array, ...]:
    hat, standard, cooks = standard_influence(ops, block, standardise(ops, block, frame), fit, near)
    df = fit.real(fit.df_resid)[..., None]
    others = fit.nan_where(df - standard**2 <= near[..., None] * df, df - standard**2)
    return hat, standard / ops.xp.sqrt(others / fit.nan_where(df < 2, df - 1)), cooks
