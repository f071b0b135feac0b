"""Cluster-robust errors (Liang and Zeger 1986), in several dimensions (Cameron, Gelbach and Miller 2011)."""

import functools
from collections.abc import Callable
from typing import Any

from anyols._array import Array, compiled
from anyols._inputs import check_choice
from anyols._rows import DenseRows, Rows
from anyols._vcov import cr1, cr3
from anyols._vcov.cluster_kind import ClusterKind, Term
from anyols._vcov.cluster_tables import ChunkLabels, ClusterTable
from anyols._vcov.estimator import Covariance, Labels, Vcov
from anyols._vcov.labels import intersection, label_status, outside_range, subsets
from anyols._vcov.scores import Scores

_KINDS: dict[str, ClusterKind] = {"CR1": cr1, "CR3": cr3}
_MOST_WAYS = 6  # each doubles the number of passes


class Cluster(Covariance):
    """Errors that may be correlated in any way within a cluster.

    Parameters
    ----------
    *ids : labels, shape (n,)
        The cluster of each row: integers, strings, dates or `Codes`. Several give multi-way clustering.
        In `ols_chunks`, give none: each `Chunk` brings its own.
    kind : {"CR1", "CR3"}
        "CR1" has the factor G/(G - 1)·(n - 1)/(n - rank). "CR3" is the jackknife over clusters, which is
        safer when they are few or uneven; it is one-way only.

    Examples
    --------
    >>> fit = anyols.ols([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 3, 7], cov=anyols.Cluster(list("aabbcc")))
    >>> fit.stderr.round(3), float(fit.df_inference)
    (array([0.561, 0.113]), 2.0)
    """

    mergeable = True
    takes_clusters = True

    def __init__(self, *ids: Any, kind: str = "CR1") -> None:
        check_choice("kind", kind, tuple(_KINDS))
        if len(ids) > _MOST_WAYS:
            raise ValueError(
                f"Cluster has {len(ids)} sets of ids. Pass 1 to {_MOST_WAYS}, each with a label for "
                "every row."
            )
        if kind == "CR3" and len(ids) > 1:
            raise ValueError(
                'Cluster(kind="CR3") is not supported with several sets of ids. Pass one, or use "CR1".'
            )
        self.ids, self.kind = ids, kind
        self.needs_leverage = kind == "CR3"

    @property
    def name(self) -> str:
        return _name(self.kind, len(self.ids))

    def columns(self) -> dict[str, Any]:
        several = len(self.ids) > 1
        return {f"cluster ids{i + 1 if several else ''}": ids for i, ids in enumerate(self.ids)}

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return Cluster(*map(find, self.ids), kind=self.kind)

    def bind(self, rows: DenseRows) -> tuple[DenseRows, Labels]:
        require_ids(self)
        return super().bind(rows)

    def accumulate(self, scores: Scores, rows: Rows, labels: Labels) -> Any:
        """For each choice of the ways, a `Term`; or a table, in a chunk, whose clusters may go on."""
        kind, ways = _KINDS[self.kind], list(labels.values())
        if isinstance(ways[0], ChunkLabels):
            Cluster(*ways, kind=self.kind)  # checks their number
            return [ClusterTable.of(kind, rows, scores, some) for some in subsets(ways)], None
        terms = [kind.term(rows, scores, intersection(rows, some)) for some in subsets(ways)]
        return terms, outside_range(rows.ops, ways)

    def merge(self, first: Any, second: Any) -> Any:
        (mine, _), (theirs, _) = first, second
        if len(mine) != len(theirs):
            raise ValueError(
                "The chunks have different numbers of sets of clusters. Give each the same sets."
            )
        return list(map(ClusterTable.joined, mine, theirs)), None

    def finish(self, scores: Scores, sums: Any) -> Vcov:
        parts, status = sums
        terms = [part if isinstance(part, Term) else part.term(_KINDS[self.kind], scores) for part in parts]
        return _combine(scores, terms, status, kind=self.kind)

    def __repr__(self) -> str:
        return f"<anyols.Cluster: {self.name}>"


def require_ids(covariance: Covariance) -> None:
    if covariance.takes_clusters and not covariance.columns():
        raise ValueError("Cluster() has no ids, which only ols_chunks supplies. Pass Cluster(ids).")


def _name(kind: str, ways: int) -> str:
    return f"{ways}-way " * (ways > 1) + f"clustered ({kind})"


@compiled
def _combine(scores: Scores, terms: list[Term], outside: Array | None, *, kind: str) -> Vcov:
    """Add the terms of the `subsets` by inclusion and exclusion, each with its own small-sample factor."""
    ops, signs = scores.ops, [1 if (i + 1).bit_count() % 2 else -1 for i in range(len(terms))]
    meat = sum(
        term.meat * (sign * _KINDS[kind].factor(scores, term.clusters))[..., None, None]
        for sign, term in zip(signs, terms, strict=True)
    )
    fewest = functools.reduce(ops.xp.minimum, (term.clusters for term in terms))
    return Vcov(
        _name(kind, len(terms).bit_length()),
        meat=meat,
        df=fewest - 1,
        unidentified=terms[0].unidentified,
        clusters=fewest,
        status=label_status(ops, fewest, outside),
    )
