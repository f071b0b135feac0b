"""The kernel of every pass that gives `CrossProducts`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import types

from anyols._array import Array, Backend, CrossProducts, Shift
from anyols._kernels import CentredGram, ClusterProducts, ColumnProducts, Counted, Counts, ProjectedGram, View
from anyols._kernels.numba.buffers import batch_first
from anyols._kernels.numba.compiler import helper, kernel, shared
from anyols._kernels.numba.instructions import LANES, Floats, Int, least, most
from anyols._kernels.numba.lanes import fma, frexp, lane_product, sqrt, total, where
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.memory import address_of, clear, corner, floats, integers, prefetch, tile_at
from anyols._kernels.numba.products import add_gram
from anyols._kernels.numba.sums import (
    BACK,
    INTO_SECOND,
    STAGE_ROWS,
    carry,
    ends_stage,
    room_for,
    size_of,
    sums_at,
)
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, read

CENTRED, SHIFTED, RESIDUALS, PROJECTED = range(4)
"""What is done to the rows: they are shifted to their own means or to a given point, or are mapped too."""
_LOG_2 = math.log(2)
_MOST_OUTCOMES = 128  # at a time, so that a tile stays in cache


def gram(ops: Backend, job: Any, view: View) -> Any:
    counted = isinstance(job, Counted)
    products, counts = _by_outcomes(ops, (job.inner if counted else job).shift, view)
    return (products, counts) if counted else products


def centred_gram(ops: Backend, job: CentredGram, view: View) -> tuple[Shift, CrossProducts, Counts]:
    _centre.link()
    reader = Reader(ops, view)
    shifts = reader.blank_parameters(reader.width)
    products, counts = _sum(reader, 1 + reader.p, CENTRED)
    shifts = np.asfortranarray(shifts[..., 1:])
    return Shift(shifts[..., : reader.p], shifts[..., reader.p :]), products, counts


def column_products(ops: Backend, job: ColumnProducts, view: View) -> tuple[Array, Array]:
    """They are the products of outcomes with a design, if the two change places. The rows are plain ones."""
    products, _ = _by_outcomes(
        ops, Shift(np.zeros(view.y.shape[-1]), job.shift), replace(view, X=view.y, y=view.X)
    )
    return products.yx[..., 1:], products.yy


def mapped_products(ops: Backend, job: Any, view: View) -> Any:
    reader, inner = Reader(ops, view), getattr(job, "inner", job)
    projected = isinstance(inner, ProjectedGram)
    products, counts = _sum(reader, reader.set_map(inner.map), PROJECTED if projected else RESIDUALS)
    result = products if projected else (products.yx @ inner.map.r_inverse, products.yy)
    return result if inner is job else (result, counts)


def cluster_products(ops: Backend, job: ClusterProducts, view: View) -> tuple[Array, Array]:
    return mapped_products(ops, ProjectedGram(job.map), view)[:2]


def as_cross_products(sums: np.ndarray, q: int, k: int) -> CrossProducts:
    xx, yx, yy = sums[: q * q], sums[q * q : (q + k) * q], sums[(q + k) * q :][:k]
    return CrossProducts(batch_first(xx, q, q), batch_first(yx, k, q), batch_first(yy, k))


def _by_outcomes(ops: Backend, shift: Shift, view: View) -> tuple[CrossProducts, Counts]:
    """Outcomes can be taken apart, since those of one problem miss the same rows."""

    def some(first: int) -> tuple[CrossProducts, Counts]:
        span = slice(first, first + _MOST_OUTCOMES)
        effects = tuple(effect._replace(y=effect.y[:, span]) for effect in view.effects)
        origin = view.origin and view.origin._replace(y=view.origin.y[span])
        y = view.y[..., span] if isinstance(view.y, np.ndarray) else view.y.narrowed_to(span)
        reader = Reader(ops, replace(view, y=y, origin=origin, effects=effects))
        reader.set_shift(Shift(shift.x, shift.y[..., span]))
        return _sum(reader, 1 + reader.p, SHIFTED)

    if view.y.shape[-1] <= _MOST_OUTCOMES:
        return some(0)
    products, counts = zip(*ops.blocks.at_once(some, range(0, view.y.shape[-1], _MOST_OUTCOMES)), strict=True)
    xx, yx, yy = zip(*products, strict=True)
    return CrossProducts(xx[0], np.concatenate(yx, axis=-2), np.concatenate(yy, axis=-1)), counts[0]


def _sum(reader: Reader, q: int, mode: int) -> tuple[CrossProducts, Counts]:
    k = reader.k
    sums = reader.sums(_cross_products, q, k, mode, scratch=room_for(1, q + k), results=(q + k) * q + k + 2)
    return as_cross_products(sums, q, k), Counts(sums[-2, ...].astype(np.int64), sums[-1, ...])


@kernel(Task, Int, Int, Int, Int, Int)
def _cross_products(task: Any, q: int, k: int, mode: int, scratch: int, results: int) -> None:
    """Each result is a vector over the problems: xx and yx row by row, yy, the count, the log weight."""
    Z, width, first = tile_at(task.tile, TILE_STEP), q + k, q if mode == RESIDUALS else 0
    G, out = sums_at(scratch, width, 0), tile_at(results, task.end_problem - task.first_problem)
    design = corner(Z, task.width - width, 0)
    for problem in range(task.first_problem, task.end_problem):
        parameters, nobs, log_weight = floats(task.parameters + problem * task.parameter_bytes), 0.0, 0.0
        clear(floats(scratch), size_of(width))
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, parameters)
            if mode == CENTRED and start == 0:
                _centre(task, rows, parameters)
            elif mode >= RESIDUALS:
                apply_map(task, rows, q, k, parameters, mode == PROJECTED)
            count, logs = (rows + 0.0, 0.0) if task.all_ones else _weigh(task, Z, rows)
            nobs, log_weight = nobs + count, log_weight + logs
            add_gram(G, design, rows, first, width, q, integers(task.lines), task.line_count)
            if ends_stage(task, start):
                carry(scratch, 1, width, INTO_SECOND)
        if task.end_row - task.first_row > STAGE_ROWS - TILE_ROWS:
            carry(scratch, 1, width, BACK)
        own = problem - task.first_problem
        # The processor cannot follow so many streams of results by itself.
        for i in range(width * q + k + 2 if own % 8 == 0 else 0):
            prefetch(address_of(out[i]) + 8 * own + 128)
        for i in range(first, width):
            for j in range(q):
                out[i * q + j][own] = G[most(i, j)][least(i, j)]
            if i >= q:
                out[width * q + i - q][own] = G[i][i]
        out[width * q + k][own], out[width * q + k + 1][own] = nobs, log_weight


@shared(types.void, Task, Int, Floats, on_demand=True)
def _centre(task: Any, rows: int, shift: Any) -> None:
    """Take the weighted means off a tile, and leave them in `shift`."""
    Z, weight = tile_at(task.tile, TILE_STEP), 0.0
    for r in range(0, rows, LANES):
        weight += Z[WEIGHTS, r]
    share = 1 / total(weight) if total(weight) else 0.0
    for c in range(1, task.width):
        sums = 0.0
        for r in range(0, rows, LANES):
            sums = fma(Z[c, r], Z[WEIGHTS, r] * share, sums)
        shift[c] = mean = total(sums)
        for r in range(0, rows, LANES):
            Z[c, r] -= Z[0, r] * mean


@helper
def _weigh(task: Any, Z: Any, rows: int) -> tuple[float, float]:
    """Multiply the rows by the roots of their weights. Give their count, and the sum of the weights' logs."""
    count, product, exponents = 0.0, 1.0, 0.0
    width, weighted, frequency = task.width, task.weighted, task.frequency
    for r in range(0, rows, LANES):
        weights = Z[WEIGHTS, r]
        count += weights if frequency else where(weights == 0, 0.0, 1.0)
        if weighted:
            root = sqrt(weights)
            for c in range(width):
                Z[c, r] *= root
            fraction, exponent = frexp(where(weights == 0, 1.0, root))  # no root is subnormal
            product, exponents = product * fraction, exponents + exponent
    if frequency or not weighted:
        return total(count), 0.0
    return total(count), 2 * (math.log(lane_product(product)) + _LOG_2 * total(exponents))
