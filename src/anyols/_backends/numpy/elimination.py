"""A direct solve of the effects' equations, where their levels can be put in an order that keeps links short.

Long chains of levels are the worst case for iterations, and the best for elimination.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from anyols._array import Array

_WORK_PER_LINK = 100  # about ten iterations
_FREE_LINKS = 100_000
_RIDGE = 3e-12
"""S is singular, so each level gains this share of its weight for each link. Iterations take out the bias.

With less, rounding would outweigh what they aim for. With more, long chains would need many of them.
"""


def schur_inverse(links: Array, totals: Array, own: Array, free: Array) -> Callable[[Array], Array] | None:
    """Nearly that of S = own - linksᵀ·links / totals, among the `free` levels; None if that is slow."""
    budget = _WORK_PER_LINK * (links.nnz + _FREE_LINKS)
    if not free.any() or np.sum(np.diff(links.indptr).astype(float) ** 2) > budget / 4:
        return None
    (kept,) = np.nonzero(free)
    weighted = sparse.diags_array(1 / np.where(totals == 0, 1, totals)) @ links
    schur = sparse.csr_array(own - links.T @ weighted)[kept][:, kept]
    order = _short_links(schur)
    schur, kept = schur[order][:, order], kept[order]
    # Elimination fills no more than the envelope: each row from its first entry to the diagonal.
    widths = np.arange(len(kept)) - np.minimum.reduceat(schur.indices, schur.indptr[:-1])
    heights = np.cumsum(np.bincount(np.arange(len(kept)) - widths, minlength=len(kept))) - np.arange(
        len(kept)
    )
    if np.sum(heights.astype(float) ** 2) > budget or widths.sum() > budget / 20:
        return None

    ridge = _RIDGE * (own.diagonal() * np.bincount(links.indices, minlength=len(free)))[kept]
    ridged = sparse.csc_array(schur + sparse.diags_array(ridge))
    factor = linalg.splu(ridged, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(residual: Array) -> Array:
        # One solve magnifies rounding along the null vectors by 1/ridge, and the second takes that out again.
        result, solved = np.zeros_like(residual), factor.solve(residual[kept])
        result[kept] = solved - factor.solve(ridge[:, None] * solved)
        return result

    return solve


def _short_links(matrix: Array) -> Array:
    """The order of Cuthill and McKee, but with levels that are linked to very many, such as years, last."""
    is_hub = np.diff(matrix.indptr) > 10 * matrix.shape[0] ** 0.5
    others = np.flatnonzero(~is_hub)
    order = csgraph.reverse_cuthill_mckee(matrix[others][:, others], True) if len(others) else others
    return np.concatenate([others[order], np.flatnonzero(is_hub)])
