"""Sums and merges over many blocks, as loops that compile once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from anyols._backends.frames import Array
from anyols._backends.trees import add, map_leaves

T = TypeVar("T")


def anchored(body: Callable[[T], T], turn: Array, state: T) -> T:
    """`body(state)`, tied to the `turn` of its loop.

    XLA moves what does not depend on the turn out of a loop, and then runs it even if the loop never does.
    """
    program, shapes = jax.make_jaxpr(lambda: body(state), return_shape=True)()
    _, captured = lax.optimization_barrier((turn, program.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(program.jaxpr, captured))


def block_starts(rows: int, size: int) -> tuple[Array, int]:
    """Where the full blocks start, and where the last one does, which may be shorter."""
    count = (rows - 1) // size
    return jnp.arange(count) * size, count * size


def compensated_sum(term: Callable[[Array], T], arguments: Array, first: T) -> T:
    """Kahan's sum: as accurate as a tree, in a loop that has a reverse derivative."""

    def accumulate(carry: tuple[T, T], argument: Array) -> tuple[tuple[T, T], None]:
        total, lost = carry
        addend = add(term(argument), lost)
        new = add(total, addend)
        return (new, map_leaves(lambda a, n, t: a - (n - t), addend, new, total)), None

    return lax.scan(jax.checkpoint(accumulate), (first, map_leaves(jnp.zeros_like, first)), arguments)[0][0]


def merge_stack(merge: Callable[[T, T], T], stack: T) -> T:
    """Merge the leading axis in a tree, by a circular queue: take two from the front, put one at the back."""
    count = len(jax.tree.leaves(stack)[0])

    def entry(queue: T, index: Any) -> T:
        return map_leaves(lambda a: a[index % count], queue)

    def merge_front(index: Array, queue: T) -> T:
        merged = merge(entry(queue, 2 * index), entry(queue, 2 * index + 1))
        return map_leaves(lambda a, new: a.at[index].set(new), queue, merged)

    return entry(lax.fori_loop(0, count - 1, merge_front, stack), count - 2)
