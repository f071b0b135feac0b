"""Shifting a block of rows, and products along them."""

import math
from typing import Any

from anyols._backends.frames import Array, Gram, split_gram
from anyols._backends.portable.blockwise import blocks
from anyols._backends.portable.segments import Segments

_RUN = 1024
_BLOCKED = 8  # from this many columns, libraries add in blocks of their own


class Products(Segments):
    panel_columns: float = 200
    """From this many columns, `gram` works in panels."""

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
            high = self.cast(block, dtype)
            return high, xp.where(xp.isfinite(high), block - self.cast(high, block.dtype), 0.0)
        if xp.iinfo(block.dtype).bits < 32:
            return block, None
        low = xp.where(xp.abs(block) < 2**24, 0, block % 256)
        return block - low, low

    def centre(self, block: Array, shift: Array, weights: Array | None = None) -> Array:
        """The transpose of `block - shift`, in the type of `shift`, with zeros in rows of weight zero."""
        high, low = self.exact_parts(block, shift.dtype)
        centred = self.cast(high, shift.dtype) - shift[..., None, :]
        if low is not None:
            centred += self.cast(low, shift.dtype)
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

    def running_sum(self, a: Array) -> Array:
        """Cumulative sums along a long last axis. NaN or infinity may spoil a few sums before it."""
        return self.xp.cumulative_sum(a, axis=-1)

    def squares(self, a: Array) -> Array:
        """Sums of squares along a long last axis."""
        return self.total(a * a)

    def column_dot(self, a: Array, b: Array) -> Array:
        """Inner products down the columns of two tall matrices."""
        return self.total((a * b).mT)

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        """Weighted cross-products of `[1, X - x_shift]` and `y - y_shift`. Rows of weight zero are absent."""
        xp, (rows, p) = self.xp, X.shape[-2:]
        # A general product forms both triangles. Between panels of columns, only one need be formed.
        width = max(1, math.ceil(p / min(4, 1 + p // self.panel_columns)))
        spans = [slice(start, start + size) for start, size in blocks(p, width)]
        panels = [self.centre(X[..., span], x_shift[..., span], weights) for span in spans]
        outcomes = self.centre(y, y_shift, weights)
        root = self.full((*x_shift.shape[:-1], 1, rows), 1, x_shift)
        if weights is not None:
            root = root * xp.sqrt(weights)[..., None, :]
            panels, outcomes = [panel * root for panel in panels], outcomes * root
        panels.insert(0, root)
        if len(panels) == 2 and y.shape[-1] <= _BLOCKED:  # one product is faster than five thin ones
            joined = xp.concat([part.mT for part in (*panels, outcomes)], axis=-1).mT
            return split_gram(xp, self.cross(joined, joined), 1 + p)
        upper = {
            (i, j): self.cross(a, b) for i, a in enumerate(panels) for j, b in enumerate(panels) if i <= j
        }
        indices = range(len(panels))
        bands = [
            xp.concat([upper[i, j] if i <= j else upper[j, i].mT for j in indices], axis=-1) for i in indices
        ]
        yx = xp.concat([self.cross(outcomes, panel) for panel in panels], axis=-1)
        return Gram(xp.concat(bands, axis=-2), yx, self.squares(outcomes))
