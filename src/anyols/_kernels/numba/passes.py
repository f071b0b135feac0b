"""The Numba kernel of each kind of pass, on NumPy arrays."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array, Backend, CrossProducts, Shift, map_leaves, merge_pairwise, spans
from anyols._kernels.bartlett import BartlettSum
from anyols._kernels.base import Counted, Pass
from anyols._kernels.block import Block, Counts, View
from anyols._kernels.fitted import Fitted
from anyols._kernels.gram import CentredGram, ColumnProducts, ColumnSums, Gram
from anyols._kernels.leverage import AdjustedScoreGram, AdjustedSums
from anyols._kernels.numba import cross_products as crossing
from anyols._kernels.numba.gradient import split_gradient
from anyols._kernels.numba.instructions import LANES
from anyols._kernels.numba.label_sums import label_sums
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.residuals import fitted, fitted_by_row
from anyols._kernels.numba.scores import score_gram
from anyols._kernels.numba.serial import bartlett_sum
from anyols._kernels.numba.tasks import Part, Reader, address, aligned, batch_first, rows_of_task
from anyols._kernels.numba.windows import window_gram, window_score_gram
from anyols._kernels.projected import (
    ClusterProducts,
    LinearMap,
    ProjectedGram,
    ResidualProducts,
    ScoreGram,
    ScoreSums,
)
from anyols._kernels.splitting import SplitGradient, SplitSums
from anyols._kernels.windows import WindowGram, WindowScoreGram, WindowSums

_LABEL_ROWS = 2**17  # a label's rows in one task are added in sequence
_MOST_OUTCOMES = 128
_CACHED_VALUES = 2**15  # running sums that stay in a core's own cache


def run(ops: Backend, job: Pass, block: Block) -> Any:
    """The result of a pass whose kind is in `PASSES`. It is summed in float64, whatever the working type."""
    result = PASSES[job.kind](ops, job, View.of(block))
    if block.dtype == np.float64:
        return result
    return map_leaves(lambda a: a.astype(block.dtype) if a.dtype == np.float64 else a, result)


def _shift(shift: Shift) -> list[tuple[Array, int]]:
    return [(np.zeros(1), 1), (shift.x, 1), (shift.y, 1)]


def _set_map(reader: Reader, mapping: LinearMap, *more: tuple[Array, int]) -> int:
    """Give the kernels a map to apply, and return the number of its coefficients."""
    apply_map.link()
    reader.set_parameters(
        *_shift(mapping.shift), (mapping.scale, 1), (mapping.beta, 2), (mapping.r_inverse, 2), *more
    )
    return mapping.beta.shape[-1]


def _gram(ops: Backend, job: Any, view: View) -> Any:
    gram, counts = _by_outcomes(ops, job.inner.shift if isinstance(job, Counted) else job.shift, view)
    return (gram, counts) if isinstance(job, Counted) else gram


def _column_products(ops: Backend, job: ColumnProducts, view: View) -> tuple[Array, Array]:
    """They are the products of outcomes with a design, if the two change places."""
    shift = Shift(np.zeros(view.y.shape[-1]), job.shift)
    gram, _ = _by_outcomes(ops, shift, replace(view, X=view.y, y=view.X))
    return gram.yx[..., 1:], gram.yy


def _by_outcomes(ops: Any, shift: Shift, view: View) -> tuple[CrossProducts, Counts]:
    """`Gram` and the counts, for as many outcomes at a time as leave a tile in cache."""
    q, k = 1 + view.X.shape[-1], view.y.shape[-1]

    def some(span: slice) -> tuple[CrossProducts, Counts]:
        effects = tuple(effect._replace(y=effect.y[:, span]) for effect in view.effects)
        origin = view.origin and view.origin._replace(y=view.origin.y[span])
        y = view.y[..., span] if isinstance(view.y, np.ndarray) else view.y.narrowed_to(span)
        reader = Reader(ops, replace(view, y=y, origin=origin, effects=effects))
        reader.set_parameters(*_shift(Shift(shift.x, shift.y[..., span])))
        sums = _cross_sums(reader, q, y.shape[-1], crossing.SHIFTED)
        return _as_cross_products(sums, q, y.shape[-1]), _as_counts(sums)

    if k <= _MOST_OUTCOMES:
        return some(slice(k))
    spans = [slice(first, first + _MOST_OUTCOMES) for first in range(0, k, _MOST_OUTCOMES)]
    grams, counts = zip(*ops.blocks.in_place(some, spans), strict=True)
    xx, yx, yy = zip(*grams, strict=True)
    return CrossProducts(xx[0], np.concatenate(yx, axis=-2), np.concatenate(yy, axis=-1)), counts[0]


def _mapped_products(ops: Backend, job: Any, view: View) -> Any:
    reader, inner = Reader(ops, view), job.inner if isinstance(job, Counted) else job
    q, k, projected = _set_map(reader, inner.map), view.y.shape[-1], isinstance(inner, ProjectedGram)
    sums = _cross_sums(reader, q, k, crossing.PROJECTED if projected else crossing.RESIDUALS)
    gram = _as_cross_products(sums, q, k)
    result = gram if projected else (gram.yx @ inner.map.r_inverse, gram.yy)
    return result if inner is job else (result, _as_counts(sums))


def _cluster_products(ops: Backend, job: ClusterProducts, view: View) -> tuple[Array, Array]:
    return _mapped_products(ops, ProjectedGram(job.map), view)[:2]


def _as_cross_products(sums: np.ndarray, q: int, k: int) -> CrossProducts:
    xx, yx, yy = sums[: q * q], sums[q * q : (q + k) * q], sums[(q + k) * q :][:k]
    return CrossProducts(batch_first(xx, q, q), batch_first(yx, k, q), batch_first(yy, k))


def _centred_gram(ops: Backend, job: CentredGram, view: View) -> tuple[Shift, CrossProducts, Counts]:
    reader = Reader(ops, view)
    q, k = 1 + view.X.shape[-1], view.y.shape[-1]
    crossing.centre.link()
    shifts = reader.parameters_to_fill(q + k)
    sums = _cross_sums(reader, q, k, crossing.CENTRED)
    shifts = np.asfortranarray(shifts[..., 1:])
    return Shift(shifts[..., : q - 1], shifts[..., q - 1 :]), _as_cross_products(sums, q, k), _as_counts(sums)


def _cross_sums(reader: Reader, q: int, k: int, stage: int) -> np.ndarray:
    return reader.sums(crossing.cross_products, (q, k, stage), 2 * (q + k + 6) ** 2, (q + k) * q + k + 2)


def _as_counts(sums: np.ndarray) -> Counts:
    return Counts(sums[-2, ...].astype(np.int64), sums[-1, ...])


def _score_gram(ops: Backend, job: ScoreGram | AdjustedScoreGram, view: View) -> Any:
    reader = Reader(ops, view)
    k, adjusted = view.y.shape[-1], isinstance(job, AdjustedScoreGram)
    if isinstance(job, AdjustedScoreGram):
        q, options = _set_map(reader, job.map, (job.tolerance, 1)), (view.frequency, job.power)
    else:
        q, options = _set_map(reader, job.map), (job.repeats, 0)
    sums = reader.sums(score_gram, (q, k, *options), 2 * (k + 1) * (q + 6) ** 2, (k + 1) * q * q)
    matrices = batch_first(sums, k + 1, q, q)
    return (
        AdjustedSums(matrices[..., :k, :, :], matrices[..., k:, :, :])
        if adjusted
        else matrices[..., :k, :, :]
    )


def _bartlett_sum(ops: Backend, job: BartlettSum, view: View) -> Array:
    reader = Reader(ops, view)
    q, k, halo = _set_map(reader, job.map, (job.span, 1)), view.y.shape[-1], job.halo
    gaps, inner = reader.integers(job.gaps[..., view.start :]), reader.length - 2 * halo
    piece = min(inner, max(_CACHED_VALUES // (k * q), 8 * halo))
    scratch = 2 * k * (q + 6) ** 2 + (1 + k * q) * (piece + 2 * halo + 2 * LANES)
    parts = reader.parts(inner, least_rows=8 * halo)
    return batch_first(
        reader.sums(bartlett_sum, (q, k, gaps, halo, piece), scratch, k * q * q, parts), k, q, q
    )


def _label_sums(ops: Backend, job: ScoreSums | ColumnSums, view: View) -> Array:
    reader = Reader(ops, view)
    if isinstance(job, ScoreSums):
        q, k = _set_map(reader, job.map), view.y.shape[-1]
    else:
        q, k = reader.width - 1, 0
        reader.set_parameters(*_shift(job.shift))
    kernel, labels, width = label_sums, reader.integers(view.labels), -(-job.shape[-1] // 4) * 4
    shape, parts = (
        (*reader.batch, job.count, max(k, 1), width),
        reader.parts(reader.length, most_rows=_LABEL_ROWS),
    )
    # Tasks that run at once need tables of their own. Large ones are few, and are used in turn.
    spare = reader.problems * reader.length * (reader.width // 16 + 2)
    count = max(1, min(len(parts[0]), spare // math.prod(shape)))
    tables = [aligned(math.prod(shape)).reshape(shape) for _ in range(count)]

    def work(task: tuple[Part, np.ndarray]) -> None:
        reader.run(kernel, task[0], q, k, labels, job.count, width, address(task[1]))

    for first in range(0, len(parts[0]), count):
        list(reader.each(work, [task for own in parts for task in zip(own[first:], tables, strict=False)]))
    sums = np.moveaxis(merge_pairwise(operator.iadd, tables)[..., : job.shape[-1]], -3, -1)
    return sums if k else sums[0]


def _split_gradient(ops: Backend, job: SplitGradient, view: View) -> SplitSums:
    reader = Reader(ops, view)
    grid, (k, p), whole = job.grid, job.grid.slopes.shape[-2:], np.round(job.grid.slopes)
    numbers = grid.y_scale, grid.y_shift, grid.constant, grid.constant_rest, grid.residual_scale
    own = np.concatenate(
        [*np.broadcast_arrays(*numbers, grid.weight_scale), whole, grid.slopes - whole], axis=-1
    )
    reader.set_parameters((grid.x_scale, 2), (grid.x_shift, 2), (own, 2))
    count = 2 * p + 3
    sums = batch_first(reader.sums(split_gradient, (p, k), k * count * LANES, k * count), k, count)
    return SplitSums(exact=sums[..., : 1 + p], rest=sums[..., 1 + p : -1], squares=sums[..., -1])


def _fitted_by_row(ops: Any, job: Fitted, X: np.ndarray, y: np.ndarray) -> Array:
    (n, p), kernel = X.shape, fitted_by_row
    model, out = np.zeros((3, p + LANES)), np.empty((1, n))
    model[0, :p], model[1, :p] = job.x_shift[0], job.beta[0, job.intercept :]
    model[2, :2] = job.beta[0, 0] if job.intercept else 0, job.y_shift[0]
    rows = p, address(X), X.strides[0] // 8, address(y) * job.residuals, y.strides[0] // 8
    arguments = *rows, address(model), p + LANES, address(out)
    each = list(spans(n, rows_of_task(n, 8 * (p + 2))))
    list(ops.blocks.in_place(lambda span: kernel(span[0], sum(span), *arguments), each))
    return out


def _fitted(ops: Backend, job: Fitted, view: View) -> Array:
    X, y = view.X, view.y
    plain = all(isinstance(a, np.ndarray) and a.dtype == np.float64 and a.flags.aligned for a in (X, y))
    if plain and job.beta.shape[:-1] == (1,) and view.batch == () and X.strides[1] == 8 and X.shape[1] > 4:
        if view.index is None and not view.effects:
            return _fitted_by_row(ops, job, X, y)
    reader = Reader(ops, replace(view, weights=None, drop_missing=False), job.beta.shape[:-2], busy=False)
    (k, q), kernel = job.beta.shape[-2:], fitted
    reader.set_parameters((np.zeros(1), 1), (job.x_shift, 2), (job.y_shift, 1), (job.beta, 2))
    out = np.empty((*reader.batch, k, reader.length))
    arguments = q, k, job.residuals, reader.length, address(out)
    parts = list(itertools.chain(*reader.parts(reader.length)))
    list(reader.each(lambda part: reader.run(kernel, part, *arguments), parts))
    return out


def _over_windows(
    reader: Reader, kernel: Any, arguments: tuple[int, ...], length: int, scratch: int, results: int
) -> Array:
    windows = reader.problems * length
    memory, out = aligned(scratch), np.empty((results, windows + LANES))
    whole = Part((0, reader.problems), (0, reader.length))
    reader.run(kernel, whole, *arguments, length, windows + LANES, address(memory), address(out))
    return out[:, :windows]


def _window_gram(ops: Backend, job: WindowGram, view: View) -> WindowSums:
    reader = Reader(ops, view)
    q, k = 1 + view.X.shape[-1], view.y.shape[-1]
    entries = (q + k) * q + k
    sums = _over_windows(reader, window_gram, (q,), job.length, entries + 2 + q + k, entries + 1 + q + k)
    (nobs, log_weight), shift = sums[entries : entries + 2], sums[entries + 2 :].T
    return WindowSums(
        Shift(shift[:, : q - 1], shift[:, q - 1 :]),
        _as_cross_products(sums, q, k),
        Counts(nobs.astype(np.int64), log_weight),
    )


def _window_score_gram(ops: Backend, job: WindowScoreGram, view: View) -> tuple[Array, Array]:
    reader = Reader(ops, view)
    q, v = len(job.v) - 1, np.ascontiguousarray(job.v)
    reader.set_parameters(*_shift(job.shift))
    arguments, pairs = (q, job.outcome, address(v), v.shape[1]), math.comb(q + 2, 2) + LANES
    sums = _over_windows(reader, window_score_gram, arguments, job.length, (pairs + 2) * pairs, q * q + q)
    return batch_first(sums[: q * q], q, q), sums[q * q :].T


PASSES: dict[type, Callable[[Backend, Any, View], Any]] = {
    Gram: _gram,
    ColumnProducts: _column_products,
    ProjectedGram: _mapped_products,
    ResidualProducts: _mapped_products,
    ClusterProducts: _cluster_products,
    ScoreGram: _score_gram,
    AdjustedScoreGram: _score_gram,
    BartlettSum: _bartlett_sum,
    ScoreSums: _label_sums,
    ColumnSums: _label_sums,
    SplitGradient: _split_gradient,
    Fitted: _fitted,
    CentredGram: _centred_gram,
    WindowGram: _window_gram,
    WindowScoreGram: _window_score_gram,
}
