"""The numbers that a fit stores, and the quantities that most of its fields start from."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from anyols._array import Array, Backend, any_flag, map_leaves, pytree
from anyols._backends import backend_of
from anyols._linalg import Solution
from anyols._rows import spans_of
from anyols._status import FAILED, NO_COVARIANCE, Status
from anyols._vcov import Vcov

T = TypeVar("T")


@pytree
class Estimates:
    """Outcomes are one more batch axis here, along which what they share is broadcast.

    Every array starts with the batch axes, and then the outcomes'.
    """

    solution: Solution
    vcov: Vcov

    @property
    def ops(self) -> Backend:
        return backend_of(self.solution.coef)

    @property
    def intercept(self) -> bool:
        return self.solution.intercept

    @property
    def absorbed(self) -> Any:
        return self.solution.absorbed

    @property
    def tracked(self) -> bool:
        return any(map(self.ops.tracks, (self.solution.coef, self.vcov.sigma)))

    @property
    def status(self) -> Array:
        own = self.vcov.status
        return self.solution.status if own is None else self.solution.status | own

    def in_parts(self, formula: Callable[["Estimates"], T]) -> T:
        """`formula(self)`, a part of a large batch at a time, so that its q × q temporaries stay small."""
        ops, r_inverse = self.ops, self.solution.r_inverse
        if r_inverse.ndim == 3 or ops.is_traced(r_inverse) or 0 in r_inverse.shape:
            return formula(self)
        total = 32 * math.prod(r_inverse.shape)  # the bytes of four such arrays
        axis, slices = spans_of(r_inverse.shape[:-3], total, ops.blocks.batch_bytes(total, r_inverse))
        if len(slices) == 1:
            return formula(self)

        def on_part(span: slice) -> T:
            return formula(map_leaves(lambda a: a[(*[slice(None)] * axis, span, ...)], self))

        return ops.blocks.joined(on_part, slices, [span.stop - span.start for span in slices], axis)

    def has(self, status: Status) -> Array:
        return any_flag(self.ops, self.status, status)

    def real(self, count: Array) -> Array:
        return self.ops.cast(count, self.solution.coef.dtype)

    def nan_where(self, undefined: Array, values: Array) -> Array:
        return self.ops.xp.where(undefined, math.nan, values)

    @property
    def aliased(self) -> Array:
        return self.solution.aliased

    @property
    def rank(self) -> Array:
        return self.solution.rank

    @property
    def df_resid(self) -> Array:
        return self.solution.nobs - self.rank

    @property
    def df_inference(self) -> Array:
        """Degrees of freedom of t and F; infinite for the normal distribution."""
        if self.vcov.sigma is not None:
            return self.ops.xp.full_like(self.vcov.sigma, math.inf)
        return self.real(self.df_resid) if self.vcov.df is None else self.vcov.df

    def df_of(self, contrasts: Callable[[], Array]) -> Array:
        """The same for t tests of some `contrasts`, as directions, on a last axis."""
        own = self.vcov.df_of(contrasts)
        return self.df_inference[..., None] if own is None else own

    @property
    def sigma(self) -> Array:
        df = self.real(self.df_resid)
        if not self.ops.may_hold(df < 1):
            return self.solution.residual_norm / self.ops.xp.sqrt(df)
        return self.nan_where(df < 1, self.solution.residual_norm / self.ops.xp.sqrt(df + self.real(df == 0)))

    @property
    def noise(self) -> Array:
        """The standard deviation that scales the covariance."""
        noise = self.sigma if self.vcov.sigma is None else self.vcov.sigma
        return noise if self.vcov.status is None else self.nan_where(self.has(NO_COVARIANCE), noise)

    def times_noise(self, values: Array, axes: int) -> Array:
        """`values`, with `axes` after the outcomes', times the noise. NaN stays out of derivatives."""
        xp, noise = self.ops.xp, self.noise[(..., *[None] * axes)]
        if not (self.ops.tracks(values) or self.ops.tracks(noise)):
            return values * noise
        return self.nan_where(xp.isnan(noise), values * xp.where(xp.isnan(noise), 1.0, noise))

    @property
    def untestable(self) -> Array:
        """Where standard errors are only rounding, so that no ratio to them means anything."""
        return self.has(FAILED if self.vcov.sigma is not None else FAILED | Status.PERFECT_FIT)

    @property
    def r_inverse(self) -> Array:
        """Of the shifted design, with zeros for aliased columns."""
        return self.solution.kept_r_inverse

    @property
    def coef_directions(self) -> Array:
        """R⁻¹ of the design as given. Row j is coefficient j in the orthonormal basis."""
        shift = self.solution.x_shift if self.intercept else None
        return self.ops.linalg.unshift_inverse(self.r_inverse, shift)

    @property
    def outcomes_apart(self) -> bool:
        """Whether the outcomes missed different rows, so that each has a factor of its own."""
        return self.solution.r_inverse.shape[-3] > 1
