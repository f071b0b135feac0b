"""The rank decision, as in R: a column is aliased if the kept columns before it leave nothing of it.

It is a Cholesky factorisation that skips columns. To skip one, a huge number is added to its diagonal. The
later columns then ignore it, while its own column of R⁻¹ is still its regression on the earlier ones. To see
which to skip where the plain factorisation fails, a small ridge is added to all. So shapes are fixed, and
the work is matrix products.
"""

import math
from typing import NamedTuple

from anyols._array import Array, Backend, compiled, nonnegative, positive
from anyols._linalg.problem import Problem
from anyols._linalg.settings import tolerances

# A failure, a ridge, the exact factor, and room for a second try with a larger ridge.
_MOST_ATTEMPTS = 8
WIDE = 200  # from here, a product of q × q matrices costs more than asking whether it is needed


class Step(NamedTuple):
    """A change of basis that makes the kept columns orthonormal."""

    change: Array  # (..., q, q)
    r_inverse: Array  # (..., q, q) the old one times the change
    kept: Array
    aliased: Array
    """Columns that are neither kept nor aliased are too small to judge until the rows are read again."""
    condition: Array


class _Attempt(NamedTuple):
    step: Step
    ridge: Array
    unfinished: Array


def orthonormalise(problem: Problem, gram: Array, r_inverse: Array, first: bool) -> Step:
    """Factor `gram`, that of the design times `r_inverse`, which is diagonal on the `first` pass."""
    scaled, scale, start = _set_out(problem, gram, r_inverse, first=first)

    def attempt(last: _Attempt) -> _Attempt:
        return _attempt(problem, scaled, scale, r_inverse, last.step.kept, last.ridge, diagonal=first)

    return problem.ops.flow.loop(lambda last: last.unfinished, attempt, start, _MOST_ATTEMPTS, sure=True).step


def _least_ridge(ops: Backend, gram: Array) -> float:
    return tolerances(ops, gram.dtype).pivot * math.sqrt(gram.shape[-1])


@compiled
def _set_out(
    problem: Problem, gram: Array, r_inverse: Array, *, first: bool
) -> tuple[Array, Array, _Attempt]:
    ops, xp = problem.ops, problem.ops.xp
    lengths = xp.sqrt(xp.linalg.diagonal(gram))
    scale, kept = 1 / positive(ops, lengths), lengths > problem.error_bound(r_inverse)
    # Where the normal equations have just failed on this very matrix, start with the ridge.
    failed = (
        first & xp.all(kept, axis=-1) & ~(problem.first_condition * tolerances(ops, gram.dtype).pivot < 1)
    )
    step = Step(r_inverse, r_inverse, kept, ~kept, problem.first_condition)
    start = _Attempt(step, ops.cast(failed, gram.dtype) * _least_ridge(ops, gram), problem.status == 0)
    return gram * scale[..., None] * scale[..., None, :], scale, start


@compiled
def _attempt(
    problem: Problem, gram: Array, scale: Array, old: Array, kept: Array, ridge: Array, *, diagonal: bool
) -> _Attempt:
    """One factorisation of `gram`, which has a unit diagonal. It drops the columns that it finds wanting."""
    ops, xp, tol = problem.ops, problem.ops.xp, tolerances(problem.ops, gram.dtype)
    identity, ridge = ops.eye(gram.shape[-1], gram), ridge[..., None]
    inverse = ops.linalg.inverse_cholesky(gram + identity * xp.where(kept, ridge, tol.eps**-2)[..., None])
    pivots = xp.linalg.diagonal(inverse)

    # Each column less its regression on the kept ones before it, and the square of what is left of it.
    combinations = xp.where(kept[..., None], inverse / pivots[..., None, :], identity)
    sizes = ops.columns.squares(combinations.mT)
    skipped = nonnegative(ops, ops.columns.column_dot(gram, combinations))
    left = xp.where(kept, pivots**-2 - ridge * sizes, skipped)
    noise = xp.where(ridge > tol.pivot, ridge, tol.pivot) * sizes * xp.linalg.diagonal(gram)
    change = combinations * scale[..., None]
    r_inverse = xp.linalg.diagonal(old)[..., None] * change if diagonal else old @ change
    least = problem.error_bound(r_inverse) ** 2

    aliased, failed = left + noise <= least, ~xp.all(xp.isfinite(pivots), axis=-1)
    sound = xp.where(failed[..., None], kept, kept & (left > noise) & ~aliased)
    unfinished = failed | (ridge[..., 0] > 0) | xp.any(kept & ~sound, axis=-1)
    shrink = (1 / xp.sqrt(positive(ops, xp.maximum(xp.maximum(left, noise), least))))[..., None, :]
    condition = xp.full_like(ridge[..., 0], math.inf)
    if gram.shape[-1] < WIDE or ops.may_hold(~unfinished):
        condition = xp.where(unfinished, condition, ops.linalg.condition(inverse))
    r_inverse = xp.where(kept[..., None] | (identity == 1), r_inverse * shrink, 0.0)
    step = Step(change * shrink, r_inverse, sound, aliased, condition)
    return _Attempt(step, xp.where(failed, 10 * ridge[..., 0] + _least_ridge(ops, gram), 0.0), unfinished)
