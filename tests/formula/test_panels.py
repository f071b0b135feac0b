"""Lags, baselines and effects, where the rows are units in time."""

import re

import numpy as np
import pandas as pd
import pytest
from by_hand import assert_slopes, slopes
from oracles import assert_close, reference

from anyols import Cluster, DriscollKraay, InferenceWarning, NeweyWest, RankWarning, lm


def previous(values):
    return values.shift()


def previous_within(values, units):
    return values.groupby(units).shift()


@pytest.mark.parametrize(
    ("typed", "meant", "within_unit"),
    [
        ("lag(y)", "y.groupby(id).shift(1)", lambda y: y.shift()),
        ("lag(exp(y), 2)", "exp(y).groupby(id).shift(2)", lambda y: np.exp(y).shift(2)),
        ("y.diff()", "y.groupby(id).diff()", lambda y: y.diff()),
        ("y.pct_change()", "y.groupby(id).pct_change()", lambda y: y / y.shift() - 1),
        ("np.cumsum(y)", "y.groupby(id).cumsum()", np.cumsum),
        (
            "y.rolling(2).mean()",
            "y.groupby(id).transform(lambda s: s.rolling(2).mean())",
            lambda y: (y + y.shift()) / 2,
        ),
        (
            "y.groupby(id).shift(1).diff()",
            "y.groupby(id).shift(1).groupby(id).diff()",
            lambda y: y.shift().diff(),
        ),
    ],
)
def test_a_term_that_crosses_units_shows_the_grouped_one(frame, panel, typed, meant, within_unit):
    with pytest.raises(ValueError, match=re.escape(f"write {meant}.")):
        lm(f"y ~ {typed} | t + id", frame(panel))
    column = pd.concat([within_unit(y) for _, y in panel.y.groupby(panel.id)])
    assert_slopes(lm(f"x ~ {meant} | id", frame(panel)), panel.x, column, effects=[panel.id])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ lag(y)", {"cov": Cluster("id")}),
        ("y ~ lag(y)", {"cov": Cluster(np.arange(96) // 8)}),
        ("y ~ lag(y)", {"by": "id"}),
        ("y ~ lag(y)", {"cov": NeweyWest(1, "t", "id")}),
        ("y ~ lag(y)", {"cov": DriscollKraay("t")}),
        ("y ~ lag(y) + C(id)", {}),
        ("y.diff() ~ x | id", {}),
        ("y ~ x | id + lag(g)", {}),
        ("y ~ previous(y) | id + t", {}),
        ("y ~ np.roll(y, 1) | id", {}),
    ],
)
def test_whatever_shows_a_panel_refuses_a_lag(panel, formula, options):
    with pytest.raises(ValueError, match="from one unit into the next"):
        lm(formula, panel, **options)


def test_clusters_that_come_later_refuse_a_lag(panel):
    with pytest.raises(ValueError, match="from one unit into the next"):
        lm("y ~ lag(y)", panel).with_cov(Cluster("id"), panel)


def test_what_does_not_cross_units_runs(panel):
    lagged = panel.y.shift().where(panel.t > 1)
    fit = lm("y ~ previous_within(y, id) + x.rank() + I(z - z.groupby(t).transform('mean')) | id", panel)
    centred = panel.z - panel.z.groupby(panel.t).transform("mean")
    assert_slopes(fit, panel.y, lagged, panel.x.rank(), centred, effects=[panel.id])


def test_a_single_series_has_its_lags(panel):
    series = pd.DataFrame({"y": panel.y, "year": panel.id, "season": panel.t % 2, "stamp": panel.index})
    fit = lm("y ~ lag(y) + C(season)", series, cov=NeweyWest(2, "stamp"))
    assert_slopes(fit, series.y, series.y.shift(), series.season)


def test_the_dynamic_panel_of_arellano_and_bond(frame):
    table = reference("r/EmplUK.csv")
    lagged = table.emp.shift().where(table.firm == table.firm.shift())
    fit = lm("log(emp) ~ log(emp).groupby(firm).shift(1) + log(wage) | firm + year", frame(table))
    columns, effects = (np.log(lagged), np.log(table.wage)), [table.firm, table.year]
    assert_slopes(fit, np.log(table.emp), *columns, effects=effects)
    assert round(fit.coef[0], 3) == 0.746


def events(panel, baseline, dose):
    return [(panel.t == t) * dose for t in range(1, 9) if t != baseline]


@pytest.mark.parametrize(
    "term",
    [
        "C(t, Treatment(5)):treat",
        "treat:C(t, Treatment(5))",
        "C(t, Treatment(5)):T",
        "T:C(t, contr.treatment(base=5))",
        "relevel(factor(t), ref='5'):treat",
        "period:treat",
    ],
)
def test_the_named_baseline_is_the_one_left_out(panel, term):
    panel["period"] = pd.Categorical(panel.t, [5, 1, 2, 3, 4, 6, 7, 8], ordered=True)
    fit = lm(f"y ~ {term} | id + t", panel)
    assert_slopes(fit, panel.y, *events(panel, 5, panel.treat), effects=[panel.id, panel.t])


def test_other_contrasts_and_a_dose(frame, panel):
    panel["dose"] = panel.id / 7
    panel.loc[0, ["y", "dose"]] = np.nan, 9  # a row that is not in use does not count
    columns = [((panel.t == t) * 1 - (panel.t == 8)) * panel.dose for t in range(1, 8)]
    fit = lm("y ~ C(t, contr.sum):dose | id + t", frame(panel))
    assert_slopes(fit, panel.y, *columns, effects=[panel.id, panel.t])


def test_a_margin_that_the_effects_do_not_span_is_kept(panel):
    fit = lm("y ~ C(t, Treatment(5)):treat | t", panel)
    assert_slopes(fit, panel.y, *events(panel, None, panel.treat), effects=[panel.t])
    panel.loc[3, "treat"] = 0
    fit = lm("y ~ C(t, Treatment(5)):treat | id + t", panel)
    assert_slopes(fit, panel.y, *events(panel, None, panel.treat), effects=[panel.id, panel.t])
    fit = lm("y ~ T:post | id", panel)
    assert_slopes(fit, panel.y, ~panel["T"] & panel.post, panel["T"] & panel.post, effects=[panel.id])


@pytest.mark.parametrize("term", ["T:post", "post:T", "treat:post", "C(treat):C(post)", "T:(t > 5)"])
def test_a_product_of_booleans(frame, panel, term):
    fit = lm(f"y ~ {term} | id + t", frame(panel))
    assert_slopes(fit, panel.y, panel["T"] & panel.post, effects=[panel.id, panel.t])


def test_dummies_span_a_margin_as_effects_do(in_chunks, panel):
    formula, effects = "y ~ C(id) + C(t) + C(t, Treatment(5)):treat", [panel.id, panel.t]
    for data in (panel, in_chunks(panel)):
        expected = slopes(panel.y, *events(panel, 5, panel.treat), effects=effects)
        assert_close(lm(formula, data).coef[-7:], expected, 1e-8)
    # Constant within the units of each chunk, but not of all the data.
    twice = pd.concat([panel[:80], panel[:40].assign(treat=0.5)], ignore_index=True)
    expected = slopes(twice.y, *events(twice, None, twice.treat), effects=[twice.id, twice.t])
    assert_close(lm(formula, in_chunks(twice)).coef[-8:], expected, 1e-8)


def test_a_margin_that_only_two_effects_together_span(panel):
    panel["age"] = panel.t + panel.id
    with pytest.warns(RankWarning) as caught:
        lm("y ~ C(g, Treatment('b')):age | id + t", panel)
    assert "add age to the formula" in str(caught[-1].message)
    with pytest.warns(RankWarning, match=r"\bage\b"):
        fit = lm("y ~ age + C(g, Treatment('b')):age | id + t", panel)
    columns = [(panel.g == level) * panel.age for level in "ac"]
    assert_close(fit.coef[1:], slopes(panel.y, *columns, effects=[panel.id, panel.t]), 1e-8)


@pytest.mark.parametrize("effect", ["z", "id + z", "id:z", "log(w)"])
def test_an_instrument_after_the_bar(frame, panel, effect):
    with pytest.raises(ValueError, match=r"follows the bar.* fractions .* write C\("):
        lm(f"y ~ x | {effect}", frame(panel))


def test_labels_after_the_bar_that_are_not_integers(frame, panel):
    panel = panel.assign(half=panel.t / 2, whole=panel.t * 1.0, hour=pd.to_datetime(panel.t, unit="h"))
    for effect in ("C(half)", "whole", "hour", "hour.dt.floor('h')"):
        assert_slopes(lm(f"y ~ x | {effect}", frame(panel)), panel.y, panel.x, effects=[panel.t])


@pytest.mark.parametrize("term", ["x.rank()", "lag(x, -1)", "x.groupby(id).transform('mean')", "relative(t)"])
def test_new_rows_warn_of_terms_that_depend_on_the_others(frame, panel, term):
    def relative(values):
        return values / values.max()

    fit = lm(f"y ~ {term}", frame(panel))
    assert_close(fit.predict(panel), panel.y - fit.residuals(frame(panel)))
    with pytest.warns(InferenceWarning, match="depends on the other rows"):
        fit.predict(frame(panel.assign(x=panel.x + 1, t=panel.t + 1)))


def test_an_outcome_that_depends_on_other_rows_does_not_concern_predict(panel):
    fit = lm("y.diff() ~ I(x / x.iloc[0]) + I(scale(z) * scale(z))", panel)
    assert_close(fit.predict(panel[5:7].drop(columns="y")), fit.predict(panel)[5:7])


def test_a_grouped_lag_shows_a_panel(rng):
    data = {"firm": np.arange(60) // 6, "x": rng.normal(size=60), "y": rng.normal(size=60)}
    with pytest.raises(ValueError, match=r"write y.groupby\(firm\).shift\(1\)"):
        lm("y ~ lag(y) + x.groupby(firm).shift(1)", data)
