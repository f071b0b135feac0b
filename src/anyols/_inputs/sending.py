"""Host rows, sent to the device of a backend."""

from collections.abc import Callable

from anyols._array import Array, Backend
from anyols._backends import is_device_array
from anyols._inputs.arrays import float_bits, has_float64, storage_eps
from anyols._inputs.host import LazyMatrix
from anyols._inputs.model import Layout
from anyols._inputs.narrowing import keeping_offsets
from anyols._rows import DenseRows


def needs_sending(rows: DenseRows, target: Backend | None) -> bool:
    if target is None or rows.ops is target:
        return False
    if is_device_array(rows.X):
        raise TypeError("X is on a device of another library than backend. Leave backend out.")
    return True


def send(rows: DenseRows, span: slice, target: Backend, precision: str) -> Callable[[], DenseRows]:
    """Start to copy a span of the rows. The result waits for them."""

    def start(array: Array) -> Callable[[], Array]:
        if array.ndim > 1 and not has_float64(target, None):
            values = keeping_offsets(array[..., span, :])
            return target.upload(values, values.dtype)
        if isinstance(array, LazyMatrix):
            piece = [column[span] for column in array.sources] if array.sources else array[..., span, :]
            return target.upload(piece, array.dtype)
        return target.upload(array[span], array.dtype)

    X, y = start(rows.X), start(rows.y)
    weights = None if rows.weights is None else start(rows.weights)

    def arrive() -> DenseRows:
        design = X()
        dtype = target.widest("float", design) if precision == "auto" else target.xp.float32
        return DenseRows(design, y(), weights and weights(), dtype, rows.drop_missing, rows.frequency)

    return arrive


def narrowed(layout: Layout, rows: DenseRows) -> Layout:
    """`layout`, with the precision that is left on the device of `rows`."""
    widest = float_bits(rows.ops, rows.ops.widest("float", rows.X))
    return layout._replace(
        result_type=min(layout.result_type, f"float{widest}"),
        x_eps=tuple(max(eps, *storage_eps(rows.X)) for eps in layout.x_eps),
        y_eps=max(layout.y_eps, *storage_eps(rows.y)),
    )
