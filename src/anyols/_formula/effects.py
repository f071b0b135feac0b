"""The labels of the effects that follow the bar."""

from typing import Any

import numpy as np
import pandas as pd

from anyols._formula.evaluation import Evaluator
from anyols._formula.expression import Product, shown
from anyols._formula.functions import Categories
from anyols._formula.table import Column, Columns
from anyols._formula.text import check_spelling_of_column


def effect_labels(term: Product, evaluator: Evaluator, table: Columns, fitting: bool) -> Any:
    """A label for each row: the combination of the values of the factors of `term`."""
    columns: list[Column] = []
    for factor in term:
        value = evaluator.columns_of(factor, table)
        own = [value.values] if isinstance(value, Categories) else list(value.values())
        for column in own if fitting else ():
            check_spelling_of_column(column, factor.text)
            if not isinstance(value, Categories):
                _refuse_fractions(column, shown(factor.code))
        columns += own
    if len(columns) == 1:
        return columns[0]
    pairs = pd.MultiIndex.from_arrays(columns)
    ids, distinct = pairs.factorize()
    ids[np.any([codes < 0 for codes in pairs.codes], axis=0)] = -1
    return pd.Series(pd.Categorical.from_codes(ids, distinct.to_flat_index()), table.index)


def _refuse_fractions(column: Column, name: str) -> None:
    """R's ivreg() puts instruments after the bar, and here each value would be a level of its own."""
    if column.dtype.kind == "f" and (fractional := column > np.floor(column)).any():
        raise ValueError(
            f"{name} follows the bar, where each value is the label of a fixed effect, but it holds "
            f"fractions such as {column[fractional.argmax()]:.6g}. Instruments are not supported. If it is a "
            f"regressor, put it before the bar; if these are labels, write C({name})."
        )
