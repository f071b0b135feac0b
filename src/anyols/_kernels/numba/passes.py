"""The Numba kernel of each kind of pass, on NumPy arrays."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array, Backend, CrossProducts, Shift, merge_pairwise
from anyols._kernels.bartlett import BartlettSum
from anyols._kernels.base import Counted, Pass
from anyols._kernels.block import Block, Counts, View
from anyols._kernels.fitted import Fitted
from anyols._kernels.gram import CentredGram, ColumnSums, Gram
from anyols._kernels.leverage import AdjustedScoreGram, AdjustedSums
from anyols._kernels.numba import cross_products as crossing
from anyols._kernels.numba.gradient import split_gradient
from anyols._kernels.numba.instructions import LANES
from anyols._kernels.numba.label_sums import label_sums
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.residuals import fitted
from anyols._kernels.numba.scores import score_gram
from anyols._kernels.numba.serial import bartlett_sum
from anyols._kernels.numba.tasks import Part, Reader, address, aligned, batch_first
from anyols._kernels.numba.windows import window_gram, window_score_gram
from anyols._kernels.projected import LinearMap, ProjectedGram, ResidualProducts, ScoreGram, ScoreSums
from anyols._kernels.splitting import SplitGradient, SplitSums
from anyols._kernels.windows import WindowGram, WindowScoreGram, WindowSums

_CACHED_VALUES = 2**15  # running sums that stay in a core's own cache


def run(ops: Backend, job: Pass, block: Block) -> Any:
    view = View.of(block)
    if isinstance(job, Fitted):
        view = replace(view, weights=None, drop_missing=False)
    return PASSES[job.kind](
        Reader(ops, view, job.beta.shape[:-2] if isinstance(job, Fitted) else ()), job, view
    )


def _shift(shift: Shift) -> list[tuple[Array, int]]:
    return [(np.zeros(1), 1), (shift.x, 1), (shift.y, 1)]


def _set_map(reader: Reader, mapping: LinearMap, *more: tuple[Array, int]) -> int:
    """Give the kernels a map to apply, and return the number of its coefficients."""
    apply_map.link()
    reader.set_parameters(
        *_shift(mapping.shift), (mapping.scale, 1), (mapping.beta, 2), (mapping.r_inverse, 2), *more
    )
    return mapping.beta.shape[-1]


def _cross_products(reader: Reader, job: Any, block: Block) -> Any:
    inner, k = job.inner if isinstance(job, Counted) else job, block.y.shape[-1]
    if isinstance(inner, Gram):
        q, stage = reader.width - k, crossing.SHIFTED
        reader.set_parameters(*_shift(inner.shift))
    else:
        q = _set_map(reader, inner.map)
        stage = crossing.PROJECTED if isinstance(inner, ProjectedGram) else crossing.RESIDUALS
    sums = _cross_sums(reader, q, k, stage)
    result: Any = _as_cross_products(sums, q, k)
    if stage == crossing.RESIDUALS:
        result = result.yx @ inner.map.r_inverse, result.yy
    return result if inner is job else (result, _as_counts(sums))


def _as_cross_products(sums: np.ndarray, q: int, k: int) -> CrossProducts:
    xx, yx, yy = sums[: q * q], sums[q * q : (q + k) * q], sums[(q + k) * q :][:k]
    return CrossProducts(batch_first(xx, q, q), batch_first(yx, k, q), batch_first(yy, k))


def _centred_gram(reader: Reader, job: CentredGram, block: Block) -> tuple[Shift, CrossProducts, Counts]:
    q, k = 1 + block.X.shape[-1], block.y.shape[-1]
    crossing.centre.link()
    shifts = reader.parameters_to_fill(q + k)
    sums = _cross_sums(reader, q, k, crossing.CENTRED)
    shifts = np.asfortranarray(shifts[..., 1:])
    return Shift(shifts[..., : q - 1], shifts[..., q - 1 :]), _as_cross_products(sums, q, k), _as_counts(sums)


def _cross_sums(reader: Reader, q: int, k: int, stage: int) -> np.ndarray:
    return reader.sums(crossing.cross_products(), (q, k, stage), (q + k + 6) ** 2, (q + k) * q + k + 2)


def _as_counts(sums: np.ndarray) -> Counts:
    return Counts(sums[-2, ...].astype(np.int64), sums[-1, ...])


def _score_gram(reader: Reader, job: ScoreGram | AdjustedScoreGram, block: Block) -> Any:
    k, adjusted = block.y.shape[-1], isinstance(job, AdjustedScoreGram)
    if isinstance(job, AdjustedScoreGram):
        q, options = _set_map(reader, job.map, (job.tolerance, 1)), (block.frequency, job.power)
    else:
        q, options = _set_map(reader, job.map), (job.repeats, 0)
    sums = reader.sums(score_gram(), (q, k, *options), (k + 1) * (q + 6) ** 2, (k + 1) * q * q)
    matrices = batch_first(sums, k + 1, q, q)
    return (
        AdjustedSums(matrices[..., :k, :, :], matrices[..., k:, :, :])
        if adjusted
        else matrices[..., :k, :, :]
    )


def _bartlett_sum(reader: Reader, job: BartlettSum, block: Block) -> Array:
    q, k, halo = _set_map(reader, job.map, (job.span, 1)), block.y.shape[-1], job.halo
    gaps, inner = reader.integers(job.gaps[..., block.start :]), reader.length - 2 * halo
    piece = min(inner, max(_CACHED_VALUES // (k * q), 8 * halo))
    scratch = k * (q + 6) ** 2 + (1 + k * q) * (piece + 2 * halo + 2 * LANES)
    parts = reader.parts(inner, least_rows=8 * halo)
    return batch_first(
        reader.sums(bartlett_sum(), (q, k, gaps, halo, piece), scratch, k * q * q, parts), k, q, q
    )


def _label_sums(reader: Reader, job: ScoreSums | ColumnSums, block: Block) -> Array:
    if isinstance(job, ScoreSums):
        q, k = _set_map(reader, job.map), block.y.shape[-1]
    else:
        q, k = reader.width - 1, 0
        reader.set_parameters(*_shift(job.shift))
    kernel, labels, width = label_sums(), reader.integers(block.labels), -(-job.shape[-1] // 4) * 4
    shape, parts = (*reader.batch, job.count, max(k, 1), width), reader.parts(reader.length)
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


def _split_gradient(reader: Reader, job: SplitGradient, block: Block) -> SplitSums:
    grid, (k, p), whole = job.grid, job.grid.slopes.shape[-2:], np.round(job.grid.slopes)
    numbers = grid.y_scale, grid.y_shift, grid.constant, grid.constant_rest, grid.residual_scale
    own = np.concatenate(
        [*np.broadcast_arrays(*numbers, grid.weight_scale), whole, grid.slopes - whole], axis=-1
    )
    reader.set_parameters((grid.x_scale, 2), (grid.x_shift, 2), (own, 2))
    count = 2 * p + 3
    sums = batch_first(reader.sums(split_gradient(), (p, k), k * count * LANES, k * count), k, count)
    return SplitSums(exact=sums[..., : 1 + p], rest=sums[..., 1 + p : -1], squares=sums[..., -1])


def _fitted(reader: Reader, job: Fitted, block: Block) -> Array:
    (k, q), kernel = job.beta.shape[-2:], fitted()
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


def _window_gram(reader: Reader, job: WindowGram, block: Block) -> WindowSums:
    q, k = 1 + block.X.shape[-1], block.y.shape[-1]
    entries = (q + k) * q + k
    sums = _over_windows(reader, window_gram(), (q,), job.length, entries + 2 + q + k, entries + 1 + q + k)
    (nobs, log_weight), shift = sums[entries : entries + 2], sums[entries + 2 :].T
    return WindowSums(
        Shift(shift[:, : q - 1], shift[:, q - 1 :]),
        _as_cross_products(sums, q, k),
        Counts(nobs.astype(np.int64), log_weight),
    )


def _window_score_gram(reader: Reader, job: WindowScoreGram, block: Block) -> tuple[Array, Array]:
    q, v = len(job.v) - 1, np.ascontiguousarray(job.v)
    reader.set_parameters(*_shift(job.shift))
    arguments, pairs = (q, job.outcome, address(v), v.shape[1]), math.comb(q + 2, 2) + LANES
    sums = _over_windows(reader, window_score_gram(), arguments, job.length, (pairs + 2) * pairs, q * q + q)
    return batch_first(sums[: q * q], q, q), sums[q * q :].T


PASSES: dict[type, Callable[[Reader, Any, Block], Any]] = {
    Gram: _cross_products,
    ProjectedGram: _cross_products,
    ResidualProducts: _cross_products,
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
