"""The period of a Newey-West time: each fit has its own, and no stray stamp sets it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from libraries import host
from oracles import assert_close

import anyols
from anyols import Codes, DriscollKraay, NeweyWest, Status


def series(rng, n, outcomes=()):
    return rng.normal(size=n).cumsum(), rng.normal(size=(n, *outcomes)).cumsum(axis=0)


def by_definition(x, y, period, lags=3):
    design = np.column_stack([np.ones(len(x)), x])
    influence = np.linalg.pinv(design) * (y - design @ np.linalg.lstsq(design, y)[0])
    kernel = np.maximum(0, 1 - np.abs(period[:, None] - period) / (lags + 1))
    return np.sqrt(np.diag(influence @ kernel @ influence.T))


def staggered(rng):
    """Times with gaps, and outcomes that miss a row, live on either half, or are seen every other period."""
    time = np.sort(rng.permutation(90)[:60])
    x, Y = series(rng, 60, (4,))
    Y[7, 0] = Y[30:, 1] = Y[:30, 2] = Y[time % 2 == 1, 3] = np.nan
    expected = [
        by_definition(x[rows], y[rows], time[rows] // step)
        for y, rows, step in zip(Y.T, ~np.isnan(Y.T), (1, 1, 1, 2), strict=True)
    ]
    return x, Y, time, expected


def test_outcomes_that_miss_different_rows(lib, rng):
    x, Y, time, expected = staggered(rng)
    assert_close(anyols.ols(lib(x), Y, cov=NeweyWest(3, 5 * time), missing="drop").stderr, expected)


def test_every_way_of_fitting_many(rng):
    x, Y, time, expected = staggered(rng)
    cov, stack, absent = NeweyWest(3, 5 * time), np.broadcast_to(x[:, None], (4, 60, 1)), np.isnan(Y.T)
    assert_close(anyols.ols(x, Y, missing="drop").with_cov(cov, x, Y).stderr, expected)
    assert_close(anyols.ols(stack, Y.T, cov=cov, missing="drop").stderr, expected)
    assert_close(anyols.ols(stack, np.nan_to_num(Y.T), weights=~absent, cov=cov).stderr, expected)
    rows = np.nonzero(~absent)
    grouped = anyols.ols(x[rows[1]], Y.T[rows], by=rows[0], cov=NeweyWest(3, time[rows[1]]))
    assert_close(grouped.stderr, expected)

    slopes = np.array(expected)[:, 1]
    assert_close(anyols.ols(x, Y, absorb=np.zeros(60), cov=cov, missing="drop").stderr[:, 0], slopes)
    assert_close(anyols.ols_each(x, Y, cov=cov, missing="drop").stderr[0], slopes)
    scan = anyols.ols_each(Y, x, cov=cov, missing="drop")
    assert_close(scan.stderr, [anyols.ols(g, x, cov=cov, missing="drop").stderr[1] for g in Y.T])


@pytest.mark.parametrize("make", [lambda time: NeweyWest(None, time), DriscollKraay])
@pytest.mark.parametrize(
    "calendar",
    [
        lambda t: t,
        lambda t: [f"{i:03}" for i in t],
        lambda t: pd.date_range("2020-03-01", periods=400, tz="Europe/Paris")[t],
    ],
)
def test_each_outcome_has_its_own_calendar(rng, make, calendar):
    """Daily, weekly and, as dates, monthly."""
    day = np.arange(400)
    x, Y = series(rng, 400, (3,))
    Y[:9, 0] = Y[day % 7 > 0, 1] = Y[pd.date_range("2020-03-01", periods=400).day > 1, 2] = np.nan
    Y = Y if isinstance(calendar(day), pd.Index) else Y[:, :2]
    fit = anyols.ols(x, Y, cov=make(calendar(day)), missing="drop")
    for j, rows in enumerate(~np.isnan(Y.T)):
        assert_close(fit.stderr[j], anyols.ols(x[rows], Y[rows, j], cov=make(calendar(day[rows]))).stderr)


def test_rows_that_are_known_only_when_a_compiled_fit_runs(rng):
    jax = pytest.importorskip("jax")
    x, Y, time, expected = staggered(rng)
    stamps = np.datetime64("2020-01-01T00", "ns") + (24 * time).astype("m8[h]")
    stamps[7] += np.timedelta64(6, "h")  # a stray, in a row that only some outcomes use
    with jax.enable_x64(True):
        fit = jax.jit(lambda x, Y: anyols.ols(x, Y, cov=NeweyWest(3, stamps), missing="drop"))(x, Y)
        stderr, status = host(fit.stderr), host(fit.status)
    stray = ~np.isnan(Y[7])
    assert_close(stderr, np.where(stray[:, None], np.nan, expected))
    assert (status & Status.BAD_LABELS != 0).tolist() == stray.tolist()


def moved(stamps, rows, by):
    stamps = pd.Series(stamps)
    stamps[rows] += by
    return stamps


HOURS = pd.Timedelta(hours=6)
STRAYS = {
    "2020-01-11 ?T?06": moved(pd.date_range("2020", periods=500), [10], HOURS),
    r"2020-01-01 ?T?06.* \(and 2 more\)": moved(pd.bdate_range("2020", periods=40), [0, 9, 39], HOURS),
    "2020-04-10 06": moved(pd.date_range("2020", periods=365, tz="America/New_York"), [100], HOURS),
    "2020-01-01.*00:20:00.000001": moved(
        pd.date_range("2020", periods=9, freq="5min"), [4], pd.Timedelta("1us")
    ),
    "2020-01-28": moved(pd.date_range("2020", periods=30, freq="W"), [3], 8 * HOURS),
    "2020-04-15": moved(pd.date_range("2020", periods=24, freq="MS"), [3], 56 * HOURS),
    "2020-05-04": moved(pd.date_range("2020", periods=12, freq="ME"), [3], 16 * HOURS),
    "2020-09-30": moved(pd.date_range("2020", periods=24, freq="QS"), [3], -4 * HOURS),
    "has 6006": pd.Series(24 * np.arange(500) + 6 * (np.arange(500) >= 250)),
    "2020-03-08 ?T?20": pd.date_range("2020-01-01 16:00", periods=365, tz="America/New_York").tz_convert(
        None
    ),
    "2020-01-03 ?T?12": moved(pd.date_range("2020", periods=8), [2], 2 * HOURS),
    "has 1931": moved(1900 + 5 * np.arange(20), [6], 1),
    "has 421": moved(60.0 * np.cumsum(np.arange(40) % 3 + 2), [1], 121),
}


@pytest.mark.parametrize("message", STRAYS)
def test_a_stamp_off_the_grid_is_named(rng, message):
    time = STRAYS[message].to_numpy()
    with pytest.raises(ValueError, match=message + ".* off the grid"):
        anyols.ols(*series(rng, len(time)), cov=NeweyWest(5, time))


def test_a_stray_in_a_panel_or_in_one_group(lib, rng):
    unit, wave = np.divmod(np.arange(200), 5)
    (x, y), year = series(rng, 200), 2000 + 2 * wave + (np.arange(200) == 17)
    with pytest.raises(ValueError, match="time has 2005 off the grid"):
        anyols.ols(lib(x), y, cov=NeweyWest(1, lib(year), unit))
    hour = 24 * (np.arange(200) % 100) + 7 * (unit >= 20) + (np.arange(200) == 1)
    with pytest.raises(ValueError, match="time has 25 off the grid"):
        anyols.ols(x, y, by=unit >= 20, cov=NeweyWest(1, hour))


def bars(minutes):
    offsets = (24 * 60 * np.array([0, 1, 2, 3, 4, 7, 8])[:, None] + minutes).ravel()
    return np.datetime64("2020-01-06T09:30") + offsets.astype("m8[m]"), offsets


def legitimate():
    """Times, and their periods."""
    business = pd.bdate_range("2020", periods=60)
    yield business, (business - business[0]).days
    yield [1990, 1995, 2005], [0, 1, 3]
    yield [1990, 2000, 2010, 2020, 2025], [0, 2, 4, 6, 7]
    waves = np.r_[2000:2020:2, 2019]
    yield waves, waves
    stamps, minutes = bars(np.arange(0, 390, 5))
    yield stamps, minutes // 5
    stamps, minutes = bars(np.r_[0:390:60, 390])
    yield stamps, minutes // 30
    for step in ("h", "4h", "D"):
        yield pl.Series(pd.date_range("2020-10-20", periods=150, freq=step, tz="Europe/Paris")), range(150)
    yield pd.date_range("2020-03-10", periods=80, freq="6h").tz_localize("Europe/Paris"), range(80)
    yield moved(pd.date_range("2020", periods=24, freq="MS"), [3], 8 * HOURS), range(24)
    yield Codes([0, 4, 8, 9, *range(12, 200, 4)], 10**10), [0, 4, 8, 9, *range(12, 200, 4)]


@pytest.mark.parametrize(("time", "period"), list(legitimate()))
def test_uneven_series_are_not_refused(rng, time, period):
    x, y = series(rng, len(period))
    assert_close(anyols.ols(x, y, cov=NeweyWest(3, time)).stderr, by_definition(x, y, np.array(period)))


def test_many_sparse_groups_are_not_refused_by_chance(rng):
    time = np.argsort(rng.random((3000, 60)))[:, :20]
    (x, y), group = series(rng, time.size), np.arange(time.size) // 20
    fit = anyols.ols(x, y, by=group, cov=NeweyWest(3, time.ravel()))
    assert_close(fit.stderr[0], by_definition(x[:20], y[:20], time[0]), 1e-8)


def test_units_on_offset_grids(rng):
    (unit, day), (x, y) = np.divmod(np.arange(200), 50), series(rng, 200)
    with pytest.raises(ValueError, match="units are offset"):
        anyols.ols(x, y, cov=NeweyWest(5, 24 * day + 6 * (unit % 2), unit))
    closes = np.datetime64("2020-01-01T04") + 24 * day + 12 * (unit % 2)
    with pytest.raises(ValueError, match="units are offset"):
        anyols.ols(x, y, cov=NeweyWest(5, closes, unit))
    in_turn = 4 * day + unit  # every period is some unit's
    expected = anyols.ols(x, y, cov=NeweyWest(5, Codes(in_turn, 200), unit))
    assert_close(anyols.ols(x, y, cov=NeweyWest(5, in_turn, unit)).cov, expected.cov)


@pytest.mark.parametrize(
    ("pattern", "frequency", "digits"),
    [
        ("yyyymm", "M", "%Y%m"),
        ("yyyyq", "Q", "%Y%q"),
        ("yyyymmdd", "D", "%Y%m%d"),
        ("yyyymmdd", "M", "%Y%m%d"),
    ],
)
def test_dates_written_as_numbers(rng, pattern, frequency, digits):
    time = pd.period_range("1980", periods=60, freq=frequency).strftime(digits).astype(int)
    with pytest.raises(ValueError, match=f"written as {pattern},"):
        anyols.ols(*series(rng, 60), cov=NeweyWest(5, time))
