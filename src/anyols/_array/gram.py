"""Cross-products of shifted data."""

from typing import Any, NamedTuple

from anyols._array.arrays import Array


class Shift(NamedTuple):
    """A point near the weighted means, taken off the data before anything is squared."""

    x: Array  # (..., p)
    y: Array  # (..., k)


class CrossProducts(NamedTuple):
    """Of a design A and its outcomes y, without the block between outcomes."""

    xx: Array  # (..., q, q) AᵀWA, the Gram matrix
    yx: Array  # (..., k, q)
    yy: Array  # (..., k)

    @classmethod
    def split(cls, xp: Any, matrix: Array, q: int) -> "CrossProducts":
        """From the Gram matrix of q columns of a design followed by the outcomes."""
        return cls(matrix[..., :q, :q], matrix[..., q:, :q], xp.linalg.diagonal(matrix)[..., q:])
