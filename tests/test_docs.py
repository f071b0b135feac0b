"""The examples in the docs and the docstrings run, and print what they show."""

import doctest
import inspect
import pathlib
import re
import runpy

import numpy as np
import pytest

import anyols

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if ">>>" in page.read_text("utf-8")
]
PUBLIC = {name: getattr(anyols, name) for name in anyols.__all__} | {
    "sklearn": anyols.sklearn.LinearRegression
}
DOCUMENTED = [name for name, member in PUBLIC.items() if ">>>" in inspect.getdoc(member)]


def check_examples(text, name, names):
    test = doctest.DocTestParser().get_doctest(re.sub(r"(?m)^```", "\n", text), names, name, name, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    check_examples(page.read_text("utf-8"), page.name, {})


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring(name):
    check_examples(inspect.getdoc(PUBLIC[name]), name, {"anyols": anyols, "np": np})


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = [
        *anyols.__all__,
        *(name for name in vars(anyols.Fit) if name[0] != "_"),
        *anyols.Status.__members__,
    ]
    assert [name for name in public if not re.search(rf"`(anyols\.)?{name}\b", reference)] == []


def test_quick_start(capsys):
    runpy.run_path(str(ROOT / "docs" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert "-3.48226e+06" in printed  # NIST's certified intercept for Longley
    assert re.search(r"is (1\.99|2\.00)\d\d with a standard error", printed)
