"""Describe a `View` of rows to the kernels, and run them on its parts."""

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anyols._array import Array, Backend, Shift, merge_pairwise
from anyols._kernels.block import View
from anyols._kernels.numba.buffers import address, aligned
from anyols._kernels.numba.loading import AHEAD_BYTES, PANEL, loader
from anyols._kernels.numba.mapping import apply_map
from anyols._kernels.numba.parts import Part, cut
from anyols._kernels.numba.tiles import TASK, TASK_FIELDS, TILE_ROWS, TILE_STEP, WEIGHTS, take_off_effects
from anyols._kernels.projected import LinearMap

_FEW_COLUMNS = 5  # no pass is busy with so few

Parameter = tuple[Array, int]
"""An array, and the number of its axes that follow the batch's."""


class Reader:
    """It keeps alive every array whose address it gives to a kernel.

    A pass is `busy` if it works on a tile for longer than it takes to load one. It may have a `batch` of
    problems that all read the same rows.
    """

    def __init__(self, ops: Backend, view: View, batch: tuple[int, ...] = (), busy: bool = True) -> None:
        self.blocks, self.batch = ops.blocks, tuple(map(max, view.batch, batch)) if batch else view.batch
        self.length, self.problems = view.length, math.prod(self.batch)
        self.p, self.k = view.X.shape[-1], view.y.shape[-1]
        self.width = 1 + self.p + self.k
        self._alive: list[np.ndarray] = []
        self._group_axes = (None,) * (len(view.batch) - (view.X.ndim - 2))

        data = self._panels(view.X, 1) + self._panels(view.y, 1 + self.p)
        weights = [] if view.weights is None else self._panels(view.weights[..., None], WEIGHTS)
        effects = [self._panels(np.hstack([e.x, e.y], dtype=float), 0, e.ids)[0] for e in view.effects]
        if effects:
            take_off_effects.link()
        self._task = dict.fromkeys(TASK_FIELDS, 0) | {
            "width": self.width,
            "panels": self._keep(np.array(data + weights + effects, PANEL)),
            "data_panels": len(data),
            "weighted": len(weights),
            "effect_panels": len(effects),
            "index": 0 if view.index is None else self.integers(view.index),
            "origin": 0 if view.origin is None else self._keep(np.concatenate([[0.0], *view.origin])),
            "frequency": view.frequency,
            "drop_missing": view.drop_missing,
            "listing": view.index is not None or (busy and self.width > _FEW_COLUMNS),
        }

    def set_shift(self, shift: Shift, *more: Parameter) -> None:
        if self._task[
            "drop_missing"
        ]:  # an infinite value has spoilt the shift, and must not pass for a missing one
            shift = Shift(*(np.where(np.isfinite(part), part, 0) for part in shift))
        self.set_parameters((np.zeros(1), 1), (shift.x, 1), (shift.y, 1), *more)

    def set_map(self, mapping: LinearMap, *more: Parameter) -> int:
        """Prepare for `apply_map`, and return the number of coefficients."""
        apply_map.link()
        self.set_shift(mapping.shift, (mapping.scale, 1), (mapping.beta, 2), (mapping.r_inverse, 2), *more)
        return mapping.beta.shape[-1]

    def set_parameters(self, *parameters: Parameter) -> None:
        """They go end to end, once for each problem, or once for all if they have no batch."""
        flat = [a.reshape(*a.shape[:-axes], math.prod(a.shape[-axes:])) for a, axes in parameters]
        if all(a.size == a.shape[-1] for a in flat):
            self._task["parameters"] = self._keep(np.concatenate([a.ravel() for a in flat], dtype=float))
        else:
            rows = self.blank_parameters(sum(a.shape[-1] for a in flat))
            np.concatenate([np.broadcast_to(a, (*self.batch, a.shape[-1])) for a in flat], axis=-1, out=rows)

    def blank_parameters(self, count: int) -> np.ndarray:
        """So many zeros for each problem, where a kernel looks for its parameters."""
        rows = np.zeros((*self.batch, count))
        self._task |= {"parameters": self._keep(rows), "parameter_bytes": 8 * count}
        return rows

    def integers(self, vectors: Array) -> int:
        """The address of a list of where each problem's vector of integers starts."""
        return self._starts(np.require(vectors, np.int64, "C")[..., None])

    def parts(self, halo: int = 0, most_rows: int = sys.maxsize) -> list[list[Part]]:
        length = self.length - 2 * halo
        row_bytes = self.width * (8 + self.p // 8)  # wide rows take longer to multiply than to read
        # A task has a halo and p × p sums of its own, which its rows have to outweigh.
        least_rows = max(4 * halo, min(16 * self.p, (length + 1) // 2))
        return cut(self.problems, length, row_bytes, self.blocks.threaded, least_rows, most_rows)

    def run(self, kernel: Callable[..., None], part: Part, *arguments: Any) -> None:
        tile = (4 + self.width + 4) * TILE_STEP  # blocks of columns overhang on either side
        lines = 2 * (self.width + 2) * (TILE_ROWS + 2)  # no value is listed more than twice
        sizes = {"tile": tile, "second_tile": tile, "zeros": self.width, "lines": lines}
        sizes |= {"numbers": TILE_ROWS, "levels": TILE_ROWS}
        memory = aligned(sum(sizes.values()))
        starts = itertools.accumulate((8 * size for size in sizes.values()), initial=address(memory))
        task = self._task | dict(zip(sizes, starts, strict=False))
        for name in ("tile", "second_tile"):
            task[name] -= 8 * WEIGHTS * TILE_STEP
        task |= {"first_problem": part.problems[0], "end_problem": sum(part.problems)}
        task |= {"first_row": part.rows[0], "end_row": sum(part.rows)}
        kernel(np.array([tuple(task.values())], TASK)[0], *arguments)

    def sums(
        self, kernel: Any, *arguments: Any, scratch: int, results: int, parts: list[list[Part]] | None = None
    ) -> np.ndarray:
        """`(results, *batch)`, added over the rows.

        After its `arguments`, the kernel takes so many zeros of `scratch`, and room for its results.
        """

        def work(part: Part) -> np.ndarray:
            memory, out = aligned(scratch), np.empty((results, part.problems[1]))
            self.run(kernel, part, *arguments, memory, out)
            return out

        parts = parts or self.parts()
        with contextlib.closing(self.blocks.at_once(work, list(itertools.chain(*parts)))) as each:
            totals = [merge_pairwise(operator.iadd, itertools.islice(each, len(own))) for own in parts]
        joined = totals[0] if len(totals) == 1 else np.concatenate(totals, axis=-1)
        return joined.reshape(results, *self.batch)

    def _keep(self, array: np.ndarray) -> int:
        self._alive.append(array)
        return address(array)

    def _starts(self, matrices: np.ndarray) -> int:
        starts: Any = np.array(self._keep(matrices), np.int64)
        for size, step in zip(matrices.shape[:-2], matrices.strides, strict=False):
            starts = starts[..., None] + step * np.arange(size)
        return self._keep(np.broadcast_to(starts, self.batch).flatten() if self.problems > 1 else starts)

    def _panels(self, matrix: Array, place: int, levels: Array = None) -> list[tuple[int, ...]]:
        if matrix.shape[-1] == 0:
            return []
        if not isinstance(matrix, np.ndarray):  # the columns of a frame
            return [self._panels(column[:, None], place + j)[0] for j, column in enumerate(matrix.sources)]
        matrix = matrix[(..., *self._group_axes, slice(None), slice(None))]
        ids = 0 if levels is None else self._keep(np.require(levels, np.int64, "C"))
        by_column = matrix.strides[-2] == matrix.itemsize and matrix.shape[-1] > 1
        ahead = TILE_ROWS * matrix.itemsize if by_column else AHEAD_BYTES * (levels is None)
        layout = matrix.itemsize, *matrix.strides[-2:], matrix.shape[-1]
        return [(loader(matrix.dtype), self._starts(matrix), *layout, ahead, place, ids)]
