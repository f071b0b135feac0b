"""Dask: line up the row chunks of several collections, and reduce or map them in one graph."""

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import array_api_compat as compat
import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from anyols._array import merge_pairwise
from anyols._backends.numpy.threads import at_most

T = TypeVar("T")

_FAN_IN = 8  # results that one task merges


class _Misaligned(Exception):
    """Chunks of unknown sizes have turned out not to pair up."""


class RowChunks:
    """Collections with the same rows, by the names that messages use. The first is a Dask collection."""

    def __init__(self, collections: dict[str, Any]) -> None:
        self._given = {name: _whole_rows(value, name) for name, value in collections.items()}
        lazy = {name: value for name, value in self._given.items() if dask.is_dask_collection(value)}
        # Optimised one by one, frames would each get a shuffle of their own, with rows in another order.
        self._own = {name: _pieces(value, optimise=len(lazy) == 1) for name, value in lazy.items()}
        self._sizes = {name: _known_sizes(value) for name, value in lazy.items()}
        # Measuring unknown sizes reads the data, so chunks that are equally many are first taken to pair up.
        paired = len(lazy) == len(collections) and len({len(own) for own in self._own.values()}) == 1
        assume_paired = paired and None in self._sizes.values()
        self._pieces = list(self._own.values()) if assume_paired else self._aligned()

    def reduce(self, work: Callable[[int, dict[str, Any]], T], merge: Callable[[T, T], T]) -> T:
        """Merge `work(position, chunks)` over the chunks of rows, in a tree."""
        try:
            return self._reduce(work, merge)
        except _Misaligned:
            self._pieces = self._aligned()
            return self._reduce(work, merge)

    def map(self, work: Callable[[int, dict[str, Any]], Any], like: Any) -> Any:
        """The lazy array of `work(position, chunks)`, with the chunk's rows and `like`'s other axes."""
        if len(self._given) > 1:
            self._pieces = self._aligned()
        name, tasks = self._tasks(work, (0,) * (like.ndim - 1))
        sizes = next(iter(self._sizes.values())) or (np.nan,) * len(tasks)
        chunks = (sizes, *((size,) for size in like.shape[1:]))
        return da.Array(self._graph(name, tasks), name, chunks, meta=like)

    def _reduce(self, work: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        name, tasks = self._tasks(work, ())
        level, merge_all = list(tasks), functools.partial(merge_pairwise, merge)
        while len(level) > 1:
            groups = [level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN)]
            level = [(f"merge-{name}", len(tasks) + i) for i in range(len(groups))]
            tasks |= {key: (merge_all, group) for key, group in zip(level, groups, strict=True)}
        return Delayed(level[0], self._graph(name, tasks), layer=name).compute(optimize_graph=False)

    def _tasks(self, work: Callable[..., Any], suffix: tuple[int, ...]) -> tuple[str, dict[Any, Any]]:
        """A new name, and a task under it for each chunk."""
        name, names = f"anyols-{uuid.uuid4().hex}", tuple(self._given)
        return name, {
            (name, i, *suffix): (functools.partial(_apply, work, i, names), *(piece.key for piece in chunk))
            for i, chunk in enumerate(zip(*self._pieces, strict=True))
        }

    def _graph(self, name: str, tasks: dict[Any, Any]) -> HighLevelGraph:
        sources = {tuple(piece.__dask_layers__()): piece for pieces in self._pieces for piece in pieces}
        return HighLevelGraph.from_collections(name, tasks, list(sources.values()))

    def _aligned(self) -> list[list[Any]]:
        """The pieces of each collection, cut as those of the first."""
        unknown = [name for name, sizes in self._sizes.items() if not sizes]
        lengths = {name: list(map(dask.delayed(len), self._own[name])) for name in unknown}
        (measured,) = dask.compute(lengths, optimize_graph=False)
        self._sizes |= {name: tuple(sizes) for name, sizes in measured.items()}
        lead, aligned = next(iter(self._given)), []
        wanted: Any = self._sizes[lead]
        for name, value in self._given.items():
            sizes = self._sizes.get(name) or (len(value),)
            if sum(sizes) != sum(wanted):
                raise ValueError(
                    f"{name} has {sum(sizes)} rows, but {lead} has {sum(wanted)}. Pass one for each row."
                )
            if name in self._own:
                aligned.append(self._own[name] if sizes == wanted else _recut(self._own[name], sizes, wanted))
            else:
                aligned.append([dask.delayed(_rows(value, *span), traverse=False) for span in _spans(wanted)])
        return aligned


def _apply(work: Callable[..., T], position: int, names: Sequence[str], *chunks: Any) -> T:
    if len({len(chunk) for chunk in chunks}) > 1:
        raise _Misaligned
    with at_most(1):  # Dask's own threads fill the cores
        return work(position, dict(zip(names, chunks, strict=True)))


def _whole_rows(value: Any, name: str) -> Any:
    if not dask.is_dask_collection(value):
        return value
    if value.ndim not in (1, 2):
        raise ValueError(
            f"{name} has {value.ndim} axes, but batches are not supported with Dask. Pass 1 or 2."
        )
    if not isinstance(value, da.Array) or value.ndim == 1:
        return value
    # compute_chunk_sizes works in place, and the array is the user's.
    return (value.copy().compute_chunk_sizes() if np.isnan(value.shape[1]) else value).rechunk({1: -1})


def _pieces(collection: Any, optimise: bool) -> list[Any]:
    pieces = collection.to_delayed(optimize_graph=optimise)
    return list(pieces.ravel() if isinstance(collection, da.Array) else pieces)


def _known_sizes(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not np.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def _spans(sizes: Sequence[int]) -> list[tuple[int, int]]:
    return list(itertools.pairwise([0, *itertools.accumulate(sizes)]))


def _recut(pieces: list[Any], sizes: Sequence[int], wanted: Sequence[int]) -> list[Any]:
    """Frames stay frames, so that their indexes can be compared."""
    starts, cut = [start for start, _ in _spans(sizes)], []
    for first, end in _spans(wanted):
        low = int(np.searchsorted(starts, first, "right")) - 1
        touched = range(low, max(low + 1, int(np.searchsorted(starts, end))))
        parts = [dask.delayed(_rows)(pieces[i], max(0, first - starts[i]), end - starts[i]) for i in touched]
        cut.append(parts[0] if len(parts) == 1 else dask.delayed(_joined)(parts))
    return cut


def _rows(value: Any, first: int, end: int) -> Any:
    return getattr(value, "iloc", value)[first:end]


def _joined(parts: list[Any]) -> Any:
    if not hasattr(parts[0], "iloc"):
        return compat.array_namespace(parts[0]).concat(parts)
    from dask.dataframe.dispatch import concat

    return concat(parts)
