"""Ways to pick some of the rows. Each is applied to every array that has an entry for each row."""

import math
from typing import Any, NamedTuple, TypeAlias

from anyols._array import Array, Backend, take_last


class Span(NamedTuple):
    """Every `step`-th of `size` rows from `start`."""

    start: Any
    size: int
    step: int = 1

    def of_vector(self, ops: Backend, vector: Array) -> Array:
        if self.step == 1:
            return ops.slice_rows(vector, self.start, self.size, -1)
        return vector[..., self.start : self.start + self.size : self.step]

    def of_matrix(self, ops: Backend, matrix: Array) -> Array:
        if self.step == 1:
            return ops.slice_rows(matrix, self.start, self.size, -2)
        return matrix[..., self.start : self.start + self.size : self.step, :]

    def of_weights(self, ops: Backend, weights: Array | None, dtype: Any) -> Array | None:
        return None if weights is None else ops.cast(self.of_vector(ops, weights), dtype)


class Positions(NamedTuple):
    """The rows at `index`, where -1 is an absent row.

    Its first `axes` go with the arrays' batch axes, and any more before the last make further problems.
    """

    index: Array
    axes: int
    start: Any

    def of_vector(self, ops: Backend, vector: Array) -> Array:
        return self.of_matrix(ops, vector[(*[None] * (self.axes + 1 - vector.ndim), ..., None)])[..., 0]

    def of_matrix(self, ops: Backend, matrix: Array) -> Array:
        xp, index = ops.xp, self.index
        flat = xp.reshape(xp.where(index < 0, 0, index), (*index.shape[: self.axes], -1))
        if math.prod(flat.shape[:-1]) == 1:
            rows, batch = ops.take_rows(matrix, xp.reshape(flat, (-1,))), matrix.shape[:-2]
        elif math.prod(matrix.shape[:-2]) == 1:
            rows, batch = ops.take_rows(matrix, xp.reshape(flat, (-1,))), flat.shape[:-1]
        else:
            rows = take_last(ops, matrix[..., :, :].mT, flat[..., None, :]).mT
            batch = rows.shape[:-2]
        return xp.reshape(rows, (*batch, *index.shape[self.axes :], matrix.shape[-1]))

    def of_weights(self, ops: Backend, weights: Array | None, dtype: Any) -> Array:
        if weights is None:
            return ops.cast(self.index >= 0, dtype)
        return ops.xp.where(self.index >= 0, ops.cast(self.of_vector(ops, weights), dtype), 0.0)


Pick: TypeAlias = Span | Positions
