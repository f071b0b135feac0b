"""`ols_each`: y on each column of G in turn."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from anyols._array import Array
from anyols._backends import backend_of
from anyols._inference.estimates import Estimates
from anyols._inference.sandwich import with_status
from anyols._inputs import (
    Data,
    Options,
    as_array,
    beside,
    check_flag,
    check_indexes,
    check_whole,
    column_labels,
    raise_on_bad_value,
    result_type,
    storage_eps,
    unwrap,
    whole,
)
from anyols._linalg import Settings
from anyols._models.driver import estimate
from anyols._models.scan import partialling
from anyols._models.scan.result import ColumnTests, Scan
from anyols._models.task import Task, prepare
from anyols._report import raise_on_failure, report
from anyols._rows import DenseRows, at_positions, by_outcome, refit
from anyols._status import BAD_VALUES, FAILED, NO_COVARIANCE, InferenceWarning, RankWarning, Status, warn
from anyols._vcov import Classical, Covariance, Scores, choose_covariance


def ols_each(
    G: Any,
    y: Any,
    *,
    covariates: Any = None,
    intercept: bool = True,
    weights: Any = None,
    cov: str | Covariance = "classical",
    method: str = "auto",
    precision: str = "auto",
    missing: str = "raise",
) -> Scan:
    """Regress `y` on each column of `G` in turn, with shared covariates, as in an association scan.

    Parameters
    ----------
    G : array, shape (n, m)
        The columns to test. Any real type, int8 included, is converted by blocks.
    y : array, shape (n,) or (n, k)
    covariates : array, shape (n, p), optional
        Regressors of every model.
    intercept, weights, cov, method, precision, missing
        As for `ols`. Under `missing="drop"`, NaN in G drops the row for that column only. Any covariance
        but the estimated classical one, and `method="qr"`, fit each column in full, which is much slower.

    Returns
    -------
    Scan
        `coef`, `stderr`, `tvalues`, `pvalues`, `log10_pvalues`, `nobs` and `status` of each column of G.

    Examples
    --------
    >>> G = np.array([[0, 2], [1, 0], [2, 1], [1, 1], [0, 0]], "int8")
    >>> anyols.ols_each(G, [0.1, 1.2, 1.9, 0.8, 0.0]).pvalues.round(3)
    array([0.003, 0.856])
    """
    covariance = choose_covariance(cov)
    intercept = check_flag("intercept", intercept)
    names = column_labels(G)
    check_indexes(G=G, y=y, covariates=covariates, weights=unwrap(weights)[0], **covariance.columns())
    ops = backend_of(G)
    with ops.scope(G):
        G = whole(as_array(G, "G"))
        G = G[:, None] if G.ndim == 1 else G
        check_whole(G, "ols_each")
        if G.ndim != 2 or 0 in G.shape:
            raise ValueError(f"G has shape {tuple(G.shape)}. Pass a matrix with a column for each test.")
        y, given = as_array(y, "y"), _read_covariates(G, covariates)
        kind = result_type(G, y, *[given] * (covariates is not None))
        if y.ndim == 0 or y.shape[0] != G.shape[0]:
            raise ValueError(
                f"y has shape {tuple(y.shape)}, but G has {G.shape[0]} rows. Pass one outcome for each."
            )
        # With nothing else in the model, a column of zeros, which is aliased, stands in for the covariates.
        empty = given.shape[-1] == 0 and not intercept
        X = ops.full((G.shape[0], 1), 0, G, ops.xp.float32) if empty else beside(G, given, "covariates", "G")
        covariate_names = None if empty else column_labels(covariates)
        options = Options.checked(intercept, method, precision, missing, covariate_names)
        task = prepare(Data(X, y, weights), covariance, options)
        inputs = task.rows.gathered("ols_each"), G
        rows, G = ops.flow.stop_gradient(inputs)
        eps = storage_eps(given, rows.eps)
        eps = eps * (X.shape[-1] // len(eps)) + storage_eps(G, rows.eps)
        task = task._replace(rows=rows)
        columns = _scan(task, G, task.settings._replace(x_eps=eps), quiet=empty)
        _report(task, G, columns)
        columns = ops.flow.differentiable(columns, inputs, _no_derivative)
    return Scan(columns, task.model.outcome_axis, kind, None if names is None else tuple(map(str, names)))


def _no_derivative(inputs: Any, columns: ColumnTests) -> ColumnTests:
    raise TypeError("ols_each is not differentiable. Use ols on a batch of designs, or detach the data.")


def _read_covariates(G: Array, covariates: Any) -> Array:
    n = G.shape[0]
    X = np.empty((n, 0)) if covariates is None else as_array(covariates, "covariates")
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or X.shape[0] != n:
        raise ValueError(f"covariates has shape {tuple(X.shape)}, but G has {n} rows. Pass them as ({n}, p).")
    return X


def _scan(task: Task, G: Array, settings: Settings, quiet: bool) -> ColumnTests:
    """`settings` are those of a design with one column of G last."""
    ops, base = task.rows.ops, estimate(task._replace(covariance=Classical(), labels={}))
    if not ops.is_traced(base.status):
        status = ops.to_host(base.status)
        if (status & int(BAD_VALUES)).any():
            raise_on_bad_value(task.rows, task.model.names[settings.intercept :], ("covariates", "y"))
        if (status & int(FAILED)).all():
            raise_on_failure(status.max())
        if not quiet:
            report(base, status & int(Status.ALIASED | Status.NEARLY_COLLINEAR), task.model.names)
    # Partialling out gives the classical errors, with an estimated sigma, and nothing else.
    covariance = task.covariance
    plain = not covariance.reads_rows and covariance.finish(Scores(base.solution), None).sigma is None

    def scan_of(rows: DenseRows, base: Estimates) -> ColumnTests:
        in_full = functools.partial(_in_full, task._replace(rows=rows, settings=settings), G)
        if settings.method.always_householder or not plain:
            return in_full(ops.arange(G.shape[1], G))
        columns, needs_refit = partialling.scan(rows, base, G, settings=settings)
        return refit(ops, columns, needs_refit | ops.xp.any(base.has(Status.PERFECT_FIT | FAILED)), in_full)

    return by_outcome(scan_of, task.rows, base, axes=1, batched=False)


def _in_full(task: Task, G: Array, positions: Array) -> ColumnTests:
    """Whole fits for the columns at `positions`, a few designs at a time."""
    rows, ops, xp = task.rows, task.rows.ops, task.rows.ops.xp
    X = ops.cast(whole(rows.X), rows.dtype)

    def compute(some: Array) -> ColumnTests:
        last = ops.cast(ops.take_rows(G.mT, some), rows.dtype)[..., None]
        designs = xp.concat([xp.broadcast_to(X, (some.shape[0], *X.shape)), last], axis=-1)
        batch = replace(rows, X=designs, y=whole(rows.y)[None, ...])
        return ColumnTests.last_of(with_status(estimate(task._replace(rows=batch))))

    return at_positions(ops, compute, positions, X.shape[0] * (X.shape[1] + 1 + rows.y.shape[-1]))


def _report(task: Task, G: Array, columns: ColumnTests) -> None:
    ops = task.rows.ops
    if ops.is_traced(columns.status):
        return
    status = ops.to_host(columns.status)
    if (status & int(BAD_VALUES)).any():
        raise_on_bad_value(replace(task.rows, X=G), names=("G", "y"))
    if (status & int(NO_COVARIANCE)).all():
        raise_on_failure(int(status.flat[0]) & NO_COVARIANCE)
    untested = np.isnan(ops.to_host(columns.tvalues)).any(axis=1)
    if untested.any():
        dropped = np.isnan(ops.to_host(columns.coef)).any()
        warn(
            f"{untested.sum():,} of {len(untested):,} columns of G have no test, starting with column "
            f"{untested.argmax()}: they are constant, collinear with the covariates, fit perfectly or have "
            "too few rows. status says which.",
            RankWarning if dropped else InferenceWarning,
        )
