"""`lm`: fit a formula to a data frame."""

import collections
import sys
from typing import Any

from anyols._extras import needs_extra
from anyols._fit import Fit
from anyols._forks import delaying_forks
from anyols._inputs import Options, check_flag
from anyols._vcov import Covariance, choose_covariance


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    cov: str | Covariance = "classical",
    method: str = "auto",
    precision: str = "auto",
    missing: str = "drop",
    by: Any = None,
    drop_singletons: bool = True,
    backend: str | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a formula to a data frame, as R's `lm` does.

    Parameters
    ----------
    formula : str
        Such as `"y ~ x + C(g) + x:z"`, with any fixed effects after a bar. **It is evaluated as Python**,
        with the caller's functions and constants, so never pass text from someone you do not trust.
    data : table
        From pandas, polars or pyarrow. A `pyarrow.dataset` or a Dask data frame is read in chunks.
    weights, cov, by
        As for `ols`, with column names allowed in place of arrays: `cov=Cluster("firm")`.
    method, precision, missing, drop_singletons
        As for `ols`, but incomplete rows are dropped by default.
    backend : {"numpy", "cupy", "jax"}, optional
        Where to solve.
    progress : bool, optional
        As for `ols_chunks`, on a `pyarrow.dataset`.

    Returns
    -------
    Fit
        Its methods take a data frame in place of X and y.

    Examples
    --------
    >>> data = {"y": [1.0, 3.1, 2.9, 6.0, 7.1], "x": [1, 2, 3, 4, 5], "g": list("ababb")}
    >>> fit = anyols.lm("y ~ x + g", data)
    >>> fit.names, fit.predict({"x": [6], "g": ["a"]}).round(2)
    (('Intercept', 'x', 'g[T.b]'), array([6.87]))
    """
    if not isinstance(formula, str):
        raise TypeError(
            f'formula is a {type(formula).__name__}. Pass text such as "y ~ x" first, then the data.'
        )
    with needs_extra("formula", "lm"), delaying_forks():
        from anyols._formula.fitting import Request, fit_formula
    frame = sys._getframe(1)
    caller = collections.ChainMap(frame.f_locals, frame.f_globals)
    options = Options.checked(True, method, precision, missing, None)
    drop_singletons = check_flag("drop_singletons", drop_singletons)
    covariance = choose_covariance(cov)
    request = Request(formula, weights, covariance, by, options, backend, progress, drop_singletons, caller)
    return fit_formula(data, request)
