"""Probabilities, quantiles, sampling and truncation"""

import math
import time

import numpy as np
import pytest
from harness import peak_bytes
from scipy import integrate, special, stats

import gibbs

N = 2**20
DF = 4.5
RNG = np.random.default_rng(0)
F, Q = RNG.normal(size=N), RNG.uniform(size=N)
Y = F + 2 * RNG.standard_t(DF, N)
BUILT_IN = gibbs.StudentT(DF)
METHODS = {"CDF": lambda p: p.cdf(Y), "quantile": lambda p: p.icdf(Q), "sampling": lambda p: p.sample(rng=1)}


def students_loss():
    return gibbs.from_residual(lambda u: (DF + 1) / 2 * np.log1p(u * u / DF))


def test_student_cdf(race):
    peers = {
        "scipy.stats": lambda: stats.t.cdf(Y, DF, F, 2),
        "scipy.special": lambda: special.stdtr(DF, (Y - F) / 2),
    }
    race(
        "StudentT(4.5) CDF, 2^20",
        lambda: BUILT_IN.given(F, scale=2.0).cdf(Y),
        peers,
        target=10,
        rtol=1e-10,
        atol=0,
    )


def test_student_quantile(race):
    peers = {
        "scipy.stats": lambda: stats.t.ppf(Q, DF, F, 2),
        "scipy.special": lambda: F + 2 * special.stdtrit(DF, Q),
    }
    race(
        "StudentT(4.5) quantile, 2^20",
        lambda: BUILT_IN.given(F, scale=2.0).icdf(Q),
        peers,
        target=10,
        atol=1e-9,
    )


@pytest.mark.parametrize("name", ["StudentT", "t by from_residual"])
def test_student_with_a_df_for_each_row(race, name):
    df = RNG.uniform(2, 30, N)
    mine = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=DF)
    p = (BUILT_IN if name == "StudentT" else mine).given(0.0, df=df)
    race(
        f"{name}: CDF, a df for each of 2^20 rows",
        lambda: p.cdf(Y),
        {"scipy.special": lambda: special.stdtr(df, Y)},
        target=3,
        rtol=1e-10,
        atol=0,
    )
    race(
        f"{name}: quantile, a df for each of 2^20 rows",
        lambda: p.icdf(Q),
        {"scipy.special": lambda: special.stdtrit(df, Q)},
        target=3,
        atol=1e-9,
    )


def test_student_sampling(race):
    def same_law(peer, ours, theirs):
        assert stats.ks_2samp(ours[:50_000] - F[:50_000], theirs[:50_000] - F[:50_000]).pvalue > 1e-3

    peers = {"NumPy": lambda: F + 2 * np.random.default_rng(2).standard_t(DF, N)}
    race(
        "StudentT(4.5) sampling, 2^20",
        lambda: BUILT_IN.given(F, scale=2.0).sample(rng=1),
        peers,
        check=same_law,
    )


@pytest.mark.parametrize("name", METHODS)
def test_a_users_loss(race, name):
    call, mine, built_in = METHODS[name], students_loss().given(F, scale=2.0), BUILT_IN.given(F, scale=2.0)
    np.testing.assert_allclose(call(mine), call(built_in), rtol=1e-10, atol=1e-12)
    limit = ("the built-in", lambda: call(built_in))
    race(f"The same loss by from_residual: {name}, 2^20", lambda: call(mine), limit=limit, at_most=2)


def test_log_partition_on_an_interval(race):
    f = RNG.uniform(-0.5, 1.5, 2**14)
    loss = gibbs.from_residual(lambda u: np.sqrt(1 + u * u) - 1, support=(0, 1))

    def density(y, f):
        return np.exp(1 - np.sqrt(1 + 9 * (y - f) ** 2))

    def scalar_density(y, f):
        return math.exp(1 - math.sqrt(1 + 9 * (y - f) ** 2))

    tolerance = {"epsabs": 0, "epsrel": 1e-10}
    peers = {
        "quad": lambda: np.log(
            [integrate.quad(scalar_density, 0, 1, (x,), **tolerance)[0] for x in f.tolist()]
        ),
        "quad_vec": lambda: np.log(integrate.quad_vec(density, 0, 1, args=(f,), norm="max", **tolerance)[0]),
        # From its default level it stops early on some samples, with an error far above the tolerance.
        "tanhsinh": lambda: np.log(
            integrate.tanhsinh(density, 0, 1, args=(f,), rtol=1e-10, minlevel=5).integral
        ),
    }
    nodes, weights = special.roots_sh_legendre(24)
    race(
        "log Z of pseudo-Huber on [0, 1] by from_residual, 2^14 different f",
        lambda: loss.given(f, scale=1 / 3).log_partition(),
        peers,
        target=30,
        limit=("an unchecked 24-node rule", lambda: np.log(density(nodes, f[:, None]) @ weights)),
        rtol=0,
        atol=1e-10,
    )


def truncated_normal(method, x, f):
    """On [0, 1], with a standard deviation of ½. Rows are mirrored into the accurate lower tail."""
    side = np.where(f < 0.5, -2.0, 2.0)
    first, last = special.ndtr(side * -f), special.ndtr(side * (1 - f))
    if method == "ppf":
        return f + special.ndtri(first + x * (last - first)) / side
    if method == "cdf":
        return (special.ndtr(side * (x - f)) - first) / (last - first)
    return -2 * (x - f) ** 2 - np.log(np.abs(last - first) * math.sqrt(math.pi / 2))


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [("log-density", "log_prob", "logpdf"), ("CDF", "cdf", "cdf"), ("quantile", "icdf", "ppf")],
)
def test_truncated_normal(race, name, ours, theirs):
    f, x, loss = F[: 2**14], Q[: 2**14], gibbs.Normal(support=(0, 1))
    np.testing.assert_allclose(
        truncated_normal(theirs, x, f), getattr(loss.given(f, scale=0.5), ours)(x), atol=1e-11
    )
    race(
        f"Truncated normal {name}, 2^14 different f",
        lambda: getattr(loss.given(f, scale=0.5), ours)(x),
        {"scipy.stats.truncnorm": lambda: getattr(stats.truncnorm, theirs)(x, -2 * f, 2 - 2 * f, f, 0.5)},
        target=10,
        limit=("the formula in scipy.special", lambda: truncated_normal(theirs, x, f)),
        atol=1e-11,
    )


def test_first_call(race):
    """Each lambda differs, so each has to be traced and tabulated."""
    f, seconds = F[: 2**14], {"quantile": [], "log Z on [0, 1]": []}
    for c in np.linspace(1, 2, 7):
        start = time.perf_counter()
        gibbs.from_residual(lambda u, c=c: np.sqrt(c + u * u)).given(f).icdf(0.9)
        middle = time.perf_counter()
        gibbs.from_residual(lambda u, c=c: np.sqrt(c + 2 * u * u), support=(0, 1)).given(f).log_partition()
        seconds["quantile"].append(middle - start)
        seconds["log Z on [0, 1]"].append(time.perf_counter() - middle)
    for name, times in seconds.items():
        typical = np.median(times)
        race.note(
            f"From a new lambda to its first {name}, 2^14",
            f"{typical * 1e3:.1f} ms",
            within=bool(typical < 0.01),
        )


def test_memory(race):
    p = students_loss().given(F, scale=2.0)
    extra = peak_bytes(lambda: p.cdf(Y)) - Y.nbytes
    race.note(
        "Memory of a user's CDF beyond its output, 2^20", f"{extra / 2**20:.2f} MiB", within=extra < 2**21
    )
