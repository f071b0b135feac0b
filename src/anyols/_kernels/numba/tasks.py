"""Describe rows to the kernels, and cut them into tasks for threads."""

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anyols._array import Array, Backend, merge_pairwise, spans
from anyols._kernels.block import View
from anyols._kernels.numba.instructions import LANES
from anyols._kernels.numba.loading import PANEL, loader
from anyols._kernels.numba.reading import TASK, TILE_ROWS, TILE_STEP, WEIGHTS, take_off_effects

T = TypeVar("T")

# Less is not worth waking a thread for. More would delay Ctrl-C, and lengthen sums that are added in sequence.
_LEAST_BYTES, _MOST_BYTES = 2**22, 2**26
_LEAST_ROWS = 4 * TILE_ROWS  # a short problem is never cut
_AHEAD_BYTES = 4096
_FEW_COLUMNS = 5  # no pass is busy with so few
_PARTS = 16  # enough to keep many cores evenly busy


class Part(NamedTuple):
    """The first of some problems and their number, and the same of their rows."""

    problems: tuple[int, int]
    rows: tuple[int, int]


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def aligned(count: int) -> np.ndarray:
    """Zeros that start on a line of the cache, and share none with another thread's."""
    memory = np.zeros(count + 32)
    return memory[8 + -address(memory) % 64 // 8 :][:count]


def batch_first(sums: np.ndarray, *shape: int) -> np.ndarray:
    """A view of sums whose batch axes are last, with `shape` after those axes."""
    count, own = sums.ndim - 1, len(shape)
    return sums.reshape(*shape, *sums.shape[1:]).transpose(*range(own, own + count), *range(own))


def rows_of_task(rows: int, row_bytes: int) -> int:
    """Whole tiles, for one task or an even number of equal ones."""
    total = rows * row_bytes
    pairs = math.ceil(total / 2 / min(_MOST_BYTES, max(2 * _LEAST_BYTES, total / _PARTS)))
    return TILE_ROWS * math.ceil(rows / (2 * pairs if total > _LEAST_BYTES else 1) / TILE_ROWS)


def _unbroadcast(array: np.ndarray, axes: int) -> np.ndarray:
    return array[(*(slice(None) if step else slice(1) for step in array.strides[:axes]), ...)]


class Reader:
    """It keeps alive every array whose address it gives to a kernel."""

    def __init__(self, ops: Backend, view: View, batch: tuple[int, ...] = (), busy: bool = True) -> None:
        """The pass may have a `batch` of problems that all read the same rows.

        It is `busy` if it works on a tile for longer than it takes to load one.
        """
        self.ops, self._alive = ops, [view]
        self.batch = tuple(map(max, view.batch, batch)) if batch else view.batch
        self.length, self.problems = view.length, math.prod(self.batch)
        self.width = 1 + view.X.shape[-1] + view.y.shape[-1]
        self._columns = view.X.shape[-1]
        self._further_axes = len(view.batch) - (view.X.ndim - 2)
        data = [*self._panels(view.X, 1), *self._panels(view.y, 1 + view.X.shape[-1])]
        weights = [] if view.weights is None else self._panels(view.weights[..., None], WEIGHTS)
        effects = [self._panels(np.hstack(e[1:], dtype=float), 0, e.ids)[0] for e in view.effects]
        if effects:
            take_off_effects.link()
        origin = view.origin and np.concatenate([[0.0], *view.origin])
        self._fields = {
            "width": self.width,
            "panels": self.keep(np.array(data + weights + effects, PANEL)),
            "data_panels": len(data),
            "weighted": len(weights),
            "effect_panels": len(effects),
            "index": 0 if view.index is None else self.integers(view.index),
            "origin": 0 if origin is None else self.keep(origin),
            "listing": view.index is not None or (busy and self.width > _FEW_COLUMNS),
            "frequency": view.frequency,
            "drop_missing": view.drop_missing,
        }

    def keep(self, array: np.ndarray) -> int:
        self._alive.append(array)
        return address(array)

    def integers(self, vectors: np.ndarray) -> int:
        """The address of a list of where each problem's vector of integers starts."""
        return self._starts(np.require(vectors, np.int64, "C")[..., None])

    def _starts(self, matrices: np.ndarray) -> int:
        starts: Any = np.array(self.keep(matrices))
        for size, step in zip(matrices.shape[:-2], matrices.strides, strict=False):
            starts = starts[..., None] + step * np.arange(size)
        if self.problems > 1:
            starts = np.broadcast_to(starts, self.batch).flatten()
        return self.keep(starts)

    def _panels(self, matrix: Array, place: int, levels: Array = None) -> list[tuple[int, ...]]:
        if matrix.shape[-1] == 0:
            return []
        if not isinstance(matrix, np.ndarray):
            return [self._panels(c[:, None], place + j)[0] for j, c in enumerate(matrix.sources)]
        matrix = matrix[(..., *[None] * self._further_axes, slice(None), slice(None))]
        ids = 0 if levels is None else self.keep(np.require(levels, np.int64, "C"))
        by_column = matrix.strides[-2] == matrix.itemsize and matrix.shape[-1] > 1
        ahead = TILE_ROWS * matrix.itemsize if by_column else _AHEAD_BYTES * (levels is None)
        layout = matrix.itemsize, *matrix.strides[-2:], matrix.shape[-1]
        return [(loader(matrix.dtype), self._starts(matrix), *layout, ahead, place, ids)]

    def set_parameters(self, *parameters: tuple[Array, int]) -> None:
        """Arrays, each with so many axes after its batch's. They go end to end, for each problem or for all."""
        parameters = tuple((_unbroadcast(a, a.ndim - axes), axes) for a, axes in parameters)
        flat = [
            a.reshape(*a.shape[: a.ndim - axes], math.prod(a.shape[a.ndim - axes :]))
            for a, axes in parameters
        ]
        if all(a.size == a.shape[-1] for a in flat):
            self._fields["parameters"] = self.keep(np.concatenate([a.ravel() for a in flat], dtype=float))
        else:
            rows = self.parameters_to_fill(sum(a.shape[-1] for a in flat))
            np.concatenate([np.broadcast_to(a, (*self.batch, a.shape[-1])) for a in flat], axis=-1, out=rows)

    def parameters_to_fill(self, count: int) -> np.ndarray:
        """So many zeros for each problem, where a kernel expects its parameters."""
        rows = np.zeros((*self.batch, count))
        self._fields |= {"parameters": self.keep(rows), "parameter_bytes": 8 * count}
        return rows

    def parts(
        self, length: int, least_rows: int = _LEAST_ROWS, most_rows: int = sys.maxsize
    ) -> list[list[Part]]:
        """The problems in some groups, and the rows of each in spans. The cuts depend on shapes alone."""
        row_bytes = (
            8 * self.width + self.width * self._columns // 8
        )  # wide rows take longer to multiply than to read
        whole = self.problems * (length + 4 * LANES)  # a problem costs as much as a few vectors of rows
        share = rows_of_task(whole, row_bytes)
        rows = max(least_rows, min(share, most_rows))
        # How the problems are grouped changes no sum.
        share = share if self.ops.blocks.threaded else _MOST_BYTES / row_bytes
        problems = math.ceil(self.problems * share / whole)
        return [[Part(some, span) for span in spans(length, rows)] for some in spans(self.problems, problems)]

    def run(self, kernel: Callable[..., None], part: Part, *arguments: Any) -> None:
        tile, lines = (self.width + 8) * TILE_STEP, (self.width + 2) * (TILE_ROWS + 2) * 2
        sizes = {"tile": tile, "second_tile": tile, "zeros": self.width, "lines": lines}
        sizes |= {"numbers": TILE_ROWS, "levels": TILE_ROWS}
        memory = aligned(sum(sizes.values()))
        fields, place = dict.fromkeys(TASK.names or (), 0) | self._fields, address(memory)
        for name, size in sizes.items():
            fields[name], place = place - 8 * WEIGHTS * TILE_STEP * name.endswith("tile"), place + 8 * size
        fields |= {"first_problem": part.problems[0], "end_problem": sum(part.problems)}
        fields |= {"first_row": part.rows[0], "end_row": sum(part.rows)}
        kernel(np.array([tuple(map(fields.get, TASK.names))], TASK)[0], *arguments)

    def each(self, work: Callable[[Any], T], items: list[Any]) -> Generator[T]:
        return self.ops.blocks.in_place(work, items)

    def sums(
        self,
        kernel: Any,
        arguments: tuple[int, ...],
        scratch: int,
        results: int,
        parts: list[list[Part]] | None = None,
    ) -> np.ndarray:
        """`(results, *batch)`, added over the rows. The kernel also takes the addresses of its working memory and results."""

        def work(part: Part) -> np.ndarray:
            memory, out = aligned(scratch), np.empty((results, part.problems[1]))
            self.run(kernel, part, *arguments, address(memory), address(out))
            return out

        parts = parts or self.parts(self.length)
        with contextlib.closing(self.each(work, list(itertools.chain(*parts)))) as each:
            totals = [merge_pairwise(operator.iadd, itertools.islice(each, len(own))) for own in parts]
        return (totals[0] if len(totals) == 1 else np.concatenate(totals, axis=-1)).reshape(
            results, *self.batch
        )
