"""The kernel of `SplitGradient`. Its steps are those of the twin, in `splitting.py`."""

from typing import Any

import numpy as np

from anyols._array import Array, Backend
from anyols._kernels import SplitGradient, SplitSums, View
from anyols._kernels.numba.buffers import batch_first
from anyols._kernels.numba.compiler import kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import fma, rounded, total
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.memory import clear, corner, floats, skip, tile_at
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, fetch_share, read

_OWN_NUMBERS = 6  # of each outcome, before its slopes


def split_gradient(ops: Backend, job: SplitGradient, view: View) -> SplitSums:
    reader, grid, whole = Reader(ops, view), job.grid, np.round(job.grid.slopes)
    numbers = grid.y_scale, grid.y_shift, grid.constant, grid.constant_rest, grid.residual_scale
    own: list[Array] = [*np.broadcast_arrays(*numbers, grid.weight_scale), whole, grid.slopes - whole]
    reader.set_parameters((grid.x_scale, 2), (grid.x_shift, 2), (np.concatenate(own, axis=-1), 2))
    p, k, count = reader.p, reader.k, 2 * reader.p + 3
    sums = reader.sums(_split_gradient, p, k, scratch=k * count * LANES, results=k * count)
    sums = batch_first(sums, k, count)
    return SplitSums(exact=sums[..., : 1 + p], rest=sums[..., 1 + p : -1], squares=sums[..., -1])


@kernel(Task, Int, Int, Int, Int)
def _split_gradient(task: Any, p: int, k: int, scratch: int, results: int) -> None:
    """For each outcome, the results are 1 + p exact sums, as many of the rest, and the sum of squares."""
    Z, parts, count = tile_at(task.tile, TILE_STEP), tile_at(task.second_tile, TILE_STEP), 2 * p + 3
    all_sums, out = tile_at(scratch, LANES), tile_at(results, task.end_problem - task.first_problem)
    x_whole, x_rest = parts, corner(parts, 0, LANES)
    for problem in range(task.first_problem, task.end_problem):
        x_scale = floats(task.parameters + problem * task.parameter_bytes)
        x_shift = skip(x_scale, p)
        clear(floats(scratch), k * count * LANES)
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows = read(task, problem, start, task.end_row, floats(task.zeros))
            for r in range(0, rows, LANES):
                fetch_share(task, r)
                for j in range(p):
                    values = Z[1 + j, r] * x_scale[j]
                    x_whole[j, 0], x_rest[j, 0] = rounded(values) - x_shift[j], values - rounded(values)
                for outcome in range(k):
                    own = skip(x_shift, p + outcome * (_OWN_NUMBERS + 2 * p))
                    sums = corner(all_sums, outcome * count, 0)
                    y_scale, y_shift, constant, constant_rest = own[0], own[1], own[2], own[3]
                    residual_scale, weights = own[4], Z[WEIGHTS, r] * own[5]
                    slopes, slope_rests = skip(own, _OWN_NUMBERS), skip(own, _OWN_NUMBERS + p)

                    values, by_whole, by_slope_rest, by_rest = Z[1 + p + outcome, r] * y_scale, 0.0, 0.0, 0.0
                    for j in range(p):
                        by_whole = fma(slopes[j], x_whole[j, 0], by_whole)
                        by_slope_rest = fma(slope_rests[j], x_whole[j, 0], by_slope_rest)
                        by_rest = fma(slopes[j] + slope_rests[j], x_rest[j, 0], by_rest)
                    exact = rounded(values) - y_shift - constant - by_whole
                    small = values - rounded(values) - constant_rest - by_slope_rest - by_rest
                    left, scale = exact + small, weights * residual_scale
                    sums[count - 1, 0] = fma(left * weights, left, sums[count - 1, 0])

                    left, whole = left * scale, rounded(left * scale)
                    small = small * scale + (exact * scale - whole)
                    sums[0, 0], sums[1 + p, 0] = sums[0, 0] + whole, sums[1 + p, 0] + small
                    for j in range(p):
                        sums[1 + j, 0] = fma(whole, x_whole[j, 0], sums[1 + j, 0])
                        sums[2 + p + j, 0] += fma(small, x_whole[j, 0], left * x_rest[j, 0])
        for i in range(k * count):
            out[i][problem - task.first_problem] = total(all_sums[i, 0])
