"""Sums and maxima by label, with XLA's scatter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from anyols._array import Array, BlockStep, Segments
from anyols._backends.jax.loops import block_starts
from anyols._backends.jax.platforms import platform_of
from anyols._backends.numpy.backend import NUMPY


class JaxSegments(Segments):
    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        def sums(start: Any, length: int) -> Array:
            ids, values = step(start, length)
            return jax.ops.segment_sum(values.T, ids, count)

        if count <= size or rows <= size:
            return self.blocks.reduce(sums, None, rows, size).T

        def accumulate(table: Array, start: Array) -> tuple[Array, None]:
            ids, values = step(start, size)
            return table.at[ids].add(values.T), None

        starts, last = block_starts(rows, size)
        return lax.scan(jax.checkpoint(accumulate), sums(last, rows - last), starts)[0].T

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        return table.at[ids].max(values)

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        if platform_of(labels) != "cpu":
            return super().unique_inverse(labels)
        host = np.asarray(labels)  # the same memory, and nothing to compile
        levels, ids = NUMPY.segments.unique_inverse(host)
        return jnp.asarray(levels), jnp.asarray(ids)
