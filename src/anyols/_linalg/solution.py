"""What the solver returns, and what follows directly from it."""

import math
from dataclasses import replace
from typing import NamedTuple

from anyols._array import Array, Backend, Shift, any_flag, pytree, static
from anyols._backends import backend_of
from anyols._kernels import LinearMap
from anyols._linalg.settings import tolerances
from anyols._status import Status


class Absorbed(NamedTuple):
    """Fixed effects. A fitted value is y_origin + (x - x_origin)·beta plus the effects of its levels.

    The first axis is the outcomes', or has length one.
    """

    x_origin: Array  # (1, p)
    y_origin: Array  # (k,)
    effects: tuple[Array, ...]  # (k, levels), NaN for a level with no row in use
    components: tuple[tuple[Array, Array], ...]
    """For each pair of effects, in the order of `itertools.combinations`: the component of each level."""
    y_norm: Array  # (k,) of the outcome about its mean
    singletons: Array
    error: Array
    """What the iterations left in the projected columns, as a share of their spread."""
    relation: Array  # (1, p)
    relation_effects: tuple[Array, ...]  # (1, levels)
    """A mix of what makes regressors aliased: (x - x_origin)·relation is the sum of these for a row's levels.

    The fit's own rows keep to that within one. A row that does not is not estimable.
    """
    null_vectors: tuple[Array, ...] = ()  # (k, levels, probes)
    """Of three or more effects: random values of the levels that change no fitted value.

    They show the redundancies that `components` do not. A row whose values add up to more than one in size
    is not estimable.
    """


@pytree
class Solution:
    """A fit of `y - y_shift` on the design A = [1, X - x_shift], or of y on A = X without an intercept.

    Leading axes are the batch and then the outcome. What outcomes share has length one on their axis.
    """

    x_shift: Array  # (..., p)
    y_shift: Array  # (...)
    r_inverse: Array
    """(..., q, q), with √W·A = QR: the kept columns of √W·A·r_inverse are orthonormal.

    An aliased column holds the combination of it and earlier columns that vanishes.
    """
    beta: Array  # (..., q) coefficients of A, zero where aliased
    coef: Array  # (..., q) the same with the shifts undone
    unit_stderr: Array  # (..., q) the classical errors of `coef` if σ were one
    residual_norm: Array  # (...) root of the residual sum of squares, which could itself overflow
    nobs: Array  # (...)
    rank: Array  # (...)
    log_weight: Array  # (...) sum of the logs of the weights
    column_status: Array  # (..., q)
    status: Array  # (...)
    intercept: bool = static()
    absorbed: Absorbed | None = None
    """With it, the columns above are those after the projection, and the rank counts the dummies too."""

    @property
    def ops(self) -> Backend:
        return backend_of(self.coef)

    @property
    def aliased(self) -> Array:
        return any_flag(self.ops, self.column_status, Status.ALIASED)

    @property
    def kept_r_inverse(self) -> Array:
        """With zeros for aliased columns."""
        return self.ops.xp.where(self.aliased[..., None, :], 0.0, self.r_inverse)

    @property
    def r_factor(self) -> Array:
        """R, with zero rows for aliased columns. Its kept columns are triangular."""
        ops, xp, aliased = self.ops, self.ops.xp, self.aliased
        corner = slice(min(1, aliased.shape[-1]))
        failed = xp.isnan(self.r_inverse[..., corner, corner])
        # Rows of equal length keep the inverse in range, whatever the units.
        inverse = xp.where(failed, ops.eye(aliased.shape[-1], self.r_inverse), self.r_inverse)
        lengths = ops.linalg.norm(inverse)[..., None]
        inverse = inverse / lengths
        if ops.may_hold(aliased):
            # After pivoting, an aliased column also leans on later ones. That part L has L·T⁻¹·L = 0.
            r = ops.linalg.invert_triangle(xp.triu(inverse))
            r = r - (r @ xp.tril(inverse, k=-1)) @ r
        else:
            r = ops.linalg.invert_triangle(inverse)
        return xp.where(failed, math.nan, xp.where(aliased[..., None], 0.0, r / lengths.mT))

    @property
    def terms_norm(self) -> Array:
        """The size of the terms that make up the shifted fit, which sets the rounding of the residuals."""
        norm = self.ops.linalg.norm
        return norm(self.beta * norm(self.r_factor.mT))

    @property
    def orthogonality_error(self) -> Array:
        """How far rounding may leave the design times `r_inverse` from orthonormal."""
        norm, tol = self.ops.linalg.norm, tolerances(self.ops, self.beta.dtype)
        condition = norm(norm(self.kept_r_inverse) * norm(self.r_factor.mT))
        # A single pass leaves an error of the condition number squared, and suffices only if that is small.
        squared = self.ops.xp.where(condition < tol.eps**-0.25, condition**2, tol.eps**-0.5)
        return 2 * tol.pivot + tol.eps * (condition + squared)

    def linear_map(self, scale: Array) -> LinearMap:
        """To the orthonormal design, and the residuals over `scale`. The outcomes must share their rows."""
        shift = Shift(self.x_shift[..., 0, :], self.y_shift)
        return LinearMap(shift, self.kept_r_inverse[..., 0, :, :], self.beta, scale, self.intercept)

    def blank_where(self, failed: Array) -> "Solution":
        """With NaN for the numbers of the problems that have `failed`."""
        names = ("r_inverse", "beta", "coef", "unit_stderr", "residual_norm")
        numbers = tuple(getattr(self, name) for name in names)
        blanked = self.ops.flow.select(failed, (math.nan,) * len(names), numbers)
        return replace(self, **dict(zip(names, blanked, strict=True)))
