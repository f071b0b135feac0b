"""Chosen windows through the whole solver, at a cost that grows only with the log of their length.

The rows are cut into leaves, whose factors merge in a segment tree. A window is then some loose rows at
either end, and at most two nodes of each level.
"""

import math
from typing import NamedTuple

import numpy as np

from anyols._array import Array, Backend, compiled, map_leaves
from anyols._inference.estimates import Estimates
from anyols._inputs import Codes, look_up
from anyols._linalg import Factor, Settings, Solution, row_factors, stack, triangular
from anyols._models.driver import fit_rows
from anyols._rows import DenseRows, IndexedRows, Rows, at_positions
from anyols._vcov import Covariance, Scores, Vcov


class _Bounds(NamedTuple):
    """The window of row i is `order[first[i]:end[i]]`."""

    order: Array
    first: Array
    end: Array


@compiled
def fit_at(
    series: DenseRows,
    codes: Codes,
    positions: Array,
    *,
    window: int,
    settings: Settings,
    covariance: Covariance,
) -> Estimates:
    ops, bounds = series.ops, _bounds(series.ops, codes, window)
    q, k = 1 + series.X.shape[-1], series.y.shape[-1]
    levels = (window // (2 * q)).bit_length()
    covering = (4 + 2 * levels) * q  # the rows of a window's factor: four loose blocks, and two a level
    fixed = ops.flow.stop_gradient(series)
    tree = _tree(fixed, bounds, levels) if window > 2 * covering else None

    def compute(at: Array) -> Estimates:
        if tree is None:
            return fit_rows(_rows(series, bounds, at, window), settings, covariance, {})
        rows = _rows(series, bounds, at, window) if series.tracked or covariance.reads_rows else series
        nodes, offsets = tree
        factor = _cover(fixed, bounds, at, nodes, offsets)
        return fit_rows(rows, settings._replace(refine=False), covariance, {}, factor)

    length = window if tree is None or covariance.reads_rows else covering
    return at_positions(ops, compute, positions, length * (q + k))


@compiled
def vcov_of(
    series: DenseRows, codes: Codes, solution: Solution, *, window: int, covariance: Covariance
) -> Vcov:
    """For every window, from its own rows."""
    ops, xp, bounds = series.ops, series.ops.xp, _bounds(series.ops, codes, window)

    def compute(at: Array) -> Vcov:
        some = map_leaves(lambda part: xp.take(part, at, axis=0), solution)
        return covariance.estimate(_rows(series, bounds, at, window), Scores(some), {})

    values = 2 * window * math.prod(solution.beta.shape[1:])
    return at_positions(ops, compute, ops.arange(series.length, codes.ids), values)


def _bounds(ops: Backend, codes: Codes, window: int) -> _Bounds:
    xp, order = ops.xp, ops.segments.stable_order(codes.ids)
    end = ops.segments.stable_order(order) + 1
    start = ops.cast(xp.searchsorted(xp.take(codes.ids, order), codes.ids), end.dtype)
    return _Bounds(order, xp.maximum(start, end - window), end)


def _rows(series: DenseRows, bounds: _Bounds, at: Array, window: int) -> Rows:
    ops, xp = series.ops, series.ops.xp
    return _in_order(series, bounds, _span(ops, xp.take(bounds.first, at), xp.take(bounds.end, at), window))


def _in_order(series: DenseRows, bounds: _Bounds, places: Array) -> Rows:
    xp = series.ops.xp
    index = look_up(series.ops, bounds.order, xp.where(places < 0, 0, places))
    return IndexedRows(series, xp.where(places < 0, -1, index))


def _span(ops: Backend, first: Array, end: Array, length: int) -> Array:
    """The positions from `first` up to `end`, padded with -1."""
    places = first[:, None] + ops.arange(length, first)
    return ops.xp.where(places < end[:, None], places, -1)


def _factors(series: DenseRows, bounds: _Bounds, places: Array) -> Factor:
    """A tall factor of the rows at each vector of `places`."""
    return stack(row_factors(series.ops, _in_order(series, bounds, places).block(0, places.shape[-1])))


def _tree(series: DenseRows, bounds: _Bounds, levels: int) -> tuple[Factor, list[int]]:
    """The nodes of each level, end to end after one of no rows; and where each level starts."""
    ops, xp, leaf = series.ops, series.ops.xp, 2 * (1 + series.X.shape[-1])
    places = xp.reshape(ops.arange(series.length // leaf * leaf, bounds.order), (-1, leaf))
    layers = [triangular(_factors(series, bounds, places))]
    for _ in range(levels - 1):
        pairs = layers[-1].r.shape[0] // 2
        halves = map_leaves(lambda a, n=pairs: xp.reshape(a[: 2 * n, ...], (n, 2, *a.shape[1:])), layers[-1])
        layers.append(triangular(stack(halves)))
    layers.insert(0, map_leaves(lambda a: xp.zeros_like(a[:1, ...]), layers[0]))
    return ops.blocks.join(layers, axis=0), np.cumsum([layer.r.shape[0] for layer in layers[:-1]]).tolist()


def _cover(series: DenseRows, bounds: _Bounds, at: Array, nodes: Factor, offsets: list[int]) -> Factor:
    """The factor of each window: the walk up the tree, for all windows at once."""
    ops, xp, q = series.ops, series.ops.xp, 1 + series.X.shape[-1]
    first, end, leaf = xp.take(bounds.first, at), xp.take(bounds.end, at), 2 * q
    low, high = -(-first // leaf), end // leaf
    head = xp.minimum(low * leaf, end)
    ends = [_span(ops, first, head, leaf), _span(ops, xp.maximum(high * leaf, head), end, leaf)]
    loose = _factors(series, bounds, xp.reshape(xp.concat(ends, axis=1), (-1, 4, q)))  # in the shape of nodes
    chosen = []
    for offset in offsets:
        for node, edge in ((low, low), (high - 1, high)):
            chosen.append(xp.where((low < high) & (edge % 2 == 1), offset + node, 0))
        low, high = (low + 1) // 2, high // 2
    index = xp.stack(chosen, axis=1)
    inner = map_leaves(lambda a: look_up(ops, a, index), nodes)
    return stack(ops.blocks.join([loose, inner], axis=1))
