"""Rows held in arrays on one device."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from anyols._backends import Array, Backend, backend_of, map_leaves, pytree, static
from anyols._rows.ordering import take_last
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
    frequency: bool = static(default=False)
    index: Array | None = None
    """Positions of the rows to use, which are gathered block by block; -1 is an absent row.

    Its first axes go with the arrays' batch axes, and any more before the last make further problems.
    """

    @property
    def ops(self) -> Backend:
        return backend_of(self.X)

    @property
    def eps(self) -> float:
        return float(self.ops.xp.finfo(self.dtype).eps)

    @property
    def traced(self) -> bool:
        return any(map(self.ops.is_traced, (self.X, self.y, self.weights)))

    @property
    def tracked(self) -> bool:
        """Whether derivatives may be taken with respect to these rows."""
        return any(map(self.ops.tracks, (self.X, self.y, self.weights)))

    @property
    def fused(self) -> bool:
        """Whether the backend's passes read these rows in place."""
        return self.index is None and self.ops.fuses(self.X, self.y, self.dtype)

    @property
    def length(self) -> int:
        return self.X.shape[-2] if self.index is None else self.index.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        own = tuple(b if a == 1 else a for a, b in zip(self.X.shape[:-2], self.y.shape[:-2], strict=True))
        return own if self.index is None else own + tuple(self.index.shape[len(own) : -1])

    def take(self, index: Array) -> "ArrayRows":
        """The rows at `index`, whose first axes are the batch axes, or ones."""
        xp = self.ops.xp
        if self.index is not None:
            flat = xp.reshape(index, (*index.shape[: self.index.ndim - 1], -1))
            found = xp.reshape(take_last(self.ops, self.index, xp.where(flat < 0, 0, flat)), index.shape)
            index = xp.where(index < 0, -1, found)
        return dataclasses.replace(self, index=index)

    def outcomes_differ_in_rows(self) -> bool:
        """Whether a row may be dropped for one outcome and kept for another."""
        if not self.drop_missing or self.y.shape[-1] < 2:
            return False
        return self.ops.may_hold(dataclasses.replace(self, drop_missing=False).sweep(_count_partial_rows))

    def by_outcome(self) -> "ArrayRows":
        """A batch with one problem for each outcome, on a new last batch axis."""
        weights = (
            self.weights if self.weights is None or self.weights.ndim == 1 else self.weights[..., None, :]
        )
        y = self.y[..., :, :].mT[..., None]
        return dataclasses.replace(self, X=self.X[..., None, :, :], y=y, weights=weights)

    @property
    def work_bytes(self) -> int:
        """Roughly the memory that solving the whole batch at once would go through."""
        (n, p), k = self.X.shape[-2:], self.y.shape[-1]
        return 8 * math.prod(self.batch) * ((0 if self.fused else n) + 4 * p + 4) * (p + k + 2)

    def part(self, axis: int, span: slice) -> "ArrayRows":
        def cut(array: Array) -> Array:
            return array if array.shape[axis] == 1 else array[..., :, :][(*[slice(None)] * axis, span, ...)]

        shared = self.weights is None or self.weights.ndim == 1
        weights = self.weights if shared else cut(self.weights)
        return dataclasses.replace(self, X=cut(self.X), y=cut(self.y), weights=weights)

    def means(self) -> tuple[Array, Array, Array]:
        ops, xp = self.ops, self.ops.xp
        X, y, weights, *_ = self._sample()
        X, y = ops.cast(X, self.dtype), ops.cast(y, self.dtype)
        if weights is None:
            share = ops.full((*y.shape[:-2], 1, X.shape[-2]), 1 / X.shape[-2], X)
            total = share[..., 0, :1]  # any number will do that is the same for equal parts
        else:
            absent, total = weights[..., None] == 0, xp.sum(weights, axis=-1, keepdims=True)
            X, y = xp.where(absent, 0.0, X), xp.where(absent, 0.0, y)
            share = (weights / xp.where(total == 0, 1.0, total))[..., None, :]
        x_mean, y_mean = (share @ X)[..., 0, :], (share @ y)[..., 0, :]
        if y_mean.ndim > 1:
            y_mean = xp.broadcast_to(y_mean, (*x_mean.shape[:-1], y_mean.shape[-1]))
        return x_mean, y_mean, total

    def originals(self, nobs: Array) -> tuple["ArrayRows", Array]:
        return self, nobs

    def inherited_blur(self) -> tuple[Array, Array] | None:
        return None

    # What `ShardedRows` does otherwise

    @property
    def whole(self) -> bool:
        """Whether one device has all the rows, so that they can be reordered."""
        return True

    def gathered(self, feature: str) -> "ArrayRows":
        """These rows, for a `feature` that needs them whole."""
        return self

    def beside(self, vector: Array) -> Array:
        """A vector with an entry for each row, laid out as they are."""
        return vector

    def add_up(self, function: Callable[..., T], labels: Any, *arguments: Any) -> T:
        """The sum of `function(rows, labels, *arguments)` over the devices' own rows and labels."""
        return function(self, labels, *arguments)

    def readable(self) -> Iterator[tuple[int, "ArrayRows"]]:
        """The rows that this process holds, in parts, each after its position."""
        yield 0, self

    # Blocks

    def _sample(self) -> Block:
        n = self.length
        wanted = min(max(16, n // 8), max(_SAMPLE_ROWS, self.X.shape[-1]))
        # An odd stride is less likely to keep step with the seasons of a panel.
        every = slice(None, None, n // wanted | 1)
        return self._read(lambda array, axis: array[(..., every, *[slice(None)] * (-1 - axis))], 0)

    def block(self, start: Any, size: int) -> Block:
        return self._read(lambda array, axis: self.ops.slice_rows(array, start, size, axis), start)

    def _read(self, cut: Callable[[Array, int], Array], start: Any) -> Block:
        if self.index is not None:
            index, xp = cut(self.index, -1), self.ops.xp
            return self._adjusted(
                self._gather(index, start), lambda ids: xp.take(ids, xp.where(index < 0, 0, index))
            )
        weights = None if self.weights is None else cut(self.weights, -1)
        return self._adjusted(
            self._screen(cut(self.X, -2), cut(self.y, -2), weights, start), lambda ids: cut(ids, -1)
        )

    def _adjusted(self, block: Block, pick: Callable[[Array], Array]) -> Block:
        """`pick` gives the block's part of a vector with an entry for each row."""
        return block

    def sweep(
        self,
        step: Callable[..., T],
        *arguments: Any,
        merge: Callable[[T, T], T] | None = None,
        fusable: bool = False,
        outputs: int = 0,
        halo: int = 0,
        through: str = "",
    ) -> T:
        """As `Rows.sweep`. Each block also holds `halo` rows on either side, which the index must supply."""
        ops, by_column = self.ops, through == "column_products"
        fused = fusable and self.index is None and ops.fuses(self.X, self.y, self.dtype, through == "gram")
        # A block with few rows costs more in its p × p result than in its products.
        plan = self._plan(
            outputs, 2 * self.X.shape[-1] * (not by_column) + 2 * halo, self.length - 2 * halo, fused
        )
        wide, thin = (self.X, self.y) if by_column else (self.y, self.X)
        if (
            through
            and self.index is None
            and ops.fuses_columns(wide, thin.shape[-1] + 1, self.dtype)
            and not self.drop_missing
        ):
            plan = plan[0], plan[1] * max(1, wide.shape[-1] // (2 * thin.shape[-1] + 4))
        # Most data is complete, and a missing value spoils the sums. So blocks are screened once one has.
        hopeful = (
            [dataclasses.replace(self, drop_missing=False)]
            if fusable and self.drop_missing and not self.tracked
            else []
        )

        def one(start: Any, size: int) -> T:
            for unscreened in hopeful[:]:
                result = step(ops, unscreened.block(start, size), *arguments)
                if not ops.may_hold(_spoilt(ops, result)):
                    return result
                hopeful.clear()
            return step(ops, self.block(start, size + 2 * halo), *arguments)

        return ops.reduce_blocks(one, merge, *plan)

    def map(self, step: Callable[..., T], *arguments: Any, outputs: int = 0) -> T:
        """Join `step(ops, block, *arguments)` along its last axis. It makes `outputs` values of a row."""
        ops = self.ops
        plan = self._plan(outputs, 0, self.length)
        return ops.map_blocks(lambda start, size: step(ops, self.block(start, size), *arguments), *plan)

    def sum_by(
        self, ids: Array, count: int, step: Callable[..., Array], *arguments: Any, outputs: int = 0
    ) -> Array:
        """Sums over the rows of each label. `step` gives `(*batch, c, rows)`, and this `(*batch, c, count)`.

        `ids` is `(n,)`, or has batch axes where problems label their rows differently.
        """
        ops, xp, batch = self.ops, self.ops.xp, self.batch
        problems = 1 if ids.ndim == 1 else math.prod(batch)

        def labelled(start: Any, size: int) -> tuple[Array, Array]:
            values, here = (
                step(ops, self.block(start, size), *arguments),
                ops.slice_rows(ids, start, size, -1),
            )
            if ids.ndim == 1:
                return here, xp.reshape(values, (-1, size))
            here = here + count * xp.reshape(ops.arange(problems, ids), (*batch, 1))
            return xp.reshape(here, (-1,)), xp.reshape(xp.moveaxis(values, -2, 0), (-1, problems * size))

        table = ops.scatter_blocks(labelled, problems * count, *self._plan(outputs, 0, self.length))
        if ids.ndim == 1:
            return xp.reshape(table, (*batch, -1, count))
        return xp.moveaxis(xp.reshape(table, (-1, *batch, count)), 0, -2)

    def own_weights(self) -> Array | None:
        """The weights that blocks have, `(..., n)`, or None if they are known to be all one."""
        if self.weights is None and not self.drop_missing:
            return None
        weights = self.map(lambda _, block: block.weights)
        return weights if self.ops.may_hold(weights != 1) else None

    def used(self) -> Array | None:
        """Which rows count, `(..., n)`, or None if all do."""
        if self.weights is None and self.index is None and not self.drop_missing:
            return None
        return self.map(lambda _, block: block.weights != 0)

    def _plan(self, outputs: int, least: int, n: int, fused: bool = False) -> tuple[int, int]:
        """The number of rows to go through, and of a block, which has at least `least`."""
        p, k, problems = self.X.shape[-1], self.y.shape[-1], math.prod(self.batch)
        total = n * problems * (p + k) * self.ops.xp.finfo(self.dtype).bits // 8
        if not fused:
            row_bytes = 8 * (p + k + 2)
        elif self.drop_missing:
            row_bytes = p + 8
        elif self.weights is not None and p < 24:  # beyond that, a few vectors are little beside X
            row_bytes = 8
        else:
            return n, n
        if problems == 1:
            budget = self.ops.block_bytes(total, self.X)
        else:
            budget, least = self.ops.batch_bytes(8 * total, self.X) * 3 // 2, max(least, 48)
        size = budget // (problems * row_bytes + 8 * outputs)
        return n, max(size, least + 16) // 16 * 16

    def _gather(self, index: Array, start: Any) -> Block:
        ops, xp, axes = self.ops, self.ops.xp, self.X.ndim - 2
        present = index >= 0
        flat = xp.reshape(xp.where(present, index, 0), (*index.shape[:axes], -1))

        def take(array: Array) -> Array:
            if math.prod(flat.shape[:-1]) == 1:
                rows, batch = ops.take_rows(array, xp.reshape(flat, (-1,))), array.shape[:-2]
            elif math.prod(array.shape[:-2]) == 1:
                rows, batch = ops.take_rows(array, xp.reshape(flat, (-1,))), flat.shape[:-1]
            else:
                rows = take_last(ops, array[..., :, :].mT, flat[..., None, :]).mT
                batch = rows.shape[:-2]
            return xp.reshape(rows, (*batch, *index.shape[axes:], array.shape[-1]))

        weights = ops.cast(present, self.dtype)
        if self.weights is not None:
            given = self.weights[(*[None] * (axes + 1 - self.weights.ndim), ..., None)]
            weights = xp.where(present, ops.cast(take(given)[..., 0], self.dtype), 0.0)
        return self._screen(take(self.X), take(self.y), weights, start)

    def _screen(self, X: Array, y: Array, weights: Array | None, start: Any) -> Block:
        """Give incomplete rows weight zero, unless they hold something that is an error anyway."""
        ops, xp = self.ops, self.ops.xp
        if weights is not None:
            weights = ops.cast(weights, self.dtype)
            if self.frequency:
                weights = xp.where(weights > xp.floor(weights), -1.0, weights)
            if X.ndim > 2:
                weights = xp.broadcast_to(weights, (*self.batch, X.shape[-2]))
        if self.drop_missing:
            if weights is None:
                weights = ops.full((*self.batch, X.shape[-2]), 1, X, self.dtype)
            missing, invalid = xp.isnan(weights), xp.isinf(weights) | (weights < 0)
            for values in (X, y):
                if not xp.isdtype(values.dtype, ("integral", "bool")):
                    nan, infinite = ops.row_flaws(values)
                    missing, invalid = missing | nan, invalid | infinite
            weights = xp.where(missing & ~invalid, 0.0, weights)
        return Block(X, y, weights, start, self.frequency)


def _spoilt(ops: Backend, sums: Any) -> Array:
    totals: list[Array] = []
    map_leaves(lambda part: totals.append(ops.cast(ops.xp.sum(part), ops.widest("float", part))), sums)
    return ops.xp.isnan(sum(totals[1:], totals[0]))


def _count_partial_rows(ops: Backend, block: Block) -> Array:
    xp = ops.xp
    missing = xp.isnan(ops.cast(block.y, xp.float32))
    return xp.count_nonzero(xp.any(missing, axis=-1) & ~xp.all(missing, axis=-1))
