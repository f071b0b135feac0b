"""Bring the data into a range where its cross-products mean something: shift it, scale it and measure it."""

from typing import NamedTuple

from anyols._backends import Array, Backend, Gram, compiled
from anyols._masks import all_finite, flag, nonnegative, positive
from anyols._rows import Rows
from anyols._solver import passes
from anyols._solver.passes import Shift
from anyols._solver.settings import tolerances
from anyols._status import Status

_SPREADS_OFF = 8


class Moments(NamedTuple):
    """Cross-products of the shifted data, each column in multiples of its unit."""

    shift: Shift
    gram: Gram
    x_unit: Array  # (..., q)
    y_unit: Array  # (..., k)


class Norms(NamedTuple):
    """Weighted lengths of some columns."""

    shifted: Array
    centred: Array
    raw: Array


def guess_shift(rows: Rows) -> Shift:
    """The weighted means of a sample. The column of ones corrects for their being inexact."""
    return Shift(*rows.means()[:2])


def condition(rows: Rows, shift: Shift, gram: Gram, nobs: Array) -> tuple[Moments, Array]:
    """Repeat the first pass where it overflowed, underflowed or was far off centre. Also gives a status."""
    ops, xp = rows.ops, rows.ops.xp
    moments, status, rescale, stale = _inspect(ops, shift, gram, nobs)
    if not ops.may_hold(stale):
        return moments, status
    moments, status = ops.when(rescale, lambda: _rescaled(rows, moments, nobs), (moments, status))

    def repeat(state: tuple[Moments, Array]) -> tuple[Moments, Array]:
        old = state[0]
        x_gap, y_gap = _gaps(ops, old)
        shift = Shift(_moved(ops, old.shift.x, x_gap), _moved(ops, old.shift.y, y_gap))
        basis = ops.eye(old.x_unit.shape[-1], old.x_unit) / old.x_unit[..., None]
        gram = rows.sweep(
            passes.projected_gram, shift, basis, xp.zeros_like(old.gram.yx), old.y_unit, fusable=True
        )
        new = old._replace(shift=shift, gram=gram)
        return new, _off_centre(ops, new)

    moments, _ = ops.loop(lambda state: state[1], repeat, (moments, stale & (status == 0)), limit=4)
    usable = all_finite(ops, xp.linalg.diagonal(moments.gram.xx), moments.gram.yy)
    return moments, status | flag(ops, (status == 0) & ~usable, Status.OUT_OF_RANGE)


@compiled
def _inspect(ops: Backend, shift: Shift, gram: Gram, nobs: Array) -> tuple[Moments, Array, Array, Array]:
    """The moments as they are, a status, whether they need units, and whether they need summing again."""
    moments = Moments(shift, gram, ops.xp.ones_like(gram.xx[..., 0, :]), ops.xp.ones_like(gram.yy))
    rescale = (nobs != 0) & ~_in_range(ops, moments)
    stale = rescale | ((nobs != 0) & _off_centre(ops, moments))
    return moments, flag(ops, nobs == 0, Status.NO_ROWS), rescale, stale


@compiled
def measure(ops: Backend, moments: Moments) -> tuple[Norms, Norms]:
    """The norms of the columns of X, and of the outcomes."""
    xp, (xx, yx, yy) = ops.xp, moments.gram
    ones = xp.sqrt(xx[..., 0, :1])

    def norms(squares: Array, sums: Array, unit: Array, shift: Array) -> Norms:
        along_ones = sums / ones
        centred = xp.sqrt(nonnegative(ops, squares - along_ones**2)) * unit
        offset = along_ones * unit + shift * (ones * moments.x_unit[..., :1])
        return Norms(xp.sqrt(squares) * unit, centred, xp.hypot(centred, offset))

    x = norms(xp.linalg.diagonal(xx)[..., 1:], xx[..., 0, 1:], moments.x_unit[..., 1:], moments.shift.x)
    return x, norms(yy, yx[..., 0], moments.y_unit, moments.shift.y)


def without_ones(gram: Gram, shift: Shift) -> Gram:
    """Cross-products of X and y themselves, from those of [1, X - shift] and y - shift."""
    xx, yx, yy = gram
    # With h = sums + shift·weight/2, undoing a shift s adds s·hᵀ + h·sᵀ.
    half_weight = xx[..., 0, :1] / 2
    x_half, y_half = xx[..., 0, 1:] + shift.x * half_weight, yx[..., 0] + shift.y * half_weight
    outer = shift.x[..., None] * x_half[..., None, :]
    mixed = shift.y[..., None] * x_half[..., None, :] + y_half[..., None] * shift.x[..., None, :]
    return Gram(xx[..., 1:, 1:] + (outer + outer.mT), yx[..., 1:] + mixed, yy + 2 * shift.y * y_half)


def unshifted(ops: Backend, moments: Moments) -> Moments:
    """The moments of a model without an intercept."""
    shift, gram, x_unit, y_unit = moments
    ones = x_unit[..., :1]
    gram = without_ones(gram, Shift(shift.x * (ones / x_unit[..., 1:]), shift.y * (ones / y_unit)))
    return Moments(origin(ops, shift), gram, x_unit[..., 1:], y_unit)


def origin(ops: Backend, like: Shift) -> Shift:
    return Shift(ops.xp.zeros_like(like.x), ops.xp.zeros_like(like.y))


def _in_range(ops: Backend, moments: Moments) -> Array:
    xp, tol = ops.xp, tolerances(ops, moments.x_unit.dtype)
    shifted, _, raw = (xp.concat(pair, axis=-1) for pair in zip(*measure(ops, moments), strict=True))
    # What underflows next to a large offset is below the column's rounding anyway.
    above = (shifted > tol.tiny**0.5) | (raw * tol.eps > tol.tiny**0.5)
    weight = moments.gram.xx[..., 0, 0]
    return (
        xp.all(above & (raw + shifted < tol.huge**0.5), axis=-1) & (weight > tol.tiny) & (weight < tol.huge)
    )


def _rescaled(rows: Rows, moments: Moments, nobs: Array) -> tuple[Moments, Array]:
    """Units from a pass that squares nothing. It also tells overflow from bad values."""
    ops, xp = rows.ops, rows.ops.xp
    zero = origin(ops, moments.shift)
    root, x, y, negative = rows.sweep(passes.magnitudes, zero, 1 / ops.cast(nobs, rows.dtype))
    status = flag(ops, ~all_finite(ops, root, x, y), Status.NOT_FINITE)
    status = status | flag(ops, negative > 0, Status.NEGATIVE_WEIGHT)
    shift = Shift(*(xp.where(xp.isfinite(values), values, 0.0) for values in moments.shift))
    x_unit = xp.concat([root, root * positive(ops, x)], axis=-1)
    blank = Gram(*(xp.zeros_like(part) for part in moments.gram))
    return Moments(shift, blank, x_unit, root * positive(ops, y)), status


def _gaps(ops: Backend, moments: Moments) -> tuple[Array, Array]:
    """The weighted means less the shift."""
    _, (xx, yx, _), x_unit, y_unit = moments
    weight, ones = xx[..., 0, :1], x_unit[..., :1]
    return xx[..., 0, 1:] / weight * (x_unit[..., 1:] / ones), yx[..., 0] / weight * (y_unit / ones)


def _moved(ops: Backend, shift: Array, gap: Array) -> Array:
    return ops.xp.where(ops.xp.isfinite(gap), shift + gap, shift)


@compiled
def _off_centre(ops: Backend, moments: Moments) -> Array:
    xp, tol = ops.xp, tolerances(ops, moments.x_unit.dtype)
    shifted, centred, raw = (xp.concat(pair, axis=-1) for pair in zip(*measure(ops, moments), strict=True))
    # A constant column is always off by the rounding of its mean, and no shift would do better.
    return xp.any((shifted > _SPREADS_OFF * centred) & (shifted > 64 * tol.eps * raw), axis=-1)
