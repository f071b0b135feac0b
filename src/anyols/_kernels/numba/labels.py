"""Kernels on the labels of rows."""

import numpy as np

from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import Int, least, most
from anyols._kernels.numba.memory import integers
from anyols._kernels.numba.tasks import address


def by_label(ids: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`Segments.by_label`, by counting."""
    ids, order, edges = (
        np.require(ids, np.int64, "C"),
        np.empty(len(ids), np.int64),
        np.zeros(count + 2, np.int64),
    )
    _counting_sort()(address(ids), len(ids), count, address(order), address(edges))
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
