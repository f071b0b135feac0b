"""`Accumulator`: a fit that takes its rows a chunk at a time, and can be merged, saved and resumed."""

import functools
import os
import pathlib
from collections.abc import Iterable
from typing import Any

from anyols._backends import backend_named
from anyols._backends.forks import lock_for
from anyols._backends.trees import merge_pairwise
from anyols._chunks import checkpoint
from anyols._chunks.chunked_rows import fit_digest
from anyols._chunks.digest import Digest, digest
from anyols._chunks.reading import Chunk, Part, in_chunk, read_chunk
from anyols._chunks.transfer import delivered, padded
from anyols._covariance import Classical, Covariance, choose_covariance
from anyols._inputs.options import Options
from anyols._results import Fit


class Accumulator:
    """A regression that is given its rows in chunks, and keeps only a few small triangles.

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
        # Merging digests of like size keeps rounding, and this list, to the log of the number of chunks.
        # It is only ever replaced whole, so reading it once needs no lock.
        self._digests: tuple[tuple[int, Digest], ...] = ()

    @property
    def chunks(self) -> int:
        """The number of chunks taken, which is the position to resume from."""
        return sum(count for count, _ in self._digests)

    @property
    def rows(self) -> int:
        """The number of rows taken, used or not."""
        return sum(summary.rows for _, summary in self._digests)

    def update(self, X: Any, y: Any, weights: Any = None) -> "Accumulator":
        """Take a chunk, and return this accumulator. If the chunk is refused, nothing has changed."""
        position = self.chunks
        with in_chunk(position):
            part = read_chunk(Chunk(X, y, weights), position, self._options, clustered=False)
        parts = delivered([part], backend_named(self._backend), self._options.precision)
        summary = merge_pairwise(Digest.merged, map(self._digest, parts))
        with in_chunk(position), lock_for(id(self)):
            return self._take([(1, summary)])

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Take all the chunks of `other`, which is left as it is, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other is a {type(other).__name__}. Pass an Accumulator.")
        for name, mine, theirs in zip(Options._fields, self._options, other._options, strict=True):
            if mine != theirs:
                raise ValueError(f"other has {name}={theirs!r}, but this has {mine!r}. Give both the same.")
        with lock_for(id(self)):
            return self._take(other._digests)

    def fit(self, cov: str | Covariance = "classical") -> Fit:
        """The fit of the rows so far. More can be added afterwards."""
        covariance = choose_covariance(cov)
        if not isinstance(covariance, Classical):
            raise ValueError(
                f"{covariance.describe()} errors are not supported by Accumulator, since they need the rows "
                "again. Use ols_chunks."
            )
        digests = [summary for _, summary in self._digests]
        total = (
            functools.reduce(lambda later, earlier: earlier.merged(later), digests[::-1]) if digests else None
        )
        return fit_digest(total, covariance, self._options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to exactly `path`, which holds either the old file or the whole new one."""
        target = pathlib.Path(path).resolve()
        with lock_for(target):  # the digests are read in turn too, so the last save has the newest
            checkpoint.write(target, self._options, self._digests)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, backend: str | None = None) -> "Accumulator":
        """Read a checkpoint from any device. It moves to the device of the next chunk."""
        accumulator = cls(backend=backend)
        accumulator._options, accumulator._digests = checkpoint.read(path)
        return accumulator

    def __repr__(self) -> str:
        return f"<anyols.Accumulator: {self.rows:,} rows in {self.chunks:,} chunks>"

    def _digest(self, part: Part) -> Digest:
        usual = all(part.length * count == summary.rows for count, summary in self._digests[:1])
        with in_chunk(part.position), part.rows.ops.scope(part.rows.X):
            return digest(part if usual else padded(part), self._options)

    def _take(self, more: Iterable[tuple[int, Digest]]) -> "Accumulator":
        digests = list(self._digests)
        for count, summary in more:
            for _, earlier in digests:
                earlier.check_joins(summary)
            while digests and digests[-1][0] <= count:
                size, earlier = digests.pop()
                count, summary = count + size, earlier.merged(summary)
            digests.append((count, summary))
        self._digests = tuple(digests)
        return self
