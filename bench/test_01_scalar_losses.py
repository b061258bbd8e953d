"""Scalar losses: value and gradient, 2^20 float64 samples, into reused arrays."""

import math

import numpy as np
import pytest
from harness import optional
from peers import array_peers, bare_pass, numba, numba_loop, with_numba

import gibbs

N = 2**20
sklearn_loss = optional("sklearn._loss")


def log_z(loss):
    return float(loss.given(0.0).log_partition())


SQUARED, ABSOLUTE, HUBER = log_z(gibbs.SquaredError()), math.log(2), log_z(gibbs.Huber(1.345))
PINBALL, STUDENT, LOG_COSH = log_z(gibbs.Pinball(0.9)), log_z(gibbs.StudentT(4.5)), math.log(math.pi / 2)
POWER, BARRON = log_z(gibbs.Power(1.5)), log_z(gibbs.Barron(0.5))

# Each loss is written twice for the peers: on arrays, and on one sample for Numba.


def squared(xp, y, f):
    u = y - f
    return -u * u - SQUARED, 2 * u


def squared_sample(y, f):
    u = y - f
    return -u * u - SQUARED, 2 * u


def absolute(xp, y, f):
    u = y - f
    return -xp.abs(u) - ABSOLUTE, xp.sign(u)


def absolute_sample(y, f):
    u = y - f
    return -abs(u) - ABSOLUTE, (1.0 if u > 0 else 0.0) - (1.0 if u < 0 else 0.0)


def huber(xp, y, f):
    u = y - f
    core = xp.clip(u, -1.345, 1.345)
    return core * (0.5 * core - u) - HUBER, core


def huber_sample(y, f):
    u = y - f
    core = min(max(u, -1.345), 1.345)
    return core * (0.5 * core - u) - HUBER, core


def pinball(xp, y, f):
    u = y - f
    slope = 0.4 + 0.5 * xp.sign(u)
    return -u * slope - PINBALL, slope


def pinball_sample(y, f):
    u = y - f
    slope = -0.1 if u < 0 else 0.9
    return -u * slope - PINBALL, slope


def binary(xp, y, f):
    odds = xp.exp(-xp.abs(f))
    return y * f - xp.clip(f, 0, None) - xp.log1p(odds), y - xp.where(f > 0, 1, odds) / (1 + odds)


def binary_sample(y, f):
    odds = math.exp(-abs(f))
    return y * f - max(f, 0.0) - math.log1p(odds), y - (1.0 if f > 0 else odds) / (1 + odds)


def student(xp, y, f):
    u = y - f
    return -2.75 * xp.log1p(u * u * (1 / 4.5)) - STUDENT, 5.5 * u / (4.5 + u * u)


def student_sample(y, f):
    u = y - f
    return -2.75 * math.log1p(u * u * (1 / 4.5)) - STUDENT, 5.5 * u / (4.5 + u * u)


def log_cosh(xp, y, f):
    u = y - f
    decay = xp.exp(-2 * xp.abs(u))
    return -xp.abs(u) - xp.log1p(decay) - LOG_COSH, xp.sign(u) * (1 - decay) / (1 + decay)


def log_cosh_sample(y, f):
    u = y - f
    decay = math.exp(-2 * abs(u))
    return -abs(u) - math.log1p(decay) - LOG_COSH, math.copysign((1 - decay) / (1 + decay), u)


def power(xp, y, f):
    # p is a parameter, so the peers do not get the square root that p = 1.5 would allow.
    u = y - f
    lowered = xp.exp(0.5 * xp.log(xp.abs(u)))
    return -lowered * xp.abs(u) - POWER, 1.5 * xp.sign(u) * lowered


def power_sample(y, f):
    u = y - f
    lowered = math.exp(0.5 * math.log(abs(u)))
    return -lowered * abs(u) - POWER, 1.5 * math.copysign(lowered, u)


def barron(xp, y, f):
    u = y - f
    w = u * u * (1 / 1.5)
    grown = xp.expm1(0.25 * xp.log1p(w))
    return -3 * grown - BARRON, u * (1 + grown) / (1 + w)


def barron_sample(y, f):
    u = y - f
    w = u * u * (1 / 1.5)
    grown = math.expm1(0.25 * math.log1p(w))
    return -3 * grown - BARRON, u * (1 + grown) / (1 + w)


def poisson(xp, y, f):
    rate = xp.exp(f)
    return y * f - rate - xp.lgamma(y + 1), y - rate


def poisson_sample(y, f):
    rate = math.exp(f)
    return y * f - rate - math.lgamma(y + 1), y - rate


def data(loss, n=N, dtype=np.float64):
    rng = np.random.default_rng(0)
    f = rng.normal(size=n)
    if isinstance(loss, gibbs.BinaryCrossEntropy):
        y = rng.random(n) < 0.5
    else:
        y = rng.poisson(np.exp(f + 1)) if isinstance(loss, gibbs.Poisson) else f + rng.standard_t(4, n)
    return y.astype(dtype), f.astype(dtype)


def with_sklearn(name, options, y, f):
    """It gives a multiple of the energy and of its gradient; `agree` converts them, outside the timing."""
    if sklearn_loss is None:
        return None
    loss, value, grad = getattr(sklearn_loss, name)(**options), np.empty_like(f), np.empty_like(f)
    return lambda: loss.loss_gradient(y, f, loss_out=value, gradient_out=grad, n_threads=2)


def run(race, work, loss, on_arrays, on_sample, sklearn=None, n=N, dtype=np.float64, **targets):
    y, f = data(loss, n, dtype)
    out = np.empty_like(f), np.empty_like(f)
    peers = array_peers(on_arrays, y, f) | {"Numba": with_numba(on_sample, y, f)}
    if sklearn:
        peers["scikit-learn"] = with_sklearn(*sklearn, y, f)

    def agree(peer, ours, theirs):
        if peer == "scikit-learn":
            factor = 2 if isinstance(loss, gibbs.SquaredError) else 1
            theirs = -factor * theirs[0] - log_z(loss), -factor * theirs[1]
        tolerance = 1e-11 if dtype == np.float64 else 1e-5
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(np.asarray(b), a, rtol=tolerance, atol=tolerance, err_msg=peer)

    def ours():
        return loss.given(f).log_prob_and_grad(y, out=out)

    race(work, ours, peers, limit=bare_pass(y, f, *out), check=agree, **targets)


SIMPLE = {
    "Squared error": (gibbs.SquaredError(), squared, squared_sample, ("HalfSquaredError", {})),
    "Absolute error": (gibbs.AbsoluteError(), absolute, absolute_sample, ("AbsoluteError", {})),
    "Huber": (gibbs.Huber(1.345), huber, huber_sample, ("HuberLoss", {"delta": 1.345})),
    "Pinball": (gibbs.Pinball(0.9), pinball, pinball_sample, ("PinballLoss", {"quantile": 0.9})),
}
TRANSCENDENTAL = {
    "Binary cross-entropy": (gibbs.BinaryCrossEntropy(), binary, binary_sample, ("HalfBinomialLoss", {})),
    "Student's t": (gibbs.StudentT(4.5), student, student_sample),
    "Log-cosh": (gibbs.LogCosh(), log_cosh, log_cosh_sample),
    "Power": (gibbs.Power(1.5), power, power_sample),
    "Barron": (gibbs.Barron(0.5), barron, barron_sample),
    "Poisson": (gibbs.Poisson(), poisson, poisson_sample),
}


@pytest.mark.parametrize("work", SIMPLE)
def test_memory_bound(race, work):
    run(race, work, *SIMPLE[work], at_most=1.2)


@pytest.mark.parametrize("work", TRANSCENDENTAL)
def test_transcendental(race, work):
    run(race, work, *TRANSCENDENTAL[work], target=3)


def test_scale_per_sample(race):
    loss = gibbs.SquaredError()
    y, f = data(loss)
    scale = np.exp(np.random.default_rng(1).normal(size=N) / 2)
    out = np.empty(N), (np.empty(N), np.empty(N))

    def formula(xp, y, f, scale):
        inverse = 1 / scale
        u = (y - f) * inverse
        return -u * u - xp.log(scale) - SQUARED, (2 * u * inverse, (2 * u * u - 1) * inverse)

    def loop(y, f, scale, value, grad_f, grad_scale):
        for i in numba.prange(len(y)):
            inverse = 1 / scale[i]
            u = (y[i] - f[i]) * inverse
            value[i] = -u * u - math.log(scale[i]) - SQUARED
            grad_f[i], grad_scale[i] = 2 * u * inverse, (2 * u * u - 1) * inverse
        return value, (grad_f, grad_scale)

    race(
        "Squared error, a scale per sample, both gradients",
        lambda: loss.given(f, scale=scale).log_prob_and_grad(y, ("f", "scale"), out=out),
        array_peers(formula, y, f, scale) | {"Numba": numba_loop(loop, y, f, scale, *np.empty((3, N)))},
        limit=bare_pass(y, f, scale, out[0], *out[1]),
        target=2,
    )


@pytest.mark.parametrize("work", ["Huber", "Binary cross-entropy", "Student's t"])
def test_float32(race, work):
    run(race, f"{work}, float32", *(SIMPLE | TRANSCENDENTAL)[work], dtype=np.float32)


@pytest.mark.parametrize("exponent", [10, 13, 16, 24])
def test_sizes(race, exponent):
    work = "Binary cross-entropy"
    run(race, f"{work}, 2^{exponent} samples", *TRANSCENDENTAL[work], n=2**exponent)


@pytest.mark.parametrize("work", ["Huber", "Binary cross-entropy"])
def test_threads(race, work):
    loss = (SIMPLE | TRANSCENDENTAL)[work][0]
    y, f = data(loss)

    def on(threads):
        out = np.empty(N), np.empty(N)

        def call():
            gibbs.set_num_threads(threads)
            return loss.given(f).log_prob_and_grad(y, out=out)

        return call

    race(f"{work}, 2 threads against 1", on(2), {"1 thread": on(1)}, rtol=0, atol=0)


def test_small_call(race):
    loss = gibbs.Huber()
    y, f = data(loss, 32)
    limit = ("NumPy's (y - f) ** 2", lambda: (y - f) ** 2)
    race("given(f).log_prob(y), 32 samples", lambda: loss.given(f).log_prob(y), limit=limit, at_most=5)
