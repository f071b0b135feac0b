"""Tests of the residuals: serial correlation, normality and constant variance."""

import math

from anyols._array import Array, Backend, compiled, map_leaves, pytree, take_last
from anyols._inference import goodness
from anyols._inference.estimates import Estimates
from anyols._inference.influence import pearson
from anyols._inference.sandwich import rounding_floor
from anyols._kernels import Block
from anyols._linalg import Settings, solve
from anyols._rows import DenseRows, Rows
from anyols._status import FAILED, Status
from anyols._vcov import Scores, Vcov


@pytree
class Diagnostics:
    """Statistics of the weighted residuals of the rows in use, in their order."""

    durbin_watson: Array
    skewness: Array
    kurtosis: Array
    jarque_bera: Array
    jarque_bera_pvalue: Array
    breusch_pagan: Array
    """Koenker's form: n·R² of the squared residuals on the regressors and a constant."""
    breusch_pagan_pvalue: Array


def diagnostics(fit: Estimates, rows: Rows, settings: Settings) -> Diagnostics:
    rows = rows.gathered("diagnostics")
    residuals, counts = _residuals(fit, rows)
    X = rows.stored.X if rows is rows.stored else rows.block(0, rows.length).X
    squares = DenseRows(X, (residuals * residuals).mT, counts, rows.dtype, frequency=rows.stored.frequency)
    return _statistics(fit, Estimates(solve(squares, settings), Vcov()), residuals, counts)


@compiled
def _residuals(fit: Estimates, rows: Rows) -> tuple[Array, Array | None]:
    """Weighted residuals, and how many times each row counts."""
    scores = Scores(fit.solution)
    mapping = scores.linear_map()

    def step(ops: Backend, block: Block) -> tuple[Array, Array | None]:
        residuals = pearson(ops, block, mapping.residuals(block.shifted(ops, mapping.shift)))
        return residuals, None if block.weights is None else block.row_counts(ops).nobs

    return rows.map(step, outputs=scores.values_per_row)


@compiled
def _statistics(fit: Estimates, auxiliary: Estimates, residuals: Array, counts: Array | None) -> Diagnostics:
    ops, xp, n = fit.ops, fit.ops.xp, fit.real(fit.solution.nobs)

    def mean(values: Array) -> Array:
        return ops.columns.total(values if counts is None else values * counts[..., None, :]) / n

    def chi_square_tail(statistic: Array, df: Array) -> Array:
        return xp.exp(ops.tails.log_f_tail(xp.log(statistic / df), df, xp.full_like(df, math.inf)))

    if counts is None:
        steps = residuals[..., 1:] - residuals[..., :-1]
    else:
        order = ops.segments.stable_order(ops.cast(counts == 0, xp.int32))[..., None, :]
        ordered, present = take_last(ops, residuals, order), take_last(ops, counts[..., None, :], order) != 0
        steps = xp.where(present[..., 1:], ordered[..., 1:] - ordered[..., :-1], 0.0)
    durbin_watson = ops.columns.squares(steps) / n / mean(residuals * residuals)

    centred = residuals - mean(residuals)[..., None]
    squares = centred * centred
    variance = mean(squares)
    skewness, kurtosis = mean(squares * centred) / variance**1.5, mean(squares * squares) / variance**2
    jarque_bera = n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)

    slopes = auxiliary.real(auxiliary.rank) - 1
    # Squared residuals that vary only by their rounding, with a margin, have nothing to explain.
    level = goodness.outcome_norm(auxiliary, centred=True) ** 2 / n <= 64 * rounding_floor(fit)
    breusch_pagan = fit.nan_where((slopes < 1) | level, n * goodness.r2(auxiliary))
    p_normal = chi_square_tail(jarque_bera, xp.full_like(n, 2))
    p_constant = chi_square_tail(breusch_pagan, slopes)
    results = Diagnostics(durbin_watson, skewness, kurtosis, jarque_bera, p_normal, breusch_pagan, p_constant)
    undefined = fit.has(FAILED | Status.PERFECT_FIT | Status.NO_DEGREES_OF_FREEDOM | Status.OTHER_DATA)
    return map_leaves(lambda values: fit.nan_where(undefined, values), results)
