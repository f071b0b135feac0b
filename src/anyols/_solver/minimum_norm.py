"""The shortest least-squares solution of a·x = b, for a matrix of any shape and rank.

The ladder answers when the rank is clearly full. Otherwise the singular values of a triangle decide, since
dropping columns in order does not reveal rank. That is the ladder's triangle where a wide gap parts the kept
columns from the rest, and Householder's where there is none.
"""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend, compiled
from anyols._masks import all_finite, flag, positive
from anyols._rows import ArrayRows, Block, in_parts
from anyols._solver import fitted, householder
from anyols._solver.derivatives import cholesky_qr_step
from anyols._solver.ladder import solve
from anyols._solver.passes import Shift
from anyols._solver.pseudoinverse import Truncation, least_squares, pseudoinverse, truncation
from anyols._solver.rank import growth
from anyols._solver.settings import MOST_CONTRACTION, OFFSET_FLOOR, ROUNDING_UNITS, Settings, tolerances
from anyols._solver.solution import Solution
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


def minimum_norm(rows: ArrayRows, stored_eps: tuple[float, ...], rcond: float | None) -> Answer:
    """Solve `rows.X @ x = rows.y`. With `rcond`, the stored values are taken as exact."""
    ops, (m, n) = rows.ops, rows.X.shape[-2:]
    stored_eps = tuple(max(eps, rows.eps) for eps in stored_eps)
    rule = _Rule(max(stored_eps) * max(m, n), stored_eps) if rcond is None else _Rule(rcond, None)
    answer = in_parts(lambda part: _solve(part, rule), ops.stop_gradient(rows))
    return ops.differentiable(answer, rows, _solve_nearby)


def _solve(rows: ArrayRows, rule: _Rule) -> Answer:
    ops, eps = rows.ops, rule.stored_eps or (rows.eps,)
    tall = _transposed(rows) if _is_wide(rows) else rows
    eps = eps if tall is rows else (max(eps),)
    solution = solve(tall, Settings(False, "auto", eps, min(eps), printed=0.0, pivot=False))
    answer, doubtful, rough = _read_off(rows, solution, rule=rule)
    if not ops.may_hold(doubtful):
        return answer
    stored_eps = rule.stored_eps and ops.asarray(rule.stored_eps, answer.s)
    return _by_singular_values(rows, answer, doubtful, rough, stored_eps, cutoff=rule.cutoff)


def _is_wide(rows: ArrayRows) -> bool:
    return rows.X.shape[-2] < rows.X.shape[-1]


def _transposed(rows: ArrayRows) -> ArrayRows:
    """The columns as rows. Any outcome will do, and one that they do not fit saves a pass."""
    ops, a = rows.ops, rows.X[..., :, :]
    outcome = ops.xp.cos(ops.cast(ops.arange(a.shape[-1], a), rows.dtype) ** 1.5)
    return ArrayRows(a.mT, outcome[(*[None] * (a.ndim - 2), ..., None)], None, rows.dtype)


@compiled
def _read_off(rows: ArrayRows, solution: Solution, *, rule: _Rule) -> tuple[Answer, Array, Array]:
    """The ladder's answer; whether singular values must judge it; and whether its triangle is too rough."""
    ops, xp, tol, (m, n) = rows.ops, rows.ops.xp, tolerances(rows.ops, rows.dtype), rows.X.shape[-2:]
    basis, triangle = (part(ops, solution)[..., 0, :, :] for part in (fitted.basis_of, fitted.factor_of))
    x, rss, rank = solution.coef, solution.residual_norm**2, ops.cast(solution.rank[..., 0], xp.int32)
    status = solution.status[..., 0] & int(FAILED & ~Status.ILL_CONDITIONED)
    if _is_wide(rows):
        b = ops.cast(rows.y[..., :, :], rows.dtype).mT
        x = _seminormal(_transposed(rows), basis, b)
        rss = xp.zeros_like(x[..., 0])
        status = status | flag(ops, ~xp.all(all_finite(ops, b), axis=-1), Status.NOT_FINITE)
    s = xp.linalg.svdvals(xp.where(xp.isfinite(triangle), triangle, 0.0)) + 0 * triangle[..., 0, :1]

    # These norms bound the condition numbers from above: with the columns' units, and without.
    lengths, inverse_norms = ops.norm(triangle.mT), ops.norm(basis)
    condition = ops.norm(inverse_norms * lengths)
    if rule.stored_eps is None:
        clear = 2 * rule.cutoff * s[..., 0] * ops.norm(inverse_norms) < 1
    else:
        clear = condition * max(OFFSET_FLOOR * math.sqrt(n), ROUNDING_UNITS * max(rule.stored_eps)) < 1
    # Where corrections diverge, the ladder has found nothing to go by.
    rank = xp.where(condition * tol.eps < MOST_CONTRACTION, rank, 0)
    clear = clear & (rank == min(m, n))
    if _is_wide(rows):  # its formula squares the condition number
        clear, scale = (
            clear & (growth(ops, basis * lengths[..., None]) < tol.growth),
            xp.ones_like(x[..., 0, :]),
        )
    else:
        scale = positive(ops, lengths)

    aliased = fitted.aliased_of(ops, solution)[..., 0, :] & (lengths > 0)
    dropped = xp.max(xp.where(aliased, 1 / xp.linalg.diagonal(solution.basis)[..., 0, :], 0.0), axis=-1)
    accurate = (condition * tol.eps < tol.target) & (dropped <= rule.cutoff * s[..., 0])
    doubtful = (status == 0) & ~clear
    return Answer(x, rss, s, Truncation(rank, scale), triangle, status), doubtful, doubtful & ~accurate


def _seminormal(columns: ArrayRows, basis: Array, b: Array) -> Array:
    """With aᵀ = Q·R and B = R⁻¹, the shortest solution is aᵀ·B·Bᵀ·b. A second step refines it."""

    def combination(ops: Backend, block: Block, weights: Array) -> Array:
        return weights @ ops.cast(block.X, weights.dtype).mT

    def image(ops: Backend, block: Block) -> Array:
        return ops.cross(block.y.mT, ops.cast(block.X, b.dtype).mT)

    def solved(right: Array) -> Array:
        weights = right @ basis @ basis.mT
        return columns.map(combination, weights, outputs=math.prod(weights.shape[:-1]))

    x = solved(b)
    return x + solved(b - ArrayRows(columns.X, x.mT, None, columns.dtype).sweep(image))


@compiled
def _by_singular_values(
    rows: ArrayRows, answer: Answer, doubtful: Array, rough: Array, stored_eps: Array | None, *, cutoff: float
) -> Answer:
    ops, xp = rows.ops, rows.ops.xp

    def by_householder() -> householder.Reduced:
        ones = xp.ones_like(answer.x[..., 0, :]), xp.ones_like(answer.rss)
        return householder.reduce_rows(rows, Shift(*map(xp.zeros_like, ones)), *ones)

    def solved() -> Answer:
        if _is_wide(rows):
            matrix, outcomes = (ops.cast(part[..., :, :], rows.dtype) for part in (rows.X, rows.y))
            triangle, rss = answer.triangle, xp.zeros_like(answer.rss)
        else:
            own = householder.Reduced(answer.triangle, answer.triangle @ answer.x.mT, answer.rss)
            matrix, outcomes, rss = ops.when(rough, by_householder, own)
            triangle = matrix
        matrix = xp.where(xp.isfinite(matrix), matrix, 0.0)  # LAPACK raises on another problem's NaN
        cut, s = truncation(ops, matrix, cutoff, stored_eps)
        x = least_squares(
            ops, matrix, outcomes.mT, cut, rows.eps if stored_eps is None else xp.min(stored_eps)
        )
        missed = outcomes.mT - x @ matrix.mT
        # If nothing is cut after all, the ladder's refined solution has the most digits.
        whole = (cut.rank == x.shape[-1]) & (answer.cut.rank == x.shape[-1])
        x, rss = ops.select(whole, (answer.x, answer.rss), (x, rss + ops.dot(missed, missed)))
        return Answer(x, rss, s, cut, triangle, answer.status)

    return ops.when(doubtful, solved, answer)


def _solve_nearby(rows: ArrayRows, answer: Answer) -> Answer:
    """The answer for nearby data, at the same rank: least squares in the subspace that holds it."""
    ops, xp = rows.ops, rows.ops.xp
    a = ops.cast(rows.X, rows.dtype)
    matrix = ops.stop_gradient(a) if _is_wide(rows) else answer.triangle
    basis, coordinates, kept = _solution_space(ops, a, xp.where(xp.isfinite(matrix), matrix, 0.0), answer.cut)
    origin = Shift(xp.zeros_like(answer.cut.scale), xp.zeros_like(answer.rss))
    start = (answer.x @ coordinates.mT) @ basis.mT
    step = cholesky_qr_step(rows, origin, basis, kept[..., None, :], start, xp.ones_like(answer.rss))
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
        defect = xp.where(partial, defect - ops.stop_gradient(defect), 0.0)  # its value is only rounding
        basis = basis + defect @ reciprocals + inverse.right.mT @ ((inverse.right @ defect) * coupling)
    return basis, coordinates, kept
