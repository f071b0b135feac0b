"""The benchmarks refuse a wrong answer, and the page shows what the results hold."""

import importlib
import pathlib
import types

import numpy as np
import pytest

import anyols

ROOT = pathlib.Path(__file__).parents[1]
SMALL = ["solver", "--only", "^small"]
WINDOWS = ["many", "--only", "window 250, classical"]


@pytest.fixture
def module(monkeypatch):
    """A function that imports a module of the benchmarks, which are not installed."""
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def run(module, monkeypatch, tmp_path):
    """A function that runs the benchmarks with no waiting, and gives the results so far."""
    monkeypatch.setattr(module("timing"), "median_time", lambda *_, **__: 1.0)
    monkeypatch.setattr(module("solver"), "floor", lambda *_: 1.0)
    monkeypatch.setattr(module("solver"), "installed", lambda _: False)
    output = tmp_path / "results.json"

    def run(*arguments):
        module("__main__").main(
            [*arguments, "--backend=numpy", "--quick", "--scale=0.005", f"--output={output}"]
        )
        return module("results").load(output)

    return run


def spoil(monkeypatch, function, field, place, factor):
    right = getattr(anyols, function)

    def wrong(*arguments, **options):
        fit = right(*arguments, **options)
        answer = {"coef": np.array(fit.coef), "stderr": np.array(fit.stderr)}
        answer[field][place] *= factor
        return types.SimpleNamespace(**answer)

    monkeypatch.setattr(anyols, function, wrong)


def test_right_answers_pass_and_are_merged(run):
    run(*SMALL, "--commit=old")
    run(*WINDOWS, "--commit=old")
    cases = run(*SMALL, "--commit=new")
    assert [(case["commit"], case["reference"]["right"]) for case in cases] == [("new", True), ("old", True)]
    assert cases[0]["peers"]["textbook"]["differs"] is False
    assert str(ROOT) not in str(cases)


@pytest.mark.parametrize("factor", [1.001, np.nan])
@pytest.mark.parametrize("field", ["coef", "stderr"])
def test_a_wrong_intercept_fails_the_run(run, monkeypatch, field, factor):
    spoil(monkeypatch, "ols", field, 0, factor)
    with pytest.raises(SystemExit, match="small 1,000 × 10: wrong"):
        run(*SMALL)


def test_nan_outside_the_sample_fails_the_run(run, monkeypatch):
    spoil(monkeypatch, "rolling_ols", "stderr", -2, np.nan)
    with pytest.raises(SystemExit, match="window 250, classical: wrong"):
        run(*WINDOWS)


def test_a_wrong_peer_is_only_marked(run, module, monkeypatch):
    monkeypatch.setattr(module("textbook"), "single", lambda xp, X, y: (np.full(10, np.nan), None))
    assert run(*SMALL)[0]["peers"]["textbook"]["differs"] is True


def test_alone_has_no_peers_or_reference(run):
    (case,) = run(*SMALL, "--alone")
    assert (case["peers"], case["reference"]["right"]) == ({}, None)


def test_compare_lists_shared_cases_slowest_first(module):
    a, b, c = module("report").published()["gpu"][:3]
    lines = module("compare").comparison([a, b], [a, b | {"ms": 2 * b["ms"]}, c]).splitlines()[2:]
    assert [line.split()[1] for line in lines] == ["2", "1"]


def test_a_mixed_table_says_where_each_row_is_from(module):
    old = module("report").published()["gpu"][0]
    new = old | {"commit": "abc1234", "textbook": "lean", "transcribed": False}
    lines = module("tables").table([old, new]).splitlines()
    assert ["earlier textbook" in line for line in lines[2:4]] == [True, False]
    assert lines[3].endswith("| b |")
    assert lines[-1].startswith("- Run b:")
    assert "at abc1234" in lines[-1]


def test_the_page_shows_the_committed_results(module):
    report, page = module("report"), (ROOT / "docs" / "speed.md").read_text("utf-8")
    files = report.published()
    assert report.rewritten(page, files) == page, "Run python -m benchmarks.report."
    for case in files["cpu"] + files["gpu"]:
        assert f"| {case['case']} |" in page
