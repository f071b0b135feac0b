"""Time anyols beside its peers on every backend present: python -m benchmarks [suite ...]."""

import argparse

from benchmarks import effects, frames, harness, inference, many, scale, shapes, solver

SUITES = {
    "solver": solver,
    "inference": inference,
    "many": many,
    "scale": scale,
    "frames": frames,
    "effects": effects,
    "shapes": shapes,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--backend", action="append", choices=harness.BACKENDS, help="all present by default")
    parser.add_argument("--only", default="", help="run the cases whose name matches this pattern")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the number of rows")
    parser.add_argument("--quick", action="store_true", help="leave out the slow peers")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")

    for backend in harness.present(options.backend or harness.BACKENDS):
        for name in options.suites or SUITES:
            harness.run(
                name, SUITES[name].cases(backend, options.scale), backend, options.only, options.quick
            )


if __name__ == "__main__":
    main()
