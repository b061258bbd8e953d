"""A loss of your own whose Z depends on the prediction: 2^16 rows, value and gradient"""

import itertools
import math

import numpy as np
import pytest
from harness import best_times, optional, peak_bytes
from peers import with_torch
from scipy import special, stats

import gibbs

N, K = 2**16, 2.5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
F = 0.5 + X @ [0.4, -0.3, 0.2, 0.1]
COUNTS = RNG.negative_binomial(K, K / (K + np.exp(F))).astype(float)


def gamma(y, f, k):
    return k * y * np.exp(-f) - (k - 1) * np.log(y)


def negative_binomial(y, f, k):
    return special.gammaln(y + 1) - special.gammaln(y + k) + y * np.logaddexp(0, np.log(k) - f)


def conway_maxwell(y, f, k):
    return k * special.gammaln(y + 1) - y * f


def closed_gamma(xp, y, f):
    ratio = y * xp.exp(-f)
    return (K - 1) * xp.log(y) - K * (ratio + f) + (K * math.log(K) - math.lgamma(K)), K * (ratio - 1)


def closed_negative_binomial(xp, y, f):
    mean = xp.exp(f)
    value = xp.lgamma(y + K) - xp.lgamma(y + 1) + y * f - (y + K) * xp.log(K + mean)
    return value + (K * math.log(K) - math.lgamma(K)), K * (y - mean) / (K + mean)


def summed_conway_maxwell(xp, y, f):
    counts = xp.arange(64, dtype=f.dtype)
    terms = xp.exp(f[:, None] * counts - K * xp.lgamma(counts + 1))
    z = terms.sum(1)
    return y * f - K * xp.lgamma(y + 1) - xp.log(z), y - (terms * counts).sum(1) / z


CASES = {
    "Gamma": (gamma, (0, np.inf), COUNTS + 0.5, closed_gamma, 0.5),
    "Negative binomial": (negative_binomial, gibbs.Integers(0), COUNTS, closed_negative_binomial, 0.5),
    "Conway–Maxwell–Poisson": (conway_maxwell, gibbs.Integers(0), COUNTS, summed_conway_maxwell, 10),
}


@pytest.mark.parametrize("name", CASES)
def test_against_the_formula(race, name):
    energy, support, y, formula, target = CASES[name]
    loss = gibbs.from_loss(energy, support=support, k=K)
    peers = {"torch.compile": with_torch(formula, y, F, compiled=True)}
    race(
        f"{name} through from_loss",
        lambda: loss.given(F).log_prob_and_grad(y),
        peers,
        target=target,
        atol=1e-9,
    )


@pytest.mark.parametrize("n", [N, 64])
def test_a_training_loop(race, n):
    loss, steps = gibbs.from_loss(gamma, support=(0, np.inf), k=K), itertools.count()
    y, f = COUNTS[:n] + 0.5, F[:n]

    def step():
        change = 1e-2 * math.sin(next(steps) / 10)
        return loss.given(f + change, k=K + change).log_prob_and_grad(y, ("f", "k"))

    for _ in range(100):
        step()
    race(f"Gamma in a training loop, with new f and shape in each step, {n:,} rows", step)


@pytest.mark.parametrize("n", [N, 64])
def test_the_first_call(race, n):
    shapes = itertools.count()

    def first():
        k = K + 1e-6 * next(shapes)
        loss = gibbs.from_loss(lambda y, f: gamma(y, f, k), support=(0, np.inf))
        return loss.given(F[:n]).log_prob_and_grad(COUNTS[:n] + 0.5)

    race(f"Gamma, from a new lambda to its first result, {n:,} rows", first)


def test_a_shape_by_row_and_ten_times_the_rows(race):
    loss, calls = gibbs.from_loss(gamma, support=(0, np.inf), k=K), {}
    for times in (1, 10, 100):
        y, f, k = (np.tile(x, times) for x in (COUNTS + 0.5, F, K * np.exp(X[:, 0] / 8)))
        calls[times] = lambda y=y, f=f, k=k: loss.given(f, k=k).log_prob_and_grad(y, ("f", "k"))
    race("Gamma, with a shape for each row", calls[1])
    seconds = best_times({"small": calls[10], "large": calls[100]})
    growth, extra = seconds["large"] / seconds["small"], peak_bytes(calls[100]) / y.nbytes
    race.note("The same from 10 to 100 times the rows", f"{growth:.1f} times the time", within=growth < 13)
    race.note("Its peak memory there, with three results", f"{extra:.1f} vectors of n", within=extra < 4)


def test_moments(race):
    p = gibbs.from_loss(gamma, support=(0, np.inf), k=K).given(F)
    formulas = {"NumPy's closed form": lambda: (np.exp(F), np.exp(2 * F) / K)}
    race("Gamma's mean and variance", lambda: (p.mean(), p.var()), formulas)


@pytest.mark.parametrize(("name", "support"), [("[0, ∞)", (0, np.inf)), ("[0, 4]", (0, 4))])
def test_a_truncated_t(race, name, support):
    rng, n = np.random.default_rng(1), 2**14
    y, f, scale, df = (rng.uniform(*ends, n) for ends in [(0, 4), (0, 3), (0.5, 2), (3, 8)])
    loss = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), support=support, df=4.0)

    def theirs():
        ends = [special.stdtr(df, (f - end) / scale) for end in support if math.isfinite(end)]
        return stats.t.logpdf(y, df, f, scale) - np.log(ends[0] - sum(ends[1:]))

    race(
        f"Student's t on {name} with f, scale and df by row, 2^14: three gradients against the value alone",
        lambda: loss.given(f, scale=scale, df=df).log_prob_and_grad(y, ("f", "scale", "df"))[0],
        {"SciPy": theirs},
        target=1,
    )


def test_a_regression(race):
    sm = optional("statsmodels.api")

    def ours():
        loss = gibbs.from_loss(negative_binomial, support=gibbs.Integers(0), k=1.0)
        return gibbs.fit(loss, X, COUNTS, learn=["k"]).params[:5]

    def theirs():
        fitted = sm.NegativeBinomial(COUNTS, sm.add_constant(X)).fit(method="newton", disp=False)
        return fitted.params[:5]

    race(
        "Count regression by from_loss, θ learned", ours, {"statsmodels": sm and theirs}, target=1, atol=1e-6
    )
