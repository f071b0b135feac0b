"""Choices made element by element, in place of branches, so that they batch and compile."""

import math

from anyols._array.arrays import Array
from anyols._array.backend import Backend


def flag(ops: Backend, condition: Array, status: int) -> Array:
    """The bits of `status` where `condition` holds."""
    return ops.cast(condition, ops.xp.int32) * int(status)


def nonnegative(ops: Backend, values: Array) -> Array:
    return ops.xp.where(values < 0, 0.0, values)


def positive(ops: Backend, values: Array) -> Array:
    """`values`, with one in place of zero, to divide by."""
    return ops.xp.where(values == 0, 1.0, values)


def all_finite(ops: Backend, *vectors: Array) -> Array:
    xp = ops.xp
    return xp.all(xp.isfinite(xp.concat(vectors, axis=-1)), axis=-1)


def any_flag(ops: Backend, status: Array, bits: int) -> Array:
    return ops.cast(status & int(bits), ops.xp.bool)


def power_of_two(ops: Backend, sizes: Array) -> Array:
    """A unit near each size that rounds nothing, from the spacing of floats: pow is not exact everywhere."""
    xp = ops.xp
    sizes, eps = positive(ops, sizes), float(xp.finfo(sizes.dtype).eps)
    lifted = xp.where(sizes < 1, sizes / eps, sizes)
    spacing = xp.nextafter(lifted, xp.full_like(lifted, math.inf)) - lifted
    return xp.where(sizes < 1, spacing, spacing / eps)


def generic_factors(ops: Backend, count: int, like: Array) -> Array:
    """Fixed numbers between a half and one, in no simple ratio, so that a sum with them does not cancel."""
    return 0.75 + ops.xp.cos(ops.cast(ops.arange(count, like), like.dtype) * math.e) / 4


def take_last(ops: Backend, values: Array, index: Array) -> Array:
    """`values` at `index` along the last axis, with the other axes broadcast against each other."""
    xp = ops.xp
    axes = max(values.ndim, index.ndim)
    values, index = (a[(*[None] * (axes - a.ndim), ...)] for a in (values, index))
    if math.prod(index.shape[:-1]) == 1:
        return xp.take(values, xp.reshape(index, (-1,)), axis=axes - 1)
    shape = tuple(b if a == 1 else a for a, b in zip(values.shape[:-1], index.shape[:-1], strict=True))
    values, index = (xp.broadcast_to(a, (*shape, a.shape[-1])) for a in (values, index))
    return xp.take_along_axis(values, index, axis=-1)
