"""The kernel of `ScoreGram` and `AdjustedScoreGram`."""

from typing import Any

from anyols._array import Array, Backend
from anyols._kernels import AdjustedScoreGram, ScoreGram, View
from anyols._kernels.leverage import AdjustedSums
from anyols._kernels.numba.buffers import batch_first
from anyols._kernels.numba.compiler import helper, kernel
from anyols._kernels.numba.instructions import LANES, Int
from anyols._kernels.numba.lanes import any_lane, fma, sqrt, where
from anyols._kernels.numba.launch import Reader
from anyols._kernels.numba.mapping import PROJECT, after_map, apply_map
from anyols._kernels.numba.memory import corner, floats, integers, tile_at
from anyols._kernels.numba.products import add_gram
from anyols._kernels.numba.sums import (
    INTO_SECOND,
    carry,
    ends_stage,
    room_for,
    sums_at,
    write_out,
)
from anyols._kernels.numba.tiles import TILE_ROWS, TILE_STEP, WEIGHTS, Task, read

_ALONE = -1  # a spare column, for the weights of rows whose leverage is one


def score_gram(ops: Backend, job: ScoreGram, view: View) -> Array:
    reader = Reader(ops, view)
    return _sum(reader, reader.set_map(job.map), job.repeats, power=0).meat


def adjusted_score_gram(ops: Backend, job: AdjustedScoreGram, view: View) -> AdjustedSums:
    reader = Reader(ops, view)
    return _sum(reader, reader.set_map(job.map, (job.tolerance, 1)), view.frequency, job.power)


def _sum(reader: Reader, q: int, repeats: bool, power: int) -> AdjustedSums:
    k = reader.k
    sums = reader.sums(_score_gram, q, k, repeats, power, scratch=room_for(k + 1, q), results=(k + 1) * q * q)
    matrices = batch_first(sums, k + 1, q, q)
    return AdjustedSums(matrices[..., :k, :, :], matrices[..., k:, :, :])


@kernel(Task, Int, Int, Int, Int, Int, Int)
def _score_gram(task: Any, q: int, k: int, repeats: int, power: int, scratch: int, results: int) -> None:
    """The results are a q × q matrix for each outcome, and one more for the rows of leverage one."""
    Z, scores = tile_at(task.tile, TILE_STEP), tile_at(task.second_tile, TILE_STEP)
    design, out = corner(Z, task.width - q - k, 0), tile_at(results, task.end_problem - task.first_problem)
    for problem in range(task.first_problem, task.end_problem):
        parameters = floats(task.parameters + problem * task.parameter_bytes)
        for start in range(task.first_row, task.end_row, TILE_ROWS):
            rows, alone = read(task, problem, start, task.end_row, parameters), False
            apply_map(task, rows, q, k, parameters, PROJECT)
            if power:
                alone = _adjust(task, Z, rows, q, k, power, after_map(task, parameters, q, k))
            for outcome in range(k + alone):
                for r in range(0, rows, LANES):
                    weights = Z[WEIGHTS, r]
                    if outcome == k:
                        factor = sqrt(Z[_ALONE, r])
                    else:
                        factor = design[q + outcome, r] * (sqrt(weights) if repeats else weights)
                    for j in range(q):
                        scores[j, r] = design[j, r] * factor
                lines = integers(task.lines)
                add_gram(sums_at(scratch, q, outcome), scores, rows, 0, q, q, lines, task.line_count)
            if ends_stage(task, start):
                carry(scratch, k + 1, q, INTO_SECOND)
        write_out(scratch, k + 1, q, corner(out, 0, problem - task.first_problem))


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
