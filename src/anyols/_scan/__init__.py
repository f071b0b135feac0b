"""One regression for each of many columns, with shared covariates."""

from anyols._scan.ols_each import ols_each

__all__ = ["ols_each"]
