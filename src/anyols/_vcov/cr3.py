"""CR3: the cluster jackknife without refitting (MacKinnon, Nielsen and Webb 2023).

In the orthonormal basis, leaving out a cluster with Gram matrix H and score s changes the coefficients by
dfbeta = -(I - H)⁻¹s.
"""

import functools
import math

from anyols._array import Array, Backend, add, compiled, map_leaves, positive, pytree, static
from anyols._inputs import Codes
from anyols._kernels import Block, ClusterProducts, LinearMap, SumByLabel, row_scores
from anyols._rows import IndexedRows, Rows, partition
from anyols._vcov.cluster_kind import Term, clusters_in
from anyols._vcov.labels import labels_in_use
from anyols._vcov.scores import Scores


@pytree
class _ProductsByLabel(SumByLabel):
    """For each cluster: the rows of H, then s for each outcome, then its number of rows."""

    map: LinearMap
    count: int = static()

    def values(self, ops: Backend, block: Block) -> Array:
        xp, (design, residuals) = ops.xp, self.map.apply(ops, block)
        products = row_scores(design, block.weighted(xp.concat([design, residuals], axis=-2)))
        return xp.concat([products, block.used(ops, products[..., :1, :, :])], axis=-3)

    @property
    def shape(self) -> tuple[int, ...]:
        k, q = self.map.beta.shape[-2:]
        return q + k + 1, q

    @property
    def outputs(self) -> int:
        return 2 * math.prod((*self.map.beta.shape[:-2], *self.shape))


@compiled
def table(rows: Rows, scores: Scores, codes: Codes) -> Array:
    return rows.sum_by(_ProductsByLabel(scores.linear_map(), codes.count), codes.ids)


@compiled
def term_of_table(scores: Scores, table: Array) -> Term:
    ops, q = scores.ops, table.shape[-2]
    gram = ops.xp.moveaxis(table[..., :q, :, :], -1, -3)[..., None, :, :, :]
    meat, unidentified = _leave_out(scores, gram, table[..., q:-1, :, :].mT, scores.leverage_tolerance())
    return Term(meat, clusters_in(ops, table), unidentified)


def term(rows: Rows, scores: Scores, codes: Codes) -> Term:
    ops, q, values = rows.ops, scores.solution.beta.shape[-1], scores.values_per_row
    if ops.is_traced(codes.ids) or codes.ids.ndim > 1 or not rows.on_one_device:
        return term_of_table(scores, table(rows, scores, codes))  # no layout is known in advance
    # Cluster by cluster, products are matrix products, and only a few q × q matrices exist at a time.
    layout = partition(ops, codes.ids, codes.count, 2 * values, 2 * q * values)
    tolerance = scores.leverage_tolerance()
    parts = ops.blocks.each(
        lambda batch: _some(IndexedRows.of(rows, layout.rows(batch)), scores, tolerance), layout.batches
    )
    meat, unidentified = functools.reduce(add, parts)
    return Term(meat, labels_in_use(rows, codes), unidentified)


def factor(scores: Scores, clusters: Array) -> Array:
    return (clusters - 1) / positive(scores.ops, clusters)


@compiled
def _some(clusters: Rows, scores: Scores, tolerance: Array) -> tuple[Array, Array]:
    """`clusters` has one cluster on each place of its last batch axis."""
    xp, axis = clusters.ops.xp, len(clusters.batch) - 1
    mapping = map_leaves(lambda a: xp.expand_dims(a, axis=axis), scores.linear_map())
    gram, score = clusters.reduce(ClusterProducts(mapping))
    return _leave_out(scores, gram[..., None, :, :, :], xp.moveaxis(score, -3, -2), tolerance)


def _leave_out(scores: Scores, gram: Array, score: Array, tolerance: Array) -> tuple[Array, Array]:
    """The sum of the outer products of dfbeta, and the directions that some cluster alone determines.

    From `(..., clusters, q, q)` and `(..., clusters, q)`.
    """
    ops, xp, q = scores.ops, scores.ops.xp, gram.shape[-1]
    # I - H is singular where a cluster alone determines a direction. A small ridge finds such directions,
    # and one correction takes its bias out of the others.
    ridge = 2 * tolerance[..., None, None, None]
    r_inverse = ops.linalg.inverse_cholesky(ops.eye(q, gram) * (1 + ridge) - gram)

    def divide(vectors: Array) -> Array:
        return ops.linalg.product(ops.linalg.product(vectors, r_inverse), r_inverse.mT)

    dfbeta = divide(score[..., None, :])
    dfbeta = (dfbeta + ridge * divide(dfbeta))[..., 0, :].mT
    meat = ops.columns.cross(dfbeta, dfbeta)
    flat = xp.reshape(r_inverse, (*r_inverse.shape[:-2], -1))
    singular = (ops.linalg.dot(flat, flat) - q) * ridge[..., 0, 0] > 0.25
    if not ops.may_hold(singular):
        return meat, xp.zeros_like(gram[..., 0, :, :])
    null = xp.where(singular[..., None, None], ridge * (r_inverse @ r_inverse.mT), 0.0)
    null = xp.reshape(null, (*null.shape[:-3], -1, q)).mT
    return meat, ops.columns.cross(null, null)
