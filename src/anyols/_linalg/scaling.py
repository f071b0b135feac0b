"""Bring the data into a range where its cross-products mean something: shift it, scale it and measure it."""

from typing import NamedTuple

from anyols._array import Array, Backend, compiled, map_leaves
from anyols._array.gram import CrossProducts, Shift
from anyols._array.masks import all_finite, flag, nonnegative, positive
from anyols._kernels.gram import Magnitudes
from anyols._kernels.projected import LinearMap, ProjectedGram
from anyols._linalg.normal_equations import without_ones
from anyols._linalg.settings import tolerances
from anyols._rows import Source
from anyols._status import Status

_SPREADS_OFF = 8  # a shift further from the mean would cost two digits of the sums of squares
_MOST_PASSES = 4  # each brings the shift nearer by all the digits of the working type


class Moments(NamedTuple):
    """Cross-products of the shifted data, each column over its scale."""

    shift: Shift
    gram: CrossProducts
    x_scale: Array  # (..., q)
    y_scale: Array  # (..., k)


class Norms(NamedTuple):
    """Weighted lengths of some columns."""

    shifted: Array
    centred: Array
    raw: Array


def rescale(source: Source, shift: Shift, gram: CrossProducts, nobs: Array) -> tuple[Moments, Array]:
    """Repeat the first pass where it overflowed, underflowed or was far off centre. Also gives a status."""
    ops, xp = source.ops, source.ops.xp
    moments, status, out_of_range, stale = _inspect(ops, shift, gram, nobs)
    if not ops.may_hold(stale):
        return moments, status
    moments, status = ops.flow.when(out_of_range, lambda: _rescaled(source, moments, nobs), (moments, status))

    def repeat(state: tuple[Moments, Array]) -> tuple[Moments, Array]:
        old = state[0]
        x_gap, y_gap = _gaps(ops, old)
        shift = Shift(_moved(ops, old.shift.x, x_gap), _moved(ops, old.shift.y, y_gap))
        scaling = ops.eye(old.x_scale.shape[-1], old.x_scale) / old.x_scale[..., None]
        gram = source.reduce(
            ProjectedGram(LinearMap(shift, scaling, xp.zeros_like(old.gram.yx), old.y_scale, True))
        )
        new = old._replace(shift=shift, gram=gram)
        return new, _off_centre(ops, new)

    moments, _ = ops.flow.loop(lambda state: state[1], repeat, (moments, stale & (status == 0)), _MOST_PASSES)
    usable = all_finite(ops, xp.linalg.diagonal(moments.gram.xx), moments.gram.yy)
    return moments, status | flag(ops, (status == 0) & ~usable, Status.OUT_OF_RANGE)


@compiled
def _inspect(
    ops: Backend, shift: Shift, gram: CrossProducts, nobs: Array
) -> tuple[Moments, Array, Array, Array]:
    """The moments as they are, a status, whether they need scales, and whether they need summing again."""
    moments = Moments(shift, gram, ops.xp.ones_like(gram.xx[..., 0, :]), ops.xp.ones_like(gram.yy))
    out_of_range = (nobs != 0) & ~_in_range(ops, moments)
    stale = out_of_range | ((nobs != 0) & _off_centre(ops, moments))
    return moments, flag(ops, nobs == 0, Status.NO_ROWS), out_of_range, stale


@compiled
def measure(ops: Backend, moments: Moments) -> tuple[Norms, Norms]:
    """The norms of the columns of X, and of the outcomes."""
    xp, (xx, yx, yy) = ops.xp, moments.gram
    ones = xp.sqrt(xx[..., 0, :1])

    def norms(squares: Array, sums: Array, scale: Array, shift: Array) -> Norms:
        in_ones = sums / ones
        centred = xp.sqrt(nonnegative(ops, squares - in_ones**2)) * scale
        offset = in_ones * scale + shift * (ones * moments.x_scale[..., :1])
        return Norms(xp.sqrt(squares) * scale, centred, xp.hypot(centred, offset))

    x = norms(xp.linalg.diagonal(xx)[..., 1:], xx[..., 0, 1:], moments.x_scale[..., 1:], moments.shift.x)
    return x, norms(yy, yx[..., 0], moments.y_scale, moments.shift.y)


def without_shift(ops: Backend, moments: Moments) -> Moments:
    """The moments of a model without an intercept."""
    shift, gram, x_scale, y_scale = moments
    ones = x_scale[..., :1]
    gram = without_ones(gram, Shift(shift.x * (ones / x_scale[..., 1:]), shift.y * (ones / y_scale)))
    return Moments(map_leaves(ops.xp.zeros_like, shift), gram, x_scale[..., 1:], y_scale)


def _in_range(ops: Backend, moments: Moments) -> Array:
    xp, tol = ops.xp, tolerances(ops, moments.x_scale.dtype)
    shifted, _, raw = (xp.concat(pair, axis=-1) for pair in zip(*measure(ops, moments), strict=True))
    # What underflows next to a large offset is below the column's rounding anyway.
    above = (shifted > tol.tiny**0.5) | (raw * tol.eps > tol.tiny**0.5)
    weight = moments.gram.xx[..., 0, 0]
    return (
        xp.all(above & (raw + shifted < tol.huge**0.5), axis=-1) & (weight > tol.tiny) & (weight < tol.huge)
    )


def _rescaled(source: Source, moments: Moments, nobs: Array) -> tuple[Moments, Array]:
    """Scales from a pass that squares nothing. It also tells overflow from bad values."""
    ops, xp = source.ops, source.ops.xp
    zero = map_leaves(xp.zeros_like, moments.shift)
    root, x, y, negative = source.reduce(Magnitudes(zero, 1 / ops.cast(nobs, source.dtype)))
    status = flag(ops, ~all_finite(ops, root, x, y), Status.NOT_FINITE)
    status = status | flag(ops, negative > 0, Status.NEGATIVE_WEIGHT)
    shift = Shift(*(xp.where(xp.isfinite(values), values, 0.0) for values in moments.shift))
    x_scale = xp.concat([root, root * positive(ops, x)], axis=-1)
    blank = CrossProducts(*(xp.zeros_like(part) for part in moments.gram))
    return Moments(shift, blank, x_scale, root * positive(ops, y)), status


def _gaps(ops: Backend, moments: Moments) -> tuple[Array, Array]:
    """The weighted means less the shift."""
    _, (xx, yx, _), x_scale, y_scale = moments
    weight, ones = xx[..., 0, :1], x_scale[..., :1]
    return xx[..., 0, 1:] / weight * (x_scale[..., 1:] / ones), yx[..., 0] / weight * (y_scale / ones)


def _moved(ops: Backend, shift: Array, gap: Array) -> Array:
    return ops.xp.where(ops.xp.isfinite(gap), shift + gap, shift)


@compiled
def _off_centre(ops: Backend, moments: Moments) -> Array:
    xp, tol = ops.xp, tolerances(ops, moments.x_scale.dtype)
    shifted, centred, raw = (xp.concat(pair, axis=-1) for pair in zip(*measure(ops, moments), strict=True))
    # A constant column is always off by the rounding of its mean, and no shift would do better.
    return xp.any((shifted > _SPREADS_OFF * centred) & (shifted > 64 * tol.eps * raw), axis=-1)
