"""What the solver returns."""

from typing import NamedTuple

from anyols._backends import Array, Backend, compiled
from anyols._masks import flag
from anyols._solver.passes import Shift, Tally
from anyols._status import FAILED, Status


class Absorbed(NamedTuple):
    """Fixed effects. A fitted value is y_origin + (x - x_origin)·beta plus the effects of its levels.

    The first axis is the outcomes', or has length one.
    """

    x_origin: Array  # (1, p)
    y_origin: Array  # (k,)
    effects: tuple[Array, ...]  # (k, levels), NaN for a level with no row in use
    components: tuple[tuple[Array, Array], ...]
    """For each pair of effects, in the order of `itertools.combinations`: the component of each level."""
    y_norm: Array  # (k,) of the outcome about its mean
    singletons: Array
    error: Array
    """What the iterations left in the projected columns, as a share of their spread."""
    relation: Array  # (1, p)
    relation_effects: tuple[Array, ...]  # (1, levels)
    """A mix of what makes regressors aliased: (x - x_origin)·relation is the sum of these for a row's levels.

    The fit's own rows keep to that within one. A row that does not is not estimable.
    """
    null_vectors: tuple[Array, ...] = ()  # (k, levels, probes)
    """Of three or more effects: random values of the levels that change no fitted value.

    They show the redundancies that `components` do not. A row whose values add up to more than one in size
    is not estimable.
    """


class Solution(NamedTuple):
    """A fit of `y - y_shift` on the design A = [1, X - x_shift], or of y on A = X without an intercept.

    Leading axes are the batch and then the outcome. What outcomes share has length one on their axis.
    """

    x_shift: Array  # (..., p)
    y_shift: Array  # (...)
    basis: Array
    """(..., q, q), the inverse of A's triangular factor: the kept columns of √W·A·basis are orthonormal.

    An aliased column holds the combination of it and earlier columns that vanishes.
    """
    beta: Array  # (..., q) coefficients of A, zero where aliased
    coef: Array  # (..., q) the same with the shifts undone
    residual_norm: Array  # (...) root of the residual sum of squares, which could itself overflow
    nobs: Array  # (...)
    rank: Array  # (...)
    log_weight: Array  # (...) sum of the logs of the weights
    column_status: Array  # (..., q)
    status: Array  # (...)
    absorbed: Absorbed | None = None
    """With it, the columns above are those after the projection, and the rank counts the dummies too."""


def assemble(
    shift: Shift,
    basis: Array,
    beta: Array,
    coef: Array,
    residual_norm: Array,
    tally: Tally,
    kept: Array,
    columns: Array,
    status: Array,
) -> Solution:
    """Give what the outcomes share an outcome axis of length one."""
    return Solution(
        x_shift=shift.x[..., None, :],
        y_shift=shift.y,
        basis=basis[..., None, :, :],
        beta=beta,
        coef=coef,
        residual_norm=residual_norm,
        nobs=tally.nobs[..., None],
        rank=kept[..., None],
        log_weight=tally.log_weight[..., None],
        column_status=columns[..., None, :],
        status=status,
    )


@compiled
def recounted(ops: Backend, solution: Solution, tally: Tally) -> Solution:
    """A solution for points that stood for rows, with the rows counted and not the points."""
    nobs = tally.nobs[..., None]
    rank = ops.cast(solution.rank, nobs.dtype)
    either = int(Status.NO_DEGREES_OF_FREEDOM | Status.PERFECT_FIT)
    saturated = (nobs <= rank) & (solution.status & int(FAILED) == 0)
    perfect = ~saturated & (solution.status & either != 0)
    status = (solution.status & ~either) | flag(ops, saturated, Status.NO_DEGREES_OF_FREEDOM)
    status = status | flag(ops, perfect, Status.PERFECT_FIT)
    return solution._replace(nobs=nobs, rank=rank, log_weight=tally.log_weight[..., None], status=status)
