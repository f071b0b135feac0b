"""The rows less their fixed effects, and what was learnt of the effects on the way."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

from anyols._absorb import levels, projection
from anyols._absorb.demeaning import Demeaning
from anyols._absorb.parameters import Parameters, count_parameters
from anyols._array import Array, Backend, compiled, flag, map_leaves, positive, pytree
from anyols._inputs import Codes
from anyols._kernels import Block, Pass
from anyols._linalg import OFFSET_FLOOR, ROUNDING_UNITS, Settings, rescale, split_norms
from anyols._rows import DemeanedRows, DenseRows
from anyols._status import Status
from anyols._vcov import outside_range


@pytree
class Within:
    rows: DemeanedRows
    present: tuple[Array, ...]
    components: tuple[tuple[Array, Array], ...]
    parameters: Parameters
    singletons: Array
    y_norm: Array
    error: Array
    status: Array

    @property
    def nested(self) -> Array:
        """How many parameters belong to effects that lie within the clusters."""
        return self.rows.ops.cast(self.parameters.total - self.parameters.not_nested, self.rows.dtype)


def demean(
    rows: DenseRows, effects: list[Codes], clusters: list[Codes], drop_singletons: bool, settings: Settings
) -> Within:
    integer = rows.ops.widest("int", rows.y)
    with rows.ops.widened():
        return _demean(
            rows, effects, clusters, drop_singletons=drop_singletons, settings=settings, integer=integer
        )


@compiled
def _demean(
    given: DenseRows,
    effects: list[Codes],
    clusters: list[Codes],
    *,
    drop_singletons: bool,
    settings: Settings,
    integer: Any,
) -> Within:
    """In the widest type there is, since weak links magnify rounding. Results are in that of `given`."""
    ops, xp = given.ops, given.ops.xp
    rows = given.changed(working_type=ops.widest("float", given.y))
    rows, weights, singletons, status = _rows_in_use(rows, effects, drop_singletons)
    shift, gram, counts = rows.centred_gram()
    moments, own_status = rescale(rows, shift, gram, counts.nobs)
    status, (x, y) = status | own_status, split_norms(moments)
    shift = map_leaves(lambda part: ops.cast(ops.cast(part, given.dtype), rows.dtype), moments.shift)

    links, weighted = levels.Links.of(ops, effects, weights), given.weights is not None
    present, components = [total > 0 for total in links.totals], links.components(ops)
    parameters = count_parameters(ops, effects, clusters, weights > 0, links, components, weighted)
    weights = weights if weighted else None  # frees the memory

    scale = positive(ops, xp.concat([x.shifted, y.shifted]))
    within, error = Demeaning(rows, effects, links, shift, scale).project(weights)
    error = xp.maximum(error, parameters.error)
    accuracy = projection.accuracy(ops, rows.dtype)
    status = status | flag(ops, (status == 0) & (error > accuracy), Status.NOT_CONVERGED)
    if (outside := outside_range(ops, effects)) is not None:
        status = status | outside | flag(ops, outside != 0, Status.NO_ROWS)

    # What is left of a column that the effects explain is the rounding of the column as it was given.
    rounding = projection.MARGIN * max(given.eps, accuracy * (len(effects) > 1))
    x_eps = ops.asarray([max(ROUNDING_UNITS * eps, OFFSET_FLOOR) for eps in settings.x_eps], x.raw)
    bounds = (
        xp.maximum(x.raw * x_eps, x.shifted * max(rounding, settings.printed)),
        xp.maximum(y.raw * (ROUNDING_UNITS * settings.y_eps), y.shifted * rounding),
    )

    def narrow(tree: Any) -> Any:
        return map_leaves(lambda a: ops.cast(a, given.dtype if a.dtype == rows.dtype else integer), tree)

    inner = rows.changed(working_type=given.dtype, weights=narrow(rows.weights))
    within = DemeanedRows(inner, *narrow((within.shift, within.effects, bounds)))
    pairs = tuple(components[pair] for pair in sorted(components))
    pairs, parameters, singletons, y_norm, error = narrow((pairs, parameters, singletons, y.centred, error))
    return Within(within, tuple(present), pairs, parameters, singletons, y_norm, error, status)


def _rows_in_use(
    rows: DenseRows, effects: list[Codes], drop_singletons: bool
) -> tuple[DenseRows, Array, Array, Array]:
    """The rows with weight zero where dropped; those weights, made safe; the singletons' count and status."""
    ops, xp = rows.ops, rows.ops.xp
    given = None if rows.all_weights_one else rows.map(lambda _, block: block.weights)
    given = given if given is not None and ops.may_hold(given != 1) else None
    rows, status = replace(rows, drop_missing=False), ops.full((), 0, rows.y, xp.int32)
    if given is None:
        weights = counts = ops.full((rows.length,), 1, rows.y, rows.dtype)
    else:  # a row with a bad weight stays as it is, for the solver to find
        weights = xp.where((given > 0) & (given < math.inf), given, 0.0)
        counts = weights if rows.frequency else ops.cast(weights > 0, rows.dtype)
    if drop_singletons:
        single = counts != ops.segments.drop_singletons([(e.ids, e.count) for e in effects], counts)
    else:
        single = counts < 0  # none
    if ops.may_hold(single):
        dropped = replace(rows, weights=ops.cast(single, rows.dtype))
        status = flag(ops, dropped.reduce(_BadRows()) > 0, Status.NOT_FINITE)
        given, weights = (xp.where(single, 0.0, w) for w in (weights if given is None else given, weights))
    singletons = ops.cast(xp.count_nonzero(single), ops.widest("int", weights))
    return replace(rows, weights=given), weights, singletons, status


@pytree
class _BadRows(Pass):
    def on_block(self, ops: Backend, block: Block) -> Array:
        bad = ops.xp.zeros_like(block.weights, dtype=ops.xp.bool)
        for values in (block.X, block.y):
            if not ops.xp.isdtype(values.dtype, ("integral", "bool")):
                bad = functools.reduce(operator.or_, ops.columns.row_flaws(values), bad)
        return ops.xp.count_nonzero(bad & (block.weights != 0))
