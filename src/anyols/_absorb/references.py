"""Reference levels: the dummies that a pair of effects makes redundant.

In a connected component of two effects, a constant can move from one to the other without changing a fitted
value. Holding the component's first level in the later effect at zero takes that freedom away. Such moves are
independent if they start at different levels, so each reference level lowers the rank by exactly one.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from anyols._absorb.levels import Components
from anyols._array import Array, Backend
from anyols._rows import sort_by


class _Move(NamedTuple):
    """The constants that can move from an effect to an earlier one."""

    earlier: int
    earlier_components: Array
    components: Array
    reference: Array
    """The reference level of each component, or -1 if another pair has taken its first level."""


@dataclasses.dataclass(frozen=True)
class References:
    ops: Backend
    held: list[Array]
    """Which levels of each effect are references."""
    moves: dict[int, list[_Move]]
    """Of each effect after the first, in order."""

    @classmethod
    def of(
        cls,
        ops: Backend,
        present: Sequence[Array],
        components: Components,
        order: Sequence[int],
        by_label: bool,
    ) -> "References":
        """The effects come in `order`, and their levels `by_label` or else by their components.

        The second finds more references, since it lays a crossed design out as a table, whatever its labels.
        """
        xp, integer = ops.xp, ops.widest("int", present[0])
        held, moves = [xp.zeros_like(own) for own in present], {}
        for position, later in enumerate(order[1:], start=1):
            pairs = {
                i: components[i, later] if i < later else components[later, i][::-1] for i in order[:position]
            }
            count = present[later].shape[0]
            level = ops.cast(ops.arange(count, present[0]), integer)
            place = level
            if not by_label:
                place = ops.segments.stable_order(sort_by(ops, *(own for _, own in pairs.values())))
            priority = xp.where(present[later], count - ops.cast(place, integer), -1)
            moves[later] = list[_Move]()
            for earlier, (theirs, own) in pairs.items():
                none = ops.full((theirs.shape[0] + count,), -1, level)
                first = (xp.take(ops.segments.max_at(none, own, priority), own) == priority) & present[later]
                reference = ops.segments.max_at(none, own, xp.where(first & ~held[later], level, -1))
                moves[later].append(_Move(earlier, theirs, own, reference))
                held[later] = held[later] | first
        return cls(ops, held, moves)

    def rebase(self, values: Sequence[Array]) -> tuple[Array, ...]:
        """Effects, `(levels, columns)`, that give the same fitted values and are zero at the references."""
        result = tuple(values)
        for later in reversed(self.moves):
            # A move can disturb the references of other pairs, but only later ones, so this ends.
            unsettled, move = (functools.partial(f, later) for f in (self._unsettled, self._move))
            result = self.ops.flow.loop(unsettled, move, result, limit=values[later].shape[0])
        return result

    def _unsettled(self, later: int, values: tuple[Array, ...]) -> Array:
        xp = self.ops.xp
        return xp.any(self.held[later][:, None] & (xp.abs(values[later]) > 0))

    def _move(self, later: int, values: tuple[Array, ...]) -> tuple[Array, ...]:
        ops, xp, moved = self.ops, self.ops.xp, list(values)
        for move in self.moves[later]:
            at_reference = ops.take_rows(moved[later], xp.where(move.reference < 0, 0, move.reference))
            constant = xp.where(move.reference[:, None] < 0, 0.0, at_reference)
            moved[later] = moved[later] - ops.take_rows(constant, move.components)
            moved[move.earlier] = moved[move.earlier] + ops.take_rows(constant, move.earlier_components)
        return tuple(moved)
