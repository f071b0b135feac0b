"""The shortest least-squares solution of a·x = b, for a matrix of any shape and rank.

The solver answers when the rank is clearly full. Otherwise the singular values of a triangle decide, since
dropping columns in order does not reveal rank. That is the solver's triangle where a wide gap parts the kept
columns from the rest, and Householder's where there is none.
"""

import math
from typing import NamedTuple

from anyols._array import Array, Backend, Shift, all_finite, compiled, flag, positive, pytree
from anyols._kernels import Block, LinearMap, Pass
from anyols._linalg.derivatives import step_from
from anyols._linalg.householder import QR, TallQR
from anyols._linalg.pseudoinverse import Truncation, least_squares, pseudoinverse, truncation
from anyols._linalg.settings import (
    MOST_CONTRACTION,
    OFFSET_FLOOR,
    ROUNDING_UNITS,
    Method,
    Settings,
    tolerances,
)
from anyols._linalg.solution import Solution
from anyols._linalg.solver import solve
from anyols._rows import DenseRows, in_parts
from anyols._status import FAILED, Status

# Each of Newton's steps towards the singular subspace makes derivatives of one more order exact.
_DERIVATIVE_ORDER = 4


class Answer(NamedTuple):
    x: Array  # (..., k, n)
    rss: Array  # (..., k)
    s: Array  # (..., min(m, n))
    cut: Truncation
    triangle: Array
    """The triangular factor of a, or of its transpose if that is the tall one."""
    status: Array


class _Rule(NamedTuple):
    """What counts as zero."""

    cutoff: float
    stored_eps: tuple[float, ...] | None
    """Of the columns, for the rule that does not depend on their units. None if the cutoff stands alone."""


def minimum_norm(rows: DenseRows, stored_eps: tuple[float, ...], rcond: float | None) -> Answer:
    """Solve `rows.X @ x = rows.y`. With `rcond`, the stored values are taken as exact."""
    ops, (m, n) = rows.ops, rows.X.shape[-2:]
    stored_eps = tuple(max(eps, rows.eps) for eps in stored_eps)
    rule = _Rule(max(stored_eps) * max(m, n), stored_eps) if rcond is None else _Rule(rcond, None)
    answer = in_parts(lambda part: _solve(part, rule), ops.flow.stop_gradient(rows))
    return ops.flow.differentiable(answer, rows, _solve_nearby)


def _solve(rows: DenseRows, rule: _Rule) -> Answer:
    ops, eps = rows.ops, rule.stored_eps or (rows.eps,)
    tall = _transposed(rows) if _is_wide(rows) else rows
    eps = eps if tall is rows else (max(eps),)
    solution = solve(tall, Settings(False, Method(fallback=False), eps, min(eps), printed=0.0))
    answer, unclear, rough = _read_off(rows, solution, rule=rule)
    if not ops.may_hold(unclear):
        return answer
    stored_eps = rule.stored_eps and ops.asarray(rule.stored_eps, answer.s)
    return _by_singular_values(rows, answer, unclear, rough, stored_eps, cutoff=rule.cutoff)


def _is_wide(rows: DenseRows) -> bool:
    return rows.X.shape[-2] < rows.X.shape[-1]


def _transposed(rows: DenseRows) -> DenseRows:
    """The columns as rows. Any outcome will do, and one that they do not fit saves a pass."""
    ops, a = rows.ops, rows.X[..., :, :]
    outcome = ops.xp.cos(ops.cast(ops.arange(a.shape[-1], a), rows.dtype) ** 1.5)
    return DenseRows(a.mT, outcome[(*[None] * (a.ndim - 2), ..., None)], None, rows.dtype)


@compiled
def _read_off(rows: DenseRows, solution: Solution, *, rule: _Rule) -> tuple[Answer, Array, Array]:
    """The solver's answer; whether singular values must judge it; and whether its triangle is too rough."""
    ops, xp, tol, (m, n) = rows.ops, rows.ops.xp, tolerances(rows.ops, rows.dtype), rows.X.shape[-2:]
    triangle = solution.r_factor[..., 0, :, :]
    x, rss, rank = solution.coef, solution.residual_norm**2, ops.cast(solution.rank[..., 0], xp.int32)
    status = solution.status[..., 0] & int(FAILED & ~Status.ILL_CONDITIONED)
    if _is_wide(rows):
        b = ops.cast(rows.y[..., :, :], rows.dtype).mT
        x = _seminormal(_transposed(rows), solution.kept_r_inverse[..., 0, :, :], b)
        rss = xp.zeros_like(x[..., 0])
        status = status | flag(ops, ~xp.all(all_finite(ops, b), axis=-1), Status.NOT_FINITE)
    s = xp.linalg.svdvals(xp.where(xp.isfinite(triangle), triangle, 0.0)) + 0 * triangle[..., 0, :1]

    # These norms bound the condition numbers from above: with the columns' units, and without.
    lengths, inverse_norms = ops.linalg.norm(triangle.mT), solution.unit_stderr[..., 0, :]
    condition = ops.linalg.norm(inverse_norms * lengths)
    if rule.stored_eps is None:
        clear = 2 * rule.cutoff * s[..., 0] * ops.linalg.norm(inverse_norms) < 1
    else:
        clear = condition * max(OFFSET_FLOOR * math.sqrt(n), ROUNDING_UNITS * max(rule.stored_eps)) < 1
    # Where corrections diverge, the solver has found nothing to go by.
    rank = xp.where(condition * tol.eps < MOST_CONTRACTION, rank, 0)
    clear = clear & (rank == min(m, n))
    if _is_wide(rows):  # its formula squares the condition number
        squared = ops.linalg.condition(solution.r_inverse[..., 0, :, :] * lengths[..., None])
        clear = clear & (squared < tol.most_condition)
        scale = xp.ones_like(x[..., 0, :])
    else:
        scale = positive(ops, lengths)

    aliased = solution.aliased[..., 0, :] & (lengths > 0)
    dropped = xp.max(xp.where(aliased, 1 / xp.linalg.diagonal(solution.r_inverse)[..., 0, :], 0.0), axis=-1)
    accurate = (condition * tol.eps < tol.target) & (dropped <= rule.cutoff * s[..., 0])
    unclear = (status == 0) & ~clear
    return Answer(x, rss, s, Truncation(rank, scale), triangle, status), unclear, unclear & ~accurate


@pytree
class _Image(Pass):
    """yᵀX, in the working type."""

    def on_block(self, ops: Backend, block: Block) -> Array:
        return ops.columns.cross(block.y.mT, ops.cast(block.X, block.dtype).mT)


def _seminormal(columns: DenseRows, r_inverse: Array, b: Array) -> Array:
    """With aᵀ = Q·R and B = R⁻¹, the shortest solution is aᵀ·B·Bᵀ·b. A second step refines it."""

    def combination(ops: Backend, block: Block, weights: Array) -> Array:
        return weights @ ops.cast(block.X, weights.dtype).mT

    def solved(right: Array) -> Array:
        weights = right @ r_inverse @ r_inverse.mT
        return columns.map(combination, weights, outputs=math.prod(weights.shape[:-1]))

    x = solved(b)
    return x + solved(b - DenseRows(columns.X, x.mT, None, columns.dtype).reduce(_Image()))


@compiled
def _by_singular_values(
    rows: DenseRows, answer: Answer, unclear: Array, rough: Array, stored_eps: Array | None, *, cutoff: float
) -> Answer:
    ops, xp = rows.ops, rows.ops.xp

    def by_householder() -> QR:
        x_scale, y_scale = xp.ones_like(answer.x[..., 0, :]), xp.ones_like(answer.rss)
        origin = Shift(xp.zeros_like(x_scale), xp.zeros_like(y_scale))
        return rows.reduce(TallQR(origin, x_scale, y_scale, False))

    def solved() -> Answer:
        if _is_wide(rows):
            matrix, outcomes = (ops.cast(part[..., :, :], rows.dtype) for part in (rows.X, rows.y))
            triangle, rss = answer.triangle, xp.zeros_like(answer.rss)
        else:
            own = QR(answer.triangle, answer.triangle @ answer.x.mT, answer.rss)
            matrix, outcomes, rss = ops.flow.when(rough, by_householder, own)
            triangle = matrix
        matrix = xp.where(xp.isfinite(matrix), matrix, 0.0)  # LAPACK raises on another problem's NaN
        cut, s = truncation(ops, matrix, cutoff, stored_eps)
        eps = rows.eps if stored_eps is None else xp.min(stored_eps)
        x = least_squares(ops, matrix, outcomes.mT, cut, eps)
        missed = outcomes.mT - x @ matrix.mT
        # If nothing is cut after all, the solver's refined solution has the most digits.
        whole = (cut.rank == x.shape[-1]) & (answer.cut.rank == x.shape[-1])
        x, rss = ops.flow.select(whole, (answer.x, answer.rss), (x, rss + ops.linalg.dot(missed, missed)))
        return Answer(x, rss, s, cut, triangle, answer.status)

    return ops.flow.when(unclear, solved, answer)


def _solve_nearby(rows: DenseRows, answer: Answer) -> Answer:
    """The answer for nearby data, at the same rank: least squares in the subspace that holds it."""
    ops, xp = rows.ops, rows.ops.xp
    a = ops.cast(rows.X, rows.dtype)
    matrix = ops.flow.stop_gradient(a) if _is_wide(rows) else answer.triangle
    basis, coordinates, kept = _solution_space(ops, a, xp.where(xp.isfinite(matrix), matrix, 0.0), answer.cut)
    origin = Shift(xp.zeros_like(answer.cut.scale), xp.zeros_like(answer.rss))
    start = (answer.x @ coordinates.mT) @ basis.mT
    mapping = LinearMap(origin, basis, start, xp.ones_like(answer.rss), intercept=False)
    step = step_from(rows, mapping, kept[..., None, :])
    return answer._replace(x=step.beta, rss=step.rss, s=xp.linalg.svdvals(a) if ops.tracks(a) else answer.s)


def _solution_space(ops: Backend, a: Array, matrix: Array, cut: Truncation) -> tuple[Array, Array, Array]:
    """A basis W of the leading right singular vectors of `a`, the map back to it, and which columns count.

    `matrix` is a constant with the cross-products of `a`. W solves aᵀa·W = W·Λ. Newton's method on that
    divides only by gaps across the cut, where derivatives of an SVD divide by every gap, zero ones too.
    """
    xp, inverse = ops.xp, pseudoinverse(ops, matrix, cut)
    basis, kept, squares = inverse.shortest, inverse.kept, inverse.values**2
    coordinates = inverse.left.mT @ matrix
    partial = (cut.rank < a.shape[-1])[..., None, None]
    if not (ops.tracks(a) and ops.may_hold(partial)):
        return basis, coordinates, kept

    # The step from a kept value to a cut one is 1/(kept² - cut²) = 1/kept² + coupling.
    across = ~kept[..., None] & kept[..., None, :] & xp.all(cut.scale == 1, axis=-1)[..., None, None]
    kept_square, cut_square = squares[..., None, :], squares[..., None]
    coupling = xp.where(across, cut_square / kept_square / (kept_square - cut_square), 0.0)
    reciprocals, gram = basis.mT @ basis, a.mT @ a if a.shape[-2] >= a.shape[-1] else None
    for _ in range(_DERIVATIVE_ORDER):
        image = a.mT @ (a @ basis) if gram is None else gram @ basis
        defect = image - basis @ (coordinates @ image)
        defect = xp.where(partial, defect - ops.flow.stop_gradient(defect), 0.0)  # its value is only rounding
        basis = basis + defect @ reciprocals + inverse.right.mT @ ((inverse.right @ defect) * coupling)
    return basis, coordinates, kept
