"""`Sparse` in SciPy's compressed rows, cut into a band for each thread."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from anyols._array import Array, Segments, Sparse
from anyols._backends.numpy import elimination
from anyols._backends.numpy.compiled import kernels
from anyols._backends.numpy.threads import parallel_map

_BAND_ENTRIES = 2**17
_MOST_BANDS = 16


@dataclasses.dataclass(frozen=True)
class CompressedRows(Sparse):
    bands: list[tuple[slice, Any, Any]]

    @classmethod
    def of(
        cls, segments: Segments, rows: Array, columns: Array, values: Array, shape: tuple[int, int]
    ) -> Sparse:
        index = np.int32 if max(len(rows), *shape) < 2**31 else np.int64
        positions = rows.astype(index, copy=False), columns.astype(index, copy=False)
        matrix = sparse.csr_array((values, positions), shape)
        del positions
        matrix.eliminate_zeros()
        return cls(segments, matrix, shape, _bands(matrix))

    @classmethod
    def schur_inverse(
        cls, totals: Sequence[Array], pairs: Mapping[tuple[int, int], Any], order: Sequence[int], free: Array
    ) -> Callable[[Array], Array] | None:
        def block(i: int, j: int) -> Any:
            if i == j:
                return sparse.diags_array(totals[i])
            return pairs[i, j].entries if (i, j) in pairs else pairs[j, i].entries.T

        first, *rest = order
        links = sparse.hstack([block(first, j) for j in rest], "csr")
        own = sparse.block_array([[block(i, j) for j in rest] for i in rest])
        return elimination.schur_inverse(links, totals[first], own, free)

    @property
    def triplets(self) -> tuple[Array, Array, Array]:
        matrix = self.entries.tocoo(copy=False)
        return matrix.row, matrix.col, matrix.data

    def times(self, dense: Array) -> Array:
        dense, out = np.ascontiguousarray(dense), np.empty((self.shape[0], dense.shape[1]), dense.dtype)
        self._each_band(lambda span, band, _: np.copyto(out[span], band @ dense))
        return out

    def transposed_times(self, dense: Array) -> Array:
        return functools.reduce(operator.iadd, self._each_band(lambda span, _, turned: turned @ dense[span]))

    def cross(self, scale: Array, other: Sparse) -> Array:
        return (self.entries.T @ (sparse.diags_array(scale) @ other.entries)).toarray()

    def components(self) -> tuple[Array, Array]:
        matrix, (rows, columns) = self.entries, self.shape
        starts = np.pad(matrix.indptr, (0, columns), "edge")
        graph = sparse.csr_array((matrix.data, matrix.indices + rows, starts), (rows + columns,) * 2)
        labels = csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
        return labels[:rows], labels[rows:]

    def _each_band(self, function: Any) -> list[Any]:
        with parallel_map(len(self.bands)) as apply:
            return list(apply(lambda band: function(*band), self.bands))


class CompiledRows(CompressedRows):
    """The same, by Numba's kernels, in float64."""

    @classmethod
    def of(
        cls, segments: Segments, rows: Array, columns: Array, values: Array, shape: tuple[int, int]
    ) -> Sparse:
        matrix = sparse.csr_array(shape)  # the constructor would copy the entries
        matrix.data, matrix.indices, matrix.indptr = kernels("sparse").compressed(
            rows, columns, values, shape
        )
        return cls(segments, matrix, shape, _bands(matrix))

    @property
    def _arrays(self) -> Any:
        return kernels("sparse").Compressed(self.entries.data, self.entries.indices, self.entries.indptr)

    def times(self, dense: Array) -> Array:
        wide, out = kernels("sparse").widened(dense), np.empty((self.shape[0], dense.shape[1]))
        self._each_band(lambda span, *_: kernels("sparse").times(self._arrays, span, wide, out))
        return out

    def transposed_times(self, dense: Array) -> Array:
        dense, product = np.ascontiguousarray(dense, float), kernels("sparse").transposed_times
        parts = self._each_band(lambda span, *_: product(self._arrays, span, dense, self.shape[1]))
        return functools.reduce(operator.iadd, parts)[:, : dense.shape[1]]

    def unexplained(self, totals: Array) -> Array:
        return kernels("sparse").unexplained(self._arrays, totals, self.shape[1])

    def components(self) -> tuple[Array, Array]:
        return kernels("sparse").components(self._arrays, self.shape)


def _bands(matrix: Any) -> list[tuple[slice, Any, Any]]:
    """Some rows, their matrix and its transpose. The cuts do not depend on the number of threads."""
    (rows, columns), starts = matrix.shape, matrix.indptr
    count = max(1, min(_MOST_BANDS, matrix.nnz // max(2 * _BAND_ENTRIES, 16 * columns)) // 2 * 2)
    edges = [0, *np.searchsorted(starts, np.arange(1, count) * matrix.nnz // count), rows]
    bands = []
    for first, end in itertools.pairwise(edges):
        own = slice(starts[first], starts[end])
        parts = matrix.data[own], matrix.indices[own], starts[first : end + 1] - starts[first]
        band, turned = sparse.csr_array((end - first, columns)), sparse.csc_array((columns, end - first))
        for view in (band, turned):  # the constructors would copy the entries
            view.data, view.indices, view.indptr = parts
        bands.append((slice(first, end), band, turned))
    return bands
