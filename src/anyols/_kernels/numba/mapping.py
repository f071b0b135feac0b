"""A `LinearMap` on a tile. Its parameters are the shift, the scale, β and R⁻¹, then any that a pass adds."""

from typing import Any

from numba.core import types

from anyols._kernels.numba.compiler import helper, shared
from anyols._kernels.numba.instructions import LANES, Floats, Int
from anyols._kernels.numba.lanes import fma
from anyols._kernels.numba.memory import corner, skip, tile_at
from anyols._kernels.numba.products import times_triangle
from anyols._kernels.numba.tiles import TILE_STEP, Task

PROJECT = 1
"""For `apply_map`: the design is wanted in the new basis, and not only the residuals."""


@helper
def after_map(task: Any, parameters: Any, q: int, k: int) -> float:
    """The first of the parameters that a pass adds."""
    return parameters[task.width + k + k * q + q * q]


@shared(types.void, Task, Int, Int, Int, Floats, Int, on_demand=True)
def apply_map(task: Any, rows: int, q: int, k: int, parameters: Any, project: bool) -> None:
    """Turn the outcomes into residuals and, if asked, the design into the design times R⁻¹."""
    design, scale = corner(tile_at(task.tile, TILE_STEP), task.width - q - k, 0), skip(parameters, task.width)
    for outcome in range(k):
        beta = skip(scale, k + outcome * q)
        for top in range(0, rows, 2 * LANES):
            low, a, b = top + LANES, 0.0, 0.0
            for j in range(q - 1, -1, -1):  # the intercept is last, as in the twin
                a, b = fma(design[j, top], beta[j], a), fma(design[j, low], beta[j], b)
            design[q + outcome, top] = (design[q + outcome, top] - a) / scale[outcome]
            design[q + outcome, low] = (design[q + outcome, low] - b) / scale[outcome]
    if project:
        times_triangle(design, rows, q, skip(scale, k + k * q))
