"""The passes that the Gram kernel serves, for any library that can launch it."""

import abc
from collections.abc import Callable
from typing import Any

from anyols._backends.cuda import launch
from anyols._backends.frames import Array, Frame, Gram, split_gram
from anyols._backends.portable import Backend


class FusedPasses(Backend, abc.ABC):
    @abc.abstractmethod
    def call_kernel(self, job: launch.Job, *arguments: Any) -> Any:
        """`job.finish(job.kernel(device, *arguments))`."""

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        return self._gram(
            launch.gram, super().gram, 1 + X.shape[-1], x_shift, X, y, weights, x_shift, y_shift
        )

    def projected_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame) -> Gram:
        q, twin = frame.basis.shape[-1], super().projected_gram
        return self._gram(launch.projected_gram, twin, q, frame.x_shift, X, y, weights, frame)

    def residual_products(
        self, X: Array, y: Array, weights: Array | None, frame: Frame
    ) -> tuple[Array, Array]:
        if not self.fuses(X, y):
            return super().residual_products(X, y, weights, frame)
        return self.projected_gram(X, y, weights, frame)[1:]

    def score_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame, counts: bool) -> Array:
        shape = (*frame.beta.shape, frame.beta.shape[-1])
        job = launch.Job(
            launch.score_gram, super().score_gram, shape, lambda s: self.cast(s, frame.beta.dtype)
        )
        return self._pass(job, X, y, weights, frame, counts)

    def score_sums(
        self, X: Array, y: Array, weights: Array | None, frame: Frame, ids: Array, count: int
    ) -> Array:
        *lead, q = frame.beta.shape
        shape = (*lead, q + 1, count)
        job = launch.Job(
            launch.score_sums, super().score_sums, shape, lambda s: self.cast(s, frame.beta.dtype)
        )
        return self._pass(job, X, y, weights, frame, ids[(*[None] * (len(lead) - 1), ...)], count)

    def _gram(
        self, kernel: Callable[..., Array], twin: Callable[..., Gram], q: int, shift: Array, *arguments: Any
    ) -> Gram:
        width = q + arguments[1].shape[-1]

        def finish(matrix: Array) -> Gram:
            return split_gram(self.xp, self.cast(matrix, shift.dtype), q)

        return self._pass(launch.Job(kernel, twin, (*shift.shape[:-1], width, width), finish), *arguments)

    def _pass(self, job: launch.Job, X: Array, y: Array, weights: Array | None, *more: Any) -> Any:
        if not self.fuses(X, y):
            return job.twin(X, y, weights, *more)
        if weights is not None:  # under vmap, batch axes are matched from the left
            weights = weights[(*[None] * (X.ndim - 1 - weights.ndim), ...)]
        return self.call_kernel(job, X, y, weights, *more)
