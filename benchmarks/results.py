"""Files of results: a list of cases, each with the circumstances of its own run."""

import json
import pathlib

FOLDER = pathlib.Path(__file__).parent / "results"


def key(case):
    return case["suite"], case["backend"], case["case"]


def load(path):
    return json.loads(pathlib.Path(path).read_text("utf-8"))


def merge(path, cases):
    """A case that the file has is replaced whole, so that a ratio never spans two runs."""
    merged = {key(case): case for case in (load(path) if path.exists() else []) + cases}
    lines = (json.dumps(case, ensure_ascii=False, allow_nan=False) for case in merged.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")  # a line a case keeps diffs readable
