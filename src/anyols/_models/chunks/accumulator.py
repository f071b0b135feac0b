"""`Accumulator`: a fit that takes its rows a chunk at a time, and can be merged, saved and resumed."""

import os
import pathlib
from collections.abc import Iterable
from typing import Any

from anyols._array import merge_pairwise
from anyols._backends import backend_named
from anyols._fit import Fit
from anyols._forks import lock_for
from anyols._inputs import Options
from anyols._models.chunks import checkpoint
from anyols._models.chunks.reading import Chunk, Piece, in_chunk, read_chunk
from anyols._models.chunks.statistics import SufficientStatistics, statistics_of
from anyols._models.chunks.streamed import fit_statistics
from anyols._models.chunks.transfer import delivered, padded
from anyols._vcov import Covariance, choose_covariance


class Accumulator:
    """A regression that is given its rows in chunks, and keeps only a few small triangular factors.

    Threads may share one. They reduce their chunks in parallel, and take turns only to add the results.

    Parameters
    ----------
    backend : {"numpy", "cupy", "jax"}, optional
        Where to send host data.
    intercept, method, precision, missing, names
        As for `ols`.

    Examples
    --------
    >>> total = anyols.Accumulator().update([1, 2], [3.1, 4.9]).update([3, 4], [7.2, 8.8])
    >>> total.chunks, total.fit().coef.round(2)
    (2, array([1.15, 1.94]))
    """

    def __init__(
        self,
        *,
        intercept: bool = True,
        method: str = "auto",
        precision: str = "auto",
        missing: str = "raise",
        names: Any = None,
        backend: str | None = None,
    ) -> None:
        self._options, self._backend = Options.checked(intercept, method, precision, missing, names), backend
        backend_named(backend)
        # Merging statistics of like size keeps rounding, and this list, to the log of the number of chunks.
        # It is only ever replaced whole, so reading it once needs no lock.
        self._statistics: tuple[tuple[int, SufficientStatistics], ...] = ()

    @property
    def chunks(self) -> int:
        """The number of chunks taken, which is the position to resume from."""
        return sum(count for count, _ in self._statistics)

    @property
    def rows(self) -> int:
        """The number of rows taken, used or not."""
        return sum(own.rows for _, own in self._statistics)

    def update(self, X: Any, y: Any, weights: Any = None) -> "Accumulator":
        """Take a chunk, and return this accumulator. If the chunk is refused, nothing has changed."""
        position = self.chunks
        with in_chunk(position):
            piece = read_chunk(Chunk(X, y, weights), position, self._options, clustered=False)
        pieces = delivered([piece], backend_named(self._backend), self._options.precision)
        statistics = merge_pairwise(SufficientStatistics.merged, map(self._statistics_of, pieces))
        with in_chunk(position), lock_for(id(self)):
            return self._take([(1, statistics)])

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Take all the chunks of `other`, which is left as it is, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other is a {type(other).__name__}. Pass an Accumulator.")
        for name, mine, theirs in zip(Options._fields, self._options, other._options, strict=True):
            if mine != theirs:
                raise ValueError(f"other has {name}={theirs!r}, but this has {mine!r}. Give both the same.")
        with lock_for(id(self)):
            return self._take(other._statistics)

    def fit(self, cov: str | Covariance = "classical") -> Fit:
        """The fit of the rows so far. More can be added afterwards."""
        covariance = choose_covariance(cov)
        if covariance.reads_rows:
            raise ValueError(
                f"{covariance.name} errors are not supported by Accumulator, since they need the rows "
                "again. Use ols_chunks."
            )
        total = None
        for _, earlier in reversed(self._statistics):
            total = earlier if total is None else earlier.merged(total)
        return fit_statistics(total, covariance, self._options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to exactly `path`, which holds either the old file or the whole new one."""
        target = pathlib.Path(path).resolve()
        with lock_for(target):  # the statistics are read in turn too, so the last save has the newest
            checkpoint.write(target, self._options, self._statistics)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, backend: str | None = None) -> "Accumulator":
        """Read a checkpoint from any device. It moves to the device of the next chunk."""
        accumulator = cls(backend=backend)
        accumulator._options, accumulator._statistics = checkpoint.read(path)
        return accumulator

    def __repr__(self) -> str:
        return f"<anyols.Accumulator: {self.rows:,} rows in {self.chunks:,} chunks>"

    def _statistics_of(self, piece: Piece) -> SufficientStatistics:
        usual = all(piece.length * count == own.rows for count, own in self._statistics[:1])
        with in_chunk(piece.position), piece.rows.ops.scope(piece.rows.X):
            return statistics_of(piece if usual else padded(piece), self._options)

    def _take(self, more: Iterable[tuple[int, SufficientStatistics]]) -> "Accumulator":
        kept = list(self._statistics)
        for count, statistics in more:
            for _, earlier in kept:
                earlier.check_joins(statistics)
            while kept and kept[-1][0] <= count:
                size, earlier = kept.pop()
                count, statistics = count + size, earlier.merged(statistics)
            kept.append((count, statistics))
        self._statistics = tuple(kept)
        return self
