"""Counting, crossing and checking the labels of rows."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import TypeVar

from anyols._array import Array, Backend, compiled, flag, pytree, static
from anyols._inputs import Codes
from anyols._kernels import Block, SumByLabel
from anyols._rows import Rows, renumber
from anyols._status import Status

T = TypeVar("T")


@pytree
class _Presence(SumByLabel):
    count: int = static()
    batch: tuple[int, ...] = static()
    shape = (1,)

    def values(self, ops: Backend, block: Block) -> Array:
        if block.weights is None:
            return ops.full((*self.batch, 1, block.X.shape[-2]), 1, block.X, block.dtype)
        return ops.cast(block.weights != 0, block.dtype)[..., None, :]


@compiled
def rows_by_label(rows: Rows, codes: Codes) -> Array:
    """How many rows of each label are in use, `(..., 1, count)`."""
    return rows.sum_by(_Presence(codes.count, rows.batch), codes.ids)


@compiled
def labels_in_use(rows: Rows, codes: Codes) -> Array:
    return rows.ops.cast(rows.ops.xp.count_nonzero(rows_by_label(rows, codes), axis=-1), rows.dtype)


def subsets(ways: Sequence[T]) -> list[tuple[T, ...]]:
    """Every choice of one or more ways. Choice i has the ways of the binary digits of i + 1."""
    return [tuple(way for j, way in enumerate(ways) if i >> j & 1) for i in range(1, 2 ** len(ways))]


def intersection(rows: Rows, ways: Sequence[Codes]) -> Codes:
    """Labels for the cells in which `ways` cross. There are never more than rows."""
    if len(ways) == 1:
        return ways[0]
    ops, n, cells = rows.ops, ways[0].ids.shape[-1], math.prod(way.count for way in ways)
    if cells > n and not rows.on_one_device and not any(ops.is_traced(way.ids) for way in ways):
        levels, ids = ops.number_sharded(*(way.ids for way in ways))
        return Codes(ids, len(levels))
    if cells > n:
        rows.gathered("Multi-way clustering on traced Codes with more combinations than rows")
        ids = renumber(ops, *(way.ids for way in ways))
        return Codes(ids, n if ops.is_traced(ids) else int(ops.xp.max(ids)) + 1)
    return Codes(functools.reduce(lambda ids, way: ids * way.count + way.ids, ways[1:], ways[0].ids), cells)


def outside_range(ops: Backend, labels: Sequence[Codes]) -> Array | None:
    """The status of traced Codes, which could not be checked on entry."""
    traced = [codes for codes in labels if ops.is_traced(codes.ids)]
    flaws = [ops.xp.any((c.ids < 0) | (c.ids >= c.count), axis=-1, keepdims=True) for c in traced]
    return flag(ops, functools.reduce(operator.or_, flaws), Status.BAD_LABELS) if flaws else None


def label_status(ops: Backend, count: Array, outside: Array | None) -> Array:
    """The status that goes with `count` clusters."""
    status = flag(ops, count == 1, Status.ONE_CLUSTER)
    return status if outside is None else status | outside
