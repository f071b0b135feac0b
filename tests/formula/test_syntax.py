"""What is typed means what it would in R, or the error shows what to write."""

import re

import formulaic
import numpy as np
import pandas as pd
import pytest
from by_hand import assert_slopes
from oracles import assert_close

from anyols import lm


def refused(remedy):
    return pytest.raises(ValueError, match=re.escape(remedy))


@pytest.mark.parametrize(
    ("typed", "meant", "column"),
    [
        ("I(t > 5 & T)", "I((t > 5) & T)", "t > 5 and T"),
        ("I(treat == 1 & post)", "I((treat == 1) & post)", "T and post"),
        ("I(T | t > 5)", "I(T | (t > 5))", "T or t > 5"),
        ("I(t > 2 & t < 7)", "I((t > 2) & (t < 7))", "2 < t < 7"),
        ("I((t > 5) & x < 0 | T)", "I((t > 5) & (x < 0) | T)", "t > 5 and x < 0 or T"),
        ("np.where(t > 5 & T, 1, 0)", "np.where((t > 5) & T, 1, 0)", "t > 5 and T"),
        ("I(2 < t < 7)", "I((2 < t) & (t < 7))", "2 < t < 7"),
        ("I(T and t > 5)", "I(T & (t > 5))", "T and t > 5"),
        ("I(not T or post)", "I(~T | post)", "not T or post"),
        ("I(!t > 5 && g != 'a&b')", "I(~(t > 5) & (g != 'a&b'))", "t <= 5"),
        ("I(~t > 5)", "I(~(t > 5))", "t <= 5"),
        ("I(g %in% c('a', 'b'))", "I(g.isin(c('a', 'b')))", "g != 'c'"),
        ("t > 5 & T", "I((t > 5) & T)", "t > 5 and T"),
        ("!treat", "I(~treat)", "not T"),
        ("treat & post", "I(treat & post)", "T and post"),
    ],
)
def test_logic_shows_what_to_write_and_that_is_right(panel, typed, meant, column):
    with refused(f"{meant}."):
        lm(f"y ~ {typed}", panel)
    assert_slopes(lm(f"y ~ {meant}", panel), panel.y, panel.eval(column))


@pytest.mark.parametrize("formula", ["I(t > 5 & T) ~ x", "y ~ x | I(t > 5 & T)", "t > 5 & T ~ x"])
def test_precedence_in_every_part(panel, formula):
    with refused("I((t > 5) & T)"):
        lm(formula, panel)


def test_logic_of_zeros_and_ones(frame, panel):
    panel["late"] = panel.post.astype("Int8").where(panel.index > 0)
    both, either = (panel.treat * panel.late).astype(float), np.maximum(panel.treat, panel.late.astype(float))
    assert_slopes(lm("y ~ I(treat & late) + I(~treat)", frame(panel)), panel.y, both, 1 - panel.treat)
    assert_slopes(lm("y ~ I(treat | late)", frame(panel)), panel.y, either)
    lagged = panel.post.shift().astype(float)
    assert_slopes(lm("y ~ I(~post.shift() & T)", frame(panel)), panel.y, (1 - lagged) * panel.treat)
    with refused("(x != 0)"):
        lm("y ~ I(t & post)", frame(panel))


def test_python_that_is_right_still_runs(panel):
    formula = "y ~ I((t.astype(int) & 4) > 0) + I(T ^ post) + x.map(lambda x: 0 < x < 1 and x > 0.1)"
    columns = (panel.t & 4) > 0, panel["T"] ^ panel.post, panel.x.between(0.1, 1)
    assert_slopes(lm(formula, panel), panel.y, *columns)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("x + x^2", "I(x**2)"),
        ("x**3", "I(x**3)"),
        ("log(w)^2", "I(log(w)**2)"),
        ("x:x", "I(x**2)"),
        ("g * x * x", "I(x**2)"),
        ("x * (x + z)", "I(x**2)"),
        ("g:x^2 | id", "I(x**2)"),
        ("(x*z)^2", "I((x*z)**2)"),
        ("(x - z)^2", "I((x - z)**2)"),
        ("(x - 1)^2", "I((x - 1)**2)"),
        ("z + x^0.5", "I(x**0.5)"),
        ("x/100", "I(x / 100)"),
        ("x - 5", "I(x - 5)"),
        ("I(2^t.astype(int))", "I(2 ** t.astype(int))"),
    ],
)
def test_a_power_or_a_number_never_vanishes(panel, typed, meant):
    with refused(meant):
        lm(f"y ~ {typed}", panel)


def test_chunks_refuse_the_same(in_chunks, panel):
    data = in_chunks(panel)
    for right, remedy in (("x + x^2", "I(x**2)"), ("I(T and t > 5)", "I(T & (t > 5))")):
        with refused(remedy):
            lm(f"y ~ {right}", data)
    fit = lm("y/10 ~ ifelse(treat & post, w, 0) + log(w, 2) + asinh(x)", data)
    columns = panel.treat * panel.post * panel.w, np.log2(panel.w), np.arcsinh(panel.x)
    assert_slopes(fit, panel.y / 10, *columns)


@pytest.mark.parametrize(
    "right",
    [
        "(x + z + w)**2",
        "(x + z)^3 + g^2",
        "(x + z) * (x + z + w)",
        "treat * (treat + x)",
        "(x + g + z:w)**2 - x:g",
        "g/x + h",
        "(g + h)/x",
        "0 + g:h:x + x",
        "g:h:C(post) + h",
        "-1 + h:g + C(T):g",
        "x - 1 + 1",
    ],
)
def test_terms_are_those_of_formulaic(panel, right):
    matrix = formulaic.model_matrix(right, panel)
    fit = lm(f"y ~ {right}", panel)
    assert fit.names == tuple(matrix.columns)
    assert_close(fit.coef, np.linalg.lstsq(matrix.to_numpy(float), panel.y)[0], 1e-8)


def test_a_dot_may_be_crossed_with_its_own_column(panel):
    assert lm("y ~ x * .", panel[["y", "x", "z"]]).names == ("Intercept", "x", "z", "x:z")


def test_the_intercept_is_removed_inside_parentheses_as_in_r(panel):
    assert lm("y ~ (x + z - 1)", panel).names == ("x", "z")


def test_blow_ups(rng):
    names = [f"x{i}" for i in range(200)]
    data = pd.DataFrame(rng.normal(size=(150, 201)), columns=["y", *names])
    factors = ":".join(f"I({name} > 0)" for name in names[:18])
    for right in ("*".join(names[:18]), ".**3", factors, "C(x0):C(x1):C(x2)"):
        with refused("the limit is 20,000"):
            lm(f"y ~ {right}", data)
    for right in ("poly(x0, 30000)", "poly(x0, 30000, raw=True)", "bs(x0, df=30000)", "poly(x0, 150)"):
        with refused("Lower it"):
            lm(f"y ~ {right}", data)
    assert len(lm(f"y ~ ({'+'.join(names[:6])})**30000", data).names) == 2**6


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("as.factor(h)", lambda d: [d.h == "v"]),
        ("factor(g, c('c', 'b', 'a'))", lambda d: [d.g == "b", d.g == "a"]),
        ("relevel(factor(g), ref='b')", lambda d: [d.g == "a", d.g == "c"]),
        ("relevel(g, 3)", lambda d: [d.g == "a", d.g == "b"]),
        ("relevel(as.factor(treat), ref='1')", lambda d: [d.treat == 0]),
        ("ifelse(x > 0, z, 1)", lambda d: [np.where(d.x > 0, d.z, 1)]),
        (
            "ifelse(x > 0, 'p', ifelse(T, 'q', NA))",
            lambda d: [np.where(d.x > 0, 0, np.where(d["T"], 1, np.nan))],
        ),
        ("I(T == TRUE) + (t > 5)", lambda d: [d["T"], d.post]),
        ("asinh(x) + log1p(w) + pmax(z, 0)", lambda d: [np.arcsinh(d.x), np.log1p(d.w), d.z.clip(0)]),
        ("log(w, 2) + log(t, base=10) + exp10(x)", lambda d: [np.log2(d.w), np.log10(d.t), 10**d.x]),
        ("I(x^2) + I(w^-1) + sin(2 * pi * w)", lambda d: [d.x**2, 1 / d.w, np.sin(2 * np.pi * d.w)]),
        ("I(x / sd(x, na.rm=TRUE)) + as.numeric(post)", lambda d: [d.x / d.x.std(), d.post]),
    ],
)
def test_habits_that_work(frame, panel, term, columns):
    fit = lm(f"y ~ {term}", frame(panel))
    assert_slopes(fit, panel.y, *columns(panel))
    assert_close(fit.predict(frame(panel[:1])), fit.predict(panel)[:1])


def test_ifelse_and_nulls(frame, panel):
    panel.loc[:9, "x"] = np.nan
    assert_slopes(lm("y ~ ifelse(is.na(x), 0, x)", frame(panel)), panel.y, panel.x.fillna(0))
    assert_slopes(lm("y ~ ifelse(x > 0, 1, 0)", frame(panel)), panel.y, np.sign(panel.x).clip(0))


def test_arithmetic_before_the_tilde(panel):
    for left, y in (
        ("y/100", panel.y / 100),
        ("y - z", panel.y - panel.z),
        ("(y + z)^2", (panel.y + panel.z) ** 2),
    ):
        assert_slopes(lm(f"{left} ~ x", panel), y, panel.x)
    assert_close(lm("cbind(y, z) ~ x", panel).coef, [np.polyfit(panel.x, panel[n], 1)[::-1] for n in "yz"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("x + offset(log(w))", "I(y - log(w))"),
        ("i.g", "C(g)"),
        ("c.x#c.x", "I(x**2)"),
        ("c.x##c.x", "x + I(x**2)"),
        ("i.g##c.x", "C(g) * x"),
        ("ib5.t#c.treat", "C(t, Treatment(5)):treat"),
        ("L2.x", "lag(x, 2)"),
        ("log(L.w)", "w.groupby(unit).shift(1)"),
        ("D.x", "x.diff()"),
        ("lead(x)", "lag(x, -1)"),
        ("i(t, treat, ref=5)", "C(t, Treatment(baseline)):x"),
        ("np.log(w, 2)", "log(x, base)"),
        ("C(g, ref='b')", "Treatment(level)"),
        ("relevel(factor(id), ref=5)", "ref='5' or ref='4'"),
        ("C(t, Treatment(50))", "baseline 50"),
        ("poly(x, 2, raw=F)", "write False"),
        ("x + (1 | id)", "y ~ x | g"),
        ("x | id^t", "a:b"),
    ],
)
def test_habits_that_show_what_to_write(panel, typed, meant):
    with refused(meant):
        lm(f"y ~ {typed}", panel)


def test_columns_named_like_functions_keywords_or_attributes(frame, panel):
    names = {"x": "C", "z": "I", "w": "pop.dens", "t": "scale", "id": "yield", "treat": "L.y"}
    data = frame(panel.rename(columns=names))
    fit = lm(
        "y ~ I(C + I) + scale(scale) + log(pop.dens) + C(h) + sqrt(yield) + pop.dens.round() + L.y", data
    )
    columns = [panel.x + panel.z, panel.t / panel.t.std(), np.log(panel.w), panel.h == "v", np.sqrt(panel.id)]
    assert_slopes(fit, panel.y, *columns, panel.w.round(), panel.treat)
    with refused("'pop.dnes', which is not a column of data. Did you mean 'pop.dens'"):
        lm("y ~ log(pop.dnes)", data)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("max(x, 0)", "pmax(x, 0)"),
        ("min(x, z, 1)", "pmin(pmin(x, z), 1)"),
        ("I(max(x, 0) / max(z))", "I(pmax(x, 0) / max(z))"),
    ],
)
def test_the_greater_of_two_columns_is_pmax(panel, typed, meant):
    with refused(f"Write {meant}."):
        lm(f"y ~ {typed}", panel)
    assert lm(f"y ~ {meant}", panel).rank == 2
