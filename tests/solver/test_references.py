"""NIST's certified values, and R's `lm`."""

import numpy as np
import pytest
from libraries import host
from oracles import assert_close, digits, nist_problem, r_cases, r_data, reference

import anyols

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")


def nist_scores(lib, method):
    for name in reference("nist/certified.json"):
        X, y, problem = nist_problem(name)
        fit = anyols.ols(lib(X), lib(y), intercept=problem["intercept"], method=method)
        yield name, digits(fit.coef, problem["coef"]), digits(fit.stderr, problem["stderr"])


def check_nist(lib, method):
    scores = list(nist_scores(lib, method))
    assert len(scores) == 11
    for name, coef, stderr in scores:
        assert coef >= (6.5 if name == "Filip" else 11), name
        assert stderr >= (6.5 if name == "Filip" else 9), name
    assert np.mean([coef for _, coef, _ in scores]) >= 12.5


def test_nist(lib):
    check_nist(lib, "auto")


def test_nist_by_householder():
    check_nist(np.asarray, "qr")


@pytest.mark.parametrize("case", r_cases())
def test_classical_results_equal_r(lib, case):
    _, X, y, w = r_data(case)
    expected = case["expected"]
    fit = anyols.ols(lib(X), lib(y), weights=lib(w), intercept=case["intercept"], missing="drop")
    for field in ("nobs", "df_resid", "coef", "sigma", "r2", "r2_adj", "loglik", "aic", "bic"):
        assert_close(getattr(fit, field), np.array(expected[field], float), 1e-8)
    assert_close(fit.fvalue, expected["f"], 1e-8)
    assert_close(fit.stderr, np.array(expected["stderr"]["classical"], float), 1e-8)
    assert_close(fit.pvalues, np.array(expected["pvalue"]["classical"], float), 1e-8)

    rows, predicted = expected["rows_first5"][:3], expected["pred_first3"]
    assert_close(fit.predict(X[rows]), predicted["fit"], 1e-8)
    for kind, key in (("confidence", "conf"), ("prediction", "pred")):
        limits = host(fit.interval(X[rows], kind, weights=None if w is None else w[rows]))
        assert_close(limits.T, [predicted[f"{key}_low"], predicted[f"{key}_high"]], 1e-8)
