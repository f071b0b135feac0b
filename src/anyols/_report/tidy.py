"""The coefficients of a fit as a data frame."""

from typing import Any

import numpy as np

from anyols._extras import needs_extra
from anyols._forks import delaying_forks
from anyols._inputs import Model


def to_frame(fit: Any, model: Model, level: float) -> Any:
    with needs_extra("formula", "to_frame"), delaying_forks():
        import pandas as pd
    to_host = fit._estimates.ops.to_host
    fields = {"coef": fit.coef, "stderr": fit.stderr, "tvalue": fit.tvalues, "pvalue": fit.pvalues}
    values = {name: to_host(field) for name, field in fields.items()}
    values["conf_low"], values["conf_high"] = np.moveaxis(to_host(fit.conf_int(level)), -1, 0)
    shape = values["coef"].shape
    axes = leading_axes(model, shape[:-1]) | {"term": model.names}
    labels = {
        name: pd.Index(labels, tupleize_cols=False).take(positions.ravel())
        for (name, labels), positions in zip(axes.items(), np.indices(shape), strict=True)
    }
    return pd.DataFrame(labels | {name: column.flatten() for name, column in values.items()})


def leading_axes(model: Model, shape: tuple[int, ...]) -> dict[str, Any]:
    """The name and the labels of each axis before the coefficients'."""
    lengths, axes = list(shape), dict[str, Any]()
    if model.outcome_axis:
        axes["outcome"] = model.outcomes or range(lengths[-1])
        lengths.pop()
    if model.groups is not None or model.windows:
        length = lengths.pop()
        axes = ({"window": range(length)} if model.groups is None else {"group": model.groups.values}) | axes
    return {f"batch{i if len(lengths) > 1 else ''}": range(length) for i, length in enumerate(lengths)} | axes
