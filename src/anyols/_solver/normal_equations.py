"""The first rung: a solution from cross-products alone, and whether it can be trusted."""

from anyols._backends import Array, Backend, Gram, compiled
from anyols._solver import conditioning
from anyols._solver.estimate import unshift
from anyols._solver.passes import Shift, Tally
from anyols._solver.settings import OFFSET_FLOOR, ROUNDING_UNITS, Settings, tolerances
from anyols._solver.solution import Solution, assemble


@compiled
def normal_equations(
    ops: Backend, shift: Shift, gram: Gram, tally: Tally, *, settings: Settings, most_growth: float
) -> tuple[Solution, Array]:
    """Solve from cross-products, and say for which problems that is doubtful."""
    xp, tol = ops.xp, tolerances(ops, gram.xx.dtype)

    # A column that is in range and far above its own rounding needs no closer look.
    diagonal = xp.linalg.diagonal(gram.xx)
    squares = xp.concat([diagonal[..., 1:], gram.yy], axis=-1)
    rounding = max(2 * ROUNDING_UNITS * max(*settings.x_eps, settings.y_eps), OFFSET_FLOOR)
    floor = xp.concat(shift, axis=-1) ** 2 * (diagonal[..., :1] * (rounding**2 / tol.cancellation))
    plain = xp.all((squares > floor + tol.tiny) & (squares < tol.huge), axis=-1)

    if not settings.intercept:
        gram, shift = conditioning.without_ones(gram, shift), conditioning.origin(ops, shift)
        diagonal = xp.linalg.diagonal(gram.xx)
    basis, growth = ops.factor(gram.xx)
    along = gram.yx @ basis
    beta = along @ basis.mT
    rss = gram.yy - ops.dot(along, along)
    cancelled = gram.yy + ops.dot(beta * diagonal[..., None, :], beta)
    sound = plain & (growth < most_growth) & xp.all(rss > tol.cancellation * cancelled, axis=-1)

    full_rank = ops.full(growth.shape, basis.shape[-1], rss, tally.nobs.dtype)
    fine = full_rank, ops.full(diagonal.shape, 0, rss, xp.int32), ops.full(rss.shape, 0, rss, xp.int32)
    return assemble(shift, basis, beta, unshift(ops, beta, shift), xp.sqrt(rss), tally, *fine), ~sound
