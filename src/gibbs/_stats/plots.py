"""The pictures. Each function draws on the axes that it is handed, so matplotlib is not imported here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbs._stats.diagnostics.covariates import Covariate
from gibbs._stats.inputs import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DATA, _MODEL, _BAND, _BARS = "tab:blue", "tab:red", "0.85", "#b4c7dc"
_MOST_POINTS = 3000


def _literal(text: object) -> str:
    """Keep matplotlib from reading a name with dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def ranking(
    axes: Axes, names: Sequence[str], differences: list[float], margins: list[float], runs: list[Floats]
) -> None:
    """Each model's difference from the best, with its 95% interval and its single runs."""
    places = np.arange(len(names))
    axes.axvline(0, color="0.6", linewidth=1)
    axes.errorbar(differences, places, xerr=margins, fmt="o", color=_DATA, capsize=3)
    repeated = [(run, place) for place, values in enumerate(runs) if len(values) > 1 for run in values]
    if repeated:
        run, place = np.transpose(repeated)
        axes.plot(run, place + 0.15, "|", color="0.3", label="single runs")
        axes.legend(frameon=False)
    axes.set_yticks(places, [_literal(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_xlabel("log-likelihood minus the best's (nats per row, 95% interval)")


def densities(axes: Axes, errors: Floats, curves: Mapping[str, Callable[[Floats], Floats]]) -> None:
    """A histogram of the errors under fitted densities, on a log axis, where tails can be seen."""
    low, high = np.quantile(errors, [0.002, 0.998])
    pad = 0.1 * (high - low) or 1.0
    edges = np.linspace(low - pad, high + pad, int(np.clip(np.sqrt(len(errors)) * 1.5, 10, 70)))
    unit = 1 / (len(errors) * (edges[1] - edges[0]))
    heights = np.histogram(errors, edges)[0] * unit
    axes.stairs(heights, edges, fill=True, color=_BARS, label="errors")
    grid = np.linspace(edges[0], edges[-1], 401)
    for (name, density), colour in zip(
        curves.items(), (_MODEL, "k", "tab:green", "tab:purple"), strict=False
    ):
        axes.plot(
            grid, density(grid), color=colour, linewidth=2 if colour == _MODEL else 1, label=_literal(name)
        )
    axes.set(yscale="log", ylim=(unit / 3, heights.max() * 3), xlabel="y − f", ylabel="density")
    axes.legend(frameon=False, fontsize="small")


def residual_histogram(axes: Axes, z: Floats) -> None:
    """Quantile residuals under the standard normal density that the model gives them."""
    finite = z[np.isfinite(z)]
    reach = max(4.0, float(np.quantile(np.abs(finite), 0.99))) if finite.size else 4.0
    edges = np.linspace(-reach, reach, int(np.clip(np.sqrt(len(z)) * 2, 12, 60)))
    heights = np.histogram(finite, edges)[0] / (len(z) * (edges[1] - edges[0]))
    axes.stairs(heights, edges, fill=True, color=_BARS, label="residuals")
    grid = np.linspace(-reach, reach, 401)
    axes.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=_MODEL, label="model")
    axes.set(xlabel="quantile residual", ylabel="density")
    axes.legend(frameon=False, fontsize="small")


def qq(axes: Axes, z: Floats) -> None:
    """Sorted residuals against normal quantiles, with the 95% band of each order statistic."""
    n = len(z)
    ranks = np.arange(1, n + 1)
    if n > _MOST_POINTS:  # thin the crowded middle and keep the tails whole
        ranks = np.unique(np.ceil(n * special.ndtr(np.linspace(-6.5, 6.5, _MOST_POINTS))).astype(np.intp))
    expected = special.ndtri((ranks - 0.5) / n)
    low, high = (special.ndtri(special.betaincinv(ranks, n + 1 - ranks, q)) for q in (0.025, 0.975))
    axes.fill_between(expected, low, high, color=_BAND, label="95% band, pointwise")
    axes.plot(expected, expected, color=_MODEL, linewidth=1)
    axes.plot(expected, np.sort(z)[ranks - 1], ".", color=_DATA, markersize=4)
    axes.set(xlabel="normal quantile", ylabel="quantile residual")
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def pit_histogram(axes: Axes, pit: Floats) -> None:
    """The probability integral transform, with the 95% band of each bar."""
    from scipy.stats import binom

    n = len(pit)
    bins = int(np.clip(n // 15, 4, 20))
    heights, edges = np.histogram(pit, bins, range=(0, 1), density=True)
    low, high = np.array(binom.interval(0.95, n, 1 / bins)) * bins / n
    axes.axhspan(low, high, color=_BAND, label="95% band, pointwise")
    axes.axhline(1, color=_MODEL, linewidth=1)
    axes.stairs(heights, edges, color=_DATA, linewidth=2, baseline=None, zorder=3)
    axes.set(xlim=(0, 1), ylim=(0, 1.25 * max(heights.max(), high)), xlabel="PIT", ylabel="density")
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def residuals_by(axes: Axes, z: Floats, covariate: Covariate | None) -> None:
    """Residuals against a covariate, with the middle 90% of each group beside the model's."""
    edge = special.ndtri(0.95)
    axes.axhspan(-edge, edge, color=_BAND, label="model's middle 90%")
    axes.axhline(0, color=_MODEL, linewidth=1)
    position = np.arange(len(z), dtype=float)
    if covariate is not None:
        z = z[covariate.members]
        jitter = np.arange(len(z)) * 0.618034 % 1 * 0.5 - 0.25
        position = covariate.codes + jitter if covariate.values is None else covariate.values
        _group_ranges(axes, z, position, covariate)
    step = len(z) // _MOST_POINTS + 1
    axes.plot(position[::step], z[::step], ".", color=_DATA, markersize=3, alpha=0.5)
    axes.set(xlabel="row" if covariate is None else _literal(covariate.name), ylabel="quantile residual")
    axes.legend(frameon=False, fontsize="small")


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
            centres, middle, spans, fmt="o", color="k", ms=3, lw=1, capsize=3, label="group's", zorder=3
        )
    if covariate.values is None:
        axes.set_xticks(range(count), map(_literal, covariate.labels), rotation=0 if count < 6 else 90)


def reliability(axes: Axes, bins: list[dict[str, Any]], event: str) -> None:
    """Observed against predicted frequency, with the range that a calibrated model would give."""
    from scipy.stats import binom

    n, predicted, observed = (np.array([row[key] for row in bins]) for key in ("n", "predicted", "observed"))
    low, high = np.array(binom.interval(0.95, n, np.clip(predicted, 1e-12, 1 - 1e-12))) / n
    axes.vlines(predicted, low, high, color="0.8", linewidth=6, label="95% range if calibrated")
    axes.axline((predicted[0], predicted[0]), slope=1, color=_MODEL, linewidth=1)
    axes.plot(predicted, observed, "o-", color=_DATA, markersize=4)
    axes.set(xlabel=f"predicted probability of {event}", ylabel="observed frequency")
    axes.legend(frameon=False, fontsize="small", loc="upper left")


def folds(axes: Axes, means: list[float], stderrs: list[float], overall: float) -> None:
    """Each fold's held-out log-likelihood."""
    axes.axhline(overall, color=_MODEL, linewidth=1, label="all rows")
    axes.errorbar(
        range(len(means)), means, stderrs, fmt="o", color=_DATA, capsize=3, label="fold ± 1 std err"
    )
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="fold", ylabel="held-out log-likelihood (nats per row)")
    axes.legend(frameon=False)


def learning_curve(axes: Axes, sizes: Indices, curves: Mapping[str, tuple[Floats, Floats]]) -> None:
    """Surprise against training size, with a band of one standard error."""
    for (name, (mean, stderr)), colour in zip(curves.items(), (_DATA, _MODEL), strict=True):
        axes.plot(sizes, mean, "o-", color=colour, label=f"{name} ± 1 std err")
        axes.fill_between(sizes, mean - stderr, mean + stderr, color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="training rows", ylabel="surprise (nats per row)")
    if len(sizes) <= 10:
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
    axes.legend(frameon=False)
