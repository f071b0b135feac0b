"""Work on matrices with as many rows as there are coefficients."""

from anyols._backends.frames import Array
from anyols._backends.portable.products import Products


class SmallMatrices(Products):
    def dot(self, a: Array, b: Array) -> Array:
        """Inner products along a short last axis."""
        return self.xp.sum(a * b, axis=-1)

    def factor(self, gram: Array) -> tuple[Array, Array]:
        """The upper triangle T with `T.mT @ gram @ T = I`, and the factor by which it magnifies rounding.

        The second is the largest row norm of the inverse of `gram`, scaled to a unit diagonal.
        It is NaN or infinite where `gram` is not positive definite.
        """
        xp = self.xp
        scale = xp.linalg.diagonal(gram) ** -0.5
        down = scale[..., None]
        triangle = self.inverse_cholesky(gram * down * scale[..., None, :])
        inverse = triangle @ triangle.mT
        return triangle * down, xp.sqrt(xp.max(self.dot(inverse, inverse), axis=-1))

    def inverse_cholesky(self, gram: Array) -> Array:
        """The inverse of the upper Cholesky factor; not finite on failure. By halves, so that it batches."""
        xp = self.xp
        half = gram.shape[-1] // 2
        if half == 0:
            return 1 / xp.sqrt(gram)
        head = self.inverse_cholesky(gram[..., :half, :half])
        link = head.mT @ gram[..., :half, half:]
        tail = self.inverse_cholesky(gram[..., half:, half:] - link.mT @ link)
        top = xp.concat([head, -(head @ link) @ tail], axis=-1)
        return xp.concat([top, xp.concat([xp.zeros_like(link.mT), tail], axis=-1)], axis=-2)

    def invert_triangle(self, upper: Array) -> Array:
        # Elimination finds nothing to pivot on in a triangle, so this is back substitution.
        return self.xp.linalg.inv(upper)

    def norm(self, a: Array) -> Array:
        """Lengths along a short last axis, safe where the squares overflow or underflow."""
        xp = self.xp
        if a.shape[-1] == 0:
            return xp.sum(a, axis=-1)
        largest = xp.max(xp.abs(a), axis=-1)
        scaled = a / xp.where(largest == 0, 1.0, largest)[..., None]
        return largest * xp.sqrt(xp.where(largest == 0, 1.0, self.dot(scaled, scaled)))
