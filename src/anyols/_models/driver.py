"""The one path of a fit: split the rows into problems, solve each, estimate its covariance, and report."""

import contextlib

from anyols._absorb import demean, no_derivative, solve_within
from anyols._array import Backend
from anyols._backends import backend_of
from anyols._fit import Fit
from anyols._inference.estimates import Estimates
from anyols._inference.sandwich import with_status
from anyols._inputs import Data, Model, Options, raise_on_bad_value, regroup
from anyols._linalg import Factor, Settings, solve
from anyols._models.task import Task, prepare
from anyols._report import report, warn_of_singletons
from anyols._rows import DenseRows, IndexedRows, Rows, by_group, by_outcome, in_parts
from anyols._status import BAD_VALUES
from anyols._vcov import Covariance, Labels, Scores


def fit_arrays(
    data: Data, covariance: Covariance, options: Options, drop_singletons: bool, target: Backend | None = None
) -> Fit:
    """The fit of data in memory, on its own device or on that of `target`."""
    with backend_of(data.X).scope(data.X):
        task = prepare(data, covariance, options, target, drop_singletons)
        rows = task.rows
        with contextlib.nullcontext() if rows.X is data.X else rows.ops.scope(rows.X):
            return as_fit(rows.ops.with_kernels(estimate, task, rows), task.model, rows)


def estimate(task: Task) -> Estimates:
    """Outcomes that miss different rows, parts of a large batch, and groups are problems of their own."""
    settings, covariance, labels, groups = task.settings, task.covariance, task.labels, task.groups

    def some_groups(rows: IndexedRows, _: None) -> Estimates:
        return fit_rows(rows, settings, covariance, regroup(labels, rows))

    def by_groups(rows: DenseRows) -> Estimates:
        if groups is None:
            return fit_rows(rows, settings, covariance, labels)
        return by_group(some_groups, rows, groups.ids, groups.count)

    def with_effects(rows: DenseRows, _: None) -> Estimates:
        within = demean(rows, task.effects, covariance.clusters(labels), task.model.drop_singletons, settings)
        solution = solve_within(within, settings)
        return Estimates(solution, covariance.estimate(within.rows, Scores(solution, within.nested), labels))

    if not task.effects:
        return by_outcome(lambda rows, _: in_parts(by_groups, rows), task.rows, axes=groups is not None)
    flow = task.rows.ops.flow
    fit = by_outcome(with_effects, flow.stop_gradient(task.rows), batched=False)
    return flow.differentiable(fit, task.rows, no_derivative)


def fit_rows(
    rows: Rows, settings: Settings, covariance: Covariance, labels: Labels, factor: Factor | None = None
) -> Estimates:
    """One problem, or one batch. Streams and windows know the `factor` of their rows already."""
    solution = solve(rows, settings, factor)
    return Estimates(solution, covariance.estimate(rows, Scores(solution), labels))


def as_fit(fit: Estimates, model: Model, rows: DenseRows | None = None) -> Fit:
    """The `Fit`, after any error or warning that its status calls for. A bad value is sought in `rows`."""
    ops, fit = fit.ops, with_status(fit)
    if ops.known_to_hold(status := fit.status):
        status = ops.to_host(status)
        if rows is not None and (status & int(BAD_VALUES)).any():
            raise_on_bad_value(ops.flow.stop_gradient(rows), model.names[fit.intercept :])
        report(fit, status, model.names)
    if model.effects:
        warn_of_singletons(fit)
    return Fit(fit, model)
