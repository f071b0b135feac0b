"""Other rows in a new order, or split into problems. They are gathered block by block."""

from dataclasses import replace
from typing import Any

from anyols._array import Array, pytree
from anyols._kernels import Block, View
from anyols._rows.base import Rows
from anyols._rows.picks import Pick, Positions


@pytree
class IndexedRows(Rows):
    inner: Rows
    index: Array
    """Positions in `inner`; -1 is an absent row. Any axes beyond those of its batch make more problems."""
    all_weights_one = False

    @classmethod
    def of(cls, inner: Rows, index: Array) -> "IndexedRows":
        """With an `index` that every problem of the batch shares."""
        return cls(inner, index[(*[None] * len(inner.batch), ...)])

    @property
    def stored(self) -> Any:
        return self.inner.stored

    @property
    def length(self) -> int:
        return self.index.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.inner.batch + tuple(self.index.shape[len(self.inner.batch) : -1])

    def changed(self, **changes: Any) -> Rows:
        return replace(self, inner=self.inner.changed(**changes))

    def view(self) -> View | None:
        inner = self.inner.view()
        return replace(inner, index=self.index) if inner and inner.index is None else None

    def read(self, pick: Pick) -> Block:
        index = pick.of_vector(self.ops, self.index)
        if isinstance(pick, Positions):
            index = self.ops.xp.where(pick.index < 0, -1, index)
        return self.inner.read(Positions(index, len(self.inner.batch), pick.start))
