"""The solver. One pass gives the normal equations, and further passes go only to problems that need them.

1. `normal_equations` of the shifted data. For most data that is all.
2. `cholesky_qr`, for columns that are ill-conditioned or collinear. It also settles the rank.
3. `householder` QR, where that fails or is asked for.
4. `refinement`, where a coefficient or the residual sum of squares may still miss the target.
"""

from typing import Any

from anyols._array import compiled
from anyols._linalg.cholesky_qr import cholesky_qr
from anyols._linalg.derivatives import solve_nearby
from anyols._linalg.factor import FACTOR_ROUNDINGS, Factor
from anyols._linalg.householder import householder
from anyols._linalg.iterate import conclude
from anyols._linalg.normal_equations import FirstPass, normal_equations
from anyols._linalg.problem import scaled_problem
from anyols._linalg.refinement import refinement
from anyols._linalg.settings import Settings
from anyols._linalg.solution import Solution
from anyols._linalg.wide import solve_wide
from anyols._rows import Rows, Source


def solve(rows: Rows, settings: Settings, factor: Factor | None = None) -> Solution:
    """Least squares for every problem in `rows`. If their `factor` is known, that is solved instead."""
    flow = rows.ops.flow
    fixed, factor = flow.stop_gradient((rows, factor))
    if factor is None:
        solution = solve_wide(fixed, settings, solve) or _solve(fixed, fixed, settings)
    else:
        solution = _solve(factor, fixed, settings._replace(roundings=FACTOR_ROUNDINGS))
    return flow.differentiable(solution, rows, solve_nearby)


def _solve(source: Source, rows: Rows, settings: Settings) -> Solution:
    """The `source` is the `rows`, or their factor."""
    first = normal_equations(source, settings=settings)
    if not (settings.method.always_householder or source.ops.may_hold(first.inaccurate)):
        return first.solution
    return _solve_further(
        rows if settings.refine else source, None if source is rows else source, first, settings=settings
    )


@compiled
def _solve_further(rows: Any, factor: Source | None, first: FirstPass, *, settings: Settings) -> Solution:
    ops, source = rows.ops, factor or rows

    def by_qr() -> Solution:
        problem = scaled_problem(source, first, settings)
        found = cholesky_qr(source, problem, settings)
        if settings.method.fallback:
            found = ops.flow.when(found.needs_householder, lambda: householder(source, problem, found), found)
        iterate, coef, status = refinement(source, rows, problem, found, settings)
        return conclude(ops, iterate, coef, problem, status)

    if settings.method.always_householder:
        return by_qr()
    return ops.flow.when(first.inaccurate, by_qr, first.solution)
