"""What all rows in memory share: going over them a block at a time."""

import abc
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol, TypeVar

from anyols._array import Array, Backend, CrossProducts, Shift, map_leaves
from anyols._backends import backend_of
from anyols._kernels import Block, CentredGram, Counted, Counts, Gram, Pass, SumByLabel, View, means
from anyols._rows.picks import Pick, Span

T = TypeVar("T")

_SAMPLE_ROWS = 1024  # their mean is within a thirtieth of a spread of the true one


class Source(Protocol):
    """What the solver needs. `Rows` are one, and so is a `Factor`."""

    @property
    def ops(self) -> Backend: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def error_bounds(self) -> tuple[Array, Array] | None:
        """The lengths of the errors that the columns of X and of y have from earlier work, if any."""

    def centred_gram(self) -> tuple[Shift, CrossProducts, Counts]:
        """A point near the means, the cross-products about it, and the counts."""

    def reduce(self, job: Pass) -> Any: ...


class Rows(abc.ABC):
    """A new kind of rows supplies `stored`, `read` and `changed`."""

    on_one_device: ClassVar[bool] = True
    error_bounds: tuple[Array, Array] | None = None

    @property
    @abc.abstractmethod
    def stored(self) -> Any:
        """The `DenseRows` underneath."""

    @abc.abstractmethod
    def read(self, pick: Pick) -> Block: ...

    @abc.abstractmethod
    def changed(self, **changes: Any) -> "Rows":
        """The same kind of rows, over `stored` rows with these changes."""

    @property
    def ops(self) -> Backend:
        return backend_of(self.stored.X)

    @property
    def dtype(self) -> Any:
        """The working type."""
        return self.stored.working_type

    @property
    def length(self) -> int:
        return self.stored.X.shape[-2]

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(map(max, self.stored.X.shape[:-2], self.stored.y.shape[:-2]))

    @property
    def all_weights_one(self) -> bool:
        return self.stored.weights is None and not self.stored.drop_missing

    def gathered(self, feature: str) -> Any:
        """These rows, for a `feature` that needs them on one device."""
        return self

    def kernel_bytes(self, kind: type) -> int | None:
        """The memory for each row, if a kernel does this kind of pass on the stored arrays in place."""
        return None

    def view(self) -> View | None:
        """These rows with nothing read yet, if they can be described so."""
        return None

    def in_one_kernel(self, job: Pass, labels: Array | None = None) -> Any:
        """The result of a pass by a kernel that reads all the rows for itself; None if there is none."""
        kernel = self.ops.kernel(job.kind, self.stored.X, self.stored.y, self.dtype)
        if kernel is None or not kernel.reads_views or (view := self.view()) is None:
            return None
        return kernel.run(job, replace(view, labels=labels))

    def in_one_block(self, job: Pass) -> Any:
        """The result of a pass that needs all the rows in one block."""
        return self.in_one_kernel(job) or job.run(self.ops, self.block(0, self.length))

    def block(self, start: Any, size: int) -> Block:
        return self.read(Span(start, size))

    def reduce(self, job: Pass, labels: Array | None = None) -> Any:
        """The result of a pass over all the rows."""
        if (result := self.in_one_kernel(job, labels)) is not None:
            return result
        ops, stored, halo = self.ops, self.stored, job.halo
        # Most data is complete, and a missing value spoils the sums. So blocks are screened once one has.
        hopeful = job.shows_nan and stored.drop_missing and not stored.tracked
        unscreened = [self.changed(drop_missing=False)] if hopeful else []

        def on(rows: Rows, start: Any, size: int) -> Any:
            block = rows.block(start, size + 2 * halo)
            if labels is not None:
                block = replace(block, labels=ops.slice_rows(labels, start, size, -1))
            return job.run(ops, block)

        def step(start: Any, size: int) -> Any:
            for rows in unscreened[:]:
                if not ops.may_hold(_has_nan(ops, result := on(rows, start, size))):
                    return result
                unscreened.clear()
            return on(self, start, size)

        n, least = self.length - 2 * halo, 2 * halo + 2 * stored.X.shape[-1] * job.square
        size = self._block_rows(n, job.outputs, least, self.kernel_bytes(job.kind))
        return ops.blocks.reduce(step, job.merger(ops), n, size)

    def sum_by(self, job: SumByLabel, labels: Array) -> Array:
        """Sums by `labels`, which are `(n,)`, or have batch axes if each problem has its own."""
        if (table := self.in_one_kernel(job, labels)) is not None:
            return table
        ops, xp, batch, count = self.ops, self.ops.xp, self.batch, job.count
        if labels.ndim == 1 and self.kernel_bytes(job.kind) is not None:
            return self.reduce(job, labels)
        problems = 1 if labels.ndim == 1 else math.prod(batch)

        def labelled(start: Any, size: int) -> tuple[Array, Array]:
            values, ids = job.values(ops, self.block(start, size)), ops.slice_rows(labels, start, size, -1)
            if labels.ndim == 1:
                return ids, xp.reshape(values, (-1, size))
            # Each problem gets labels of its own in one table.
            ids = ids + count * xp.reshape(ops.arange(problems, labels), (*batch, 1))
            values = xp.moveaxis(xp.reshape(values, (problems, -1, size)), 1, 0)
            return xp.reshape(ids, (-1,)), xp.reshape(values, (-1, problems * size))

        size = self._block_rows(self.length, job.outputs)
        table = ops.segments.scatter_blocks(labelled, problems * count, self.length, size)
        if labels.ndim > 1:
            table = xp.moveaxis(xp.reshape(table, (-1, problems, count)), 0, 1)
        return xp.reshape(table, (*batch, *job.shape, count))

    def map(self, step: Callable[..., T], *arguments: Any, outputs: int = 0) -> T:
        """Join `step(ops, block, *arguments)` along its last axis. It makes `outputs` values of a row."""
        ops, n = self.ops, self.length
        size = self._block_rows(n, outputs)
        return ops.blocks.map(lambda start, size: step(ops, self.block(start, size), *arguments), n, size)

    def accumulate(self, work: Callable[["Rows", Any], T], merge: Callable[[T, T], T], labels: Any) -> T:
        """`work(rows, labels)`, merged over the parts that the rows come in. Rows in memory are one part."""
        return work(self, labels)

    def centred_gram(self) -> tuple[Shift, CrossProducts, Counts]:
        # To sample short problems would cost as much as to read them.
        if (
            self.batch
            and self.length <= CentredGram.most_rows
            and (sums := self.in_one_kernel(CentredGram()))
        ):
            return sums
        gram, counts = self.reduce(Counted(Gram(shift := self.guess_means())))
        return shift, gram, counts

    def guess_means(self) -> Shift:
        return self.sample_means()[0]

    def sample_means(self) -> tuple[Shift, Array]:
        """The weighted means of a few rows from all over the data, and the weight of those rows."""
        n = self.length
        wanted = min(max(16, n // (32 if self.batch else 8)), max(_SAMPLE_ROWS, self.stored.X.shape[-1]))
        # An odd stride is less likely to keep step with the seasons of a panel.
        return means(self.ops, self.read(Span(0, n, n // wanted | 1)))

    def used(self) -> Array | None:
        """Which rows count, `(..., n)`, or None if all do."""
        return None if self.all_weights_one else self.map(lambda _, block: block.weights != 0)

    def _block_rows(self, n: int, outputs: int, least: int = 0, kernel_bytes: int | None = None) -> int:
        """The rows of a block: as many as the backend's budget of memory allows, and at least `least`."""
        stored, blocks = self.stored, self.ops.blocks
        p, k, problems = stored.X.shape[-1], stored.y.shape[-1], math.prod(self.batch)
        row_bytes = 8 * (p + k + 2) if kernel_bytes is None else kernel_bytes
        if row_bytes == 0:
            return n
        total = n * problems * (p + k) * self.ops.xp.finfo(self.dtype).bits // 8
        if problems == 1:
            budget = blocks.block_bytes(total, stored.X)
        else:  # products of many short blocks are slow, so a batch gets more room
            budget, least = blocks.batch_bytes(8 * total, stored.X) * 3 // 2, max(least, 48)
        return max(budget // (problems * row_bytes + 8 * outputs), least + 16) // 16 * 16


def _has_nan(ops: Backend, sums: Any) -> Array:
    totals: list[Array] = []
    map_leaves(lambda part: totals.append(ops.cast(ops.xp.sum(part), ops.widest("float", part))), sums)
    return ops.xp.isnan(sum(totals[1:], totals[0]))
