"""The rows of a block in the orthonormal basis of a solution, which every meat is made of."""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend
from anyols._masks import positive
from anyols._rows import Block
from anyols._solver import Solution
from anyols._solver.fitted import basis_of, factor_of, shifted_design, shifted_fit
from anyols._solver.passes import combine
from anyols._solver.settings import tolerances

_MOST_SLACK = 0.01


class Standardised(NamedTuple):
    """The outcome axis comes before the last one or two; the design's has length one if it is shared."""

    design: Array  # (..., q, rows), not weighted
    residuals: Array  # (..., rows), in units of sigma, not weighted
    weights: Array  # (..., 1, rows), or the number one

    @property
    def scores(self) -> Array:
        return self.design * (self.residuals * self.weights)[..., None, :]


def standardise(ops: Backend, block: Block, solution: Solution) -> Standardised:
    """Absent rows come out finite, so that their weight of zero removes them."""
    x = shifted_design(ops, block.X, solution, block.weights)
    residuals = ops.centre(block.y, solution.y_shift, block.weights) - shifted_fit(x, solution)
    df = ops.cast(solution.nobs - solution.rank, residuals.dtype)
    residuals = residuals * (ops.xp.sqrt(df) / positive(ops, solution.residual_norm))[..., None]
    weights = 1.0 if block.weights is None else block.weights[..., None, :]
    return Standardised(combine(basis_of(ops, solution).mT, x), residuals, weights)


def leverage(ops: Backend, block: Block, rows: Standardised) -> Array:
    """The leverage of each row; of one of its repeats, under frequency weights."""
    unit = ops.squares(rows.design.mT)
    if block.weights is None:
        return unit
    return ops.xp.where(rows.weights == 0, 0.0, unit if block.frequency else unit * rows.weights)


def score_values(solution: Solution) -> int:
    """How many values the scores of one row are."""
    return math.prod(solution.beta.shape)


def drift(ops: Backend, solution: Solution) -> Array:
    """How far rounding may leave the design in this basis from orthonormal."""
    lengths = ops.norm(factor_of(ops, solution).mT)
    condition = ops.norm(ops.norm(basis_of(ops, solution)) * lengths)
    tol = tolerances(ops, lengths.dtype)
    # A single pass leaves an error of the condition number squared, and is taken only where that is small.
    squared = ops.xp.where(condition < tol.eps**-0.25, condition**2, tol.eps**-0.5)
    return 2 * tol.pivot + tol.eps * (condition + squared)


def slack(ops: Backend, solution: Solution) -> Array:
    """The distance from one within which a leverage is one."""
    bound = drift(ops, solution)
    return ops.xp.where(bound > _MOST_SLACK, _MOST_SLACK, bound)
