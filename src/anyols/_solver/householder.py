"""Householder QR by blocks, merged in a tree (TSQR)."""

import functools
from typing import NamedTuple

from anyols._backends import Array, Backend
from anyols._masks import positive
from anyols._rows import Block, Rows
from anyols._solver.estimate import Estimate, corrected
from anyols._solver.passes import Shift
from anyols._solver.pivoting import choose_columns
from anyols._solver.rank import Resolution


class Reduced(NamedTuple):
    """Rows reduced by an orthogonal transformation to as many as there are coefficients."""

    triangle: Array  # (..., q, q)
    outcomes: Array  # (..., q, k)
    rss: Array  # (..., k)


class Units(NamedTuple):
    """The lengths of the columns of the design, and of the outcomes."""

    x: Array
    y: Array


def householder(
    rows: Rows, shift: Shift, estimate: Estimate, units: Units, known: Resolution, pivot: Array
) -> Estimate:
    """Solve again, by QR of the columns that `estimate` keeps; where `pivot` holds, of a better choice."""
    ops, xp = rows.ops, rows.ops.xp
    scale = 1 / positive(ops, units.x)
    reduced = reduce_rows(rows, shift, scale, units.y)
    kept, null = choose_columns(
        ops,
        xp.where(pivot[..., None, None], reduced.triangle, 0.0),
        Resolution(known.blur * scale, known.floor * scale),
    )
    kept, null = ops.select(pivot, (kept, null * scale[..., None]), (estimate.kept, estimate.basis))

    # A row of its own for each dropped column keeps it out of the others' way.
    identity = ops.eye(kept.shape[-1], scale)
    spare = xp.where(kept[..., None], 0.0, identity)
    triangle, outcomes, rss = _merge(
        ops,
        reduced._replace(triangle=xp.where(kept[..., None, :], reduced.triangle, 0.0)),
        Reduced(spare, xp.zeros_like(reduced.outcomes), xp.zeros_like(reduced.rss)),
    )
    sign = xp.sign(xp.linalg.diagonal(triangle))[..., None]
    usable = xp.all(xp.abs(sign) == 1, axis=-2, keepdims=True)
    inverse = ops.invert_triangle(xp.where(usable, triangle * sign, identity)) * scale[..., None]

    basis = xp.where(kept[..., None, :], xp.where(kept[..., None], inverse, 0.0), null)
    start = estimate._replace(basis=basis, kept=kept, beta=xp.zeros_like(estimate.beta))
    solved = corrected(ops, start, (outcomes * sign).mT, rss, units.y)
    # A product with the inverse, unlike back substitution, leaves a residual. One more takes it out.
    missed = (outcomes - triangle @ (solved.beta / scale[..., None, :] / units.y[..., None]).mT) * sign
    solved = corrected(ops, solved, missed.mT, rss, units.y)._replace(moved=solved.moved)
    return solved._replace(residual_norm=xp.sqrt(rss) * units.y)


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
