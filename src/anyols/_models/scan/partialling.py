"""Each column's regression from its products with the covariates' orthonormal basis (Frisch-Waugh-Lovell)."""

import math
from dataclasses import replace
from typing import Any

from anyols._array import Array, Backend, compiled, flag, map_leaves, nonnegative, positive, pytree, static
from anyols._inference.estimates import Estimates
from anyols._kernels import Block, ColumnProducts, Pass
from anyols._linalg import OFFSET_FLOOR, ROUNDING_UNITS, Settings, tolerances
from anyols._models.scan.result import ColumnTests
from anyols._rows import DenseRows
from anyols._status import Status
from anyols._vcov import Scores

_SAMPLE = 8  # rows: their mean is near enough the true one for a column that is then partialled out
_FUSED_COLUMNS = 2**15  # enough to fill a GPU
_FEWEST_COLUMNS, _MOST_COLUMNS = 256, 2048  # at a time: enough for a matrix product, with small temporaries


@compiled
def scan(rows: DenseRows, base: Estimates, G: Array, *, settings: Settings) -> tuple[ColumnTests, Array]:
    """Every column's results, and which need a refit. `base` is the fit of `rows` on the covariates alone."""
    ops, xp, (n, m) = rows.ops, rows.ops.xp, G.shape
    scores = Scores(base.solution)
    mapping = scores.linear_map()

    def columns(ops: Backend, block: Block) -> tuple[Array, Array | None]:
        z = xp.concat(mapping.apply(ops, block), axis=0)
        return z if block.weights is None else xp.where(block.weights == 0, 0.0, z), block.weights

    z, weights = rows.map(columns, outputs=scores.values_per_row)
    z, kept = z.mT, ~base.aliased[0, :]

    def step(start: Any, size: int) -> tuple[ColumnTests, Array]:
        some = DenseRows(ops.slice_rows(G, start, size, -1), z, weights, rows.dtype, frequency=rows.frequency)
        results = _test_columns(some, kept, base, settings, rows.drop_missing)
        return map_leaves(lambda a: xp.moveaxis(a, 0, -1), results)

    size = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, ops.blocks.block_bytes(8 * n * m, G) // (8 * n)))
    size = size if ops.kernel(ColumnProducts, G, z, rows.dtype) is None else _FUSED_COLUMNS
    return map_leaves(lambda a: xp.moveaxis(a, -1, 0), ops.blocks.map(step, m, size))


def _test_columns(
    rows: DenseRows, kept: Array, base: Estimates, settings: Settings, drop: bool
) -> tuple[ColumnTests, Array]:
    """X is some columns of G. y is the q orthonormal covariates, then the k residuals in units of sigma."""
    ops, xp, tol, q = rows.ops, rows.ops.xp, tolerances(rows.ops, rows.dtype), kept.shape[0]
    shift = _shift(rows) if settings.intercept else ops.full((rows.X.shape[-1],), 0, rows.y)
    products, squares = rows.reduce(ColumnProducts(shift))
    qtg, crossed = products[:, :q], products[:, q:]
    df, nobs = base.real(base.df_resid) - 1, base.solution.nobs
    rss, condition = df + 1, 1.0  # the residuals are in units of sigma

    if drop and ops.may_hold(xp.isnan(squares)):
        # Each column has its own rows, on which the basis is no longer orthonormal.
        products, squares = rows.reduce(_FilledProducts(shift))
        xx, yx, yy, count = rows.reduce(_OwnRows(q, rows.y.shape[-1] - q))
        r_inverse, condition = ops.linalg.factor(xx + xp.where(kept, 0.0, ops.eye(q, xx)))
        qtg, fitted = (products[:, None, :q] @ r_inverse)[:, 0, :], yx @ r_inverse
        crossed = products[:, q:] - ops.linalg.dot(fitted, qtg[:, None, :])
        rss, condition = yy - ops.linalg.dot(fitted, fitted), condition[:, None]
        df, nobs = count - base.real(base.rank) - 1, ops.cast(count, nobs.dtype)

    left = (squares - ops.linalg.dot(qtg, qtg))[:, None]
    slope = crossed / left
    remaining = rss - slope * crossed
    error = xp.sqrt(nonnegative(ops, remaining) / df / left)
    rounding = max(2 * ROUNDING_UNITS * settings.x_eps[-1], OFFSET_FLOOR) ** 2 / tol.cancellation
    squares = squares[:, None]
    weight = rows.length if rows.weights is None else ops.columns.total(rows.weights)
    in_range = (left > tol.tiny + rounding * weight * shift[:, None] ** 2) & (squares < tol.huge)
    cancelled = base.real(base.df_resid) + slope * squares * slope
    sound = (
        in_range
        & (squares * condition < tol.most_condition * left)
        & (remaining > tol.cancellation * cancelled)
        & (df > 0)
    )
    constant = squares == 0 if settings.intercept else xp.zeros_like(sound)
    constant = constant & (rows.X.dtype != rows.dtype or xp.abs(shift[:, None]) > tol.tiny**0.5) & (df >= 0)

    status = flag(ops, constant, Status.ALIASED | Status.CONSTANT_COLUMN)
    estimates = slope * base.sigma, error * base.sigma, slope / error
    fields = (xp.where(constant, math.nan, values) for values in estimates)
    results = ColumnTests(*xp.broadcast_arrays(*fields, df, nobs, status))
    return results, ~xp.all(sound | constant, axis=-1)


def _shift(rows: DenseRows) -> Array:
    """The mean of a few rows in use; exactly the value of a constant column."""
    ops, xp, n = rows.ops, rows.ops.xp, rows.length
    places = ops.arange(min(n, _SAMPLE), rows.y) * max(1, n // _SAMPLE)
    if rows.weights is not None:
        used = xp.cumulative_sum(ops.cast(rows.weights != 0, places.dtype))
        places = xp.searchsorted(used, ops.arange(_SAMPLE, rows.y) * (used[-1] // _SAMPLE) + 1)
    sample = ops.cast(ops.take_rows(rows.X, xp.where(places < n, places, 0)), rows.dtype)
    known = xp.isfinite(sample)
    top = xp.max(xp.where(known, sample, -math.inf), axis=0)
    top = xp.where(xp.isfinite(top), top, 0.0)
    count = positive(ops, xp.sum(ops.cast(known, rows.dtype), axis=0))
    return top + xp.sum(xp.where(known, sample - top, 0.0), axis=0) / count


@pytree
class _FilledProducts(Pass):
    """`ColumnProducts`, to which missing values add nothing."""

    shift: Array

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array]:
        filled = ops.xp.where(ops.xp.isnan(block.X), self.shift, ops.cast(block.X, block.dtype))
        return ColumnProducts(self.shift).run(ops, replace(block, X=filled))


@pytree
class _OwnRows(Pass):
    """For each column: products of the q basis vectors and k residuals over its rows, and their count."""

    q: int = static()
    k: int = static()

    @property
    def outputs(self) -> int:
        return self.q * (self.q + self.k) // 4

    def on_block(self, ops: Backend, block: Block) -> tuple[Array, Array, Array, Array]:
        xp, z = ops.xp, block.y.mT
        weights = xp.ones_like(z[0, :]) if block.weights is None else block.weights
        weighted, q, k = z * weights, self.q, self.k
        counts = replace(block, weights=weights).row_counts(ops).nobs
        pairs = [z[i:, :] * weighted[i, :] for i in range(q)]
        sums = ops.columns.cross(
            ops.cast(~xp.isnan(block.X), z.dtype).mT,
            xp.concat([*pairs, z[q:, :] * weighted[q:, :], counts[None, :]], axis=0),
        )
        # `pairs` holds the first q rows of an upper triangle, end to end.
        places = [
            min(i, j) * (q + k) - math.comb(min(i, j) + 1, 2) + max(i, j)
            for i in range(q + k)
            for j in range(q)
        ]
        both = xp.reshape(xp.take(sums, ops.asarray(places, z, ops.widest("int", z)), axis=1), (-1, q + k, q))
        return both[:, :q, :], both[:, q:, :], sums[:, -1 - k : -1], sums[:, -1:]
