"""Formulas on data frames, and the scikit-learn estimator."""

import functools

import numpy as np

import anyols
from benchmarks import references
from benchmarks.answers import Reference
from benchmarks.backends import installed
from benchmarks.harness import Case
from benchmarks.solver import classical, fit, regression


def formula(backend, n, library, factor):
    import pandas as pd

    X, y = regression(backend, n, 10)
    names = [f"x{j}" for j in range(10)]
    frame = pd.DataFrame(dict(zip(names, X.T, strict=True)) | {"y": y})
    text = "y ~ " + " + ".join(names)
    if factor:
        frame["g"], text = np.random.default_rng(0).choice([*"abcdefghij"], n), text + " + g + x0:x1"
    data = frame if library == "pandas" else __import__("polars").from_pandas(frame)

    def ours():
        result = anyols.lm(text, data)
        return result.coef, result.stderr

    order = list(anyols.lm(text, frame[:1000]).names)

    def by_hand():
        columns = dict(zip(names, X.T, strict=True)) | {"x0:x1": X[:, 0] * X[:, 1]}
        if factor:
            columns |= {f"g[T.{level}]": frame["g"] == level for level in "bcdefghij"}
        wanted = list(columns) if factor else names
        return references.classical(
            np.column_stack([columns[name] for name in sorted(wanted, key=order.index)]), y
        )

    def in_our_order(*series):
        return tuple(values[order].to_numpy() for values in series)

    case = Case(
        ours,
        Reference(references.CLASSICAL, by_hand),
        {} if factor else {"ols": lambda: fit(X, y)},
        nbytes=X.nbytes,
    )
    if library == "polars" and installed("polars_ds") and not factor:
        import polars_ds

        report = polars_ds.lin_reg_report(*names, target="y", add_bias=True).alias("report")
        case.peers["polars-ds"] = lambda: (
            np.roll(data.select(report).unnest("report")["beta"].to_numpy(), 1),
            None,
        )
    if library == "pandas" and installed("statsmodels"):
        import statsmodels.formula.api as smf

        case.slow_peers["statsmodels"] = lambda: in_our_order((r := smf.ols(text, frame).fit()).params, r.bse)
    if library == "pandas" and installed("pyfixest"):
        import pyfixest

        case.slow_peers["pyfixest"] = lambda: in_our_order((r := pyfixest.feols(text, frame)).coef(), r.se())
    return case


def estimator(backend, n, p):
    from sklearn.linear_model import LinearRegression

    X, y = regression(backend, n, p)

    def fitted(model):
        model.fit(X, y)
        return np.r_[model.intercept_, model.coef_], None

    return Case(
        lambda: fitted(anyols.sklearn.LinearRegression()),
        classical(backend, X, y),
        slow_peers={"scikit-learn": lambda: fitted(LinearRegression())},
        nbytes=X.nbytes,
    )


def cases(backend, scale, quick):
    n = int(1e6 * scale)
    if backend.name != "numpy":
        return
    for library in filter(installed, ("pandas", "polars")):
        for factor in (False, True):
            name = f"lm {n:,} × 10, {library}" + ", with a factor and an interaction" * factor
            yield name, functools.partial(formula, backend, n, library, factor)
    for p in (10, 50) if installed("sklearn") else ():
        yield f"estimator {n:,} × {p}", functools.partial(estimator, backend, n, p)
