"""Rows less their fixed effects, which are subtracted block by block and never stored."""

import dataclasses
from collections.abc import Callable
from typing import Any

from anyols._backends import Array, pytree
from anyols._rows.memory import ArrayRows
from anyols._rows.source import Block


@pytree
@dataclasses.dataclass(frozen=True)
class WithinRows(ArrayRows):
    shift: Any = None
    """Of X and of y. It goes first, so that a large offset costs no digits."""
    effects: Any = ()
    """For each: the level of every row, and the values of the levels for X, `(levels, p)`, and for y."""
    blur: Any = None

    @property
    def fused(self) -> bool:
        return False

    def means(self) -> tuple[Array, Array, Array]:
        """Zero. The means of a sample that missed the heaviest rows would be a shift that costs digits."""
        x_mean, y_mean, total = super().means()
        return self.ops.xp.zeros_like(x_mean), self.ops.xp.zeros_like(y_mean), total

    def inherited_blur(self) -> tuple[Array, Array]:
        return self.blur

    def _adjusted(self, block: Block, pick: Callable[[Array], Array]) -> Block:
        ops, parts = self.ops, []
        levels = [pick(ids) for ids, *_ in self.effects]
        for side, (values, shift) in enumerate(zip(block[:2], self.shift, strict=True)):
            values = ops.centre(values, shift).mT
            for ids, (_, *tables) in zip(levels, self.effects, strict=True):
                values -= ops.take_rows(tables[side], ids)
            parts.append(values)
        return block._replace(X=parts[0], y=parts[1])
