"""The solver. One pass gives the normal equations, and further passes go only to problems that need them.

1. `normal_equations` of the shifted data. For most data that is all.
2. `cholesky_qr`, for columns that are ill-conditioned or collinear. It also settles the rank.
3. `householder` QR, where that fails or is asked for.
4. `refinement`, where a coefficient or the residual sum of squares may still miss the target.
"""

import functools
import math
from typing import Any, NamedTuple

from anyols._array import Array, Backend, compiled
from anyols._array.masks import all_finite, flag
from anyols._linalg.cholesky_qr import cholesky_qr
from anyols._linalg.derivatives import solve_nearby
from anyols._linalg.factor import FACTOR_ROUNDINGS, Factor
from anyols._linalg.householder import householder
from anyols._linalg.iterate import Factored, Iterate, conclude
from anyols._linalg.normal_equations import FirstPass, normal_equations
from anyols._linalg.problem import Problem, scaled_problem
from anyols._linalg.refinement import (
    correct_from_residuals,
    corrections_converge,
    lost_by_subtraction,
    refine,
    tolerable_step,
)
from anyols._linalg.settings import Method, Settings, tolerances
from anyols._linalg.solution import Solution
from anyols._linalg.wide import solve_wide
from anyols._rows import Rows, Source
from anyols._status import Status


def solve(rows: Rows, settings: Settings, factor: Factor | None = None) -> Solution:
    """Least squares for every problem in `rows`. If their `factor` is known, that is solved instead."""
    flow = rows.ops.flow
    fixed, factor = flow.stop_gradient((rows, factor))
    solution = solve_wide(fixed, settings, solve) if factor is None else None
    return flow.differentiable(solution or _solve(fixed, settings, factor), rows, solve_nearby)


def _solve(rows: Rows, settings: Settings, factor: Factor | None) -> Solution:
    if factor is not None:
        settings = settings._replace(roundings=FACTOR_ROUNDINGS)
    first = normal_equations(factor or rows, settings=settings)
    if not (settings.method.always_householder or rows.ops.may_hold(first.inaccurate)):
        return first.solution
    return _where_needed(rows if settings.refine else factor, first, factor, settings=settings)


@compiled
def _where_needed(rows: Any, first: FirstPass, factor: Factor | None, *, settings: Settings) -> Solution:
    careful = functools.partial(_solve_with_care, factor or rows, first, settings, rows)
    return (
        careful()
        if settings.method.always_householder
        else rows.ops.flow.when(first.inaccurate, careful, first.solution)
    )


def _solve_with_care(source: Source, first: FirstPass, settings: Settings, rows: Rows) -> Solution:
    ops, method = source.ops, settings.method
    problem = scaled_problem(source, first, settings)

    found = cholesky_qr(source, problem, settings)
    if method.fallback:
        found = ops.flow.when(found.needs_householder, lambda: householder(source, problem, found), found)

    verdict, iterate = _assess(ops, found, problem, method=method), found.iterate
    if not method.always_householder:
        iterate = ops.flow.when(
            verdict.reread, lambda: correct_from_residuals(source, problem, found.iterate), iterate
        )
    coef, needed = _still_off(ops, iterate, problem, verdict)
    if settings.refine and method.accurate:
        iterate, coef = ops.flow.when(needed, lambda: refine(rows, problem, iterate), (iterate, coef))
    return conclude(ops, iterate, coef, problem, verdict.status)


class _Verdict(NamedTuple):
    status: Array
    reread: Array
    """Whether to correct from the residuals."""
    tolerable_step: Array
    """Infinite where refinement cannot help."""


@compiled
def _assess(ops: Backend, found: Factored, problem: Problem, *, method: Method) -> _Verdict:
    xp, iterate, condition, status = ops.xp, found.iterate, found.condition, problem.status
    tol = tolerances(ops, condition.dtype)
    if not method.fallback:
        status = status | flag(ops, (status == 0) & found.unsettled, Status.ILL_CONDITIONED)
    elif not method.accurate:
        refused = (status == 0) & ~found.unsettled & (condition > tol.eps**-0.5)
        status = status | flag(ops, refused, Status.ILL_CONDITIONED)
    finite = xp.all(all_finite(ops, iterate.beta, iterate.residual_norm[..., None]), axis=-1)
    status = status | flag(ops, (status == 0) & ~finite, Status.OUT_OF_RANGE)

    reread, tolerable = lost_by_subtraction(ops, iterate), tolerable_step(ops, iterate, problem)
    if method.accurate:  # after a single pass, rounding is magnified by the condition, and not by its root
        misses = xp.any(iterate.last_step * xp.sqrt(condition)[..., None] > tolerable, axis=-1)
        reread = reread | ((found.passes == 1) & (condition > tol.harmless_condition) & misses)
    correctable = (status == 0) & corrections_converge(ops, condition)
    refinable = (correctable & (condition > tol.most_condition))[..., None]
    return _Verdict(status, correctable & ~found.unsettled & reread, xp.where(refinable, tolerable, math.inf))


@compiled
def _still_off(ops: Backend, iterate: Iterate, problem: Problem, verdict: _Verdict) -> tuple[Array, Array]:
    """The coefficients, and whether they need refining."""
    return problem.unshift(iterate.beta), ops.xp.any(iterate.last_step > verdict.tolerable_step, axis=-1)
