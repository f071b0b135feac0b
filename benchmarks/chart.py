"""The README's chart."""

from matplotlib.figure import Figure

from benchmarks.tables import is_earlier

PANELS = (("cpu", "numpy", "NumPy", "10,000,000 × 8"), ("gpu", "cupy", "CuPy", "80,000,000 × 8"))
NAMES = {"textbook": "normal equations by hand", "lstsq": "linalg.lstsq"}


def times(case):
    return {"anyols": case["ms"]} | {
        NAMES.get(name, name) + ",\nwith a residual pass" * is_earlier(name, case): peer["ms"]
        for name, peer in case["peers"].items()
        if "failure" not in peer
    }


def draw(files, path):
    panels = {}
    for device, backend, library, shape in PANELS:
        case = next(c for c in files[device] if (c["backend"], c["case"]) == (backend, f"tall {shape}"))
        panels[f"{case['hardware']}, {library}: {shape}"] = times(case)
    heights = [len(bars) for bars in panels.values()]
    figure = Figure(figsize=(7, 1 + 0.42 * sum(heights)), layout="constrained")
    axes = figure.subplots(len(panels), height_ratios=heights)
    for ax, (title, bars) in zip(axes, panels.items(), strict=True):
        drawn = ax.barh(list(bars), list(bars.values()), color=["C0", *["0.7"] * (len(bars) - 1)])
        ax.bar_label(drawn, [f"{ms:,.{int(ms < 10)}f} ms" for ms in bars.values()], padding=4)
        ax.set(xticks=[], xlim=(0, 1.2 * max(bars.values())))
        ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        ax.invert_yaxis()
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
