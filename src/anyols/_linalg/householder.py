"""Householder QR by blocks, whose triangles are merged in a tree: TSQR (Demmel and others 2012).

It is stable at any condition number, but several times as slow as matrix products.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from anyols._array import Array, Backend, Shift, positive, pytree, static
from anyols._kernels import Block, Pass
from anyols._linalg.iterate import Factored, condition_of, corrected
from anyols._linalg.pivoting import choose_columns
from anyols._linalg.problem import Problem
from anyols._rows import Source


class QR(NamedTuple):
    """Rows reduced by an orthogonal transformation to as many as there are coefficients."""

    r: Array  # (..., q, q)
    qty: Array  # (..., q, k)
    rss: Array  # (..., k)


def qr_of(ops: Backend, design: Array, outcomes: Array, rss: Array | float = 0.0) -> QR:
    """Of `(..., rows, q)` and `(..., rows, k)`, beside which `rss` is left over already."""
    if (short := design.shape[-1] - design.shape[-2]) > 0:
        design, outcomes = (
            ops.xp.concat([part, ops.full((*part.shape[:-2], short, part.shape[-1]), 0, part)], axis=-2)
            for part in (design, outcomes)
        )
    # Applying Q, not factoring [design, outcomes], keeps the cost linear in the number of outcomes.
    orthonormal, r = ops.xp.linalg.qr(design)
    qty = orthonormal.mT @ outcomes
    return QR(r, qty, ops.columns.squares((outcomes - orthonormal @ qty).mT) + rss)


def _merge(ops: Backend, a: QR, b: QR) -> QR:
    return qr_of(
        ops, ops.xp.concat([a.r, b.r], axis=-2), ops.xp.concat([a.qty, b.qty], axis=-2), a.rss + b.rss
    )


@pytree
class TallQR(Pass):
    """The `QR` of the weighted, shifted rows, with each column over its scale."""

    shift: Shift
    x_scale: Array
    y_scale: Array
    intercept: bool = static()

    def on_block(self, ops: Backend, block: Block) -> QR:
        design = block.shifted(ops, self.shift)
        x = ops.xp.concat([design.first_column(ops), design.x], axis=-2) if self.intercept else design.x
        x, y = x / self.x_scale[..., None], design.y / self.y_scale[..., None]
        return qr_of(ops, block.root_weighted(ops, x).mT, block.root_weighted(ops, y).mT)

    def merger(self, ops: Backend) -> Callable[[QR, QR], QR]:
        return functools.partial(_merge, ops)


def householder(source: Source, problem: Problem, found: Factored) -> Factored:
    """Solve again with the columns that were `found`, or with a better choice where order has failed."""
    ops, xp, old, pivot = source.ops, source.ops.xp, found.iterate, found.unsettled
    x_scale, y_scale = positive(ops, problem.x.shifted), problem.y_scale
    whole = source.reduce(TallQR(problem.shift, x_scale, y_scale, problem.intercept))
    triangle = xp.where(pivot[..., None, None], whole.r, 0.0)
    kept, null = choose_columns(ops, triangle, problem.x_bound / x_scale, problem.floor / x_scale)
    kept, null = ops.flow.select(pivot, (kept, null / x_scale[..., None]), (old.kept, old.r_inverse))

    # A row of its own for each dropped column keeps it out of the others' way.
    identity = ops.eye(kept.shape[-1], x_scale)
    spare = QR(xp.where(kept[..., None], 0.0, identity), xp.zeros_like(whole.qty), xp.zeros_like(whole.rss))
    r, qty, rss = _merge(ops, whole._replace(r=xp.where(kept[..., None, :], whole.r, 0.0)), spare)
    sign = xp.sign(xp.linalg.diagonal(r))[..., None]
    usable = xp.all(xp.abs(sign) == 1, axis=-2, keepdims=True)
    inverse = ops.linalg.invert_triangle(xp.where(usable, r * sign, identity)) / x_scale[..., None]
    r_inverse = xp.where(kept[..., None, :], xp.where(kept[..., None], inverse, 0.0), null)

    start = old._replace(r_inverse=r_inverse, kept=kept, beta=xp.zeros_like(old.beta))
    first = corrected(ops, start, (qty * sign).mT, rss, y_scale)
    # A product with the inverse, unlike back substitution, leaves a residual. One more takes it out.
    missed = (qty - r @ (first.beta * x_scale[..., None, :] / y_scale[..., None]).mT) * sign
    beta = corrected(ops, first, missed.mT, rss, y_scale).beta
    iterate = first._replace(beta=beta, residual_norm=xp.sqrt(rss) * y_scale)
    return found._replace(iterate=iterate, condition=condition_of(ops, iterate, problem))
