"""A few thousand rows that show what a plot of all of them would: a random sample, and the extremes."""

import math
from typing import Any, NamedTuple

import numpy as np

from anyols._backends import Array, Backend, Frame, compiled, map_leaves
from anyols._covariance.scores import frame_of, score_values, slack, standardise
from anyols._results.estimates import Estimates
from anyols._results.influence import pearson, standard_influence
from anyols._rows import ArrayRows, Block, take_last

SAMPLE = 3000
EXTREMES = 100
_BUCKET = 32


class Points(NamedTuple):
    fitted: Array
    residual: Array
    standardised: Array
    leverage: Array
    cooks_distance: Array
    row: Array


def thinned(fit: Estimates, rows: ArrayRows) -> tuple[Points, Points | None]:
    """The sample and the extremes of one fit, on the host. The sample is every row if there are few."""
    ops, n = fit.ops, rows.length
    everything = n <= 2 * SAMPLE
    # Where most rows are not in use, more must be drawn to find as many that are.
    wanted = n if everything else min(n, 100 * SAMPLE, SAMPLE * n // min(n, int(fit.solution.nobs[0])))
    chosen = (
        np.arange(n) if everything else np.sort(np.random.default_rng(0).choice(n, wanted, replace=False))
    )
    index = ops.asarray(chosen, rows.X, ops.widest("int", rows.X))
    sample = _in_use(ops, _sample(rows.take(index), fit)._replace(row=index))
    if everything:
        return sample, None
    extremes = _in_use(ops, _extremes(rows, fit))
    _, first = np.unique(extremes.row, return_index=True)
    return sample, map_leaves(lambda values: values[first], extremes)


def _in_use(ops: Backend, points: Points) -> Points:
    points = map_leaves(lambda values: ops.to_host(values).ravel(), points)
    used = ~np.isnan(points.leverage)
    return map_leaves(lambda values: values[used], points)


@compiled
def _sample(rows: ArrayRows, fit: Estimates) -> Points:
    return rows.map(_points, fit, frame_of(fit.ops, fit.solution), slack(fit.ops, fit.solution))


@compiled
def _extremes(rows: ArrayRows, fit: Estimates) -> Points:
    ops = rows.ops

    def step(ops: Backend, block: Block, *arguments: Any) -> Points:
        return _outermost(ops, _points(ops, block, *arguments))

    def merge(a: Points, b: Points) -> Points:
        both = ops.join([a, b])
        scores = ops.xp.stack([score[i, :] for i, score in enumerate(_scores(ops, both))])
        best = ops.xp.argsort(-scores, axis=-1, stable=False)[:, :EXTREMES]
        return map_leaves(lambda values: take_last(ops, values, best), both)

    frame, near = frame_of(ops, fit.solution), slack(ops, fit.solution)
    return rows.sweep(step, fit, frame, near, merge=merge, outputs=score_values(fit.solution) // 2)


def _points(ops: Backend, block: Block, fit: Estimates, frame: Frame, near: Array) -> Points:
    rows = standardise(ops, block, frame)
    leverage, standard, cooks = (values[0, :] for values in standard_influence(ops, block, rows, fit, near))
    fitted = ops.cast(block.y[:, 0], leverage.dtype) - rows.residuals[0, :] * frame.unit
    position = ops.cast(ops.arange(fitted.shape[0], fitted), ops.widest("int", fitted)) + block.start
    return Points(
        fitted, pearson(ops, block, rows.residuals)[0, :] * frame.unit, standard, leverage, cooks, position
    )


def _scores(ops: Backend, points: Points) -> list[Array]:
    """The senses in which a row can be extreme."""
    fitted, _, standardised, leverage, cooks_distance, _ = points
    fitted = fitted + 0 * leverage  # NaN for rows that are not in use
    senses = (standardised, -standardised, fitted, -fitted, leverage, cooks_distance)
    return [ops.xp.where(ops.xp.isnan(values), -math.inf, values) for values in senses]


def _outermost(ops: Backend, points: Points) -> Points:
    """The top rows in each sense, `(senses, EXTREMES)`. They lie in the buckets with the largest maxima."""
    xp, n = ops.xp, points.row.shape[0]
    buckets = max(EXTREMES, -(-n // _BUCKET))
    spare = ops.full((buckets * _BUCKET - n,), -math.inf, points.fitted)
    scores = xp.reshape(
        xp.concat([part for values in _scores(ops, points) for part in (values, spare)]),
        (-1, _BUCKET, buckets),
    )
    top = xp.argsort(-xp.max(scores, axis=1), axis=-1, stable=False)[:, :EXTREMES]
    places = xp.reshape(top[:, None, :] + buckets * ops.arange(_BUCKET, top)[:, None], (scores.shape[0], -1))
    candidates = take_last(ops, xp.reshape(scores, (scores.shape[0], -1)), places)
    places = take_last(ops, places, xp.argsort(-candidates, axis=-1, stable=False)[:, :EXTREMES])
    flat = xp.reshape(xp.where(places < n, places, 0), (-1,))
    return map_leaves(lambda values: xp.reshape(xp.take(values, flat), places.shape), points)
