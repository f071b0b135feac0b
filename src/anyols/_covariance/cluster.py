"""Cluster-robust errors (Liang and Zeger 1986), in several dimensions (Cameron, Gelbach and Miller 2011)."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from anyols._backends import Array, Backend, compiled
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._covariance.jackknife import jackknife
from anyols._covariance.scores import score_values, standardise
from anyols._inputs.labels import Codes
from anyols._inputs.options import check_choice
from anyols._masks import flag, positive
from anyols._rows import ArrayRows, Block, renumber
from anyols._solver import Solution
from anyols._status import Status

_MOST_WAYS = 6


class Cluster(Covariance):
    """Errors that may be correlated in any way within a cluster.

    Parameters
    ----------
    *ids : labels, shape (n,)
        The cluster of each row: integers, strings, dates or `Codes`. Several give multi-way clustering.
    kind : {"CR1", "CR3"}
        "CR1" has the factor G/(G - 1)·(n - 1)/(n - rank). "CR3" is the jackknife over clusters, which is
        safer when they are few or uneven; it is one-way only.

    Examples
    --------
    >>> fit = anyols.ols([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 3, 7], cov=anyols.Cluster(list("aabbcc")))
    >>> fit.stderr.round(3), float(fit.df_inference)
    (array([0.561, 0.113]), 2.0)
    """

    def __init__(self, *ids: Any, kind: str = "CR1") -> None:
        check_choice("kind", kind, ("CR1", "CR3"))
        if not 1 <= len(ids) <= _MOST_WAYS:
            raise ValueError(
                f"Cluster has {len(ids)} sets of ids. Pass 1 to {_MOST_WAYS}, each with a label for "
                "every row."
            )
        if kind == "CR3" and len(ids) > 1:
            raise ValueError(
                'Cluster(kind="CR3") is not supported with several sets of ids. Pass one, or use "CR1".'
            )
        self.ids, self.kind = ids, kind

    def columns(self) -> dict[str, Any]:
        several = len(self.ids) > 1
        return {f"cluster ids{i + 1 if several else ''}": ids for i, ids in enumerate(self.ids)}

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        ways = list(labels.values())
        if self.kind == "CR3":
            meat, unidentified = jackknife(rows, solution, ways[0])
            return _jackknife_errors(rows, meat, unidentified, ways[0])
        subsets = [part for size in range(len(ways)) for part in itertools.combinations(ways, size + 1)]
        terms = [_term(rows, solution, _intersection(rows.ops, part)) for part in subsets]
        return _combined(
            rows, solution, terms, ways, signs=tuple((-1) ** (len(part) + 1) for part in subsets)
        )

    def describe(self) -> str:
        ways = f"{len(self.ids)}-way " if len(self.ids) > 1 else ""
        return f"{ways}clustered ({self.kind})"

    def __repr__(self) -> str:
        return f"<anyols.Cluster: {self.describe()}>"


def score_sums(rows: ArrayRows, solution: Solution, codes: Codes) -> Array:
    """The sum of the scores of each label, `(..., k, q, count)`."""
    sums = rows.sum_by(codes.ids, codes.count, _flat_scores, solution, outputs=score_values(solution))
    return rows.ops.xp.reshape(sums, (*solution.beta.shape, codes.count))


def row_counts(rows: ArrayRows, codes: Codes) -> Array:
    """How many rows of each label are in use, `(..., 1, count)`."""
    return rows.sum_by(codes.ids, codes.count, _presence, rows.batch, rows.dtype)


def label_status(ops: Backend, count: Array, labels: Sequence[Codes]) -> Array:
    """The status that goes with `count` clusters. Codes that were traced are checked only here."""
    status = flag(ops, count == 1, Status.ONE_CLUSTER)
    for codes in labels:
        outside = ops.xp.any((codes.ids < 0) | (codes.ids >= codes.count), axis=-1, keepdims=True)
        status = status | flag(ops, outside, Status.BAD_LABELS)
    return status


def _flat_scores(ops: Backend, block: Block, solution: Solution) -> Array:
    scores = standardise(ops, block, solution).scores
    return ops.xp.reshape(scores, (*scores.shape[:-3], -1, scores.shape[-1]))


def _presence(ops: Backend, block: Block, batch: tuple[int, ...], dtype: Any) -> Array:
    if block.weights is None:
        return ops.full((*batch, 1, block.X.shape[-2]), 1, block.X, dtype)
    return ops.cast(block.weights != 0, dtype)[..., None, :]


@compiled
def _cluster_count(rows: ArrayRows, codes: Codes) -> Array:
    return rows.ops.cast(rows.ops.xp.count_nonzero(row_counts(rows, codes), axis=-1), rows.dtype)


def _intersection(ops: Backend, ways: Sequence[Codes]) -> Codes:
    """Labels for the cells in which `ways` cross. There are never more than rows."""
    if len(ways) == 1:
        return ways[0]
    n, cells = ways[0].ids.shape[-1], math.prod(way.count for way in ways)
    if cells > n:
        ids = renumber(ops, *(way.ids for way in ways))
        return Codes(ids, n if ops.is_traced(ids) else int(ops.xp.max(ids)) + 1)
    return Codes(functools.reduce(lambda ids, way: ids * way.count + way.ids, ways[1:], ways[0].ids), cells)


def _term(rows: ArrayRows, solution: Solution, codes: Codes) -> tuple[Array, Array]:
    """The sum over clusters of their score's outer product, and the number of clusters."""
    ops, alone = rows.ops, codes.count == rows.length and codes.ids.ndim == 1
    count = _cluster_count(rows, codes)
    if alone and not ops.may_hold(count != codes.count):
        return _rows_as_clusters(rows, solution), count  # sums by cluster would be a matrix of all the scores
    return _clusters(rows, solution, codes), count


@compiled
def _clusters(rows: ArrayRows, solution: Solution, codes: Codes) -> Array:
    sums = score_sums(rows, solution, codes)
    return rows.ops.cross(sums, sums)


@compiled
def _rows_as_clusters(rows: ArrayRows, solution: Solution) -> Array:
    def outer(ops: Backend, block: Block) -> Array:
        scores = standardise(ops, block, solution).scores
        return ops.cross(scores, scores)

    return rows.sweep(outer, outputs=score_values(solution))


@compiled
def _combined(
    rows: ArrayRows,
    solution: Solution,
    terms: list[tuple[Array, Array]],
    ways: list[Codes],
    *,
    signs: tuple[int, ...],
) -> Errors:
    """Add the terms by inclusion and exclusion, each with its own G/(G - 1)."""
    ops, nobs = rows.ops, rows.ops.cast(solution.nobs, rows.dtype)
    adjustment = (nobs - 1) / positive(ops, ops.cast(solution.nobs - solution.rank, rows.dtype))
    meat = sum(
        term * (sign * adjustment * count / positive(ops, count - 1))[..., None, None]
        for sign, (term, count) in zip(signs, terms, strict=True)
    )
    fewest = functools.reduce(ops.xp.minimum, (count for _, count in terms))
    return Errors(meat=meat, df=fewest - 1, status=label_status(ops, fewest, ways))


@compiled
def _jackknife_errors(rows: ArrayRows, meat: Array, unidentified: Array, codes: Codes) -> Errors:
    count = _cluster_count(rows, codes)
    meat = meat * ((count - 1) / positive(rows.ops, count))[..., None, None]
    return Errors(
        meat=meat, df=count - 1, unidentified=unidentified, status=label_status(rows.ops, count, [codes])
    )
