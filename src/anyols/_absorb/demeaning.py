"""The effects of every column of X and y, by the method that the precision and the weights call for."""

import dataclasses
from typing import Any, NamedTuple

from anyols._absorb import projection, uneven
from anyols._absorb.levels import Links
from anyols._backends import Array, Backend
from anyols._backends.trees import add
from anyols._inputs.labels import Codes
from anyols._rows import ArrayRows, Block
from anyols._rows.within import WithinRows
from anyols._solver import conditioning, passes

_SINGLE_CORRECTIONS = 3
"""In float32, to take out the bias of the solver's ridge."""


class _Solved(NamedTuple):
    tables: tuple[tuple[Array, Array], ...]
    """For each effect, the values of its levels for X and for y."""
    error: Array
    """What is left in each column, as a share of its scale."""


@dataclasses.dataclass(frozen=True)
class Demeaning:
    rows: ArrayRows
    effects: list[Codes]
    links: Links
    shift: passes.Shift
    scale: Array
    """The length of each shifted column of X and y."""

    def project(self, weights: Array | None) -> tuple[WithinRows, Array]:
        """The projected rows, and the largest error left in a column. `weights` are None if all are equal."""
        ops, xp = self.rows.ops, self.rows.ops.xp
        if self.rows.dtype == xp.float32:
            solved = ops.repeat(_SINGLE_CORRECTIONS, lambda _, old: self._unbiased(old), self._iterated())
        elif weights is None or len(self.effects) == 1:
            solved = self._iterated()
        elif uneven.is_small(self.effects, self.rows.length):
            needed = uneven.need_factoring(ops, weights)
            solved = ops.when(
                needed, lambda: self._factored(weights), ops.when(~needed, self._iterated, self._zero())
            )
        else:
            first = self._iterated()
            solved = ops.when(uneven.need_turns(ops, weights), lambda: self._in_turns(first, weights), first)
        return self._less(solved), xp.max(xp.where(xp.isnan(solved.error), 0.0, solved.error), keepdims=True)

    def _iterated(self) -> _Solved:
        return self._solve(self.rows, self.shift, self.links)[0]

    def _unbiased(self, old: _Solved) -> _Solved:
        new, moved = self._corrected(old, self.links)
        return new._replace(error=self.rows.ops.xp.maximum(new.error, moved / projection.MARGIN))

    def _factored(self, weights: Array) -> _Solved:
        columns = self.rows.map(_shifted_columns, self.shift) / self.scale[:, None]
        return self._exact(uneven.factor_effects(self.rows.ops, self.effects, weights, columns))

    def _in_turns(self, first: _Solved, weights: Array) -> _Solved:
        ops, xp = self.rows.ops, self.rows.ops.xp

        def turn(index: Any, old: _Solved) -> _Solved:
            new, _ = self._corrected(old, Links.of(ops, self.effects, uneven.clipped(ops, weights, index)))
            return new._replace(error=xp.maximum(new.error, old.error))

        converged = xp.all(first.error <= projection.accuracy(ops, self.rows.dtype))
        return ops.repeat(uneven.TURNS, turn, ops.select(converged, first, self._zero()))

    def _corrected(self, old: _Solved, links: Links) -> tuple[_Solved, Array]:
        """`old`, plus the effects of what it leaves; and how far that moves each column."""
        more, moved = self._solve(self._less(old), conditioning.origin(self.rows.ops, self.shift), links)
        return more._replace(tables=add(old.tables, more.tables)), moved

    def _solve(self, rows: ArrayRows, shift: passes.Shift, links: Links) -> tuple[_Solved, Array]:
        ops, xp = rows.ops, rows.ops.xp
        sums = [rows.sum_by(e.ids, e.count, _weighted_columns, shift).mT / self.scale for e in self.effects]
        values, error = projection.solve_effects(ops, links, sums)
        moved = xp.sqrt(xp.abs(sum(map(ops.column_dot, values, sums))))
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

    def _less(self, solved: _Solved) -> WithinRows:
        rows = self.rows
        effects = tuple((effect.ids, *own) for effect, own in zip(self.effects, solved.tables, strict=True))
        return WithinRows(
            rows.X,
            rows.y,
            rows.weights,
            rows.dtype,
            frequency=rows.frequency,
            shift=tuple(self.shift),
            effects=effects,
        )


def _shifted_columns(ops: Backend, block: Block, shift: passes.Shift) -> Array:
    return ops.xp.concat(
        [ops.centre(block.X, shift.x, block.weights), ops.centre(block.y, shift.y, block.weights)]
    )


def _weighted_columns(ops: Backend, block: Block, shift: passes.Shift) -> Array:
    columns = _shifted_columns(ops, block, shift)
    if block.weights is not None:
        columns *= block.weights
    return columns
