"""Shows a benchmark run as a table and a chart."""

import argparse
import json
import platform
import re
from importlib import metadata
from itertools import groupby
from pathlib import Path

from harness import Row

import gibbs

PACKAGES = ("numpy", "scipy", "torch", "jax", "numba", "scikit-learn", "statsmodels", "glum")
HEADER = ("Work", "gibbs", "Fastest peer", "Speed-up", "Time over limit", "Target", "Other peers")


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    info = gibbs.build_info()
    cpu = model[1] if model else platform.machine()
    return (
        f"{cpu}, {info['simd']}, {info['threads']} threads; Python {platform.python_version()}, {versions}."
    )


def figure(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.3g}"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{figure(seconds / size)} {unit}"


def cells(row: Row) -> tuple[str, ...]:
    fastest = row.fastest_peer
    goals = [f"≥ {row.target or 0:g}×"] * bool(row.target) + [f"≤ {row.at_most or 0:g}×"] * bool(row.at_most)
    verdict = {True: "met", False: "MISSED", None: "no peer" if goals else ""}[row.met]
    others = [
        f"{name} {'missing' if seconds is None else figure(seconds / row.seconds) + '×'}"
        for name, seconds in row.peers.items()
        if not fastest or name != fastest[0]
    ]
    return (
        row.work,
        row.measured or duration(row.seconds),
        f"{fastest[0]} {duration(fastest[1])}" if fastest else "",
        f"{figure(row.speedup)}×" if row.speedup else "",
        f"{figure(row.over_limit)}× {row.limit_name}" if row.over_limit else "",
        " ".join([", ".join(goals), verdict]).strip(),
        ", ".join(others),
    )


def text_table(rows: list[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(HEADER, *map(cells, rows), strict=True)]

    def line(texts: tuple[str, ...]) -> str:
        return "  ".join(text.ljust(width) for text, width in zip(texts, widths, strict=True)).rstrip()

    lines = [line(HEADER)]
    for section, members in groupby(rows, lambda row: row.section):
        lines += ["", f"-- {section}", *(line(cells(row)) for row in members)]
    return "\n".join(lines)


def markdown_tables(rows: list[Row]) -> str:
    parts = []
    for section, members in groupby(rows, lambda row: row.section):
        columns = zip(HEADER, *map(cells, members), strict=True)
        columns = [column for column in columns if any(column[1:]) and column[0] in HEADER[:5]]
        lines = ["| " + " | ".join(texts) + " |" for texts in zip(*columns, strict=True)]
        parts.append("\n".join([f"### {section}\n", lines[0], "|---" * len(columns) + "|", *lines[1:]]))
    return "\n\n".join(parts)


def is_charted(row: Row) -> bool:
    """It has a target against the fastest peer. The PyTorch adapter's targets are against eager code."""
    return bool(row.target and row.speedup) and not row.section.startswith("PyTorch")


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [row for row in rows[::-1] if is_charted(row)]
    chart = Figure(figsize=(10, 0.9 + 0.27 * len(shown)), layout="constrained")
    axes = chart.subplots()
    axes.barh(range(len(shown)), [row.speedup - 1 for row in shown], left=1, color="#3070b0")
    for place, row in enumerate(shown):
        label = f"{figure(row.speedup)}× {row.fastest_peer[0]}"
        axes.text(1.05 * max(1, row.speedup), place, label, fontsize=8, va="center")
    axes.set_yticks(range(len(shown)), [row.work for row in shown], fontsize=8)
    speedups = [row.speedup for row in shown]
    axes.set(xscale="log", xlim=(min(1, *speedups), 8 * max(speedups)), ymargin=0.01)
    axes.set_xlabel("times as fast as the fastest peer")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the file that `pytest bench --report` wrote")
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    parser.add_argument("--page", type=Path, help='a page whose last section, "Results", is to be rewritten')
    options = parser.parse_args()
    saved = json.loads(options.run.read_text())
    rows = [Row(**row) for row in saved["rows"]]
    if options.page:
        before, marker, _ = options.page.read_text().partition("## Results\n")
        options.page.write_text(f"{before}{marker}\n{saved['machine']}\n\n{markdown_tables(rows)}\n")
    if options.chart and any(map(is_charted, rows)):
        draw_chart(rows, options.chart)
        print(f"The chart is in {options.chart}")


if __name__ == "__main__":
    main()
