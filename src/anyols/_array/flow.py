"""Branches and loops that a compiler can keep, and derivatives."""

from collections.abc import Callable
from typing import Any, TypeVar

from anyols._array.arrays import Array, Part
from anyols._array.trees import map_leaves

T = TypeVar("T")


class Flow(Part):
    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        return function(*trees, **constants)

    def stop_gradient(self, tree: T) -> T:
        return tree

    def differentiable(self, result: T, inputs: Any, formula: Callable[[Any, T], T]) -> T:
        """`result`, with the derivatives in `inputs` of `formula(inputs, result)`, which equals it."""
        return result

    def loop(
        self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int, sure: bool = False
    ) -> T:
        """Apply `body`, at most `limit` times, to those problems of a batch for which `proceed` holds.

        If the first turn is `sure` to be needed, the device is not asked.
        """
        for turn in range(limit):
            active = proceed(state)
            if not (sure and turn == 0) and not self.ops.may_hold(active):
                break
            alone = active.ndim == 0 and not self.ops.is_traced(active)
            state = body(state) if alone else self.select(active, body(state), state)
        return state

    def when(self, condition: Array, compute: Callable[[], T], otherwise: T) -> T:
        """`compute()` for the problems where `condition` holds. It does not run if there are none."""
        return self.loop(lambda _: condition, lambda _: compute(), otherwise, limit=1)

    def settle(self, step: Callable[[T], tuple[T, Array]], start: T, needed: Array, limit: int) -> T:
        """Apply `step` if it is `needed`. It gives the next value, and whether it is needed again."""
        return self.loop(lambda state: state[1], lambda state: step(state[0]), (start, needed), limit)[0]

    def repeat(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        for index in range(count):
            state = body(index, state)
        return state

    def select(self, condition: Array, chosen: T, otherwise: T) -> T:
        """Choose, problem by problem, between trees whose leaves start with the axes of `condition`."""

        def choose(a: Array, b: Array) -> Array:
            return self.xp.where(condition[(..., *[None] * (b.ndim - condition.ndim))], a, b)

        return map_leaves(choose, chosen, otherwise)
