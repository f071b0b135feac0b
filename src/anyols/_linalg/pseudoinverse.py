"""The pseudoinverse of a small or wide matrix, from its singular values."""

from typing import Any, NamedTuple

from anyols._array import Array, Backend, positive, take_last
from anyols._linalg.settings import OFFSET_FLOOR, ROUNDING_UNITS, tolerances

# Singular values of smooth kernels fall by up to some tens from one to the next. More is a gap.
_GAP = 100


class Truncation(NamedTuple):
    """How many singular values count, of the matrix with each column over its scale."""

    rank: Array  # (...)
    scale: Array  # (..., n)


class Pseudoinverse(NamedTuple):
    """The matrix is `left · diag(values) · right · diag(scale)`, with t = min(m, n) terms.

    The matrix takes both `shortest` and `balanced` to `left`. The three are zero in terms that are cut off.
    """

    left: Array  # (..., m, t)
    values: Array  # (..., t)
    right: Array  # (..., t, n)
    kept: Array  # (..., t)
    shortest: Array  # (..., n, t), spanning the solutions of least length
    balanced: Array  # (..., n, t), the same for the length of x · scale


def truncation(
    ops: Backend, matrix: Array, cutoff: float, stored_eps: Array | None
) -> tuple[Truncation, Array]:
    """Where to cut, and the singular values. Those over `cutoff` times the largest count, as in NumPy.

    Given the precision of the columns, so do any that stand above rounding once their units are taken out.
    """
    xp, tol = ops.xp, tolerances(ops, matrix.dtype)

    def count(values: Array, least: Array) -> Array:
        return ops.cast(xp.count_nonzero(values > least, axis=-1), xp.int32)

    if stored_eps is None:
        s = xp.linalg.svdvals(matrix)
        return Truncation(count(s, cutoff * s[..., :1]), xp.ones_like(matrix[..., 0, :])), s

    finest = xp.min(stored_eps)
    scale = positive(ops, ops.linalg.norm(matrix.mT)) * (stored_eps / finest)
    s, scaled = xp.unstack(xp.linalg.svdvals(xp.stack([matrix, matrix / scale[..., None, :]])))
    floor, rounding = OFFSET_FLOOR * scaled[..., :1], tol.eps * scaled[..., :1]
    noise = xp.maximum(floor, xp.maximum(rounding, ROUNDING_UNITS * finest))
    gap = count(scaled, noise) == count(scaled, _GAP * noise)
    # With no gap, a direction is worth keeping down to where rounding x would lose more than it gains.
    least = xp.where(gap[..., None], noise, xp.maximum(floor, xp.maximum(rounding, finest) / 4))
    scaled_rank = count(scaled, least)
    rank = count(s, cutoff * s[..., :1])
    # Where both find the same gap, the scaled matrix gives more digits. Other ties are NumPy's.
    unit_free = (scaled_rank > rank) | (gap & (scaled_rank == rank))
    return Truncation(xp.maximum(rank, scaled_rank), xp.where(unit_free[..., None], scale, 1.0)), s


def pseudoinverse(ops: Backend, matrix: Array, cut: Truncation) -> Pseudoinverse:
    xp, scale = ops.xp, cut.scale[..., None]
    left, values, right = xp.linalg.svd(matrix / scale.mT, full_matrices=False)
    kept = ops.cast(ops.arange(values.shape[-1], values), xp.int32) < cut.rank[..., None]
    columns = kept[..., None, :]
    reciprocals = xp.where(kept, 1 / positive(ops, values), 0.0)[..., None, :]
    balanced = right.mT / scale * reciprocals

    def in_row_space() -> Array:
        # Householder QR keeps the digits of small rows if the large ones come first.
        order = xp.argsort(-cut.scale, axis=-1)[..., None, :]
        spanning = xp.where(columns, take_last(ops, right * scale.mT, order).mT, 0.0)
        orthonormal, triangle = xp.linalg.qr(spanning)
        triangle = xp.where(triangle == 0, ops.eye(values.shape[-1], values), triangle)
        ordered = orthonormal @ ops.linalg.invert_triangle(triangle).mT * reciprocals
        return take_last(ops, ordered.mT, xp.argsort(order, axis=-1)).mT

    differs = (cut.rank < matrix.shape[-1]) & xp.any(cut.scale != 1, axis=-1)
    shortest = ops.flow.when(differs, in_row_space, balanced)
    return Pseudoinverse(xp.where(columns, left, 0.0), values, right, kept, shortest, balanced)


def least_squares(ops: Backend, matrix: Array, outcomes: Array, cut: Truncation, eps: Any) -> Array:
    """The shortest x, `(..., k, n)`, that brings `x @ matrix.mT` nearest to `outcomes`, `(..., k, m)`.

    It will be stored to the relative precision `eps`.
    """
    xp, tol, inverse = ops.xp, tolerances(ops, matrix.dtype), pseudoinverse(ops, matrix, cut)

    def solved(basis: Array) -> tuple[Array, Array]:
        """A solution after one step of refinement, and the most that its residual can be."""
        x = (outcomes @ inverse.left) @ basis.mT
        x = x + ((outcomes - x @ matrix.mT) @ inverse.left) @ basis.mT
        rounding = eps * ops.linalg.norm(x * ops.linalg.norm(matrix.mT)[..., None, :])
        return x, ops.linalg.norm((outcomes - x @ matrix.mT) @ inverse.left) + rounding

    # With units far apart, rounding in the large columns can pass for a way to shorten x, and spoil the fit.
    (shortest, its_error), (balanced, least_error) = solved(inverse.shortest), solved(inverse.balanced)
    harmless = its_error <= 2 * least_error + (tol.target + 10 * eps) * ops.linalg.norm(outcomes)
    return xp.where(harmless[..., None], shortest, balanced)
