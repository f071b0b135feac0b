"""The ladder: one pass of normal equations, and further passes only for the problems that need them.

1. Normal equations of the shifted data.
2. Cholesky QR: sum the cross-products again in the basis that the last factor made nearly orthonormal.
   This also settles the rank, since a suspect column has become its own explicit residual.
   Where singular values decay with no gap it cannot, and Householder QR with pivoting takes over.
3. A pass over the residuals, where their sum of squares or a small coefficient was lost by subtraction.
4. Refinement in extra precision.
"""

import math
from typing import NamedTuple

from anyols._backends import Array, Backend, Gram, compiled
from anyols._masks import all_finite, flag, positive
from anyols._rows import Rows
from anyols._solver import conditioning, passes, rank
from anyols._solver.conditioning import Moments, Norms
from anyols._solver.derivatives import with_derivatives
from anyols._solver.estimate import Estimate, corrected, kept_basis, unshift
from anyols._solver.householder import Units, householder
from anyols._solver.normal_equations import normal_equations
from anyols._solver.passes import Shift, Tally
from anyols._solver.refinement import misses_target, refine
from anyols._solver.settings import MOST_CONTRACTION, Settings, tolerances
from anyols._solver.solution import Solution, assemble
from anyols._status import Status

# A pass resolves six more digits in float64, and two or three in float32. Two more passes confirm them.
_MOST_PASSES = 6


class _FirstPass(NamedTuple):
    shift: Shift
    gram: Gram
    tally: Tally


class _Sizes(NamedTuple):
    """What the first pass tells of the columns."""

    shift: Shift
    x: Norms
    y: Norms
    root_weight: Array
    y_unit: Array
    known: rank.Resolution
    y_blur: Array


class _Climb(NamedTuple):
    estimate: Estimate
    gram: Gram
    unit: Array
    """That of the outcomes in `gram`."""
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
    ops, nobs = rows.ops, first.tally.nobs
    moments, status = conditioning.condition(rows, first.shift, first.gram, nobs)
    # Made outside the stage, since a copy from the host cannot be recorded in a CUDA graph.
    stored_eps = ops.asarray(
        (0.0,) * (settings.intercept and len(settings.x_eps) > 1) + settings.x_eps, first.gram.xx
    )
    sizes, start = _set_out(ops, moments, status, stored_eps, rows.inherited_blur(), settings=settings)
    climb = _cholesky_qr(rows, sizes, start, settings)
    estimate, (shift, x, y, root_weight, y_unit, known, _) = climb.estimate, sizes
    stuck = (status == 0) & (climb.unsettled | rank.order_misleads(ops, estimate, x, known))

    if settings.pivot:
        hopeless = ~_refinable(ops, _growth(ops, estimate, x)) & (settings.method == "auto")
        by_qr = stuck | ((status == 0) & (hopeless | (settings.method == "qr")))
        units = Units(x.shifted, y_unit)
        estimate = ops.when(by_qr, lambda: householder(rows, shift, estimate, units, known, stuck), estimate)
    status, inexact, again = _assess(
        ops, estimate, climb.rounds, stuck, sizes, status, nobs, settings=settings
    )
    if settings.method != "qr":
        estimate = ops.when(again, lambda: _reread_residuals(rows, shift, estimate, y_unit), estimate)

    coef = unshift(ops, estimate.beta, shift)
    if settings.method != "normal" and ops.may_hold(inexact) and (originals := rows.originals(nobs)):
        source, count = originals
        inexact = inexact & misses_target(ops, estimate, shift, x, y, nobs)
        estimate, coef = ops.when(
            inexact, lambda: refine(source, estimate, shift, x, y, root_weight, count), (estimate, coef)
        )
    return _conclude(ops, estimate, coef, sizes, first.tally, status)


@compiled
def _set_out(
    ops: Backend,
    moments: Moments,
    status: Array,
    stored_eps: Array,
    inherited: tuple[Array, Array] | None,
    *,
    settings: Settings,
) -> tuple[_Sizes, _Climb]:
    """The sizes of the model's own columns, and a start from which no column is yet kept."""
    xp = ops.xp
    root_weight = xp.sqrt(moments.gram.xx[..., 0, :1]) * moments.x_unit[..., :1]
    x, y = conditioning.measure(ops, moments)
    if settings.intercept:
        exact = xp.zeros_like(root_weight)  # the ones carry no rounding and no offset
        x = Norms(*(xp.concat(pair, axis=-1) for pair in zip((root_weight, exact, exact), x, strict=True)))
    else:
        moments, x, y = conditioning.unshifted(ops, moments), x._replace(shifted=x.raw), Norms(*[y.raw] * 3)
    known = rank.resolution(ops, x, stored_eps, settings)
    y_blur = rank.blur(ops, y, settings.y_eps, x.raw.shape[-1], settings.roundings)
    if inherited:
        known = known._replace(blur=xp.maximum(known.blur, inherited[0]))
        y_blur = xp.maximum(y_blur, inherited[1])

    shift, gram, x_unit, y_unit = moments
    nothing, kept = xp.zeros_like(y_unit), xp.zeros_like(x_unit, dtype=xp.bool)
    basis = ops.eye(x_unit.shape[-1], x_unit) / x_unit[..., None]
    estimate = Estimate(basis, kept, xp.zeros_like(gram.yx), nothing, nothing)
    sizes = _Sizes(shift, x, y, root_weight, positive(ops, y.shifted), known, y_blur)
    return sizes, _Climb(estimate, gram, y_unit, status == 0, xp.zeros_like(status, dtype=xp.int32))


def _cholesky_qr(rows: Rows, sizes: _Sizes, start: _Climb, settings: Settings) -> _Climb:
    """Factor and read again until the cross-products are well conditioned and every column is decided."""
    ops, tol = rows.ops, tolerances(rows.ops, rows.dtype)
    limit = tol.eps**-0.5 if settings.method == "normal" else tol.growth

    def advance(state: _Climb) -> _Climb:
        old = state.estimate

        def read_again() -> tuple[Gram, Array]:
            frame = sizes.shift, old.basis, old.beta, sizes.y_unit
            return rows.sweep(passes.projected_gram, *frame, fusable=True), sizes.y_unit

        gram, unit = ops.when(state.unsettled & (state.rounds > 0), read_again, (state.gram, state.unit))
        step = rank.orthonormalise(ops, gram.xx, old.basis, sizes.known, state.unsettled)
        new, unsettled = _take_step(ops, old, step, gram, unit, limit=limit)
        return _Climb(new, gram, unit, unsettled, state.rounds + 1)

    return ops.loop(lambda state: state.unsettled, advance, start, _MOST_PASSES)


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


@compiled
def _assess(
    ops: Backend,
    estimate: Estimate,
    rounds: Array,
    stuck: Array,
    sizes: _Sizes,
    status: Array,
    nobs: Array,
    *,
    settings: Settings,
) -> tuple[Array, Array, Array]:
    """The status, whether refinement may be needed, and whether the residuals must be read again."""
    xp, (shift, x, y, *_) = ops.xp, sizes
    tol = tolerances(ops, estimate.beta.dtype)
    growth = _growth(ops, estimate, x)
    if not settings.pivot:
        status = status | flag(ops, stuck, Status.ILL_CONDITIONED)
    elif settings.method == "normal":
        refused = (status == 0) & ~stuck & (growth > tol.eps**-0.5)
        status = status | flag(ops, refused, Status.ILL_CONDITIONED)
    finite = xp.all(all_finite(ops, estimate.beta, estimate.residual_norm[..., None]), axis=-1)
    status = status | flag(ops, (status == 0) & ~finite, Status.OUT_OF_RANGE)
    again = xp.any(estimate.residual_norm <= tol.cancellation**0.5 * estimate.moved, axis=-1)
    if settings.method == "auto":
        magnified = estimate._replace(moved=estimate.moved * xp.sqrt(growth)[..., None])
        misses = misses_target(ops, magnified, shift, x, y, nobs)
        again = again | ((rounds == 1) & (growth > tol.harmless) & misses)
    refinable = _refinable(ops, growth)
    return (
        status,
        (status == 0) & refinable & (growth > tol.growth),
        (status == 0) & refinable & ~stuck & again,
    )


@compiled
def _growth(ops: Backend, estimate: Estimate, x: Norms) -> Array:
    return rank.growth(ops, kept_basis(ops, estimate.basis, estimate.kept) * x.shifted[..., None])


def _refinable(ops: Backend, growth: Array) -> Array:
    """Whether corrections converge. The growth is about the square of the condition number."""
    return growth < (MOST_CONTRACTION / tolerances(ops, growth.dtype).eps) ** 2


def _reread_residuals(rows: Rows, shift: Shift, estimate: Estimate, unit: Array) -> Estimate:
    products = rows.sweep(passes.residual_products, shift, estimate.basis, estimate.beta, unit, fusable=True)
    return corrected(rows.ops, estimate, *products, unit)


@compiled
def _conclude(
    ops: Backend, estimate: Estimate, coef: Array, sizes: _Sizes, tally: Tally, status: Array
) -> Solution:
    xp, nobs, alive = ops.xp, tally.nobs, status == 0
    columns = rank.column_status(ops, estimate.basis, ~estimate.kept, sizes.x, sizes.known)
    columns = xp.where(alive[..., None], columns, 0)
    kept = ops.cast(xp.count_nonzero(estimate.kept & alive[..., None], axis=-1), nobs.dtype)
    verdict = _verdict(ops, estimate, columns, sizes, nobs <= kept)
    status = xp.where(alive[..., None], verdict, status[..., None])
    results = (estimate.basis, estimate.beta, coef, estimate.residual_norm)
    results = ops.select(alive, results, tuple(xp.full_like(part, math.nan) for part in results))
    return assemble(sizes.shift, *results, tally, kept, columns, status)


def _verdict(ops: Backend, estimate: Estimate, columns: Array, sizes: _Sizes, saturated: Array) -> Array:
    """The status of each outcome. A fit is perfect by the test that finds a column aliased."""
    xp = ops.xp
    rounding = xp.hypot(sizes.y_blur, ops.norm(estimate.beta * sizes.known.blur[..., None, :]))
    # The spread of y is found by subtraction from its shifted length, which rounding leaves above zero.
    lost = 4 * tolerances(ops, rounding.dtype).eps ** 0.5 * sizes.y.shifted
    saturated = saturated[..., None]
    status = (
        flag(ops, saturated, Status.NO_DEGREES_OF_FREEDOM)
        | flag(ops, ~saturated & (estimate.residual_norm <= rounding), Status.PERFECT_FIT)
        | flag(ops, sizes.y.centred <= xp.maximum(sizes.y_blur, lost), Status.CONSTANT_OUTCOME)
    )
    for bit in (Status.ALIASED, Status.NEARLY_COLLINEAR, Status.CONSTANT_COLUMN, Status.LARGE_OFFSET):
        status = status | xp.max(columns & int(bit), axis=-1, keepdims=True)
    return status
