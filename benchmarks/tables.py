"""Results as Markdown."""

import string

COLUMNS = ("Case", "ms", "First call, ms", "Floor, ms", "Extra memory", "Peers")


def figure(ms):
    return "" if ms is None else f"{ms:.0f}" if ms >= 100 else f"{ms:.3g}"


def is_earlier(name, case):
    return name == "textbook" and case["textbook"] == "residual pass"


def peer_cell(name, peer, case):
    name = "earlier " * is_earlier(name, case) + name
    if "failure" in peer:
        return f"{name}: {peer['failure']}"
    ratio, gap = peer["ms"] / case["ms"], peer["disagreement"]
    number = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.2f}" if ratio >= 0.01 else f"{ratio:.2g}"
    mark = " (DIFFERS in its NaNs)" if gap is None else f" (DIFFERS by {gap:.0e})"
    return f"{name} {number}×" + mark * bool(peer["differs"])


def cells(case):
    texts = (
        case["case"] + " (WRONG)" * (case["reference"]["right"] is False),
        figure(case["ms"]) + f" ({case['statistic']})" * (case["statistic"] != "median"),
        figure(case["first_ms"]),
        figure(case["floor_ms"]),
        ""
        if case["extra_memory"] is None
        else f"{case['extra_memory']:.{int(case['extra_memory'] < 0.0995)}%}",
        ", ".join(peer_cell(name, peer, case) for name, peer in case["peers"].items()),
    )
    return dict(zip(COLUMNS, texts, strict=True))


def line(texts):
    return "|" + "".join(f" {text} |" if text else " |" for text in texts)


def heading(columns):
    return line(columns) + "\n" + line(["---"] * len(columns))


def circumstances(case):
    options, backend = case["options"], case["backend"]
    flags = f"--backend {backend}" + f" --scale {options['scale']:g}" * (options["scale"] != 1)
    flags += " --quick" * options["quick"] + " --alone" * options["alone"]
    version = next((v for library, v in case["versions"].items() if library.startswith(backend)), "")
    source = "transcribed from" if case.get("transcribed") else "at"
    return f"`{flags}`, {case['hardware']}, {backend} {version}, {source} {case['commit']}, {case['date']}"


def table(cases):
    """The cases, and under them the run that each came from."""
    if not cases:
        return "No figures are recorded yet."
    runs = dict(zip(dict.fromkeys(map(circumstances, cases)), string.ascii_letters, strict=False))
    mixed = len(runs) > 1
    rows = [cells(case) | ({"Run": runs[circumstances(case)]} if mixed else {}) for case in cases]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    body = [line(row[column] for column in columns) for row in rows]
    legend = [f"- Run {letter}: {run}" if mixed else run for run, letter in runs.items()]
    return "\n".join([heading(columns), *body, "", *legend])
