"""Polynomials over a parameter that differs by sample, against SciPy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from quantile_cases import OPERATIONS
from scipy import special, stats

import gibbs
from gibbs import _core
from gibbs._algorithms.quantiles import patches

N = 2**13
RNG = np.random.default_rng(0)
Q, SHARE, F = RNG.random(N), RNG.random(N), RNG.normal(size=N)
DF = 2 + 5 * SHARE
STUDENT = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u * u / df), df=4.0)
GAMMA = gibbs.from_loss(lambda y, f: 2.5 * y * np.exp(-f) - 1.5 * np.log(y), support=(0, np.inf))
MIRRORED = gibbs.from_loss(lambda y, f: (3 - y) * np.exp(-f), support=(-np.inf, 3))
BETA = gibbs.from_loss(lambda y, f: -f * np.log(y - 1) - 2 * np.log(3 - y), support=(1, 3))
CASES = {
    "built-in t": (gibbs.StudentT().given(F, scale=1 + Q, df=DF), stats.t(DF, F, 1 + Q)),
    "user's t": (STUDENT.given(F, scale=1 + Q, df=DF), stats.t(DF, F, 1 + Q)),
    "power": (gibbs.Power().given(0.0, p=2 + SHARE), stats.gennorm(2 + SHARE)),
    "amounts": (GAMMA.given(SHARE), stats.gamma(2.5, scale=np.exp(SHARE) / 2.5)),
    "below an end": (MIRRORED.given(SHARE), stats.weibull_max(1, 3, np.exp(SHARE))),
    "between ends": (BETA.given(1 + SHARE), stats.beta(2 + SHARE, 3, 1, 2)),
}
THEIRS = {"cdf": "cdf", "sf": "sf", "log_cdf": "logcdf", "log_sf": "logsf", "icdf": "ppf", "isf": "isf"}


@pytest.fixture(autouse=True)
def _patch_small_batches(monkeypatch):
    monkeypatch.setattr(patches, "SAMPLES_A_FIT_BY_FORMULA", patches.SAMPLES_A_FIT_BY_INTEGRALS)


def by_patches(p, name, points):
    """NaN where they would hand over."""
    args = (points, *p._args)
    kernel = patches.patch_kernel(p.loss._family, OPERATIONS[name], args, points.shape)
    return _core.evaluate(kernel, OPERATIONS[name], args) if kernel else points * np.nan


@pytest.mark.parametrize("case", CASES)
def test_patches_alone_match_scipy(case, isa):
    p, peer = CASES[case]
    y = peer.ppf(Q)
    for name, theirs in THEIRS.items():
        points = Q if name in ("icdf", "isf") else y
        found = by_patches(p, name, points)
        covered = ~np.isnan(found)
        assert covered.mean() > (0.5 if case == "power" else 0.98), name
        if points is Q:
            found, expected = (peer.cdf if name == "icdf" else peer.sf)(found), Q
        else:
            expected = getattr(peer, theirs)(y)
        assert_allclose(found[covered], expected[covered], rtol=2e-11, err_msg=name)


@pytest.mark.parametrize("loss", [gibbs.StudentT(), STUDENT], ids=["built-in", "user's"])
def test_far_tails_medians_and_special_values(loss):
    p = loss.given(0.0, df=DF)
    for q in 1e-25, 0.5:
        assert not np.isnan(by_patches(p, "icdf", np.full(N, q))).all()
        assert_allclose(special.stdtr(DF, p.icdf(q)), q, rtol=1e-11)
    assert_allclose(p.icdf(0.5), 0, atol=1e-14)
    assert_allclose(p.sf(1e4), special.stdtr(DF, -1e4), rtol=1e-11)
    y, q, df = 3 * F, Q.copy(), DF.copy()
    y[:4], q[:4], df[4] = [-np.inf, np.inf, np.nan, 1e30], [0, 1, np.nan, 1e-90], np.nan
    assert_allclose(loss.given(0.0, df=df).cdf(y), special.stdtr(df, y), rtol=1e-11)
    assert_allclose(loss.given(0.0, df=df).icdf(q)[:3], [-np.inf, np.inf, np.nan])
    assert_allclose(special.stdtr(df, loss.given(0.0, df=df).icdf(q))[3:], (q + 0 * df)[3:], rtol=1e-11)


def test_draws_grids_and_float32():
    p = STUDENT.given(0.0, df=DF)
    assert_allclose(special.stdtr(DF, p.sample(rng=1)), np.random.default_rng(1).random(N), rtol=1e-9)
    y, df = np.linspace(-9, 9, 100)[:, None], DF[None, :64]
    assert_allclose(STUDENT.given(0.0, df=df).cdf(y), special.stdtr(df, y), rtol=1e-11)
    single = STUDENT.given(np.zeros(N, np.float32), df=DF).cdf(1.5)
    assert single.dtype == np.float32
    assert_allclose(single, special.stdtr(DF, 1.5), rtol=1e-6)


def test_a_feature_between_the_nodes_of_the_shape_is_not_missed():
    loss = gibbs.from_residual(lambda u, c: (u - np.exp(-(((c - 2.7183) / 1e-5) ** 2))) ** 2 / 2, c=2.0)
    c = np.append(2.7183, 2 + SHARE[:2047])
    centre = np.exp(-(((c - 2.7183) / 1e-5) ** 2))
    assert_allclose(loss.given(0.0, c=c).cdf(0.3), special.ndtr(0.3 - centre), rtol=1e-10)


def test_a_kink_that_moves_with_the_shape():
    delta, y = 0.5 + SHARE, 2 * F
    p = gibbs.Huber().given(0.0, delta=delta)
    apart = np.concatenate([p[i : i + 1024].cdf(y[i : i + 1024]) for i in range(0, N, 1024)])
    assert_allclose(p.cdf(y), apart, rtol=1e-11)
    assert_allclose(p.icdf(apart), y, rtol=1e-9, atol=1e-10)


def test_shapes_beside_ones_that_cannot_be_normalised():
    loss, c = gibbs.from_residual(lambda u, c: c * np.log1p(np.abs(u)), c=2.0), 1.2 + SHARE[:2048] / 2
    assert_allclose(loss.given(0.0, c=c).sf(2.0), 3 ** (1 - c) / 2, rtol=1e-10)
    with pytest.raises(gibbs.NotNormalizableError):
        loss.given(0.0, c=np.append(c, 0.99)).sf(2.0)
    with pytest.raises(ValueError, match=r"df must be positive.* at index 8192"):
        gibbs.StudentT().given(0.0, df=np.append(DF, -1)).cdf(0.5)


def test_the_bits_depend_on_neither_the_cache_nor_the_threads(set_threads):
    p = STUDENT.given(0.0, df=DF)
    patches._fit.cache_clear()
    set_threads(1)
    cold = p.cdf(F)
    patches._fit.cache_clear()
    set_threads(2)
    p.cdf(5 * F)
    assert_array_equal(p.cdf(F), cold)
