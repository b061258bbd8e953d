"""The panels of a Diagnosis's figure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from gibbs._stats.diagnostics.covariates import Covariate
from gibbs._stats.diagnostics.evidence import Bin
from gibbs._stats.inputs import Floats
from gibbs._stats.plots import BAND, BARS, DATA, MODEL, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 3000


def residual_histogram(axes: Axes, z: Floats) -> None:
    """Quantile residuals under the standard normal density that the model gives them."""
    finite = z[np.isfinite(z)]
    reach = max(4.0, float(np.quantile(np.abs(finite), 0.99))) if finite.size else 4.0
    edges = np.linspace(-reach, reach, int(np.clip(np.sqrt(len(z)) * 2, 12, 60)))
    heights = np.histogram(finite, edges)[0] / (len(z) * (edges[1] - edges[0]))
    axes.stairs(heights, edges, fill=True, color=BARS, label="residuals")
    grid = np.linspace(-reach, reach, 401)
    axes.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=MODEL, label="model")
    axes.set(xlabel="quantile residual", ylabel="density")
    axes.legend(frameon=False, fontsize="small")


def rootogram(axes: Axes, bars: list[Bin]) -> None:
    """Tukey's: each observed frequency hangs from the expected one, and should end near 0."""
    low, high, observed, expected = (
        np.array([bar[key] for bar in bars]) for key in ("low", "high", "observed", "expected")
    )
    width = high[0] - low[0] + 1
    centres, top = low + (width - 1) / 2, np.sqrt(expected)
    axes.use_sticky_edges = False
    # The root of a count has a standard deviation of at most about ½.
    axes.axhspan(-0.98, 0.98, color=BAND, label="95% band, pointwise")
    axes.bar(
        centres, -np.sqrt(observed), 0.85 * width, top, color=BARS, edgecolor=DATA, lw=0.5, label="observed"
    )
    axes.plot(centres, top, "o-", color=MODEL, markersize=3, linewidth=1, label="expected")
    axes.axhline(0, color="k", linewidth=0.8)
    axes.locator_params(axis="x", integer=True)
    rest = f" (the last bar is {low[-1]:.0f} or more)" if high[-1] == np.inf else ""
    axes.set(xlabel=f"count{rest}", ylabel="√frequency")
    axes.legend(frameon=False, fontsize="small")


def qq(axes: Axes, z: Floats) -> None:
    """Sorted residuals against normal quantiles, with the 95% band of each order statistic."""
    n = len(z)
    ranks = np.arange(1, n + 1)
    if n > _MOST_POINTS:  # thin the crowded middle and keep the tails whole
        ranks = np.unique(np.ceil(n * special.ndtr(np.linspace(-6.5, 6.5, _MOST_POINTS))).astype(np.intp))
    expected = special.ndtri((ranks - 0.5) / n)
    low, high = (special.ndtri(special.betaincinv(ranks, n + 1 - ranks, q)) for q in (0.025, 0.975))
    axes.fill_between(expected, low, high, color=BAND, label="95% band, pointwise")
    axes.plot(expected, expected, color=MODEL, linewidth=1)
    axes.plot(expected, np.sort(z)[ranks - 1], ".", color=DATA, markersize=4)
    axes.set(xlabel="normal quantile", ylabel="quantile residual")
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def pit_histogram(axes: Axes, pit: Floats) -> None:
    """The probability integral transform, with the 95% band of each bar."""
    from scipy.stats import binom

    n = len(pit)
    bins = int(np.clip(n // 15, 4, 20))
    heights, edges = np.histogram(pit, bins, range=(0, 1), density=True)
    low, high = np.array(binom.interval(0.95, n, 1 / bins)) * bins / n
    axes.axhspan(low, high, color=BAND, label="95% band, pointwise")
    axes.axhline(1, color=MODEL, linewidth=1)
    axes.stairs(heights, edges, color=DATA, linewidth=2, baseline=None, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1.25 * max(heights.max(), high)), xlabel="PIT", ylabel="density")
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def residuals_by(axes: Axes, z: Floats, covariate: Covariate | None) -> None:
    """Residuals against a covariate, with the middle 90% of each group beside the model's."""
    edge = special.ndtri(0.95)
    axes.axhspan(-edge, edge, color=BAND, label="model's middle 90%")
    axes.axhline(0, color=MODEL, linewidth=1)
    position = np.arange(len(z), dtype=float)
    if covariate is not None:
        z = z[covariate.members]
        jitter = np.arange(len(z)) * 0.618034 % 1 * 0.5 - 0.25
        position = covariate.codes + jitter if covariate.values is None else covariate.values
        _group_ranges(axes, z, position, covariate)
    step = len(z) // _MOST_POINTS + 1
    axes.plot(position[::step], z[::step], ".", color=DATA, markersize=3, alpha=0.5)
    axes.set(xlabel="row" if covariate is None else literal(covariate.name), ylabel="quantile residual")
    axes.legend(fontsize="small")


def _group_ranges(axes: Axes, z: Floats, position: Floats, covariate: Covariate) -> None:
    count = len(covariate.labels)
    if count > 30:
        return
    members = [(covariate.codes == code) & np.isfinite(z) for code in range(count)]
    members = [rows for rows in members if rows.any()]
    if members:
        low, middle, high = np.transpose([np.quantile(z[rows], [0.05, 0.5, 0.95]) for rows in members])
        centres = [np.median(position[rows]) for rows in members]
        spans = [middle - low, high - middle]
        axes.errorbar(
            centres, middle, spans, fmt="o", color="k", ms=3, lw=1, capsize=3, label="each group's", zorder=3
        )
    if covariate.values is None:
        axes.set_xticks(range(count), map(literal, covariate.labels), rotation=0 if count < 6 else 90)


def reliability(axes: Axes, bins: list[Bin], event: str) -> None:
    """Observed against predicted frequency, with the range that a calibrated model would give."""
    from scipy.stats import binom

    n, predicted, observed = (np.array([row[key] for row in bins]) for key in ("n", "predicted", "observed"))
    low, high = np.array(binom.interval(0.95, n, np.clip(predicted, 1e-12, 1 - 1e-12))) / n
    axes.vlines(predicted, low, high, color="0.8", linewidth=6, label="95% range if calibrated")
    axes.axline((predicted[0], predicted[0]), slope=1, color=MODEL, linewidth=1)
    axes.plot(predicted, observed, "o-", color=DATA, markersize=4)
    axes.set(xlabel=f"predicted probability of {event}", ylabel="observed frequency")
    axes.legend(frameon=False, fontsize="small", loc="upper left")
