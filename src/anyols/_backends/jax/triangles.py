"""Triangular factors and inverses that are safe on any number of CPU cores.

JAX 0.10 hands a large batch to its thread pool and waits for it on a thread of that pool. Two such calls in
one program hang a machine with two cores. So batches, vmap's too, go to LAPACK in pieces too small to share.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from anyols._array import Array, Linalg

_PIECE_WORK = 2**15  # matrices times q³, too little for JAX to share among threads


def _in_pieces(function: Callable[[Array], Array], change: Callable[[Array, Array], Array]) -> Any:
    """`change(result, tangent)` is the derivative, which a custom vmap rule cannot give in reverse."""

    def mapped(matrices: Array) -> Array:
        q = matrices.shape[-1]
        size = max(1, _PIECE_WORK // max(1, q**3))
        if matrices.size <= size * q * q:
            return function(matrices)

        def by_pieces(matrices: Array) -> Array:
            return lax.map(function, matrices.reshape(-1, q, q), batch_size=size).reshape(matrices.shape)

        return lax.platform_dependent(matrices, cpu=by_pieces, default=function)

    batched = jax.custom_batching.custom_vmap(mapped)
    batched.def_vmap(lambda _count, _axes, matrices: (batched(matrices), True))
    whole = jax.custom_jvp(lambda matrices: batched(matrices))
    whole.defjvps(lambda tangent, result, _: change(result, tangent))
    return whole


def _invert(upper: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(upper.shape[-1], dtype=upper.dtype), upper.shape)
    return lax.linalg.triangular_solve(upper, identity, left_side=True)


def _product(a: Array, b: Array, c: Array) -> Array:
    return jnp.matmul(jnp.matmul(a, b, precision="highest"), c, precision="highest")


def _cholesky_change(inverse: Array, tangent: Array) -> Array:
    inner = _product(inverse.mT, tangent, inverse)
    return jnp.matmul(-inverse, (jnp.triu(inner) + jnp.triu(inner, 1)) / 2, precision="highest")


_invert_triangle = _in_pieces(
    _invert, lambda inverse, tangent: -_product(inverse, jnp.triu(tangent), inverse)
)
_inverse_cholesky = _in_pieces(
    lambda gram: _invert(lax.linalg.cholesky(gram, symmetrize_input=False).mT), _cholesky_change
)


class JaxLinalg(Linalg):
    def inverse_cholesky(self, gram: Array) -> Array:
        return _inverse_cholesky(gram)

    def invert_triangle(self, upper: Array) -> Array:
        return _invert_triangle(upper)
