"""The kernel of `Residuals` and `Fitted`."""

from typing import Any

from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import fma, total
from anyols._kernels.numba.memory import corner, floats, load_some, prefetch, skip, store_some, tile_at
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, Task, fetch_share, read

_AHEAD_BYTES = 4096


@kernel(Task, Int, Int, Int, Int, Int)
def fitted(task: Any, q: int, k: int, outcomes: int, length: int, results: int) -> None:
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
                fetch_share(task, r, LANES)
                for outcome in range(k):
                    beta, values = skip(shift, 1 + p + k + outcome * q), 0.0
                    for j in range(q - 1, -1, -1):
                        values = fma(design[j, r], beta[j], values)
                    values = design[q + outcome, r] - values if outcomes else values + shift[1 + p + outcome]
                    store_some(out, outcome, r, values, rows - r)


@kernel(*[Int] * 10)
def fitted_by_row(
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
            prefetch(x_at + 8 * (r * x_step + j) + _AHEAD_BYTES)
            sums, j = fma(load_some(X, r, j, p - j) - parameters[0, j], parameters[1, j], sums), j + LANES
        value = total(sums) + intercept
        out[r] = (floats(y_at)[r * y_step] - y_shift) - value if y_at else value + y_shift
