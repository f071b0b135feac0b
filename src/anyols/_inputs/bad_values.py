"""Find the value that spoiled a fit. The solver only notices one, so clean data pays nothing."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from anyols._array import Array, spans
from anyols._rows import DenseRows

_SCAN_ELEMENTS = 2**22  # in a block, whose temporaries then take tens of megabytes


def raise_on_bad_value(
    rows: DenseRows,
    columns: Sequence[str] = (),
    names: tuple[str, str] = ("X", "y"),
    can_drop: bool = True,
    first_row: int = 0,
) -> None:
    """Raise an error that locates the first negative weight, infinity or forbidden NaN, if there is one."""
    ops, xp = rows.ops, rows.ops.xp
    for name, start, values, bad in _suspects(rows, names):
        if ops.is_traced(bad):
            return
        if not ops.may_hold(bad):
            continue
        flat = int(xp.argmax(ops.cast(xp.reshape(bad, (-1,)), xp.int8)))
        *batch, row, column = index = tuple(map(int, np.unravel_index(flat, tuple(bad.shape))))
        value = float(xp.broadcast_to(values, bad.shape)[index])
        place = f"row {first_row + start + row}"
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


def _suspects(rows: DenseRows, names: tuple[str, str]) -> Iterator[tuple[str, int, Array, Array]]:
    """For each block of each argument: its name, its first row, its values, and which are bad."""
    ops, xp = rows.ops, rows.ops.xp
    size = max(1, _SCAN_ELEMENTS // max(1, math.prod(rows.batch) * (rows.X.shape[-1] + rows.y.shape[-1])))

    def not_allowed(values: Array) -> Array:
        return xp.isinf(values) if rows.drop_missing else ~xp.isfinite(values)

    for offset, shard in rows.readable():
        for start, length in spans(shard.X.shape[-2], size):
            weights = None
            if shard.weights is not None:
                weights = ops.cast(ops.slice_rows(shard.weights, start, length, -1), rows.dtype)[..., None]
                bad = not_allowed(weights) | (weights < 0)
                if rows.frequency:
                    bad = bad | (weights > xp.floor(weights))
                yield "weights", offset + start, weights, bad
            for name, array in zip(names, (shard.X, shard.y), strict=True):
                values = ops.cast(ops.slice_rows(array, start, length, -2), rows.dtype)
                bad = not_allowed(values)
                yield name, offset + start, values, bad if weights is None else bad & (weights != 0)
