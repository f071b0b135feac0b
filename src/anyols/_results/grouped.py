"""Apply a function of one fit's rows to each group, or each window, of a fit that has them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from anyols._backends import Array, backend_of, map_leaves
from anyols._covariance.estimator import Labels
from anyols._inputs.host import whole
from anyols._inputs.labels import Codes, Levels, encode, on_device, regroup, without_unlabelled
from anyols._results.estimates import Estimates
from anyols._results.model import Model
from anyols._rows import ArrayRows, partition
from anyols._rows.groups import Batch
from anyols._status import InferenceWarning, warn

T = TypeVar("T")


def by_group(
    work: Callable[[Any, ArrayRows, Labels], T],
    fit: Estimates | None,
    rows: ArrayRows,
    labels: Labels,
    groups: Codes,
    per_row: bool = False,
) -> T:
    """`work(fit, rows, labels)` with the groups as a last batch axis, which `per_row` folds away."""
    rows = rows.gathered("by")
    ops, xp, axis = rows.ops, rows.ops.xp, len(rows.batch)
    width = math.prod(rows.batch) * (rows.X.shape[-1] + rows.y.shape[-1] + 2)
    layout = partition(ops, groups.ids, groups.count, width, 4 * rows.X.shape[-1] * width)

    def one(batch: Batch) -> T:
        index, some = layout.rows(batch)[(*[None] * axis, ...)], fit
        if fit is not None:
            members = ops.asarray(batch.groups, index)
            some = fit.map(lambda part: xp.take(part, members, axis=axis))
        return work(some, rows.take(index), {name: regroup(ops, ids, index) for name, ids in labels.items()})

    parts = list(ops.each(one, layout.batches))
    return layout.join_rows(parts, axis) if per_row else layout.join(parts, axis)


def for_new_rows(
    formula: Callable[[Estimates, ArrayRows], T], fit: Estimates, model: Model, rows: ArrayRows, by: Any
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
        return formula(fit.map(lambda part: part[(*[slice(None)] * len(rows.batch), 0, ...)]), rows)
    groups, unknown, unseen = find_labels(model.groups, rows, by)
    if unseen:
        warn(
            f"by has labels that the fit has not seen, such as {unseen[0]!r}. Their rows are NaN.",
            InferenceWarning,
        )
    values = by_group(lambda some, rows, _: formula(some, rows), fit, rows, {}, groups, per_row=True)
    if unknown is None:
        return values
    blank = on_device(rows, unknown, "by") == 1
    return map_leaves(lambda part: xp.where(blank, ops.full((), math.nan, part), part), values)


def own_groups(model: Model, rows: ArrayRows, by: Any) -> tuple[ArrayRows, Codes | None]:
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
    groups: Levels, rows: ArrayRows, by: Any, name: str = "by"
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


def _each_alone(rows: ArrayRows, windows: int) -> ArrayRows:
    if rows.length != windows:
        raise ValueError(
            f"X has {rows.length} rows, but the rolling fit has {windows} windows. Pass one row for each, "
            "or pick one window, such as fit[-1]."
        )
    weights = None if rows.weights is None else rows.weights[..., None]
    return dataclasses.replace(
        rows, X=whole(rows.X)[..., None, :], y=whole(rows.y)[..., None, :], weights=weights
    )
