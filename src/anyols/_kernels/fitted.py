"""Fitted values and residuals. These passes give a value for each row, and add nothing up."""

import math

from anyols._array import Array, Backend, pytree, static
from anyols._kernels.base import Pass
from anyols._kernels.block import Block, Design


@pytree
class Fitted(Pass):
    """`(..., k, rows)`, whatever the weights. Large offsets cancel in the shift, where that is exact."""

    x_shift: Array  # (..., k or 1, p)
    y_shift: Array  # (..., k)
    beta: Array  # (..., k, q)
    intercept: bool = static()
    residuals: bool = static()
    """Whether to give what the fit leaves of the outcomes."""

    def on_block(self, ops: Backend, block: Block) -> Array:
        values = self.combine(ops, ops.columns.centre(block.X[..., None, :, :], self.x_shift), self.beta)
        if self.residuals:
            return ops.columns.centre(block.y, self.y_shift) - values
        return values + self.y_shift[..., None]

    def combine(self, ops: Backend, x: Array, beta: Array) -> Array:
        """Fitted values less the shift of y, from shifted columns, `(..., k or 1, p, rows)`."""
        if x.shape[-3] == 1:
            return Design(x[..., 0, :, :], None).combine(beta, self.intercept)
        return Design(x, None).combine(beta[..., None, :], self.intercept)[..., 0, :]

    @property
    def kind(self) -> type:
        return type(self) if self.x_shift.shape[-2] == 1 else Pass  # no kernel has a shift for each outcome

    @property
    def outputs(self) -> int:
        return math.prod(self.y_shift.shape) + math.prod(self.x_shift.shape)
