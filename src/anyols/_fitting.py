"""What the front ends share: arguments to a task, a task to estimates, and estimates to a `Fit`."""

import contextlib
from typing import Any, NamedTuple

from anyols._absorb.estimation import check_supported, estimate_within
from anyols._backends import Array, Backend, backend_of
from anyols._covariance import Covariance, Errors
from anyols._covariance.estimator import Labels
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.host import column_labels, series_name
from anyols._inputs.labels import Codes, Levels, encode, label_sets, on_device, without_unlabelled
from anyols._inputs.options import Options, coefficient_names
from anyols._inputs.problem import read_problem
from anyols._inputs.sending import narrowed, needs_sending, send
from anyols._results import Estimates, Fit, Model
from anyols._results.grouped import by_group
from anyols._results.model import Data
from anyols._results.own_rows import with_errors
from anyols._results.report import report, warn_of_singletons
from anyols._results.sandwich import with_status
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
    effects: list[Codes]


def fit_arrays(
    data: Data, covariance: Covariance, options: Options, drop_singletons: bool, target: Backend | None = None
) -> Fit:
    """The fit of data in memory, on its own device or on that of `target`."""
    with backend_of(data.X).scope(data.X):
        task = prepare(data, covariance, options, target)
        rows, settings, labels = task.rows, task.settings, task.labels
        with contextlib.nullcontext() if rows.X is data.X else rows.ops.scope(rows.X):
            if not task.effects:
                return finish(estimate(rows, settings, covariance, labels, task.groups), task.model, rows)
            within = estimate_within(rows, task.effects, drop_singletons, settings, covariance, labels)
            estimates = with_status(Estimates(*within))
            fit = finish(estimates, task.model._replace(drop_singletons=drop_singletons), rows)
            warn_of_singletons(estimates)
            return fit


def prepare(data: Data, covariance: Covariance, options: Options, target: Backend | None = None) -> Task:
    X, y, weights, by, absorb = data
    columns, sets = column_labels(X), {} if absorb is None else label_sets(absorb, "absorb")
    problem = read_problem(X, y, weights, options, covariance.columns() | {"by": by} | sets)
    if target is not None and needs_sending(problem.rows, target):
        rows = send(problem.rows, slice(None), target, options.precision)()
        problem = narrowed(problem._replace(rows=rows), rows)
    rows, (n, p), intercept = problem.rows, problem.rows.X.shape[-2:], options.intercept and not sets
    names = coefficient_names(options.names, columns or series_name(X), p, options.intercept or bool(sets))
    if sets:
        if by is not None:
            raise ValueError("absorb is not supported with by. Fit each group on its own.")
        check_supported(rows, covariance)
        names = names[1:]
    if by is not None or sets:
        rows = rows.gathered("absorb" if sets else "by")
    rows, labels = covariance.bind(rows)
    groups = levels = ungrouped = None
    if by is not None:
        rows, groups, levels, unlabelled = _numbered(rows, by, "by")
        ungrouped = None if unlabelled is None else on_device(rows, unlabelled, "by") == 1
    effects = []
    for name, ids in sets.items():
        rows, *effect, _ = _numbered(rows, ids, name)
        effects.append(effect)
    model = Model(
        names=names,
        labels=columns,
        outcomes=column_labels(y) or series_name(y),
        outcome_axis=problem.outcome_axis,
        result_type=problem.result_type,
        covariance=covariance.describe(),
        weighted=weights is not None,
        frequency=rows.frequency,
        drop_missing=rows.drop_missing,
        x_eps=problem.x_eps,
        rows=n if by is None else 0,
        groups=levels,
        effects=tuple(own for _, own in effects),
        effect_names=_effect_names(absorb, sets),
    )
    settings = Settings(intercept, options.method, problem.x_eps, problem.y_eps)
    return Task(rows, settings, labels, groups, model, ungrouped, [codes for codes, _ in effects])


def _numbered(rows: ArrayRows, labels: Any, name: str) -> tuple[ArrayRows, Any, Any, Array | None]:
    """The rows that have a label, the `Codes` and `Levels` of the labels, and which rows lack one."""
    encoded = encode(labels, name, rows.length)
    rows, levels = without_unlabelled(rows, encoded.missing, name), Levels.of(encoded)
    if len(levels.values) == 0:
        raise ValueError(f"{name} has no labels: every one is missing. Pass a label for each row.")
    return rows, Codes(on_device(rows, encoded.ids, name), encoded.count), levels, encoded.missing


def _effect_names(absorb: Any, sets: dict[str, Any]) -> tuple[str, ...]:
    keys = absorb if isinstance(absorb, dict) else column_labels(absorb)
    return tuple(map(str, keys or [(series_name(labels) or [name])[0] for name, labels in sets.items()]))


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
    if not ops.is_traced(fit.status) and ops.may_hold(fit.status):
        status = ops.to_host(fit.status)
        if rows is not None and (status & int(BAD_VALUES)).any():
            raise_on_bad_value(ops.stop_gradient(rows), model.names[fit.intercept :])
        report(fit, status, model.names)
    return Fit(fit, model)
