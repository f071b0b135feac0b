"""Sorting and gathering along the last axis, for batches and in fixed shapes."""

import math

from anyols._array import Array, Backend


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


def renumber(ops: Backend, *keys: Array) -> Array:
    """Number the distinct combinations of `keys` along the last axis, from zero, in fixed shapes."""
    xp = ops.xp
    order = sort_by(ops, *keys)
    changes = [(ordered := take_last(ops, key, order))[..., 1:] != ordered[..., :-1] for key in keys]
    steps = ops.cast(xp.any(xp.stack(changes), axis=0), order.dtype)
    numbers = xp.cumulative_sum(steps, axis=-1, include_initial=True)
    return take_last(ops, numbers, ops.segments.stable_order(order))


def sort_by(ops: Backend, *keys: Array) -> Array:
    """The stable order by the first of `keys`, then by the next."""
    order = ops.segments.stable_order(keys[-1])
    for key in reversed(keys[:-1]):
        order = take_last(ops, order, ops.segments.stable_order(take_last(ops, key, order)))
    return order
