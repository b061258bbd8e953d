"""A seeded family of random losses against mpmath: log Z is within the tolerance and within its own error."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest

import gibbs
from gibbs import _core
from gibbs._algorithms import integration

MP = SimpleNamespace(abs=abs, log1p=mp.log1p, sqrt=mp.sqrt, maximum=max, where=lambda c, a, b: a if c else b)

TERMS = [
    lambda xp, x, c: xp.abs(x) ** (0.4 + 2 * c),
    lambda xp, x, c: (0.7 + 2 * c) * xp.log1p(x * x),
    lambda xp, x, c: xp.sqrt(1 + x * x) + 0.9 * c * x,
    lambda xp, x, c: xp.maximum(c * x, (c - 1) * x),
    # The rest do not confine on their own.
    lambda xp, x, c: xp.where(x > 0, 3 * c, 0.0),
    lambda xp, x, c: -8 * c / (1 + x * x),
    lambda xp, x, c: c * xp.maximum(x, 0) ** 2,
]


def random_problem(seed):
    """A sum of up to three terms, each with its own centre and width, on a random support."""
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-3, 3)
    kinds = [rng.integers(4), *rng.integers(len(TERMS), size=rng.integers(3))]
    parts = [
        (TERMS[k], rng.normal(0, 2) * unit, unit * 10 ** rng.uniform(-1, 1), rng.uniform(0.1, 0.9))
        for k in kinds
    ]
    low, high = np.sort(rng.normal(0, 4, 2)) * unit
    support = [(-np.inf, np.inf), (low, np.inf), (-np.inf, high), (low, high)][rng.integers(4)]

    def energy(xp, y):
        return sum(term(xp, (y - centre) / width, c) for term, centre, width, c in parts)

    marks = {centre + step * width for _, centre, width, _ in parts for step in (-10, -1, 0, 1, 10)}
    return (
        energy,
        support,
        sorted({*support, *(mark for mark in marks if support[0] < mark < support[1])}),
        unit,
    )


def exact_log_z(energy, points, unit):
    finite = [mp.mpf(point) for point in points if np.isfinite(point)]
    floor = min(energy(MP, point) for point in finite)

    def density(y):
        excess = energy(MP, y) - floor
        return mp.exp(-excess) if excess < 1000 else mp.mpf(0)

    parts = [mp.quad(density, finite, error=True)] if len(finite) > 1 else []
    for end, start, sign in ((points[0], finite[0], -1), (points[-1], finite[-1], 1)):
        if np.isinf(end):
            # In the logarithm of the distance, where a heavy tail decays exponentially.
            def tail(t, start=start, sign=sign):
                return density(start + sign * unit * mp.expm1(t)) * unit * mp.exp(t)

            parts.append(mp.quad(tail, [0, 1, 3, 6, 12, 120], error=True))
    total, error = map(sum, zip(*parts, strict=True))
    assert error < 1e-15 * total
    return float(mp.log(total) - floor)


@pytest.mark.parametrize("seed", range(24))
def test_against_mpmath(seed):
    energy, support, points, unit = random_problem(seed)
    with mp.workdps(20):
        exact = exact_log_z(energy, points, unit)
    traced = gibbs.from_loss(lambda y, f: energy(np, y), support=support)
    with pytest.warns(gibbs.SlowLossWarning):
        opaque = gibbs.from_loss(lambda y, f: energy(np, np.asarray(y, float)), support=support)
    size = max(1, abs(exact))
    for loss in (traced, opaque):
        for f in (0.0, np.linspace(-3, 3, 9)):
            found = loss.given(f).integrate_partition()
            assert np.all(found.error <= 1e-10 * size)
            assert np.all(abs(found.log_z - exact) <= found.error + 1e-15 * size)


@pytest.mark.parametrize("seed", range(24, 64))
def test_the_parts_of_an_integral_add_up(seed):
    energy, support, _, unit = random_problem(seed)
    loss = gibbs.from_loss(lambda y, f: energy(np, y), support=support)
    cuts = np.r_[-np.inf, np.sort(np.random.default_rng(seed).standard_cauchy(20)) * unit, np.inf]
    parts = _core.evaluate(
        integration.log_integral_kernel(loss._family),
        _core.LOG_PARTITION,
        (0.0, 0.0, 1.0, cuts[:-1], cuts[1:]),
    )
    assert np.logaddexp.reduce(parts) == pytest.approx(loss.given(0.0).log_partition(), rel=1e-13, abs=1e-10)
