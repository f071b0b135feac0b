"""Sorting and numbering along the last axis, for batches and in fixed shapes."""

from anyols._array import Array, Backend, take_last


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
