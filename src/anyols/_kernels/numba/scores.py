"""The kernel of `ScoreGram` and `AdjustedScoreGram`."""

from typing import Any

from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.instructions import LANES, Int, least, most
from anyols._kernels.numba.lanes import any_lane, fma, sqrt, where
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.memory import clear, corner, floats, integers, tile_at
from anyols._kernels.numba.products import STAGE_ROWS, add_gram, carry
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, WEIGHTS, Task, read

_ALONE = -1  # a spare column, for the weights of rows whose leverage is one


@kernel(Task, Int, Int, Int, Int, Int, Int)
def score_gram(task: Any, q: int, k: int, repeats: int, power: int, scratch: int, results: int) -> None:
    """The results are a q × q matrix for each outcome, and one more for the rows of leverage one."""
    Z, scores, size = tile_at(task.tile, TILE_STEP), tile_at(task.second_tile, TILE_STEP), (q + 6) * (q + 6)
    design, out = corner(Z, task.width - q - k, 0), tile_at(results, task.end_problem - task.first_problem)
    for problem in range(task.first_problem, task.end_problem):
        parameters = floats(task.parameters + problem * task.parameter_bytes)
        clear(floats(scratch), (k + 1) * size)
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows, alone = read(task, problem, start, task.end_row, parameters), False
            apply_map(task, rows, q, k, parameters, 1)
            if power:
                alone = _adjust(task, Z, rows, q, k, power, parameters[task.width + k + (k + q) * q])
            for outcome in range(k + alone):
                for r in range(0, rows, LANES):
                    weights = Z[WEIGHTS, r]
                    if outcome == k:
                        factor = sqrt(Z[_ALONE, r])
                    else:
                        factor = design[q + outcome, r] * (sqrt(weights) if repeats else weights)
                    for j in range(q):
                        scores[j, r] = design[j, r] * factor
                G = tile_at(scratch + 8 * (outcome * size + 3), q + 6)
                add_gram(G, scores, rows, 0, q, q, integers(task.lines), task.line_count)
            if (start - task.first_row) % STAGE_ROWS == STAGE_ROWS - TILE_ROWS:
                carry(scratch, scratch + 8 * (k + 1) * size, (k + 1) * size - LANES)
        if task.end_row - task.first_row > STAGE_ROWS - TILE_ROWS:
            carry(scratch + 8 * (k + 1) * size, scratch, (k + 1) * size - LANES)
        for row in range((k + 1) * q):
            G, i = tile_at(scratch + 8 * (row // q * size + 3), q + 6), row % q
            for j in range(q):
                out[row * q + j][problem - task.first_problem] = G[most(i, j)][least(i, j)]


@helper
def _adjust(task: Any, Z: Any, rows: int, q: int, k: int, power: int, tolerance: float) -> bool:
    """Divide the squared residuals by 1 - h to a `power`. Say whether any leverage h is one."""
    design, alone = corner(Z, task.width - q - k, 0), False
    for r in range(0, rows, LANES):
        weights, squares = Z[WEIGHTS, r], 0.0
        for j in range(q):
            squares = fma(design[j, r], design[j, r], squares)
        complement = 1.0 - (squares if task.frequency else squares * weights)
        is_one, divisor = complement <= tolerance, sqrt(complement) if power == 1 else complement
        for j in range(q, q + k):
            design[j, r] = where(is_one, 0.0, design[j, r] / divisor)
        Z[_ALONE, r], alone = where(is_one, weights, 0.0), alone | any_lane(is_one)
    return alone
