"""Designs that are written out column by column, and solved by NumPy."""

import numpy as np
import pandas as pd
from oracles import assert_close


def slopes(y, *columns, effects=()):
    """The coefficients of `columns` beside a constant and dummies for `effects`, on the complete rows."""
    X, y = np.column_stack(columns).astype(float), np.asarray(y, float)
    rows = ~(np.isnan(X).any(axis=1) | np.isnan(y))
    X, scale = X - X[rows].mean(axis=0), X[rows].std(axis=0)
    design = np.column_stack([X / scale, np.ones(len(y)), *map(pd.get_dummies, effects)]).astype(float)
    return np.linalg.lstsq(design[rows], y[rows])[0][: len(scale)] / scale


def assert_slopes(fit, y, *columns, effects=(), rtol=1e-8):
    assert_close(fit.coef[fit.names[0] == "Intercept" :], slopes(y, *columns, effects=effects), rtol)
