"""What follows directly from a solution: its triangles, and its fitted values for rows of data."""

import math

from anyols._backends import Array, Backend
from anyols._backends.frames import combine
from anyols._solver.solution import Solution
from anyols._status import Status

_ALIASED = int(Status.ALIASED)


def aliased_of(ops: Backend, solution: Solution) -> Array:
    return ops.cast(solution.column_status & _ALIASED, ops.xp.bool)


def basis_of(ops: Backend, solution: Solution) -> Array:
    """The inverse triangular factor of the shifted design, with zeros for aliased columns."""
    return ops.xp.where(aliased_of(ops, solution)[..., None, :], 0.0, solution.basis)


def factor_of(ops: Backend, solution: Solution) -> Array:
    """The factor of the shifted design, with zero rows for aliased columns. Kept columns are triangular."""
    xp, basis, aliased = ops.xp, solution.basis, aliased_of(ops, solution)
    failed = xp.isnan(basis[..., :1, :1])
    # Rows of equal length keep the inverse in range, whatever the units.
    basis = xp.where(failed, ops.eye(basis.shape[-1], basis), basis)
    lengths = ops.norm(basis)[..., None]
    basis = basis / lengths
    if ops.may_hold(aliased):
        # After pivoting, an aliased column also leans on later ones. That part L has L·T⁻¹·L = 0.
        factor = ops.invert_triangle(xp.triu(basis))
        factor = factor - (factor @ xp.tril(basis, k=-1)) @ factor
    else:
        factor = ops.invert_triangle(basis)
    return xp.where(failed, math.nan, xp.where(aliased[..., None], 0.0, factor / lengths.mT))


def shifted_design(ops: Backend, X: Array, solution: Solution, weights: Array | None = None) -> Array:
    """Columns less the shift, `(..., outcomes or 1, p, rows)`, with zeros in rows of weight zero."""
    return ops.centre(
        X[..., None, :, :], solution.x_shift, None if weights is None else weights[..., None, :]
    )


def shifted_fit(x: Array, solution: Solution) -> Array:
    """Fitted values less the shift of y. Large offsets have cancelled in the shift, where that is exact."""
    if x.shape[-3] == 1:
        return combine(solution.beta, x[..., 0, :, :])
    return combine(solution.beta[..., None, :], x)[..., 0, :]
