"""The kernels of `Fitted`."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array, Backend, Shift, spans
from anyols._kernels import (
    Fitted,
    View,
)
from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import fma, total
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.loading import AHEAD_BYTES
from anyols._kernels.numba.memory import corner, floats, load_some, prefetch, skip, store_some, tile_at
from anyols._kernels.numba.parts import rows_of_task
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, Task, fetch_share, read

_FEW_COLUMNS = 4  # a row of so few would leave most lanes empty


def fitted(ops: Backend, job: Fitted, view: View) -> Array:
    X, y, (*batch, k, q) = view.X, view.y, job.beta.shape
    floats_as_stored = all(isinstance(a, np.ndarray) and a.dtype == float and a.flags.aligned for a in (X, y))
    single = not (batch or view.batch or view.effects) and k == 1 and view.index is None
    if floats_as_stored and single and X.strides[1] == 8 and X.shape[1] > _FEW_COLUMNS:
        return _of_wide_rows(ops, job, X, y)
    no_outcomes = np.empty((*y.shape[:-1], 0))
    reader = Reader(
        ops,
        replace(view, y=y if job.residuals else no_outcomes, weights=None, drop_missing=False),
        tuple(batch),
        busy=False,
    )
    reader.set_shift(Shift(job.x_shift[..., 0, :], job.y_shift), (job.beta, 2))
    out = np.empty((*reader.batch, k, reader.length))
    arguments, parts = (q, k, job.residuals, reader.length, out), itertools.chain(*reader.parts())
    ops.blocks.together(lambda part: reader.run(_by_tiles, part, *arguments), list(parts))
    return out


def _of_wide_rows(ops: Backend, job: Fitted, X: np.ndarray, y: np.ndarray) -> Array:
    n, p = X.shape
    model, out = np.zeros((3, p + LANES)), np.empty((1, n))
    model[0, :p], model[1, :p] = job.x_shift[0], job.beta[0, -p:]
    model[2, :2] = job.beta[0, 0] if job.intercept else 0, job.y_shift[0]
    arguments = p, X, X.strides[0] // 8, y if job.residuals else 0, y.strides[0] // 8, model, p + LANES, out
    parts = list(spans(n, rows_of_task(n, 8 * (p + 2))))
    ops.blocks.together(lambda span: _by_rows(span[0], sum(span), *arguments), parts)
    return out


@kernel(Task, Int, Int, Int, Int, Int)
def _by_tiles(task: Any, q: int, k: int, outcomes: int, length: int, results: int) -> None:
    """`(problems, k, length)` fitted values; or residuals, if the rows have `outcomes`.

    The parameters are the shift of [1, X, y], and β.
    """
    Z, p = tile_at(task.tile, TILE_STEP), task.width - 1 - outcomes * k
    design = corner(Z, 1 + p - q, 0)
    for problem in range(task.first_problem, task.end_problem):
        shift = floats(task.parameters + problem * task.parameter_bytes)
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, shift)
            out = corner(tile_at(results, length), problem * k, start)
            for r in range(0, rows, LANES):
                fetch_share(task, r)
                for outcome in range(k):
                    beta, values = skip(shift, 1 + p + k + outcome * q), 0.0
                    for j in range(q - 1, -1, -1):
                        values = fma(design[j, r], beta[j], values)
                    values = design[q + outcome, r] - values if outcomes else values + shift[1 + p + outcome]
                    store_some(out, outcome, r, values, rows - r)


@kernel(*[Int] * 10)
def _by_rows(
    first: int,
    end: int,
    p: int,
    x_at: int,
    x_step: int,
    y_at: int,
    y_step: int,
    model: int,
    step: int,
    results: int,
) -> None:
    """The same for one outcome, where X is float64 with adjacent columns. So little work is not worth a tile.

    The `model` is three vectors a `step` apart: the shift of X, the slopes, and the intercept and shift of y.
    """
    X, parameters, out = tile_at(x_at, x_step), tile_at(model, step), floats(results)
    intercept, y_shift = parameters[2][0], parameters[2][1]
    for r in range(first, end):
        sums, j = 0.0, 0
        while j < p:
            prefetch(x_at + 8 * (r * x_step + j) + AHEAD_BYTES)
            sums, j = fma(load_some(X, r, j, p - j) - parameters[0, j], parameters[1, j], sums), j + LANES
        value = total(sums) + intercept
        out[r] = (floats(y_at)[r * y_step] - y_shift) - value if y_at else value + y_shift
