"""`ols`: fit a linear model to arrays."""

from typing import Any

from anyols._backends import backend_of
from anyols._covariance import Covariance, choose_covariance
from anyols._covariance.estimator import Labels
from anyols._inputs.bad_values import raise_on_bad_value
from anyols._inputs.host import column_labels
from anyols._inputs.options import check_choice, check_flag, coefficient_names
from anyols._inputs.problem import read_problem
from anyols._results import Estimates, Fit, Model
from anyols._results.own_rows import with_errors
from anyols._results.report import report
from anyols._rows import ArrayRows
from anyols._solver import Settings, solve
from anyols._status import BAD_VALUES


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
) -> Fit:
    """Regress `y` on `X` by least squares, on the device that holds `X`.

    Parameters
    ----------
    X : array or data frame, shape (..., n, p) or (n,)
        The regressors, without a constant column. Any layout; float, integer or bool. Never modified.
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
    intercept = check_flag("intercept", intercept)
    check_choice("method", method, ("auto", "normal", "qr"))
    check_choice("precision", precision, ("auto", "float32"))
    check_choice("missing", missing, ("raise", "drop"))
    covariance, columns = choose_covariance(cov), column_labels(X)
    with backend_of(X).scope(X):
        problem = read_problem(X, y, weights, precision, missing == "drop", covariance.columns())
        n, p = problem.rows.X.shape[-2:]
        if p == 0 and not intercept:
            raise ValueError("X has no columns and intercept=False, so there is nothing to fit. Add either.")
        names = coefficient_names(names, columns, p, intercept)
        rows, labels = covariance.bind(problem.rows)
        fit = _estimate(rows, Settings(intercept, method, problem.x_eps, problem.y_eps), covariance, labels)
        if not rows.ops.is_traced(fit.status):
            status = rows.ops.to_host(fit.status)
            if status.any():
                if (status & int(BAD_VALUES)).any():
                    raise_on_bad_value(rows, names[intercept:])
                report(fit, status, names)
    model = Model(
        names=names,
        labels=columns,
        outcome_axis=problem.outcome_axis,
        result_type=problem.result_type,
        covariance=covariance.describe(),
        weighted=weights is not None,
        frequency=rows.frequency,
        drop_missing=rows.drop_missing,
        x_eps=problem.x_eps,
        rows=n,
    )
    return Fit(fit, model)


def _estimate(rows: ArrayRows, settings: Settings, covariance: Covariance, labels: Labels) -> Estimates:
    if not rows.outcomes_differ_in_rows():
        return with_errors(rows, solve(rows, settings), covariance, labels)
    separate = _estimate(rows.by_outcome(), settings, covariance, labels)
    return separate.map(lambda part: rows.ops.xp.squeeze(part, len(rows.batch) + 1))
