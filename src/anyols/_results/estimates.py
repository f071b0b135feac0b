"""The numbers that a fit stores, and the quantities that most of its fields start from."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

from anyols._backends import Array, Backend, backend_of, map_leaves, pytree
from anyols._covariance import Errors
from anyols._rows import spans_of
from anyols._solver import Solution, fitted
from anyols._status import FAILED, NO_COVARIANCE, Status

T = TypeVar("T")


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

    @property
    def absorbed(self) -> Any:
        return self.solution.absorbed

    @property
    def tracked(self) -> bool:
        return any(map(self.ops.tracks, (self.solution.coef, self.errors.sigma)))

    @property
    def status(self) -> Array:
        own = self.errors.status
        return self.solution.status if own is None else self.solution.status | own

    def map(self, function: Callable[..., Array], *others: "Estimates") -> "Estimates":
        """Apply `function` to each array. They all start with the batch axes, and then the outcomes'."""
        return Estimates(*map_leaves(function, *((fit.solution, fit.errors) for fit in (self, *others))))

    def in_parts(self, formula: Callable[["Estimates"], T]) -> T:
        """`formula(self)`, a part of a large batch at a time, so that its q × q temporaries stay small."""
        ops, basis = self.ops, self.solution.basis
        if basis.ndim == 3 or ops.is_traced(basis) or 0 in basis.shape:
            return formula(self)
        total = 32 * math.prod(basis.shape)
        axis, spans = spans_of(basis.shape[:-3], total, ops.batch_bytes(total, basis))
        if len(spans) == 1:
            return formula(self)
        lead = [slice(None)] * axis
        parts = ops.each(lambda span: formula(self.map(lambda part: part[(*lead, span, ...)])), spans)
        return ops.join(list(parts), axis)

    def has(self, status: Status) -> Array:
        return (self.status & int(status)) != 0

    def real(self, count: Array) -> Array:
        return self.ops.cast(count, self.solution.coef.dtype)

    def nan_where(self, undefined: Array, values: Array) -> Array:
        return self.ops.xp.where(undefined, math.nan, values)

    @property
    def aliased(self) -> Array:
        return fitted.aliased_of(self.ops, self.solution)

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
        return self.real(self.df_resid) if self.errors.df is None else self.errors.df

    @property
    def sigma(self) -> Array:
        df = self.real(self.df_resid)
        if not self.ops.may_hold(df < 1):
            return self.solution.residual_norm / self.ops.xp.sqrt(df)
        return self.nan_where(df < 1, self.solution.residual_norm / self.ops.xp.sqrt(df + self.real(df == 0)))

    @property
    def noise(self) -> Array:
        """The standard deviation that scales the covariance."""
        noise = self.sigma if self.errors.sigma is None else self.errors.sigma
        return noise if self.errors.status is None else self.nan_where(self.has(NO_COVARIANCE), noise)

    def times_noise(self, values: Array, axes: int) -> Array:
        """`values`, with `axes` after the outcomes', times the noise. NaN stays out of derivatives."""
        xp, noise = self.ops.xp, self.noise[(..., *[None] * axes)]
        if not (self.ops.tracks(values) or self.ops.tracks(noise)):
            return values * noise
        return self.nan_where(xp.isnan(noise), values * xp.where(xp.isnan(noise), 1.0, noise))

    @property
    def untestable(self) -> Array:
        """Where standard errors are only rounding, so that no ratio to them means anything."""
        return self.has(FAILED if self.errors.sigma is not None else FAILED | Status.PERFECT_FIT)

    @property
    def basis(self) -> Array:
        return fitted.basis_of(self.ops, self.solution)

    @property
    def factor(self) -> Array:
        return fitted.factor_of(self.ops, self.solution)

    @property
    def terms_norm(self) -> Array:
        """The size of the terms that make up the shifted fit, which sets the rounding of the residuals."""
        return self.ops.norm(self.solution.beta * self.ops.norm(self.factor.mT))

    @property
    def bread(self) -> Array:
        """M, with M·Mᵀ = (XᵀWX)⁻¹ over the kept columns: the basis with the shift undone."""
        basis = self.basis
        if not self.intercept:
            return basis
        slopes = basis[..., 1:, :]
        first = basis[..., :1, :] - self.solution.x_shift[..., None, :] @ slopes
        return self.ops.xp.concat([first, slopes], axis=-2)
