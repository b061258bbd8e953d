"""Entropy, cross-entropy and KL from logits, against mpmath on every instruction set."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gibbs

inf, nan = np.inf, np.nan
classes = gibbs.CrossEntropy().given
binary = gibbs.BinaryCrossEntropy().given
RTOL = {"f4": 2e-5, "f8": 5e-14}


def exact(a, b, a_temperature=1.0, b_temperature=1.0):
    """H(q), H(q, p) and KL for one row."""
    with mp.workdps(70):
        logs = []
        for logits, temperature in ((a, a_temperature), (b, b_temperature)):
            scaled = [mp.mpf(float(x)) / float(temperature) for x in logits]
            log_z = mp.log(mp.fsum(map(mp.exp, scaled)))
            logs.append([x - log_z for x in scaled])
        entropy, cross = (
            -mp.fsum(mp.exp(q) * p for q, p in zip(logs[0], log, strict=True) if q > -inf) for log in logs
        )
        return float(entropy), float(cross), float(cross - entropy)


def all_three(q, p):
    return np.stack([q.entropy(), gibbs.cross_entropy(q, p), gibbs.kl_divergence(q, p)], axis=-1)


@cache
def rows(width, dtype):
    rng = np.random.default_rng(width)
    eps = np.finfo(dtype).eps
    gaps = np.array([3, 1, 0.5, 0.3, 1e-2, 1e-4, 300 * eps, 3, 1e-3, 1e-3, 1e-3, 1e-3, 0, 0, 1, 1, 1e-2])
    a = 2 * rng.normal(size=(len(gaps), width))
    a[7:9, 0] += 40  # confident
    b = a + gaps[:, None] * rng.normal(size=a.shape)
    b[9] += 1000  # the same distribution, shifted
    a[10, 1] = -inf
    a[11, -1] = b[11, -1] = -inf
    a[11, 0] = b[11, 0] = -inf if width > 3 else 0
    a[16, 0], b[16, 0] = -2000, -8
    temperatures = np.ones((2, len(gaps)), dtype)
    temperatures[:, 12:16] = [[2, 1, 0.7, 30], [2.001, 1.2, 0.7, 0.5]]
    a, b = a.astype(dtype), b.astype(dtype)
    return a, b, temperatures, np.array([exact(*row) for row in zip(a, b, *temperatures, strict=True)])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [2, 3, 17, 64, 65, 300])
def test_classes(isa, width, dtype):
    a, b, temperatures, expected = rows(width, dtype)
    found = all_three(classes(a, scale=temperatures[0]), classes(b, scale=temperatures[1]))
    assert found.dtype == dtype
    assert_allclose(found, expected, rtol=RTOL[dtype], atol=1e-60)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_binary(isa, dtype):
    a = np.array([0, 0, 1, -30, 30, 1e-3, -1e-6, 5, -5], dtype)
    b = np.array([40, 1e-5, 1.0001, -30.01, -30, 2e-3, 1e-6, 2, -4000], dtype)
    expected = [exact([0, x], [0, y]) for x, y in zip(a, b, strict=True)]
    assert_allclose(all_three(binary(a), binary(b)), expected, rtol=RTOL[dtype])
    sure = gibbs.kl_divergence(binary([inf, inf, -inf, 0, nan]), binary([inf, 0, inf, -inf, 0]))
    assert_allclose(sure, [0, np.log(2), inf, inf, nan])


def test_hard_case():
    assert_allclose(gibbs.kl_divergence(binary(0.0), binary(40.0)), 19.306852819440056, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [3, 100])
def test_masks_and_nan_stay_in_their_rows(isa, width, dtype):
    a, b = np.zeros((2, 8, width), dtype)
    a[0, 0], b[0, 0] = -5000, -inf  # q's mass there underflows, but is not 0
    a[1, -1], b[2, 0] = nan, nan
    a[3], b[4] = -inf, -inf
    a[5, 0] = b[5, 0] = np.finfo(dtype).min
    a[6, 1:] = -inf
    expected = [inf, nan, nan, nan, nan, 0, np.log(width), 0]
    assert_allclose(gibbs.kl_divergence(classes(a), classes(b)), expected, rtol=1e-6)
    assert_array_equal(np.isfinite(gibbs.cross_entropy(classes(a), classes(b))), np.isfinite(expected))
    assert not np.signbit(classes(a[6]).entropy())


@pytest.mark.parametrize("width", [1, 5, 200])
def test_kl_to_itself_is_exactly_zero(isa, width):
    p = classes(np.random.default_rng(0).normal(size=(40, width)).astype("f4"), scale=0.7)
    assert_array_equal(gibbs.kl_divergence(p, p), 0)


def test_a_very_long_float32_row():
    a, b = np.random.default_rng(0).normal(size=(2, 2_000_000)).astype("f4")
    assert_allclose(
        all_three(classes(a), classes(b)), all_three(classes(a.astype(float)), classes(b)), rtol=2e-6
    )


def test_layouts_types_events_and_threads(set_threads):
    a, b = np.random.default_rng(0).normal(size=(2, 300, 4, 90))
    kl = gibbs.kl_divergence(classes(a), classes(b))
    set_threads(1)
    assert_array_equal(gibbs.kl_divergence(classes(np.asfortranarray(a)), classes(b.astype(">f8"))), kl)
    assert_allclose(gibbs.kl_divergence(classes(a, event_ndim=1), classes(b, event_ndim=1)), kl.sum(axis=1))
    assert_array_equal(gibbs.kl_divergence(classes(a[0, 0]), classes(b))[0, 0], kl[0, 0])
    for q, p in ((a.astype("f4"), b), (a, b.astype("f4"))):
        mixed = gibbs.kl_divergence(classes(q), classes(p))
        assert mixed.dtype == np.float64
        assert_allclose(mixed, kl, rtol=1e-6)
    assert gibbs.kl_divergence(classes(a[:0]), classes(b[:0])).shape == (0, 4)
    with pytest.raises(ValueError, match="scale must be"):
        gibbs.kl_divergence(classes(a[0], scale=[1, 1, 0, 1]), classes(b[0]))
