"""Go over a fit's own rows again. It does not keep them, so it checks that those it is given are the same."""

from collections.abc import Callable
from typing import Any, TypeVar

from anyols._backends import Array, Backend, Frame, Gram, compiled
from anyols._covariance import Covariance, Errors
from anyols._covariance.estimator import Labels
from anyols._covariance.scores import drift, frame_of
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.labels import Codes
from anyols._masks import flag, positive
from anyols._results import sandwich
from anyols._results.estimates import Estimates
from anyols._results.grouped import by_group
from anyols._results.report import raise_on_failure
from anyols._rows import ArrayRows, Block, as_outcomes
from anyols._solver import Solution
from anyols._solver.passes import row_tallies
from anyols._solver.settings import tolerances
from anyols._status import FAILED, Status

T = TypeVar("T")


def with_errors(rows: ArrayRows, solution: Solution, covariance: Covariance, labels: Labels) -> Estimates:
    return sandwich.with_status(Estimates(solution, covariance.estimate(rows, solution, labels)))


def revisit(
    fit: Estimates,
    rows: ArrayRows,
    work: Callable[[Estimates, ArrayRows, Labels], T],
    labels: Labels,
    groups: Codes | None,
    per_row: bool = False,
) -> T:
    """`work(fit, rows, labels)`, a tree of arrays that start with the batch, group and outcome axes.

    The fit that `work` gets has classical errors, and a status that says if traced rows are not its own.
    With `per_row`, results have the rows on a last axis and no axis of groups.
    """
    ops, xp, axis, grouped = fit.ops, fit.ops.xp, len(rows.batch), groups is not None
    if rows.batch != tuple(fit.solution.status.shape[: -1 - grouped]):
        raise ValueError(f"X has batch axes {rows.batch}, which are not the fit's. Pass the fit's own data.")
    if fit.solution.basis.shape[-3] > 1:
        separate = fit.map(
            lambda part: xp.expand_dims(xp.moveaxis(part, axis + grouped, axis), axis=axis + grouped + 1)
        )
        results = revisit(separate, rows.by_outcome(), work, labels, groups, per_row)
        return as_outcomes(ops, results, axis, grouped and not per_row)

    def checked(fit: Estimates, some: ArrayRows, labels: Labels) -> T:
        differs = _differs(fit, some)
        if not ops.is_traced(differs) and ops.may_hold(differs):
            raise_on_bad_value(rows)
            raise_on_failure(Status.OTHER_DATA)
        return work(
            Estimates(fit.solution, Errors(status=flag(ops, differs, Status.OTHER_DATA))), some, labels
        )

    return (
        checked(fit, rows, labels)
        if groups is None
        else by_group(checked, fit, rows, labels, groups, per_row)
    )


def other_errors(covariance: Covariance, checked: Estimates, rows: ArrayRows, labels: Labels) -> Errors:
    errors = with_errors(rows, checked.solution, covariance, labels).errors
    own: Any = checked.errors.status
    return errors._replace(status=own if errors.status is None else own | errors.status)


@compiled
def _differs(fit: Estimates, rows: ArrayRows) -> Array:
    """Whether the rows fail to give the fit's count, cross-products, normal equations or residuals."""
    ops, xp, solution = fit.ops, fit.ops.xp, fit.solution
    size = positive(ops, fit.terms_norm + solution.residual_norm)
    frame = frame_of(ops, solution)._replace(unit=size)
    count, (gram, gradient, rss) = rows.sweep(_moments, frame, fusable=True)
    gram = gram[..., None, :, :]

    tol = tolerances(ops, size.dtype)
    eps, share = tol.eps, solution.residual_norm / size
    near, rounding = 4 * drift(ops, solution) + 8 * eps**0.5, max(4 * eps * tol.growth, 1e-11)
    identity = xp.where(fit.aliased[..., None], 0.0, ops.eye(gram.shape[-1], gram))
    same = xp.max(xp.abs(gram - identity), axis=(-2, -1)) <= near
    same = same & (ops.norm(gradient) <= near * share + rounding)
    same = same & (xp.abs(xp.sqrt(rss) - share) <= 8 * eps**0.5 * share + rounding)
    nobs = fit.real(solution.nobs)
    return ~(same & (xp.abs(count - nobs) <= 8 * eps * nobs)) & ~fit.has(FAILED)


def _moments(ops: Backend, block: Block, frame: Frame) -> tuple[Array, Gram]:
    if block.weights is None:
        count = ops.full((1,), block.X.shape[-2], frame.unit)
    else:
        count = ops.total(row_tallies(ops, block)[0])[..., None]
    return count, ops.projected_gram(block.X, block.y, block.weights, frame)
