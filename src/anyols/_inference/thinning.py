"""A few thousand rows that show what a plot of all of them would: a random sample, and the extremes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anyols._array import Array, Backend, compiled, map_leaves, pytree, take_last
from anyols._inference.estimates import Estimates
from anyols._inference.influence import pearson, standard_influence
from anyols._inputs import look_up
from anyols._kernels import Block, LinearMap, Pass
from anyols._rows import IndexedRows, Rows
from anyols._vcov import Scores

SAMPLE = 3000  # more points only cover each other
EXTREMES = 100  # in each sense: enough to show the shape of a tail
_BUCKET = 32  # rows, so that this many times fewer values are sorted


class PlotPoints(NamedTuple):
    fitted: Array
    residual: Array
    standardised: Array
    leverage: Array
    cooks_distance: Array
    row: Array


def thinned(fit: Estimates, rows: Rows) -> tuple[PlotPoints, PlotPoints | None]:
    """The sample and the extremes of one fit, on the host. The sample is every row if there are few."""
    rows = rows.gathered("plot.diagnostics")
    ops, n = fit.ops, rows.length
    everything = n <= 2 * SAMPLE
    # Where most rows are not in use, more must be drawn to find as many that are: up to 100 times more.
    wanted = n if everything else min(n, 100 * SAMPLE, SAMPLE * n // min(n, int(fit.solution.nobs[0])))
    random = np.random.default_rng(0)
    chosen = np.arange(n) if everything else np.sort(random.choice(n, wanted, replace=False))
    index = ops.asarray(chosen, rows.stored.X, ops.widest("int", rows.stored.X))
    sample = _in_use(ops, _sample(IndexedRows(rows, index), fit)._replace(row=index))
    if everything:
        return sample, None
    extremes = _in_use(ops, _extremes(rows, fit))
    _, first = np.unique(extremes.row, return_index=True)
    return sample, map_leaves(lambda values: values[first], extremes)


def _in_use(ops: Backend, points: PlotPoints) -> PlotPoints:
    used = ~np.isnan(ops.to_host(points.leverage))
    return map_leaves(lambda values: ops.to_host(values)[used], points)


@compiled
def _sample(rows: Rows, fit: Estimates) -> PlotPoints:
    scores = Scores(fit.solution)
    return rows.map(_points, fit, scores.linear_map(), scores.leverage_tolerance())


@compiled
def _extremes(rows: Rows, fit: Estimates) -> PlotPoints:
    scores = Scores(fit.solution)
    return rows.reduce(_Extremes(fit, scores.linear_map(), scores.leverage_tolerance()))


@pytree
class _Extremes(Pass):
    fit: Estimates
    map: LinearMap
    tolerance: Array

    def on_block(self, ops: Backend, block: Block) -> PlotPoints:
        return _outermost(ops, _points(ops, block, self.fit, self.map, self.tolerance))

    def merger(self, ops: Backend) -> Callable[[PlotPoints, PlotPoints], PlotPoints]:
        def merge(a: PlotPoints, b: PlotPoints) -> PlotPoints:
            both = ops.blocks.join([a, b])
            scores = ops.xp.stack([score[i, :] for i, score in enumerate(_scores(ops, both))])
            best = ops.xp.argsort(-scores, axis=-1, stable=False)[:, :EXTREMES]
            return map_leaves(lambda values: take_last(ops, values, best), both)

        return merge


def _points(ops: Backend, block: Block, fit: Estimates, mapping: LinearMap, tolerance: Array) -> PlotPoints:
    design, residuals = mapping.apply(ops, block)
    h, standard, cooks = (a[0, :] for a in standard_influence(ops, block, design, residuals, fit, tolerance))
    fitted = ops.cast(block.y[:, 0], h.dtype) - residuals[0, :] * mapping.scale
    position = ops.cast(ops.arange(fitted.shape[0], fitted), ops.widest("int", fitted)) + block.start
    residual = pearson(ops, block, residuals)[0, :] * mapping.scale
    return PlotPoints(fitted, residual, standard, h, cooks, position)


def _scores(ops: Backend, points: PlotPoints) -> list[Array]:
    """The senses in which a row can be extreme."""
    fitted = points.fitted + 0 * points.leverage  # NaN for rows that are not in use
    standard = points.standardised
    senses = standard, -standard, fitted, -fitted, points.leverage, points.cooks_distance
    return [ops.xp.where(ops.xp.isnan(values), -math.inf, values) for values in senses]


def _outermost(ops: Backend, points: PlotPoints) -> PlotPoints:
    """The top rows in each sense, `(senses, EXTREMES)`. They lie in the buckets with the largest maxima."""
    xp, n = ops.xp, points.row.shape[0]
    buckets = max(EXTREMES, -(-n // _BUCKET))
    spare = ops.full((buckets * _BUCKET - n,), -math.inf, points.fitted)
    padded = xp.concat([part for values in _scores(ops, points) for part in (values, spare)])
    scores = xp.reshape(padded, (-1, _BUCKET, buckets))
    top = xp.argsort(-xp.max(scores, axis=1), axis=-1, stable=False)[:, :EXTREMES]
    places = xp.reshape(top[:, None, :] + buckets * ops.arange(_BUCKET, top)[:, None], (scores.shape[0], -1))
    candidates = take_last(ops, xp.reshape(scores, (scores.shape[0], -1)), places)
    places = take_last(ops, places, xp.argsort(-candidates, axis=-1, stable=False)[:, :EXTREMES])
    places = xp.where(places < n, places, 0)
    return map_leaves(lambda values: look_up(ops, values, places), points)
