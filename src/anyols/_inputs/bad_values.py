"""Find the value that spoiled a fit. The solver only notices one, so clean data pays nothing."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from anyols._array import Array, Backend
from anyols._rows import DenseRows

_SCAN_ELEMENTS = 2**22


def raise_on_bad_value(
    rows: DenseRows,
    columns: Sequence[str] = (),
    names: tuple[str, str] = ("X", "y"),
    can_drop: bool = True,
    first_row: int = 0,
) -> None:
    """Raise an error that locates the first negative weight, infinity or forbidden NaN, if there is one."""
    ops = rows.ops
    suspects = (
        suspect for first, part in rows.readable() for suspect in _suspects(part, names, first_row + first)
    )
    for name, start, values, bad in suspects:
        if ops.is_traced(bad):
            return
        if not ops.may_hold(bad):
            continue
        *batch, row, column = index = _first(ops, bad)
        value = float(ops.xp.broadcast_to(values, bad.shape)[index])
        place = f"row {start + row}"
        if name == names[0]:
            place += f", column {column}" + (f" ({columns[column]})" if columns else "")
        elif bad.shape[-1] > 1:
            place += f", column {column}"
        if batch:
            place += f" of problem {batch[0] if len(batch) == 1 else tuple(batch)}"
        if math.isnan(value):
            remedy = 'Remove or fill it, or pass missing="drop".' if can_drop else "Remove or fill it."
            raise ValueError(f"{name} has a missing value (NaN) at {place}. {remedy}")
        if math.isinf(value):
            raise ValueError(
                f"{name} has an infinite value ({value} in {rows.dtype}) at {place}. Correct or remove it."
            )
        if value > 0:
            raise ValueError(f"Frequency has a count of {value:g} at {place}. Counts must be whole numbers.")
        raise ValueError(f"{name} has a negative value ({value:g}) at {place}. Weights must be zero or more.")


def _suspects(
    rows: DenseRows, names: tuple[str, str], offset: int
) -> Iterator[tuple[str, int, Array, Array]]:
    """For each block of each argument: its name, its first row, its values, and which are bad."""
    ops, xp = rows.ops, rows.ops.xp
    n = rows.X.shape[-2]
    size = max(1, _SCAN_ELEMENTS // max(1, math.prod(rows.batch) * (rows.X.shape[-1] + rows.y.shape[-1])))

    def not_allowed(values: Array) -> Array:
        return xp.isinf(values) if rows.drop_missing else ~xp.isfinite(values)

    for start in range(0, n, size):
        span, weights = (start, min(size, n - start)), None
        if rows.weights is not None:
            weights = ops.cast(ops.slice_rows(rows.weights, *span, -1), rows.dtype)[..., None]
            bad = not_allowed(weights) | (weights < 0)
            yield (
                "weights",
                offset + start,
                weights,
                bad | (weights > xp.floor(weights)) if rows.frequency else bad,
            )
        for name, array in zip(names, (rows.X, rows.y), strict=True):
            values = ops.cast(ops.slice_rows(array, *span, -2), rows.dtype)
            yield (
                name,
                offset + start,
                values,
                not_allowed(values) if weights is None else not_allowed(values) & (weights != 0),
            )


def _first(ops: Backend, mask: Array) -> tuple[int, ...]:
    xp = ops.xp
    flat = int(xp.argmax(ops.cast(xp.reshape(mask, (-1,)), xp.int8)))
    return tuple(int(i) for i in np.unravel_index(flat, tuple(mask.shape)))
