"""What differs between the kinds of clustered errors."""

from typing import NamedTuple, Protocol

from anyols._array import Array, Backend
from anyols._inputs import Codes
from anyols._rows import Rows
from anyols._vcov.scores import Scores


class Term(NamedTuple):
    """The part of the meat that comes from one way of clustering, before its small-sample factor."""

    meat: Array
    clusters: Array
    unidentified: Array | None = None


class ClusterKind(Protocol):
    def table(self, rows: Rows, scores: Scores, codes: Codes) -> Array:
        """Sums by cluster, `(..., a, b, count)`. The entry `[..., -1, -1, :]` counts the rows in use."""

    def term_of_table(self, scores: Scores, table: Array) -> Term: ...

    def term(self, rows: Rows, scores: Scores, codes: Codes) -> Term:
        """`term_of_table` for rows that hold their clusters whole, by any route that saves the table."""

    def factor(self, scores: Scores, clusters: Array) -> Array: ...


def clusters_in(ops: Backend, table: Array) -> Array:
    return ops.columns.total(ops.cast(table[..., -1:, -1, :] != 0, table.dtype))
