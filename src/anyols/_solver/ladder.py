"""The ladder: one pass of normal equations, and further passes only for the problems that need them.

1. Normal equations of the shifted data.
2. Cholesky QR: sum the cross-products again in the basis that the last factor made nearly orthonormal.
   This also settles the rank, since a suspect column has become its own explicit residual.
3. A pass over the residuals, where their sum of squares or a small coefficient was lost by subtraction.
4. Refinement in extra precision.
"""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend, Gram, compiled
from anyols._masks import flag, positive
from anyols._rows import Rows
from anyols._solver import conditioning, passes, rank
from anyols._solver.conditioning import Moments, Norms
from anyols._solver.derivatives import with_derivatives
from anyols._solver.estimate import Estimate, corrected, kept_basis, unshift
from anyols._solver.householder import householder
from anyols._solver.normal_equations import normal_equations
from anyols._solver.passes import Shift, Tally
from anyols._solver.refinement import misses_target, refine
from anyols._solver.settings import Settings, tolerances
from anyols._solver.solution import Solution, assemble
from anyols._status import Status

_MOST_PASSES = 10


class _FirstPass(NamedTuple):
    shift: Shift
    gram: Gram
    tally: Tally


class _Climb(NamedTuple):
    estimate: Estimate
    gram: Gram
    unsettled: Array
    rounds: Array


def solve(rows: Rows, settings: Settings) -> Solution:
    """Least squares for every problem in `rows`."""
    fixed = rows.ops.stop_gradient(rows)
    solution, doubtful, first = _first_rung(fixed, settings=settings)
    if settings.method == "qr" or rows.ops.may_hold(doubtful):
        solution = _higher_rungs(fixed, solution, doubtful, first, settings=settings)
    return with_derivatives(rows, solution)


@compiled
def _first_rung(rows: Rows, *, settings: Settings) -> tuple[Solution, Array, _FirstPass]:
    shift = conditioning.guess_shift(rows)
    first = _FirstPass(shift, *rows.sweep(passes.shifted_gram, shift, fusable=True, through="gram"))
    tol = tolerances(rows.ops, rows.dtype)
    solution, doubtful = normal_equations(rows.ops, *first, settings=settings, most_growth=tol.harmless)
    if blur := rows.inherited_blur():
        xp, margin = rows.ops.xp, 2 / tol.cancellation**0.5
        lengths = xp.concat([xp.linalg.diagonal(first.gram.xx)[..., 1:], first.gram.yy], axis=-1) ** 0.5
        doubtful = doubtful | xp.any(lengths <= margin * xp.concat(blur, axis=-1), axis=-1)
    return solution, doubtful, first


@compiled
def _higher_rungs(
    rows: Rows, solution: Solution, doubtful: Array, first: _FirstPass, *, settings: Settings
) -> Solution:
    wanted = doubtful | (settings.method == "qr")
    return rows.ops.when(wanted, lambda: _solve_with_care(rows, first, settings), solution)


def _solve_with_care(rows: Rows, first: _FirstPass, settings: Settings) -> Solution:
    ops, xp = rows.ops, rows.ops.xp
    tol, nobs = tolerances(ops, rows.dtype), first.tally.nobs
    moments, status = conditioning.condition(rows, first.shift, first.gram, nobs)
    root_weight = xp.sqrt(moments.gram.xx[..., 0, :1]) * moments.x_unit[..., :1]
    moments, x, y = _model_moments(ops, moments, root_weight, settings.intercept)
    shift, known = moments.shift, rank.resolution(ops, x, settings)
    y_blur = rank.blur(ops, y, settings.y_eps, x.raw.shape[-1])
    if inherited := rows.inherited_blur():
        known, y_blur = (
            known._replace(blur=xp.maximum(known.blur, inherited[0])),
            xp.maximum(y_blur, inherited[1]),
        )

    estimate, _, unsettled, rounds = _cholesky_qr(rows, moments, known, y, status == 0, settings)
    status = status | flag(ops, unsettled, Status.OUT_OF_RANGE)
    growth = rank.growth(ops, kept_basis(ops, estimate.basis, estimate.kept) * x.shifted[..., None])
    if settings.method == "normal":
        status = status | flag(ops, (status == 0) & (growth > tol.eps**-0.5), Status.ILL_CONDITIONED)
    alive, y_unit = status == 0, positive(ops, y.shifted)

    if settings.method == "qr":
        estimate = ops.when(alive, lambda: householder(rows, shift, estimate, x.shifted, y_unit), estimate)
    else:
        again = xp.any(estimate.residual_norm <= tol.cancellation**0.5 * estimate.moved, axis=-1)
        if settings.method == "auto":
            magnified = estimate._replace(moved=estimate.moved * xp.sqrt(growth)[..., None])
            again = again | (
                (rounds == 1) & (growth > tol.harmless) & misses_target(ops, magnified, shift, x, y, nobs)
            )
        estimate = ops.when(alive & again, lambda: _reread_residuals(rows, shift, estimate, y_unit), estimate)

    coef = unshift(ops, estimate.beta, shift)
    if settings.method != "normal" and (originals := rows.originals(nobs)):
        source, count = originals
        inexact = alive & (growth > tol.growth) & misses_target(ops, estimate, shift, x, y, nobs)
        estimate, coef = ops.when(
            inexact, lambda: refine(source, estimate, shift, x, y, root_weight, count), (estimate, coef)
        )

    return _conclude(ops, estimate, coef, shift, first.tally, x, y, known, y_blur, status)


@compiled
def _conclude(
    ops: Backend,
    estimate: Estimate,
    coef: Array,
    shift: Shift,
    tally: Tally,
    x: Norms,
    y: Norms,
    known: rank.Resolution,
    y_blur: Array,
    status: Array,
) -> Solution:
    xp, nobs, alive = ops.xp, tally.nobs, status == 0
    columns = rank.column_status(ops, estimate.basis, ~estimate.kept, x, known)
    columns = xp.where(alive[..., None], columns, 0)
    kept = ops.cast(xp.count_nonzero(estimate.kept & alive[..., None], axis=-1), nobs.dtype)
    verdict = _verdict(ops, estimate, columns, known, y, y_blur, nobs <= kept)
    status = xp.where(alive[..., None], verdict, status[..., None])
    results = (estimate.basis, estimate.beta, coef, estimate.residual_norm)
    results = ops.select(alive, results, tuple(xp.full_like(part, math.nan) for part in results))
    return assemble(shift, *results, tally, kept, columns, status)


def _model_moments(
    ops: Backend, moments: Moments, root_weight: Array, intercept: bool
) -> tuple[Moments, Norms, Norms]:
    """The moments and norms of the model's own columns."""
    xp = ops.xp
    x, y = conditioning.measure(ops, moments)
    if not intercept:
        return conditioning.unshifted(ops, moments), x._replace(shifted=x.raw), Norms(y.raw, y.raw, y.raw)
    exact = xp.zeros_like(root_weight)  # the ones carry no rounding and no offset
    ones = Norms(root_weight, exact, exact)
    return moments, Norms(*(xp.concat(pair, axis=-1) for pair in zip(ones, x, strict=True))), y


def _cholesky_qr(
    rows: Rows, moments: Moments, known: rank.Resolution, y: Norms, alive: Array, settings: Settings
) -> _Climb:
    """Factor and read again until the cross-products are well conditioned and every column is decided."""
    ops, xp = rows.ops, rows.ops.xp
    tol = tolerances(ops, rows.dtype)
    limit = tol.eps**-0.5 if settings.method == "normal" else tol.growth
    identity = ops.eye(moments.x_unit.shape[-1], moments.x_unit)

    def advance(state: _Climb) -> _Climb:
        old, again = state.estimate, state.unsettled & (state.rounds > 0)
        unit = xp.where(again[..., None], positive(ops, y.shifted), moments.y_unit)
        gram = ops.when(
            again,
            lambda: rows.sweep(passes.projected_gram, moments.shift, old.basis, old.beta, unit, fusable=True),
            state.gram,
        )
        step = rank.orthonormalise(ops, gram.xx, old.basis, known, state.unsettled)
        new, unsettled = _take_step(ops, old, step, gram, unit, limit=limit)
        return _Climb(new, gram, unsettled, state.rounds + 1)

    nothing = xp.zeros_like(moments.y_unit)
    kept = xp.zeros_like(moments.x_unit, dtype=xp.bool)
    start = Estimate(
        identity / moments.x_unit[..., None], kept, xp.zeros_like(moments.gram.yx), nothing, nothing
    )
    state = _Climb(start, moments.gram, alive, xp.zeros_like(alive, dtype=xp.int32))
    return ops.loop(lambda state: state.unsettled, advance, state, _MOST_PASSES)


@compiled
def _take_step(
    ops: Backend, old: Estimate, step: rank.Step, gram: Gram, unit: Array, *, limit: float
) -> tuple[Estimate, Array]:
    """The estimate in the new basis, and whether the rows must be read again."""
    xp, identity = ops.xp, ops.eye(old.basis.shape[-1], old.basis)
    basis = xp.where(step.kept[..., None] | (identity == 1), old.basis @ step.triangle, 0.0)
    along = xp.where(step.kept[..., None, :], gram.yx @ step.triangle, 0.0)
    new = corrected(ops, old._replace(basis=basis, kept=step.kept), along, gram.yy, unit)
    terms = (along @ step.triangle.mT) * xp.sqrt(xp.linalg.diagonal(gram.xx))[..., None, :]
    new = new._replace(moved=xp.hypot(new.moved, ops.norm(terms) * unit))
    # The coefficients and later columns were built on a column that has now been dropped.
    retracted = xp.any(old.kept & ~step.kept, axis=-1)
    new = new._replace(beta=xp.where(retracted[..., None, None], 0.0, new.beta))
    return new, ~(xp.all(step.kept | step.aliased, axis=-1) & (step.growth < limit) & ~retracted)


def _reread_residuals(rows: Rows, shift: Shift, estimate: Estimate, unit: Array) -> Estimate:
    products = rows.sweep(passes.residual_products, shift, estimate.basis, estimate.beta, unit, fusable=True)
    return corrected(rows.ops, estimate, *products, unit)


def _verdict(
    ops: Backend,
    estimate: Estimate,
    columns: Array,
    known: rank.Resolution,
    y: Norms,
    y_blur: Array,
    saturated: Array,
) -> Array:
    """The status of each outcome. A fit is perfect by the test that finds a column aliased."""
    xp = ops.xp
    rounding = xp.hypot(y_blur, ops.norm(estimate.beta * known.blur[..., None, :]))
    saturated = saturated[..., None]
    status = (
        flag(ops, saturated, Status.NO_DEGREES_OF_FREEDOM)
        | flag(ops, ~saturated & (estimate.residual_norm <= rounding), Status.PERFECT_FIT)
        | flag(ops, y.centred <= y_blur, Status.CONSTANT_OUTCOME)
    )
    for bit in (Status.ALIASED, Status.NEARLY_COLLINEAR, Status.CONSTANT_COLUMN, Status.LARGE_OFFSET):
        status = status | xp.max(columns & int(bit), axis=-1, keepdims=True)
    return status
