"""Compiled stages, branches that stay branches, and derivatives by a formula of our own."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from anyols._array import Array, Flow
from anyols._backends.jax.platforms import full_precision

T = TypeVar("T")


class CompiledFlow(Flow):
    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        return _jit(function, tuple(constants))(*trees, **constants)

    def stop_gradient(self, tree: T) -> T:
        return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if self.ops.is_traced(leaf) else leaf, tree)

    def differentiable(self, result: T, inputs: Any, formula: Callable[[Any, T], T]) -> T:
        traced = any(map(self.ops.is_traced, jax.tree.leaves(inputs)))
        return _with_derivative(formula, inputs, result) if traced else result

    def loop(
        self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int, sure: bool = False
    ) -> T:
        if not any(map(self.ops.is_traced, jax.tree.leaves(state))):  # the body may be reading a stream
            return super().loop(proceed, body, state, limit, sure)

        # Unlike lax.cond, a loop that no problem needs costs nothing under vmap.
        def advance(carry: tuple[Array, T]) -> tuple[Array, T]:
            count, old = carry
            active, new = proceed(old), _anchored(body, count, old)
            return count + 1, self.select(active, new, old) if active.ndim else new

        return lax.while_loop(lambda c: (c[0] < limit) & jnp.any(proceed(c[1])), advance, (0, state))[1]

    def repeat(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        return lax.fori_loop(0, count, body, state)


def _anchored(body: Callable[[T], T], turn: Array, state: T) -> T:
    """`body(state)`, tied to the `turn` of its loop.

    XLA moves what does not depend on the turn out of a loop, and then runs it even if the loop never does.
    """
    program, shapes = jax.make_jaxpr(lambda: body(state), return_shape=True)()
    _, captured = lax.optimization_barrier((turn, program.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(program.jaxpr, captured))


@functools.cache
def _jit(function: Callable[..., T], constants: tuple[str, ...]) -> Callable[..., T]:
    return jax.jit(function, static_argnames=constants)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(formula: Callable[[Any, T], T], inputs: Any, result: T) -> T:
    return result


def _derivative(
    formula: Callable[[Any, T], T], primals: tuple[Any, T], tangents: tuple[Any, T]
) -> tuple[T, T]:
    inputs, result = primals
    # JAX calls this after the fit has returned, outside its scope.
    with full_precision(jax.tree.leaves(inputs)[0]):
        _, tangent = jax.jvp(lambda varied: _jit(formula, ())(varied, result), (inputs,), (tangents[0],))
    return _with_derivative(formula, inputs, result), tangent


_with_derivative.defjvp(_derivative)
