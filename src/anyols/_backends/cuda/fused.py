"""The passes that the kernels serve, for any library that can launch them."""

import abc
import itertools
import math
from collections.abc import Callable
from typing import Any

from anyols._backends.cuda import launch, sources
from anyols._backends.frames import Array, Frame, Gram, split_gram
from anyols._backends.portable import Backend
from anyols._backends.splitting import Grid, SplitGradient

_MANY_COLUMNS = 32


class FusedPasses(Backend, abc.ABC):
    @abc.abstractmethod
    def call_kernel(self, job: launch.Job, *arguments: Any) -> Any:
        """`job.finish(job.kernel(device, *arguments))`."""

    @abc.abstractmethod
    def has_kernels(self, like: Array, dtype: Any) -> bool:
        """Whether kernels serve the device of `like`, for work in `dtype`."""

    def twin_by_blocks(self, job: launch.Job, *arguments: Any) -> Any:
        """The job without its kernel. It was handed all the rows, which are too many for library calls."""
        pairs = list(itertools.zip_longest(arguments, job.row_axes))
        rows, columns = arguments[0].shape[-2:]
        total = 8 * sum(math.prod(value.shape) for value, axis in pairs if axis and value is not None)
        size = max(2 * columns, rows * self.block_bytes(total, arguments[0]) // max(1, total))

        def step(start: Any, length: int) -> Any:
            def cut(value: Any, axis: int | None) -> Any:
                return self.slice_rows(value, start, length, axis) if axis and value is not None else value

            return job.twin(*itertools.starmap(cut, pairs))

        return self.reduce_blocks(step, None, rows, size)

    def fuses(self, X: Array, y: Array, dtype: Any = None, gram_only: bool = False) -> bool:
        return sources.takes(X, y, gram_only) and self.has_kernels(X, dtype)

    def fuses_columns(self, G: Array, q: int, dtype: Any = None) -> bool:
        known = G.ndim == 2 and G.dtype in sources.TYPE_NAMES
        fits = known and G.shape[1] >= _MANY_COLUMNS and q <= sources.MOST_PARTNERS
        return fits and self.has_kernels(G, dtype)

    def column_products(self, G: Array, shift: Array, Z: Array, weights: Array | None) -> tuple[Array, Array]:
        def finish(sums: Array) -> tuple[Array, Array]:
            return self.cast(sums[:-1].mT, Z.dtype), self.cast(sums[-1], Z.dtype)

        if not self.fuses_columns(G, Z.shape[1], shift.dtype):
            return super().column_products(G, shift, Z, weights)
        shape = Z.shape[1] + 1, G.shape[1]
        job = launch.Job(launch.column_products, super().column_products, shape, finish, (-2, None, -2, -1))
        return self.call_kernel(job, G, shift, Z, weights)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        if self.fuses_columns(y, 1 + X.shape[-1], x_shift.dtype):
            x = self.centre(X, x_shift, weights).mT
            design = self.xp.concat([self.full((x.shape[0], 1), 1, x), x], axis=1)
            xx = self.gram(X, y[:, :1], weights, x_shift, y_shift[:1]).xx
            return Gram(xx, *self.column_products(y, y_shift, design, weights))
        return self._gram(
            launch.gram, super().gram, 1 + X.shape[-1], x_shift, X, y, weights, x_shift, y_shift
        )

    def projected_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame) -> Gram:
        q, twin = frame.basis.shape[-1], super().projected_gram
        return self._gram(launch.projected_gram, twin, q, frame.x_shift, X, y, weights, frame)

    def residual_products(
        self, X: Array, y: Array, weights: Array | None, frame: Frame
    ) -> tuple[Array, Array]:
        if not self.fuses(X, y, frame.x_shift.dtype):
            return super().residual_products(X, y, weights, frame)
        return self.projected_gram(X, y, weights, frame)[1:]

    def score_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame, counts: bool) -> Array:
        shape = (*frame.beta.shape, frame.beta.shape[-1])
        job = launch.Job(
            launch.score_gram, super().score_gram, shape, lambda s: self.cast(s, frame.beta.dtype)
        )
        return self._pass(job, frame.x_shift.dtype, X, y, weights, frame, counts)

    def score_sums(
        self, X: Array, y: Array, weights: Array | None, frame: Frame, ids: Array, count: int
    ) -> Array:
        *lead, q = frame.beta.shape
        shape = (*lead, q + 1, count)
        ids, row_axes = ids[(*[None] * (len(lead) - 1), ...)], (-2, -2, -1, None, -1)
        job = launch.Job(
            launch.score_sums, super().score_sums, shape, lambda s: self.cast(s, frame.beta.dtype), row_axes
        )
        return self._pass(job, frame.x_shift.dtype, X, y, weights, frame, ids, count)

    def split_gradient(self, X: Array, y: Array, weights: Array | None, grid: Grid) -> SplitGradient:
        *lead, p = grid.slopes.shape

        def finish(sums: Array) -> SplitGradient:
            sums = self.cast(sums, grid.slopes.dtype)
            return SplitGradient(sums[..., : 1 + p], sums[..., 1 + p : -1], sums[..., -1])

        job = launch.Job(launch.split_gradient, super().split_gradient, (*lead, 2 * p + 3), finish)
        return self._pass(job, grid.slopes.dtype, X, y, weights, grid)

    def _gram(
        self, kernel: Callable[..., Array], twin: Callable[..., Gram], q: int, shift: Array, *arguments: Any
    ) -> Gram:
        width = q + arguments[1].shape[-1]

        def finish(matrix: Array) -> Gram:
            return split_gram(self.xp, self.cast(matrix, shift.dtype), q)

        job = launch.Job(kernel, twin, (*shift.shape[:-1], width, width), finish)
        return self._pass(job, shift.dtype, *arguments)

    def _pass(
        self, job: launch.Job, dtype: Any, X: Array, y: Array, weights: Array | None, *more: Any
    ) -> Any:
        if not self.fuses(X, y, dtype, gram_only=job.kernel is launch.gram):
            return job.twin(X, y, weights, *more)
        if weights is not None:  # under vmap, batch axes are matched from the left
            weights = weights[(*[None] * (X.ndim - 1 - weights.ndim), ...)]
        return self.call_kernel(job, X, y, weights, *more)
