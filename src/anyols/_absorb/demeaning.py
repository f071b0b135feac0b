"""The effects of every column of X and y, by the method that the precision and the weights call for."""

import dataclasses
from typing import Any, NamedTuple

from anyols._absorb import projection, uneven
from anyols._absorb.levels import Links
from anyols._array import Array, Shift, add, map_leaves
from anyols._inputs import Codes
from anyols._kernels import ColumnSums, EffectTable, shifted_columns
from anyols._rows import DemeanedRows, DenseRows, Rows

_SINGLE_CORRECTIONS = 3
"""In float32, to take out the bias of the solver's ridge."""


class _Solved(NamedTuple):
    tables: tuple[tuple[Array, Array], ...]
    """For each effect, the values of its levels for X and for y."""
    error: Array
    """What is left in each column, as a share of its scale."""


@dataclasses.dataclass(frozen=True)
class Demeaning:
    rows: DenseRows
    effects: list[Codes]
    links: Links
    shift: Shift
    scale: Array
    """The length of each shifted column of X and y."""

    def project(self, weights: Array | None) -> tuple[DemeanedRows, Array]:
        """The projected rows, and the largest error left in a column. `weights` are None if all are equal."""
        ops, xp, flow = self.rows.ops, self.rows.ops.xp, self.rows.ops.flow
        if self.rows.dtype == xp.float32:
            solved = flow.repeat(_SINGLE_CORRECTIONS, self._unbiased, self._iterated())
        elif weights is None or len(self.effects) == 1:
            solved = self._iterated()
        elif uneven.is_small(self.effects, self.rows.length):
            needed = uneven.ratio_exceeds(ops, weights, uneven.NEEDS_FACTORING)
            solved = flow.when(~needed, self._iterated, self._zero())
            solved = flow.when(needed, lambda: self._factored(weights), solved)
        else:
            first = self._iterated()
            needed = uneven.ratio_exceeds(ops, weights, uneven.NEEDS_TURNS)
            solved = flow.when(needed, lambda: self._in_turns(first, weights), first)
        return self._less(solved), xp.max(xp.where(xp.isnan(solved.error), 0.0, solved.error), keepdims=True)

    def _iterated(self) -> _Solved:
        return self._solve(self.rows, self.shift, self.links)[0]

    def _unbiased(self, _turn: Any, old: _Solved) -> _Solved:
        new, moved = self._corrected(old, self.links)
        return new._replace(error=self.rows.ops.xp.maximum(new.error, moved / projection.MARGIN))

    def _factored(self, weights: Array) -> _Solved:
        columns = self.rows.map(shifted_columns, self.shift) / self.scale[:, None]
        return self._exact(uneven.factor_effects(self.rows.ops, self.effects, weights, columns))

    def _in_turns(self, first: _Solved, weights: Array) -> _Solved:
        ops, xp = self.rows.ops, self.rows.ops.xp

        def turn(index: Any, old: _Solved) -> _Solved:
            new, _ = self._corrected(old, Links.of(ops, self.effects, uneven.clipped(ops, weights, index)))
            return new._replace(error=xp.maximum(new.error, old.error))

        converged = xp.all(first.error <= projection.accuracy(ops, self.rows.dtype))
        return ops.flow.repeat(uneven.TURNS, turn, ops.flow.select(converged, first, self._zero()))

    def _corrected(self, old: _Solved, links: Links) -> tuple[_Solved, Array]:
        """`old`, plus the effects of what it leaves; and how far that moves each column."""
        more, moved = self._solve(self._less(old), map_leaves(self.rows.ops.xp.zeros_like, self.shift), links)
        return more._replace(tables=add(old.tables, more.tables)), moved

    def _solve(self, rows: Rows, shift: Shift, links: Links) -> tuple[_Solved, Array]:
        ops, xp = rows.ops, rows.ops.xp
        sums = [rows.sum_by(ColumnSums(shift, e.count), e.ids).mT / self.scale for e in self.effects]
        values, error = projection.solve_effects(ops, links, sums)
        moved = xp.sqrt(xp.abs(sum(map(ops.columns.column_dot, values, sums))))
        del sums
        return self._exact(values)._replace(error=error), moved

    def _zero(self) -> _Solved:
        ops, columns = self.rows.ops, self.scale.shape[0]
        return self._exact([ops.full((effect.count, columns), 0, self.scale) for effect in self.effects])

    def _exact(self, values: list[Array]) -> _Solved:
        """From the effects, `(levels, columns)`, of columns of length one."""
        p, scale = self.rows.X.shape[-1], self.scale
        tables = tuple((own[:, :p] * scale[:p], own[:, p:] * scale[p:]) for own in values)
        return _Solved(tables, self.rows.ops.xp.zeros_like(scale))

    def _less(self, solved: _Solved) -> DemeanedRows:
        pairs = zip(self.effects, solved.tables, strict=True)
        tables = tuple(EffectTable(effect.ids, x, y) for effect, (x, y) in pairs)
        return DemeanedRows(self.rows, self.shift, tables)
