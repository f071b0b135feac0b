"""Estimates of a model with fixed effects."""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

from anyols._absorb import levels, projection
from anyols._backends import Array, Backend, compiled
from anyols._covariance import Cluster, Covariance, Errors
from anyols._covariance.cluster import outside_range
from anyols._covariance.estimator import Labels
from anyols._covariance.heteroskedastic import HC
from anyols._inputs.host import whole
from anyols._inputs.labels import Codes
from anyols._masks import flag, positive
from anyols._rows import ArrayRows, Block
from anyols._rows.within import WithinRows
from anyols._solver import Settings, Solution, conditioning, passes, solve
from anyols._solver.settings import OFFSET_FLOOR, ROUNDING_UNITS
from anyols._solver.solution import Absorbed, recounted
from anyols._status import FAILED, Status

_MARGIN = 100


class _Within(NamedTuple):
    rows: WithinRows
    present: list[Array]
    components: tuple[Array, Array] | None
    parameters: Array
    cluster_parameters: Array
    singletons: Array
    y_norm: Array
    error: Array
    status: Array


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
    raise TypeError("A fit with absorb is not differentiable. Put the dummies in X.")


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
    ways = list(labels.values()) if clustered else []
    within = _project(rows, effects, ways, drop_singletons=drop_singletons, settings=settings)
    exact = settings._replace(intercept=False, x_eps=(rows.eps,), y_eps=rows.eps)
    solution = _completed(within.rows, solve(within.rows, exact), within[1:])
    errors = covariance.estimate(within.rows, solution, labels)
    if clustered:
        errors = _not_counting_nested(ops, errors, solution, within.parameters - within.cluster_parameters)
    return solution, errors


@compiled
def _project(
    rows: ArrayRows, effects: list[Codes], clusters: list[Codes], *, drop_singletons: bool, settings: Settings
) -> _Within:
    ops, xp, p = rows.ops, rows.ops.xp, rows.X.shape[-1]
    rows, weights, singletons = _rows_in_use(rows, effects, drop_singletons)
    shift = conditioning.guess_shift(rows)
    gram, tally = rows.sweep(passes.shifted_gram, shift, fusable=True)
    moments, status = conditioning.condition(rows, shift, gram, tally.nobs)
    shift, (x, y) = moments.shift, conditioning.measure(ops, moments)
    unit = positive(ops, xp.concat([x.shifted, y.shifted]))

    links = levels.Links.of(ops, effects, weights)
    sums = [rows.sum_by(effect.ids, effect.count, _weighted_columns, shift).mT / unit for effect in effects]
    values, error = projection.solve_effects(ops, links, sums)
    del sums
    tables = tuple(
        (e.ids, v[:, :p] * unit[:p], v[:, p:] * unit[p:]) for e, v in zip(effects, values, strict=True)
    )

    # What is left of a column that the effects explain is the rounding of the column as it was given.
    iterated = min(_MARGIN * (projection.accuracy(ops, rows.dtype) if len(effects) > 1 else rows.eps), 1e-4)
    x_eps = ops.asarray([max(ROUNDING_UNITS * eps, OFFSET_FLOOR) for eps in settings.x_eps], unit)
    blur = (
        xp.maximum(x.raw * x_eps, x.shifted * max(iterated, settings.printed)),
        xp.maximum(y.raw * (ROUNDING_UNITS * settings.y_eps), y.shifted * iterated),
    )
    within = WithinRows(
        rows.X, rows.y, rows.weights, rows.dtype, False, rows.frequency, None, tuple(shift), tables, blur
    )

    components, every = links.components(ops), xp.any(weights[:1] >= 0)
    nested = [
        functools.reduce(
            operator.or_, (levels.is_nested(ops, effect, way, weights > 0) for way in clusters), ~every
        )
        for effect in effects
    ]
    counts = [
        levels.count_parameters(ops, links.totals, components, counted)
        for counted in ([every] * len(effects), [~inside for inside in nested])
    ]
    error = xp.max(xp.where(xp.isnan(error), 0.0, error), keepdims=True)
    status = status | flag(
        ops, (status == 0) & (error > projection.accuracy(ops, rows.dtype)), Status.NOT_CONVERGED
    )
    if (outside := outside_range(ops, effects)) is not None:
        status = status | outside | flag(ops, outside != 0, Status.NO_ROWS)
    present = [total > 0 for total in links.totals]
    return _Within(
        within, present, components.get((0, 1)), counts[0], counts[1], singletons, y.centred, error, status
    )


def _rows_in_use(
    rows: ArrayRows, effects: list[Codes], drop_singletons: bool
) -> tuple[ArrayRows, Array, Array]:
    """The rows with weight zero where dropped; those weights, made safe; and the number of singletons."""
    ops, xp, given = rows.ops, rows.ops.xp, rows.own_weights()
    weights = ops.full((rows.length,), 1, rows.y, rows.dtype) if given is None else given
    weights = xp.where((weights > 0) & (weights < math.inf), weights, 0.0)
    # A row with a bad weight stays as it is, for the solver to find.
    counts = weights if rows.frequency else ops.cast(weights > 0, rows.dtype)
    single = counts != levels.without_singletons(ops, effects, counts) if drop_singletons else counts < 0
    if ops.may_hold(single):
        given, weights = (xp.where(single, 0.0, w) for w in (weights if given is None else given, weights))
    singletons = ops.cast(xp.count_nonzero(single), ops.widest("int", weights))
    return dataclasses.replace(rows, weights=given, drop_missing=False), weights, singletons


def _weighted_columns(ops: Backend, block: Block, shift: passes.Shift) -> Array:
    columns = ops.xp.concat(
        [ops.centre(block.X, shift.x, block.weights), ops.centre(block.y, shift.y, block.weights)]
    )
    if block.weights is not None:
        columns *= block.weights
    return columns


@compiled
def _completed(rows: WithinRows, solution: Solution, rest: tuple[Any, ...]) -> Solution:
    """The solution of the whole model, from that of the projected columns."""
    ops, xp, within = rows.ops, rows.ops.xp, _Within(rows, *rest)
    constant = int(Status.CONSTANT_COLUMN | Status.LARGE_OFFSET)
    status = xp.where(within.status != 0, within.status, solution.status & ~constant)
    failed = status & int(FAILED) != 0
    numbers = (solution.beta, solution.coef, solution.residual_norm)
    beta, coef, residual_norm = ops.select(
        failed, tuple(xp.full_like(part, math.nan) for part in numbers), numbers
    )
    values = [y.mT - beta @ x.mT for _, x, y in rows.effects]
    absorbed = Absorbed(
        x_origin=rows.shift[0][None, :],
        y_origin=rows.shift[1],
        effects=tuple(
            xp.where(present, own, math.nan) for present, own in zip(within.present, values, strict=True)
        ),
        components=within.components and tuple(labels[None, :] for labels in within.components),
        y_norm=within.y_norm,
        singletons=within.singletons[None],
        error=within.error,
    )
    solution = solution._replace(
        beta=beta,
        coef=coef,
        residual_norm=residual_norm,
        rank=solution.rank + ops.cast(within.parameters, solution.rank.dtype),
        column_status=solution.column_status & ~constant,
        status=status,
        absorbed=absorbed,
    )
    return recounted(ops, solution, passes.Tally(solution.nobs[0], solution.log_weight[0]))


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
        absorbed=absorbed._replace(x_origin=absorbed.x_origin[..., :0]),
    )
    return solution, errors._replace(meat=None)
