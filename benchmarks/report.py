"""Redraw the tables of docs/speed.md and the README's chart from the results: python -m benchmarks.report."""

import pathlib
import re

from benchmarks import results, tables

DOCS = pathlib.Path(__file__).parents[1] / "docs"
MARKED = re.compile(r"(<!-- table: (\w+) (\w+) ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
"""A marker names the file, the backend and the suites."""


def published():
    return {device: results.load(results.FOLDER / f"{device}.json") for device in ("cpu", "gpu")}


def rewritten(page, files):
    def draw(match):
        opening, device, backend, suites, closing = match.groups()
        cases = [case for case in files[device] if case["backend"] == backend]
        chosen = [case for suite in suites.split() for case in cases if case["suite"] == suite]
        return f"{opening}\n{tables.table(chosen)}\n\n{closing}"

    return MARKED.sub(draw, page)


def main():
    from benchmarks import chart  # the tables need no Matplotlib

    page, files = DOCS / "speed.md", published()
    page.write_text(rewritten(page.read_text("utf-8"), files), "utf-8")
    chart.draw(files, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
