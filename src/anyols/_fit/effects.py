"""The effects of the rows that are passed to a method of a fit."""

import math
from typing import Any

from anyols._array import Array
from anyols._fit.grouped import find_labels
from anyols._inference.effects import breaks_relation, sum_of_effects
from anyols._inference.estimates import Estimates
from anyols._inference.span import can_leave_span, warn_outside_span
from anyols._inputs.host import column_labels
from anyols._inputs.labels import Codes, label_sets, on_device, without_unlabelled
from anyols._inputs.model import Model
from anyols._rows import DenseRows
from anyols._status import InferenceWarning, warn


def find_effects(
    model: Model, rows: DenseRows, absorb: Any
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


def effects_of_rows(fit: Estimates, model: Model, rows: DenseRows, absorb: Any) -> Array:
    """The sum of the effects of each row, `(k, n)`; NaN, with a warning, where the fit leaves it open."""
    ops, xp, found = fit.ops, fit.ops.xp, find_effects(model, rows.gathered("absorb"), absorb).values()
    labels = [codes for codes, _, _ in found]
    total, undetermined = sum_of_effects(fit, labels)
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
    if ops.known_to_hold(undetermined):
        warn(
            "Some rows are NaN, as they are not estimable: a level of theirs had no row in use, as after "
            "dropping singletons, or no rows of the fit connect their levels in a way that fixes their sum.",
            InferenceWarning,
        )
    if can_leave_span(fit, rows):
        warn_outside_span(rows, breaks_relation(fit, rows, labels) & ~xp.isnan(total))
    return total


def own_effects(model: Model, rows: DenseRows, absorb: Any) -> tuple[DenseRows, list[Codes]]:
    """The levels of what should be the fit's own rows, less those that have no label."""
    effects = []
    for name, (codes, unknown, unseen) in find_effects(model, rows, absorb).items():
        if unseen:
            raise ValueError(
                f"{name} has the label {unseen[0]!r}, which the fit has not. Pass the fit's own labels."
            )
        rows = without_unlabelled(rows, unknown, name)
        effects.append(codes)
    return rows, effects
