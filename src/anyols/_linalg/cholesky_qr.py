"""Cholesky QR, repeated (Yamamoto and others 2015), with the rank decided on the way.

If AᵀA = RᵀR only roughly, then A·R⁻¹ is only roughly orthonormal, but far better conditioned than A. So sum
its Gram matrix, factor that, and multiply the inverses. A column that the earlier ones seem to explain is
set aside. In A·R⁻¹ it is then its own residual, which the next pass measures with no cancellation.
"""

from typing import NamedTuple

from anyols._array import Array, Backend, CrossProducts, compiled, generic_factors, positive
from anyols._kernels import LinearMap, ProjectedGram, ResidualProducts
from anyols._linalg.accuracy import corrections_converge
from anyols._linalg.iterate import Factored, Iterate, condition_of, corrected
from anyols._linalg.problem import Problem
from anyols._linalg.rank import WIDE, Step, orthonormalise
from anyols._linalg.settings import Method, Settings, tolerances
from anyols._rows import Source

# A pass resolves six more digits in float64, and two or three in float32. Two more passes confirm them.
_MOST_PASSES = 6
# Ordinary sums and differences of columns magnify their rounding by less than this.
_MAGNIFIED = 100
# A mix of columns counts as vanishing below this share of one column's bound, which allows for cancellation.
_VANISHED = 0.1


class _State(NamedTuple):
    iterate: Iterate
    condition: Array
    """Of the last Gram matrix, which says whether another pass would gain digits."""
    unsettled: Array
    passes: Array


def cholesky_qr(source: Source, problem: Problem, settings: Settings) -> Factored:
    """Factor and read again until the Gram matrix is well conditioned and every column is decided."""
    ops, tol = source.ops, tolerances(source.ops, source.dtype)
    limit = tol.most_condition if settings.method.accurate else tol.eps**-0.5

    def one_pass(state: _State) -> _State:
        old, first = state.iterate, state is start  # under a compiler, no turn is known to be the first

        def read_again() -> tuple[CrossProducts, Array]:
            return source.reduce(ProjectedGram(problem.linear_map(old.r_inverse, old.beta))), problem.y_scale

        stored = problem.moments.gram, problem.moments.y_scale
        gram, scale = stored if first else ops.flow.when(state.passes > 0, read_again, stored)
        step = orthonormalise(problem, gram.xx, old.r_inverse, first=first)
        new, only_rank_open = _take_step(ops, state, step, gram, scale, limit=limit)
        # The shortcut needs a margin between the rank's threshold and rounding.
        if first and settings.printed > tol.pivot and ops.may_hold(only_rank_open):
            return _confirm_aliased(source, problem, new, only_rank_open)
        return new

    start = _start(ops, problem)
    end = ops.flow.loop(lambda state: state.unsettled, one_pass, start, _MOST_PASSES)
    return _finish(ops, end, problem, method=settings.method)


@compiled
def _start(ops: Backend, problem: Problem) -> _State:
    """No column is kept yet, and the basis only scales the columns."""
    xp, moments = ops.xp, problem.moments
    zero, x_scale = xp.zeros_like(moments.y_scale), moments.x_scale
    r_inverse = ops.eye(x_scale.shape[-1], x_scale) / x_scale[..., None]
    iterate = Iterate(
        r_inverse, xp.zeros_like(x_scale, dtype=xp.bool), xp.zeros_like(moments.gram.yx), zero, zero
    )
    return _State(iterate, problem.first_condition, problem.status == 0, xp.zeros_like(problem.status))


@compiled
def _take_step(
    ops: Backend, state: _State, step: Step, gram: CrossProducts, scale: Array, *, limit: float
) -> tuple[_State, Array]:
    """The state in the new basis, and whether only the columns that were set aside are left to settle."""
    xp, old = ops.xp, state.iterate
    qty = xp.where(step.kept[..., None, :], gram.yx @ step.change, 0.0)
    new = corrected(ops, old._replace(r_inverse=step.r_inverse, kept=step.kept), qty, gram.yy, scale)
    terms = (qty @ step.change.mT) * xp.sqrt(xp.linalg.diagonal(gram.xx))[..., None, :]
    # If a column has been dropped after all, the coefficients and the later columns were built on it.
    retracted = xp.any(old.kept & ~step.kept, axis=-1)
    new = new._replace(
        beta=xp.where(retracted[..., None, None], 0.0, new.beta),
        last_step=xp.hypot(new.last_step, ops.linalg.norm(terms) * scale),
    )
    accurate, decided = (step.condition < limit) & ~retracted, xp.all(step.kept | step.aliased, axis=-1)
    only_rank_open = state.unsettled & accurate & ~decided
    return _State(new, step.condition, ~(accurate & decided), state.passes + 1), only_rank_open


def _confirm_aliased(source: Source, problem: Problem, state: _State, wanted: Array) -> _State:
    """Settle a dummy trap by a pass over residuals, which measures one mix of all that was set aside."""
    null, mapping = _mix(source.ops, state.iterate, problem)
    return _confirmed(source.ops, state, wanted, null, source.reduce(ResidualProducts(mapping))[1])


@compiled
def _mix(ops: Backend, iterate: Iterate, problem: Problem) -> tuple[Array, LinearMap]:
    xp, kept = ops.xp, iterate.kept
    null = (
        iterate.r_inverse
        / xp.where(kept, 1.0, positive(ops, problem.error_bound(iterate.r_inverse)))[..., None, :]
    )
    mix = xp.where(kept, 0.0, generic_factors(ops, kept.shape[-1], null))[..., None, :] @ null.mT
    # On this scale y is negligible, so its residual is the mix.
    scale = problem.y_scale * (100 / _VANISHED)
    return null, problem.linear_map(null, mix * scale[..., None], scale)


@compiled
def _confirmed(ops: Backend, state: _State, wanted: Array, null: Array, squares: Array) -> _State:
    xp = ops.xp
    vanishes = wanted & xp.all(squares < _VANISHED**2, axis=-1)
    iterate = state.iterate._replace(
        r_inverse=xp.where(vanishes[..., None, None], null, state.iterate.r_inverse)
    )
    return state._replace(iterate=iterate, unsettled=state.unsettled & ~vanishes)


@compiled
def _finish(ops: Backend, state: _State, problem: Problem, *, method: Method) -> Factored:
    xp, iterate, x = ops.xp, state.iterate, problem.x
    known = iterate.kept.shape[-1] >= WIDE and not ops.may_hold(state.passes > 1)
    condition = state.condition if known else condition_of(ops, iterate, problem)
    # Order has misled if a column was dropped only because the kept ones magnify rounding by half its digits.
    # An aliased column's combination is scaled by the most that can be left of it.
    left, own = 1 / xp.linalg.diagonal(iterate.r_inverse), xp.maximum(problem.x_bound, problem.floor)
    material = xp.maximum(xp.sqrt(problem.x_bound) * xp.sqrt(x.shifted), _MAGNIFIED * own)
    misled = xp.any(~iterate.kept & (x.raw > 0) & (left > material), axis=-1)
    alive = problem.status == 0
    unsettled = alive & (state.unsettled | misled)
    hopeless = ~corrections_converge(ops, condition) & method.accurate
    needs_householder = unsettled | (alive & (hopeless | method.always_householder))
    return Factored(iterate, condition, unsettled, state.passes, needs_householder)
