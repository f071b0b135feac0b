"""Apply a fit to any rows, each under its own group, window or effects."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from anyols._array import Array, map_leaves
from anyols._fit.labels import find_effects, find_groups
from anyols._fit.reading import read_rows, through_formula
from anyols._inference.effects import about_origin, breaks_relation, sum_of_effects
from anyols._inference.estimates import Estimates
from anyols._inference.span import can_leave_span, outside_span, warn_outside_span
from anyols._inputs import Data, Model, on_device, raise_on_bad_value, whole
from anyols._rows import DenseRows, Rows, by_group
from anyols._status import InferenceWarning, warn

T = TypeVar("T")


def on_new_rows(
    formula: Callable[[Estimates, Rows], Any], fit: Estimates, model: Model, data: Data, outcomes: bool
) -> Any:
    """`formula`, which gives `(..., k, rows)`, plus the effects; or less them, if it reads the `outcomes`."""
    ops, data = fit.ops, through_formula(model, data, outcomes, own=False)
    rows, slopes = read_rows(fit, model, data, outcomes), about_origin(fit)

    def with_span(some: Estimates, own: Rows) -> tuple[Any, Array]:
        return formula(some, own), outside_span(*ops.flow.stop_gradient((some, own)))

    if model.effects or not can_leave_span(fit, rows):  # with effects, the span depends on the labels too
        values = _by_own_fit(formula, slopes, model, rows, data.by)
    else:
        values, outside = _by_own_fit(with_span, slopes, model, rows, data.by)
        warn_outside_span(rows, outside == 1)
    # A result that is not finite is right for an incomplete row, but not for a bad value.
    if ops.known_to_hold(~ops.xp.isfinite(ops.xp.sum(values[0] if isinstance(values, tuple) else values))):
        raise_on_bad_value(replace(rows, drop_missing=True))
    if model.effects or data.absorb is not None:
        values = values + _effects(fit, model, rows, data.absorb) * (-1 if outcomes else 1)
    return values


def _by_own_fit(
    formula: Callable[[Estimates, Rows], T], fit: Estimates, model: Model, rows: DenseRows, by: Any
) -> T:
    """`formula`, with each row under the fit of its own group or window."""
    ops, xp = fit.ops, fit.ops.xp
    if model.windows:
        values = formula(fit, _each_alone(rows.gathered("A rolling fit"), fit.status.shape[-2]))
        return map_leaves(lambda part: part[..., 0].mT, values)
    if rows.length == 0 and model.groups is not None and by is not None:
        return formula(map_leaves(lambda part: part[(*[slice(None)] * len(rows.batch), 0, ...)], fit), rows)
    if (found := find_groups(model, rows, by)) is None:
        return formula(fit, rows)
    groups, unknown, unseen = found
    if unseen:
        message = f"by has labels that the fit has not seen, such as {unseen[0]!r}. Their rows are NaN."
        warn(message, InferenceWarning)
    values = by_group(lambda own, some: formula(some, own), rows, groups.ids, groups.count, fit, per_row=True)
    if unknown is None:
        return values
    blank = on_device(rows, unknown, "by") == 1
    return map_leaves(lambda part: xp.where(blank, ops.full((), math.nan, part), part), values)


def _each_alone(rows: DenseRows, windows: int) -> DenseRows:
    if rows.length != windows:
        raise ValueError(
            f"X has {rows.length} rows, but the rolling fit has {windows} windows. Pass one row for each, "
            "or pick one window, such as fit[-1]."
        )
    weights = None if rows.weights is None else rows.weights[..., None]
    return replace(rows, X=whole(rows.X)[..., None, :], y=whole(rows.y)[..., None, :], weights=weights)


def _effects(fit: Estimates, model: Model, rows: DenseRows, absorb: Any) -> Array:
    """The sum of the effects of each row, `(k, n)`; NaN, with a warning, where the fit leaves it open."""
    ops, xp = fit.ops, fit.ops.xp
    found = find_effects(model, rows.gathered("absorb"), absorb).values()
    labels = [effect.codes for effect in found]
    total, undetermined = sum_of_effects(fit, labels)
    for name, effect in zip(model.effect_names, found, strict=True):
        if effect.unknown is not None:
            blank = on_device(rows, effect.unknown, "absorb") == 1
            total, undetermined = xp.where(blank, math.nan, total), undetermined & ~blank
        if effect.unseen:
            message = f"{name} has levels that the fit has not seen, such as {effect.unseen[0]!r}."
            warn(f"{message} Their rows are NaN.", InferenceWarning)
    if ops.known_to_hold(undetermined):
        warn(
            "Some rows are NaN, as they are not estimable: a level of theirs had no row in use, as after "
            "dropping singletons, or no rows of the fit connect their levels in a way that fixes their sum.",
            InferenceWarning,
        )
    if can_leave_span(fit, rows):
        warn_outside_span(rows, breaks_relation(fit, rows, labels) & ~xp.isnan(total))
    return total
