"""Whether some rows are those of a solution, which keeps none of them.

Move β by a step d in the orthonormal basis. In the solution's own rows, the residuals then have the
products -d with that basis, and a known length. A change in any cross-product would show in these.
"""

import math
from dataclasses import replace

from anyols._array import Array, Backend, any_flag, compiled, generic_factors, positive, pytree
from anyols._backends import backend_of
from anyols._kernels import Counted, Counts, ResidualProducts
from anyols._linalg.settings import tolerances
from anyols._linalg.solution import Solution
from anyols._status import FAILED

_ROUNDING = 1e-11  # what a solve may leave of the normal equations, as a share of the fitted terms
_BOUND_MARGIN = 100  # bounds that decide the rank are this much above the errors themselves


@pytree
class Check:
    job: Counted
    """The pass to make over the rows. Its results add."""
    step: Array
    squares: Array
    nobs: Array
    tolerance: Array

    @property
    def ops(self) -> Backend:
        return backend_of(self.step)


@compiled
def check_of(solution: Solution, error_bounds: tuple[Array, Array] | None = None) -> Check:
    ops, xp, norm = solution.ops, solution.ops.xp, solution.ops.linalg.norm
    tol, q = tolerances(ops, solution.beta.dtype), solution.beta.shape[-1]
    tolerance = 4 * solution.orthogonality_error + 8 * tol.eps**0.5
    rounding = max(4 * tol.eps * tol.most_condition, _ROUNDING) * (
        solution.terms_norm + solution.residual_norm
    )
    if error_bounds is not None:
        x_bound, y_bound = (bound / _BOUND_MARGIN for bound in error_bounds)
        tolerance = tolerance + norm(norm(solution.kept_r_inverse) * x_bound)
        rounding = rounding + y_bound + norm(solution.beta * x_bound)
    # The step is as long as the residuals, so that a change in y is judged against them.
    scale = positive(ops, solution.residual_norm + rounding / tolerance)
    step = xp.where(solution.aliased, 0.0, generic_factors(ops, q, scale) / q**0.5)
    mapping = solution.linear_map(scale)
    mapping = replace(mapping, beta=mapping.beta + (step @ mapping.r_inverse.mT) * scale[..., None])
    squares = (solution.residual_norm / scale) ** 2 + ops.linalg.dot(step, step)
    tolerance = xp.where(any_flag(ops, solution.status, FAILED), math.nan, tolerance)
    return Check(Counted(ResidualProducts(mapping)), step, squares, solution.nobs, tolerance)


@compiled
def differs(check: Check, sums: tuple[tuple[Array, Array], Counts]) -> Array:
    """For each outcome, from the result of the check's pass. A solution that failed matches any rows."""
    ops, xp, ((products, squares), counts) = check.ops, check.ops.xp, sums
    found, nobs = (ops.cast(count, squares.dtype) for count in (counts.nobs[..., None], check.nobs))
    same = (
        (ops.linalg.norm(products + check.step) <= check.tolerance)
        & (xp.abs(squares - check.squares) <= 2 * check.tolerance)
        & (xp.abs(found - nobs) <= 8 * tolerances(ops, squares.dtype).eps * nobs)
    )
    return ~same & ~xp.isnan(check.tolerance)
