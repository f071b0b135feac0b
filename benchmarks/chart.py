"""Draw the README's chart from the tables in docs/speed.md: python -m benchmarks.chart."""

import pathlib
import re

import matplotlib.pyplot as plt

DOCS = pathlib.Path(__file__).parents[1] / "docs"
PANELS = {
    "tall 10,000,000 × 8": "Two CPU cores, NumPy: 10,000,000 × 8",
    "tall 80,000,000 × 8": "One H200, CuPy: 80,000,000 × 8",
}
NAMES = {"textbook": "normal equations by hand", "lstsq": "linalg.lstsq"}


def times(case):
    """Milliseconds of anyols and of each peer, from the first table that has the case."""
    row = re.search(rf"(?m)^\| {case} \| ([\d.]+) \|.*\| (.*) \|$", (DOCS / "speed.md").read_text("utf-8"))
    ours, peers = float(row[1]), re.findall(r"([\w-]+) ([\d.]+)×", row[2])
    return {"anyols": ours} | {NAMES.get(name, name): ours * float(ratio) for name, ratio in peers}


def main():
    panels = {title: times(case) for case, title in PANELS.items()}
    heights = [len(bars) for bars in panels.values()]
    figure, axes = plt.subplots(len(panels), figsize=(7, 3.6), height_ratios=heights, layout="constrained")
    for ax, (title, bars) in zip(axes, panels.items(), strict=True):
        drawn = ax.barh(list(bars), list(bars.values()), color=["C0", *["0.7"] * (len(bars) - 1)])
        ax.bar_label(drawn, [f"{ms:,.{int(ms < 10)}f} ms" for ms in bars.values()], padding=4)
        ax.set(xticks=[], xlim=(0, 1.15 * max(bars.values())))
        ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        ax.invert_yaxis()
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
