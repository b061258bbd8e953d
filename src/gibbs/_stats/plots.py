"""The pictures. Each function draws on the axes that it is handed, so matplotlib is not imported here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gibbs._stats.inputs import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DATA, MODEL, BAND, BARS = "tab:blue", "tab:red", "0.85", "#b4c7dc"


def literal(text: object) -> str:
    """Keep matplotlib from reading a name with dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def ranking(
    axes: Axes, names: Sequence[str], differences: list[float], margins: list[float], runs: list[Floats]
) -> None:
    """Each model's difference from the best, with its 95% interval and its single runs."""
    places = np.arange(len(names))
    axes.axvline(0, color="0.6", linewidth=1)
    axes.errorbar(differences, places, xerr=margins, fmt="o", color=DATA, capsize=3)
    repeated = [(run, place) for place, values in enumerate(runs) if len(values) > 1 for run in values]
    if repeated:
        run, place = np.transpose(repeated)
        axes.plot(run, place + 0.15, "|", color="0.3", label="single runs")
        axes.legend(fontsize="small")
    axes.set_yticks(places, [literal(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel("log-likelihood minus the best's (nats per row, 95% interval)")


def densities(axes: Axes, errors: Floats, curves: Mapping[str, Callable[[Floats], Floats]]) -> None:
    """A histogram of the errors under fitted densities, on a log axis, where tails can be seen."""
    low, high = np.quantile(errors, [0.002, 0.998])
    pad = 0.1 * (high - low) or 1.0
    edges = np.linspace(low - pad, high + pad, int(np.clip(np.sqrt(len(errors)) * 1.5, 10, 70)))
    unit = 1 / (len(errors) * (edges[1] - edges[0]))
    heights = np.histogram(errors, edges)[0] * unit
    axes.stairs(heights, edges, fill=True, color=BARS, label="errors")
    grid = np.linspace(edges[0], edges[-1], 401)
    for (name, density), colour in zip(curves.items(), (MODEL, "k", "tab:green", "tab:purple"), strict=False):
        axes.plot(
            grid, density(grid), color=colour, linewidth=2 if colour == MODEL else 1, label=literal(name)
        )
    axes.set(yscale="log", ylim=(unit / 3, heights.max() * 3), xlabel="y − f", ylabel="density")
    axes.locator_params(axis="x", nbins=6)
    axes.legend(frameon=False, fontsize="small")


def folds(axes: Axes, means: Floats, stderrs: Floats, overall: float) -> None:
    """Each fold's held-out log-likelihood."""
    axes.axhline(overall, color=MODEL, linewidth=1, label="all rows")
    axes.errorbar(range(len(means)), means, stderrs, fmt="o", color=DATA, capsize=3, label="fold ± 1 std err")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="fold", ylabel="held-out log-likelihood (nats per row)")
    axes.legend()


def learning_curve(axes: Axes, sizes: Indices, curves: Mapping[str, tuple[Floats, Floats]]) -> None:
    """Surprise against training size, with a band of one standard error."""
    for (name, (mean, stderr)), colour in zip(curves.items(), (DATA, MODEL), strict=True):
        axes.plot(sizes, mean, "o-", color=colour, label=f"{name} ± 1 std err")
        axes.fill_between(sizes, mean - stderr, mean + stderr, color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="training rows", ylabel="surprise (nats per row)")
    if len(sizes) <= 10:
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
    axes.legend(frameon=False)
