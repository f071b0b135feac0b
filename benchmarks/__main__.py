"""Time anyols beside its peers on every backend present: python -m benchmarks [suite ...]."""

import argparse
import pathlib
import re
import sys
import traceback
import warnings

from benchmarks import (
    backends,
    compiling,
    effects,
    frames,
    inference,
    many,
    provenance,
    results,
    scale,
    shapes,
    solver,
    tables,
)
from benchmarks.harness import measure

SUITES = {
    "solver": solver,
    "inference": inference,
    "many": many,
    "scale": scale,
    "frames": frames,
    "effects": effects,
    "shapes": shapes,
    "compiling": compiling,
}


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; all by default")
    add("--backend", action="append", choices=backends.BACKENDS, help="all present by default")
    add("--only", default="", help="run the cases whose name matches this pattern")
    add("--scale", type=float, default=1.0, help="multiply the number of rows")
    add("--quick", action="store_true", help="fewer calls, and no slow peers, near twins or largest panels")
    add("--alone", action="store_true", help="time anyols with no peers or references; needs --output")
    add(
        "--output",
        type=pathlib.Path,
        help="the JSON file to merge into; by default one in benchmarks/results",
    )
    add("--commit", help="the commit to record; by default, that of the anyols imported")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    if options.alone and not options.output:
        parser.error("--alone needs --output, or unchecked figures would replace the published ones")
    return options


def run(suite, backend, options, circumstances):
    """Measure and save each case of a suite, and yield a line for each that fails."""
    output = options.output or results.FOLDER / ("gpu.json" if backend.gpu else "cpu.json")
    print(f"\n{suite} on {backend.name}, {backend.hardware}. Ratios are the peer's time over ours.\n")
    print(tables.heading(tables.COLUMNS))
    for name, build in SUITES[suite].cases(backend, options.scale, options.quick):
        if not re.search(options.only, name):
            continue
        try:
            figures = measure(backend, build(), options.quick, options.alone)
        except Exception as failure:  # the other cases are still worth having
            traceback.print_exc()
            yield f"{suite}, {backend.name}, {name}: raised {type(failure).__name__}"
            continue
        case = {"suite": suite, "backend": backend.name, "case": name} | figures | circumstances
        results.merge(output, [case])
        print(tables.line(tables.cells(case).values()), flush=True)
        if (check := case["reference"])["right"] is False:
            gap = "in its shape or its NaNs" if check["error"] is None else f"by {check['error']:.0e}"
            yield f"{suite}, {backend.name}, {name}: wrong {gap}"


def main(arguments=None):
    options, failures = parse(arguments), []
    with warnings.catch_warnings(action="ignore"):  # of aliased columns, from us and from the peers
        for backend in backends.present(options.backend or backends.BACKENDS):
            circumstances = provenance.describe(backend, options)
            for suite in options.suites or SUITES:
                failures += run(suite, backend, options, circumstances)
    if failures:
        sys.exit("\nThese cases failed:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
