"""Another library's arrays in host memory, lent to NumPy without a copy for the sake of its kernels."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyols._array import Array, Kernel, map_leaves
from anyols._backends.numpy.backend import NUMPY
from anyols._backends.numpy.threads import at_most
from anyols._kernels import Gram


class NotLendable(Exception):
    """An array is on a device, is a compiler's placeholder, or carries derivatives."""


class Lender(NamedTuple):
    array_type: type
    lend: Callable[[Array], np.ndarray]
    take_back: Callable[[np.ndarray], Array]
    dtypes: dict[Any, Any]
    """NumPy's for each of the library's working types."""
    threads: int | None = None

    def kernel(self, kind: type, X: Array, y: Array, dtype: Any) -> Kernel | None:
        """NumPy's compiled kernel. Its `run` gives None if the pass itself cannot be lent."""
        try:
            found = NUMPY.kernel(kind, self.lend(X), self.lend(y), self.dtypes[dtype])
        except NotLendable:
            return None
        if found is None or not found.reads_views:
            return None
        return found._replace(run=lambda job, block: self.call(found.run, job, block))

    def fit(self, function: Callable[[Any], Any], tree: Any, rows: Any) -> Any:
        """`Backend.with_kernels`."""
        lent = self.kernel(Gram, rows.X, rows.y, rows.dtype) and self.call(function, tree)
        return function(tree) if lent is None else lent

    def call(self, function: Callable[..., Any], *trees: Any) -> Any:
        """`function` of the `trees` as NumPy arrays, in the library's own; None if one cannot be lent."""
        try:
            lent = self._lent(trees)
        except NotLendable:
            return None
        with at_most(self.threads), np.errstate(all="ignore"):
            return map_leaves(lambda part: self.take_back(np.asarray(part)), function(*lent))

    def _lent(self, node: Any) -> Any:
        if isinstance(node, self.array_type):
            return self.lend(node)
        if isinstance(node, dict):
            return dict(zip(node, map(self._lent, node.values()), strict=True))
        if isinstance(node, tuple | list):
            return getattr(node, "_make", type(node))(map(self._lent, node))
        if dataclasses.is_dataclass(type(node)):
            return dataclasses.replace(node, **self._lent(vars(node)))
        return next((own for theirs, own in self.dtypes.items() if node is theirs), node)
