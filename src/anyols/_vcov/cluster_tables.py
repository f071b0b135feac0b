"""Sums by cluster in a chunk of rows. Each chunk numbers its own labels, so tables are joined by label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyols._backends import backend_of
from anyols._inputs import Codes, encode
from anyols._rows import Rows, renumber
from anyols._vcov.cluster_kind import ClusterKind, Term
from anyols._vcov.labels import intersection
from anyols._vcov.scores import Scores


class ChunkLabels(NamedTuple):
    codes: Codes
    levels: np.ndarray


class ClusterTable(NamedTuple):
    """On the host: sums for each combination of labels that occurs, on the last axis."""

    labels: Sequence[np.ndarray]
    sums: np.ndarray

    @classmethod
    def of(cls, kind: ClusterKind, rows: Rows, scores: Scores, ways: Sequence[ChunkLabels]) -> "ClusterTable":
        ops, cells = rows.ops, intersection(rows, [way.codes for way in ways])
        cells = Codes(cells.ids, ops.blocks.favoured_length(cells.count))
        sums = ops.to_host(kind.table(rows, scores, cells))
        (present,) = sums[-1, -1].nonzero()
        if len(ways) == 1:
            labels = [ways[0].levels[present]]
        else:
            member = np.zeros(cells.count, np.intp)
            member[ops.to_host(cells.ids)] = np.arange(rows.length)
            labels = [way.levels[ops.to_host(way.codes.ids)[member[present]]] for way in ways]
        return cls(labels, sums if len(present) == cells.count else sums[..., present])

    def term(self, kind: ClusterKind, scores: Scores) -> Term:
        return kind.term_of_table(scores, scores.ops.asarray(self.sums, scores.solution.beta))

    def joined(self, other: "ClusterTable") -> "ClusterTable":
        if not (self.sums.shape[-1] and other.sums.shape[-1]):
            return self if self.sums.shape[-1] else other
        ops, labels = backend_of(self.sums), list(map(_concatenated, self.labels, other.labels))
        keys = [encode(column, "clusters", len(column)).ids for column in labels]
        ids = keys[0] if len(keys) == 1 else renumber(ops, *keys)
        member = np.zeros(ids.max() + 1, np.intp)
        member[ids] = np.arange(len(ids))
        sums, split = np.zeros((*self.sums.shape[:-1], len(member)), self.sums.dtype), self.sums.shape[-1]
        sums[..., ids[:split]] = self.sums
        sums[..., ids[split:]] += other.sums
        return ClusterTable([column[member] for column in labels], sums)


def _concatenated(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy would round large integers beside floats, and make text of numbers beside text."""
    if a.dtype.kind == b.dtype.kind:
        return np.concatenate([a, b])
    if "M" in (a.dtype.kind, b.dtype.kind) and "O" in (a.dtype.kind, b.dtype.kind):
        return np.concatenate([a.astype("M8[ns]"), b.astype("M8[ns]")])
    return np.concatenate([a.astype(object), b.astype(object)])
