"""Every primitive, written against the array API standard. Tuned backends override some."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from anyols._backends import frames, tails
from anyols._backends.frames import Array, Frame, Gram
from anyols._backends.shards import Shards
from anyols._backends.sparse import Sparse
from anyols._backends.trees import add, map_leaves, merge_pairwise

T = TypeVar("T")
BlockStep: TypeAlias = Callable[[Any, int], T]
"""A function of the first row and the number of rows of a block."""
HostArray: TypeAlias = np.ndarray | Sequence[np.ndarray]
"""An array, or the columns of a matrix."""

_RUN = 1024
_BLOCKED = 8  # from this many columns, libraries add in blocks of their own
_PANEL_COLUMNS = 200


class Backend:
    """The primitives of one array library."""

    size_ratio = 1.2
    """Ragged problems within this ratio of each other's length are padded into one batch."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    @property
    def ops(self) -> "Backend":
        """Itself, so that it can be the first argument of a `compiled` function."""
        return self

    # Arrays and devices

    def scope(self, like: Array) -> contextlib.AbstractContextManager[Any]:
        """The context for all work on the device of `like`. NaN and overflow are values here, not events."""
        return np.errstate(all="ignore")

    def device(self, array: Array) -> Any:
        """Where `array` lives, or None if that is not decided yet."""
        return compat.device(array)

    def placement(self, like: Array) -> dict[str, Any]:
        """Keywords that make a creation function put its result beside `like`."""
        return {"device": self.device(like)}

    def widest(self, kind: str, like: Array) -> Any:
        """The widest "float" or "int" type on the device of `like`."""
        available = self.xp.__array_namespace_info__().dtypes(**self.placement(like))
        return available.get(f"{kind}64", available[f"{kind}32"])

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Host values on the device of `like`, in its type unless another is given."""
        return self.xp.asarray(values, dtype=like.dtype if dtype is None else dtype, **self.placement(like))

    def full(self, shape: tuple[int, ...], value: float, like: Array, dtype: Any = None) -> Array:
        dtype = like.dtype if dtype is None else dtype
        return self.xp.full(shape, value, dtype=dtype, **self.placement(like))

    def eye(self, size: int, like: Array) -> Array:
        return self.xp.eye(size, dtype=like.dtype, **self.placement(like))

    def arange(self, size: int, like: Array) -> Array:
        return self.xp.arange(size, **self.placement(like))

    def admit(self, array: Array) -> Array:
        """A user's array, ready for use. PyTorch's autograd would follow the ladder, not the result."""
        return array.detach() if getattr(array, "requires_grad", False) else array

    def cast(self, array: Array, dtype: Any) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def freeze(self, array: Array) -> Array:
        """`array`, read-only where the library has such a thing."""
        return array

    def slice_rows(self, array: Array, start: Any, size: int, axis: int) -> Array:
        """`size` entries from `start` along a negative `axis`."""
        return array[(..., slice(start, start + size), *[slice(None)] * (-1 - axis))]

    def take_rows(self, array: Array, index: Array) -> Array:
        """The rows of a `(..., n, columns)` array at a vector of positions."""
        return self.xp.take(array, index, axis=array.ndim - 2)

    def set_row(self, matrix: Array, index: Any, row: Array) -> Array:
        """`matrix` with one row replaced. The argument may be overwritten."""
        matrix[..., index, :] = row
        return matrix

    # Beyond one device

    def upload(self, host: HostArray, dtype: np.dtype, labels: bool = False) -> Callable[[], Array]:
        """Start to copy `host` to the default device. The result waits for the copy, and gives it."""
        raise NotImplementedError

    def favoured_length(self, length: int) -> int:
        """The length to pad to, so that a library that compiles for each shape sees few."""
        return length

    def shards(self, array: Array, axis: int) -> Shards | None:
        """How the rows along a negative `axis` are spread over devices, if they are."""
        return None

    def number_sharded(self, *labels: Array) -> tuple[np.ndarray, Array]:
        """As `unique_inverse`, for the combinations of concrete labels that have `shards`."""
        raise NotImplementedError

    # Control flow

    def is_traced(self, array: Array) -> bool:
        """Whether `array` is a compiler's placeholder, whose values cannot be read."""
        return False

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which work on concrete arrays gives concrete arrays, even during compilation."""
        return contextlib.nullcontext()

    def may_hold(self, condition: Array) -> bool:
        """False only if `condition` is known to be false everywhere."""
        return self.is_traced(condition) or bool(self.xp.any(condition))

    def run(self, function: Callable[..., T], /, *trees: Any, **constants: Any) -> T:
        return function(*trees, **constants)

    def stop_gradient(self, tree: T) -> T:
        return tree

    def differentiable(self, result: T, inputs: Any, formula: Callable[[Any, T], T]) -> T:
        """`result`, with the derivatives in `inputs` of `formula(inputs, result)`, which equals it."""
        return result

    def loop(self, proceed: Callable[[T], Array], body: Callable[[T], T], state: T, limit: int) -> T:
        """Apply `body`, at most `limit` times, to those problems of a batch for which `proceed` holds."""
        for _ in range(limit):
            active = proceed(state)
            if not self.may_hold(active):
                break
            alone = active.ndim == 0 and not self.is_traced(active)
            state = body(state) if alone else self.select(active, body(state), state)
        return state

    def when(self, condition: Array, compute: Callable[[], T], otherwise: T) -> T:
        """`compute()` for the problems where `condition` holds. It does not run if there are none."""
        return self.loop(lambda _: condition, lambda _: compute(), otherwise, limit=1)

    def repeat(self, count: int, body: Callable[[Any, T], T], state: T) -> T:
        for index in range(count):
            state = body(index, state)
        return state

    def select(self, condition: Array, chosen: T, otherwise: T) -> T:
        """Choose, problem by problem, between trees whose leaves start with the axes of `condition`."""

        def choose(a: Array, b: Array) -> Array:
            return self.xp.where(condition[(..., *[None] * (a.ndim - condition.ndim))], a, b)

        return map_leaves(choose, chosen, otherwise)

    # Blocks of rows

    def block_bytes(self, total: int, like: Array) -> int:
        """The size of a block of an input of `total` bytes. A step holds a few arrays of this size."""
        return max(2**24, min(2**29, total // 64))

    def batch_bytes(self, total: int, like: Array) -> int:
        """The size of the parts into which a batch of problems is cut."""
        return self.block_bytes(total, like)

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """`function` of each item, in order. An item stands for about a block of work."""
        return map(function, items)

    def together(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """`function` of a few items, each of which is much work."""
        return list(map(function, items))

    def reduce_blocks(self, step: BlockStep[T], merge: Callable[[T, T], T] | None, rows: int, size: int) -> T:
        """Merge, or add, `step` over blocks of `size` rows."""
        return merge_pairwise(merge or add, (step(*block) for block in blocks(rows, size)))

    def map_blocks(self, step: BlockStep[T], rows: int, size: int) -> T:
        """Join the results of `step`, which have the block's rows on their last axis."""
        return self.join(list(self.each(lambda span: step(*span), list(blocks(rows, size)))))

    def scatter_blocks(self, step: BlockStep[tuple[Array, Array]], count: int, rows: int, size: int) -> Array:
        """Sums by label, `(c, count)`, of the labels `(m,)` and values `(c, m)` that `step` gives."""
        table = None
        for ids, values in self.each(lambda span: step(*span), list(blocks(rows, size))):
            table = self.full((values.shape[0], count), 0, values) if table is None else table
            table = self.add_at(table, ids, values)
        return table

    def add_at(self, table: Array, ids: Array, values: Array) -> Array:
        """`table` with each column of `values` added to its column `ids`. It may be overwritten."""
        xp = self.xp
        # The standard has no scatter: sort, then add up each run of equal labels by doubling.
        order = xp.argsort(ids)
        ids, values = xp.take(ids, order), xp.take(values, order, axis=1)
        for level in range((ids.shape[0] - 1).bit_length()):
            reach = 2**level
            earlier = xp.where(ids[reach:] == ids[:-reach], values[:, :-reach], 0.0)
            values = xp.concat([values[:, :reach], values[:, reach:] + earlier], axis=1)
        labels = self.cast(self.arange(table.shape[1], table), ids.dtype)
        last = xp.clip(xp.searchsorted(ids, labels, side="right") - 1, 0, None)
        return table + xp.where(xp.take(ids, last) == labels, xp.take(values, last, axis=1), 0.0)

    def sum_at(self, ids: Array, values: Array, count: int) -> Array:
        """Sums by label, `(c, count)`, of values `(c, m)` that are already in memory."""
        rows = max(1, ids.shape[0])
        return self.scatter_blocks(lambda *_: (ids, values), count, rows, rows)

    def max_at(self, table: Array, ids: Array, values: Array) -> Array:
        """A vector of integers, with each entry raised to the largest of `values` at its `ids`."""
        xp, order = self.xp, self.xp.argsort(values)
        if ids.shape[0] == 0:
            return table
        order = xp.take(order, self.stable_order(xp.take(ids, order)))
        ids, labels = xp.take(ids, order), self.cast(self.arange(table.shape[0], table), ids.dtype)
        last = xp.clip(xp.searchsorted(ids, labels, side="right") - 1, 0, None)
        largest = xp.maximum(table, xp.take(values, xp.take(order, last)))
        return xp.where(xp.take(ids, last) == labels, largest, table)

    def gather_and_sum(
        self, targets: Array, sources: Array, values: Array, dense: Array, count: int
    ) -> Array:
        """For each of `count` targets, the sum of its `values` times the rows `sources` of `dense`."""

        def step(start: Any, size: int) -> tuple[Array, Array]:
            ids, at, scale = (self.slice_rows(part, start, size, -1) for part in (targets, sources, values))
            return ids, (self.take_rows(dense, at) * scale[:, None]).mT

        length, row_bytes = values.shape[0], 8 * dense.shape[1]
        size = self.block_bytes(length * row_bytes, dense) // row_bytes
        return self.scatter_blocks(step, count, length, size).mT

    def sparse(self, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Sparse:
        return Sparse.of(self, rows, columns, values, shape)

    def unique_inverse(self, labels: Array) -> tuple[Array, Array]:
        """The distinct labels in order, and the position among them of each."""
        xp = self.xp
        levels = xp.sort(xp.unique_values(labels))
        return levels, xp.searchsorted(levels, labels)

    def stable_order(self, keys: Array) -> Array:
        """The positions that sort non-negative integers along the last axis, keeping ties in order."""
        return self.xp.argsort(keys, axis=-1, stable=True)

    def join(self, parts: list[T], axis: int = -1) -> T:
        if len(parts) == 1:
            return parts[0]
        return map_leaves(lambda *leaves: self.xp.concat(leaves, axis=axis), *parts)

    # Work on one block

    def row_flaws(self, block: Array) -> tuple[Array, Array]:
        """Which rows of a floating `(..., rows, columns)` block hold NaN, and which hold infinity."""
        xp = self.xp
        return xp.any(xp.isnan(block), axis=-1), xp.any(xp.isinf(block), axis=-1)

    def exact_parts(self, block: Array, dtype: Any) -> tuple[Array, Array | None]:
        """`block` as a sum of two parts if it holds integers, like timestamps, that `dtype` would round."""
        xp = self.xp
        if dtype != xp.float32 or not xp.isdtype(block.dtype, "integral") or xp.iinfo(block.dtype).bits < 32:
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

    def gram(self, X: Array, y: Array, weights: Array | None, x_shift: Array, y_shift: Array) -> Gram:
        """Weighted cross-products of `[1, X - x_shift]` and `y - y_shift`. Rows of weight zero are absent."""
        xp, (rows, p) = self.xp, X.shape[-2:]
        # A general product forms both triangles. Between panels of columns, only one need be formed.
        width = max(1, math.ceil(p / min(6, 1 + p // _PANEL_COLUMNS)))
        spans = [slice(start, start + size) for start, size in blocks(p, width)]
        panels = [self.centre(X[..., span], x_shift[..., span], weights) for span in spans]
        outcomes = self.centre(y, y_shift, weights)
        root = self.full((*x_shift.shape[:-1], 1, rows), 1, x_shift)
        if weights is not None:
            root = root * xp.sqrt(weights)[..., None, :]
            panels, outcomes = [panel * root for panel in panels], outcomes * root
        panels.insert(0, root)
        upper = {
            (i, j): self.cross(a, b) for i, a in enumerate(panels) for j, b in enumerate(panels) if i <= j
        }
        indices = range(len(panels))
        bands = [
            xp.concat([upper[i, j] if i <= j else upper[j, i].mT for j in indices], axis=-1) for i in indices
        ]
        yx = xp.concat([self.cross(outcomes, panel) for panel in panels], axis=-1)
        return Gram(xp.concat(bands, axis=-2), yx, self.squares(outcomes))

    def projected_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame) -> Gram:
        """Weighted cross-products of the design in the frame's basis and of the residuals."""
        return frames.projected_gram(self, X, y, weights, frame)

    def residual_products(
        self, X: Array, y: Array, weights: Array | None, frame: Frame
    ) -> tuple[Array, Array]:
        """The last two parts of `projected_gram`, at less cost."""
        return frames.residual_products(self, X, y, weights, frame)

    def score_gram(self, X: Array, y: Array, weights: Array | None, frame: Frame, counts: bool) -> Array:
        """The sum of the scores' outer products, `(..., k, q, q)`. `counts` says that weights are repeats."""
        return frames.outer_scores(self, *frames.project(self, X, y, weights, frame), weights, counts)

    def score_sums(
        self, X: Array, y: Array, weights: Array | None, frame: Frame, ids: Array, count: int
    ) -> Array:
        """Sums by a vector of labels of `frames.counted_scores`, `(..., k, q + 1, count)`."""
        xp, values = self.xp, frames.counted_scores(self, X, y, weights, frame)
        ids = xp.reshape(ids, (-1,))
        table = self.sum_at(ids, xp.reshape(values, (-1, ids.shape[0])), count)
        return xp.reshape(table, (*values.shape[:-1], count))

    def fuses(self, X: Array, y: Array) -> bool:
        """Whether `gram` and the four after it read these arrays in place, with no need of small blocks."""
        return False

    # Small matrices

    def dot(self, a: Array, b: Array) -> Array:
        """Inner products along a short last axis."""
        return self.xp.sum(a * b, axis=-1)

    def column_dot(self, a: Array, b: Array) -> Array:
        """Inner products down the columns of two tall matrices."""
        return self.total((a * b).mT)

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

    # Distributions

    def log_f_tail(self, log_f: Array, df1: Array, df2: Array) -> Array:
        """The log of P(F > exp(log_f)). `df2` may be infinite."""
        return tails.log_f_tail(self, log_f, df1, df2)

    def t_critical(self, level: float, df: Array) -> Array:
        """The t with P(|T| < t) = `level`. `df` may be infinite."""
        return tails.t_critical(self, level, df)

    def standard_normal(self, shape: tuple[int, ...], seed: Any, like: Array) -> Array:
        return self.asarray(np.random.default_rng(seed).standard_normal(shape), like)


def storable(dtype: np.dtype) -> np.dtype:
    """The nearest type that devices have."""
    return np.dtype(float) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def blocks(rows: int, size: int) -> Iterator[tuple[int, int]]:
    """The first row and length of each block. No rows make one empty block."""
    for index in range(max(1, math.ceil(rows / size))):
        yield index * size, min(size, rows - index * size)
