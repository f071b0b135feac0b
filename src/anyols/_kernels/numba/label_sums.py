"""The kernel of `ScoreSums` and `ColumnSums`."""

import math
import operator
from typing import Any

import numpy as np

from anyols._array import Array, Backend, merge_pairwise
from anyols._kernels import ColumnSums, ScoreSums, View
from anyols._kernels.numba.buffers import aligned
from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int, least, most, whole_vectors
from anyols._kernels.numba.lanes import where
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.mapping import PROJECT, apply_map
from anyols._kernels.numba.memory import add_to_rows, corner, floats, integers, listed, prefetch, tile_at
from anyols._kernels.numba.parts import Part
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, fetch_share, read

_CACHED_BYTES = 2**18  # a larger table is worth fetching ahead
_MOST_ROWS = 2**17  # of a task, in which a label's rows are added in sequence


def score_sums(ops: Backend, job: ScoreSums, view: View) -> Array:
    reader = Reader(ops, view)
    return _sum(reader, job, view.labels, reader.set_map(job.map), reader.k)


def column_sums(ops: Backend, job: ColumnSums, view: View) -> Array:
    reader = Reader(ops, view)
    reader.set_shift(job.shift)
    return _sum(reader, job, view.labels, reader.width - 1, 0)[0]


def _sum(reader: Reader, job: ScoreSums | ColumnSums, labels: Array, q: int, k: int) -> Array:
    ids, parts = reader.integers(labels), reader.parts(most_rows=_MOST_ROWS)
    width = -(-job.shape[-1] // 4) * 4
    shape = (*reader.batch, job.count, max(k, 1), width)
    # Tasks that run at once need tables of their own. Large ones are few, and are used in turn.
    spare_values = reader.problems * reader.length * (reader.width // 16 + 2)
    count = max(1, min(len(parts[0]), spare_values // math.prod(shape)))
    tables = [aligned(math.prod(shape)).reshape(shape) for _ in range(count)]

    def work(task: tuple[Part, np.ndarray]) -> None:
        reader.run(_label_sums, task[0], q, k, ids, job.count, width, task[1])

    for first in range(0, len(parts[0]), count):
        reader.blocks.together(
            work, [task for own in parts for task in zip(own[first:], tables, strict=False)]
        )
    return np.moveaxis(merge_pairwise(operator.iadd, tables)[..., : job.shape[-1]], -3, -1)


@kernel(Task, Int, Int, Int, Int, Int, Int)
def _label_sums(task: Any, q: int, k: int, label_starts: int, count: int, width: int, tables: int) -> None:
    """Add to a table for each problem the scores of k outcomes; or, if k is zero, the columns.

    A table has a row for each of `count` labels, with `width` values, a multiple of four, for each outcome.
    """
    Z, labels, row_bytes = tile_at(task.tile, TILE_STEP), integers(task.levels), 8 * width * most(k, 1)
    design, values = corner(Z, task.width - q - k, 0), tile_at(task.second_tile, TILE_STEP)
    for problem in range(task.first_problem, task.end_problem):
        parameters = floats(task.parameters + problem * task.parameter_bytes)
        table, ids = tables + problem * count * row_bytes, integers(integers(label_starts)[problem])
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, parameters)
            for r in range(whole_vectors(rows)):
                labels[r] = most(0, least(ids[start + least(r, rows - 1)], count - 1))
            for r in range(rows if count * row_bytes > _CACHED_BYTES else 0):
                prefetch(table + labels[r] * row_bytes)
                prefetch(table + labels[r] * row_bytes + row_bytes - 1)
            if k:
                apply_map(task, rows, q, k, parameters, PROJECT)
            for r in range(0, rows, LANES):
                fetch_share(task, r)
                targets, weights = listed(table, row_bytes, labels, r), Z[WEIGHTS, r]
                for outcome in range(most(k, 1)):
                    factor = design[q + outcome, r] * weights if k else weights
                    for j in range(q):
                        values[j, 0] = design[j, r] * factor
                    values[q, 0] = where(weights == 0, 0.0, 1.0)
                    for j in range(0, width, 4):
                        offset = 8 * (outcome * width + j)
                        add_to_rows(
                            targets,
                            offset,
                            values[j, 0],
                            values[j + 1, 0],
                            values[j + 2, 0],
                            values[j + 3, 0],
                        )
