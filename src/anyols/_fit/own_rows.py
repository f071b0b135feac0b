"""Go over a fit's own rows again. It does not keep them, so it checks that those it is given are the same."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from anyols._absorb import check_absorbable, demean, no_derivative
from anyols._array import Array, compiled, flag
from anyols._fit.labels import Found, find_effects, find_groups
from anyols._fit.reading import read_own_rows, through_formula
from anyols._inference.estimates import Estimates
from anyols._inference.sandwich import with_status
from anyols._inputs import Data, Model, raise_on_bad_value, regroup, without_unlabelled
from anyols._linalg import Method, Settings, Solution, check_of, differs
from anyols._report import raise_on_failure
from anyols._rows import DenseRows, IndexedRows, Rows, by_group, by_outcome
from anyols._status import Status
from anyols._vcov import Classical, Covariance, Labels, Scores, Vcov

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
    covariance: Covariance | None = None,
    per_row: bool = False,
) -> T:
    """`work`, whose results start with the batch, group and outcome axes.

    Those that are `per_row` have the rows on a last axis, and no axis of groups.
    """
    ops, data = fit.ops, through_formula(model, data, outcomes=True, own=True)
    covariance = covariance or Classical()
    given = read_own_rows(fit, model, data, covariance.columns())
    if model.effects:
        given = given.gathered("absorb")
        check_absorbable(given, covariance)
    given, labels = covariance.bind(given)
    if groups := find_groups(model, given, data.by):
        given = _labelled(given, groups, "by")
    if given.batch != tuple(fit.solution.status.shape[: -1 - (groups is not None)]):
        raise ValueError(f"X has batch axes {given.batch}, which are not the fit's. Pass the fit's own data.")
    effects = []
    for name, found in (find_effects(model, given, data.absorb) if model.effects else {}).items():
        given = _labelled(given, found, name)
        effects.append(found.codes)

    def checked(rows: Rows, fit: Estimates, labels: Labels) -> T:
        scores = Scores(fit.solution)
        if effects:
            clusters = covariance.clusters(labels)
            within = demean(rows.stored, effects, clusters, model.drop_singletons, model_settings(model))
            rows, scores = within.rows, Scores(fit.solution, within.nested)
        other = _differs(rows, fit.solution)
        if ops.known_to_hold(other):
            raise_on_bad_value(given)
            raise_on_failure(Status.OTHER_DATA)
        classical = Estimates(fit.solution, Vcov(status=flag(ops, other, Status.OTHER_DATA)))
        return work(Revisited(classical, rows, scores, labels))

    def checked_groups(rows: IndexedRows, fit: Estimates) -> T:
        return checked(rows, fit, regroup(labels, rows))

    def each_group(rows: DenseRows, fit: Estimates) -> T:
        if groups is None:
            return checked(rows, fit, labels)
        return by_group(checked_groups, rows, groups.codes.ids, groups.codes.count, fit, per_row)

    if effects:
        results = by_outcome(each_group, ops.flow.stop_gradient(given), fit, batched=False)
        return ops.flow.differentiable(results, given, no_derivative)
    return by_outcome(each_group, given, fit, axes=groups is not None and not per_row)


def _labelled(rows: DenseRows, found: Found, name: str) -> DenseRows:
    """`rows`, less those without a label. A label that is new shows that they are not the fit's."""
    if found.unseen:
        raise ValueError(
            f"{name} has the label {found.unseen[0]!r}, which the fit has not. Pass the fit's own labels."
        )
    return without_unlabelled(rows, found.unknown, name)


def model_settings(model: Model) -> Settings:
    """For further solves with the model's regressors and an intercept."""
    return Settings(True, Method(), model.x_eps, min(model.x_eps))


def other_vcov(covariance: Covariance, own: Revisited) -> Vcov:
    vcov = covariance.estimate(own.rows, own.scores, own.labels)
    vcov = with_status(Estimates(own.fit.solution, vcov)).vcov
    status: Any = own.fit.vcov.status
    return replace(vcov, status=status if vcov.status is None else status | vcov.status)


@compiled
def _differs(rows: Rows, solution: Solution) -> Array:
    check = check_of(solution, rows.error_bounds)
    return differs(check, rows.reduce(check.job))
