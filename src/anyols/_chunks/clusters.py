"""Clustered errors over chunks: sums by label in each, joined by label on the host."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anyols._backends import backend_of
from anyols._chunks.reading import Part
from anyols._covariance import Cluster, Errors, cluster, jackknife
from anyols._covariance.scores import slack
from anyols._inputs.labels import Codes, Levels, encode, on_device
from anyols._rows import renumber
from anyols._solver import Solution

if TYPE_CHECKING:
    from anyols._chunks.chunked_rows import ChunkedRows


class _Table(NamedTuple):
    """Sums for each combination of labels that occurs, on the last axis."""

    labels: Sequence[np.ndarray]
    sums: np.ndarray


def cluster_errors(rows: "ChunkedRows", solution: Solution, kind: str) -> tuple[Errors, int]:
    """The errors, and the number of ways that the chunks were clustered in."""
    ops, like = rows.ops, solution.beta
    tables = rows.reduce(functools.partial(_tables, solution, kind), _join_all)
    sums = (ops.asarray(table.sums, like) for table in tables)
    if kind == "CR3":
        moves = jackknife.moves_of(ops, next(sums), slack(ops, solution))
        return cluster.jackknife_errors(ops, *moves, ops.full((1,), tables[0].sums.shape[-1], like), None), 1
    terms = [cluster.outer_sums(ops, table) for table in sums]
    return cluster.combined(ops, solution, terms, None), len(terms).bit_length()


def _tables(solution: Solution, kind: str, part: Part) -> list[_Table]:
    rows, ops = part.rows, part.rows.ops
    Cluster(*part.clusters, kind=kind)  # checks their number
    ways = [
        (Codes(on_device(rows, way.ids, "clusters"), way.count), Levels.of(way).values)
        for way in part.clusters
    ]
    tables = []
    for subset in cluster.subsets(ways):
        cells = cluster.intersection(rows, [codes for codes, _ in subset])
        cells = Codes(cells.ids, ops.favoured_length(cells.count))
        if kind == "CR3":
            sums = ops.to_host(jackknife.cluster_products(rows, solution, cells))
            (present,) = ops.to_host(cluster.row_counts(rows, cells))[0].nonzero()
        else:
            sums = ops.to_host(cluster.score_sums(rows, solution, cells))
            (present,) = sums[0, -1].nonzero()
        if len(subset) == 1:
            labels = [subset[0][1][present]]
        else:
            member = np.zeros(cells.count, np.intp)
            member[ops.to_host(cells.ids)] = np.arange(rows.length)
            labels = [levels[ops.to_host(codes.ids)[member[present]]] for codes, levels in subset]
        tables.append(_Table(labels, sums if len(present) == cells.count else sums[..., present]))
    return tables


def _join_all(first: list[_Table], second: list[_Table]) -> list[_Table]:
    if len(first) != len(second):
        raise ValueError("The chunks have different numbers of sets of clusters. Give each the same sets.")
    return list(map(_join, first, second))


def _join(a: _Table, b: _Table) -> _Table:
    if not (a.sums.shape[-1] and b.sums.shape[-1]):
        return a if a.sums.shape[-1] else b
    ops, labels = backend_of(a.sums), list(map(_concatenated, a.labels, b.labels))
    keys = [encode(column, "clusters", len(column)).ids for column in labels]
    ids = keys[0] if len(keys) == 1 else renumber(ops, *keys)
    member = np.zeros(ids.max() + 1, np.intp)
    member[ids] = np.arange(len(ids))
    sums, split = np.zeros((*a.sums.shape[:-1], len(member)), a.sums.dtype), a.sums.shape[-1]
    sums[..., ids[:split]] = a.sums
    sums[..., ids[split:]] += b.sums
    return _Table([column[member] for column in labels], sums)


def _concatenated(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy would round large integers beside floats, and make text of numbers beside text."""
    if a.dtype.kind == b.dtype.kind:
        return np.concatenate([a, b])
    if "M" in (a.dtype.kind, b.dtype.kind) and "O" in (a.dtype.kind, b.dtype.kind):
        return np.concatenate([a.astype("M8[ns]"), b.astype("M8[ns]")])
    return np.concatenate([a.astype(object), b.astype(object)])
