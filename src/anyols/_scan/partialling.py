"""Each column's regression from its products with the covariates' orthonormal basis (Frisch-Waugh-Lovell)."""

import math
from typing import Any, NamedTuple

from anyols._backends import Array, Backend, compiled, map_leaves
from anyols._covariance.scores import frame_of, score_values, standardise
from anyols._masks import flag, nonnegative, positive
from anyols._results import Estimates
from anyols._rows import ArrayRows, Block
from anyols._scan.result import Columns
from anyols._solver import Settings
from anyols._solver.passes import row_tallies
from anyols._solver.settings import OFFSET_FLOOR, ROUNDING_UNITS, tolerances
from anyols._status import Status

_SAMPLE = 8
_FUSED_COLUMNS = 2**15


class _Shared(NamedTuple):
    z: Array  # (n, q + k): the orthonormal covariates, then the residuals in units of sigma; not weighted
    weights: Array | None
    kept: Array  # (q,)


@compiled
def scan(rows: ArrayRows, base: Estimates, G: Array, *, settings: Settings) -> tuple[Columns, Array]:
    """Every column's results, and which are doubtful. `base` is the fit of `rows` on the covariates alone."""
    ops, xp, (n, m) = rows.ops, rows.ops.xp, G.shape
    frame = frame_of(ops, base.solution)

    def columns(ops: Backend, block: Block) -> tuple[Array, Array | None]:
        design, residuals, _ = standardise(ops, block, frame)
        z = xp.concat([design, residuals], axis=0)
        return z if block.weights is None else xp.where(block.weights == 0, 0.0, z), block.weights

    z, weights = rows.map(columns, outputs=score_values(base.solution))
    shared = _Shared(z.mT, weights, ~base.aliased[0, :])

    def step(start: Any, size: int) -> tuple[Columns, Array]:
        part = ArrayRows(
            ops.slice_rows(G, start, size, -1), shared.z, weights, rows.dtype, frequency=rows.frequency
        )
        return map_leaves(
            lambda a: xp.moveaxis(a, 0, -1), _some(part, shared, base, settings, rows.drop_missing)
        )

    size = min(2048, max(256, ops.block_bytes(8 * n * m, G) // (8 * n)))
    size = _FUSED_COLUMNS if ops.fuses_columns(G, z.shape[0] + 1, rows.dtype) else size
    return map_leaves(lambda a: xp.moveaxis(a, -1, 0), ops.map_blocks(step, m, size))


def _some(
    part: ArrayRows, shared: _Shared, base: Estimates, settings: Settings, drop: bool
) -> tuple[Columns, Array]:
    ops, xp, tol, q = part.ops, part.ops.xp, tolerances(part.ops, part.dtype), shared.kept.shape[0]
    shift = _shift(part) if settings.intercept else ops.full((part.X.shape[-1],), 0, shared.z)
    products, squares = part.sweep(_products, shift, False, through="column_products")
    along, crossed = products[:, :q], products[:, q:]
    df, nobs = base.real(base.df_resid) - 1, base.solution.nobs
    rss, growth = df + 1, 1.0  # the residuals are in units of sigma

    if drop and ops.may_hold(xp.isnan(squares)):
        # Each column has its own rows, on which the basis is no longer orthonormal.
        products, squares = part.sweep(_products, shift, True)
        xx, yx, yy, count = part.sweep(_own_rows, q, outputs=q * shared.z.shape[-1] // 4)
        triangle, growth = ops.factor(xx + xp.where(shared.kept, 0.0, ops.eye(q, xx)))
        along, fitted = (products[:, None, :q] @ triangle)[:, 0, :], yx @ triangle
        crossed = products[:, q:] - ops.dot(fitted, along[:, None, :])
        rss, growth = yy - ops.dot(fitted, fitted), growth[:, None]
        df, nobs = count - base.real(base.rank) - 1, ops.cast(count, nobs.dtype)

    left = (squares - ops.dot(along, along))[:, None]
    slope = crossed / left
    remaining = rss - slope * crossed
    error = xp.sqrt(nonnegative(ops, remaining) / df / left)
    rounding = max(2 * ROUNDING_UNITS * max(settings.x_eps), OFFSET_FLOOR) ** 2 / tol.cancellation
    squares, weight = squares[:, None], _total_weight(part)
    in_range = (left > tol.tiny + rounding * weight * shift[:, None] ** 2) & (squares < tol.huge)
    cancelled = base.real(base.df_resid) + slope * squares * slope
    sound = (
        in_range
        & (squares * growth < tol.growth * left)
        & (remaining > tol.cancellation * cancelled)
        & (df > 0)
    )
    constant = squares == 0 if settings.intercept else xp.zeros_like(sound)
    constant = constant & (part.X.dtype != part.dtype or xp.abs(shift[:, None]) > tol.tiny**0.5) & (df >= 0)

    status = flag(ops, constant, Status.ALIASED | Status.CONSTANT_COLUMN)
    fields = (
        xp.where(constant, math.nan, v) for v in (slope * base.sigma, error * base.sigma, slope / error)
    )
    results = Columns(*xp.broadcast_arrays(*fields, df, nobs, status))
    return results, ~xp.all(sound | constant, axis=-1)


def _total_weight(part: ArrayRows) -> Any:
    return part.length if part.weights is None else part.ops.total(part.weights)


def _shift(part: ArrayRows) -> Array:
    """The mean of a few rows in use; exactly the value of a constant column."""
    ops, xp, n = part.ops, part.ops.xp, part.length
    places = ops.arange(min(n, _SAMPLE), part.y) * max(1, n // _SAMPLE)
    if part.weights is not None:
        used = xp.cumulative_sum(ops.cast(part.weights != 0, places.dtype))
        places = xp.searchsorted(used, ops.arange(_SAMPLE, part.y) * (used[-1] // _SAMPLE) + 1)
    sample = ops.cast(ops.take_rows(part.X, xp.where(places < n, places, 0)), part.dtype)
    known = xp.isfinite(sample)
    top = xp.max(xp.where(known, sample, -math.inf), axis=0)
    top = xp.where(xp.isfinite(top), top, 0.0)
    count = positive(ops, xp.sum(ops.cast(known, part.dtype), axis=0))
    return top + xp.sum(xp.where(known, sample - top, 0.0), axis=0) / count


def _products(ops: Backend, block: Block, shift: Array, drop: bool) -> tuple[Array, Array]:
    G = ops.xp.where(ops.xp.isnan(block.X), shift, ops.cast(block.X, shift.dtype)) if drop else block.X
    return ops.column_products(G, shift, block.y, block.weights)


def _own_rows(ops: Backend, block: Block, q: int) -> tuple[Array, Array, Array, Array]:
    """For each column: cross-products of the basis and the residuals over its rows, and their count."""
    xp, z = ops.xp, block.y.mT
    weights = xp.ones_like(z[0, :]) if block.weights is None else block.weights
    weighted, k = z * weights, z.shape[0] - q
    counts = row_tallies(ops, block._replace(weights=weights))[0]
    pairs = [z[i:, :] * weighted[i, :] for i in range(q)]
    sums = ops.cross(
        ops.cast(~xp.isnan(block.X), z.dtype).mT,
        xp.concat([*pairs, z[q:, :] * weighted[q:, :], counts[None, :]], axis=0),
    )
    places = [
        min(i, j) * (q + k) - math.comb(min(i, j) + 1, 2) + max(i, j) for i in range(q + k) for j in range(q)
    ]
    both = xp.reshape(xp.take(sums, ops.asarray(places, z, ops.widest("int", z)), axis=1), (-1, q + k, q))
    return both[:, :q, :], both[:, q:, :], sums[:, -1 - k : -1], sums[:, -1:]
