"""Draws docs/speed.svg from the tables of docs/benchmarks.md: python bench/chart.py"""

from __future__ import annotations

import matplotlib.pyplot as plt
from harness import NAMES, ROOT
from matplotlib.axes import Axes

COLOURS = {"GPU": "#2a9d4b", "protolane": "#1f6fb2", "ptars": "#8c8c8c", "ClickHouse": "#c9a227"}
# For each panel: its title, and the first cell of each bar's row in the tables.
PANELS = {
    "Decode, GB/s": {
        "GPU": "H200, 512 MB, device memory to device memory",
        "protolane": "One core",
        "ptars": "ptars, one core",
        "ClickHouse": "ClickHouse, one core",
    },
    "File to Snappy Parquet, GB/s": {
        "protolane": "`protolane convert`",
        "ptars": "ptars and pyarrow",
        "ClickHouse": "ClickHouse",
    },
}


def figures(page: str, label: str) -> list[str]:
    """The cells of the first row that has this label, among the tables with a column for each workload."""
    workloads = [f"`{name}`" for name in NAMES]
    for paragraph in page.split("\n\n"):
        lines = [line for line in paragraph.splitlines() if line.startswith("|")]
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
        if rows and rows[0][1:] == workloads:
            for first, *cells in rows:
                if first == label:
                    return cells
    raise SystemExit(f"docs/benchmarks.md has no row {label!r} with a figure for each workload")


def draw(axes: Axes, page: str, rows: dict[str, str]) -> None:
    width = 0.84 / len(rows)
    for at, (program, label) in enumerate(rows.items()):
        cells = {place: cell for place, cell in enumerate(figures(page, label)) if cell[0].isdigit()}
        places = [place + (at - (len(rows) - 1) / 2) * width for place in cells]
        name = "protolane, H200" if program == "GPU" else f"{program}, one core"
        bars = axes.bar(places, list(map(float, cells.values())), width, color=COLOURS[program], label=name)
        axes.bar_label(bars, list(cells.values()), fontsize=6.5)
    axes.set_xticks(range(len(NAMES)), NAMES)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    page = (ROOT / "docs/benchmarks.md").read_text()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "protolane", "font.size": 9})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(11, 3.6), layout="constrained")
    for axes, (title, rows) in zip(panels, PANELS.items(), strict=True):
        draw(axes, page, rows)
        axes.set_title(title)
    panels[0].set_yscale("log")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
