"""The CUDA kernel of each kind of pass, for any library that can launch one."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from anyols._array import Array, Backend, CrossProducts, Kernel, Shift, map_leaves
from anyols._kernels.base import Pass
from anyols._kernels.block import Block
from anyols._kernels.cuda import launch, sources
from anyols._kernels.gram import ColumnProducts, Gram
from anyols._kernels.projected import ProjectedGram, ResidualProducts, ScoreGram, ScoreSums
from anyols._kernels.splitting import SplitGradient, SplitSums

_MANY_COLUMNS = 32  # fewer would leave most threads of a warp with no column of their own


class Launch(NamedTuple):
    """A function of `launch` with its arguments after the device, and how to read what it gives."""

    function: Callable[..., Array]
    arguments: tuple[Any, ...]
    shape: tuple[int, ...]
    finish: Callable[[Array], Any] = lambda sums: sums


Plan: TypeAlias = Callable[[Backend, Any, Block], Launch]


def _rows(block: Block) -> tuple[Array, Array, Array | None]:
    weights = block.weights
    if weights is not None:  # under vmap, batch axes are matched from the left
        weights = weights[(*[None] * (block.X.ndim - 1 - weights.ndim), ...)]
    return block.X, block.y, weights


def _gram(ops: Backend, job: Gram, block: Block) -> Launch:
    q, k = 1 + block.X.shape[-1], block.y.shape[-1]
    shape, arguments = (*job.shift.x.shape[:-1], q + k, q + k), (*_rows(block), job.shift.x, job.shift.y)
    return Launch(launch.gram, arguments, shape, lambda sums: CrossProducts.split(ops.xp, sums, q))


def _projected_gram(ops: Backend, job: ProjectedGram, block: Block) -> Launch:
    *batch, k, q = job.map.beta.shape
    shape, arguments = (*batch, q + k, q + k), (*_rows(block), job.map)
    return Launch(launch.projected_gram, arguments, shape, lambda sums: CrossProducts.split(ops.xp, sums, q))


def _residual_products(ops: Backend, job: ResidualProducts, block: Block) -> Launch:
    whole = _projected_gram(ops, ProjectedGram(job.map), block)
    return whole._replace(finish=lambda sums: (whole.finish(sums).yx, whole.finish(sums).yy))


def _score_gram(ops: Backend, job: ScoreGram, block: Block) -> Launch:
    shape = (*job.map.beta.shape, job.map.beta.shape[-1])
    return Launch(launch.scores, (*_rows(block), job.map, job.repeats), shape)


def _score_sums(ops: Backend, job: ScoreSums, block: Block) -> Launch:
    labels = ops.xp.reshape(block.labels, (*[1] * (block.X.ndim - 2), -1))
    shape = (*job.map.beta.shape[:-2], *job.shape, job.count)
    return Launch(launch.scores, (*_rows(block), job.map, False, labels, job.count), shape)


def _split_gradient(ops: Backend, job: SplitGradient, block: Block) -> Launch:
    *lead, p = job.grid.slopes.shape

    def finish(sums: Array) -> SplitSums:
        return SplitSums(exact=sums[..., : 1 + p], rest=sums[..., 1 + p : -1], squares=sums[..., -1])

    return Launch(launch.split_gradient, (*_rows(block), job.grid), (*lead, 2 * p + 3), finish)


def _column_products(ops: Backend, job: ColumnProducts, block: Block) -> Launch:
    shape, arguments = (block.y.shape[1] + 1, block.X.shape[1]), (block.X, job.shift, block.y, block.weights)
    return Launch(launch.column_products, arguments, shape, lambda sums: (sums[:-1].mT, sums[-1]))


_PLANS: dict[type, Plan] = {
    Gram: _gram,
    ProjectedGram: _projected_gram,
    ResidualProducts: _residual_products,
    ScoreGram: _score_gram,
    ScoreSums: _score_sums,
    SplitGradient: _split_gradient,
}


def find_kernel(ops: Backend, call: Callable[..., Any], kind: type, X: Array, y: Array) -> Kernel | None:
    """`Backend.kernel` for a library whose `call(plan, job, block)` launches one."""
    p, k = X.shape[-1], y.shape[-1]
    if kind is ColumnProducts and _has_many_columns(X, k):
        return Kernel(functools.partial(call, _column_products), row_bytes=16 * (k + 2))
    if kind is Gram and _has_many_columns(y, 1 + p):
        return Kernel(functools.partial(_gram_of_many_outcomes, ops), row_bytes=16 * (p + 2))
    if kind in _PLANS and sources.takes(X, y, gram_only=kind is Gram):
        return Kernel(functools.partial(call, _PLANS[kind]), row_bytes=0)
    return None


def _has_many_columns(matrix: Array, partners: int) -> bool:
    known = matrix.ndim == 2 and matrix.dtype in sources.TYPE_NAMES
    return known and matrix.shape[1] >= _MANY_COLUMNS and partners <= sources.MOST_PARTNERS


def _gram_of_many_outcomes(ops: Backend, job: Gram, block: Block) -> CrossProducts:
    x = ops.columns.centre(block.X, job.shift.x, block.weights).mT
    design = ops.xp.concat([ops.full((x.shape[0], 1), 1, x), x], axis=1)
    first = Gram(Shift(job.shift.x, job.shift.y[:1])).run(ops, replace(block, y=block.y[:, :1]))
    yx, yy = ColumnProducts(job.shift.y).run(ops, replace(block, X=block.y, y=design))
    return CrossProducts(first.xx, yx, yy)


def twin_by_blocks(ops: Backend, job: Pass, block: Block) -> Any:
    """The pass without its kernel after all. It was handed more rows than library calls should copy."""
    rows, p = block.X.shape[-2:]
    total = 8 * (math.prod(block.X.shape) + math.prod(block.y.shape))
    size = max(2 * p, rows * ops.blocks.block_bytes(total, block.X) // max(1, total))

    def step(start: Any, length: int) -> Any:
        X, y = (ops.slice_rows(matrix, start, length, -2) for matrix in (block.X, block.y))
        vectors = block.weights, block.labels
        weights, labels = map_leaves(lambda v: ops.slice_rows(v, start, length, -1), vectors)
        return job.on_block(ops, replace(block, X=X, y=y, weights=weights, labels=labels))

    return ops.blocks.reduce(step, None, rows, size)
