"""The cluster jackknife without refitting (MacKinnon, Nielsen and Webb 2023).

In the orthonormal basis, leaving out a cluster with cross-products H and score s moves the coefficients by
-(I - H)⁻¹s.
"""

import functools
import math

from anyols._backends import Array, Backend, Frame, compiled, frames, map_leaves
from anyols._backends.trees import add
from anyols._covariance.scores import frame_of, score_values, slack, standardise
from anyols._inputs.labels import Codes
from anyols._rows import ArrayRows, Block, partition
from anyols._solver import Solution


def jackknife(rows: ArrayRows, solution: Solution, codes: Codes) -> tuple[Array, Array]:
    """The sum of the moves' outer products, and the directions that some cluster alone determines."""
    ops, q = rows.ops, solution.beta.shape[-1]
    near = slack(ops, solution)
    if ops.is_traced(codes.ids) or codes.ids.ndim > 1 or not rows.whole:
        return moves_of(ops, cluster_products(rows, solution, codes), near)  # no layout is known in advance
    # Cluster by cluster, products are matrix products, and only a few q × q matrices exist at a time.
    values = score_values(solution)
    clusters = partition(ops, codes.ids, codes.count, 2 * values, 2 * q * values)
    lead = (None,) * len(rows.batch)
    parts = ops.each(
        lambda batch: _some(rows.take(clusters.rows(batch)[(*lead, ...)]), solution, near), clusters.batches
    )
    return functools.reduce(add, parts)


@compiled
def _some(clusters: ArrayRows, solution: Solution, near: Array) -> tuple[Array, Array]:
    """`clusters` has one cluster on each place of its last batch axis."""
    ops, xp, axis = clusters.ops, clusters.ops.xp, len(clusters.batch) - 1
    each = map_leaves(lambda part: xp.expand_dims(part, axis=axis), frame_of(ops, solution))
    gram, score = clusters.sweep(_products, each)
    return _moves(ops, xp.moveaxis(gram, -4, -3), xp.moveaxis(score, -3, -2), near)


def _products(ops: Backend, block: Block, frame: Frame) -> tuple[Array, Array]:
    rows = standardise(ops, block, frame)
    weighted = rows.weighted(rows.design)
    return ops.cross(weighted, rows.design)[..., None, :, :], ops.cross(rows.residuals, weighted)


@compiled
def cluster_products(rows: ArrayRows, solution: Solution, codes: Codes) -> Array:
    """Sums by label of the design times itself, then of the scores: `(..., q + k, q, count)`."""
    q = solution.beta.shape[-1]
    outputs = q * q * math.prod(rows.batch) + score_values(solution)

    def own_sums(own: ArrayRows, ids: Array, frame: Frame) -> Array:
        return own.sum_by(ids, codes.count, _outer_products, frame, outputs=outputs)

    sums = rows.add_up(own_sums, codes.ids, frame_of(rows.ops, solution))
    return rows.ops.xp.reshape(sums, (*rows.batch, -1, q, codes.count))


def _outer_products(ops: Backend, block: Block, frame: Frame) -> Array:
    design, residuals, weights = standardise(ops, block, frame)
    products = frames.scores(design, ops.xp.concat([design, residuals], axis=-2), weights)
    return ops.xp.reshape(products, (*products.shape[:-3], -1, products.shape[-1]))


@compiled
def moves_of(ops: Backend, table: Array, near: Array) -> tuple[Array, Array]:
    """The results of `jackknife`, from `cluster_products`."""
    q = table.shape[-2]
    gram = ops.xp.moveaxis(table[..., :q, :, :], -1, -3)[..., None, :, :, :]
    return _moves(ops, gram, table[..., q:, :, :].mT, near)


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
