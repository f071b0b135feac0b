"""The state that the solver improves, pass by pass."""

from typing import NamedTuple

from anyols._backends import Array, Backend, compiled
from anyols._masks import nonnegative
from anyols._solver.passes import Shift


class Estimate(NamedTuple):
    basis: Array  # (..., q, q)
    kept: Array  # (..., q)
    beta: Array  # (..., k, q)
    residual_norm: Array  # (..., k)
    moved: Array
    """(..., k), the size of the last correction, whose rounding is still in `beta` and the norm."""


def kept_basis(ops: Backend, basis: Array, kept: Array) -> Array:
    return ops.xp.where(kept[..., None, :], basis, 0.0)


@compiled
def corrected(ops: Backend, estimate: Estimate, along: Array, squares: Array, unit: Array) -> Estimate:
    """Take out of the residuals their components `along` the basis, given their sums of `squares`."""
    xp = ops.xp
    along = xp.where(estimate.kept[..., None, :], along, 0.0)
    explained = ops.dot(along, along)
    return estimate._replace(
        beta=estimate.beta + (along * unit[..., None]) @ estimate.basis.mT,
        residual_norm=xp.sqrt(nonnegative(ops, squares - explained)) * unit,
        moved=xp.sqrt(explained) * unit,
    )


def unshift(ops: Backend, beta: Array, shift: Shift) -> Array:
    """Coefficients of the data as given, from those of the shifted data."""
    if beta.shape[-1] == shift.x.shape[-1]:
        return beta
    slopes = beta[..., 1:]
    intercept = (shift.y[..., None] - slopes @ shift.x[..., None]) + beta[..., :1]
    return ops.xp.concat([intercept, slopes], axis=-1)
