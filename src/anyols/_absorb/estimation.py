"""The solution of a model with fixed effects, from that of the demeaned rows (Frisch, Waugh and Lovell)."""

import math
from dataclasses import replace
from typing import Any

from anyols._absorb.within import Within
from anyols._array import Array, any_flag, compiled, generic_factors, map_leaves
from anyols._linalg import Absorbed, Settings, Solution, solve
from anyols._rows import DemeanedRows, Rows
from anyols._status import FAILED, Status
from anyols._vcov import Covariance


def check_absorbable(rows: Rows, covariance: Covariance) -> None:
    if rows.batch:
        raise ValueError(
            "absorb is not supported with batch axes. Pass X as (n, p), and fit each problem in turn."
        )
    if covariance.needs_leverage:
        raise ValueError(
            f"{covariance.name} errors are not supported with absorbed effects, since they need the leverage "
            'of the dummies. Use "HC1" or Cluster(ids), or put the dummies in X.'
        )


def no_derivative(rows: Rows, results: Any) -> Any:
    raise TypeError("A fit with absorb is not differentiable. Put the dummies in X, or detach the data.")


def solve_within(within: Within, settings: Settings) -> Solution:
    rows, eps = within.rows, within.rows.stored.eps
    # The rows have error bounds of their own.
    settings = settings._replace(intercept=False, x_eps=(eps,), y_eps=eps)
    if rows.stored.X.shape[-1]:
        return _with_effects(solve(rows, settings), within)
    return _with_effects(_without_columns(solve(_with_zero_column(rows), settings)), within)


def _with_zero_column(rows: DemeanedRows) -> DemeanedRows:
    """The solver needs a regressor. This one will be aliased."""

    def zeros(*shape: int) -> Array:
        return rows.ops.full((*shape, 1), 0, rows.shift.y)

    effects = tuple(effect._replace(x=zeros(effect.x.shape[0])) for effect in rows.effects)
    bounds = rows.error_bounds and (zeros(), rows.error_bounds[1])
    inner = rows.inner.changed(X=zeros(rows.length))
    return DemeanedRows(inner, rows.shift._replace(x=zeros()), effects, bounds)


def _without_columns(solution: Solution) -> Solution:
    names = ("x_shift", "beta", "coef", "unit_stderr", "column_status")
    vectors = {name: getattr(solution, name)[..., :0] for name in names}
    status = solution.status & ~int(Status.ALIASED)
    return replace(solution, **vectors, r_inverse=solution.r_inverse[..., :0, :0], status=status)


@compiled
def _with_effects(solution: Solution, within: Within) -> Solution:
    ops, xp, rows = solution.ops, solution.ops.xp, within.rows
    about_offsets = int(Status.CONSTANT_COLUMN | Status.LARGE_OFFSET)  # which demeaned columns do not have
    status = xp.where(within.status != 0, within.status, solution.status & ~about_offsets)
    rank = solution.rank + ops.cast(within.parameters.total, solution.rank.dtype)
    # A fit with no degrees of freedom is perfect, and only the first is worth saying.
    saturated = (solution.nobs <= rank) & ~any_flag(ops, status, FAILED)
    if_saturated = status & ~int(Status.PERFECT_FIT) | int(Status.NO_DEGREES_OF_FREEDOM)
    status = xp.where(saturated, if_saturated, status)
    solution = solution.blank_where(any_flag(ops, within.status, FAILED))

    relation = _relation(rows, solution)
    values = (effect.y.mT - solution.beta @ effect.x.mT for effect in rows.effects)
    effects = (xp.where(present, own, math.nan) for present, own in zip(within.present, values, strict=True))
    absorbed = Absorbed(
        x_origin=rows.shift.x[None, :],
        y_origin=rows.shift.y,
        effects=tuple(effects),
        components=map_leaves(lambda labels: labels[None, :], within.components),
        y_norm=within.y_norm,
        singletons=within.singletons[None],
        error=within.error,
        relation=relation,
        relation_effects=tuple(relation @ effect.x.mT for effect in rows.effects),
        null_vectors=tuple(own[None, ...] for own in within.parameters.null_vectors),
    )
    columns = solution.column_status & ~about_offsets
    return replace(solution, rank=rank, column_status=columns, status=status, absorbed=absorbed)


def _relation(rows: DemeanedRows, solution: Solution) -> Array:
    """The vanishing combinations of the aliased columns, added with factors that do not cancel."""
    ops, xp, r_inverse, weights = rows.ops, rows.ops.xp, solution.r_inverse[0, ...], rows.stored.weights
    factors = generic_factors(ops, r_inverse.shape[-1], r_inverse)
    if weights is not None:  # a combination has length one in the weighted rows
        factors = factors * xp.sqrt(xp.mean(weights))
    # A column of zeros has no rounding to allow for.
    factors = xp.where(rows.error_bounds[0] == 0, 1 / rows.stored.eps, factors)  # type: ignore[index]
    return xp.where(solution.aliased, factors, 0.0) @ r_inverse.mT
