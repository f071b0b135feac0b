"""Rows held in arrays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from anyols._array import Array, Backend, pytree, static
from anyols._kernels import Block, View
from anyols._rows.base import Rows
from anyols._rows.picks import Pick

_FEW_COLUMNS = 24  # beyond this, a few vectors of weights are little memory beside X


@pytree
class DenseRows(Rows):
    X: Array  # (..., n, p)
    y: Array  # (..., n, k), with the same number of axes
    weights: Array | None  # (..., n)
    working_type: Any = static()
    drop_missing: bool = static(default=False)
    frequency: bool = static(default=False)

    @property
    def stored(self) -> "DenseRows":
        return self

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

    def changed(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def kernel_bytes(self, kind: type) -> int | None:
        kernel, p = self.ops.kernel(kind, self.X, self.y, self.dtype), self.X.shape[-1]
        if kernel is None or kernel.row_bytes is None:
            return None
        if kernel.reads_views:
            return kernel.row_bytes
        if self.drop_missing:  # a flag for each value, and a weight
            return kernel.row_bytes + p + 8 + (self.y.shape[-1] if kernel.row_bytes else 0)
        return kernel.row_bytes + 8 * (self.weights is not None and p < _FEW_COLUMNS)

    def view(self) -> View:
        return View(self.X, self.y, self.weights, self.dtype, self.frequency, drop_missing=self.drop_missing)

    def read(self, pick: Pick) -> Block:
        ops, xp = self.ops, self.ops.xp
        X, y = pick.of_matrix(ops, self.X), pick.of_matrix(ops, self.y)
        weights = pick.of_weights(ops, self.weights, self.dtype)
        if weights is None and self.drop_missing:
            weights = ops.full((X.shape[-2],), 1, X, self.dtype)
        if weights is not None:
            if self.frequency:  # a count that is not whole is as bad as a negative one
                weights = xp.where(weights > xp.floor(weights), -1.0, weights)
            if X.ndim > 2:
                weights = xp.broadcast_to(weights, (*map(max, X.shape[:-2], y.shape[:-2]), X.shape[-2]))
            if self.drop_missing:
                weights = _without_incomplete(ops, X, y, weights)
        return Block(X, y, weights, self.dtype, self.frequency, pick.start)

    def beside(self, vector: Array) -> Array:
        """A vector with an entry for each row, laid out as they are."""
        return vector

    def readable(self) -> Iterator[tuple[int, "DenseRows"]]:
        """The rows that this process holds, in parts, each after its position."""
        yield 0, self


def _without_incomplete(ops: Backend, X: Array, y: Array, weights: Array) -> Array:
    """Give incomplete rows weight zero, unless they hold something that is an error anyway."""
    xp = ops.xp
    missing, invalid = xp.isnan(weights), xp.isinf(weights) | (weights < 0)
    for values in (X, y):
        if not xp.isdtype(values.dtype, ("integral", "bool")):
            nan, infinite = ops.columns.row_flaws(values)
            missing, invalid = missing | nan, invalid | infinite
    return xp.where(missing & ~invalid, 0.0, weights)
