"""The rows of a block in the orthonormal basis of a solution, which every meat is made of."""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend, Frame, compiled, frames
from anyols._masks import positive
from anyols._rows import Block
from anyols._solver import Solution
from anyols._solver.fitted import basis_of, factor_of
from anyols._solver.settings import tolerances

_MOST_SLACK = 0.01


class Standardised(NamedTuple):
    design: Array  # (..., q, rows), not weighted
    residuals: Array  # (..., k, rows), in units of sigma, not weighted
    weights: Array | None  # (..., rows)

    @property
    def scores(self) -> Array:
        return frames.scores(*self)

    def weighted(self, values: Array) -> Array:
        """`(..., c, rows)` values, times the weights."""
        return values if self.weights is None else values * self.weights[..., None, :]


@compiled
def frame_of(ops: Backend, solution: Solution) -> Frame:
    """The frame in which the design is orthonormal and the residuals are in units of sigma."""
    df = ops.cast(solution.nobs - solution.rank, solution.beta.dtype)
    unit = positive(ops, solution.residual_norm) / ops.xp.sqrt(positive(ops, df))
    basis = basis_of(ops, solution)[..., 0, :, :]
    return Frame(solution.x_shift[..., 0, :], solution.y_shift, basis, solution.beta, unit)


def standardise(ops: Backend, block: Block, frame: Frame) -> Standardised:
    """Absent rows come out finite, so that their weight of zero removes them."""
    return Standardised(*frames.project(ops, block.X, block.y, block.weights, frame), block.weights)


def leverage(ops: Backend, block: Block, rows: Standardised) -> Array:
    """The leverage of each row, `(..., 1, rows)`; of one of its repeats, under frequency weights."""
    unit = ops.squares(rows.design.mT)
    if block.weights is not None:
        unit = ops.xp.where(block.weights == 0, 0.0, unit if block.frequency else unit * block.weights)
    return unit[..., None, :]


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


@compiled
def slack(ops: Backend, solution: Solution) -> Array:
    """The distance from one within which a leverage is one."""
    bound = drift(ops, solution)
    return ops.xp.where(bound > _MOST_SLACK, _MOST_SLACK, bound)
