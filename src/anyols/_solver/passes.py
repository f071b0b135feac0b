"""The steps that the solver sweeps over blocks of rows."""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend, Frame, Gram
from anyols._rows import Block


class Shift(NamedTuple):
    """A point near the weighted means, taken off the data before anything is squared."""

    x: Array  # (..., p)
    y: Array  # (..., k)


class Tally(NamedTuple):
    nobs: Array
    log_weight: Array


def shifted_gram(ops: Backend, block: Block, shift: Shift) -> tuple[Gram, Tally]:
    """The first pass: cross-products of [1, X - shift] and y - shift, and a count of the rows."""
    return ops.gram(block.X, block.y, block.weights, shift.x, shift.y), tally(ops, block, shift)


def tally(ops: Backend, block: Block, like: Shift) -> Tally:
    if block.weights is None:
        batch = like.x.shape[:-1]
        return Tally(
            ops.full(batch, block.X.shape[-2], like.x, ops.widest("int", like.x)), ops.full(batch, 0, like.x)
        )
    xp, weights = ops.xp, block.weights
    if block.frequency:
        return Tally(xp.sum(as_count(ops, weights, True), axis=-1), xp.zeros_like(weights[..., 0]))
    used = weights != 0
    nobs = ops.cast(xp.count_nonzero(used, axis=-1), ops.widest("int", weights))
    return Tally(nobs, ops.total(xp.log(xp.where(used, weights, 1.0))))


def row_tallies(ops: Backend, block: Block) -> tuple[Array, Array]:
    """How many observations each row of a weighted block is, and the log of its precision."""
    weights: Array = block.weights
    if block.frequency:
        return weights, ops.xp.zeros_like(weights)
    counts = ops.cast(weights != 0, weights.dtype)
    return counts, ops.xp.log(weights + (1 - counts))


def as_count(ops: Backend, counts: Array, frequency: bool) -> Array:
    """Integers; but frequencies can pass 2³¹ on any number of rows, so without int64 they stay floats."""
    integer = ops.widest("int", counts)
    return counts if frequency and ops.xp.iinfo(integer).bits < 64 else ops.cast(counts, integer)


def projected_gram(ops: Backend, block: Block, shift: Shift, basis: Array, beta: Array, unit: Array) -> Gram:
    """Cross-products of the design in `basis` and of the residuals from `beta`, in multiples of `unit`."""
    return ops.projected_gram(block.X, block.y, block.weights, Frame(*shift, basis, beta, unit))


def residual_products(
    ops: Backend, block: Block, shift: Shift, basis: Array, beta: Array, unit: Array
) -> tuple[Array, Array]:
    """The parts of `projected_gram` that involve the residuals."""
    return ops.residual_products(block.X, block.y, block.weights, Frame(*shift, basis, beta, unit))


def magnitudes(ops: Backend, block: Block, origin: Shift, share: Array) -> tuple[Array, Array, Array, Array]:
    """Mean sizes of the root weights, X and y, found without squaring; and the count of negative weights.

    `share` is one over the number of rows.
    """
    xp, weights = ops.xp, block.weights
    if weights is None:
        weights = ops.full((*share.shape, block.X.shape[-2]), 1, share)
    root = xp.sqrt(xp.abs(weights))[..., None, :]
    spread = ops.full(root.shape, 1, root) * share[..., None, None]
    columns = (root, ops.centre(block.X, origin.x, weights), ops.centre(block.y, origin.y, weights))
    root, x, y = (ops.cross(spread, xp.abs(values))[..., 0, :] for values in columns)
    return root, x, y, xp.count_nonzero((weights < 0) & (weights > -math.inf), axis=-1)
