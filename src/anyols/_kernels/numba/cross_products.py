"""The kernel of `Gram`, `ProjectedGram` and `ResidualProducts`."""

import math
from typing import Any

from numba.core import types

from anyols._kernels.numba.compiler import helper, kernel, shared
from anyols._kernels.numba.instructions import LANES, Floats, Int, least, most
from anyols._kernels.numba.lanes import fma, frexp, lane_product, sqrt, total, where
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.memory import address_of, clear, corner, floats, integers, prefetch, tile_at
from anyols._kernels.numba.products import STAGE_ROWS, add_gram, carry
from anyols._kernels.numba.reading import TILE_ROWS, TILE_STEP, WEIGHTS, Task, read

CENTRED, SHIFTED, RESIDUALS, PROJECTED = range(4)
"""What is done to the rows: they are shifted to their own means or to a given point, or are mapped too."""
_LOG_2 = math.log(2)


@kernel(Task, Int, Int, Int, Int, Int)
def cross_products(task: Any, q: int, k: int, stage: int, scratch: int, results: int) -> None:
    """Each result is a vector over the problems: xx and yx row by row, yy, the count, the log weight."""
    Z, width, first = tile_at(task.tile, TILE_STEP), q + k, q if stage == RESIDUALS else 0
    G, out = tile_at(scratch + 24, width + 6), tile_at(results, task.end_problem - task.first_problem)
    size = (width + 6) * (width + 6)
    design = corner(Z, task.width - width, 0)
    for problem in range(task.first_problem, task.end_problem):
        parameters, nobs, log_weight = floats(task.parameters + problem * task.parameter_bytes), 0.0, 0.0
        clear(G[0], (width + 3) * (width + 6))
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, parameters)
            if stage == CENTRED and start == 0:
                centre(task, rows, parameters)
            elif stage > SHIFTED:
                apply_map(task, rows, q, k, parameters, stage == PROJECTED)
            count, logs = (rows + 0.0, 0.0) if task.all_ones else _weigh(task, Z, rows)
            nobs, log_weight = nobs + count, log_weight + logs
            add_gram(G, design, rows, first, width, q, integers(task.lines), task.line_count)
            if (start - task.first_row) % STAGE_ROWS == STAGE_ROWS - TILE_ROWS:
                carry(scratch, scratch + 8 * size, size - LANES)
        if task.end_row - task.first_row > STAGE_ROWS - TILE_ROWS:
            carry(scratch + 8 * size, scratch, size - LANES)
        own = problem - task.first_problem
        for i in range(width * q + k + 2 if own % 8 == 0 else 0):
            prefetch(address_of(out[i]) + 8 * own + 128)
        for i in range(first, width):
            for j in range(q):
                out[i * q + j][own] = G[most(i, j)][least(i, j)]
            if i >= q:
                out[width * q + i - q][own] = G[i][i]
        out[width * q + k][own], out[width * q + k + 1][own] = nobs, log_weight


@shared(types.void, Task, Int, Floats, on_demand=True)
def centre(task: Any, rows: int, shift: Any) -> None:
    """Take the weighted means off a tile, and leave them in `shift`."""
    Z, weight = tile_at(task.tile, TILE_STEP), 0.0
    for r in range(0, rows, LANES):
        weight += Z[WEIGHTS, r]
    share = 1 / total(weight) if total(weight) else 0.0
    for c in range(1, task.width):
        sums = 0.0
        for r in range(0, rows, LANES):
            sums = fma(Z[c, r], Z[WEIGHTS, r] * share, sums)
        shift[c] = mean = total(sums)
        for r in range(0, rows, LANES):
            Z[c, r] -= Z[0, r] * mean


@helper
def _weigh(task: Any, Z: Any, rows: int) -> tuple[float, float]:
    """Multiply the rows by the roots of their weights. Give their count, and the sum of the weights' logs."""
    count, product, exponents = 0.0, 1.0, 0.0
    width, weighted, frequency = task.width, task.weighted, task.frequency
    for r in range(0, rows, LANES):
        weights = Z[WEIGHTS, r]
        count += weights if frequency else where(weights == 0, 0.0, 1.0)
        if weighted:
            root = sqrt(weights)
            for c in range(width):
                Z[c, r] *= root
            fraction, exponent = frexp(where(weights == 0, 1.0, root))  # no root is subnormal
            product, exponents = product * fraction, exponents + exponent
    if frequency or not weighted:
        return total(count), 0.0
    return total(count), 2 * (math.log(lane_product(product)) + _LOG_2 * total(exponents))
