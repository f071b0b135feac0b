"""Rows reduced to a small triangle, for data that cannot be kept. Factors merge, and the solver solves them.

No column is judged here: what is constant or collinear in some rows need not be in all.
"""

from dataclasses import replace
from typing import Any, ClassVar

from anyols._array import (
    Array,
    Backend,
    CrossProducts,
    Shift,
    compiled,
    map_leaves,
    positive,
    power_of_two,
    pytree,
    take_last,
)
from anyols._backends import backend_of
from anyols._kernels import Block, Counted, Counts, Design, Gram, Pass, as_count
from anyols._linalg.accuracy import lost_by_subtraction
from anyols._linalg.cholesky_qr import cholesky_qr
from anyols._linalg.householder import QR, TallQR, qr_of
from anyols._linalg.iterate import Iterate
from anyols._linalg.normal_equations import FirstPass, solve_gram
from anyols._linalg.problem import scaled_problem
from anyols._linalg.refinement import correct_from_residuals
from anyols._linalg.settings import Method, Settings, tolerances
from anyols._rows import DenseRows

FACTOR_ROUNDINGS = 4
"""Merging in a tree rounds a factor about as much as rounding the rows this many times."""
_FEW_VALUES = 2**13  # for so few, Householder QR costs less than the calls of Cholesky QR


@pytree
class Factor:
    """With √W·[1, X - shift.x] = Q·r: the triangle, and Qᵀ times the shifted, weighted outcomes.

    `r` may have more rows than columns. All that matters is that it has the cross-products of the data.
    """

    shift: Shift
    r: Array  # (..., rows, q)
    qty: Array  # (..., rows, k)
    residual_norm: Array  # (..., k), of what Q leaves of the outcomes
    counts: Counts
    error_bounds: ClassVar[None] = None

    @property
    def ops(self) -> Backend:
        return backend_of(self.r)

    @property
    def dtype(self) -> Any:
        return self.r.dtype

    @property
    def weight(self) -> Array:
        """Of all its rows."""
        return self.ops.linalg.dot(self.r[..., 0], self.r[..., 0])

    def shifted_to(self, shift: Shift) -> "Factor":
        """The factor of the same rows, less another shift."""
        ones = self.r[..., :1]
        columns = self.r[..., 1:] + ones * (self.shift.x - shift.x)[..., None, :]
        qty = self.qty + ones * (self.shift.y - shift.y)[..., None, :]
        return replace(self, shift=shift, r=self.ops.xp.concat([ones, columns], axis=-1), qty=qty)

    def centred_gram(self) -> tuple[Shift, CrossProducts, Counts]:
        shares = (self.r[..., 0] / positive(self.ops, self.weight)[..., None])[..., None, :]
        x_gap, y_gap = ((shares @ part)[..., 0, :] for part in (self.r[..., 1:], self.qty))
        shift = Shift(self.shift.x + x_gap, self.shift.y + y_gap)
        return shift, self.reduce(Gram(shift)), self.counts

    def reduce(self, job: Pass) -> Any:
        """A pass that depends on the rows only through their cross-products, on the rows of the factor."""
        ops, xp, weight = self.ops, self.ops.xp, self.weight[..., None]
        y = xp.concat([self.qty, self.residual_norm[..., None, :]], axis=-2)
        r = xp.concat([self.r, xp.zeros_like(self.r[..., :1, :])], axis=-2)
        # The total weight stays apart, so that the columns have the sizes of the data's.
        r, y = (part / xp.sqrt(positive(ops, weight))[..., None] for part in (r, y))
        weights = xp.broadcast_to(weight, r.shape[:-1])
        block = _FactorBlock(
            r[..., 1:], y, weights, self.dtype, ones=r[..., 0], origin=self.shift, total=self.counts
        )
        return job.on_block(ops, block)


@pytree
class _FactorBlock(Block):
    ones: Array = None
    origin: Any = None
    total: Any = None

    def shifted(self, ops: Backend, shift: Shift) -> Design:
        ones = self.ones[..., None, :]
        x = self.X.mT + (self.origin.x - shift.x)[..., None] * ones
        return Design(x, self.y.mT + (self.origin.y - shift.y)[..., None] * ones, ones)

    def counts(self, ops: Backend) -> Counts:
        return self.total


def row_factors(ops: Backend, block: Block) -> Factor:
    """A batch with a factor for each row of a weighted block. Each is its own shift."""
    xp, weights = ops.xp, block.weights
    x, y = (xp.where(weights[..., None] == 0, 0.0, ops.cast(a, block.dtype)) for a in (block.X, block.y))  # type: ignore[index]
    r = xp.concat([xp.sqrt(weights)[..., None], xp.zeros_like(x)], axis=-1)[..., None, :]
    nobs, log_weight = block.row_counts(ops)
    counts = Counts(as_count(ops, nobs, block.frequency), log_weight)
    return Factor(Shift(x, y), r, xp.zeros_like(y)[..., None, :], xp.zeros_like(y), counts)


def stack(parts: Factor) -> Factor:
    """One tall factor for all the `parts` along the last batch axis, shifted to their joint mean."""
    ops, xp, weights = parts.ops, parts.ops.xp, parts.weight
    shares = (weights / positive(ops, xp.sum(weights, axis=-1, keepdims=True)))[..., None, :]
    heaviest = xp.argmax(weights, axis=-1, keepdims=True)[..., None]

    def mean(points: Array) -> Array:  # measuring from one of them keeps a constant column exactly constant
        origin = take_last(ops, points.mT, heaviest).mT
        return origin + shares @ (points - origin)

    moved = parts.shifted_to(map_leaves(mean, parts.shift))
    rows = (*weights.shape[:-1], weights.shape[-1] * parts.r.shape[-2])
    return Factor(
        shift=map_leaves(lambda point: point[..., 0, :], moved.shift),
        r=xp.reshape(moved.r, (*rows, moved.r.shape[-1])),
        qty=xp.reshape(moved.qty, (*rows, moved.qty.shape[-1])),
        residual_norm=ops.linalg.norm(parts.residual_norm.mT),
        counts=map_leaves(lambda counts: xp.sum(counts, axis=-1), parts.counts),
    )


def triangular(factor: Factor) -> Factor:
    scaled, x_scale, y_scale = _scaled(factor)
    qr = qr_of(factor.ops, scaled.r, scaled.qty, scaled.rss)
    return _unscaled(factor.ops, factor.shift, qr, x_scale, y_scale, factor.counts)


@compiled
def _scaled(factor: Factor) -> tuple[QR, Array, Array]:
    """With columns of about size one, by scales that round nothing."""
    ops, xp, q = factor.ops, factor.ops.xp, factor.r.shape[-1]
    sizes = xp.max(xp.abs(xp.concat([factor.r, factor.qty], axis=-1)), axis=-2)
    scale = power_of_two(ops, xp.concat([sizes[..., :q], sizes[..., q:] + factor.residual_norm], axis=-1))
    x_scale, y_scale = scale[..., :q], scale[..., q:]
    r, qty = factor.r / x_scale[..., None, :], factor.qty / y_scale[..., None, :]
    return QR(r, qty, (factor.residual_norm / y_scale) ** 2), x_scale, y_scale


def _unscaled(ops: Backend, shift: Shift, qr: QR, x_scale: Array, y_scale: Array, counts: Counts) -> Factor:
    r, qty = qr.r * x_scale[..., None, :], qr.qty * y_scale[..., None, :]
    return Factor(shift, r, qty, ops.xp.sqrt(qr.rss) * y_scale, counts)


@compiled
def merge(a: Factor, b: Factor) -> Factor:
    """The factor of the rows of both."""
    return triangular(_stack_pair(a, b))


@compiled
def _stack_pair(a: Factor, b: Factor) -> Factor:
    return stack(map_leaves(lambda *pair: a.ops.xp.stack(pair), a, b))


def factor_rows(rows: DenseRows, by_householder: bool) -> tuple[Factor, int]:
    """The factor of one problem, and a status that is zero if it means anything."""
    ops, q = rows.ops, 1 + rows.X.shape[-1]
    factor, first = _by_normal_equations(rows)
    by_householder = by_householder or rows.length < max(2 * q, _FEW_VALUES // q)
    if not by_householder and not ops.may_hold(first.inaccurate):
        return factor, 0
    if not by_householder:
        factor, status, accurate = _by_cholesky_qr(rows, first)
        if ops.may_hold(accurate):
            return factor, int(status)
    factor, status = _by_householder(rows, first)
    return factor, int(status)


# Only a remainder that is the solver's own rounding is nothing.
_EXACT = Settings(True, Method(), x_eps=(0.0,), y_eps=0.0, printed=0.0, offset_floor=0.0)


@compiled
def _by_normal_equations(rows: DenseRows) -> tuple[Factor, FirstPass]:
    ops, xp, shift = rows.ops, rows.ops.xp, rows.guess_means()
    # Sorted data has columns that are constant within a chunk. An exact shift makes them zero.
    row = ops.cast(rows.block(0, 1).X[0, :], rows.dtype)
    shift = shift._replace(x=xp.where(xp.abs(shift.x - row) <= 64 * rows.eps * xp.abs(shift.x), row, shift.x))
    return _from_gram(ops, shift, *rows.reduce(Counted(Gram(shift))))


@compiled
def _from_gram(ops: Backend, shift: Shift, gram: CrossProducts, counts: Counts) -> tuple[Factor, FirstPass]:
    xp, q, limit = ops.xp, gram.xx.shape[-1], tolerances(ops, gram.xx.dtype).most_condition
    # A column of zeros gets a length and no offset, only so that the rest can be factored.
    zero = xp.all(xp.concat([gram.xx, gram.yx]) == 0, axis=0) & (ops.arange(q, gram.xx) > 0)
    filled = gram._replace(xx=xp.where(zero, ops.eye(q, gram.xx), gram.xx))
    offsets = shift._replace(x=xp.where(zero[1:], 0.0, shift.x))
    first = solve_gram(ops, offsets, filled, counts, settings=_EXACT, most_condition=limit)
    r_inverse = first.solution.r_inverse[0, ...]
    r = xp.where(
        zero, 0.0, ops.linalg.invert_triangle(xp.where(first.inaccurate, ops.eye(q, r_inverse), r_inverse))
    )
    factor = Factor(shift, r, (gram.yx @ r_inverse).mT, first.solution.residual_norm, counts)
    return factor, first._replace(shift=shift, gram=gram)


@compiled
def _by_cholesky_qr(rows: DenseRows, first: FirstPass) -> tuple[Factor, Array, Array]:
    ops, problem = rows.ops, scaled_problem(rows, first, _EXACT)
    found = cholesky_qr(rows, problem, _EXACT)
    reread = (problem.status == 0) & lost_by_subtraction(ops, found.iterate)
    iterate = ops.flow.when(
        reread, lambda: correct_from_residuals(rows, problem, found.iterate), found.iterate
    )
    r, error = _invert(ops, iterate, problem.status == 0)
    # It must be as good as Householder's, whose error is eps times the condition number of the design.
    sound = (
        ~found.unsettled & (found.condition * rows.eps < 1) & (error < 16 * rows.eps * found.condition**0.5)
    )
    factor = Factor(problem.shift, r, r @ iterate.beta.mT, iterate.residual_norm, problem.counts)
    return factor, problem.status, sound | (problem.status != 0)


def _invert(ops: Backend, iterate: Iterate, finite: Array) -> tuple[Array, Array]:
    """R, with zero rows for aliased columns, and the largest error in R·R⁻¹."""
    xp, identity = ops.xp, ops.eye(iterate.kept.shape[-1], iterate.r_inverse)
    r_inverse = xp.where(finite & xp.all(xp.isfinite(iterate.r_inverse)), iterate.r_inverse, identity)
    # Substitution makes R⁻¹·R the identity, but it is R·R⁻¹ that counts. Reversing the order swaps the two.
    r = xp.flip(ops.linalg.invert_triangle(xp.flip(r_inverse.mT))).mT
    kept = iterate.kept[:, None]
    return xp.where(kept, r, 0.0), xp.max(xp.where(kept & kept.mT, xp.abs(r @ r_inverse - identity), 0.0))


@compiled
def _by_householder(rows: DenseRows, first: FirstPass) -> tuple[Factor, Array]:
    ops, problem = rows.ops, scaled_problem(rows, first, _EXACT)
    x_scale, y_scale = power_of_two(ops, problem.x.shifted), power_of_two(ops, problem.y.shifted)
    blank = QR(first.gram.xx, first.gram.yx.mT, first.gram.yy)  # LAPACK raises on NaN
    qr = ops.flow.when(
        problem.status == 0, lambda: rows.reduce(TallQR(problem.shift, x_scale, y_scale, True)), blank
    )
    return _unscaled(ops, problem.shift, qr, x_scale, y_scale, problem.counts), problem.status
