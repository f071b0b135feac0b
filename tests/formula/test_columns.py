"""Columns whose type or contents would mislead, in the fit and in new rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from by_hand import assert_slopes
from oracles import assert_close, assert_same_fit

from anyols import Cluster, Frequency, InferenceWarning, RankWarning, lm


def cycled(panel, labels):
    return panel.assign(s=np.resize(np.array(labels, object), len(panel)))


@pytest.mark.parametrize(
    ("labels", "cell"),
    [
        (["12", "16", "9", "."], "'.' in row 3"),
        (["12", "#N/A", "12"], "'#N/A' in row 1"),
        (["0", "1", "refused", "n/a"], "'n/a' in row 3"),
        (["1,5", "2,5"], "'1,5' in row 0"),
        (["12 kg", "14 kg", "900g"], "'12 kg' in row 0"),
        (["$1,200.50", "$3"], r"'\$1,200.50' in row 0"),
        (["1", "2", "3"], "'1' in row 0"),
    ],
)
def test_numbers_as_text(frame, panel, labels, cell):
    data = cycled(panel, labels)
    for formula in ("y ~ s", "y ~ x:s", "s ~ x", "y ~ log(s)"):
        with pytest.raises(TypeError, match=f"s holds numbers as text, such as {cell}"):
            lm(formula, frame(data))
    dummies = pd.get_dummies(data.s, drop_first=True)
    assert_slopes(lm("y ~ C(s)", frame(data)), data.y, dummies)
    assert_slopes(lm("y ~ s", frame(data.astype({"s": "category"}))), data.y, dummies)


def test_numbers_mixed_with_text_and_their_remedy(panel):
    data = cycled(panel, [12, 16, "9", "."])
    with pytest.raises(TypeError, match=r"'\.' in row 3.*pd.to_numeric\(s, errors='coerce'\)"):
        lm("y ~ s", data)
    fit = lm("y ~ pd.to_numeric(s, errors='coerce')", data)
    assert_slopes(fit, data.y, np.resize([12, 16, 9, np.nan], len(data)))


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd"],
        ["18-24", "25-34", "65+"],
        ["2020Q1", "2020Q2"],
        ["2020-01-31", "01.02.2020"],
        ["1 poor", "2 fair", "3 good"],
        ["1A", "2A", "1B"],
        ["0", "low", "high"],
    ],
)
def test_labels_with_digits_are_labels(panel, labels):
    data = cycled(panel, labels)
    assert_slopes(lm("y ~ s", data), data.y, pd.get_dummies(data.s, drop_first=True))


def test_text_is_judged_over_all_chunks(in_chunks, panel):
    panel["s"] = np.repeat(["1", "2", "a", "b", "c", "d"], 16)
    assert_slopes(lm("y ~ s", in_chunks(panel)), panel.y, pd.get_dummies(panel.s, drop_first=True))
    with pytest.raises(TypeError, match=r"such as '\.'"):
        lm("y ~ s", in_chunks(panel.assign(s=["1", "2"] * 47 + ["."] * 2)))
    with pytest.warns(InferenceWarning, match="'North' and 'north'"):
        lm("y ~ s", in_chunks(panel.assign(s=np.repeat(["North", "north"], 48))))


@pytest.mark.parametrize("pair", [("North", "north"), ("North", "North "), ("Co\u0302te", "C\u00f4te")])
def test_two_spellings_are_kept_apart_with_a_warning(frame, panel, pair):
    data, names = cycled(panel, [*pair, "South"]), f"s\\)? has the levels {pair[0]!r} and {pair[1]!r}"
    with pytest.warns(InferenceWarning, match=names):
        fit = lm("y ~ s", frame(data))
    assert_slopes(fit, data.y, pd.get_dummies(data.s, drop_first=True))
    for formula, options in (("y ~ C(s)", {}), ("y ~ x | s:h", {}), ("y ~ x", {"cov": Cluster("s")})):
        with pytest.warns(InferenceWarning, match=names):
            lm(formula, frame(data), **options)


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I((ns - ns.min())**2)", lambda days: (days * 864e11) ** 2),
        ("I((ns - ns.min()) * (ns - ns.min()))", lambda days: (days * 864e11) ** 2),
        ("np.square(ns - ns.min())", lambda days: (days * 864e11) ** 2),
        ("(ns - ns.min()).pow(3)", lambda days: (days * 864e11) ** 3),
        ("I(ns * 100)", lambda days: days * 864e13),
        ("I(unsigned - unsigned.max())", lambda days: days * 864e11),
        ("I(date.astype('M8[ns]').astype('int64')**2)", lambda days: ((18262 + days) * 864e11) ** 2),
        ("I(date.dt.day_of_year**4)", lambda days: (days + 1) ** 4),
        ("np.power(date.dt.day_of_year, 9)", lambda days: (days + 1) ** 9),
        ("I((ns + id.astype(int)) % 2)", lambda days: days // 24 % 2),
    ],
)
def test_integers_are_exact_or_else_as_floats(frame, panel, term, column):
    days = np.arange(len(panel)) * 3.0
    panel["date"] = pd.to_datetime(18262 + days, unit="D")
    panel["ns"] = panel.date.astype("M8[ns]").astype("int64")
    panel["unsigned"] = panel.ns.astype("uint64")
    assert_slopes(lm(f"y ~ {term}", frame(panel)), panel.y, column(days))
    panel["ns"] = panel.ns.astype("Int64").where(panel.index != 1)
    if "ns " in term:
        assert_slopes(lm(f"y ~ {term}", frame(panel)), panel.y.where(panel.index != 1), column(days))


def test_what_is_computed_from_float32_is_as_in_float64(frame, in_chunks, panel):
    panel = panel.assign(year=2018 + panel.id % 5, other=2000.25 + panel.t)
    narrow = panel.astype({"year": "float32", "other": "float32"})
    for right, columns in (
        ("year + I(year**2)", [panel.year, panel.year**2]),
        ("year * other", [panel.year, panel.other, panel.year * panel.other]),
    ):
        for data in (frame(narrow), in_chunks(narrow)):
            assert_slopes(lm(f"y ~ {right}", data), panel.y, *columns, rtol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, lambda df: df.astype({"p": object})])
def test_periods_are_numbers_as_dates_are(panel, convert):
    panel["p"] = pd.period_range("2020-01", periods=8, freq="M")[panel.t - 1]
    data, days = convert(panel), panel.p.dt.start_time.dt.day_of_year
    assert_slopes(lm("y ~ p", data), panel.y, days)
    assert_slopes(lm("y ~ I(p - p.min())", data), panel.y, panel.t)
    assert_slopes(lm("y ~ C(p)", data), panel.y, pd.get_dummies(panel.t, drop_first=True))
    assert_slopes(lm("y ~ x | p", data), panel.y, panel.x, effects=[panel.t])


@pytest.mark.parametrize("cell", [("a", "u"), ("a", "v"), ("b", "u"), ("b", "v")])
def test_the_warning_names_an_empty_cell(in_chunks, panel, cell):
    data = panel[(panel.g != cell[0]) | (panel.h != cell[1])]
    for table in (data, in_chunks(data)):
        with pytest.warns(RankWarning) as caught:
            lm("y ~ g * h", table)
        assert "g[{}]:h[{}]".format(*cell) in str(caught[0].message).replace("[T.", "[")


@pytest.mark.parametrize("flaw", [{"y": np.nan}, {"x": np.nan}, {"w": 0.0}, {"w": np.nan}, {"id": np.nan}])
def test_a_level_only_in_dropped_rows_is_nan_in_the_fit_s_own_frame(frame, panel, flaw):
    data = panel.astype({"id": float})
    for name, value in (flaw | {"g": "rare"}).items():
        data.loc[:1, name] = value
    options = {"weights": "w", "cov": Cluster("id")}
    fit, clean = lm("y ~ x + g", frame(data), **options), lm("y ~ x + g", data[2:], **options)
    for method in ("predict", "residuals"):
        expected = np.r_[np.nan, np.nan, getattr(clean, method)(data[2:])]
        assert_close(getattr(fit, method)(frame(data)), expected)
    assert_same_fit(fit.with_cov("HC1", frame(data)), lm("y ~ x + g", data[2:], weights="w", cov="HC1"))
    with pytest.raises(ValueError, match="has the level 'new'"):
        fit.predict(frame(data.assign(g="new")))


def test_levels_of_dropped_rows_are_remembered_over_chunks(in_chunks, panel):
    panel.loc[:19, ["y", "g"]] = np.nan, "rare"
    residuals = lm("y ~ g", in_chunks(panel)).residuals(panel)
    assert_close(residuals, panel.y - panel.y.groupby(panel.g).transform("mean"))


def test_one_new_row(panel):
    panel["date"] = pd.to_datetime(panel.t, unit="D")
    fit = lm("y ~ x + g + T + date + C(id % 2)", panel, weights="w")
    for row in (panel.iloc[7], panel.iloc[7].to_dict()):
        assert_close(fit.predict(row), fit.predict(panel)[7:8])
        assert_close(fit.interval(row, "prediction"), fit.interval(panel, "prediction")[7:8])
    assert np.isnan(fit.predict(panel.iloc[7].to_dict() | {"date": None})).all()


def test_new_rows_must_hold_times_where_the_fit_did(frame, in_chunks, panel):
    panel = panel.assign(date=pd.to_datetime(panel.t, unit="D"), span=pd.to_timedelta(panel.id, unit="h"))
    for data in (frame(panel), in_chunks(panel)):
        fit = lm("y ~ date + I(span) + x", data)
        for change, message in (
            ({"date": 2024}, "date held dates in the fit, but holds numbers"),
            ({"date": "2024-01-01"}, "date held dates in the fit, but holds text"),
            ({"span": 3.5}, "span held durations in the fit, but holds numbers"),
        ):
            with pytest.raises(TypeError, match=message):
                fit.predict(frame(panel.assign(**change)))
    with pytest.raises(TypeError, match="x held numbers in the fit, but holds dates"):
        lm("y ~ x", frame(panel)).predict(frame(panel.assign(x=panel.date)))


class CudfSeries:
    """A stand-in, whose index, like cuDF's, is equal to none of pandas."""

    iloc, index = None, object()

    def __init__(self, series):
        self._series = series

    def to_cupy(self):
        raise AssertionError("lm reads cuDF through the host")

    def to_pandas(self):
        return self._series


def test_cudf_series_as_weights_and_labels(panel):
    w, counts, ids, by = (CudfSeries(panel[name]) for name in ("w", "t", "id", "h"))
    fit = lm("y ~ x + g", panel, weights=w, cov=Cluster(ids), by=by)
    expected = lm("y ~ x + g", panel, weights="w", cov=Cluster("id"), by="h")
    assert_same_fit(fit, expected)
    assert_same_fit(fit.with_cov(Cluster(ids), panel, weights=w, by=by), expected)
    assert_same_fit(
        lm("y ~ x", panel, weights=Frequency(counts)), lm("y ~ x", panel.loc[panel.index.repeat(panel.t)])
    )
    with pytest.raises(ValueError, match="indexes of data and weights differ"):
        lm("y ~ x", panel, weights=CudfSeries(panel.w[::-1]))
