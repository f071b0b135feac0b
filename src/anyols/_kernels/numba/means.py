"""The kernel of `Means`."""

from typing import Any

from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import fma, total
from anyols._kernels.numba.memory import floats, tile_at
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, WEIGHTS, Task, fetch_share, read


@kernel(Task, Int, Int)
def column_totals(task: Any, _scratch: int, results: int) -> None:
    """The weighted sums of [1, X, y]."""
    Z, out = tile_at(task.tile, TILE_STEP), tile_at(results, task.end_problem - task.first_problem)
    for problem in range(task.first_problem, task.end_problem):
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, floats(task.zeros))
            fetch_share(task, 0, TILE_ROWS)
            for c in range(task.width):
                sums = 0.0
                for r in range(0, rows, LANES):
                    sums = fma(Z[c, r], Z[WEIGHTS, r], sums)
                out[c][problem - task.first_problem] += total(sums)
