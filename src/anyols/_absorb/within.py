"""The rows less their fixed effects, and what was learnt of the effects on the way."""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

from anyols._absorb import levels, projection
from anyols._absorb.demeaning import Demeaning
from anyols._absorb.parameters import Parameters, count_parameters
from anyols._backends import Array, Backend, compiled, map_leaves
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
        if not ops.xp.isdtype(values.dtype, ("integral", "bool")):
            bad = functools.reduce(operator.or_, ops.row_flaws(values), bad)
    return ops.xp.count_nonzero(bad & (block.weights != 0))
