"""`ols`: fit a linear model to arrays."""

from typing import Any

from anyols._backends import is_dask
from anyols._fit import Fit
from anyols._inputs import Data, Options, check_flag
from anyols._models.chunks.dask_rows import ols_dask
from anyols._models.driver import fit_arrays
from anyols._vcov import Covariance, choose_covariance


def ols(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    cov: str | Covariance = "classical",
    method: str = "auto",
    precision: str = "auto",
    missing: str = "raise",
    names: Any = None,
    by: Any = None,
    absorb: Any = None,
    drop_singletons: bool = True,
) -> Fit:
    """Regress `y` on `X` by least squares, on the device that holds `X`.

    Parameters
    ----------
    X : array or data frame, shape (..., n, p) or (n,)
        The regressors, without a constant column. Any layout; float, integer or bool. Never modified.
        It may be a Dask collection, or a JAX array whose rows are sharded.
    y : array, shape (..., n) or (..., n, k)
        The outcome, or k outcomes if it has as many axes as `X`.
    intercept : bool
        Whether to fit an intercept, which is the first coefficient.
    weights : array of shape (..., n), or Frequency, optional
        Precision weights, as in R, or counts of repeats. A row of weight zero is not there.
    cov : "classical", "HC0" to "HC3", Classical, Cluster, NeweyWest or DriscollKraay
        The estimator of the coefficients' covariance.
    method : {"auto", "normal", "qr"}
        "auto" takes the fastest route to about 12 digits (5 in float32), or to what QR gives where
        that is less. "normal" solves the normal equations, and refuses input on which they would
        lose more than half the digits. "qr" is Householder QR.
    precision : {"auto", "float32"}
        "auto" works in float64 wherever the backend has it switched on.
    missing : {"raise", "drop"}
        Whether NaN, nulls and masked entries are an error, or drop their row.
    names : sequence of str, optional
        Names of the columns of `X`. By default a data frame's own, or x1, x2 and so on.
    by : labels, shape (n,), optional
        Fit one regression for each group, on an axis in the order of `fit.groups`.
    absorb : labels of shape (n,), or a list of them, optional
        Fixed effects: a dummy for every label, which is projected out. They take the intercept's place.
    drop_singletons : bool
        Whether to drop, repeatedly, rows that are alone in a level of an absorbed effect.

    Returns
    -------
    Fit

    Warns
    -----
    RankWarning
        If columns are collinear. As in R, the later ones are dropped.
    InferenceWarning
        If standard errors or tests are undefined.

    Examples
    --------
    >>> fit = anyols.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
    >>> fit.coef.round(2), fit.stderr.round(2)
    (array([1.15, 1.94]), array([0.25, 0.09]))
    """
    covariance = choose_covariance(cov)
    options = Options.checked(intercept, method, precision, missing, names)
    data, drop_singletons = Data(X, y, weights, by, absorb), check_flag("drop_singletons", drop_singletons)
    if is_dask(X):
        return ols_dask(data, covariance, options)
    return fit_arrays(data, covariance, options, drop_singletons)
