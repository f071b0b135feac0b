"""Derivatives of a solution. It does not depend on the route to it, so the solver is never differentiated.

One Cholesky QR step from the solution, with its shift, R⁻¹ and rank held fixed, is the exact least-squares
solution of any nearby data. It is well conditioned, so its derivatives of every order are finite and right.
"""

from dataclasses import replace
from typing import NamedTuple

from anyols._array import Array, Backend, CrossProducts, positive, pytree
from anyols._kernels import Block, LinearMap, Pass
from anyols._linalg.solution import Solution
from anyols._rows import Rows


@pytree
class _SmoothGram(Pass):
    """`ProjectedGram` and the log weight, with no roots of weights, which have no derivative at zero."""

    map: LinearMap

    def on_block(self, ops: Backend, block: Block) -> tuple[CrossProducts, Array]:
        xp, mapping, design = ops.xp, self.map, block.shifted(ops, self.map.shift)
        basis = design.combine(mapping.r_inverse.mT, mapping.intercept)
        residuals = (design.y - design.combine(mapping.beta, mapping.intercept)) / mapping.scale[..., None]
        log_weight = xp.zeros_like(mapping.scale[..., 0])
        if block.weights is not None:  # an absent row has no derivative
            block = replace(block, weights=xp.where(block.weights == 0, 0.0, block.weights))
            log_weight = ops.columns.total(block.row_counts(ops).log_weight)
        weighted, cross = block.weighted(basis), ops.columns.cross
        squares = ops.columns.total(block.weighted(residuals * residuals))
        return CrossProducts(cross(weighted, basis), cross(residuals, weighted), squares), log_weight


class Nearby(NamedTuple):
    beta: Array
    rss: Array
    change: Array
    """What makes the kept columns orthonormal again."""
    gram: Array
    log_weight: Array


def step_from(rows: Rows, mapping: LinearMap, kept: Array) -> Nearby:
    """Least squares on the `kept` columns of the map's basis, starting from its coefficients."""
    ops, xp = rows.ops, rows.ops.xp
    gram, log_weight = rows.reduce(_SmoothGram(mapping))
    identity = ops.eye(kept.shape[-1], gram.xx)
    change = xp.where(kept, ops.linalg.inverse_cholesky(xp.where(kept & kept.mT, gram.xx, identity)), 0.0)
    qty = gram.yx @ change
    beta = mapping.beta + (qty * mapping.scale[..., None]) @ (mapping.r_inverse @ change).mT
    return Nearby(beta, gram.yy - ops.linalg.dot(qty, qty), change, gram.xx, log_weight)


def solve_nearby(rows: Rows, solution: Solution) -> Solution:
    ops, xp, kept = rows.ops, rows.ops.xp, ~solution.aliased
    scale, old = positive(ops, solution.residual_norm), solution.r_inverse[..., 0, :, :]
    mapping = replace(solution.linear_map(scale), r_inverse=old)
    beta, rss, change, gram, log_weight = step_from(rows, mapping, kept)
    projected = ops.eye(kept.shape[-1], old) - change @ (change.mT @ gram)
    shift = mapping.shift if solution.intercept else None
    return replace(
        solution,
        r_inverse=(old @ xp.where(kept, change, projected))[..., None, :, :],
        beta=beta,
        coef=ops.linalg.unshift(beta, shift),
        unit_stderr=ops.linalg.unit_stderr(old @ change, shift and shift.x)[..., None, :],
        residual_norm=xp.where(rss > 0, xp.sqrt(xp.where(rss > 0, rss, 1.0)), 0.0) * scale,
        log_weight=solution.log_weight + log_weight[..., None],  # only its derivative is used
    )
