"""Kernels on the labels of rows."""

import numpy as np

from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import Int, least, most
from anyols._kernels.numba.memory import flags, integers


def by_label(ids: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`Segments.by_label`, by counting."""
    order, edges = np.empty(len(ids), np.int64), np.zeros(count + 2, np.int64)
    _counting_sort(np.require(ids, np.int64, "C"), len(ids), count, order, edges)
    return order, edges[:-1]


@kernel(*[Int] * 5)
def _counting_sort(ids_at: int, n: int, count: int, order_at: int, edges_at: int) -> None:
    ids, order, edges = integers(ids_at), integers(order_at), integers(edges_at)
    for i in range(n):
        edges[most(0, least(ids[i], count - 1)) + 2] += 1
    for label in range(2, count + 1):
        edges[label] += edges[label - 1]
    for i in range(n):  # each label's start moves on to its end
        label = most(0, least(ids[i], count - 1)) + 1
        order[edges[label]] = i
        edges[label] += 1


def is_nested(ids: np.ndarray, count: int, outer: np.ndarray, used: np.ndarray) -> np.bool:
    given = np.require(ids, np.int64, "C"), np.require(outer, np.int64, "C"), np.require(used, np.bool, "C")
    return np.bool(_is_nested(*given, len(ids), np.full(count, -1)))


@kernel(*[Int] * 5)
def _is_nested(ids_at: int, outer_at: int, used_at: int, n: int, seen_at: int) -> bool:
    ids, outer, used, seen = integers(ids_at), integers(outer_at), flags(used_at), integers(seen_at)
    for i in range(n):
        if used[i]:
            if seen[ids[i]] >= 0 and seen[ids[i]] != outer[i]:
                return False
            seen[ids[i]] = outer[i]
    return True
