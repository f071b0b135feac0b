"""Apply a function of one fit's rows to each group, or each window, of a fit that has them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from anyols._array import Array, map_leaves
from anyols._backends import backend_of
from anyols._inference.estimates import Estimates
from anyols._inference.span import can_leave_span, outside_span, warn_outside_span
from anyols._inputs.host import whole
from anyols._inputs.labels import Codes, Levels, encode, on_device, without_unlabelled
from anyols._inputs.model import Model
from anyols._rows import DenseRows, Rows
from anyols._rows.groups import by_group
from anyols._status import InferenceWarning, warn

T = TypeVar("T")


def for_new_rows(
    formula: Callable[[Estimates, Rows], T], fit: Estimates, model: Model, rows: DenseRows, by: Any
) -> T:
    """`formula`, which gives `(..., k, rows)`, with each row under the fit of its own group or window."""
    ops, xp = fit.ops, fit.ops.xp
    if model.windows:
        return map_leaves(
            lambda part: part[..., 0].mT,
            formula(fit, _each_alone(rows.gathered("A rolling fit"), fit.status.shape[-2])),
        )
    if model.groups is None or by is None:
        _check_by(model, by)
        return formula(fit, rows)
    if rows.length == 0:
        return formula(map_leaves(lambda part: part[(*[slice(None)] * len(rows.batch), 0, ...)], fit), rows)
    groups, unknown, unseen = find_labels(model.groups, rows, by)
    if unseen:
        warn(
            f"by has labels that the fit has not seen, such as {unseen[0]!r}. Their rows are NaN.",
            InferenceWarning,
        )
    values = by_group(lambda own, some: formula(some, own), rows, groups.ids, groups.count, fit, per_row=True)
    if unknown is None:
        return values
    blank = on_device(rows, unknown, "by") == 1
    return map_leaves(lambda part: xp.where(blank, ops.full((), math.nan, part), part), values)


def checking_span(
    formula: Callable[[Estimates, Rows], T], fit: Estimates, model: Model, rows: DenseRows, by: Any
) -> T:
    """`for_new_rows`, with a warning of rows whose values would differ had other columns been dropped."""
    ops = fit.ops
    if model.effects or not can_leave_span(fit, rows):  # with effects, the span depends on the labels too
        return for_new_rows(formula, fit, model, rows, by)

    def both(some: Estimates, own: Rows) -> tuple[T, Array]:
        return formula(some, own), outside_span(*ops.flow.stop_gradient((some, own)))

    values, marks = for_new_rows(both, fit, model, rows, by)
    warn_outside_span(rows, marks == 1)
    return values


def own_groups(model: Model, rows: DenseRows, by: Any) -> tuple[DenseRows, Codes | None]:
    _check_by(model, by)
    if model.groups is None:
        return rows, None
    groups, unknown, unseen = find_labels(model.groups, rows, by)
    if unseen:
        raise ValueError(f"by has the label {unseen[0]!r}, which the fit has not. Pass the fit's own labels.")
    return without_unlabelled(rows, unknown, "by"), groups


def _check_by(model: Model, by: Any) -> None:
    if by is None and model.groups is not None:
        raise ValueError(
            "The fit is by groups, so pass by= with each row's label, or pick one group as fit[i]."
        )
    if by is not None and model.groups is None:
        raise ValueError("by was given, but the fit has no groups. Leave it out.")


def find_labels(
    groups: Levels, rows: DenseRows, by: Any, name: str = "by"
) -> tuple[Codes, Array | None, list[Any]]:
    """The fit's group of each row; which rows have none, if any; and the labels that are new."""
    encoded = encode(by, name, rows.length, most_codes=len(groups.values), compact=True)
    if backend_of(encoded.ids).is_traced(encoded.ids) and np.array_equal(
        groups.values, np.arange(encoded.count)
    ):
        return Codes(on_device(rows, encoded.ids, name), encoded.count), None, []
    ops, levels = backend_of(encoded.ids), Levels.of(encoded).values
    positions = groups.find(levels) if len(levels) else np.array([-1])
    with ops.eagerly():
        ids = ops.xp.take(ops.asarray(positions, encoded.ids, ops.widest("int", encoded.ids)), encoded.ids)
        unknown = encoded.missing
        if (positions < 0).any():
            unknown = ids < 0 if unknown is None else unknown | (ids < 0)
        ids = ops.xp.where(ids < 0, 0, ids)
    unseen = levels[positions[: len(levels)] < 0].tolist()
    return Codes(on_device(rows, ids, name), len(groups.values)), unknown, unseen


def _each_alone(rows: DenseRows, windows: int) -> DenseRows:
    if rows.length != windows:
        raise ValueError(
            f"X has {rows.length} rows, but the rolling fit has {windows} windows. Pass one row for each, "
            "or pick one window, such as fit[-1]."
        )
    weights = None if rows.weights is None else rows.weights[..., None]
    return replace(rows, X=whole(rows.X)[..., None, :], y=whole(rows.y)[..., None, :], weights=weights)
