"""Kernels on a matrix in compressed rows: the links between the levels of two fixed effects."""

from typing import Any, NamedTuple

import numpy as np

from anyols._kernels.numba.buffers import aligned
from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.instructions import LANES, Int, least, most
from anyols._kernels.numba.labels import by_label
from anyols._kernels.numba.lanes import fma
from anyols._kernels.numba.memory import floats, integers, load_some, store_some, tile_at


class Compressed(NamedTuple):
    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    """Of each row's entries, and then the end of the last."""


def compressed(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> Compressed:
    """Values at the same position are added, and zeros left out. A row's entries are in no order."""
    order, starts = by_label(rows, shape[0])
    given = np.require(columns, np.int64, "C"), np.require(values, float, "C")
    matrix, places = Compressed(np.empty(len(rows)), order, starts), np.full(shape[1], -1)
    _merge(*matrix, shape[0], *given, places)
    return Compressed(_first(matrix.values, starts[-1]), _first(matrix.columns, starts[-1]), starts)


def _first(values: np.ndarray, count: int) -> np.ndarray:
    return values[:count].copy() if 2 * count < len(values) else values[:count]  # a copy frees the rest


@kernel(*[Int] * 7)
def _merge(
    values_at: int,
    columns_at: int,
    starts_at: int,
    rows: int,
    given_columns: int,
    given_values: int,
    places_at: int,
) -> None:
    """On entry, `columns` holds the positions of what is given, sorted by row."""
    values, columns, starts, places = (
        floats(values_at),
        integers(columns_at),
        integers(starts_at),
        integers(places_at),
    )
    count = 0
    for row in range(rows):
        first, starts[row] = starts[row], count
        for entry in range(first, starts[row + 1]):
            column, value = integers(given_columns)[columns[entry]], floats(given_values)[columns[entry]]
            if places[column] >= starts[row]:
                values[places[column]] += value
            elif value:
                values[count], columns[count], places[column] = value, column, count
                count += 1
    starts[rows] = count


def widened(dense: np.ndarray) -> np.ndarray:
    """A copy whose rows are whole vectors, and start on lines of the cache."""
    wide = _whole_vectors(*dense.shape)
    wide[:, : dense.shape[1]] = dense
    return wide


def _whole_vectors(rows: int, columns: int) -> np.ndarray:
    step = -(-columns // LANES) * LANES
    return aligned(rows * step).reshape(rows, step)


def times(matrix: Compressed, rows: slice, dense: np.ndarray, out: np.ndarray) -> None:
    """Some `rows` of the product with a `widened` matrix, into those of `out`."""
    _times(*matrix, rows.start, rows.stop, dense, dense.shape[1], out, out.shape[1])


@kernel(*[Int] * 9)
def _times(
    values_at: int,
    columns_at: int,
    starts_at: int,
    first: int,
    end: int,
    dense_at: int,
    step: int,
    results: int,
    width: int,
) -> None:
    values, columns, starts = floats(values_at), integers(columns_at), integers(starts_at)
    dense, out = tile_at(dense_at, step), tile_at(results, width)
    for row in range(first, end):
        for i in range(0, width, 2 * LANES):
            j, a, b = least(i + LANES, step - LANES), 0.0, 0.0
            for entry in range(starts[row], starts[row + 1]):
                value, column = values[entry], columns[entry]
                a, b = fma(value, dense[column, i], a), fma(value, dense[column, j], b)
            store_some(out, row, i, a, width - i)
            if j > i:
                store_some(out, row, j, b, width - j)


def transposed_times(matrix: Compressed, rows: slice, dense: np.ndarray, columns: int) -> np.ndarray:
    """The product of the transpose of some `rows` with those of a matrix in C order, `widened`."""
    width, out = dense.shape[1], _whole_vectors(columns, dense.shape[1])
    _transposed_times(*matrix, rows.start, rows.stop, dense, width, out, out.shape[1])
    return out


@kernel(*[Int] * 9)
def _transposed_times(
    values_at: int,
    columns_at: int,
    starts_at: int,
    first: int,
    end: int,
    dense_at: int,
    width: int,
    results: int,
    step: int,
) -> None:
    values, columns, starts = floats(values_at), integers(columns_at), integers(starts_at)
    dense, out = tile_at(dense_at, width), tile_at(results, step)
    for row in range(first, end):
        for i in range(0, width, 2 * LANES):
            j = i + LANES
            a, b = load_some(dense, row, i, width - i), load_some(dense, row, j, width - j)
            for entry in range(starts[row], starts[row + 1]):
                value, column = values[entry], columns[entry]
                out[column, i] = fma(value, a, out[column, i])
                if j < width:
                    out[column, j] = fma(value, b, out[column, j])


def unexplained(matrix: Compressed, totals: np.ndarray, columns: int) -> np.ndarray:
    out, totals = np.zeros(columns), np.ascontiguousarray(totals, float)
    _unexplained(*matrix, len(totals), totals, out)
    return out


@kernel(*[Int] * 6)
def _unexplained(
    values_at: int, columns_at: int, starts_at: int, rows: int, totals: int, results: int
) -> None:
    values, columns, starts = floats(values_at), integers(columns_at), integers(starts_at)
    for row in range(rows):
        for entry in range(starts[row], starts[row + 1]):
            floats(results)[columns[entry]] += values[entry] * (1 - values[entry] / floats(totals)[row])


def components(matrix: Compressed, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    of_rows, of_columns = np.arange(shape[0]) + shape[1], np.arange(shape[1])
    _union_find(*matrix[1:], *shape, of_rows, of_columns)
    return of_rows, of_columns


@helper
def _root(parents: Any, node: int) -> int:
    while parents[node] != node:
        parents[node] = node = parents[parents[node]]
    return node


@kernel(*[Int] * 6)
def _union_find(
    columns_at: int, starts_at: int, rows: int, count: int, labels_at: int, parents_at: int
) -> None:
    """Each row joins its columns, and then takes their label."""
    columns, starts, parents = integers(columns_at), integers(starts_at), integers(parents_at)
    for row in range(rows):
        for entry in range(starts[row] + 1, starts[row + 1]):
            a, b = parents[columns[entry - 1]], parents[columns[entry]]
            if a != b:
                a, b = _root(parents, a), _root(parents, b)
                parents[most(a, b)] = parents[columns[entry - 1]] = parents[columns[entry]] = least(a, b)
    for column in range(count):
        parents[column] = _root(parents, column)
    for row in range(rows):
        if starts[row] < starts[row + 1]:
            integers(labels_at)[row] = parents[columns[starts[row]]]
