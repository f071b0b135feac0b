"""Some rows, as a pass sees them."""

from typing import Any, NamedTuple

from anyols._array import Array, Backend, Shift, pytree, static


class Counts(NamedTuple):
    nobs: Array
    log_weight: Array
    """The sum of the logs of the precision weights, for the likelihood."""


class Design(NamedTuple):
    """The design A = [1, X - shift] and the outcomes y - shift, transposed, and not weighted."""

    x: Array  # (..., p, rows)
    y: Array  # (..., k, rows)
    ones: Array | None = None
    """(..., 1, rows): the first column, if a rotation of the rows has left it uneven."""

    def combine(self, matrix: Array, intercept: bool) -> Array:
        """`matrix` times Aᵀ. Without an intercept, A has no ones."""
        if not intercept:
            return matrix @ self.x
        product = matrix[..., 1:] @ self.x
        product += matrix[..., :1] if self.ones is None else matrix[..., :1] * self.ones
        return product

    def first_column(self, ops: Backend) -> Array:
        shape = (*self.x.shape[:-2], 1, self.x.shape[-1])
        return ops.full(shape, 1, self.x) if self.ones is None else self.ones


@pytree
class Block:
    """Rows as they are stored. A row of weight zero is absent, whatever it holds."""

    X: Array  # (..., rows, p)
    y: Array  # (..., rows, k)
    weights: Array | None  # (..., rows) in the working type; None if all are one
    dtype: Any = static()
    """The working type."""
    frequency: bool = static(default=False)
    """Whether weights count repeats of a row, and are not precisions."""
    start: Any = 0
    """The position of the first row."""
    labels: Array | None = None  # (..., rows) for a `SumByLabel`

    def shifted(self, ops: Backend, shift: Shift) -> Design:
        """Absent rows come out as zeros, so that their weight removes them."""
        centre = ops.columns.centre
        return Design(centre(self.X, shift.x, self.weights), centre(self.y, shift.y, self.weights))

    def weighted(self, values: Array) -> Array:
        """`(..., c, rows)` values, times the weights."""
        return values if self.weights is None else values * self.weights[..., None, :]

    def root_weighted(self, ops: Backend, values: Array) -> Array:
        return values if self.weights is None else values * ops.xp.sqrt(self.weights)[..., None, :]

    def used(self, ops: Backend, like: Array) -> Array:
        """One for each row in use and zero for the others, in the shape `(..., a, b, rows)` of `like`."""
        ones = ops.xp.ones_like(like)
        if self.weights is None:
            return ones
        return ops.xp.where(self.weights[..., None, None, :] == 0, 0.0, ones)

    def counts(self, ops: Backend) -> Counts:
        xp, X, weights, integer = ops.xp, self.X, self.weights, ops.widest("int", self.X)
        if weights is None:
            batch = tuple(map(max, X.shape[:-2], self.y.shape[:-2]))
            return Counts(ops.full(batch, X.shape[-2], X, integer), ops.full(batch, 0, X, self.dtype))
        if self.frequency:
            return Counts(xp.sum(as_count(ops, weights, True), axis=-1), xp.zeros_like(weights[..., 0]))
        used = weights != 0
        logs = xp.log(xp.where(used, weights, 1.0))
        return Counts(ops.cast(xp.count_nonzero(used, axis=-1), integer), ops.columns.total(logs))

    def row_counts(self, ops: Backend) -> Counts:
        """The counts of each row of a weighted block, as floats."""
        weights: Array = self.weights
        if self.frequency:
            return Counts(weights, ops.xp.zeros_like(weights))
        used = ops.cast(weights != 0, weights.dtype)
        return Counts(used, ops.xp.log(weights + (1 - used)))


class EffectTable(NamedTuple):
    ids: Array  # (n,) the level of each row
    x: Array  # (levels, p)
    y: Array  # (levels, k)


@pytree
class View(Block):
    """All the rows as they are stored, and what a kernel that `reads_views` has still to do to them.

    Weights are in any type, and need not have the batch axes.
    """

    drop_missing: bool = static(default=False)
    origin: Shift | None = None
    effects: tuple[EffectTable, ...] = ()
    """The origin is taken off, and then these."""
    index: Array | None = None
    """The rows to read, as in `IndexedRows`."""

    @classmethod
    def of(cls, block: Block) -> "View":
        return block if isinstance(block, View) else cls(**vars(block))

    @property
    def length(self) -> int:
        return self.X.shape[-2] if self.index is None else self.index.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        stored = tuple(map(max, self.X.shape[:-2], self.y.shape[:-2]))
        return stored if self.index is None else stored + self.index.shape[len(stored) : -1]


def as_count(ops: Backend, counts: Array, frequency: bool) -> Array:
    """Integers; but frequencies can pass 2³¹ on any number of rows, so without int64 they stay floats."""
    integer = ops.widest("int", counts)
    return counts if frequency and ops.xp.iinfo(integer).bits < 64 else ops.cast(counts, integer)
