"""Check rows that are passed to a method of a fit."""

from dataclasses import replace
from typing import Any

from anyols._backends import is_device_array
from anyols._inference.estimates import Estimates
from anyols._inputs import (
    Data,
    Model,
    align_outcomes,
    align_weights,
    as_array,
    check_indexes,
    columns_beside,
    label_sets,
    read_design,
    unwrap,
)
from anyols._rows import DenseRows, spread
from anyols._status import InferenceWarning, warn


def through_formula(model: Model, data: Data, outcomes: bool, own: bool) -> Data:
    """`data` as arrays, where the fit is from `lm`. Its `own` rows also bring their weights."""
    if model.formula is None or hasattr(data.X, "__array_namespace__") or is_device_array(data.X):
        return data
    return model.formula.read(data.X, data, outcomes, own)


def new_weights(model: Model, X: Any) -> Any:
    """The precision of new observations, where it was not given."""
    if not model.weighted or model.frequency:
        return None
    weights = None if model.formula is None else model.formula.weights_in(X)
    if weights is None:
        warn(
            "weights is None, but the fit is weighted, so these limits are for observations of weight one. "
            "Pass the weights of the new rows.",
            InferenceWarning,
        )
    return weights


def read_rows(
    fit: Estimates, model: Model, data: Data, outcomes: bool, labels: dict[str, Any] | None = None
) -> DenseRows:
    """The rows on the fit's device. X has the fit's batch axes, or none to serve every problem."""
    X, y, (weights, frequency) = data.X, data.y, unwrap(data.weights)
    effects = {} if data.absorb is None else label_sets(data.absorb, "absorb")
    check_indexes(X=X, y=y, weights=weights, by=data.by, **effects, **labels or {})
    like = fit.solution.coef
    X = columns_beside(like, read_design(X, model.labels), "X", "the fit")
    *batch, k, _ = like.shape
    batch = batch[: len(batch) - (model.windows or model.groups is not None)]
    p = fit.solution.x_shift.shape[-1]
    if X.shape[-1] != p:
        raise ValueError(
            f"X has {X.shape[-1]} columns, but the fit has {p}. Pass an array of shape (n, {p}) "
            "without a column for the intercept; a single row is X[None, :]."
        )
    given = tuple(X.shape[:-2])
    agree = len(given) == len(batch) and all(a in (1, b) for a, b in zip(given, batch, strict=True))
    if given and batch and not agree:
        raise ValueError(
            f"X has batch axes {given}, but the fit has {tuple(batch)}. Pass the same, or none to serve all."
        )
    if not outcomes:
        y = fit.ops.full((*X.shape[:-1], 0), 0, like)
    else:
        y, _ = align_outcomes(X, as_array(y, "y", model.outcomes if model.outcome_axis else None))
        if y.shape[-1] != k:
            raise ValueError(f"y has {y.shape[-1]} outcomes, but the fit has {k}. Pass the same outcomes.")
    for _ in range(len(batch) - len(given)):
        X, y = X[..., None, :, :], y[..., None, :, :]
    y, weights = align_weights(X, y, weights)
    return spread(DenseRows(X, y, weights, like.dtype, frequency=frequency))


def read_own_rows(fit: Estimates, model: Model, data: Data, labels: dict[str, Any]) -> DenseRows:
    """What should be the rows of the fit, with the same ones dropped."""
    if model.windows:
        raise ValueError(
            "This method is not supported on a rolling fit. Use it on fit[i], with that window's rows."
        )
    if data.weights is None and model.weighted:
        raise ValueError("weights is None, but the fit is weighted. Pass the same weights.")
    rows = read_rows(fit, model, data, True, labels)
    if rows.length == 0:
        raise ValueError("X has no rows. Pass the fit's own data.")
    return replace(rows, drop_missing=model.drop_missing)
