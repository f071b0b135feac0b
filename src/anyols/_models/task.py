"""The arguments of a fit in memory, checked and turned into rows and numbered labels."""

from typing import Any, NamedTuple

from anyols._absorb import check_absorbable
from anyols._array import Array, Backend
from anyols._inputs import (
    Codes,
    Data,
    Levels,
    Model,
    Options,
    coefficient_names,
    column_labels,
    encode,
    label_sets,
    narrowed,
    needs_sending,
    on_device,
    read_problem,
    send,
    series_name,
    without_unlabelled,
)
from anyols._linalg import METHODS, Settings
from anyols._rows import DenseRows
from anyols._vcov import Covariance, Labels


class Task(NamedTuple):
    """All that the driver needs, on the device."""

    rows: DenseRows
    settings: Settings
    covariance: Covariance
    labels: Labels
    groups: Codes | None
    model: Model
    ungrouped: Array | None
    """Rows without a label for `by`. They are absent, and stand in the first group."""
    effects: list[Codes]


def prepare(
    data: Data,
    covariance: Covariance,
    options: Options,
    target: Backend | None = None,
    drop_singletons: bool = True,
) -> Task:
    X, y, weights, by, absorb = data
    sets = {} if absorb is None else label_sets(absorb, "absorb")
    rows, layout = read_problem(X, y, weights, options, covariance.columns() | {"by": by} | sets)
    if target is not None and needs_sending(rows, target):
        rows = send(rows, slice(None), target, options.precision)()
        layout = narrowed(layout, rows)
    columns = layout.labels or series_name(X)
    names = coefficient_names(options.names, columns, layout.p, options.intercept or bool(sets))
    model = layout.model(names, options.missing, rows.X.shape[-2])
    if sets:
        if by is not None:
            raise ValueError("absorb is not supported with by. Fit each group on its own.")
        check_absorbable(rows, covariance)
        model = model._replace(
            names=names[1:], effect_names=_effect_names(absorb, sets), drop_singletons=drop_singletons
        )
    if by is not None or sets:
        rows = rows.gathered("absorb" if sets else "by")
    rows, labels = covariance.bind(rows)
    groups = ungrouped = None
    if by is not None:
        rows, groups, levels, unlabelled = _numbered(rows, by, "by")
        ungrouped = None if unlabelled is None else on_device(rows, unlabelled, "by") == 1
        model = model._replace(rows=0, groups=levels)
    effects = []
    for name, ids in sets.items():
        rows, codes, levels, _ = _numbered(rows, ids, name)
        effects.append(codes)
        model = model._replace(effects=(*model.effects, levels))
    settings = Settings(options.intercept and not sets, METHODS[options.method], layout.x_eps, layout.y_eps)
    return Task(rows, settings, covariance, labels, groups, model, ungrouped, effects)


def _numbered(rows: DenseRows, labels: Any, name: str) -> tuple[DenseRows, Codes, Levels, Array | None]:
    """The rows that have a label, the `Codes` and `Levels` of the labels, and which rows lack one."""
    encoded = encode(labels, name, rows.length)
    rows, levels = without_unlabelled(rows, encoded.missing, name), Levels.of(encoded)
    if len(levels.values) == 0:
        raise ValueError(f"{name} has no labels: every one is missing. Pass a label for each row.")
    return rows, Codes(on_device(rows, encoded.ids, name), encoded.count), levels, encoded.missing


def _effect_names(absorb: Any, sets: dict[str, Any]) -> tuple[str, ...]:
    keys = absorb if isinstance(absorb, dict) else column_labels(absorb)
    return tuple(map(str, keys or [(series_name(labels) or [name])[0] for name, labels in sets.items()]))
