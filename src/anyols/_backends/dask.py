"""Dask: line up the row chunks of several collections, and reduce or map them in one graph."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from anyols._backends.numpy.threads import serial
from anyols._backends.trees import merge_pairwise

T = TypeVar("T")

_FAN_IN = 8


class _Misaligned(Exception):
    """Chunks of unknown sizes have turned out not to pair up."""


class RowChunks:
    """Collections with the same rows, by the names that messages use. The first is a Dask collection."""

    def __init__(self, collections: dict[str, Any]) -> None:
        self._given = collections
        self._collections = _aligned(collections, measure=False)

    def reduce(self, work: Callable[[int, dict[str, Any]], T], merge: Callable[[T, T], T]) -> T:
        """Merge `work(position, chunks)` over the chunks of rows, in a tree."""
        try:
            return self._reduce(work, merge)
        except _Misaligned:
            self._collections = _aligned(self._given, measure=True)
            return self._reduce(work, merge)

    def map(self, work: Callable[[int, dict[str, Any]], Any], like: Any) -> Any:
        """The lazy array of `work(position, chunks)`, with the chunk's rows and `like`'s other axes."""
        if len(self._given) > 1 and _sizes(self._collections[0]) is None:
            self._collections = _aligned(self._given, measure=True)
        name, tasks, sources = self._tasks(work, (0,) * (like.ndim - 1))
        sizes = _sizes(self._collections[0]) or (np.nan,) * self._collections[0].npartitions
        return da.Array(
            HighLevelGraph.from_collections(name, tasks, sources),
            name,
            (sizes, *((size,) for size in like.shape[1:])),
            meta=like,
        )

    def _reduce(self, work: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        name, tasks, sources = self._tasks(work, ())
        level = list(tasks)
        while len(level) > 1:
            groups = [level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN)]
            level = [(f"merge-{name}", len(tasks) + i) for i in range(len(groups))]
            tasks |= {
                key: (functools.partial(merge_pairwise, merge), g)
                for key, g in zip(level, groups, strict=True)
            }
        return Delayed(level[0], HighLevelGraph.from_collections(name, tasks, sources), layer=name).compute(
            optimize_graph=False
        )

    def _tasks(
        self, work: Callable[..., Any], suffix: tuple[int, ...]
    ) -> tuple[str, dict[Any, Any], list[Any]]:
        """A new name, a task under it for each chunk, and what those depend on."""
        name, pieces = f"anyols-{uuid.uuid4().hex}", list(map(_pieces, self._collections))
        tasks = {
            (name, i, *suffix): (
                functools.partial(_apply, work, i, tuple(self._given)),
                *(p.key for p in chunk),
            )
            for i, chunk in enumerate(zip(*pieces, strict=True))
        }
        return name, tasks, [own[0] for own in pieces]


def _apply(work: Callable[..., T], position: int, names: Sequence[str], *chunks: Any) -> T:
    if len({len(chunk) for chunk in chunks}) > 1:
        raise _Misaligned
    with serial():  # Dask's own threads fill the cores
        return work(position, dict(zip(names, chunks, strict=True)))


def _pieces(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        return list(collection.to_delayed(optimize_graph=False).ravel())
    return list(collection.to_delayed())


def _sizes(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not np.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def _aligned(collections: dict[str, Any], measure: bool) -> list[Any]:
    """Each collection in the first one's chunks of rows, with whole rows in a chunk.

    Measuring unknown sizes reads the data, so chunks that are equally many are first taken to pair up.
    """
    given = [_whole_rows(value, name) for name, value in collections.items()]
    first, lazy = given[0], all(map(dask.is_dask_collection, given))
    unknown = lazy and any(_sizes(value) is None for value in given)
    if unknown and not measure and len({value.npartitions for value in given}) == 1:
        return given
    given = [_measured(value) if dask.is_dask_collection(value) else value for value in given]
    lead, sizes = next(iter(collections)), given[0].chunks[0]
    for name, value in zip(collections, given, strict=True):
        if len(value) != sum(sizes):
            raise ValueError(
                f"{name} has {len(value)} rows, but {lead} has {sum(sizes)}. Pass one for each row."
            )
    return [first if _sizes(first) is None else given[0], *(_in_chunks(value, sizes) for value in given[1:])]


def _whole_rows(value: Any, name: str) -> Any:
    if not dask.is_dask_collection(value):
        return value
    if value.ndim not in (1, 2):
        raise ValueError(
            f"{name} has {value.ndim} axes, but batches are not supported with Dask. Pass 1 or 2."
        )
    if not isinstance(value, da.Array) or value.ndim == 1:
        return value
    return (_measured(value) if np.isnan(value.shape[1]) else value).rechunk({1: -1})


def _measured(collection: Any) -> Any:
    if not isinstance(collection, da.Array):
        return collection.to_dask_array(lengths=True)
    # compute_chunk_sizes works in place, and the collection is the user's.
    return collection.copy().compute_chunk_sizes() if np.isnan(sum(collection.shape)) else collection


def _in_chunks(value: Any, sizes: tuple[int, ...]) -> Any:
    chunks = (sizes, *value.shape[1:])
    if isinstance(value, da.Array):
        return value.rechunk(chunks)
    return da.from_array(value, chunks, name=False, asarray=False)
