"""The rows less their fixed effects, and what was learnt of the effects on the way."""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

from anyols._absorb import dense, levels, projection
from anyols._absorb.parameters import Parameters, count_parameters
from anyols._backends import Array, Backend, compiled, map_leaves
from anyols._backends.trees import add
from anyols._covariance.cluster import outside_range
from anyols._inputs.labels import Codes
from anyols._masks import flag, positive
from anyols._rows import ArrayRows, Block
from anyols._rows.within import WithinRows
from anyols._solver import Settings, conditioning, passes
from anyols._solver.settings import OFFSET_FLOOR, ROUNDING_UNITS
from anyols._status import Status


class Within(NamedTuple):
    rows: WithinRows
    present: list[Array]
    components: tuple[tuple[Array, Array], ...]
    parameters: Parameters
    singletons: Array
    y_norm: Array
    error: Array
    status: Array = None


@compiled
def project(
    given: ArrayRows,
    effects: list[Codes],
    clusters: list[Codes],
    *,
    drop_singletons: bool,
    settings: Settings,
    integer: Any,
) -> Within:
    """In the widest type there is, since weak links magnify rounding. Results are in that of `given`."""
    ops, xp = given.ops, given.ops.xp
    rows = dataclasses.replace(given, dtype=ops.widest("float", given.y))
    rows, weights, singletons, status = _rows_in_use(rows, effects, drop_singletons)
    shift = conditioning.guess_shift(rows)
    gram, tally = rows.sweep(passes.shifted_gram, shift, fusable=True)
    moments, own_status = conditioning.condition(rows, shift, gram, tally.nobs)
    status, (x, y) = status | own_status, conditioning.measure(ops, moments)
    shift = passes.Shift(*(ops.cast(ops.cast(part, given.dtype), rows.dtype) for part in moments.shift))

    links, weighted = levels.Links.of(ops, effects, weights), given.weights is not None
    present, components = [total > 0 for total in links.totals], links.components(ops)
    parameters = count_parameters(ops, effects, clusters, weights > 0, links, components, weighted)
    small = weighted and rows.dtype != xp.float32 and dense.is_small(effects, rows.length)
    weights = weights if small else None

    unit = positive(ops, xp.concat([x.shifted, y.shifted]))
    within, error = _less_effects(rows, effects, links, shift, unit, weights)
    error = xp.maximum(error, parameters.error)
    accuracy = projection.accuracy(ops, rows.dtype)
    status = status | flag(ops, (status == 0) & (error > accuracy), Status.NOT_CONVERGED)
    if (outside := outside_range(ops, effects)) is not None:
        status = status | outside | flag(ops, outside != 0, Status.NO_ROWS)

    # What is left of a column that the effects explain is the rounding of the column as it was given.
    rounding = projection.MARGIN * max(given.eps, accuracy * (len(effects) > 1))
    x_eps = ops.asarray([max(ROUNDING_UNITS * eps, OFFSET_FLOOR) for eps in settings.x_eps], x.raw)
    blur = (
        xp.maximum(x.raw * x_eps, x.shifted * max(rounding, settings.printed)),
        xp.maximum(y.raw * (ROUNDING_UNITS * settings.y_eps), y.shifted * rounding),
    )

    def narrow(tree: Any) -> Any:
        return map_leaves(lambda a: ops.cast(a, given.dtype if a.dtype == rows.dtype else integer), tree)

    narrowed = {name: narrow(getattr(within, name)) for name in ("weights", "shift", "effects")}
    within = dataclasses.replace(within, dtype=given.dtype, blur=narrow(blur), **narrowed)
    pairs = tuple(components[pair] for pair in sorted(components))
    return Within(within, present, *narrow((pairs, parameters, singletons, y.centred, error)))._replace(
        status=status
    )


def _less_effects(
    rows: ArrayRows,
    effects: list[Codes],
    links: levels.Links,
    shift: passes.Shift,
    unit: Array,
    weights: Array | None,
) -> tuple[WithinRows, Array]:
    """The projected rows, and the largest error left in a column, as a share of its `unit`.

    `weights` are given if the problem is small enough for `dense`.
    """
    ops, xp, p = rows.ops, rows.ops.xp, rows.X.shape[-1]

    def as_tables(values: list[Array]) -> Any:
        return tuple((v[:, :p] * unit[:p], v[:, p:] * unit[p:]) for v in values)

    def solved(source: ArrayRows, origin: passes.Shift) -> tuple[Any, Array, Array]:
        sums = [source.sum_by(e.ids, e.count, _weighted_columns, origin).mT / unit for e in effects]
        values, error = projection.solve_effects(ops, links, sums)
        moved = xp.sqrt(xp.abs(sum(map(ops.column_dot, values, sums))))
        del sums
        return as_tables(values), error, moved

    def less(tables: Any) -> WithinRows:
        own = tuple((effect.ids, *table) for effect, table in zip(effects, tables, strict=True))
        return WithinRows(
            rows.X, rows.y, rows.weights, rows.dtype, False, rows.frequency, None, tuple(shift), own
        )

    def again(_: Any, state: tuple[Any, Array]) -> tuple[Any, Array]:
        more, error, moved = solved(less(state[0]), conditioning.origin(ops, shift))
        return add(state[0], more), xp.maximum(error, moved / projection.MARGIN)

    def iterated() -> tuple[Any, Array]:
        state = solved(rows, shift)[:2]
        return ops.repeat(3, again, state) if rows.dtype == xp.float32 else state

    def factored() -> tuple[Any, Array]:
        columns = rows.map(_shifted_columns, shift) / unit[:, None]
        return as_tables(dense.solve_effects(ops, effects, links, weights, columns)), xp.zeros_like(unit)

    if weights is None:
        tables, error = iterated()
    else:
        uneven = dense.are_uneven(ops, weights)
        blank = as_tables([ops.full((e.count, unit.shape[0]), 0, unit) for e in effects]), xp.zeros_like(unit)
        tables, error = ops.when(uneven, factored, ops.when(~uneven, iterated, blank))
    return less(tables), xp.max(xp.where(xp.isnan(error), 0.0, error), keepdims=True)


def _rows_in_use(
    rows: ArrayRows, effects: list[Codes], drop_singletons: bool
) -> tuple[ArrayRows, Array, Array, Array]:
    """The rows with weight zero where dropped; those weights, made safe; the singletons' count and status."""
    ops, xp, given = rows.ops, rows.ops.xp, rows.own_weights()
    rows, status = dataclasses.replace(rows, drop_missing=False), ops.full((), 0, rows.y, xp.int32)
    if given is None:
        weights = counts = ops.full((rows.length,), 1, rows.y, rows.dtype)
    else:  # a row with a bad weight stays as it is, for the solver to find
        weights = xp.where((given > 0) & (given < math.inf), given, 0.0)
        counts = weights if rows.frequency else ops.cast(weights > 0, rows.dtype)
    single = (
        counts != ops.peel([(e.ids, e.count) for e in effects], counts) if drop_singletons else counts < 0
    )
    if ops.may_hold(single):
        dropped = dataclasses.replace(rows, weights=ops.cast(single, rows.dtype))
        status = flag(ops, dropped.sweep(_count_bad_values) > 0, Status.NOT_FINITE)
        given, weights = (xp.where(single, 0.0, w) for w in (weights if given is None else given, weights))
    singletons = ops.cast(xp.count_nonzero(single), ops.widest("int", weights))
    return dataclasses.replace(rows, weights=given), weights, singletons, status


def _count_bad_values(ops: Backend, block: Block) -> Array:
    bad = ops.xp.zeros_like(block.weights, dtype=ops.xp.bool)
    for values in (block.X, block.y):
        if ops.xp.isdtype(values.dtype, "real floating"):
            bad = functools.reduce(operator.or_, ops.row_flaws(values), bad)
    return ops.xp.count_nonzero(bad & (block.weights != 0))


def _shifted_columns(ops: Backend, block: Block, shift: passes.Shift) -> Array:
    return ops.xp.concat(
        [ops.centre(block.X, shift.x, block.weights), ops.centre(block.y, shift.y, block.weights)]
    )


def _weighted_columns(ops: Backend, block: Block, shift: passes.Shift) -> Array:
    columns = _shifted_columns(ops, block, shift)
    if block.weights is not None:
        columns *= block.weights
    return columns
