"""Bring the data into a range where its cross-products mean something: shift it, scale it and measure it."""

from typing import NamedTuple

from anyols._array import (
    Array,
    Backend,
    CrossProducts,
    Shift,
    all_finite,
    compiled,
    flag,
    map_leaves,
    nonnegative,
    positive,
)
from anyols._kernels import LinearMap, Magnitudes, ProjectedGram
from anyols._linalg.normal_equations import without_ones
from anyols._linalg.settings import tolerances
from anyols._rows import Source
from anyols._status import Status

_SPREADS_OFF = 8  # a shift further from the mean would cost two digits of the sums of squares
_MOST_PASSES = 4  # each brings the shift nearer by all the digits of the working type


class Norms(NamedTuple):
    """Weighted lengths of some columns: about the shift, about their mean, and about zero."""

    shifted: Array
    centred: Array
    raw: Array


class Moments(NamedTuple):
    """Cross-products of [1, X - shift] and y - shift, each column over its scale."""

    shift: Shift
    gram: CrossProducts
    x_scale: Array  # (..., 1 + p)
    y_scale: Array  # (..., k)
    norms: Norms  # (..., p + k), of the columns of X and then of y


def rescale(source: Source, shift: Shift, gram: CrossProducts, nobs: Array) -> tuple[Moments, Array]:
    """Repeat the first pass where it overflowed, underflowed or was far off centre. Also gives a status."""
    ops, xp = source.ops, source.ops.xp
    moments, status, out_of_range, stale = _inspect(ops, shift, gram, nobs)
    if not ops.may_hold(stale):
        return moments, status
    moments, status = ops.flow.when(
        out_of_range, lambda: _with_scales(source, moments, nobs), (moments, status)
    )

    def repeat(state: tuple[Moments, Array]) -> tuple[Moments, Array]:
        old = state[0]
        shift, scaling = (
            _means(ops, old),
            ops.eye(old.x_scale.shape[-1], old.x_scale) / old.x_scale[..., None],
        )
        mapping = LinearMap(shift, scaling, xp.zeros_like(old.gram.yx), old.y_scale, intercept=True)
        new = _measured(ops, shift, source.reduce(ProjectedGram(mapping)), old.x_scale, old.y_scale)
        return new, _off_centre(ops, new.norms)

    moments, _ = ops.flow.loop(lambda state: state[1], repeat, (moments, stale & (status == 0)), _MOST_PASSES)
    usable = all_finite(ops, xp.linalg.diagonal(moments.gram.xx), moments.gram.yy)
    return moments, status | flag(ops, (status == 0) & ~usable, Status.OUT_OF_RANGE)


@compiled
def _inspect(
    ops: Backend, shift: Shift, gram: CrossProducts, nobs: Array
) -> tuple[Moments, Array, Array, Array]:
    """The moments as they are, a status, whether they need scales, and whether they need summing again."""
    xp, tol, weight = ops.xp, tolerances(ops, gram.xx.dtype), gram.xx[..., 0, 0]
    moments = _measured(ops, shift, gram, xp.ones_like(gram.xx[..., 0, :]), xp.ones_like(gram.yy))
    shifted, _, raw = moments.norms
    # What underflows next to a large offset is below the column's rounding anyway.
    above = (shifted > tol.tiny**0.5) | (raw * tol.eps > tol.tiny**0.5)
    in_range = (
        xp.all(above & (raw + shifted < tol.huge**0.5), axis=-1) & (weight > tol.tiny) & (weight < tol.huge)
    )
    empty = nobs == 0
    out_of_range = ~(empty | in_range)
    stale = out_of_range | (~empty & _off_centre(ops, moments.norms))
    return moments, flag(ops, empty, Status.NO_ROWS), out_of_range, stale


@compiled
def _measured(ops: Backend, shift: Shift, gram: CrossProducts, x_scale: Array, y_scale: Array) -> Moments:
    xp, root = ops.xp, ops.xp.sqrt(gram.xx[..., 0, :1])
    squares = xp.concat([xp.linalg.diagonal(gram.xx)[..., 1:], gram.yy], axis=-1)
    scale = xp.concat([x_scale[..., 1:], y_scale], axis=-1)
    along_ones = xp.concat([gram.xx[..., 0, 1:], gram.yx[..., 0]], axis=-1) / root
    centred = xp.sqrt(nonnegative(ops, squares - along_ones**2)) * scale
    offset = along_ones * scale + xp.concat(shift, axis=-1) * (root * x_scale[..., :1])
    return Moments(
        shift, gram, x_scale, y_scale, Norms(xp.sqrt(squares) * scale, centred, xp.hypot(centred, offset))
    )


def split_norms(moments: Moments) -> tuple[Norms, Norms]:
    """Those of X, and those of y."""
    p = moments.shift.x.shape[-1]
    return map_leaves(lambda a: a[..., :p], moments.norms), map_leaves(lambda a: a[..., p:], moments.norms)


def without_shift(ops: Backend, moments: Moments) -> Moments:
    """The moments of X and y themselves, for a model without an intercept."""
    shift, ones, x_scale = moments.shift, moments.x_scale[..., :1], moments.x_scale[..., 1:]
    gram = without_ones(moments.gram, Shift(shift.x * (ones / x_scale), shift.y * (ones / moments.y_scale)))
    return moments._replace(shift=map_leaves(ops.xp.zeros_like, shift), gram=gram, x_scale=x_scale)


def _with_scales(source: Source, moments: Moments, nobs: Array) -> tuple[Moments, Array]:
    """Scales from a pass that squares nothing. It also tells overflow from bad values."""
    ops, xp = source.ops, source.ops.xp
    zero = map_leaves(xp.zeros_like, moments.shift)
    root, x, y, negative = source.reduce(Magnitudes(zero, 1 / ops.cast(nobs, source.dtype)))
    status = flag(ops, ~all_finite(ops, root, x, y), Status.NOT_FINITE) | flag(
        ops, negative > 0, Status.NEGATIVE_WEIGHT
    )
    shift = map_leaves(lambda values: xp.where(xp.isfinite(values), values, 0.0), moments.shift)
    x_scale = xp.concat([root, root * positive(ops, x)], axis=-1)
    blank = map_leaves(xp.zeros_like, moments.gram)
    return Moments(shift, blank, x_scale, root * positive(ops, y), moments.norms), status


def _means(ops: Backend, moments: Moments) -> Shift:
    """The weighted means, or the old shift where the sums do not give them."""
    gram, ones = moments.gram, moments.x_scale[..., :1]
    x_gap = gram.xx[..., 0, 1:] / gram.xx[..., 0, :1] * (moments.x_scale[..., 1:] / ones)
    y_gap = gram.yx[..., 0] / gram.xx[..., 0, :1] * (moments.y_scale / ones)
    return map_leaves(
        lambda old, gap: ops.xp.where(ops.xp.isfinite(gap), old + gap, old),
        moments.shift,
        Shift(x_gap, y_gap),
    )


def _off_centre(ops: Backend, norms: Norms) -> Array:
    # A constant column is always off by the rounding of its mean, and no shift would do better.
    rounding = 64 * tolerances(ops, norms.raw.dtype).eps * norms.raw
    return ops.xp.any((norms.shifted > _SPREADS_OFF * norms.centred) & (norms.shifted > rounding), axis=-1)
