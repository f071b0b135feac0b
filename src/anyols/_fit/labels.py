"""Look up the labels of rows among a fit's groups and the levels of its effects."""

from typing import Any, NamedTuple

import numpy as np

from anyols._array import Array
from anyols._backends import backend_of
from anyols._inputs import Codes, Levels, Model, column_labels, encode, label_sets, on_device
from anyols._rows import DenseRows


class Found(NamedTuple):
    codes: Codes
    unknown: Array | None
    """Which rows have no label or a new one, and zero for a code."""
    unseen: list[Any]
    """The new labels."""


def find_groups(model: Model, rows: DenseRows, by: Any) -> Found | None:
    """None if the fit has no groups."""
    if model.groups is None:
        if by is not None:
            raise ValueError("by was given, but the fit has no groups. Leave it out.")
        return None
    if by is None:
        raise ValueError(
            "The fit is by groups, so pass by= with each row's label, or pick one group as fit[i]."
        )
    return _find(model.groups, rows, by, "by")


def find_effects(model: Model, rows: DenseRows, absorb: Any) -> dict[str, Found]:
    """For each effect, by the name that messages use."""
    if isinstance(absorb, dict) or column_labels(absorb) is not None:
        by_name = {str(key): key for key in column_labels(absorb) or absorb}
        if by_name.keys() == set(model.effect_names):
            absorb = {name: absorb[by_name[name]] for name in model.effect_names}
    sets = {} if absorb is None else label_sets(absorb, "absorb")
    if len(sets) != len(model.effects):
        raise ValueError(
            f"absorb has {len(sets)} sets of labels, but the fit has {len(model.effects)} effects. "
            "Pass absorb= with each row's labels, in the order of the fit."
        )
    pairs = zip(model.effects, sets, strict=True)
    return {name: _find(known, rows, sets[name], name) for known, name in pairs}


def _find(known: Levels, rows: DenseRows, labels: Any, name: str) -> Found:
    encoded = encode(labels, name, rows.length, most_codes=len(known.values), compact=True)
    ops = backend_of(encoded.ids)
    if ops.is_traced(encoded.ids) and np.array_equal(known.values, np.arange(encoded.count)):
        return Found(Codes(on_device(rows, encoded.ids, name), encoded.count), None, [])
    levels = Levels.of(encoded).values
    positions = known.find(levels) if len(levels) else np.array([-1])
    with ops.eagerly():
        ids = ops.xp.take(ops.asarray(positions, encoded.ids, ops.widest("int", encoded.ids)), encoded.ids)
        unknown = encoded.missing
        if (positions < 0).any():
            unknown = ids < 0 if unknown is None else unknown | (ids < 0)
        ids = ops.xp.where(ids < 0, 0, ids)
    unseen = levels[positions[: len(levels)] < 0].tolist()
    return Found(Codes(on_device(rows, ids, name), len(known.values)), unknown, unseen)
