"""The fixed effects of a fit, what they add to a prediction, and its errors under another estimator."""

import itertools
import math
from typing import Any

from anyols._absorb.estimation import check_supported, estimate_within
from anyols._absorb.references import References
from anyols._backends import Array, Backend, compiled
from anyols._backends.frames import combine
from anyols._covariance import Covariance, Errors
from anyols._inputs.host import column_labels
from anyols._inputs.labels import Codes, label_sets, on_device, without_unlabelled
from anyols._masks import flag
from anyols._results.estimates import Estimates
from anyols._results.grouped import find_labels
from anyols._results.model import Data, Model
from anyols._results.new_rows import read_own_rows
from anyols._results.sandwich import with_status
from anyols._results.span import MARGIN, can_leave_span, warn_outside_span
from anyols._rows import ArrayRows, Block
from anyols._solver import Settings
from anyols._status import InferenceWarning, Status, warn


@compiled
def normalised(fit: Estimates) -> tuple[Array, ...]:
    """The effects as R's dummies would give them, with the intercept in the first.

    Each later one is zero at its first level in every connected component that it forms with an earlier one.
    """
    ops, xp, absorbed = fit.ops, fit.ops.xp, fit.absorbed
    first, *later = absorbed.effects
    effects = first + (absorbed.y_origin - ops.dot(absorbed.x_origin, fit.solution.beta))[:, None], *later
    order = range(len(effects))

    def rebased(i: int, outcomes: slice) -> tuple[Array, ...]:
        values = [own[outcomes, :].mT for own in effects]
        pairs = zip(itertools.combinations(order, 2), absorbed.components, strict=True)
        components = {pair: (a[i, :], b[i, :]) for pair, (a, b) in pairs}
        present = [xp.any(~xp.isnan(own), axis=1) for own in values]
        references = References.of(ops, present, components, order, by_label=True)
        return tuple(own.mT for own in references.rebase(values))

    # Outcomes that miss different rows have components of their own.
    count = absorbed.singletons.shape[0]
    return ops.join([rebased(i, slice(i, i + 1) if count > 1 else slice(None)) for i in range(count)], axis=0)


def find_effects(
    model: Model, rows: ArrayRows, absorb: Any
) -> dict[str, tuple[Codes, Array | None, list[Any]]]:
    """`find_labels` of each effect, by the name that messages use."""
    if isinstance(absorb, dict) or column_labels(absorb) is not None:
        by_name = {str(key): key for key in column_labels(absorb) or absorb}
        if by_name.keys() == set(model.effect_names):
            absorb = {name: absorb[by_name[name]] for name in model.effect_names}
    sets = {} if absorb is None else label_sets(absorb, "absorb")
    if len(sets) != len(model.effects):
        raise ValueError(
            f"absorb has {len(sets)} sets of labels, but the fit has {len(model.effects)} effects. "
            "Pass absorb= with "
            "each row's labels, in the order of the fit."
        )
    return {
        name: find_labels(known, rows, ids, name)
        for known, (name, ids) in zip(model.effects, sets.items(), strict=True)
    }


def effects_of_rows(fit: Estimates, model: Model, rows: ArrayRows, absorb: Any) -> Array:
    """The sum of the effects of each row, `(k, n)`; NaN, with a warning, where the fit leaves it open."""
    ops, xp, found = fit.ops, fit.ops.xp, find_effects(model, rows.gathered("absorb"), absorb).values()
    labels = [codes for codes, _, _ in found]
    total, undetermined = _sum(fit, labels)
    for _, unknown, _ in found:
        if unknown is not None:
            blank = on_device(rows, unknown, "absorb") == 1
            total, undetermined = xp.where(blank, math.nan, total), undetermined & ~blank
    for name, (_, _, unseen) in zip(model.effect_names, found, strict=True):
        if unseen:
            warn(
                f"{name} has levels that the fit has not seen, such as {unseen[0]!r}. Their rows are NaN.",
                InferenceWarning,
            )
    if not ops.is_traced(undetermined) and ops.may_hold(undetermined):
        warn(
            "Some rows are NaN, as they are not estimable: a level of theirs had no row in use, as after "
            "dropping singletons, or no rows of the fit connect their levels in a way that fixes their sum.",
            InferenceWarning,
        )
    if can_leave_span(fit, rows):
        origin, relation = ops.stop_gradient((fit.absorbed.x_origin, fit.absorbed.relation))

        def along_relation(ops: Backend, block: Block) -> Array:
            return combine(relation[:, None, :], ops.centre(block.X[..., None, :, :], origin))[..., 0, :]

        gap = ops.stop_gradient(rows).map(along_relation) - _summed(
            ops, fit.absorbed.relation_effects, labels
        )
        warn_outside_span(rows, (xp.abs(gap) > MARGIN) & ~xp.isnan(total))
    return total


def _summed(ops: Backend, tables: tuple[Array, ...], labels: list[Codes]) -> Array:
    return sum(ops.xp.take(table, codes.ids, axis=1) for table, codes in zip(tables, labels, strict=True))


@compiled
def _sum(fit: Estimates, labels: list[Codes]) -> tuple[Array, Array]:
    xp, absorbed = fit.ops.xp, fit.absorbed
    total = _summed(fit.ops, absorbed.effects, labels)
    if absorbed.null_vectors:
        probes = _summed(fit.ops, absorbed.null_vectors, labels)
        total = fit.nan_where(xp.any(xp.abs(probes) > 1, axis=-1), total)
    for components, pair in zip(absorbed.components, itertools.combinations(labels, 2), strict=True):
        a, b = (xp.take(own, codes.ids, axis=1) for own, codes in zip(components, pair, strict=True))
        total = fit.nan_where(a != b, total)
    for codes in labels:
        total = fit.nan_where((codes.ids < 0) | (codes.ids >= codes.count), total)
    return total, xp.isnan(total)


def about_origin(fit: Estimates) -> Estimates:
    """The slopes as a fit whose shift is that of the data, to which the stored effects add."""
    solution, absorbed = fit.solution, fit.absorbed
    if absorbed is None:
        return fit
    return Estimates(
        solution._replace(x_shift=absorbed.x_origin, y_shift=absorbed.y_origin, absorbed=None), fit.errors
    )


def errors_again(fit: Estimates, model: Model, data: Data, covariance: Covariance) -> Errors:
    """Other errors for `fit`. It keeps no projection of X, so this makes it again and compares."""
    ops, xp, rows = (
        fit.ops,
        fit.ops.xp,
        read_own_rows(fit, model, data, covariance.columns()).gathered("absorb"),
    )
    check_supported(rows, covariance)
    rows, labels = covariance.bind(rows)
    effects = []
    for name, (codes, unknown, unseen) in find_effects(model, rows, data.absorb).items():
        if unseen:
            raise ValueError(
                f"{name} has the label {unseen[0]!r}, which the fit has not. Pass the fit's own labels."
            )
        rows = without_unlabelled(rows, unknown, name)
        effects.append(codes)
    settings = Settings(False, "auto", model.x_eps, min(model.x_eps))
    again = with_status(
        Estimates(*estimate_within(rows, effects, model.drop_singletons, settings, covariance, labels))
    )
    old, new, near = fit.solution, again.solution, rows.eps**0.5
    size = (old.residual_norm + fit.terms_norm) * near
    moved = ops.norm((new.beta - old.beta) * ops.norm(fit.factor.mT)) + xp.abs(
        new.residual_norm - old.residual_norm
    )
    status = flag(ops, ~((new.nobs == old.nobs) & (moved <= size)), Status.OTHER_DATA)
    return again.errors._replace(
        status=status if again.errors.status is None else status | again.errors.status
    )
