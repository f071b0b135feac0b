"""One regression for each of many columns, with shared covariates."""

from anyols._models.scan.ols_each import ols_each

__all__ = ["ols_each"]
