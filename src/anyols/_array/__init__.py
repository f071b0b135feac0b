"""What the array API standard lacks, written against that standard. A tuned backend overrides some of it."""

from anyols._array.arrays import Array, HostArray, storable
from anyols._array.backend import Backend, Kernel, compiled
from anyols._array.blocks import Blocks, BlockStep, spans
from anyols._array.columns import Columns
from anyols._array.flow import Flow
from anyols._array.linalg import CrossProducts, GramSolution, Linalg, Shift
from anyols._array.masks import (
    all_finite,
    any_flag,
    flag,
    generic_factors,
    nonnegative,
    positive,
    power_of_two,
    take_last,
)
from anyols._array.segments import Segments
from anyols._array.sparse import Sparse
from anyols._array.tails import Tails
from anyols._array.trees import (
    add,
    flatten,
    map_leaves,
    merge_pairwise,
    pytree,
    register_pytrees,
    static,
    unflatten,
)
