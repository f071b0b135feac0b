"""Rows sharded over a mesh. `shard_map` keeps them there, whether the axes are automatic or explicit."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils

from anyols._array import Array, flatten, unflatten
from anyols._backends.jax.loops import merge_stack

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class MeshRows:
    """A `function` here takes a device's rows of `matrices` and of `vectors`, and all of `shared`."""

    mesh: Any
    axes: tuple[str, ...]
    known: bool
    """False where a compiler has yet to decide the layout, and splitting the rows is only a choice."""

    def reduce(self, function: Callable[..., T], merge: Any, matrices: Any, vectors: Any, shared: Any) -> T:
        """Merge, or add, the results of every device."""

        def total(*arrays: Any) -> T:
            mine = function(*arrays)
            if merge is None:
                return lax.psum(mine, self.axes)
            return merge_stack(merge, lax.all_gather(mine, self.axes))

        return self._on_each(total, jax.P(), matrices, vectors, shared)

    def map(self, function: Callable[..., T], matrices: Any, vectors: Any, shared: Any) -> T:
        """Results that have the rows on their last axis, left on their devices."""

        def rows_first(*arrays: Any) -> T:
            return jax.tree.map(lambda a: jax.numpy.moveaxis(a, -1, 0), function(*arrays))

        results = self._on_each(rows_first, jax.P(self.axes), matrices, vectors, shared)
        return jax.tree.map(lambda a: jax.numpy.moveaxis(a, 0, -1), results)

    def place(self, array: Array, axis: int, like: Array) -> Array:
        """`array`, with its rows along a negative `axis` spread as those of the matrix `like`."""
        spec = self._spec(array, axis)
        if isinstance(array, jax.core.Tracer) or isinstance(like, jax.core.Tracer):
            return array  # it is split on its way into `shard_map`
        sharding = jax.NamedSharding(like.sharding.mesh, spec)
        if len(array.sharding.device_set) > 1:
            return jax.device_put(array, sharding)
        # Each process holds the whole of it, and gives its own devices their rows.
        return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)

    def local(self, matrices: Any, vectors: Any) -> Iterator[tuple[int, Any, Any]]:
        """The first row and the concrete arrays of each device of this process."""
        for position, shard in enumerate(matrices[0].addressable_shards):
            if shard.replica_id == 0:
                mine = jax.tree.map(lambda a, at=position: a.addressable_shards[at].data, (matrices, vectors))
                yield shard.index[-2].start or 0, mine[0], mine[1]

    def _spec(self, array: Array, axis: int) -> Any:
        return jax.P(*[None] * (array.ndim + axis), self.axes)

    def _on_each(
        self, function: Callable[..., T], results: Any, matrices: Any, vectors: Any, shared: Any
    ) -> T:
        specs = tuple(
            jax.tree.map(lambda array, axis=axis: self._spec(array, axis), arrays)
            for axis, arrays in ((-2, matrices), (-1, vectors))
        )
        arrays, structure = flatten(shared, jax.Array)
        mapped = jax.shard_map(
            lambda matrices, vectors, arrays: function(matrices, vectors, unflatten(structure, iter(arrays))),
            mesh=self.mesh,
            in_specs=(*specs, jax.P()),
            out_specs=results,
            axis_names=set(self.mesh.axis_names) - set(self.mesh.manual_axes),
            check_vma=False,
        )
        if set(self.axes) <= set(self.mesh.explicit_axes):
            layouts = jax.tree.map(lambda spec: jax.NamedSharding(self.mesh, spec), specs)
            matrices, vectors = jax.reshard((matrices, vectors), layouts)
        return mapped(matrices, vectors, arrays)


def shards_of(array: Array, axis: int) -> MeshRows | None:
    """How the rows along a negative `axis` are spread, if they are."""
    traced = isinstance(array, jax.core.Tracer)
    if not traced and array.is_fully_replicated:
        return None
    sharding = jax.typeof(array).sharding if traced else array.sharding
    mesh = sharding.mesh.abstract_mesh

    def split_by(names: Any) -> tuple[str, ...]:
        names = names if isinstance(names, tuple) else () if names is None else (names,)
        return tuple(name for name in names if mesh.shape[name] > 1)

    splits = [split_by(names) for names in (*sharding.spec, *[None] * (array.ndim - len(sharding.spec)))]
    rows = splits.pop(axis)
    if any(splits):
        raise ValueError(
            f"An array of shape {array.shape} is sharded as {sharding.spec}, but only its rows may be. Shard "
            "the rows alone, or fit each device's part of a batch inside jax.shard_map."
        )
    if rows:
        return MeshRows(mesh, rows, known=True)
    free = split_by(mesh.auto_axes)
    whole_rows = array.ndim == -axis and array.shape[axis] % math.prod(mesh.shape[name] for name in free) == 0
    return MeshRows(mesh, free, known=False) if free and whole_rows else None


def number(*labels: Array) -> tuple[np.ndarray, Array]:
    """The distinct combinations of sharded labels, and each row's position among them.

    Each process sorts its own labels, and only the distinct ones are exchanged.
    """
    first = labels[0]
    own = {}
    for shards in zip(*(array.addressable_shards for array in labels), strict=True):
        columns = [np.asarray(shard.data) for shard in shards]
        own[shards[0].index[0].start] = np.rec.fromarrays(columns) if len(columns) > 1 else columns[0]
    levels = np.unique(np.concatenate([np.unique(part) for part in own.values()]))
    if not first.is_fully_addressable:
        raw = np.frombuffer(levels.tobytes(), np.uint8)  # bytes are not narrowed on the way
        sizes = multihost_utils.process_allgather(np.int32(raw.size))
        padded = multihost_utils.process_allgather(np.pad(raw, (0, sizes.max() - raw.size)))
        gathered = b"".join(row[:size].tobytes() for row, size in zip(padded, sizes, strict=True))
        levels = np.unique(np.frombuffer(gathered, levels.dtype))

    def positions(index: tuple[slice]) -> np.ndarray:
        return np.searchsorted(levels, own[index[0].start]).astype(jax.dtypes.canonicalize_dtype(int))

    if not first.committed:  # labels from the host, under jit, must stay free to follow X
        return levels, jax.numpy.asarray(positions((slice(None),)))
    return levels, jax.make_array_from_callback(first.shape, first.sharding, positions)
