"""The normal equations AᵀWA·β = AᵀWy, by Cholesky, from one pass over the rows.

They magnify rounding by the condition number of AᵀWA (Higham 2002, section 20.4). So the columns are shifted
to about their means, which removes the usual cause, and the answer is trusted only if that number is small.
"""

from typing import NamedTuple

from anyols._array import Array, Backend, CrossProducts, Shift, compiled, map_leaves
from anyols._kernels import Counts
from anyols._linalg.settings import OFFSET_FLOOR, ROUNDING_UNITS, Settings, tolerances
from anyols._linalg.solution import Solution
from anyols._rows import Source


class FirstPass(NamedTuple):
    shift: Shift
    gram: CrossProducts
    """Of [1, X - shift], whether or not the model has an intercept."""
    counts: Counts
    solution: Solution
    condition: Array
    inaccurate: Array
    """Whether the solution cannot be trusted, and the later steps are needed."""


@compiled
def normal_equations(source: Source, *, settings: Settings) -> FirstPass:
    ops, (shift, gram, counts) = source.ops, source.centred_gram()
    limit = tolerances(ops, source.dtype).harmless_condition
    return solve_gram(ops, shift, gram, counts, source.error_bounds, settings=settings, most_condition=limit)


@compiled
def solve_gram(
    ops: Backend,
    shift: Shift,
    gram: CrossProducts,
    counts: Counts,
    error_bounds: tuple[Array, Array] | None = None,
    *,
    settings: Settings,
    most_condition: float,
) -> FirstPass:
    xp, tol = ops.xp, tolerances(ops, gram.xx.dtype)
    if settings.intercept:
        small = ops.linalg.solve(gram, shift)
    else:
        small = ops.linalg.solve(without_ones(gram, shift), None)

    # A column that is in range, and far above its own rounding, needs no closer look.
    diagonal = xp.linalg.diagonal(gram.xx)
    squares, rounding = (
        xp.concat([diagonal, gram.yy], axis=-1),
        2 * ROUNDING_UNITS * max(*settings.x_eps, settings.y_eps),
    )
    offsets = xp.concat([ops.full((*diagonal.shape[:-1], 1), 0, diagonal), *shift], axis=-1)
    floor = offsets * offsets * (diagonal[..., :1] * (max(rounding, OFFSET_FLOOR) ** 2 / tol.cancellation))
    if error_bounds is not None:
        floor = floor + (2 * xp.concat([offsets[..., :1], *error_bounds], axis=-1)) ** 2 / tol.cancellation
    trusted = (
        xp.all((squares > floor + tol.tiny) & (squares < tol.huge), axis=-1)
        & (small.condition < most_condition)
        & xp.all(small.rss > tol.cancellation * small.cancelled, axis=-1)
    )

    used = shift if settings.intercept else map_leaves(xp.zeros_like, shift)
    solution = Solution(
        x_shift=used.x[..., None, :],
        y_shift=used.y,
        r_inverse=small.r_inverse[..., None, :, :],
        beta=small.beta,
        coef=small.coef,
        unit_stderr=small.unit_stderr[..., None, :],
        residual_norm=xp.sqrt(small.rss),
        nobs=counts.nobs[..., None],
        rank=ops.full((*trusted.shape, 1), small.beta.shape[-1], squares, counts.nobs.dtype),
        log_weight=counts.log_weight[..., None],
        column_status=xp.zeros_like(small.unit_stderr, dtype=xp.int32)[..., None, :],
        status=ops.full(small.rss.shape, 0, squares, xp.int32),
        intercept=settings.intercept,
    )
    return FirstPass(shift, gram, counts, solution, small.condition, ~trusted)


def without_ones(gram: CrossProducts, shift: Shift) -> CrossProducts:
    """Cross-products of X and y themselves, from those of [1, X - shift] and y - shift."""
    xx, yx, yy = gram
    # With h = sums + shift·weight/2, undoing a shift s adds s·hᵀ + h·sᵀ.
    half_weight = xx[..., 0, :1] / 2
    x_half, y_half = xx[..., 0, 1:] + shift.x * half_weight, yx[..., 0] + shift.y * half_weight
    outer = shift.x[..., None] * x_half[..., None, :]
    mixed = shift.y[..., None] * x_half[..., None, :] + y_half[..., None] * shift.x[..., None, :]
    return CrossProducts(xx[..., 1:, 1:] + (outer + outer.mT), yx[..., 1:] + mixed, yy + 2 * shift.y * y_half)
