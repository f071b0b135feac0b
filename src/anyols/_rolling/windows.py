"""Chosen windows through the whole solver, at a cost that grows only with the log of their length.

Aligned runs of 2ʲ leaves of rows are each replaced by a few weighted points with the same total weight, means
and cross-products. A window is then some loose rows at either end and at most two such runs of each size.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from anyols._backends import Array, Backend, compiled, map_leaves
from anyols._covariance import Covariance, Errors
from anyols._inputs.labels import Codes
from anyols._masks import positive
from anyols._rows import ArrayRows, at_positions, take_last
from anyols._solver import Settings, Solution, solve
from anyols._solver.derivatives import with_derivatives
from anyols._solver.passes import Tally, as_count, row_tallies
from anyols._solver.solution import recounted


class _Bounds(NamedTuple):
    """The window of row i is `order[first[i]:end[i]]`."""

    order: Array
    first: Array
    end: Array


class _Points(NamedTuple):
    values: Array  # (..., points, p + k)
    weights: Array  # (..., points)
    tally: Array  # (..., points, 2): the rows, and the log weight, that each accounts for


@compiled
def solve_at(
    series: ArrayRows, codes: Codes, positions: Array, *, window: int, settings: Settings
) -> Solution:
    ops, xp = series.ops, series.ops.xp
    bounds, p = _bounds(ops, codes, window), series.X.shape[-1]
    width = p + series.y.shape[-1]
    leaf = 2 * (width + 1)
    levels = (window // leaf).bit_length()
    length = (2 + levels) * leaf
    if window <= 2 * length:
        return at_positions(
            ops, lambda at: solve(_rows(series, bounds, at, window), settings), positions, window * width
        )

    pool, offsets = _pool(ops.stop_gradient(series), bounds.order, leaf, levels)
    points = ArrayRows(pool.values[:, :p], pool.values[:, p:], pool.weights, series.dtype)
    # Rounding the points is rounding the data once more for each level.
    rounding = series.eps * math.sqrt(levels)
    settings = settings._replace(
        x_eps=tuple(max(eps, rounding) for eps in settings.x_eps), y_eps=max(settings.y_eps, rounding)
    )

    def compute(at: Array) -> Solution:
        index = _cover(ops, xp.take(bounds.first, at), xp.take(bounds.end, at), leaf, offsets)
        tally = xp.reshape(
            xp.take(pool.tally, xp.reshape(xp.where(index < 0, 0, index), (-1,)), axis=0), (*index.shape, 2)
        )
        counts, logs = xp.unstack(xp.sum(xp.where(index[..., None] < 0, 0.0, tally), axis=1), axis=-1)
        solution = solve(points.take(index), settings)
        solution = recounted(ops, solution, Tally(as_count(ops, counts, series.frequency), logs))
        return with_derivatives(_rows(series, bounds, at, window), solution) if series.tracked else solution

    return at_positions(ops, compute, positions, length * width)


@compiled
def errors_at(
    series: ArrayRows,
    codes: Codes,
    positions: Array,
    solution: Solution,
    *,
    window: int,
    covariance: Covariance,
) -> Errors:
    """Errors from each window's own rows. `solution` has one entry for each of `positions`."""
    ops, xp, bounds = series.ops, series.ops.xp, _bounds(series.ops, codes, window)

    def compute(places: Array) -> Errors:
        some = map_leaves(lambda part: xp.take(part, places, axis=0), solution)
        return covariance.estimate(_rows(series, bounds, xp.take(positions, places), window), some, {})

    solution = map_leaves(
        lambda part: xp.reshape(xp.reshape(part, (-1,)), part.shape), solution
    )  # contiguous, for take
    values = 2 * window * math.prod(solution.beta.shape[1:])
    return at_positions(ops, compute, ops.arange(positions.shape[0], positions), values)


def _bounds(ops: Backend, codes: Codes, window: int) -> _Bounds:
    xp, order = ops.xp, ops.stable_order(codes.ids)
    end = ops.stable_order(order) + 1
    start = ops.cast(xp.searchsorted(xp.take(codes.ids, order), codes.ids), end.dtype)
    return _Bounds(order, xp.maximum(start, end - window), end)


def _rows(series: ArrayRows, bounds: _Bounds, at: Array, window: int) -> ArrayRows:
    ops, xp = series.ops, series.ops.xp
    places = _span(ops, xp.take(bounds.first, at), xp.take(bounds.end, at), window)
    index = xp.reshape(
        xp.take(bounds.order, xp.reshape(xp.where(places < 0, 0, places), (-1,))), places.shape
    )
    return series.take(xp.where(places < 0, -1, index))


def _span(ops: Backend, first: Array, end: Array, length: int) -> Array:
    """The positions from `first` up to `end`, padded with -1."""
    places = first[:, None] + ops.arange(length, first)
    return ops.xp.where(places < end[:, None], places, -1)


def _cover(ops: Backend, first: Array, end: Array, leaf: int, offsets: list[int]) -> Array:
    """The points that stand for each window: the walk up a segment tree, for all windows at once."""
    xp, points = ops.xp, leaf // 2
    low, high = -(-first // leaf), end // leaf
    head = xp.minimum(low * leaf, end)
    parts = [_span(ops, first, head, leaf), _span(ops, xp.maximum(high * leaf, head), end, leaf)]
    for offset in offsets:
        for node, edge in ((low, low), (high - 1, high)):
            start = offset + node * points
            parts.append(
                _span(ops, start, xp.where((low < high) & (edge % 2 == 1), start + points, start), points)
            )
        low, high = (low + 1) // 2, high // 2
    return xp.concat(parts, axis=1)


def _pool(series: ArrayRows, order: Array, leaf: int, levels: int) -> tuple[_Points, list[int]]:
    """The rows in order and then the points of each level, end to end, and where each level starts."""
    ops, xp = series.ops, series.ops.xp
    block = dataclasses.replace(series, index=order).block(0, series.length)
    weights: Array = block.weights
    values = xp.concat([ops.cast(part, series.dtype) for part in (block.X, block.y)], axis=1)
    tally = row_tallies(ops, block)
    layers = [_Points(xp.where(weights[:, None] == 0, 0.0, values), weights, xp.stack(tally, axis=1))]
    for _ in range(levels):
        runs = layers[-1].weights.shape[0] // leaf
        nodes = map_leaves(
            lambda a, runs=runs: xp.reshape(a[: runs * leaf, ...], (runs, leaf, *a.shape[1:])), layers[-1]
        )
        layers.append(
            map_leaves(
                lambda a, runs=runs: xp.reshape(a, (runs * leaf // 2, *a.shape[2:])), _compress(ops, nodes)
            )
        )
    offsets = np.cumsum([layer.weights.shape[0] for layer in layers[:-1]]).tolist()
    return ops.join(layers, axis=0), offsets


def _compress(ops: Backend, nodes: _Points) -> _Points:
    """Half as many points, one more than the columns: a simplex about the mean, shaped by the triangle."""
    xp, (values, weights, tally) = ops.xp, nodes
    count = values.shape[-1] + 1
    total = xp.sum(weights, axis=1, keepdims=True)
    share = weights / positive(ops, total)
    # Measuring from one of the points keeps a constant column exactly constant.
    origin = take_last(ops, values.mT, xp.argmax(weights, axis=1)[:, None, None]).mT
    offsets = values - origin
    mean = share[:, None, :] @ offsets
    triangle = xp.linalg.qr((offsets - mean) * xp.sqrt(share)[..., None])[1]
    simplex = ops.asarray(
        math.sqrt(count) * np.linalg.qr(np.ones((count, 1)), "complete")[0][:, 1:].copy(), values
    )
    whole = xp.sum(tally, axis=1, keepdims=True)
    return _Points(
        origin + (mean + simplex @ triangle),
        xp.broadcast_to(total / count, (total.shape[0], count)),
        xp.concat([whole, xp.zeros_like(tally[:, 1:count, :])], axis=1),
    )
