"""How often the tests reject a true null hypothesis at 5%, and how often 95% intervals cover the truth.

Usage: python examples/simulate_inference.py [repeats]

Each data set has two columns, of which the second has no effect. It prints the tables of docs/inference.md.
"""

import sys

import numpy as np
import scipy.special

import gibbs

N = 500
GROUPS = np.arange(N) // 5


def assumed(loss):
    return lambda rng, X: loss.given(X[:, 0]).sample(rng=rng)


def varying_scale(rng, X):
    return X[:, 0] + (0.25 + np.abs(X[:, 1])) * rng.standard_normal(N)


def clustered(rng, X):
    X[:, 1] = X[GROUPS, 1]
    return X[:, 0] + rng.standard_normal(N)[GROUPS] + rng.standard_normal(N)


def overdispersed(rng, X):
    return rng.poisson(np.exp(X[:, 0] / 2) * rng.gamma(1.0, size=N))


def binary(rng, X):
    return rng.random(N) < scipy.special.expit(X[:, 0])


# The loss, how y is drawn, and the groups of dependent rows.
CASES = {
    "Student's t, as assumed": (gibbs.StudentT(), assumed(gibbs.StudentT()), None),
    "Logistic, as assumed": (gibbs.BinaryCrossEntropy(), binary, None),
    "Median, as assumed": (gibbs.AbsoluteError(), assumed(gibbs.AbsoluteError()), None),
    "Least squares, varying scale": (gibbs.SquaredError(), varying_scale, None),
    "Median, varying scale": (gibbs.AbsoluteError(), varying_scale, None),
    "Poisson, overdispersed": (gibbs.Poisson(), overdispersed, None),
    "Huber, clustered rows": (gibbs.Huber(), clustered, GROUPS),
}


def rejections(rng, loss, draw, groups):
    X = rng.standard_normal((N, 2))
    y = draw(rng, X)
    small, big = gibbs.fit(loss, X[:, 0], y), gibbs.fit(loss, X, y)
    return [
        test.pvalue < 0.05
        for options in ({"kind": "model"}, {"kind": "sandwich", "groups": groups})
        for test in (
            gibbs.lr_test(small, big, **options),
            big.wald_test("x1", **options),
            gibbs.score_test(small, X, **options),
        )
    ]


def vuong_rejects(rng):
    X = rng.standard_normal((N, 2))
    y = X.sum(axis=1) + rng.standard_t(4, N)
    return gibbs.vuong_test(*(gibbs.fit(gibbs.Huber(), column, y) for column in X.T)).pvalue < 0.05


def coverage(rng, draw):
    X = rng.standard_normal((N, 2))
    fit = gibbs.fit(gibbs.Huber(), X, draw(rng, X))
    ways = [
        {"kind": "model"},
        {"method": "profile"},
        {},
        {"method": "bootstrap", "n_resamples": 79, "rng": rng},
    ]
    return [low < 0 < high for way in ways for low, high in fit.conf_int(which=["x1"], **way)]


def print_rates(name, outcomes):
    rates = " | ".join(f"{100 * rate:.1f}" for rate in np.atleast_1d(np.mean(outcomes, 0)))
    print(f"| {name} | {rates} |", flush=True)


def main(repeats):
    print(f"Rejections in {repeats} data sets, %: likelihood ratio, Wald, score; by model, then by sandwich")
    for seed, (name, case) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        print_rates(name, [rejections(rng, *case) for _ in range(repeats)])
    print_rates("Vuong, two equally good columns", [vuong_rejects(rng) for _ in range(repeats)])
    print(f"Coverage in {repeats // 2} data sets, %: Wald by model, profile, Wald by sandwich, bootstrap")
    for name, draw in (
        ("Huber, as assumed", assumed(gibbs.Huber())),
        ("Huber, varying scale", varying_scale),
    ):
        print_rates(name, [coverage(rng, draw) for _ in range(repeats // 2)])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
