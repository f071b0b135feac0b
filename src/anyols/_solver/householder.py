"""Householder QR by blocks, merged in a tree (TSQR)."""

import functools
from typing import NamedTuple

from anyols._backends import Array, Backend
from anyols._rows import Block, Rows
from anyols._solver.estimate import Estimate, corrected
from anyols._solver.passes import Shift


class Reduced(NamedTuple):
    """Rows reduced by an orthogonal transformation to as many as there are coefficients."""

    triangle: Array  # (..., q, q)
    outcomes: Array  # (..., q, k)
    rss: Array  # (..., k)


def householder(rows: Rows, shift: Shift, estimate: Estimate, x_unit: Array, y_unit: Array) -> Estimate:
    """Solve again, by QR of the columns that `estimate` keeps."""
    ops, xp = rows.ops, rows.ops.xp
    kept = estimate.kept
    scale = xp.where(kept, 1 / x_unit, 0.0)
    reduced = reduce_rows(rows, shift, scale, y_unit)

    # A row of its own for each dropped column keeps it out of the others' way.
    identity = ops.eye(kept.shape[-1], scale)
    spare = xp.where(kept[..., None], 0.0, identity)
    zero = Reduced(spare, xp.zeros_like(reduced.outcomes), xp.zeros_like(reduced.rss))
    triangle, outcomes, rss = _merge(ops, reduced, zero)
    sign = xp.sign(xp.linalg.diagonal(triangle))[..., None]
    usable = xp.all(xp.abs(sign) == 1, axis=-2, keepdims=True)
    inverse = ops.invert_triangle(xp.where(usable, triangle * sign, identity)) * scale[..., None]

    basis = xp.where(kept[..., None, :], inverse, estimate.basis)
    start = estimate._replace(basis=basis, beta=xp.zeros_like(estimate.beta))
    solved = corrected(ops, start, (outcomes * sign).mT, rss, y_unit)
    return solved._replace(residual_norm=xp.sqrt(rss) * y_unit)


def reduce_rows(rows: Rows, shift: Shift, scale: Array, y_unit: Array) -> Reduced:
    """QR of the design with each column times its `scale`, applied to the outcomes over their units."""
    return rows.sweep(_reduce_block, shift, scale, y_unit, merge=functools.partial(_merge, rows.ops))


def _reduce_block(ops: Backend, block: Block, shift: Shift, scale: Array, y_unit: Array) -> Reduced:
    xp, q = ops.xp, scale.shape[-1]
    design = ops.centre(block.X, shift.x, block.weights).mT
    if q > design.shape[-1]:
        design = xp.concat([ops.full((*design.shape[:-1], 1), 1, design), design], axis=-1)
    design = design * scale[..., None, :]
    outcomes = ops.centre(block.y, shift.y, block.weights).mT / y_unit[..., None, :]
    if block.weights is not None:
        root = xp.sqrt(block.weights)[..., None]
        design, outcomes = design * root, outcomes * root
    if (short := q - design.shape[-2]) > 0:
        design, outcomes = (
            xp.concat([part, ops.full((*part.shape[:-2], short, part.shape[-1]), 0, part)], axis=-2)
            for part in (design, outcomes)
        )
    return reduce_stack(ops, design, outcomes)


def _merge(ops: Backend, a: Reduced, b: Reduced) -> Reduced:
    xp = ops.xp
    merged = reduce_stack(ops, xp.concat([a.triangle, b.triangle], axis=-2), xp.concat([a[1], b[1]], axis=-2))
    return merged._replace(rss=merged.rss + a.rss + b.rss)


def reduce_stack(ops: Backend, design: Array, outcomes: Array) -> Reduced:
    # Applying Q, not factoring [design, outcomes], keeps the cost linear in the number of outcomes.
    orthonormal, triangle = ops.xp.linalg.qr(design)
    along = orthonormal.mT @ outcomes
    return Reduced(triangle, along, ops.squares((outcomes - orthonormal @ along).mT))
