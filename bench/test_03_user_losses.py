"""Losses of your own."""

import math
import statistics

import numpy as np
import pytest
from harness import timed_once
from peers import array_peers, with_numba
from scipy import stats

import gibbs

N = 2**20
DF = 4.5
STUDENT_LOG_Z = -float(stats.t.logpdf(0, DF))
C = 2.5
SOFT_POWER_LOG_Z = math.log(2 * math.pi / C / math.sin(math.pi / C))


def student(xp, y, f):
    u = y - f
    return -(DF + 1) / 2 * xp.log1p(u * u * (1 / DF)) - STUDENT_LOG_Z, (DF + 1) * u / (DF + u * u)


def student_sample(y, f):
    u = y - f
    return -(DF + 1) / 2 * math.log1p(u * u * (1 / DF)) - STUDENT_LOG_Z, (DF + 1) * u / (DF + u * u)


def soft_power(xp, y, f):
    u = y - f
    power = xp.exp(C * xp.log(xp.abs(u)))
    return -xp.log1p(power) - SOFT_POWER_LOG_Z, C * power / (u * (1 + power))


def soft_power_sample(y, f):
    u = y - f
    power = math.exp(C * math.log(abs(u)))
    return -math.log1p(power) - SOFT_POWER_LOG_Z, C * power / (u * (1 + power))


def value_and_gradient(loss, y, f):
    out = np.empty_like(f), np.empty_like(f)
    return lambda: loss.given(f).log_prob_and_grad(y, out=out)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_student(race, dtype):
    y, f = np.random.default_rng(0).normal(size=(2, N)).astype(dtype)
    loss = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=DF)
    is_double = dtype is np.float64
    race(
        "Student's t through from_residual" + ("" if is_double else ", float32"),
        value_and_gradient(loss, y, f),
        array_peers(student, y, f) | {"Numba": with_numba(student_sample, y, f)},
        target=1.5 if is_double else None,
        limit=("the built-in", value_and_gradient(gibbs.StudentT(DF), y, f)),
        at_most=1 / 0.8 if is_double else None,
        rtol=1e-9 if is_double else 1e-5,
    )


def test_a_loss_with_a_kink_and_a_power(race):
    y, f = np.random.default_rng(0).normal(size=(2, N))
    loss = gibbs.from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=C)
    peers = array_peers(soft_power, y, f) | {"Numba": with_numba(soft_power_sample, y, f)}
    race("log(1 + abs(u)^c) through from_residual", value_and_gradient(loss, y, f), peers)


@pytest.mark.parametrize("k", [3, 64])
def test_norm(race, k):
    y, f = np.random.default_rng(0).normal(size=(2, N // k, k))
    loss = gibbs.from_norm(lambda r, df: (df + k) / 2 * np.log1p(r * r / df), df=DF)
    log_z = -float(stats.multivariate_t(np.zeros(k), df=DF).logpdf(np.zeros(k)))
    out = np.empty(len(f)), np.empty_like(f)

    def formula(xp, y, f):
        u = y - f
        squared = (u * u).sum(-1)
        return -(DF + k) / 2 * xp.log1p(squared / DF) - log_z, u * ((DF + k) / (DF + squared))[:, None]

    race(
        f"Multivariate t through from_norm, {k} dimensions",
        lambda: loss.given(f).log_prob_and_grad(y, out=out),
        array_peers(formula, y, f),
    )


def test_first_log_partition(race):
    def first_log_z(width):
        loss = gibbs.from_residual(lambda u, c: np.log1p(np.abs(u / width) ** c), c=C)
        return loss.given(0.0).log_partition()

    times = []
    for width in np.linspace(1, 2, 22):
        log_z, seconds = timed_once(lambda width=width: first_log_z(width))
        assert log_z == pytest.approx(SOFT_POWER_LOG_Z + math.log(width), rel=1e-10)
        times.append(seconds)
    median = statistics.median(times)
    race.note(
        "From a new lambda to its first log Z (under 10 ms)", f"{median * 1e3:.2f} ms", within=median < 0.01
    )
