"""Tests that quantile residuals are standard normal and independent, overall and within groups."""

from __future__ import annotations

import math

import numpy as np
from scipy import special, stats

from gibbs._stats.inputs import Floats

from .covariates import Covariate
from .evidence import Check, Group, sidak

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


def pooled_checks(z: Floats) -> list[Check]:
    """Check a vector of residuals against the standard normal."""
    n, mean, std = len(z), float(z.mean()), float(z.std(ddof=1))
    squares = (n - 1) * std**2
    spread = 2 * min(special.chdtr(n - 1, squares), special.chdtrc(n - 1, squares))
    checks = [
        goodness_of_fit(z),
        Check("location", "mean residual", mean, 0.0, _two_sided(mean * math.sqrt(n))),
        Check("spread", "sd of residuals", std, 1.0, float(spread)),
    ]
    if n >= 20 and std > 1e-12 * abs(mean):  # the least n at which the tests of shape hold their size
        standard = (z - mean) / z.std()
        kurtosis = float(np.mean(np.square(standard * standard))) - 3
        tails = Check("tails", "excess kurtosis", kurtosis, 0.0, float(stats.kurtosistest(standard).pvalue))
        checks += [_skew(standard), tails]
    largest = float(np.abs(z).max())
    usual = float(-special.ndtri(-math.expm1(math.log(0.5) / n) / 2))  # the median of the largest of n
    return [*checks, Check("outliers", "largest |residual|", largest, usual, sidak(_two_sided(largest), n))]


def goodness_of_fit(z: Floats) -> Check:
    """Kolmogorov and Smirnov's test that the probability integral transform is uniform."""
    n = len(z)
    excess = special.ndtr(np.sort(z)) - np.arange(n) / n
    distance = float(max(excess.max(), 1 / n - excess.min()))
    # Vrbik's correction of the limit law is good to 0.003 from n = 10, and costs nothing at any n.
    x = distance * math.sqrt(n)
    pvalue = special.kolmogorov(x + 1 / (6 * math.sqrt(n)) + (x - 1) / (4 * n))
    return Check("uniform PIT", "Kolmogorov distance", distance, None, float(pvalue))


def _skew(standard: Floats) -> Check:
    cubes = standard * standard * standard
    skew = float(cubes.mean())
    # The normal-theory test takes one outlier of a symmetric heavy tail for skew, which is wrong advice.
    # So the skew must also stand out from its own empirical standard error.
    stderr = float(np.std(cubes - 3 * standard - 1.5 * skew * standard * standard)) / math.sqrt(len(standard))
    pvalue = max(float(stats.skewtest(standard).pvalue), _two_sided(skew / stderr) if stderr > 0 else 0.0)
    return Check("skew", "skewness", skew, 0.0, pvalue)


def coverage(z: Floats) -> tuple[dict[float, float], Check]:
    """Return the share of outcomes in each central interval, and a binomial test at the worst level."""
    n, size, levels = len(z), np.abs(z), np.array(LEVELS)
    inside = np.array([np.count_nonzero(size <= edge) for edge in special.ndtri((1 + levels) / 2)])
    pvalues = 2 * np.minimum(stats.binom.cdf(inside, n, levels), stats.binom.sf(inside - 1, n, levels))
    worst = int(pvalues.argmin())
    shares = dict(zip(LEVELS, (inside / n).tolist(), strict=True))
    level, pvalue = LEVELS[worst], sidak(float(pvalues[worst]), len(LEVELS))
    return shares, Check("coverage", f"share in the {level:.0%} interval", shares[level], level, pvalue)


def correlation_check(z: Floats) -> Check:
    """Test that the columns are uncorrelated. Rank scores keep heavy tails from passing for correlation."""
    n, k = z.shape
    scores = np.column_stack([_rank_scores(column) for column in z.T])
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), np.finfo(float).tiny)
    r = (scores.T @ scores)[np.triu_indices(k, 1)]
    # Each (n - 1) r² has mean 1 and this variance; match a scaled χ² to their sum.
    stretch = (n - 2) / (n + 1)
    pvalue = special.chdtrc(len(r) / stretch, (n - 1) * (r @ r) / stretch)
    return Check("correlation", "strongest correlation", float(r[np.abs(r).argmax()]), 0.0, float(pvalue))


def group_checks(z: Floats, covariate: Covariate) -> tuple[list[Check], list[Group]]:
    """Test that every group has the same location and spread, and describe each group.

    The tests use ranks, so a wrong shape that all groups share is not mistaken for a difference between them.
    """
    z, codes = z[covariate.members], covariate.codes
    counts = np.bincount(codes)
    means = np.bincount(codes, z) / counts
    stds = np.sqrt(np.bincount(codes, (z - means[codes]) ** 2) / np.maximum(counts - 1, 1))
    stds[counts == 1] = np.nan
    covered = np.bincount(codes, np.abs(z) <= special.ndtri(0.95)) / counts
    scores = _rank_scores(z)
    least, most = float(np.nanmin(stds)), float(np.nanmax(stds))
    ratio = most / least if least > 0 else math.inf if most > 0 else 1.0
    location, spread = _groups_differ(scores, covariate), _groups_differ(np.abs(scores), covariate)
    checks = [
        Check("location", "range of group means", float(np.ptp(means)), None, location, covariate.name),
        Check("spread", "largest / least sd", ratio, None, spread, covariate.name),
    ]
    columns = zip(
        covariate.labels, counts.tolist(), means.tolist(), stds.tolist(), covered.tolist(), strict=True
    )
    names = ("group", "n", "mean", "std", "coverage_90")
    return checks, [{"by": covariate.name, **dict(zip(names, row, strict=True))} for row in columns]


def _groups_differ(scores: Floats, covariate: Covariate) -> float:
    """Return the p-value of an analysis of variance. Ordered groups split it into a trend and the rest."""
    counts = np.bincount(covariate.codes)
    centred = scores - scores.mean()
    totals = np.bincount(covariate.codes, centred)
    total, between = float(centred @ centred), float(np.sum(totals**2 / counts))
    if total < 1e-20:
        return 1.0
    groups, freedom = len(counts), len(scores) - len(counts)
    within = max(total - between, 1e-16 * total) / freedom

    def f_test(squares: float, df: int) -> float:
        return float(special.fdtrc(df, freedom, max(squares, 0.0) / df / within))

    if covariate.values is None or groups < 3:
        return f_test(between, groups - 1)
    position = np.arange(groups) - np.average(np.arange(groups), weights=counts)
    trend = float((totals @ position) ** 2 / (counts @ position**2))
    return sidak(min(f_test(trend, 1), f_test(between - trend, groups - 2)), 2)


def _rank_scores(z: Floats) -> Floats:
    """Return the normal quantiles of the ranks. SciPy's rankdata sorts stably, which is slower."""
    _, codes, counts = np.unique(z, return_inverse=True, return_counts=True)
    return special.ndtri((np.cumsum(counts) - (counts - 1) / 2) / (len(z) + 1))[codes]


def _two_sided(score: float) -> float:
    return float(2 * special.ndtr(-abs(score)))
