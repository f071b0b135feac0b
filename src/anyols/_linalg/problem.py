"""What the steps after the normal equations know of the columns: their lengths, and their errors."""

import math

from anyols._array import Array, Backend, Shift, compiled, positive, pytree, static
from anyols._backends import backend_of
from anyols._kernels import Counts, LinearMap
from anyols._linalg.normal_equations import FirstPass
from anyols._linalg.scaling import Moments, Norms, rescale, split_norms, without_shift
from anyols._linalg.settings import ROUNDING_UNITS, Settings, tolerances
from anyols._rows import Source


@pytree
class Problem:
    moments: Moments
    """Of the model's own columns: without an intercept, there are no ones and no shift."""
    x: Norms
    y: Norms
    root_weight: Array  # (..., 1) the length of the ones
    x_bound: Array  # (..., q)
    y_bound: Array  # (..., k)
    """Bounds on the length of the rounding in each column, which it passes on to any combination."""
    floor: Array  # (..., q)
    """The least that must be left of a column itself, after the others, for it to count."""
    counts: Counts
    first_condition: Array
    """What the normal equations found."""
    averaged_over: Array  # (...) the number of rows whose rounding errors are independent
    status: Array  # (...)
    intercept: bool = static()

    @property
    def ops(self) -> Backend:
        return backend_of(self.root_weight)

    @property
    def shift(self) -> Shift:
        return self.moments.shift

    @property
    def y_scale(self) -> Array:
        return positive(self.ops, self.y.shifted)

    def unshift(self, beta: Array) -> Array:
        return self.ops.linalg.unshift(beta, self.shift if self.intercept else None)

    def unit_stderr(self, r_inverse: Array) -> Array:
        return self.ops.linalg.unit_stderr(r_inverse, self.shift.x if self.intercept else None)

    def linear_map(self, r_inverse: Array, beta: Array, scale: Array | None = None) -> LinearMap:
        return LinearMap(
            self.shift, r_inverse, beta, self.y_scale if scale is None else scale, self.intercept
        )

    def error_bound(self, combinations: Array) -> Array:
        """How long rounding could make each column of a triangle of `combinations` that ought to vanish."""
        xp, terms = self.ops.xp, combinations * self.x_bound[..., None]
        own = xp.linalg.diagonal(combinations) * self.floor
        return xp.maximum(xp.sqrt(self.ops.columns.squares(terms.mT)), xp.abs(own))


def scaled_problem(source: Source, first: FirstPass, settings: Settings) -> Problem:
    ops = source.ops
    moments, status = rescale(source, first.shift, first.gram, first.counts.nobs)
    # Made outside the stage, since a copy from the host cannot be recorded in a CUDA graph.
    x_eps = ops.asarray(
        (0.0,) * (settings.intercept and len(settings.x_eps) > 1) + settings.x_eps, first.gram.xx
    )
    found = first.counts, first.condition, status
    return _problem(ops, moments, *found, x_eps, source.error_bounds, settings=settings)


@compiled
def _problem(
    ops: Backend,
    moments: Moments,
    counts: Counts,
    condition: Array,
    status: Array,
    x_eps: Array,
    inherited: tuple[Array, Array] | None,
    *,
    settings: Settings,
) -> Problem:
    xp, (x, y) = ops.xp, split_norms(moments)
    root_weight = xp.sqrt(moments.gram.xx[..., 0, :1]) * moments.x_scale[..., :1]
    if settings.intercept:
        zero = xp.zeros_like(root_weight)  # the ones carry no rounding and no offset
        x = ops.blocks.join([Norms(shifted=root_weight, centred=zero, raw=zero), x])
    else:
        moments, x, y = without_shift(ops, moments), x._replace(shifted=x.raw), Norms(y.raw, y.raw, y.raw)

    # Rounding is that of the stored values, or that of a sum of q shifted columns if that is more.
    q, eps = x.raw.shape[-1], tolerances(ops, x.raw.dtype).eps
    working = eps * (ROUNDING_UNITS * settings.roundings + math.sqrt(q) / 2)
    x_bound = xp.maximum(x.raw * (ROUNDING_UNITS * x_eps), x.shifted * working)
    y_bound = xp.maximum(y.raw * (ROUNDING_UNITS * settings.y_eps), y.shifted * working)
    if inherited:
        x_bound, y_bound = xp.maximum(x_bound, inherited[0]), xp.maximum(y_bound, inherited[1])
    nobs = ops.cast(counts.nobs, x.raw.dtype)
    return Problem(
        moments=moments,
        x=x,
        y=y,
        root_weight=root_weight,
        x_bound=x_bound,
        y_bound=y_bound,
        floor=xp.maximum(settings.printed * x.centred, settings.offset_floor * x.raw),
        counts=counts,
        first_condition=condition,
        averaged_over=nobs if settings.roundings == 1 else xp.full_like(nobs, q + 1),  # a factor's rows
        status=status,
        intercept=settings.intercept,
    )
