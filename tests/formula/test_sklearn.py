import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from libraries import host
from oracles import assert_close, regression

import anyols

linear_model = pytest.importorskip("sklearn.linear_model")

# scikit-learn runs its array API checks only if this is set before SciPy is imported.
# It does not skip CuPy where that is installed without a GPU.
# Version 1.6 asks array-api-strict for a standard older than the one that we use.
CHECKS = """
import array_api_strict
array_api_strict.set_array_api_strict_flags = lambda **_: None
import anyols.sklearn, sklearn.utils.estimator_checks as checks
results = checks.check_estimator(anyols.sklearn.LinearRegression(), on_skip=None, on_fail=None)
failures = [r for r in results if r["status"] == "failed" and "CUDARuntimeError" not in repr(r["exception"])]
assert not failures, failures
assert any(r["check_name"].startswith("check_array_api") and r["status"] == "passed" for r in results)
"""


def test_check_estimator():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-W", "ignore", "-c", CHECKS], env=environment, check=True)


@pytest.mark.parametrize("outcomes", [(), (2,)])
def test_equals_scikit_learn_on_every_library(lib, rng, outcomes):
    X, y, weights = regression(rng)[0], rng.normal(size=(60, *outcomes)), rng.random(60)
    ours = anyols.sklearn.LinearRegression().fit(lib(X), lib(y), lib(weights))
    theirs = linear_model.LinearRegression().fit(X, y, weights)
    assert type(ours.coef_) is type(ours.predict(lib(X))) is type(lib(X))
    assert_close(ours.coef_, theirs.coef_)
    assert_close(ours.intercept_, theirs.intercept_)
    assert ours.score(lib(X), lib(y)) == pytest.approx(theirs.score(X, y))
    assert ours.rank_ == theirs.rank_
    assert host(ours.fit_.stderr).shape == (*outcomes, 4)


def test_pipeline_in_a_grid_search(rng):
    from sklearn import model_selection, pipeline, preprocessing

    X = pd.DataFrame({"dose": rng.normal(size=200)})
    y = X.dose**2 + rng.normal(size=200)
    steps = preprocessing.PolynomialFeatures(include_bias=False), anyols.sklearn.LinearRegression(cov="HC1")
    model = pipeline.make_pipeline(*steps).set_output(transform="pandas")
    search = model_selection.GridSearchCV(model, {"polynomialfeatures__degree": [1, 2]}).fit(X, y)
    assert search.best_estimator_[-1].fit_.names == ("Intercept", "dose", "dose^2")


def test_a_collinear_column_counts_for_nothing(rng):
    X, y = regression(rng)
    X = np.column_stack([X, X[:, 0]])
    with pytest.warns(anyols.RankWarning):
        model = anyols.sklearn.LinearRegression().fit(X, y)
    assert_close(X @ model.coef_ + model.intercept_, model.predict(X))
