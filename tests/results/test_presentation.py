"""Text restrictions, tidy frames, comparisons and plots."""

import numpy as np
import pandas as pd
import pytest
from libraries import host
from oracles import assert_close, regression

import anyols
from anyols._inference import thinning

NAMES = ["x", "x:z", "C(g)[T.a, b=c]"]


def test_restrictions_as_text(rng):
    fit = anyols.ols(*regression(rng), names=NAMES)
    assert_close(fit.contrast("2*(x - x:z)/4 + 1e-1").tvalue, fit.contrast([0, 0.5, -0.5, 0], -0.1).tvalue)
    assert_close(fit.contrast("1 - x").estimate, 1 - fit.coef[1])
    assert_close(fit.contrast("x : z").estimate, fit.coef[2])
    assert_close(fit.contrast("`x:z`", 3).tvalue, fit.contrast([0, 0, 1, 0], 3).tvalue)
    expected = fit.wald([[0, 1, -1, 0], [0, 0, 1, -1], [1, 0, 0, 0]], [0, 0, 1])
    assert_close(fit.wald("x = x:z == C(g)[T.a, b=c], Intercept = 1").statistic, expected.statistic)
    for text, message in {
        "xx": "Did you mean 'x'",
        "x * x": "not linear",
        "x = ": "cannot be read",
        "exit()": "not a coef",
    }.items():
        with pytest.raises(ValueError, match=message):
            fit.wald(text)


def test_series_bring_their_names(rng):
    X, y = regression(rng)
    fit = anyols.ols(pd.Series(X[:, 0], name="dose"), pd.Series(y, name="response"))
    assert fit.names == ("Intercept", "dose")
    assert fit.summary().startswith("Ordinary least squares of response")


def test_a_frame_on_a_device_stays_there(lib, rng):
    class DeviceFrame(pd.DataFrame):
        """What anyols uses of cuDF's interface."""

        _constructor = property(lambda _: DeviceFrame)

        def to_cupy(self, dtype, na_value):
            return lib(self.fillna(na_value).to_numpy(dtype))  # in this order, which fails on integers

        def fillna(self, value):
            if any(column.hasnans and column.dtype.kind != "f" for _, column in self.items()):
                raise TypeError("Cannot safely cast non-equivalent float to int64")
            return super().fillna(value)

    X, y = regression(rng)
    frame = DeviceFrame(X, columns=[*"abc"])
    fit = anyols.ols(frame, y)
    assert type(fit.coef) is type(lib(y))
    assert fit.names == ("Intercept", *"abc")
    assert_close(fit.predict(frame[[*"cab"]]), anyols.ols(X, y).predict(X))

    nullable = frame.assign(b=(X[:, 1] > 1), c=X[:, 2].round()).astype({"b": "boolean", "c": "Int64"})
    nullable.iloc[0, 1] = nullable.iloc[1, 2] = None
    expected = anyols.ols(nullable[2:].to_numpy(float), y[2:])
    assert_close(anyols.ols(nullable, y, missing="drop").coef, expected.coef)


def test_proxies_of_cudf_pandas_are_host_data(rng):
    def proxied(kind):
        class Proxy(kind):
            def __getattr__(self, name):
                return pytest.fail if name == "to_cupy" else super().__getattr__(name)

        return Proxy

    X, y = regression(rng)
    frame, ids = proxied(pd.DataFrame)(X, columns=[*"abc"]), proxied(pd.Series)(np.arange(60) % 9)
    expected = anyols.ols(X, y, cov=anyols.Cluster(np.arange(60) % 9)).stderr
    assert_close(anyols.ols(frame, y, cov=anyols.Cluster(ids)).stderr, expected)
    assert_close(anyols.sklearn.LinearRegression(cov=anyols.Cluster(ids)).fit(frame, y).fit_.stderr, expected)
    frame["y"] = y
    assert_close(anyols.lm("y ~ .", frame, cov=anyols.Cluster(ids)).stderr, expected)


def test_to_frame(lib, rng):
    X, Y = regression(rng)[0], pd.DataFrame(rng.normal(size=(60, 2)), columns=["u", "v"])
    fit = anyols.ols(lib(X), Y, by=[*"ab"] * 30, names=NAMES)
    row = fit.to_frame(0.9).set_index(["group", "outcome", "term"]).loc["b", "u", "x:z"]
    fields = (fit.coef, fit.stderr, fit.tvalues, fit.pvalues, fit.conf_int(0.9))
    assert_close(row, np.hstack([host(field)[1, 0, 2] for field in fields]))
    assert list(fit[0, 0].to_frame()) == [
        "term",
        "coef",
        "stderr",
        "tvalue",
        "pvalue",
        "conf_low",
        "conf_high",
    ]


def test_compare(rng):
    X, y = regression(rng)
    small = anyols.ols(X[:, :1], y, names=["<b>"])
    large = anyols.ols(
        X, y, names=["[a_b] & 5%", "<b>", r"\input{$}"], cov="HC1", absorb={"site": np.arange(60) % 3}
    )
    table = anyols.compare(small, large, names=["a#", "b"], digits=3, stars=False)
    rows = [line.split() for line in table.splitlines()]
    assert rows[4:6] == [
        ["<b>", f"{small.coef[1]:#.3g}", f"{large.coef[1]:#.3g}"],
        [f"({fit.stderr[1]:#.3g})" for fit in (small, large)],
    ]
    assert ["Effects", "of", "site", "yes"] in rows
    assert "<b>" not in table.to_html()
    for escaped in (
        r"{[}a\_b] \& 5\%",
        r"\textbackslash{}input\{\$\}",
        r"\textless{}b\textgreater{}",
        r"a\#",
    ):
        assert escaped in table.to_latex()
    assert anyols.compare(anyols.ols(X, y, by=[*"pq"] * 30)).splitlines()[0].split() == ["p", "q"]


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("agg")
    yield (pyplot := pytest.importorskip("matplotlib.pyplot"))
    pyplot.close("all")


def test_few_rows_are_all_drawn(plt, rng):
    X, y = regression(rng)
    y[7] += 20
    fit = anyols.ols(X, y)
    residuals, *_, leverage = anyols.plot.diagnostics(fit, X, y).axes
    assert_close(
        residuals.collections[0].get_offsets().data.T, [fit.predict(X), fit.residuals(X, y)], atol=1e-12
    )
    assert_close(leverage.collections[0].get_offsets().data[:, 0], fit.influence(X, y).leverage)
    assert residuals.texts[0].get_text() == "7"


def test_many_rows_are_thinned_and_keep_their_extremes(plt, lib, rng):
    X, y = regression(rng, 200_001, 2)
    weights = rng.integers(0, 2, len(y))
    X[weights == 0] *= 100
    fit = anyols.ols(lib(X), y, weights=weights)
    panel = anyols.plot.diagnostics(fit, lib(X), y, weights).axes[3]
    leverage, residuals = np.sort(panel.collections[0].get_offsets().data.T)
    expected, top = anyols.ols(X, y, weights=weights).influence(X, y, weights), thinning.EXTREMES
    assert len(leverage) < 4000
    assert_close(leverage[-top:], np.sort(expected.leverage[weights > 0])[-top:])
    assert_close(residuals[:top], np.sort(expected.studentized[weights > 0])[:top], 1e-3)


def test_coefficient_plot(plt, rng):
    X, y = regression(rng)
    fit = anyols.ols(X, y, names=[r"$\bad{$", "b", "c"])
    figure = anyols.plot.coefficients(fit, anyols.ols(X[:, 0], y, names=["d"]), names=["_one", "two"])
    figure.canvas.draw()
    (ax,) = figure.axes
    assert_close(np.array(ax.collections[0].get_segments())[..., 0], fit.conf_int()[1:])
    assert [text.get_text() for text in ax.get_legend().texts] == ["_one", "two"]
    assert len(ax.get_yticks()) == 4
