"""Rows spread over the devices of a mesh. Each device goes over its own, and only results leave it."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from anyols._array import Array, Shift, map_leaves, positive, pytree, static
from anyols._kernels import Pass, SumByLabel
from anyols._rows.dense import DenseRows

T = TypeVar("T")


@pytree
class ShardedRows(DenseRows):
    shards: Any = static(default=None)  # as from `ops.shards`
    on_one_device = False

    def reduce(self, job: Pass, labels: Array | None = None) -> Any:
        return self._on_each(lambda rows, ids, job: rows.reduce(job, ids), job.merger(self.ops), labels, job)

    def sum_by(self, job: SumByLabel, labels: Array) -> Array:
        return self._on_each(lambda rows, ids, job: rows.sum_by(job, ids), None, labels, job)

    def map(self, step: Callable[..., T], *arguments: Any, outputs: int = 0) -> T:
        def mine(matrices: Any, weights: Any, shared: Any) -> T:
            return self._local(matrices, weights).map(step, *shared, outputs=outputs)

        return self.shards.map(mine, (self.X, self.y), self.weights, arguments)

    def guess_means(self) -> Shift:
        def weighted(rows: DenseRows, *_: Any) -> tuple[Shift, Array]:
            means, weight = rows.sample_means()
            return map_leaves(lambda mean: mean * weight, means), weight

        sums, weight = self._on_each(weighted, None, None, None)
        return map_leaves(lambda total: total / positive(self.ops, weight), sums)

    def beside(self, vector: Array) -> Array:
        return self.shards.place(vector, -1, self.X)

    def readable(self) -> Iterator[tuple[int, DenseRows]]:
        if not self.traced:
            for first, matrices, weights in self.shards.local((self.X, self.y), self.weights):
                yield first, self._local(matrices, weights)

    def gathered(self, feature: str) -> DenseRows:
        if self.shards.known:
            refuse_shards(feature)
        return self._local((self.X, self.y), self.weights)

    def _on_each(self, work: Callable[..., T], merge: Any, labels: Array | None, job: Pass | None) -> T:
        def mine(matrices: Any, vectors: Any, job: Pass | None) -> T:
            weights, ids = vectors
            return work(self._local(matrices, weights), ids, job)

        return self.shards.reduce(mine, merge, (self.X, self.y), (self.weights, labels), job)

    def _local(self, matrices: tuple[Array, Array], weights: Array | None) -> DenseRows:
        X, y = matrices
        return DenseRows(X, y, weights, self.dtype, self.drop_missing, self.frequency)


def spread(rows: DenseRows) -> DenseRows:
    """`rows`, as `ShardedRows` if X is sharded."""
    ops, X = rows.ops, rows.X
    shards = ops.shards(X, -2)
    if shards is None:
        for name, array, axis in (("y", rows.y, -2), ("weights", rows.weights, -1)):
            if array is not None and (own := ops.shards(array, axis)) and own.known:
                raise ValueError(f"{name} is sharded, but X is not. Shard the rows of X in the same way.")
        return rows
    weights = None if rows.weights is None else shards.place(rows.weights, -1, X)
    y = shards.place(rows.y, -2, X)
    return ShardedRows(X, y, weights, rows.dtype, rows.drop_missing, rows.frequency, shards=shards)


def refuse_shards(feature: str) -> NoReturn:
    raise ValueError(
        f"{feature} is not supported on sharded arrays: their rows would be gathered. "
        "Put the data on one device with jax.device_put."
    )
