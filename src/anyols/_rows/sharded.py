"""Rows spread over the devices of a mesh. Only the results of a step leave a device."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from anyols._backends import Array, Shards, pytree, static
from anyols._masks import positive
from anyols._rows.memory import ArrayRows

T = TypeVar("T")


@pytree
@dataclasses.dataclass(frozen=True)
class ShardedRows(ArrayRows):
    shards: Shards = static(default=None)

    @property
    def whole(self) -> bool:
        return False

    def beside(self, vector: Array) -> Array:
        return self.shards.place(vector, -1, self.X)

    def means(self) -> tuple[Array, Array, Array]:
        ops = self.ops

        def weighted(rows: ArrayRows, _: None) -> tuple[Array, Array, Array]:
            x, y, weight = rows.means()
            return x * weight, y * weight, weight

        x, y, weight = self.add_up(weighted, None)
        return x / positive(ops, weight), y / positive(ops, weight), weight

    def sweep(self, step: Callable[..., T], *arguments: Any, merge: Any = None, **hints: Any) -> T:
        def mine(matrices: Any, vectors: Any, shared: Any) -> T:
            return self._local(matrices, vectors).sweep(step, *shared, merge=merge, **hints)

        return self.shards.reduce(mine, merge, (self.X, self.y), (self.weights,), arguments)

    def map(self, step: Callable[..., T], *arguments: Any, outputs: int = 0) -> T:
        def mine(matrices: Any, vectors: Any, shared: Any) -> T:
            return self._local(matrices, vectors).map(step, *shared, outputs=outputs)

        return self.shards.map(mine, (self.X, self.y), (self.weights,), arguments)

    def add_up(self, function: Callable[..., T], labels: Any, *arguments: Any) -> T:
        def mine(matrices: Any, vectors: Any, shared: Any) -> T:
            return function(self._local(matrices, vectors), vectors[1], *shared)

        return self.shards.reduce(mine, None, (self.X, self.y), (self.weights, labels), arguments)

    def readable(self) -> Iterator[tuple[int, ArrayRows]]:
        if not self.traced:
            for first, matrices, vectors in self.shards.local((self.X, self.y), (self.weights,)):
                yield first, self._local(matrices, vectors)

    def gathered(self, feature: str) -> ArrayRows:
        if self.shards.known:
            refuse_shards(feature)
        return self._local((self.X, self.y), (self.weights,))

    def _local(self, matrices: Any, vectors: Any) -> ArrayRows:
        return ArrayRows(matrices[0], matrices[1], vectors[0], self.dtype, self.drop_missing, self.frequency)


def spread(rows: ArrayRows) -> ArrayRows:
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
