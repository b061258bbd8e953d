"""How often the default tests reject a true null hypothesis at 5%, and their power beside the exact tests'.

Usage: python examples/simulate_inference.py [repeats]

Each data set has an intercept and three columns, of which the last two have no effect. A Wald test of one
coefficient rejects just when its interval misses the truth. It prints the tables of docs/simulations.md.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import scipy.special

import gibbs

LOSSES = {
    "Least squares": gibbs.SquaredError(),
    "Huber": gibbs.Huber(1.345),
    "Student's t": gibbs.StudentT(4.0),
    "Median": gibbs.AbsoluteError(),
    "Logistic": gibbs.BinaryCrossEntropy(),
    "Poisson": gibbs.Poisson(),
}
NULL = ["x1", "x2"]


class Design(NamedTuple):
    rows: int
    wrong: bool = False  # a varying scale, the wrong link, or overdispersion
    skewed: bool = False  # lognormal columns
    members: int = 0  # of each of two rare categories
    clusters: int = 0  # which share a part of their noise, all of x1 and half of x2's variance


DESIGNS = {
    **{f"{n} rows": Design(n) for n in (15, 30, 100, 500)},
    **{f"{n} rows, wrong noise": Design(n, wrong=True) for n in (15, 30, 100, 500)},
    **{f"{n} rows, skewed columns": Design(n, skewed=True) for n in (30, 100)},
    **{f"Categories of {m} in 100 rows": Design(100, members=m) for m in (1, 3, 10)},
    **{f"{g} clusters of 10 rows": Design(10 * g, clusters=g) for g in (3, 5, 10, 50)},
}
# The other tests take a second fit, so they get fewer designs.
ALL_TESTS = ("30 rows", "100 rows, wrong noise", "10 clusters of 10 rows")


def draw(rng, loss, design):
    n, groups = design.rows, None
    X = rng.standard_normal((n, 3))
    f = X[:, 0] / 2
    if design.skewed:
        X[:, 1:] = np.exp(X[:, 1:])
    if design.members:
        X[:, 1:] = np.arange(n)[:, None] // design.members == [0, 1]
    if design.clusters:
        groups = np.arange(n) % design.clusters
        shared = rng.standard_normal((3, design.clusters))[:, groups]
        X[:, 1], X[:, 2], f = shared[0], X[:, 2] + shared[1], f + shared[2] / 2
    if not design.wrong:
        y = loss.given(f + (loss == LOSSES["Poisson"])).sample(rng=rng)
    elif loss == LOSSES["Poisson"]:
        y = rng.poisson(np.exp(f + 1) * rng.gamma(2.0, 0.5, n))
    elif loss == LOSSES["Logistic"]:
        y = rng.random(n) < scipy.special.ndtr(f + X[:, 0] ** 2 / 2 - 0.5)
    else:
        y = f + np.hypot(X[:, 1], X[:, 2]) * rng.standard_normal(n)
    return X, y, groups


def p_values(rng, loss, design, all_tests):
    """Wald's for each null column and for both; then the likelihood ratio's and the score's for both."""
    X, y, groups = draw(rng, loss, design)
    big = gibbs.fit(loss, X, y)
    calls = [lambda names=names: big.wald_test(names, groups=groups) for names in (*NULL, NULL)]
    if all_tests:
        small = gibbs.fit(loss, X[:, 0], y)
        calls += [
            lambda: gibbs.lr_test(small, big, groups=groups),
            lambda: gibbs.score_test(small, X, groups=groups),
        ]
    return [unless_refused(call) for call in calls]


def unless_refused(call):
    try:
        return call().pvalue
    except ValueError:
        return np.nan


def sizes(loss, design, repeats, all_tests=False, seed=0):
    """Per cent rejected, of one coefficient, of both and in any other tests; and the share that ran."""
    rng, found = np.random.default_rng(seed), np.full((repeats, 3 + 2 * all_tests), np.nan)
    for row in found:
        try:
            row[:] = p_values(rng, loss, design, all_tests)
        except gibbs.NoMaximumError:
            continue
    rejected, ran = (
        np.add.reduceat(a.sum(0), [0, *range(2, a.shape[1])]) for a in (found < 0.05, found >= 0)
    )
    return 100 * rejected / np.where(ran > repeats / 10, ran, np.nan), ran[0] / 2 / repeats


def power(rng, n):
    """Whether the default and the exact test of least squares find a slope, and then two of them."""
    X = rng.standard_normal((n, 3))
    fit = gibbs.fit(gibbs.SquaredError(), X, X.sum(axis=1) * 2.5 / np.sqrt(n - 4) + rng.standard_normal(n))
    return [
        fit.wald_test(names, kind=kind).pvalue < 0.05
        for names in ("x1", NULL)
        for kind in ("sandwich", "model")
    ]


def cell(rates):
    """Rates outside 3% to 7% are bold."""
    return " / ".join(
        "–" if r != r else f"{r:.1f}" if 3 <= round(r, 1) <= 7 else f"**{r:.1f}**" for r in rates
    )


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(repeats):
    gibbs.set_num_threads(1)
    warnings.simplefilter("ignore", gibbs.ConvergenceWarning)
    others, refused, high = {}, [], []
    show("Wald: one / both", *LOSSES)
    for seed, (name, design) in enumerate(DESIGNS.items()):
        found = [
            sizes(loss, design, repeats, name in ALL_TESTS, [seed, i])
            for i, loss in enumerate(LOSSES.values())
        ]
        show(name, *(cell(rates[:2]) for rates, _ in found))
        others[name] = [cell(rates[2:]) for rates, _ in found]
        high += [(loss, name) for loss, (rates, _) in zip(LOSSES, found, strict=True) if any(rates > 7.05)]
        refused += [
            f"{loss}, {name}: {1 - ran:.0%}"
            for loss, (_, ran) in zip(LOSSES, found, strict=True)
            if ran < 0.97
        ]
    show("Likelihood ratio / score", *LOSSES)
    for name in ALL_TESTS:
        show(name, *others[name])
    # The highest of many noisy rates are too high, so those cells get fresh data sets, and more of them.
    for loss, name in high:
        rates, _ = sizes(LOSSES[loss], DESIGNS[name], 4 * repeats, name in ALL_TESTS, seed=77)
        show(f"Again: {loss}, {name}", cell(rates))
    print("No fit or no test:", *refused, sep="\n  ")
    show("Power", "One, default", "One, exact", "Both, default", "Both, exact")
    rng = np.random.default_rng(0)
    for n in (15, 30, 100, 500):
        show(
            f"{n} rows",
            *(f"{100 * rate:.0f}" for rate in np.mean([power(rng, n) for _ in range(repeats)], 0)),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 250)
