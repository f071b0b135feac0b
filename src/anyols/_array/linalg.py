"""Work on matrices with as many rows as there are coefficients."""

from typing import Any, NamedTuple

from anyols._array.arrays import Array, Part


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


class GramSolution(NamedTuple):
    """The solution of the normal equations, and what is needed to judge its accuracy."""

    r_inverse: Array  # (..., q, q)
    beta: Array  # (..., k, q) of the shifted data
    coef: Array  # (..., k, q) of the data as given
    unit_stderr: Array  # (..., q) the standard errors of `coef` if σ were one
    rss: Array  # (..., k)
    condition: Array  # (...) as from `Linalg.condition`
    cancelled: Array  # (..., k) the size of the sums of squares whose difference is `rss`


class Linalg(Part):
    def solve(self, gram: CrossProducts, shift: Shift | None) -> GramSolution:
        """The normal equations by Cholesky, for sums of squares that are far from underflow and overflow.

        With a `shift`, the design is [1, X - shift].
        """
        # AᵀA = RᵀR, so Qᵀy = R⁻ᵀAᵀy, β = R⁻¹Qᵀy, and the residual sum of squares is yᵀy - |Qᵀy|².
        r_inverse, condition = self.factor(gram.xx)
        qty = gram.yx @ r_inverse
        beta = qty @ r_inverse.mT
        squares = self.xp.linalg.diagonal(gram.xx)[..., None, :]
        directions = self.unshift_inverse(r_inverse, None if shift is None else shift.x)
        return GramSolution(
            r_inverse=r_inverse,
            beta=beta,
            coef=self.unshift(beta, shift),
            unit_stderr=self.xp.sqrt(self.dot(directions, directions)),
            rss=gram.yy - self.dot(qty, qty),
            condition=condition,
            cancelled=gram.yy + self.dot(beta * squares, beta),
        )

    def unshift(self, beta: Array, shift: Shift | None) -> Array:
        """The coefficients of [1, X] for y, from those of [1, X - shift] for y - shift."""
        if shift is None:
            return beta
        slopes = beta[..., 1:]
        intercept = (shift.y[..., None] - slopes @ shift.x[..., None]) + beta[..., :1]
        return self.xp.concat([intercept, slopes], axis=-1)

    def unshift_inverse(self, r_inverse: Array, x_shift: Array | None) -> Array:
        """R⁻¹ of [1, X], from that of [1, X - shift]. Its product with its transpose is (XᵀWX)⁻¹."""
        if x_shift is None:
            return r_inverse
        slopes = r_inverse[..., 1:, :]
        return self.xp.concat(
            [r_inverse[..., :1, :] - self.product(x_shift[..., None, :], slopes), slopes], axis=-2
        )

    def unit_stderr(self, r_inverse: Array, x_shift: Array | None) -> Array:
        return self.norm(self.unshift_inverse(r_inverse, x_shift))

    def factor(self, gram: Array) -> tuple[Array, Array]:
        """R⁻¹ for `gram` = RᵀR, and the `condition`. That is finite only if `gram` is positive definite."""
        scale = self.xp.linalg.diagonal(gram) ** -0.5
        r_inverse = self.inverse_cholesky(gram * scale[..., None] * scale[..., None, :])
        return r_inverse * scale[..., None], self.condition(r_inverse)

    def condition(self, r_inverse: Array) -> Array:
        """An estimate of the Gram matrix's condition number, given R⁻¹ of columns of length one.

        It is the largest row norm of the inverse: the factor by which normal equations magnify rounding.
        """
        inverse = r_inverse @ r_inverse.mT
        return self.xp.sqrt(self.xp.max(self.dot(inverse, inverse), axis=-1))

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

    def bordered(self, upper: Array, beside: Array, diagonal: Array) -> Array:
        """One triangle, with further columns that hold `beside` and then only a `diagonal`."""
        xp, (q, count) = self.xp, beside.shape
        zeros = self.ops.full((count, q), 0, upper)
        below = xp.concat([zeros, self.ops.eye(count, upper) * diagonal], axis=1)
        return xp.concat([xp.concat([upper, beside], axis=1), below], axis=0)

    def product(self, a: Array, b: Array) -> Array:
        """`a @ b`, where there may be very many small matrices."""
        return a @ b

    def dot(self, a: Array, b: Array) -> Array:
        """Inner products along a short last axis."""
        return self.xp.sum(a * b, axis=-1)

    def norm(self, a: Array) -> Array:
        """Lengths along a short last axis, safe where the squares overflow or underflow."""
        xp = self.xp
        if a.shape[-1] == 0:
            return xp.sum(a, axis=-1)
        largest = xp.max(xp.abs(a), axis=-1)
        scaled = a / xp.where(largest == 0, 1.0, largest)[..., None]
        return largest * xp.sqrt(xp.where(largest == 0, 1.0, self.dot(scaled, scaled)))
