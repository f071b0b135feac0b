"""Shifting a block of rows, and products along them."""

from typing import Any

from anyols._array.arrays import Array, Part

_RUN = 1024  # added in sequence, so many terms lose under two digits
_BLOCKED = 8  # from this many columns, libraries add in blocks of their own


class Columns(Part):
    panel_columns: float = 200
    """From this many columns, a Gram matrix is formed in panels."""

    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        """Which rows of a floating `(..., rows, columns)` block hold NaN, and which hold infinity."""
        xp = self.xp
        return xp.any(xp.isnan(block), axis=-1), xp.any(xp.isinf(block), axis=-1)

    def exact_parts(self, block: Array, dtype: Any) -> tuple[Array, Array | None]:
        """`block` as a sum of two parts if it holds values, like timestamps, that `dtype` would round.

        A device without float64 holds them so already, as the parts of a complex64.
        """
        xp = self.xp
        if block.dtype == xp.complex64:
            return xp.real(block), xp.imag(block)
        if dtype != xp.float32 or block.dtype == xp.float32 or block.dtype == xp.bool:
            return block, None
        if xp.isdtype(block.dtype, "real floating"):
            high = self.ops.cast(block, dtype)
            return high, xp.where(xp.isfinite(high), block - self.ops.cast(high, block.dtype), 0.0)
        if xp.iinfo(block.dtype).bits < 32:
            return block, None
        low = xp.where(xp.abs(block) < 2**24, 0, block % 256)
        return block - low, low

    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        """The transpose of `block - shift`, in the type of `shift`, with zeros in rows of weight zero."""
        high, low = self.exact_parts(block, shift.dtype)
        centred = self.ops.cast(high, shift.dtype) - shift[..., None, :]
        if low is not None:
            centred += self.ops.cast(low, shift.dtype)
        if weights is not None:
            centred = self.xp.where(weights[..., None] == 0, 0.0, centred)
        return centred.mT

    def cross(self, a: Array, b: Array) -> Array:
        """`a @ b.mT` along a long last axis. It adds short runs, since some libraries sum in sequence."""
        xp = self.xp
        length = a.shape[-1]
        thin = min(a.shape[-2], b.shape[-2])
        run = max(_RUN, 8 * thin)
        if length < 4 * run or (thin >= _BLOCKED and a.dtype != xp.float32):
            return a @ b.mT
        whole = length - length % run

        def runs(m: Array) -> Array:
            return xp.reshape(m.mT[..., :whole, :], (*m.shape[:-2], whole // run, run, m.shape[-2]))

        total = xp.sum(runs(a).mT @ runs(b), axis=-3)
        return total if whole == length else total + a[..., whole:] @ b[..., whole:].mT

    def total(self, a: Array) -> Array:
        """Sums along a long last axis."""
        return self.xp.sum(a, axis=-1)

    def squares(self, a: Array) -> Array:
        """Sums of squares along a long last axis."""
        return self.total(a * a)

    def column_dot(self, a: Array, b: Array) -> Array:
        """Inner products down the columns of two matrices."""
        return self.total((a * b).mT)
