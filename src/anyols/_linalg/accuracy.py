"""Whether an iterate is good enough, judged from first-order bounds on its rounding."""

import math
from typing import NamedTuple

from anyols._array import Array, Backend, all_finite, compiled, flag, positive
from anyols._linalg.iterate import Factored, Iterate
from anyols._linalg.problem import Problem
from anyols._linalg.settings import MOST_CONTRACTION, Method, tolerances
from anyols._status import Status


class Verdict(NamedTuple):
    status: Array
    reread: Array
    """Whether to correct from the residuals."""
    tolerable_step: Array
    """Infinite where refinement cannot help."""


@compiled
def assess(ops: Backend, found: Factored, problem: Problem, *, method: Method) -> Verdict:
    xp, iterate, condition, status = ops.xp, found.iterate, found.condition, problem.status
    tol = tolerances(ops, condition.dtype)
    if not method.fallback:
        status = status | flag(ops, (status == 0) & found.unsettled, Status.ILL_CONDITIONED)
    elif not method.accurate:
        refused = (status == 0) & ~found.unsettled & (condition > tol.eps**-0.5)
        status = status | flag(ops, refused, Status.ILL_CONDITIONED)
    finite = xp.all(all_finite(ops, iterate.beta, iterate.residual_norm[..., None]), axis=-1)
    status = status | flag(ops, (status == 0) & ~finite, Status.OUT_OF_RANGE)

    reread, tolerable = lost_by_subtraction(ops, iterate), _tolerable_step(ops, iterate, problem)
    if method.accurate:  # after a single pass, rounding is magnified by the condition, and not by its root
        misses = xp.any(iterate.last_step * xp.sqrt(condition)[..., None] > tolerable, axis=-1)
        reread = reread | ((found.passes == 1) & (condition > tol.harmless_condition) & misses)
    correctable = (status == 0) & corrections_converge(ops, condition)
    refinable = (correctable & (condition > tol.most_condition))[..., None]
    reread = reread & correctable & ~found.needs_householder  # Householder QR finds the residuals themselves
    return Verdict(status, reread, xp.where(refinable, tolerable, math.inf))


@compiled
def needs_refining(ops: Backend, iterate: Iterate, problem: Problem, verdict: Verdict) -> tuple[Array, Array]:
    """The coefficients, and whether they need refining."""
    return problem.unshift(iterate.beta), ops.xp.any(iterate.last_step > verdict.tolerable_step, axis=-1)


def corrections_converge(ops: Backend, condition: Array) -> Array:
    """The Gram matrix's `condition` is the square of the design's."""
    return condition < (MOST_CONTRACTION / tolerances(ops, condition.dtype).eps) ** 2


def lost_by_subtraction(ops: Backend, iterate: Iterate) -> Array:
    """Whether some residual sum of squares is a small difference of large sums."""
    least = tolerances(ops, iterate.beta.dtype).cancellation ** 0.5 * iterate.last_step
    return ops.xp.any(iterate.residual_norm <= least, axis=-1)


def _tolerable_step(ops: Backend, iterate: Iterate, problem: Problem) -> Array:
    """For each outcome, the largest last step whose rounding should leave all coefficients on target."""
    xp, norm, tol = ops.xp, ops.linalg.norm, tolerances(ops, iterate.beta.dtype)
    beta, shift, lengths = iterate.beta, problem.shift, problem.x.shifted
    r_inverse = iterate.kept_r_inverse(ops)
    condition = norm(norm(r_inverse) * lengths)[..., None]
    per_row = norm(beta * lengths[..., None, :]) + problem.y.shifted + condition * iterate.residual_norm
    allowed = tol.target / tol.eps * xp.abs(problem.unshift(beta))
    if problem.intercept:  # it is a difference of the shifts
        cancelled = xp.abs(shift.y) + norm(beta[..., 1:] * shift.x[..., None, :])
        allowed = xp.concat([allowed[..., :1] - cancelled[..., None], allowed[..., 1:]], axis=-1)
    sensitivity = problem.unit_stderr(r_inverse)[..., None, :]
    noise = xp.min(xp.where(sensitivity > 0, allowed / positive(ops, sensitivity), math.inf), axis=-1)
    return noise - per_row / xp.sqrt(problem.averaged_over)[..., None]  # rounding in single rows averages out
