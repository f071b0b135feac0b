"""`ols_chunks`: a fit of rows that come as a stream."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from anyols._array import Backend, merge_pairwise
from anyols._backends import backend_named
from anyols._fit import Fit
from anyols._forks import delaying_forks
from anyols._inputs import Options, check_flag, check_same_place
from anyols._models.chunks.reading import Piece, in_chunk, joined, read_chunk
from anyols._models.chunks.streamed import ChunkSource, fit_source
from anyols._models.chunks.transfer import delivered, in_few_shapes
from anyols._vcov import Covariance, choose_covariance

T = TypeVar("T")

_QUIET_SECONDS = 2  # a shorter pass needs no progress bar


def ols_chunks(
    chunks: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    backend: str | None = None,
    progress: bool | None = None,
    intercept: bool = True,
    cov: str | Covariance = "classical",
    method: str = "auto",
    precision: str = "auto",
    missing: str = "raise",
    names: Any = None,
) -> Fit:
    """Fit rows that arrive in chunks, in memory that does not depend on their number.

    Parameters
    ----------
    chunks : iterable, or a function that returns one
        Of `(X, y)` or `Chunk`. Robust errors read it twice, so it cannot then be an iterator.
    backend : {"numpy", "cupy", "jax"}, optional
        Where to send host data. A chunk of any size, such as a memory map, goes in pieces.
    progress : bool, optional
        Whether to show a progress bar. By default, after two seconds, in a terminal or notebook.
    cov : "classical", "HC0" to "HC3", Classical or Cluster
        `Cluster()` takes its ids from each `Chunk`.
    intercept, method, precision, missing, names
        As for `ols`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> anyols.ols_chunks([([1, 2], [3.1, 4.9]), ([3, 4], [7.2, 8.8])]).coef.round(2)
    array([1.15, 1.94])
    """
    covariance = choose_covariance(cov)
    options = Options.checked(intercept, method, precision, missing, names)
    if covariance.takes_clusters and covariance.columns():
        raise ValueError("cov has ids of its own. Pass Cluster(), and the ids in each anyols.Chunk.")
    return fit_source(stream(chunks, covariance, options, backend, progress), covariance, options)


def stream(chunks: Any, covariance: Covariance, options: Options, backend: Any, progress: Any) -> ChunkSource:
    if not callable(chunks) and not isinstance(chunks, Iterable):
        raise TypeError(
            f"chunks is a {type(chunks).__name__}. "
            "Pass an iterable of (X, y), or a function that returns one."
        )
    progress = None if progress is None else check_flag("progress", progress)
    return _Stream(chunks, covariance.takes_clusters, options, backend_named(backend), progress)


@dataclasses.dataclass
class _Stream(ChunkSource):
    chunks: Any
    clustered: bool
    options: Options
    target: Backend | None
    progress: bool | None
    passes: int = 0
    rows: int | None = None

    def __post_init__(self) -> None:
        self.repeatable = not isinstance(self.chunks, Iterator)

    def reduce(self, work: Callable[[Piece], T], merge: Callable[[T, T], T]) -> T | None:
        self.passes += 1
        # tqdm draws under a lock that children inherit, so a fork waits whenever it might.
        with delaying_forks():
            from tqdm.auto import tqdm

            bar = tqdm(
                desc=f"anyols, pass {self.passes}",
                total=self.rows,
                unit=" rows",
                unit_scale=True,
                leave=False,
                disable=None if self.progress is None else not self.progress,
                delay=0 if self.progress else _QUIET_SECONDS,
            )
        try:
            return merge_pairwise(merge, map(work, self._pieces(bar)))
        finally:
            with delaying_forks():
                bar.close()

    def _pieces(self, bar: Any) -> Iterator[Piece]:
        layout, like, rows = None, None, 0
        for piece in in_few_shapes(delivered(self._read(), self.target, self.options.precision)):
            with in_chunk(piece.position):
                layout = piece.layout if layout is None else joined(layout, piece.layout)
                if like is None:
                    like = piece.rows.ops.full((), 0, piece.rows.X, piece.rows.dtype)
                check_same_place(like, piece.rows.X, "X", "chunk 0")
            yield piece
            rows += piece.length
            with delaying_forks():
                bar.update(piece.length)
        self.rows = rows

    def _read(self) -> Iterator[Piece]:
        for position, chunk in enumerate(self.chunks() if callable(self.chunks) else self.chunks):
            with in_chunk(position):
                piece = read_chunk(chunk, position, self.options, self.clustered)
            if piece.length:
                yield piece
