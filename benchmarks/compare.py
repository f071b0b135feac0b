"""New time over old for each case of two runs, slowest first: python -m benchmarks.compare OLD NEW."""

import argparse

from benchmarks import results, tables


def comparison(old, new):
    before = {results.key(case): case for case in old}
    pairs = [(before[results.key(case)], case) for case in new if results.key(case) in before]
    lines = [tables.heading(("New over old", "Old, ms", "New, ms", "Suite", "Backend", "Case"))]
    for was, now in sorted(pairs, key=lambda pair: pair[1]["ms"] / pair[0]["ms"], reverse=True):
        wrong = any(case["reference"]["right"] is False for case in (was, now))
        name = now["case"] + " (WRONG)" * wrong + " (other hardware)" * (was["hardware"] != now["hardware"])
        figures = f"{now['ms'] / was['ms']:.3g}", tables.figure(was["ms"]), tables.figure(now["ms"])
        lines.append(tables.line((*figures, now["suite"], now["backend"], name)))
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new")
    options = parser.parse_args()
    print(comparison(results.load(options.old), results.load(options.new)))


if __name__ == "__main__":
    main()
