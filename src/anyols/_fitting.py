"""What the front ends share: arguments to a task, a task to estimates, and estimates to a `Fit`."""

from typing import Any, NamedTuple

from anyols._backends import Array
from anyols._covariance import Covariance, Errors
from anyols._covariance.estimator import Labels
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.host import column_labels
from anyols._inputs.labels import Codes, Levels, encode, on_device, without_unlabelled
from anyols._inputs.options import Options, coefficient_names
from anyols._inputs.problem import read_problem
from anyols._results import Estimates, Fit, Model
from anyols._results.grouped import by_group
from anyols._results.own_rows import with_errors
from anyols._results.report import report
from anyols._rows import ArrayRows, as_outcomes, in_parts
from anyols._solver import Settings, Solution, solve
from anyols._status import BAD_VALUES


class Task(NamedTuple):
    rows: ArrayRows
    settings: Settings
    labels: Labels
    groups: Codes | None
    model: Model
    ungrouped: Array | None
    """Rows without a label for `by`. They are absent, and stand in the first group."""


def prepare(X: Any, y: Any, weights: Any, covariance: Covariance, by: Any, options: Options) -> Task:
    columns = column_labels(X)
    problem = read_problem(X, y, weights, options, covariance.columns() | {"by": by})
    n, p = problem.rows.X.shape[-2:]
    names = coefficient_names(options.names, columns, p, options.intercept)
    rows, labels = covariance.bind(problem.rows if by is None else problem.rows.gathered("by"))
    groups = levels = ungrouped = None
    if by is not None:
        encoded = encode(by, "by", n)
        rows, levels = without_unlabelled(rows, encoded.missing, "by"), Levels.of(encoded)
        if len(levels.values) == 0:
            raise ValueError("by has no labels: every one is missing. Pass a label for each row.")
        groups = Codes(on_device(rows, encoded.ids, "by"), encoded.count)
        ungrouped = None if encoded.missing is None else on_device(rows, encoded.missing, "by") == 1
    model = Model(
        names=names,
        labels=columns,
        outcomes=column_labels(y),
        outcome_axis=problem.outcome_axis,
        result_type=problem.result_type,
        covariance=covariance.describe(),
        weighted=weights is not None,
        frequency=rows.frequency,
        drop_missing=rows.drop_missing,
        x_eps=problem.x_eps,
        rows=n if by is None else 0,
        groups=levels,
    )
    return Task(
        rows,
        Settings(options.intercept, options.method, problem.x_eps, problem.y_eps),
        labels,
        groups,
        model,
        ungrouped,
    )


def estimate(
    rows: ArrayRows, settings: Settings, covariance: Covariance, labels: Labels, groups: Codes | None = None
) -> Estimates:
    def fit(_: None, rows: ArrayRows, labels: Labels) -> tuple[Solution, Errors]:
        estimates = with_errors(rows, solve(rows, settings), covariance, labels)
        return estimates.solution, estimates.errors

    def fit_part(rows: ArrayRows) -> tuple[Solution, Errors]:
        return fit(None, rows, labels) if groups is None else by_group(fit, None, rows, labels, groups)

    if not rows.outcomes_differ_in_rows():
        return Estimates(*in_parts(fit_part, rows))
    separate = in_parts(fit_part, rows.by_outcome())
    return Estimates(*as_outcomes(rows.ops, separate, len(rows.batch), groups is not None))


def finish(fit: Estimates, model: Model, rows: ArrayRows | None = None) -> Fit:
    """The `Fit`, after any error or warning that its status calls for. A bad value is sought in `rows`."""
    ops = fit.ops
    if not ops.is_traced(fit.status):
        status = ops.to_host(fit.status)
        if status.any():
            if rows is not None and (status & int(BAD_VALUES)).any():
                raise_on_bad_value(ops.stop_gradient(rows), model.names[fit.intercept :])
            report(fit, status, model.names)
    return Fit(fit, model)
