"""Fits of Dask collections."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from anyols._array import merge_pairwise
from anyols._backends import backend_named
from anyols._fit import Fit
from anyols._inputs import Data, Frequency, Options, row_chunks, unwrap
from anyols._models.chunks.reading import Chunk, Piece, in_chunk, read_chunk
from anyols._models.chunks.streamed import ChunkSource, check_mergeable, fit_source
from anyols._models.chunks.transfer import delivered, padded
from anyols._vcov import Covariance, require_ids

T = TypeVar("T")


def ols_dask(data: Data, covariance: Covariance, options: Options) -> Fit:
    X, y, weights, by, absorb = data
    if by is not None or absorb is not None:
        name = "absorb" if by is None else "by"
        raise ValueError(f"{name} is not supported with Dask. Call .compute() first.")
    weights, frequency = unwrap(weights)
    require_ids(covariance)
    check_mergeable(covariance)
    ways = covariance.columns()
    chunks = row_chunks({"X": X, "y": y} | ({} if weights is None else {"weights": weights}), ways)
    source = DaskSource(chunks, functools.partial(_as_chunk, frequency, tuple(ways)), options, bool(ways))
    return fit_source(source, covariance, options)


def _as_chunk(frequency: bool, ways: tuple[str, ...], arguments: dict[str, Any]) -> Chunk:
    weights = Frequency(arguments["weights"]) if frequency else arguments.get("weights")
    return Chunk(arguments["X"], arguments["y"], weights, tuple(arguments[name] for name in ways))


@dataclasses.dataclass
class DaskSource(ChunkSource):
    chunks: Any
    as_chunk: Callable[[dict[str, Any]], Chunk]
    options: Options
    clustered: bool
    backend: str | None = None

    def reduce(self, work: Callable[[Piece], T], merge: Callable[[T, T], T]) -> T:
        reader = replace(self, chunks=None)  # it goes to the workers, and the graph must not
        return self.chunks.reduce(functools.partial(reader._work, work, merge), merge)

    def _work(
        self, work: Callable[[Piece], T], merge: Callable[[T, T], T], position: int, arguments: dict[str, Any]
    ) -> T:
        with in_chunk(position):
            whole = read_chunk(self.as_chunk(arguments), position, self.options, self.clustered)
        pieces = delivered([whole], backend_named(self.backend), self.options.precision)
        return merge_pairwise(merge, (work(padded(piece)) for piece in pieces))
