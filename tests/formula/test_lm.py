import datetime
import decimal
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from libraries import available, open_library
from oracles import assert_close, assert_same_fit, r_cases, r_data

import anyols
from anyols import Cluster, lm

formulaic = pytest.importorskip("formulaic")
N = 120


@pytest.fixture
def df(rng):
    columns = {name: rng.normal(size=N) for name in "xzy"} | {"w": rng.uniform(1, 2, N)}
    labels = {"g": rng.choice([*"cab"], N), "h": rng.choice([*"uv"], N), "firm": rng.integers(0, 9, N)}
    return pd.DataFrame(columns | labels | {"t": rng.permutation(N)})


@pytest.mark.filterwarnings("ignore::anyols.RankWarning", "ignore::anyols.InferenceWarning")
@pytest.mark.parametrize("case", r_cases() + r_cases(absorbing=True))
def test_r(frame, case):
    table, expected = r_data(case)[0], case["expected"]
    options = {"weights": case["weights"], "drop_singletons": case["drop_singletons"]}
    fit = lm(case["formula"], frame(table), **options)
    for field in ("coef", "nobs", "df_resid", "sigma", "r2", "r2_adj", "aic"):
        assert_close(getattr(fit, field), expected[field], 1e-8)
    assert_close(fit.predict(frame(table))[expected["rows_first5"][:3]], expected["pred_first3"]["fit"], 1e-8)
    if case["cluster"]:
        clustered = lm(case["formula"], frame(table), cov=Cluster(case["cluster"]), **options)
        assert_close(clustered.stderr, expected["stderr"]["cluster"], 1e-8)
        assert_close(fit.with_cov(Cluster(case["cluster"]), frame(table)).stderr, clustered.stderr)


@pytest.mark.parametrize(
    "right",
    [
        "g * h + x:g + x:z",
        "0 + g:h + x",
        "x:g:h",
        "C(g, contr.sum) + C(h, Treatment('v')) + C(firm)",
        "C(g, levels=['c', 'b', 'a']) : x - 1",
        "poly(x, 3) + bs(z, df=4):h + scale(w)",
        "(x + z + g)**2 + np.log(w) + {x * w}",
        "1",
    ],
)
def test_columns_are_those_of_formulaic(df, right):
    matrix = formulaic.model_matrix(right, df)
    fit, intercept = lm(f"y ~ {right}", df), "Intercept" in matrix
    assert fit.names == tuple(matrix.columns)
    assert_same_fit(fit, anyols.ols(matrix.to_numpy(float)[:, intercept:], df.y, intercept=intercept))
    assert_close(pickle.loads(pickle.dumps(fit)).predict(df[:2].drop(columns="y")), fit.predict(df)[:2])


def test_dropped_rows_stay_aligned(frame, df):
    df.loc[0, "y"] = df.loc[1, "x"] = df.loc[2, "w"] = df.loc[3, "g"] = df.loc[4, "firm"] = None
    df.loc[5, "w"] = 0
    df.loc[[0, 1, 2, 4, 5], "g"] = "A, only in dropped rows"
    fit = lm("y ~ x + g", frame(df), weights="w", cov=Cluster("firm"))
    clean = lm("y ~ x + g", df[6:], weights=df.w[6:], cov=Cluster(df.firm[6:]))
    assert fit.names == clean.names
    assert_same_fit(fit, clean)
    assert "Observations: 114 (6 dropped)" in fit.summary()
    assert_close(fit.influence(frame(df)).leverage[6:], clean.influence(df[6:], weights=df.w[6:]).leverage)
    with pytest.raises(ValueError, match=r"missing value .* row 1, column 0 \(x\)"):
        lm("z ~ x", frame(df), missing="raise")


def test_transforms_are_learnt_once_and_skip_nulls(frame, df):
    df.loc[0, "x"] = np.nan
    fit = lm("y ~ scale(x) + I(x > 0)", frame(df))
    X = np.column_stack([(df.x - df.x.mean()) / df.x.std(), df.x > 0])
    assert_same_fit(fit, anyols.ols(X[1:], df.y[1:]))
    assert_close(fit.predict(frame(df[:3])), np.r_[np.nan, fit.coef[0] + X[1:3] @ fit.coef[1:]])
    assert lm("y ~ I(x > 0)", frame(df)).nobs == N - 1
    assert lm("y ~ I(x.fillna(0) > 0)", frame(df)).nobs == N


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("I(np.log(x) > 0)", "x > 0"),
        ("np.digitize(z, [0])", "z == z"),
        ("I(x.fillna(0) * (z > 0))", "z == z"),
        ("np.where(x > 0, z, 0)", "x <= 0 or x > 0 and z == z"),
        ("I(x.isna() | (x > 0))", "y == y"),
        ("I(w - z.mean())", "y == y"),
        ("I(~flag)", "x == x"),
    ],
)
def test_nulls_in_expressions(frame, df, term, kept):
    df.loc[:9, "x"] = df.loc[8:19, "z"] = np.nan
    df["flag"] = (df.x > 0).astype("boolean").where(df.x.notna())
    assert lm(f"y ~ {term}", frame(df)).nobs == len(df.query(kept))


def test_booleans_as_in_r(frame, df):
    data = frame(df.assign(b=df.x > 0, c=(df.w > 1.5).astype("boolean")))
    assert_close(lm("y ~ 0 + b", data).coef, df.y.groupby(df.x > 0).mean())
    assert lm("y ~ b/z", data).names == ("Intercept", "b", "b[False]:z", "b[True]:z")
    assert_close(lm("y ~ I(b + c)", data).coef, anyols.ols(1 * (df.x > 0) + (df.w > 1.5), df.y).coef)
    fit = lm("c ~ b", data)
    assert_close(fit.predict({"b": [0, 1]}), np.cumsum(fit.coef))


def test_predictions_do_not_depend_on_the_other_new_rows(df):
    df["day"] = pd.to_datetime(df.t, unit="D").where(df.t > 0)
    fit = lm("y ~ poly(day, 2) + I(x - x.mean()) + I(((day - day.min()).dt.days / len(day)) ** 3)", df)
    assert fit.nobs == N - 1
    assert_close(fit.predict(df[:3].astype({"day": "M8[ns]"})), fit.predict(df)[:3])
    with pytest.warns(anyols.InferenceWarning, match=r"x.rank\(\) depends on the other rows"):
        lm("y ~ x.rank()", df).predict(df[:3])


def test_names_that_python_would_confuse(df):
    data = pd.DataFrame(
        {"a b": df.x, "a_b": df.z, "µg": df.w, "class": df.t + 1, 1: df.firm, "Sepal.Length": df.w**2}
    )
    fit = lm("`1` ~ I(`a b` * a_b) + np.log(µg) + np.log(`class`)", data)
    assert_close(
        fit.coef, anyols.ols(np.column_stack([df.x * df.z, np.log(df.w), np.log(df.t + 1)]), df.firm).coef
    )
    shuffled = pa.table(data.rename(columns=str).sample(frac=1, random_state=0))
    assert lm("scale(`Sepal.Length`) ~ . - `class`", shuffled).names[1:] == ("a b", "a_b", "µg", "1")


def test_integers_do_not_overflow(frame, df):
    a, b = (df[name].mul(30).clip(-127, 127).astype("int8") for name in "xz")
    fit = lm("y ~ a:b + I(a**4)", frame(df.assign(a=a, b=b)))
    assert_close(fit.coef, anyols.ols(np.column_stack([a.astype(float) ** 4, 1.0 * a * b]), df.y).coef)


def test_types_and_names_as_users_have_them(frame, df):
    days, gap = df.t.to_numpy(), np.arange(N) > 0
    data = pd.DataFrame(
        {
            "sale price": df.y.astype("Float64"),
            "âge": df.firm.astype("Int64").where(gap),
            "id": (df.firm % 2 + 2**60).astype("Int64").where(gap),
            "flag": (df.x > 0).astype("boolean").where(gap),
            "size": pd.Categorical(df.g, [*"cbad"], ordered=True),
            "day": [datetime.date(1970, 1, 1) + datetime.timedelta(int(day)) for day in days],
            "stamp": pd.to_datetime(days**2, unit="h", utc=True),
            "price": [decimal.Decimal(f"{w:.2f}") for w in df.w],
        }
    )
    data = frame(data)
    if isinstance(data, pl.DataFrame):
        data = data.cast({"size": pl.Enum([*"cbad"])})
    fit = lm("`sale price` ~ âge + C(id) + flag + size + day + stamp + price", data)
    X = [df.firm, df.firm % 2, df.x > 0, df.g == "b", df.g == "a", days, days**2 / 24, df.w.round(2)]
    assert fit.names[1:6] == ("âge", f"C(id)[T.{2**60 + 1}]", "flag", "size[T.b]", "size[T.a]")
    assert_same_fit(fit, anyols.ols(np.column_stack(X).astype(float)[1:], df.y[1:]))


def test_labels_by_name_and_the_caller_s_functions(df):
    def square(values):
        return values**power

    power = 2
    fit = lm("y + w ~ square(x) + I(z * power)", df, by="h", cov=anyols.NeweyWest(2, time="t"))
    X, Y = np.column_stack([df.x**2, 2 * df.z]), df[["y", "w"]]
    expected = anyols.ols(X, Y, by=df.h, cov=anyols.NeweyWest(2, time=df.t))
    assert_same_fit(fit, expected)
    assert_close(fit.residuals(df), expected.residuals(X, Y, by=df.h))
    assert lm("y ~ .", df[["x", "y", "h"]]).names == ("Intercept", "x", "h[T.v]")


@pytest.mark.parametrize("library", available("jax", "cupy", "cupy-double"))
def test_backend(df, library):
    expected = lm("y ~ x + g", df, weights="w", cov=Cluster("firm"))
    with open_library(library) as lib:
        fit = lm("y ~ x + g", df, weights="w", cov=Cluster("firm"), backend=lib.kind)
        assert type(fit.coef) is type(fit.predict(df)) is type(lib([1.0]))
        assert_same_fit(fit, expected)
        assert_close(fit.predict(df), expected.predict(df))


def test_clear_errors(frame, df, rng):
    fit, data, outside = lm("y ~ x + g", frame(df)), frame(df), df.x.to_numpy()  # noqa: F841
    many = pd.DataFrame({"y": rng.random(6000), "text": rng.random(6000).astype(str)})
    for message, call in {
        "g has the level 'd'": lambda: fit.predict(frame(df.assign(g="d"))),
        "names 'x', which is not": lambda: fit.predict(frame(df[["g"]])),
        "x held numbers": lambda: fit.predict(frame(df.assign(x="1"))),
        "'Frim'.* Did you mean 'firm'": lambda: lm("y ~ np.log(Frim)", data),
        "weights names 'ww'.* 'w'": lambda: lm("y ~ x", data, weights="ww"),
        "'outside', which is not a column": lambda: lm("y ~ I(x + outside)", data),
        "numbers as text": lambda: lm("y ~ text", frame(many)),
        "Absorb it": lambda: lm("y ~ C(text)", frame(many)),
        "outcome g is not numeric": lambda: lm("g ~ x", data),
        "only the level 'a'": lambda: lm("y ~ g", frame(df.assign(g="a"))),
        "names 'xx'": lambda: lm("y ~ . - xx", data),
        "arithmetic before the ~": lambda: lm("y + 1 ~ z", data),
        r"write \*\* in place": lambda: lm("y ~ I(2^x)", data),
        "not of the form": lambda: lm("x + z", data),
        "cannot be read": lambda: lm("y ~ x +* (", data),
        "indexes of data and weights differ": lambda: lm("y ~ x", df, weights=df.w[::-1]),
        "Call .collect": lambda: lm("y ~ x", pl.LazyFrame({"y": [1]})),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_missing_extra_gives_the_command(monkeypatch, df):
    for name in [name for name in sys.modules if name.startswith("anyols._formula")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "narwhals", None)
    with pytest.raises(ImportError, match=r'pip install "anyols\[formula\]"'):
        lm("y ~ x", df)


def test_levels_are_settled_over_all_chunks(in_chunks, df):
    df = df.sort_values(["g", "firm"], ascending=False, ignore_index=True)
    df.loc[:19, "x"] = df.loc[100:, "h"] = None
    formula, options = (
        "y ~ g * x + C(firm, contr.sum) + h + np.log(w) + I(z > 0)",
        {"weights": "w", "cov": Cluster("t")},
    )
    df["t"] %= 40
    fit, expected = lm(formula, in_chunks(df), **options), lm(formula, df, **options)
    assert fit.names == expected.names
    assert_same_fit(fit, expected)
    assert "(40 dropped)" in fit.summary()


def test_what_would_depend_on_the_chunk_is_refused(in_chunks, df):
    data = in_chunks(df)
    for term in (
        "scale(x)",
        "poly(x, 2)",
        "I(x - x.mean())",
        "np.cumsum(x)",
        "lag(x)",
        "I(x / len(x))",
        "I(x[::-1])",
        "I(x - x @ x)",
    ):
        with pytest.raises(ValueError, match="may depend on other rows"):
            lm(f"y ~ {term}", data)
    for formula, options in (("y ~ x | g", {}), ("y ~ x", {"by": "g"}), ("y ~ x", {"weights": df.w})):
        with pytest.raises((ValueError, TypeError), match="in chunks"):
            lm(formula, data, **options)


def test_prediction_limits_take_their_weights_from_the_frame(frame, df):
    fit = lm("y ~ x", frame(df), weights="w")
    expected = anyols.ols(df.x, df.y, weights=df.w).interval(df.x, "prediction", weights=df.w)
    assert_close(fit.interval(frame(df), "prediction"), expected)
    with pytest.warns(anyols.InferenceWarning, match="weight one"):
        limits = fit.interval(frame(df[["x"]]), "prediction")
    assert_close(limits, fit.interval(frame(df), "prediction", weights=np.ones(N)))
