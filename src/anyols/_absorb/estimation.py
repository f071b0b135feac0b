"""Estimates of a model with fixed effects."""

import dataclasses
import math
from typing import Any

from anyols._absorb.within import Within, project
from anyols._backends import Array, Backend, compiled, map_leaves
from anyols._covariance import Cluster, Covariance, Errors
from anyols._covariance.estimator import Labels
from anyols._covariance.heteroskedastic import HC
from anyols._inputs.host import whole
from anyols._inputs.labels import Codes
from anyols._masks import positive
from anyols._rows import ArrayRows
from anyols._rows.within import WithinRows
from anyols._solver import Settings, Solution, passes, solve
from anyols._solver.fitted import aliased_of
from anyols._solver.solution import Absorbed, recounted
from anyols._status import FAILED, Status


def check_supported(rows: ArrayRows, covariance: Covariance) -> None:
    if rows.batch:
        raise ValueError(
            "absorb is not supported with batch axes. Pass X as (n, p), and fit each problem in turn."
        )
    if (isinstance(covariance, HC) and covariance.kind >= 2) or getattr(covariance, "kind", None) == "CR3":
        raise ValueError(
            f"{covariance.describe()} errors are not supported with absorbed effects, since they need "
            "the leverage "
            'of the dummies. Use "HC1" or Cluster(ids), or put the dummies in X.'
        )


def estimate_within(
    rows: ArrayRows,
    effects: list[Codes],
    drop_singletons: bool,
    settings: Settings,
    covariance: Covariance,
    labels: Labels,
) -> tuple[Solution, Errors]:
    ops, fixed = rows.ops, rows.ops.stop_gradient(rows)
    each = [fixed]
    if rows.outcomes_differ_in_rows():
        each = [dataclasses.replace(fixed, y=whole(fixed.y)[:, j : j + 1]) for j in range(rows.y.shape[-1])]
    parts = [_estimate(some, effects, drop_singletons, settings, covariance, labels) for some in each]
    return ops.differentiable(ops.join(parts, axis=0), rows, _no_derivative)


def _no_derivative(rows: ArrayRows, results: Any) -> Any:
    raise TypeError("A fit with absorb is not differentiable. Put the dummies in X, or detach the data.")


def _estimate(
    rows: ArrayRows,
    effects: list[Codes],
    drop_singletons: bool,
    settings: Settings,
    covariance: Covariance,
    labels: Labels,
) -> tuple[Solution, Errors]:
    ops, clustered = rows.ops, isinstance(covariance, Cluster)
    if rows.X.shape[-1] == 0:  # a column of zeros, which is aliased, stands in for the regressors
        solution, errors = _estimate(
            dataclasses.replace(rows, X=ops.full((rows.length, 1), 0, rows.y, rows.dtype)),
            *(effects, drop_singletons, settings, covariance, labels),
        )
        return _without_regressors(solution, errors)
    ways, integer = list(labels.values()) if clustered else [], ops.widest("int", rows.y)
    with ops.widened():
        within = project(
            rows, effects, ways, drop_singletons=drop_singletons, settings=settings, integer=integer
        )
    exact = settings._replace(intercept=False, x_eps=(rows.eps,), y_eps=rows.eps)
    solution = _completed(within.rows, solve(within.rows, exact), within[1:])
    errors = covariance.estimate(within.rows, solution, labels)
    if clustered:
        nested = within.parameters.total - within.parameters.not_nested
        errors = _not_counting_nested(ops, errors, solution, nested)
    return solution, errors


@compiled
def _completed(rows: WithinRows, solution: Solution, rest: tuple[Any, ...]) -> Solution:
    """The solution of the whole model, from that of the projected columns."""
    ops, xp, within = rows.ops, rows.ops.xp, Within(rows, *rest)
    constant = int(Status.CONSTANT_COLUMN | Status.LARGE_OFFSET)
    status = xp.where(within.status != 0, within.status, solution.status & ~constant)
    failed = status & int(FAILED) != 0
    numbers = (solution.beta, solution.coef, solution.residual_norm)
    beta, coef, residual_norm = ops.select(
        failed, tuple(xp.full_like(part, math.nan) for part in numbers), numbers
    )
    values = [y.mT - beta @ x.mT for _, x, y in rows.effects]
    relation = _relation(rows, solution)
    absorbed = Absorbed(
        x_origin=rows.shift[0][None, :],
        y_origin=rows.shift[1],
        effects=tuple(
            xp.where(present, own, math.nan) for present, own in zip(within.present, values, strict=True)
        ),
        components=map_leaves(lambda labels: labels[None, :], within.components),
        y_norm=within.y_norm,
        singletons=within.singletons[None],
        error=within.error,
        relation=relation,
        relation_effects=tuple(relation @ x.mT for _, x, _ in rows.effects),
        null_vectors=tuple(own[None, ...] for own in within.parameters.null_vectors),
    )
    solution = solution._replace(
        beta=beta,
        coef=coef,
        residual_norm=residual_norm,
        rank=solution.rank + ops.cast(within.parameters.total, solution.rank.dtype),
        column_status=solution.column_status & ~constant,
        status=status,
        absorbed=absorbed,
    )
    return recounted(ops, solution, passes.Tally(solution.nobs[0], solution.log_weight[0]))


def _relation(rows: WithinRows, solution: Solution) -> Array:
    """The vanishing combinations of the aliased columns, added with factors that cannot cancel."""
    ops, xp, basis = rows.ops, rows.ops.xp, solution.basis[0, ...]
    factors = 1 / xp.sqrt(1 + ops.cast(ops.arange(basis.shape[-1], basis), basis.dtype) / math.pi)
    if rows.weights is not None:  # a combination has length one in the weighted rows
        factors = factors * xp.sqrt(xp.mean(rows.own_weights()))
    factors = xp.where(rows.blur[0] == 0, 1 / rows.eps, factors)  # a column of zeros has no rounding to allow
    return xp.where(aliased_of(ops, solution), factors, 0.0) @ basis.mT


@compiled
def _not_counting_nested(ops: Backend, errors: Errors, solution: Solution, nested: Array) -> Errors:
    """As in fixest, effects within the clusters do not count in the factor (n - 1)/(n - rank)."""
    df = ops.cast(solution.nobs - solution.rank, solution.beta.dtype)
    meat: Array = errors.meat
    return errors._replace(meat=meat * (df / positive(ops, df + ops.cast(nested, df.dtype)))[:, None, None])


def _without_regressors(solution: Solution, errors: Errors) -> tuple[Solution, Errors]:
    absorbed: Any = solution.absorbed
    vectors = {
        name: getattr(solution, name)[..., :0] for name in ("x_shift", "beta", "coef", "column_status")
    }
    solution = solution._replace(
        **vectors,
        basis=solution.basis[..., :0, :0],
        status=solution.status & ~int(Status.ALIASED),
        absorbed=absorbed._replace(x_origin=absorbed.x_origin[..., :0], relation=absorbed.relation[..., :0]),
    )
    return solution, errors._replace(meat=None)
