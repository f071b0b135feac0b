"""The numbers that a fit stores, and the quantities that most of its fields start from."""

import dataclasses
import math

from anyols._backends import Array, Backend, backend_of, pytree
from anyols._covariance import Errors
from anyols._solver import Solution
from anyols._status import FAILED, Status

_ALIASED = int(Status.ALIASED)


@pytree
@dataclasses.dataclass(frozen=True)
class Estimates:
    """Outcomes are one more batch axis here, along which what they share is broadcast."""

    solution: Solution
    errors: Errors

    @property
    def ops(self) -> Backend:
        return backend_of(self.solution.coef)

    @property
    def intercept(self) -> bool:
        return self.solution.coef.shape[-1] > self.solution.x_shift.shape[-1]

    def has(self, status: Status) -> Array:
        return (self.solution.status & int(status)) != 0

    def real(self, count: Array) -> Array:
        return self.ops.cast(count, self.solution.coef.dtype)

    def nan_where(self, undefined: Array, values: Array) -> Array:
        return self.ops.xp.where(undefined, math.nan, values)

    @property
    def aliased(self) -> Array:
        return self.ops.cast(self.solution.column_status & _ALIASED, self.ops.xp.bool)

    @property
    def rank(self) -> Array:
        return self.solution.rank

    @property
    def df_resid(self) -> Array:
        return self.solution.nobs - self.rank

    @property
    def df_inference(self) -> Array:
        """Degrees of freedom of t and F; infinite for the normal distribution."""
        if self.errors.sigma is not None:
            return self.ops.xp.full_like(self.errors.sigma, math.inf)
        return self.real(self.df_resid)

    @property
    def sigma(self) -> Array:
        df = self.real(self.df_resid)
        return self.solution.residual_norm * self.ops.xp.sqrt(df) / df  # NaN when df is zero

    @property
    def noise(self) -> Array:
        """The standard deviation that scales the covariance."""
        return self.sigma if self.errors.sigma is None else self.errors.sigma

    @property
    def untestable(self) -> Array:
        """Where standard errors are only rounding, so that no ratio to them means anything."""
        return self.has(FAILED if self.errors.sigma is not None else FAILED | Status.PERFECT_FIT)

    @property
    def basis(self) -> Array:
        """The inverse triangular factor of the shifted design, with zeros for aliased columns."""
        return self.ops.xp.where(self.aliased[..., None, :], 0.0, self.solution.basis)

    @property
    def bread(self) -> Array:
        """M, with M·Mᵀ = (XᵀWX)⁻¹ over the kept columns: the basis with the shift undone."""
        basis = self.basis
        if not self.intercept:
            return basis
        slopes = basis[..., 1:, :]
        first = basis[..., :1, :] - self.solution.x_shift[..., None, :] @ slopes
        return self.ops.xp.concat([first, slopes], axis=-2)

    @property
    def factor(self) -> Array:
        """The triangular factor of the shifted design, with zero rows for aliased columns."""
        ops, xp, basis = self.ops, self.ops.xp, self.solution.basis
        failed = xp.isnan(basis[..., :1, :1])
        # Equal rows and columns keep the inverse in range, whatever the units.
        lengths = ops.norm(xp.where(failed, 1.0, basis))[..., None]
        inverse = ops.invert_triangle(xp.where(failed, ops.eye(basis.shape[-1], basis), basis / lengths))
        return self.nan_where(failed, xp.where(self.aliased[..., None], 0.0, inverse / lengths.mT))

    def spread(self, directions: Array) -> Array:
        """Standard errors of the estimates whose rows in the orthonormal basis are `directions`."""
        return self.ops.norm(directions) * self.noise[..., None]

    def covariance_root(self) -> Array:
        """A matrix L with L·Lᵀ the covariance, and zeros for aliased columns."""
        return self.bread * self.noise[..., None, None]
