"""The fixed effects of a fit, and what they add to a prediction."""

import itertools
from dataclasses import replace

from anyols._absorb import References
from anyols._array import Array, Backend, compiled
from anyols._inference.estimates import Estimates
from anyols._inference.span import MARGIN
from anyols._inputs import Codes
from anyols._kernels import Block
from anyols._rows import Rows


@compiled
def normalised(fit: Estimates) -> tuple[Array, ...]:
    """The effects as R's dummies would give them, with the intercept in the first.

    Each later one is zero at its first level in every connected component that it forms with an earlier one.
    """
    ops, xp, absorbed = fit.ops, fit.ops.xp, fit.absorbed
    intercept = absorbed.y_origin - ops.linalg.dot(absorbed.x_origin, fit.solution.beta)
    first, *later = absorbed.effects
    effects = first + intercept[:, None], *later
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
    parts = [rebased(i, slice(i, i + 1) if count > 1 else slice(None)) for i in range(count)]
    return ops.blocks.join(parts, axis=0)


def _summed(ops: Backend, tables: tuple[Array, ...], labels: list[Codes]) -> Array:
    return sum(ops.xp.take(table, codes.ids, axis=1) for table, codes in zip(tables, labels, strict=True))


@compiled
def sum_of_effects(fit: Estimates, labels: list[Codes]) -> tuple[Array, Array]:
    """Of each row, `(k, n)`; and where the fit leaves it open, so that it is NaN."""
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
    if (absorbed := fit.absorbed) is None:
        return fit
    solution = replace(fit.solution, x_shift=absorbed.x_origin, y_shift=absorbed.y_origin, absorbed=None)
    return Estimates(solution, fit.vcov)


def breaks_relation(fit: Estimates, rows: Rows, labels: list[Codes]) -> Array:
    """Which rows change a regressor that the effects and the other regressors explained in the fit."""
    ops = fit.ops
    absorbed, rows = ops.flow.stop_gradient((fit.absorbed, rows))

    def combined(ops: Backend, block: Block) -> Array:
        x = ops.columns.centre(block.X[..., None, :, :], absorbed.x_origin)
        return (absorbed.relation[:, None, :] @ x)[..., 0, :]

    return ops.xp.abs(rows.map(combined) - _summed(ops, absorbed.relation_effects, labels)) > MARGIN
