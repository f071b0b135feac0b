"""One chunk, checked and laid out as rows."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyols._backends import backend_of
from anyols._inputs.host import column_labels, series_name
from anyols._inputs.labels import Encoded, encode, label_sets, without_unlabelled
from anyols._inputs.options import Options
from anyols._inputs.problem import read_problem
from anyols._rows import DenseRows


class Chunk(NamedTuple):
    """Some rows of a regression, for `ols_chunks`.

    Parameters
    ----------
    X, y, weights
        As for `ols`, without batch axes.
    clusters : labels, or a tuple of them, optional
        The ids for `cov=Cluster()`. A label means the same in every chunk.

    Examples
    --------
    >>> chunks = [anyols.Chunk([1, 2, 3], [1, 3, 2], clusters=["a", "a", "b"]),
    ...           anyols.Chunk([4, 5, 6], [5, 3, 7], clusters=["b", "c", "c"])]
    >>> anyols.ols_chunks(chunks, cov=anyols.Cluster()).stderr.round(3)
    array([0.561, 0.113])
    """

    X: Any
    y: Any
    weights: Any = None
    clusters: Any = None


class Layout(NamedTuple):
    """What the chunks so far have been like."""

    p: int
    k: int
    labels: tuple[Any, ...] | None
    outcomes: tuple[Any, ...] | None
    outcome_axis: bool
    result_type: str
    x_eps: tuple[float, ...]
    y_eps: float
    weights: str | None
    """"precision" or "frequency", once a chunk has had any."""

    def joined(self, other: "Layout") -> "Layout":
        """The layout of both, or an error that says how `other` differs."""
        if other == self:
            return self
        if other.p != self.p:
            raise ValueError(
                f"X has {other.p} columns, but earlier rows had {self.p}. Pass the same columns."
            )
        if (other.k, other.outcome_axis) != (self.k, self.outcome_axis):
            found, before = (f"(n, {a.k})" if a.outcome_axis else "(n,)" for a in (other, self))
            raise ValueError(f"y has shape {found}, but earlier rows had {before}. Pass the same outcomes.")
        for name, theirs, mine in (("X", other.labels, self.labels), ("y", other.outcomes, self.outcomes)):
            if theirs and mine and theirs != mine:
                raise ValueError(
                    f"{name} has the columns {list(theirs)}, but earlier rows had {list(mine)}. Pass "
                    "the same "
                    "columns in the same order."
                )
        if other.weights and self.weights and other.weights != self.weights:
            raise ValueError(
                f"weights are of the {other.weights} kind, but earlier ones were of the {self.weights} kind. "
                "Use anyols.Frequency for all or for none."
            )
        return self._replace(
            labels=self.labels or other.labels,
            outcomes=self.outcomes or other.outcomes,
            result_type=max(self.result_type, other.result_type),
            x_eps=tuple(np.maximum(self.x_eps, other.x_eps).tolist()),
            y_eps=max(self.y_eps, other.y_eps),
            weights=self.weights or other.weights,
        )


@dataclasses.dataclass(frozen=True)
class Piece:
    """A chunk, or a piece of one."""

    rows: DenseRows
    clusters: Sequence[Encoded]
    layout: Layout
    position: int
    length: int
    """The number of rows given. There may be padding after them."""
    first_row: int = 0


def read_chunk(chunk: Any, position: int, options: Options, clustered: bool) -> Piece:
    X, y, weights, clusters = _as_chunk(chunk)
    ways = _ways(clusters) if clustered else {}
    with backend_of(X).scope(X):
        labels = column_labels(X) or series_name(X)
        problem = read_problem(X, y, weights, options, ways, allow_empty=True)
        rows = problem.rows.gathered("A stream of chunks")
        if rows.batch:
            raise ValueError(
                f"X has shape {tuple(rows.X.shape)}, but batches are not supported in chunks. Pass (n, p)."
            )
        if rows.tracked:
            raise TypeError(
                "The data is traced or requires grad, but chunks are not supported under jax.jit, jax.grad "
                "or autograd. Use ols, or detach the tensors."
            )
        encoded = [encode(ids, name, rows.length) for name, ids in ways.items()]
        for name, way in zip(ways, encoded, strict=True):
            rows = without_unlabelled(rows, way.missing, name)
    layout = Layout(
        rows.X.shape[-1],
        rows.y.shape[-1],
        labels,
        column_labels(y) or series_name(y),
        problem.outcome_axis,
        problem.result_type,
        problem.x_eps,
        problem.y_eps,
        None if weights is None else "frequency" if rows.frequency else "precision",
    )
    return Piece(rows, encoded, layout, position, rows.length)


def _as_chunk(chunk: Any) -> Chunk:
    if isinstance(chunk, Chunk):
        return chunk
    if isinstance(chunk, tuple | list) and len(chunk) == 2:
        return Chunk(*chunk)
    found = type(chunk).__name__ + (f" of length {len(chunk)}" if isinstance(chunk, tuple | list) else "")
    raise TypeError(
        f"It is a {found}. Give each chunk as (X, y), or as anyols.Chunk(X, y, weights, clusters)."
    )


def _ways(clusters: Any) -> dict[str, Any]:
    if clusters is None:
        raise ValueError("clusters is None, but cov is Cluster(). Give anyols.Chunk(X, y, clusters=ids).")
    return label_sets(clusters, "clusters") or {"clusters": clusters}


@contextlib.contextmanager
def in_chunk(position: int) -> Iterator[None]:
    """Put the chunk's position into the message of an error in its input."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError):
            error.args = (f"In chunk {position}: {error}",)
        raise
