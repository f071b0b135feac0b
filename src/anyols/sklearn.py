"""A scikit-learn estimator."""

from typing import Any

import numpy as np

from anyols._array import Array
from anyols._backends import backend_of, is_cudf, is_device_array
from anyols._extras import needs_extra
from anyols._models.ols import ols
from anyols._vcov import Covariance

with needs_extra("sklearn", "anyols.sklearn"):
    from sklearn import get_config
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

__all__ = ["LinearRegression"]

# The solver finds bad values and converts types without a pass of its own.
_AS_GIVEN = {"ensure_all_finite": False, "dtype": "numeric"}


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares for pipelines and searches, on NumPy, CuPy or JAX arrays.

    Parameters
    ----------
    fit_intercept : bool
    cov, method, precision
        As for `anyols.ols`.
    copy_X, n_jobs
        Accepted as in scikit-learn, and of no effect: X is never changed, and threads follow the BLAS limit.

    Attributes
    ----------
    fit_ : anyols.Fit
        Standard errors, tests, intervals and the summary.
    coef_ : array, shape (p,) or (k, p)
        Zero for a column that is collinear with earlier ones, where scikit-learn spreads the effect.
    intercept_ : array, shape () or (k,)
    rank_ : int
        The rank of X, after centring if there is an intercept.

    Examples
    --------
    >>> model = anyols.sklearn.LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
    >>> model.coef_.round(2), model.fit_.stderr.round(2)
    (array([1.94]), array([0.25, 0.09]))
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        cov: str | Covariance = "classical",
        method: str = "auto",
        precision: str = "auto",
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.cov = cov
        self.method = method
        self.precision = precision
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LinearRegression":
        """Fit on the device that holds `X`. `sample_weight` holds precision weights."""
        if _on_device(X):
            _check_matrix(X)
            validate_data(self, X, y, skip_check_array=True)
            y, sample_weight = (_following(X, values) for values in (y, sample_weight))
        else:
            separately = _AS_GIVEN, _AS_GIVEN | {"ensure_2d": False}
            X, y = validate_data(self, X, _on_host(y), validate_separately=separately)
            sample_weight = _on_host(sample_weight)
        if isinstance(sample_weight, int | float | np.number):
            sample_weight = np.full(X.shape[0], sample_weight)
        fit = self.fit_ = ols(
            X,
            y,
            intercept=self.fit_intercept,
            weights=sample_weight,
            cov=self.cov,
            method=self.method,
            precision=self.precision,
            names=getattr(self, "feature_names_in_", None),
        )
        with fit._scope():
            xp, first = backend_of(fit.coef).xp, int(self.fit_intercept)
            coef = xp.where(fit.aliased, xp.zeros_like(fit.coef), fit.coef)
            self.coef_ = coef[..., first:]
            self.intercept_ = xp.sum(coef[..., :first], axis=-1)
            self.rank_ = int(xp.max(fit.rank)) - first
        return self

    def predict(self, X: Any) -> Array:
        """Fitted values, on the device of the fit."""
        check_is_fitted(self)
        if _on_device(X):
            _check_matrix(X)
        if get_config()["array_api_dispatch"] and backend_of(X) is not backend_of(self.coef_):
            raise ValueError(
                f"X for {type(self).__name__}.predict() must use the same namespace as in fit() while "
                "array_api_dispatch is on. Convert it."
            )
        checks = {"skip_check_array": True} if _on_device(X) else _AS_GIVEN
        X = validate_data(self, X, reset=False, **checks)
        values = self.fit_.predict(X)
        ops = backend_of(values)
        with ops.scope(values):
            if ops.may_hold(ops.xp.isnan(values)):
                assert_all_finite(ops.to_host(values), input_name="X")
        return values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return float(r2_score(_on_host(y), _on_host(self.predict(X)), sample_weight=_on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags


def _on_device(X: Any) -> bool:
    return is_device_array(X) or is_cudf(X)


def _on_host(values: Any) -> Any:
    if is_cudf(values):
        return values.to_numpy()
    return backend_of(values).to_host(values) if is_device_array(values) else values


def _following(X: Any, values: Any) -> Any:
    """`values` in a form that goes to the device of X. In a pipeline, only X may have been moved."""
    return values if is_cudf(values) or backend_of(values) is backend_of(X) else _on_host(values)


def _check_matrix(X: Array) -> None:
    if X.ndim != 2:
        raise ValueError(f"X has {X.ndim} axes. Pass a matrix with a row for each sample.")
