"""Numeric integration"""

import itertools

import numpy as np
from harness import peak_bytes
from scipy import integrate

import gibbs

N = 2**14
RTOL = 1e-10


def pseudo_huber(y, f):
    return np.sqrt(1 + (3 * (y - f)) ** 2) - 1


def first_log_z(support, f):
    """The peers remember nothing between calls, so gibbs gets a loss that it has not seen."""
    shifts = itertools.count()

    def call():
        shift = next(shifts) / 1024
        loss = gibbs.from_loss(lambda y, f: pseudo_huber(y, f) + shift, support=support)
        return loss.given(f).log_partition() + shift

    return call


def scipy_peers(energy, f, low, high):
    def density(y, f):
        return np.exp(-energy(y, f))

    def one_by_one():
        return np.log([integrate.quad(density, low, high, (x,), epsabs=0, epsrel=RTOL)[0] for x in f])

    def as_one_vector():
        return np.log(integrate.quad_vec(lambda y: density(y, f), low, high, epsrel=RTOL, norm="max")[0])

    def tanh_sinh():
        # Its first error estimates are too hopeful to reach the tolerance.
        return np.log(integrate.tanhsinh(density, low, high, args=(f,), rtol=RTOL, minlevel=5).integral)

    return {
        "scipy quad": one_by_one,
        "scipy quad_vec": as_one_vector,
        "scipy tanhsinh": tanh_sinh if hasattr(integrate, "tanhsinh") else None,
    }


def test_log_z_per_sample_through_from_loss(race):
    f = np.random.default_rng(0).uniform(0, 1, N)
    race(
        "From a new from_loss to log Z of pseudo-Huber on [0, 1], 2^14 predictions",
        first_log_z((0, 1), f),
        scipy_peers(pseudo_huber, f, 0, 1),
        target=3,
        rtol=0,
        atol=RTOL,
    )


def test_log_z_per_sample_on_a_half_line(race):
    f = np.random.default_rng(0).uniform(0, 10, N // 4)
    peers = scipy_peers(pseudo_huber, f, 0, np.inf)
    del peers["scipy tanhsinh"]  # it misses the tolerance here
    race(
        "The same on [0, ∞), 2^12 predictions",
        first_log_z((0, np.inf), f),
        peers,
        rtol=0,
        atol=10 * RTOL,
    )


def test_barron_with_a_shape_per_sample(race):
    rng = np.random.default_rng(0)
    y, f, alpha = rng.normal(size=2**18), rng.normal(size=2**18), rng.uniform(0, 2, 2**18)
    race(
        "Barron's log_prob and its gradients in f and α, with an α for each of 2^18 samples",
        lambda: gibbs.Barron().given(f, alpha=alpha).log_prob_and_grad(y, wrt=("f", "alpha")),
        limit=("one α for all", lambda: gibbs.Barron(0.5).given(f).log_prob_and_grad(y, wrt=("f", "alpha"))),
    )


def test_memory_does_not_grow_with_the_samples(race):
    loss = gibbs.from_loss(pseudo_huber, support=(0, 1))
    extra = []
    for n in (2**12, 2**18):
        p = loss.given(np.linspace(0, 1, n))
        extra.append(peak_bytes(p.log_partition) - 8 * n)
    race.note(
        "Arrays held beyond the output by log Z for each sample, at 2^12 and 2^18 samples",
        " and ".join(f"{size / 1024:.0f} KiB" for size in extra),
        within=max(extra) < 2**20,
    )
