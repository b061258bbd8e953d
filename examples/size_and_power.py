"""How often `diagnose` and `compare` reject at the 5% level, in seeded simulations.

Run it with `python examples/size_and_power.py [repeats]`.
"""

import sys

import numpy as np
from scipy import special

import gibbs

SIZES = (30, 100, 1000)


def under_normal(noise):
    """Return a simulation that checks a unit normal against this noise, which has variance 1."""

    def simulate(rng, n):
        f = rng.normal(size=n)
        return gibbs.diagnose(gibbs.SquaredError().given(f, scale=np.sqrt(2)), f + noise(rng, f)).pvalue

    return simulate


def counts(rng, n):
    f = rng.normal(size=n)
    return gibbs.diagnose(gibbs.Poisson().given(f), rng.poisson(np.exp(f)), rng=rng).pvalue


def binary(rng, n):
    f = 2 * rng.normal(size=n)
    y = rng.random(n) < special.expit(f)
    return gibbs.diagnose(gibbs.BinaryCrossEntropy().given(f), y, rng=rng).pvalue


def classes(overconfidence):
    def simulate(rng, n):
        logits = 2 * rng.normal(size=(n, 5))
        y = (logits + rng.gumbel(size=(n, 5))).argmax(axis=1)
        return gibbs.diagnose(gibbs.CrossEntropy().given(overconfidence * logits), y, rng=rng).pvalue

    return simulate


def vectors(correlation):
    def simulate(rng, n):
        f = rng.normal(size=(n, 2))
        y = f + rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
        return gibbs.diagnose(gibbs.SquaredError().given(f, scale=np.sqrt(2), event_ndim=1), y).pvalue

    return simulate


def five_equal_models(rng, n):
    return min(gibbs.compare(dict(zip("abcde", rng.normal(size=(5, n)), strict=True))).pvalue.values())


def equal_algorithms(runs):
    def simulate(rng, n):
        a, b = rng.normal(size=(2, 1, n)) + 0.1 * rng.normal(size=(2, runs, 1))
        return gibbs.compare({"a": a, "b": b}).pair("a", "b").pvalue

    return simulate


SIMULATIONS = {
    "true: normal": under_normal(lambda rng, f: rng.normal(size=len(f))),
    "true: Poisson": counts,
    "true: binary": binary,
    "true: 5 classes": classes(1.0),
    "true: 2 outputs": vectors(0.0),
    "heavy tails: t(4)": under_normal(lambda rng, f: rng.standard_t(4, len(f)) / np.sqrt(2)),
    "skew: gamma(4)": under_normal(lambda rng, f: (rng.gamma(4, size=len(f)) - 4) / 2),
    "varying scale: exp(0.3 f)": under_normal(lambda rng, f: rng.normal(0, np.exp(0.3 * f - 0.09))),
    "outputs correlated by 0.3": vectors(0.3),
    "logits 1.5 times too large": classes(1.5),
    "compare: 5 equal models": five_equal_models,
    "compare: equal but for the seed, 1 run": equal_algorithms(1),
    "compare: equal but for the seed, 3 runs": equal_algorithms(3),
    "compare: equal but for the seed, 10 runs": equal_algorithms(10),
}


def main(repeats=1000):
    print(f"{'share rejected':42}", *(f"n={n}".rjust(7) for n in SIZES))
    for name, simulate in SIMULATIONS.items():
        rng = np.random.default_rng(0)
        rates = [np.mean([simulate(rng, n) < 0.05 for _ in range(repeats)]) for n in SIZES]
        print(f"{name:42}", *(f"{rate:7.1%}" for rate in rates), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
