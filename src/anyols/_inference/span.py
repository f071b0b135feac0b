"""Whether new rows lie in the span of a rank-deficient design. Only there is a prediction estimable."""

import numpy as np

from anyols._array import Array, Backend, positive
from anyols._inference.estimates import Estimates
from anyols._inference.prediction import shifted_design
from anyols._kernels import Block
from anyols._rows import Rows
from anyols._status import ZERO_COLUMN, InferenceWarning, warn

# An aliased column's combination has length one at most over all the rows of the fit, and so in any one.
MARGIN = 4


def can_leave_span(fit: Estimates, rows: Rows) -> bool:
    """Whether the design is rank deficient, and a warning could be given."""
    return not (rows.stored.traced or fit.ops.is_traced(fit.aliased)) and fit.ops.may_hold(fit.aliased)


def warn_outside_span(rows: Rows, outside: Array) -> None:
    ops = rows.ops
    if ops.known_to_hold(outside):
        found = np.flatnonzero(ops.to_host(outside).reshape(-1, rows.length).any(axis=0))
        warn(
            f"{len(found):,} of {rows.length:,} rows, starting with row {found[0]}, are not estimable: "
            "they lie outside the span of the fit's rank-deficient design, as a cell with no rows does. "
            "Their values take the dropped coefficients as zero, which is arbitrary. Leave such rows out.",
            InferenceWarning,
        )


def outside_span(fit: Estimates, rows: Rows) -> Array:
    """`(..., k or 1, rows)`: one for each row that breaks a relation that the fit's own rows all keep."""
    ops, xp, solution = fit.ops, fit.ops.xp, fit.solution
    somewhere = ops.to_host(fit.aliased).reshape(-1, fit.aliased.shape[-1]).any(axis=0)
    chosen = ops.asarray(np.flatnonzero(somewhere), solution.r_inverse, ops.widest("int", solution.r_inverse))
    relations = xp.take(xp.where(fit.aliased[..., None, :], solution.r_inverse, 0.0), chosen, axis=-1).mT
    exact = xp.take(solution.column_status & ZERO_COLUMN != 0, chosen, axis=-1)[..., None]
    # Rounding grows with a row's size, counted here in root mean squares of the fit's columns.
    lengths = xp.where(fit.aliased, 0.0, ops.linalg.norm(solution.r_factor.mT))
    scale = xp.where(lengths > 0, xp.sqrt(fit.real(solution.nobs))[..., None] / positive(ops, lengths), 0.0)

    def step(ops: Backend, block: Block) -> Array:
        design = shifted_design(ops, block.X, solution)
        squares = design._replace(x=design.x**2).combine(scale[..., None, :] ** 2, fit.intercept)
        allowed = xp.where(exact, 0.0, MARGIN * xp.sqrt(squares))
        broken = xp.any(xp.abs(design.combine(relations, fit.intercept)) > allowed, axis=-2)
        return ops.cast(broken & ~xp.any(xp.isnan(design.x), axis=-2), block.dtype)

    return rows.map(step, outputs=int(np.prod(relations.shape[:-1])))
