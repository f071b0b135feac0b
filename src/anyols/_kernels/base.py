"""What a pass is: a small value that says what to add up over the rows."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

from anyols._array import Array, Backend, pytree
from anyols._kernels.block import Block, Counts


class Pass(abc.ABC):
    """Subclasses are `pytree` classes, so that a pass can go into a compiled program or to a worker."""

    shows_nan: ClassVar[bool] = False
    """Whether NaN in the rows always reaches the result, so that clean rows need no screening."""
    square: ClassVar[bool] = True
    """Whether its result is about p × p, so that a block should have more rows than that."""
    halo: int = 0
    """How many rows a block needs on either side of its own."""

    @abc.abstractmethod
    def on_block(self, ops: Backend, block: Block) -> Any:
        """The portable twin: the result for one block, in array API calls."""

    def run(self, ops: Backend, block: Block) -> Any:
        """The result for one block, by the backend's kernel if it has one."""
        kernel = ops.kernel(self.kind, block.X, block.y, block.dtype)
        result = None if kernel is None else kernel.run(self, block)
        return self.on_block(ops, block) if result is None else result

    def merger(self, ops: Backend) -> Callable[[Any, Any], Any] | None:
        """How the results of two blocks combine. None adds them."""
        return None

    @property
    def kind(self) -> type:
        """What a backend looks its kernel up by."""
        return type(self)

    @property
    def outputs(self) -> int:
        """How many values the twin makes of a row, beyond a copy. Blocks are sized by it."""
        return 0


class SumByLabel(Pass):
    """Sums over the rows of each of `count` labels, which go on a last axis."""

    count: int

    @abc.abstractmethod
    def values(self, ops: Backend, block: Block) -> Array:
        """What is summed, `(*batch, *shape, rows)`."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of the values of one row of one problem."""

    def on_block(self, ops: Backend, block: Block) -> Array:
        xp, values = ops.xp, self.values(ops, block)
        labels = xp.reshape(block.labels, (-1,))
        table = ops.segments.sum_at(labels, xp.reshape(values, (-1, labels.shape[0])), self.count)
        return xp.reshape(table, (*values.shape[:-1], self.count))


@pytree
class Counted(Pass):
    """Another pass, and with its result the `Counts` of the rows."""

    inner: Pass
    shows_nan = True

    def on_block(self, ops: Backend, block: Block) -> tuple[Any, Counts]:
        return self.inner.on_block(ops, block), block.counts(ops)

    def run(self, ops: Backend, block: Block) -> tuple[Any, Counts]:
        return self.inner.run(ops, block), block.counts(ops)

    @property
    def kind(self) -> type:
        return self.inner.kind
