"""Other rows less their fixed effects, which are subtracted block by block and never stored."""

from dataclasses import replace
from typing import Any

from anyols._array import Array, Shift, map_leaves, pytree
from anyols._kernels import Block, EffectTable, View
from anyols._rows.base import Rows
from anyols._rows.picks import Pick


@pytree
class DemeanedRows(Rows):
    inner: Rows
    shift: Shift
    """It is taken off first, so that a large offset costs no digits."""
    effects: tuple[EffectTable, ...]
    error_bounds: tuple[Array, Array] | None = None

    @property
    def stored(self) -> Any:
        return self.inner.stored

    def changed(self, **changes: Any) -> Rows:
        return replace(self, inner=self.inner.changed(**changes))

    def guess_means(self) -> Shift:
        """Zero. The means of a sample that missed the heaviest rows would be a shift that costs digits."""
        return map_leaves(self.ops.xp.zeros_like, self.shift)

    def view(self) -> View | None:
        inner = self.inner.view()
        if inner is None or inner.index is not None or inner.effects:
            return None
        return replace(inner, origin=self.shift, effects=self.effects)

    def read(self, pick: Pick) -> Block:
        ops, block = self.ops, self.inner.read(pick)
        X, y = ops.columns.centre(block.X, self.shift.x).mT, ops.columns.centre(block.y, self.shift.y).mT
        for effect in self.effects:
            levels = pick.of_vector(ops, effect.ids)
            X -= ops.take_rows(effect.x, levels)
            y -= ops.take_rows(effect.y, levels)
        return replace(block, X=X, y=y)
