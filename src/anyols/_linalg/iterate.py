"""The state that the solver improves pass by pass, and the `Solution` that it ends in."""

from typing import NamedTuple

from anyols._array import Array, Backend, compiled, flag, nonnegative
from anyols._linalg.problem import Problem
from anyols._linalg.settings import OFFSET_FLOOR, tolerances
from anyols._linalg.solution import Solution
from anyols._status import ZERO_COLUMN, Status

_NEARLY_COLLINEAR = 1e-6  # with less of a column left, half of float64's digits are at stake


class Iterate(NamedTuple):
    r_inverse: Array  # (..., q, q) as in `Solution`
    kept: Array  # (..., q)
    beta: Array  # (..., k, q)
    residual_norm: Array  # (..., k)
    last_step: Array
    """(..., k), the size of the last correction, whose rounding is still in `beta` and the norm."""

    def kept_r_inverse(self, ops: Backend) -> Array:
        """With zeros for the columns that are not kept."""
        return ops.xp.where(self.kept[..., None, :], self.r_inverse, 0.0)


class Factored(NamedTuple):
    """The result of a QR factorisation."""

    iterate: Iterate
    condition: Array  # (...) of the kept columns
    unsettled: Array  # (...) whether taking the columns in order has failed to settle the rank
    passes: Array
    needs_householder: Array


def condition_of(ops: Backend, iterate: Iterate, problem: Problem) -> Array:
    return ops.linalg.condition(iterate.kept_r_inverse(ops) * problem.x.shifted[..., None])


@compiled
def corrected(ops: Backend, iterate: Iterate, qty: Array, squares: Array, scale: Array) -> Iterate:
    """Take out of the residuals their part `qty` in the span of the design, given their sums of `squares`."""
    xp = ops.xp
    qty = xp.where(iterate.kept[..., None, :], qty, 0.0)
    explained = ops.linalg.dot(qty, qty)
    return iterate._replace(
        beta=iterate.beta + (qty * scale[..., None]) @ iterate.r_inverse.mT,
        residual_norm=xp.sqrt(nonnegative(ops, squares - explained)) * scale,
        last_step=xp.sqrt(explained) * scale,
    )


@compiled
def conclude(ops: Backend, iterate: Iterate, coef: Array, problem: Problem, status: Array) -> Solution:
    xp, nobs, alive = ops.xp, problem.counts.nobs, status == 0
    columns = xp.where(alive[..., None], _column_status(ops, iterate, problem), 0)
    rank = ops.cast(xp.count_nonzero(iterate.kept & alive[..., None], axis=-1), nobs.dtype)
    verdict = _outcome_status(ops, iterate, problem, nobs <= rank)
    for bit in (Status.ALIASED, Status.NEARLY_COLLINEAR, Status.CONSTANT_COLUMN, Status.LARGE_OFFSET):
        verdict = verdict | xp.max(columns & int(bit), axis=-1, keepdims=True)
    unit_stderr = problem.unit_stderr(iterate.kept_r_inverse(ops))
    solution = Solution(
        x_shift=problem.shift.x[..., None, :],
        y_shift=problem.shift.y,
        r_inverse=iterate.r_inverse[..., None, :, :],
        beta=iterate.beta,
        coef=coef,
        unit_stderr=unit_stderr[..., None, :],
        residual_norm=iterate.residual_norm,
        nobs=nobs[..., None],
        rank=rank[..., None],
        log_weight=problem.counts.log_weight[..., None],
        column_status=columns[..., None, :],
        status=xp.where(alive[..., None], verdict, status[..., None]),
        intercept=problem.intercept,
    )
    return solution.blank_where(~alive[..., None])


def lost_in_offset(ops: Backend, bound: Array, raw: Array, centred: Array) -> Array:
    """Whether a column's offset leaves under two digits of its spread above the `bound` on its rounding."""
    return ops.xp.maximum(bound, OFFSET_FLOOR * raw) > centred / 100


def _column_status(ops: Backend, iterate: Iterate, problem: Problem) -> Array:
    xp, x, aliased = ops.xp, problem.x, ~iterate.kept
    flat = x.centred <= tolerances(ops, x.raw.dtype).eps / 4 * x.raw
    constant = flat & (aliased | ((x.raw > 0) & (x.centred <= problem.x_bound)))
    offset = aliased & ~constant & lost_in_offset(ops, problem.x_bound, x.raw, x.centred)
    weak = ~aliased & (xp.linalg.diagonal(iterate.r_inverse) * x.centred * _NEARLY_COLLINEAR > 1)
    return (
        flag(ops, aliased, Status.ALIASED)
        | flag(ops, constant, Status.CONSTANT_COLUMN)
        | flag(ops, aliased & (x.raw == 0), ZERO_COLUMN)
        | flag(ops, offset, Status.LARGE_OFFSET)
        | flag(ops, weak, Status.NEARLY_COLLINEAR)
    )


def _outcome_status(ops: Backend, iterate: Iterate, problem: Problem, saturated: Array) -> Array:
    """A fit is perfect by the test that finds a column aliased."""
    xp, y, saturated = ops.xp, problem.y, saturated[..., None]
    rounding = xp.hypot(problem.y_bound, ops.linalg.norm(iterate.beta * problem.x_bound[..., None, :]))
    # The spread of y is found by subtraction from its shifted length, which rounding leaves above zero.
    lost = 4 * tolerances(ops, rounding.dtype).eps ** 0.5 * y.shifted
    return (
        flag(ops, saturated, Status.NO_DEGREES_OF_FREEDOM)
        | flag(ops, ~saturated & (iterate.residual_norm <= rounding), Status.PERFECT_FIT)
        | flag(ops, y.centred <= xp.maximum(problem.y_bound, lost), Status.CONSTANT_OUTCOME)
    )
