"""A sparse matrix, on the segment sum. It is also a graph between its rows and its columns."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from anyols._array.arrays import Array
from anyols._array.segments import Segments


@dataclasses.dataclass(frozen=True)
class Sparse:
    """No position has more than one entry that is not zero. Entries are never negative."""

    segments: Segments
    entries: Any
    """The rows, the columns and the values."""
    shape: tuple[int, int]

    @classmethod
    def of(
        cls, segments: Segments, rows: Array, columns: Array, values: Array, shape: tuple[int, int]
    ) -> "Sparse":
        """Values at the same position are added, in shapes that do not depend on them."""
        ops, xp = segments.ops, segments.xp
        if rows.dtype == xp.int64:
            order = xp.argsort(rows * shape[1] + columns)
        else:
            order = segments.stable_order(columns)
            order = xp.take(order, segments.stable_order(xp.take(rows, order)))
        rows, columns, values = (xp.take(part, order) for part in (rows, columns, values))
        del order
        new = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
        run = xp.cumulative_sum(ops.cast(new, rows.dtype), include_initial=True)
        values = segments.bincount(run, values, run.shape[0])
        first = xp.concat([xp.ones_like(run[:1], dtype=xp.bool), new])
        if ops.is_traced(values):
            values = xp.where(first, xp.take(values, run), 0.0)
        else:
            del run
            rows, columns = rows[first], columns[first]
            values = values[: rows.shape[0]]
        return cls(segments, (rows, columns, values), shape)

    @classmethod
    def schur_inverse(
        cls, totals: Sequence[Array], pairs: Mapping[tuple[int, int], Any], order: Sequence[int], free: Array
    ) -> Callable[[Array], Array] | None:
        """A direct solve for the other effects once the first is eliminated, if there is a quick one.

        The arguments are the fields of `Links`, and which of the remaining levels may move.
        """
        return None

    @property
    def triplets(self) -> tuple[Array, Array, Array]:
        return self.entries

    def times(self, dense: Array) -> Array:
        rows, columns, values = self.entries
        return self.segments.gather_and_sum(rows, columns, values, dense, self.shape[0])

    def transposed_times(self, dense: Array) -> Array:
        rows, columns, values = self.entries
        return self.segments.gather_and_sum(columns, rows, values, dense, self.shape[1])

    def unexplained(self, totals: Array) -> Array:
        """For each column, the sum of v·(1 - v / total) over its values v, with the total of their row."""
        xp, (rows, columns, values) = self.segments.xp, self.triplets
        whole = xp.take(xp.where(totals == 0, 1.0, totals), rows)
        return self.segments.bincount(columns, values * (1 - values / whole), self.shape[1])

    def cross(self, scale: Array, other: "Sparse") -> Array:
        """The dense product of the transpose, the diagonal matrix `scale` and `other`."""
        ops, size = self.segments.ops, other.shape[1]
        width = min(size, 16)
        identity = ops.xp.concat([ops.eye(size, scale), ops.full((size, -size % width), 0, scale)], axis=1)

        def some(first: Any, count: int) -> Array:
            columns = other.times(ops.slice_rows(identity, first, count, -1))
            return self.transposed_times(columns * scale[:, None])

        return self.segments.blocks.map(some, identity.shape[1], width)[:, :size]

    def components(self) -> tuple[Array, Array]:
        """A number for each row and for each column, the same exactly where entries link them."""
        ops, xp, flow = self.segments.ops, self.segments.xp, self.segments.flow
        rows, columns, values = self.entries
        ends = rows, xp.where(values != 0, columns + self.shape[0], rows)

        def hook(roots: Array) -> tuple[Array, Array]:
            # Each root points to the largest root that its tree touches, and then the trees are flattened.
            a, b = (xp.take(roots, end) for end in ends)
            parent = self.segments.max_at(roots, xp.minimum(a, b), xp.maximum(a, b))
            # Each turn halves the depth, so 64 flatten any tree.
            flat = flow.loop(lambda p: xp.any(p != xp.take(p, p)), lambda p: xp.take(p, p), parent, limit=64)
            return flat, xp.any(a != b)

        alone = ops.cast(ops.arange(sum(self.shape), rows), rows.dtype)
        roots = flow.settle(hook, alone, xp.any(alone >= 0), limit=sum(self.shape))
        return roots[: self.shape[0]], roots[self.shape[0] :]
