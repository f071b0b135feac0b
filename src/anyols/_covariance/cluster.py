"""Cluster-robust errors (Liang and Zeger 1986), in several dimensions (Cameron, Gelbach and Miller 2011)."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anyols._backends import Array, Backend, Frame, compiled, frames
from anyols._covariance.estimator import Covariance, Errors, Labels
from anyols._covariance.jackknife import jackknife
from anyols._covariance.scores import frame_of, score_values
from anyols._inputs.labels import Codes
from anyols._inputs.options import check_choice
from anyols._masks import flag, positive
from anyols._rows import ArrayRows, Block, renumber
from anyols._solver import Solution
from anyols._status import Status

T = TypeVar("T")

_MOST_WAYS = 6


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

    def __init__(self, *ids: Any, kind: str = "CR1") -> None:
        check_choice("kind", kind, ("CR1", "CR3"))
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

    def columns(self) -> dict[str, Any]:
        several = len(self.ids) > 1
        return {f"cluster ids{i + 1 if several else ''}": ids for i, ids in enumerate(self.ids)}

    def relabelled(self, find: Callable[[Any], Any]) -> Covariance:
        return Cluster(*map(find, self.ids), kind=self.kind)

    def require_ids(self) -> None:
        if not self.ids:
            raise ValueError("Cluster() has no ids, which only ols_chunks supplies. Pass Cluster(ids).")

    def bind(self, rows: ArrayRows) -> tuple[ArrayRows, Labels]:
        self.require_ids()
        return super().bind(rows)

    def estimate(self, rows: ArrayRows, solution: Solution, labels: Labels) -> Errors:
        ways = list(labels.values())
        ops, outside = rows.ops, outside_range(rows.ops, ways)
        if self.kind == "CR3":
            return jackknife_errors(
                ops, *jackknife(rows, solution, ways[0]), _cluster_count(rows, ways[0]), outside
            )
        terms = [_term(rows, solution, intersection(rows, part)) for part in subsets(ways)]
        return combined(ops, solution, terms, outside)

    def describe(self, ways: int = 0) -> str:
        ways = ways or len(self.ids)
        return f"{ways}-way " * (ways > 1) + f"clustered ({self.kind})"

    def __repr__(self) -> str:
        return f"<anyols.Cluster: {self.describe()}>"


def subsets(ways: Sequence[T]) -> list[tuple[T, ...]]:
    """Every choice of one or more ways. Choice i has the ways of the binary digits of i + 1."""
    return [tuple(way for j, way in enumerate(ways) if i >> j & 1) for i in range(1, 2 ** len(ways))]


@compiled
def score_sums(rows: ArrayRows, solution: Solution, codes: Codes) -> Array:
    """The sums by label of the scores, and after them of the rows in use: `(..., k, q + 1, count)`."""
    return rows.add_up(_own_sums, codes, frame_of(rows.ops, solution))


def _own_sums(rows: ArrayRows, codes: Codes, frame: Frame) -> Array:
    *lead, q = frame.beta.shape
    if rows.fused and codes.ids.ndim == 1:
        return rows.sweep(_fused_sums, frame, codes, fusable=True)
    sums = rows.sum_by(codes.ids, codes.count, _flat_scores, frame, outputs=2 * math.prod(frame.beta.shape))
    return rows.ops.xp.reshape(sums, (*lead, q + 1, codes.count))


@compiled
def row_counts(rows: ArrayRows, codes: Codes) -> Array:
    """How many rows of each label are in use, `(..., 1, count)`."""
    return rows.add_up(
        lambda own, ids: own.sum_by(ids, codes.count, _presence, own.batch, own.dtype), codes.ids
    )


def outside_range(ops: Backend, labels: Sequence[Codes]) -> Array | None:
    """The status of traced Codes, which could not be checked on entry."""
    traced = [codes for codes in labels if ops.is_traced(codes.ids)]
    flaws = [ops.xp.any((c.ids < 0) | (c.ids >= c.count), axis=-1, keepdims=True) for c in traced]
    return flag(ops, functools.reduce(operator.or_, flaws), Status.BAD_LABELS) if flaws else None


def label_status(ops: Backend, count: Array, outside: Array | None) -> Array:
    """The status that goes with `count` clusters."""
    status = flag(ops, count == 1, Status.ONE_CLUSTER)
    return status if outside is None else status | outside


def _fused_sums(ops: Backend, block: Block, frame: Frame, codes: Codes) -> Array:
    ids = ops.slice_rows(codes.ids, block.start, block.X.shape[-2], -1)
    return ops.score_sums(block.X, block.y, block.weights, frame, ids, codes.count)


def _flat_scores(ops: Backend, block: Block, frame: Frame) -> Array:
    scores = frames.counted_scores(ops, block.X, block.y, block.weights, frame)
    return ops.xp.reshape(scores, (*scores.shape[:-3], -1, scores.shape[-1]))


def _presence(ops: Backend, block: Block, batch: tuple[int, ...], dtype: Any) -> Array:
    if block.weights is None:
        return ops.full((*batch, 1, block.X.shape[-2]), 1, block.X, dtype)
    return ops.cast(block.weights != 0, dtype)[..., None, :]


@compiled
def _cluster_count(rows: ArrayRows, codes: Codes) -> Array:
    return rows.ops.cast(rows.ops.xp.count_nonzero(row_counts(rows, codes), axis=-1), rows.dtype)


def intersection(rows: ArrayRows, ways: Sequence[Codes]) -> Codes:
    """Labels for the cells in which `ways` cross. There are never more than rows."""
    if len(ways) == 1:
        return ways[0]
    ops, n, cells = rows.ops, ways[0].ids.shape[-1], math.prod(way.count for way in ways)
    if cells > n and not rows.whole and not any(ops.is_traced(way.ids) for way in ways):
        levels, ids = ops.number_sharded(*(way.ids for way in ways))
        return Codes(ids, len(levels))
    if cells > n:
        rows.gathered("Multi-way clustering on traced Codes with more combinations than rows")
        ids = renumber(ops, *(way.ids for way in ways))
        return Codes(ids, n if ops.is_traced(ids) else int(ops.xp.max(ids)) + 1)
    return Codes(functools.reduce(lambda ids, way: ids * way.count + way.ids, ways[1:], ways[0].ids), cells)


def _term(rows: ArrayRows, solution: Solution, codes: Codes) -> tuple[Array, Array]:
    """The sum over clusters of their score's outer product, and the number of clusters."""
    if codes.count == rows.length and codes.ids.ndim == 1:
        count = _cluster_count(rows, codes)
        if not rows.ops.may_hold(count != codes.count):
            return _rows_as_clusters(rows, solution), count  # sums by cluster would be all the scores
    return outer_sums(rows.ops, score_sums(rows, solution, codes))


@compiled
def outer_sums(ops: Backend, table: Array) -> tuple[Array, Array]:
    """A term, from a table of `score_sums`."""
    sums, present = table[..., :-1, :], table[..., :1, -1, :] != 0
    return ops.cross(sums, sums), ops.total(ops.cast(present, table.dtype))


@compiled
def _rows_as_clusters(rows: ArrayRows, solution: Solution) -> Array:
    def outer(ops: Backend, block: Block, frame: Frame) -> Array:
        return ops.score_gram(block.X, block.y, block.weights, frame, False)

    return rows.sweep(outer, frame_of(rows.ops, solution), outputs=score_values(solution), fusable=True)


@compiled
def combined(
    ops: Backend,
    solution: Solution,
    terms: list[tuple[Array, Array]],
    outside: Array | None,
) -> Errors:
    """Add the terms of the `subsets` by inclusion and exclusion, each with its own G/(G - 1)."""
    nobs = ops.cast(solution.nobs, solution.beta.dtype)
    adjustment = (nobs - 1) / positive(ops, ops.cast(solution.nobs - solution.rank, nobs.dtype))
    signs = [1 if (i + 1).bit_count() % 2 else -1 for i in range(len(terms))]
    meat = sum(
        term * (sign * adjustment * count / positive(ops, count - 1))[..., None, None]
        for sign, (term, count) in zip(signs, terms, strict=True)
    )
    fewest = functools.reduce(ops.xp.minimum, (count for _, count in terms))
    return Errors(meat=meat, df=fewest - 1, status=label_status(ops, fewest, outside))


@compiled
def jackknife_errors(
    ops: Backend, meat: Array, unidentified: Array, count: Array, outside: Array | None
) -> Errors:
    meat = meat * ((count - 1) / positive(ops, count))[..., None, None]
    return Errors(
        meat=meat, df=count - 1, unidentified=unidentified, status=label_status(ops, count, outside)
    )
