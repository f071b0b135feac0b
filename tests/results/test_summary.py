import numpy as np
import pytest
from oracles import regression

import anyols


def test_text(lib):
    fit = anyols.ols(
        lib([1, 2, 3, 4, 5.0]), lib([3.1, 4.9, 7.2, 8.8, np.nan]), missing="drop", names=["dose"]
    )
    lines = fit.summary().splitlines()
    assert lines[4].split() == ["dose", "1.94", "0.090554", "21.42", "0.00217", "1.5504", "2.3296"]
    assert "Observations: 4 (1 dropped)" in lines
    assert "Covariance: classical; tests use t with 2 degrees of freedom" in lines
    assert repr(fit.summary()) == str(fit.summary())


def test_says_why_a_column_is_gone_and_keeps_names_as_text(rng):
    X, y = regression(rng)
    X[:, 2] = X[:, 0]
    with pytest.warns(anyols.RankWarning):
        summary = anyols.ols(X, y, names=["a\nb", "é & ü", "<script>"]).summary()
    assert "Collinear with earlier columns" in summary
    assert "a\\nb" in summary
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()


def test_a_large_batch_is_cut_short(rng):
    summary = anyols.ols(regression(rng)[0], rng.normal(size=(60, 1000))).summary()
    assert summary.count("Intercept") == 6
    assert "6 of 1,000" in summary
