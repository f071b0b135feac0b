"""One chunk, checked and laid out as rows."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anyols._backends import backend_of
from anyols._inputs import (
    Encoded,
    Layout,
    Options,
    encode,
    label_sets,
    read_problem,
    series_name,
    without_unlabelled,
)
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


def joined(earlier: Layout, later: Layout) -> Layout:
    """The layout of both, or an error that says how the `later` differs."""
    if later == earlier:
        return earlier
    if later.p != earlier.p:
        raise ValueError(f"X has {later.p} columns, but earlier rows had {earlier.p}. Pass the same columns.")
    if (later.k, later.outcome_axis) != (earlier.k, earlier.outcome_axis):
        found, before = (f"(n, {a.k})" if a.outcome_axis else "(n,)" for a in (later, earlier))
        raise ValueError(f"y has shape {found}, but earlier rows had {before}. Pass the same outcomes.")
    for name, new, old in (("X", later.labels, earlier.labels), ("y", later.outcomes, earlier.outcomes)):
        if new and old and new != old:
            raise ValueError(
                f"{name} has the columns {list(new)}, but earlier rows had {list(old)}. "
                "Pass the same columns in the same order."
            )
    if later.weights and earlier.weights and later.weights != earlier.weights:
        raise ValueError(
            f"weights are of the {later.weights} kind, but earlier ones were of the {earlier.weights} kind. "
            "Use anyols.Frequency for all or for none."
        )
    return earlier._replace(
        labels=earlier.labels or later.labels,
        outcomes=earlier.outcomes or later.outcomes,
        result_type=max(earlier.result_type, later.result_type),
        x_eps=tuple(np.maximum(earlier.x_eps, later.x_eps).tolist()),
        y_eps=max(earlier.y_eps, later.y_eps),
        weights=earlier.weights or later.weights,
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
        rows, layout = read_problem(X, y, weights, options, ways, allow_empty=True)
        rows = rows.gathered("A stream of chunks")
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
    layout = layout._replace(labels=layout.labels or series_name(X))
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
