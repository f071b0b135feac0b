"""X, y and weights, checked against each other and laid out as rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._array import Array
from anyols._backends import backend_of
from anyols._inputs.alignment import check_indexes
from anyols._inputs.arrays import as_array, beside, columns_beside, result_type, storage_eps
from anyols._inputs.host import column_labels, series_name, whole
from anyols._inputs.model import Layout
from anyols._inputs.options import Options
from anyols._inputs.weights import checked_counts, unwrap
from anyols._rows import DenseRows, spread

MOST_COLUMNS = 20_000  # their Gram matrix alone takes 3.2 GB


def read_problem(
    X: Any, y: Any, weights: Any, options: Options, labels: dict[str, Any], allow_empty: bool = False
) -> tuple[DenseRows, Layout]:
    weights, frequency = unwrap(weights)
    check_indexes(X=X, y=y, weights=weights, **labels)
    columns, outcomes = column_labels(X), column_labels(y) or series_name(y)
    X, y = read_design(X), as_array(y, "y")
    n, p = X.shape[-2:]
    check_columns(p, "X")
    if (n == 0 and not allow_empty) or 0 in X.shape[:-2]:
        raise ValueError(f"X has shape {tuple(X.shape)}, with no rows to fit. Pass at least one row.")
    kind = result_type(X, y)
    y, outcome_axis = align_outcomes(X, y)
    ops = backend_of(X)
    dtype = ops.widest("float", X) if options.precision == "auto" else ops.xp.float32
    y, weights = align_weights(X, y, weights)
    if frequency:
        weights = checked_counts(weights)
    rows = spread(DenseRows(X, y, weights, dtype, options.missing == "drop", frequency))
    x_eps, y_eps = storage_eps(X), min(storage_eps(y))
    weighting = None if weights is None else "frequency" if frequency else "precision"
    return rows, Layout(p, y.shape[-1], columns, outcomes, outcome_axis, kind, x_eps, y_eps, weighting)


def check_columns(count: int, name: str) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {count:,} columns, and the limit is {MOST_COLUMNS:,}. "
            f"If rows are variables and columns are observations, pass {name}.T."
        )


def read_design(X: Any, labels: Sequence[Any] | None = None) -> Array:
    """X with at least two axes."""
    X = as_array(X, "X", labels)
    if X.ndim == 0:
        raise ValueError("X is a scalar. Pass an array of shape (n, p).")
    return X[:, None] if X.ndim == 1 else X


def align_outcomes(X: Array, y: Array, names: tuple[str, str] = ("X", "y")) -> tuple[Array, bool]:
    """y beside X, with as many axes, and whether the last of them was there already."""
    batch, n, shape = tuple(X.shape[:-2]), X.shape[-2], tuple(y.shape)
    outcome_axis, (x_name, name) = y.ndim == X.ndim, names
    if not _fits(shape[:-1] if outcome_axis else shape, batch, n):
        wanted = ", ".join(map(str, (*batch, n)))
        raise ValueError(
            f"{name} has shape {shape}, but {x_name} has {tuple(X.shape)}. Pass {name} as "
            f"{(*batch, n)}, or as ({wanted}, k) for k outcomes"
            + (", with 1 for any batch axis that it shares." if batch else ".")
        )
    if outcome_axis and shape[-1] == 0:
        raise ValueError(f"{name} has shape {shape}, with no outcomes. Pass at least one column.")
    if not outcome_axis:
        y = whole(y)
        y = y[(*[None] * (X.ndim - 1 - y.ndim), ..., None)]
    return columns_beside(X, y, name, x_name), outcome_axis


def align_weights(X: Array, y: Array, weights: Any) -> tuple[Array, Array | None]:
    """y with any batch axes that only the weights have, and the weights beside X."""
    if weights is None:
        return y, None
    weights = as_array(weights, "weights")
    batch, n = np.broadcast_shapes(X.shape[:-2], y.shape[:-2]), X.shape[-2]
    if not _fits(tuple(weights.shape), batch, n):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but X has {tuple(X.shape)}. "
            f"Pass one weight for each row, as {(*batch, n)}."
        )
    if (problems := np.broadcast_shapes(batch, weights.shape[:-1])) != batch:
        y = backend_of(X).xp.broadcast_to(whole(y), (*problems, *y.shape[-2:]))
    return y, whole(beside(X, weights, "weights"))


def _fits(shape: tuple[int, ...], batch: tuple[int, ...], n: int) -> bool:
    """Whether `shape` has one entry for each row, of each problem or of all alike."""
    if shape == (n,):
        return True
    same_axes = len(shape) == len(batch) + 1 and shape[-1] == n
    return same_axes and all(
        size == own or (1 in (size, own) and size > 0) for size, own in zip(shape[:-1], batch, strict=True)
    )
