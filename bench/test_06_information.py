"""Information"""

import numpy as np
import pytest
from harness import peak_bytes
from peers import jax, torch, with_jax, with_torch
from scipy import integrate, special, stats

import gibbs

classes = gibbs.CrossEntropy().given


def logits(rows, width, gap=None):
    teacher, noise = np.random.default_rng(0).standard_normal((2, rows, width), dtype=np.float32)
    return 2 * teacher, 2 * noise if gap is None else 2 * teacher + gap * noise


def log_softmax(xp, x):
    return torch.log_softmax(x, -1) if xp is torch else jax.nn.log_softmax(x)


def shifted(xp, x):
    return x - xp.amax(x, -1)[:, None]


def plain_kl(xp, a, b):
    log_q = log_softmax(xp, a)
    return (xp.exp(log_q) * (log_q - log_softmax(xp, b))).sum(-1)


def fused_kl(xp, a, b):
    a, b = shifted(xp, a), shifted(xp, b)
    q = xp.exp(a)
    return (q * (a - b)).sum(-1) / q.sum(-1) + xp.log(xp.exp(b).sum(-1) / q.sum(-1))


def plain_entropy(xp, a):
    log_q = log_softmax(xp, a)
    return -(xp.exp(log_q) * log_q).sum(-1)


def fused_entropy(xp, a):
    a = shifted(xp, a)
    q = xp.exp(a)
    return xp.log(q.sum(-1)) - (q * a).sum(-1) / q.sum(-1)


def peers_of(plain, fused, *arrays):
    """Each compiler gets the usual formula, and one with the fewest exponentials."""

    return {
        "torch": with_torch(plain, *arrays),
        "torch.compile": with_torch(fused, *arrays, compiled=True),
        "torch.compile, log_softmax": with_torch(plain, *arrays, compiled=True),
        "JAX": with_jax(fused, *arrays),
        "JAX, log_softmax": with_jax(plain, *arrays),
    }


@pytest.mark.parametrize(
    ("work", "shape", "gap", "target"),
    [
        ("KL from float32 logits, 8,192 × 1,000", (8192, 1000), None, 3),
        ("The same where q is nearly p, with full relative accuracy", (8192, 1000), 0.05, None),
        ("KL from float32 logits, 2^19 × 10", (1 << 19, 10), None, None),
    ],
    ids=["wide", "near", "narrow"],
)
def test_kl_from_logits(race, work, shape, gap, target):
    a, b = logits(*shape, gap)
    peers = peers_of(plain_kl, fused_kl, a, b)
    race(
        work, lambda: gibbs.kl_divergence(classes(a), classes(b)), peers, target=target, rtol=1e-5, atol=5e-6
    )


def test_entropy_from_logits(race):
    a, _ = logits(8192, 1000)
    peers = peers_of(plain_entropy, fused_entropy, a)
    race(
        "Entropy from float32 logits, 8,192 × 1,000", lambda: classes(a).entropy(), peers, target=3, rtol=1e-5
    )


def test_kl_needs_no_temporaries(race):
    a, b = logits(8192, 1000)
    peak = peak_bytes(lambda: gibbs.kl_divergence(classes(a), classes(b)))
    race.note("Peak memory of that KL, on 66 MB of logits", f"{peak / 1e3:.0f} kB", within=peak < 1e6)


def test_kl_across_families(race):
    f = np.random.default_rng(0).normal(size=1024)
    q, p = gibbs.StudentT(4.5).given(f), gibbs.AbsoluteError().given(0.0)
    log_z = -stats.t.logpdf(0, 4.5)

    def integrand(y, f):
        log_q = -2.75 * np.log1p((y - f) ** 2 / 4.5) - log_z
        return np.exp(log_q) * (log_q + np.abs(y) + np.log(2))

    def by_tanhsinh():
        halves = integrate.tanhsinh(
            integrand, [[-np.inf], [0]], [[0], [np.inf]], args=(f,), rtol=1e-10, minlevel=4
        )
        return halves.integral.sum(axis=0)

    race(
        "KL of StudentT from Laplace, 1,024 pairs",
        lambda: gibbs.kl_divergence(q, p),
        {"SciPy tanhsinh": by_tanhsinh},
        rtol=1e-8,
    )


def test_truncated_normal_moments(race):
    f = np.random.default_rng(0).normal(size=1024)
    p = gibbs.SquaredError(support=(0, 1)).given(f, scale=np.sqrt(2))

    def by_formula():
        ends = np.array([-f, 1 - f])
        heights = np.exp(-ends * ends / 2) / (np.sqrt(2 * np.pi) * np.diff(special.ndtr(ends), axis=0))
        return 1 + ends[0] * heights[0] - ends[1] * heights[1] - (heights[0] - heights[1]) ** 2

    peers = {
        "scipy.stats": lambda: stats.truncnorm.var(-f, 1 - f),
        "the formula in scipy.special": by_formula,
    }
    race("Variance of 1,024 truncated normals", p.var, peers, rtol=1e-8)
