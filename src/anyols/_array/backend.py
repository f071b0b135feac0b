"""The primitives of one array library, in parts that each do one job."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from anyols._array.arrays import Array, Arrays
from anyols._array.blocks import Blocks
from anyols._array.columns import Columns
from anyols._array.flow import Flow
from anyols._array.linalg import Linalg
from anyols._array.segments import Segments
from anyols._array.sparse import Sparse
from anyols._array.tails import Tails

P = ParamSpec("P")
R = TypeVar("R")
Owner = TypeVar("Owner")


class Kernel(NamedTuple):
    """A backend's own way to do one kind of pass."""

    run: Callable[[Any, Any], Any]
    """Of the pass and a block. It equals the pass's portable twin, or is None to leave the work to that."""
    row_bytes: int | None = None
    """The memory that it needs for each row, if it reads the rows in place. None if it copies them."""
    reads_views: bool = False
    """Whether it can be handed all the rows as a `View`, and the pass even if that is `Counted`."""


class Backend(Arrays):
    """A library is tuned by naming subclasses of some of these parts, and by supplying kernels."""

    flow_type: type[Flow] = Flow
    blocks_type: type[Blocks] = Blocks
    columns_type: type[Columns] = Columns
    segments_type: type[Segments] = Segments
    linalg_type: type[Linalg] = Linalg
    tails_type: type[Tails] = Tails

    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self.ops = self  # so that it can be the first argument of a `compiled` function
        self.flow = self.flow_type(self)
        self.blocks = self.blocks_type(self)
        self.columns = self.columns_type(self)
        self.linalg = self.linalg_type(self)
        self.segments = self.segments_type(self, self.flow, self.blocks)
        self.tails = self.tails_type(self, self.flow)

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        """The kernel for this kind of pass over these arrays, working in `dtype`, if there is one."""
        return None

    def with_kernels(self, function: Callable[[Any], R], tree: Any, rows: Any) -> R:
        """`function(tree)`, which fits these `rows`. If they are in host memory, NumPy may do it."""
        return function(tree)

    def sparse(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
        return Sparse.of(self.segments, rows, columns, values, shape)


def compiled(function: Callable[Concatenate[Owner, P], R]) -> Callable[Concatenate[Owner, P], R]:
    """Run `function` as one compiled program where the library can.

    Its first argument has the backend as `ops`. Positional arguments are trees of arrays;
    keyword arguments are hashable constants. If the first is `external`, as a stream is, nothing is compiled.
    """

    @functools.wraps(function)
    def call(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if getattr(owner, "external", False):
            return function(owner, *args, **kwargs)
        return owner.ops.flow.run(function, owner, *args, **kwargs)

    return call
