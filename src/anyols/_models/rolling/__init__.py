"""Regressions over trailing windows: from running sums where those suffice, else by the whole solver."""

from anyols._models.rolling.rolling_ols import rolling_ols

__all__ = ["rolling_ols"]
