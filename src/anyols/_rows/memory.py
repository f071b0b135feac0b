"""Rows held in arrays on one device."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

from anyols._backends import Array, Backend, backend_of, pytree, static
from anyols._rows.source import Block

T = TypeVar("T")

_SAMPLE_ROWS = 1024


@pytree
@dataclasses.dataclass(frozen=True)
class ArrayRows:
    X: Array  # (..., n, p)
    y: Array  # (..., n, k), with the same number of axes
    weights: Array | None  # (..., n)
    dtype: Any = static()
    drop_missing: bool = static(default=False)

    @property
    def ops(self) -> Backend:
        return backend_of(self.X)

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(b if a == 1 else a for a, b in zip(self.X.shape[:-2], self.y.shape[:-2], strict=True))

    def outcomes_differ_in_rows(self) -> bool:
        """Whether a row may be dropped for one outcome and kept for another."""
        if not self.drop_missing or self.y.shape[-1] < 2:
            return False
        return self.ops.may_hold(dataclasses.replace(self, drop_missing=False).sweep(_count_partial_rows))

    def by_outcome(self) -> "ArrayRows":
        """A batch with one problem for each outcome, on a new last batch axis."""
        weights = None if self.weights is None else self.weights[..., None, :]
        y = self.y[..., :, :].mT[..., None]
        return dataclasses.replace(self, X=self.X[..., None, :, :], y=y, weights=weights)

    def sample(self) -> Block:
        n, p = self.X.shape[-2:]
        wanted = min(max(16, n // 8), max(_SAMPLE_ROWS, p))
        # An odd stride is less likely to keep step with the seasons of a panel.
        every = slice(None, None, n // wanted | 1)
        weights = None if self.weights is None else self.weights[..., every]
        return self._screen(self.X[..., every, :], self.y[..., every, :], weights)

    def sweep(
        self,
        step: Callable[..., T],
        *arguments: Any,
        merge: Callable[[T, T], T] | None = None,
        gram_only: bool = False,
    ) -> T:
        ops = self.ops
        return ops.reduce_blocks(
            lambda start, size: step(ops, self.block(start, size), *arguments),
            merge,
            *self._plan(gram_only and ops.fuses_gram(self.X, self.y), reduces=True),
        )

    def map(self, step: Callable[..., T], *arguments: Any, outputs: int = 0) -> T:
        """Join `step(ops, block, *arguments)` along its last axis. It makes `outputs` values of a row."""
        ops = self.ops
        return ops.map_blocks(
            lambda start, size: step(ops, self.block(start, size), *arguments), *self._plan(outputs=outputs)
        )

    def block(self, start: Any, size: int) -> Block:
        rows = self.ops.slice_rows
        weights = None if self.weights is None else rows(self.weights, start, size, -1)
        return self._screen(rows(self.X, start, size, -2), rows(self.y, start, size, -2), weights)

    def _plan(self, fused: bool = False, reduces: bool = False, outputs: int = 0) -> tuple[int, int, int]:
        """The number of rows, the rows of a block, and how many blocks are worth working on at once."""
        n, p = self.X.shape[-2:]
        k, problems = self.y.shape[-1], math.prod(self.batch)
        total = n * problems * (p + k) * self.ops.xp.finfo(self.dtype).bits // 8
        if not fused:
            row_bytes = 8 * (p + k + 2)
        elif self.drop_missing:
            row_bytes = p + 8
        elif self.weights is not None:
            row_bytes = 8
        else:
            return n, n, 1
        size = self.ops.block_bytes(total, self.X) // (problems * row_bytes + 8 * outputs)
        # A block with few rows costs more in its p × p result than in its products.
        size = max(size, 2 * p + 16 if reduces else 16) // 16 * 16
        count = -(-n // size)
        return n, size, max(min(count // 2, 4), count // 32)  # which holds extra memory under a tenth

    def _screen(self, X: Array, y: Array, weights: Array | None) -> Block:
        """Give incomplete rows weight zero, unless they hold something that is an error anyway."""
        ops, xp = self.ops, self.ops.xp
        if weights is not None:
            weights = ops.cast(weights, self.dtype)
            if X.ndim > 2:
                weights = xp.broadcast_to(weights, (*self.batch, X.shape[-2]))
        if not self.drop_missing:
            return Block(X, y, weights)
        if weights is None:
            weights = ops.full((*self.batch, X.shape[-2]), 1, X, self.dtype)
        missing, invalid = xp.isnan(weights), xp.isinf(weights) | (weights < 0)
        for values in (X, y):
            if xp.isdtype(values.dtype, "real floating"):
                nan, infinite = ops.row_flaws(values)
                missing, invalid = missing | nan, invalid | infinite
        return Block(X, y, xp.where(missing & ~invalid, 0.0, weights))


def _count_partial_rows(ops: Backend, block: Block) -> Array:
    xp = ops.xp
    missing = xp.isnan(ops.cast(block.y, xp.float32))
    return xp.count_nonzero(xp.any(missing, axis=-1) & ~xp.all(missing, axis=-1))
