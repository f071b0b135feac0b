"""The kernel of `Residuals` and `Fitted`."""

from typing import Any

from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import fma
from anyols._kernels.numba.memory import corner, floats, skip, store_some, tile_at
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, Task, fetch_share, read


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
