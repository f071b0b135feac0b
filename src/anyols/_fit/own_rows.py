"""Go over a fit's own rows again. It does not keep them, so it checks that those it is given are the same."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from anyols._absorb.estimation import check_absorbable, no_derivative
from anyols._absorb.within import demean
from anyols._array import Array, compiled
from anyols._array.masks import flag
from anyols._fit.effects import own_effects
from anyols._fit.grouped import own_groups
from anyols._fit.new_rows import read_own_rows, through_formula
from anyols._inference.estimates import Estimates
from anyols._inference.sandwich import with_status
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.labels import Codes, regroup
from anyols._inputs.model import Data, Model
from anyols._linalg import Settings, Solution
from anyols._linalg.same_rows import check_of, differs
from anyols._linalg.settings import Method
from anyols._report.messages import raise_on_failure
from anyols._rows import DenseRows, Rows
from anyols._rows.groups import by_group
from anyols._rows.outcomes import by_outcome
from anyols._status import Status
from anyols._vcov import Covariance, Scores, Vcov
from anyols._vcov.estimator import Labels

T = TypeVar("T")


class Revisited(NamedTuple):
    """A fit, or some of its groups or outcomes, with its rows."""

    fit: Estimates
    """It has classical errors, and a status that says if traced rows are not its own."""
    rows: Rows
    scores: Scores
    labels: Labels


def revisit(
    work: Callable[[Revisited], T],
    fit: Estimates,
    model: Model,
    data: Data,
    covariance: Covariance,
    per_row: bool,
) -> T:
    """`work`, whose results start with the batch, group and outcome axes.

    Those that are `per_row` have the rows on a last axis, and no axis of groups.
    """
    ops, data = fit.ops, through_formula(model, data, outcomes=True, own=True)
    given, effects = read_own_rows(fit, model, data, covariance.columns()), list[Codes]()
    if model.effects:
        given = given.gathered("absorb")
        check_absorbable(given, covariance)
    given, labels = covariance.bind(given)
    given, groups = own_groups(model, given, data.by)
    if given.batch != tuple(fit.solution.status.shape[: -1 - (groups is not None)]):
        raise ValueError(f"X has batch axes {given.batch}, which are not the fit's. Pass the fit's own data.")
    if model.effects:
        given, effects = own_effects(model, given, data.absorb)

    def checked(rows: Rows, fit: Estimates, labels: Labels) -> T:
        scores = Scores(fit.solution)
        if effects:
            within = demean(
                rows.stored,
                effects,
                covariance.clusters(labels),
                model.drop_singletons,
                model_settings(model),
            )
            rows, scores = within.rows, Scores(fit.solution, within.nested)
        other = _differs(rows, fit.solution)
        if ops.known_to_hold(other):
            raise_on_bad_value(given)
            raise_on_failure(Status.OTHER_DATA)
        return work(
            Revisited(
                Estimates(fit.solution, Vcov("", status=flag(ops, other, Status.OTHER_DATA))),
                rows,
                scores,
                labels,
            )
        )

    def each_group(rows: DenseRows, fit: Estimates) -> T:
        if groups is None:
            return checked(rows, fit, labels)
        return by_group(
            lambda own, some: checked(own, some, regroup(labels, own)),
            rows,
            groups.ids,
            groups.count,
            fit,
            per_row,
        )

    if effects:
        results = by_outcome(each_group, ops.flow.stop_gradient(given), fit, batched=False)
        return ops.flow.differentiable(results, given, no_derivative)
    return by_outcome(each_group, given, fit, axes=groups is not None and not per_row)


def model_settings(model: Model) -> Settings:
    """For further solves with the model's regressors and an intercept."""
    return Settings(True, Method(), model.x_eps, min(model.x_eps))


def other_vcov(covariance: Covariance, own: Revisited) -> Vcov:
    vcov = with_status(
        Estimates(own.fit.solution, covariance.estimate(own.rows, own.scores, own.labels))
    ).vcov
    status: Any = own.fit.vcov.status
    return replace(vcov, status=status if vcov.status is None else status | vcov.status)


@compiled
def _differs(rows: Rows, solution: Solution) -> Array:
    check = check_of(solution, rows.error_bounds)
    return differs(check, rows.reduce(check.job))
