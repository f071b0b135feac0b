"""The cluster jackknife without refitting (MacKinnon, Nielsen and Webb 2023).

In the orthonormal basis, leaving out a cluster with cross-products H and score s moves the coefficients by
-(I - H)⁻¹s.
"""

import functools
import math

from anyols._backends import Array, Backend, compiled, map_leaves
from anyols._backends.trees import add
from anyols._covariance.scores import score_values, slack, standardise
from anyols._inputs.labels import Codes
from anyols._rows import ArrayRows, Block, partition
from anyols._solver import Solution


def jackknife(rows: ArrayRows, solution: Solution, codes: Codes) -> tuple[Array, Array]:
    """The sum of the moves' outer products, and the directions that some cluster alone determines."""
    ops, q = rows.ops, solution.beta.shape[-1]
    near = _slack(rows, solution)
    if ops.is_traced(codes.ids) or codes.ids.ndim > 1:
        return _all_at_once(rows, solution, near, codes)
    # Cluster by cluster, products are matrix products, and only a few q × q matrices exist at a time.
    values = score_values(solution)
    clusters = partition(ops, codes.ids, codes.count, 2 * values, 2 * q * values)
    lead = (None,) * len(rows.batch)
    parts = ops.each(
        lambda batch: _some(rows.take(clusters.rows(batch)[(*lead, ...)]), solution, near), clusters.batches
    )
    return functools.reduce(add, parts)


@compiled
def _slack(rows: ArrayRows, solution: Solution) -> Array:
    return slack(rows.ops, solution)


@compiled
def _some(clusters: ArrayRows, solution: Solution, near: Array) -> tuple[Array, Array]:
    """`clusters` has one cluster on each place of its last batch axis."""
    ops, xp, axis = clusters.ops, clusters.ops.xp, len(clusters.batch) - 1
    each = map_leaves(lambda part: xp.expand_dims(part, axis=axis), solution)
    gram, score = clusters.sweep(_products, each)
    return _moves(ops, xp.moveaxis(gram, -4, -3), xp.moveaxis(score, -3, -2), near)


def _products(ops: Backend, block: Block, solution: Solution) -> tuple[Array, Array]:
    rows = standardise(ops, block, solution)
    weighted = rows.design * rows.weights[..., None, :]
    return ops.cross(weighted, rows.design), ops.cross(rows.residuals[..., None, :], weighted)[..., 0, :]


@compiled
def _all_at_once(rows: ArrayRows, solution: Solution, near: Array, codes: Codes) -> tuple[Array, Array]:
    """For labels whose clusters cannot be laid out in advance."""
    ops, xp, q = rows.ops, rows.ops.xp, solution.beta.shape[-1]

    def outer_products(ops: Backend, block: Block) -> Array:
        standard = standardise(ops, block, solution)
        weighted = (
            standard.design if block.weights is None else standard.design * standard.weights[..., None, :]
        )
        parts = weighted[..., None, :] * standard.design[..., None, :, :], standard.scores
        return xp.concat([xp.reshape(part, (*rows.batch, -1, part.shape[-1])) for part in parts], axis=-2)

    sums = rows.sum_by(codes.ids, codes.count, outer_products, outputs=(q + 1) * score_values(solution))
    split = math.prod(solution.basis.shape[-3:])
    gram = xp.reshape(sums[..., :split, :], (*solution.basis.shape, -1))
    return _moves(
        ops, xp.moveaxis(gram, -1, -3), xp.reshape(sums[..., split:, :], (*solution.beta.shape, -1)).mT, near
    )


def _moves(ops: Backend, gram: Array, score: Array, near: Array) -> tuple[Array, Array]:
    """From `(..., clusters, q, q)` and `(..., clusters, q)`."""
    xp, q = ops.xp, gram.shape[-1]
    # I - H is singular where a cluster alone determines a direction. A small ridge finds such directions,
    # and one correction takes its bias out of the others.
    ridge = 2 * near[..., None, None, None]
    triangle = ops.inverse_cholesky(ops.eye(q, gram) * (1 + ridge) - gram)

    def divide(vectors: Array) -> Array:
        return (vectors @ triangle) @ triangle.mT

    move = divide(score[..., None, :])
    move = (move + ridge * divide(move))[..., 0, :].mT
    meat = ops.cross(move, move)
    flat = xp.reshape(triangle, (*triangle.shape[:-2], -1))
    singular = (ops.dot(flat, flat) - q) * ridge[..., 0, 0] > 0.25
    if not ops.may_hold(singular):
        return meat, xp.zeros_like(gram[..., 0, :, :])
    null = xp.where(singular[..., None, None], ridge * (triangle @ triangle.mT), 0.0)
    null = xp.reshape(null, (*null.shape[:-3], -1, q)).mT
    return meat, ops.cross(null, null)
