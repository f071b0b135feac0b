"""The rank decision where the order of the columns cannot make it (Businger and Golub 1965).

When singular values decay with no gap, as those of radial bases and high powers do, the first few columns
are already as ill-conditioned as their rounding allows. Any later column is then lost in their rounding,
however much of it is left. Taking next a column with much left keeps the chosen ones far apart instead.
"""

from typing import NamedTuple

from anyols._array import Array, Backend, positive

# The earliest column with this share of the largest remainder goes next, so that duplicates go as in R.
_PIVOT_SHARE = 0.1


class _Elimination(NamedTuple):
    remainders: Array  # (..., q, q), a row for each column: what the kept columns leave of it
    combinations: Array  # (..., q, q), the same as combinations of the columns
    kept: Array
    eligible: Array
    """The size of each remainder that is still more than rounding, and zero for the others."""


def choose_columns(ops: Backend, triangle: Array, bound: Array, floor: Array) -> tuple[Array, Array]:
    """Which columns to keep, by Gram-Schmidt with pivoting, and for each other a combination that vanishes.

    The columns of `triangle` have length one, and `bound` and `floor` are as in `Problem`, in the same units.
    """
    xp, q = ops.xp, triangle.shape[-1]
    position = ops.arange(q, triangle)

    def rounding(combinations: Array) -> Array:
        return xp.maximum(ops.linalg.norm(combinations * bound[..., None, :]), floor)

    def measured(remainders: Array, combinations: Array, kept: Array) -> _Elimination:
        left = ops.linalg.norm(remainders)
        eligible = xp.where(~kept & (left > rounding(combinations)), left, 0.0)
        return _Elimination(remainders, combinations, kept, eligible)

    def eliminate(state: _Elimination) -> _Elimination:
        large = state.eligible >= _PIVOT_SHARE * xp.max(state.eligible, axis=-1, keepdims=True)
        chosen = position == xp.argmax(ops.cast(large, xp.int8), axis=-1, keepdims=True)
        pick = ops.cast(chosen, triangle.dtype)[..., None, :]
        pivot, combination = pick @ state.remainders, pick @ state.combinations
        slopes = (state.remainders @ pivot.mT) / (pivot @ pivot.mT)
        return measured(
            state.remainders - slopes * pivot, state.combinations - slopes * combination, state.kept | chosen
        )

    identity = xp.zeros_like(triangle) + ops.eye(q, triangle)
    start = measured(triangle.mT, identity, xp.zeros_like(bound, dtype=xp.bool))
    end = ops.flow.loop(lambda state: xp.any(state.eligible > 0, axis=-1), eliminate, start, limit=q)
    return end.kept, (end.combinations / positive(ops, rounding(end.combinations))[..., None]).mT
