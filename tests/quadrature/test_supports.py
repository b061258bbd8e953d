"""The support classes, and built-in losses on each kind of support."""

import copy
import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs
from gibbs import Finite, Integers

DISCRETE = [Integers(), Integers(0), Integers(high=-3), Integers(2, 2), Finite([0.1]), Finite([3, -1, 2.5])]


@pytest.mark.parametrize("support", DISCRETE, ids=repr)
def test_a_support_is_a_value(support):
    for same in (
        eval(repr(support), vars(gibbs).copy() | {"Integers": Integers, "Finite": Finite}),
        pickle.loads(pickle.dumps(support)),
        copy.deepcopy(support),
    ):
        assert same == support
        assert hash(same) == hash(support)
    assert sum(other == support for other in DISCRETE) == 1
    assert b"_model" not in pickle.dumps(support)
    for name in ("low", "values"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(support, name, 1)


def test_the_first_pickle_format_opens():
    saved = b"ccopyreg\n__newobj__\n(cgibbs\nIntegers\ntR(dVversion\nI%d\nsVlow\nI1\nsVhigh\nNsb."
    assert pickle.loads(saved % 1) == Integers(1)
    with pytest.raises(ValueError, match="upgrade gibbs"):
        pickle.loads(saved % 2)


def test_equal_sets_have_one_form():
    assert Integers(-inf, inf) == Integers()
    assert Integers(np.int8(1), 4.0) == Integers(1, 4)
    assert Finite(np.array([2, 1])) == Finite({1.0, 2.0}) == Finite(range(1, 3))
    assert gibbs.Huber(support=(-inf, inf)) == gibbs.Huber()
    assert gibbs.Huber(support=np.array([0, 1])) == gibbs.Huber(support=[0.0, 1.0])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Integers(3, 2), ValueError, "low must not be above high"),
        (lambda: Integers(0.5), ValueError, "low must be None or a whole number"),
        (lambda: Integers(inf), ValueError, "low must be"),
        (lambda: Integers(0, nan), ValueError, "high must be"),
        (lambda: Integers(0, 10**400), ValueError, "high must be"),
        (lambda: Integers("0"), TypeError, "low must be"),
        (lambda: Finite([]), ValueError, "at least one"),
        (lambda: Finite([[1, 2]]), ValueError, "flat sequence"),
        (lambda: Finite([1, nan]), ValueError, "finite; got nan at index 1"),
        (lambda: Finite([1, 2, 1]), ValueError, "distinct; got 1.0"),
        (lambda: Finite(["a"]), TypeError, "real numbers"),
        (lambda: Finite([1j]), TypeError, "real numbers"),
        (lambda: gibbs.Huber(support=(1, 1)), ValueError, "low < high"),
        (lambda: gibbs.Huber(support=(0, nan)), ValueError, "low < high"),
        (lambda: gibbs.Huber(support=(0, 1, 2)), ValueError, "Finite"),
        (lambda: gibbs.Huber(support=(0, None)), TypeError, "inf for an open end"),
        (lambda: gibbs.Huber(support=Integers), TypeError, "support must be"),
        (lambda: gibbs.Huber(support="01"), TypeError, "support must be"),
    ],
)
def test_a_bad_support_is_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("n", [1, 5, 40, 3000])
@pytest.mark.parametrize("support", [(0, 1), (0.5, inf), (-inf, -1), (-30, 50)])
def test_truncated_normal(support, n):
    rng = np.random.default_rng(n)
    f, sigma = rng.normal(0, 3, n), rng.uniform(0.1, 2, n)
    peer = stats.truncnorm((support[0] - f) / sigma, (support[1] - f) / sigma, f, sigma)
    y = peer.rvs(size=n, random_state=rng)
    found = gibbs.SquaredError(support=support).given(f, scale=np.sqrt(2) * sigma).log_prob(y)
    assert_allclose(found, peer.logpdf(y), rtol=1e-10, atol=1e-10)


def test_a_prediction_outside_the_support():
    p = gibbs.SquaredError(support=(0, 1)).given(-1.0, scale=0.1)
    assert p.log_partition() == pytest.approx(-105.30325635547416, rel=1e-12)
    assert p.log_prob_and_grad(0.25)[1] == pytest.approx(49.00975883265395, rel=1e-10)


@pytest.mark.parametrize("copies", [1, 20, 2500])
@pytest.mark.parametrize("distance", [30, 1e3, 1e5, 1e8, 1e12, 1e30, 1e100])
def test_log_prob_far_outside_the_support(distance, copies):
    y = np.resize([0, 0.3, 4], copies) / distance
    with mp.workdps(260):
        log_z = mp.log(mp.sqrt(mp.pi) / 2 * mp.erfc(distance))
        expected = np.resize([float(-((mp.mpf(x) + distance) ** 2) - log_z) for x in y[:3]], copies)
    assert_allclose(
        gibbs.SquaredError(support=(0, 1)).given(np.full(copies, -distance)).log_prob(y), expected, rtol=1e-11
    )
    assert_allclose(gibbs.SquaredError(support=(-inf, 0)).given(distance).log_prob(-y), expected, rtol=1e-11)


@pytest.mark.parametrize("f", [-1e6, 1e13, -1e200])
def test_other_losses_far_outside_the_support(f):
    y = np.array([5.0, 5.25, 6.0])
    from_near_end = y - 5 if f < 0 else 6 - y
    for loss in (
        gibbs.AbsoluteError(support=(5, 6)),
        gibbs.Huber(support=(5, 6)),
        gibbs.LogCosh(support=(5, 6)),
    ):
        assert_allclose(loss.given(f).log_prob(y), -from_near_end - np.log(-np.expm1(-1)), atol=1e-11)
    for support in (Integers(5, 6), Finite([5, 6])):
        found = gibbs.AbsoluteError(support=support).given(f).log_prob(y[::2])
        assert_allclose(found, -from_near_end[::2] - np.log1p(np.exp(-1)), atol=1e-11)
    found = gibbs.AbsoluteError(support=Integers(5)).given(-abs(f)).log_prob(7)
    assert found == pytest.approx(np.log(-np.expm1(-1)) - 2, abs=1e-11)


@pytest.mark.parametrize(
    ("support", "inside", "outside"),
    [
        ((0, 1), [0, 1], [-1e-300, 1.5, inf]),
        ((0, inf), [0, 1e3], [-1, -inf, inf]),
        (Integers(0, 9), [0, 9], [-1, 0.5, 10]),
        (Integers(), [-4, 1e17], [0.5, 1e-300, inf]),
        (Finite([0.1, 2, 7]), [0.1, 7], [0, 0.3, 8]),
    ],
)
@pytest.mark.parametrize("n", [1, 30])
def test_outside_the_support(support, inside, outside, n, isa):
    y = np.array([*inside, *outside, nan])[:, None] + np.zeros(n)
    p = gibbs.Huber(support=support).given(np.full(y.shape, 0.4) if n > 1 else 0.4, scale=2.0)
    logp, slope = p.log_prob_and_grad(y, wrt="y")
    assert np.isfinite(logp[:2]).all()
    assert (logp[2:5] == -inf).all() and (slope[2:5] == 0).all() and (p.energy(y)[2:5] == inf).all()
    assert np.isnan(logp[5]).all()
    _, grads = gibbs.Huber(support=support).given(0.4).log_prob_and_grad(outside, wrt=("f", "scale", "delta"))
    assert grads == (0, 0, 0)


def test_nan_stays_in_its_sample():
    f, scale = np.array([nan, 0.5, 0.5, 0.5, nan]), np.array([1, nan, 1, 1, 1])
    p = gibbs.Huber(support=(0, 1)).given(f, scale=scale, delta=[1, 1, nan, 1, 1])
    logp, grad = p.log_prob_and_grad([0.2, 0.2, 0.2, 0.2, 9])
    assert_array_equal(np.isnan([logp, grad, p.log_partition()]), [[True, True, True, False, True]] * 3)
    assert p.log_prob(0.2, weights=[0, 0, 0, 1, 0], reduce="sum") == logp[3]
    assert_array_equal(np.isnan(gibbs.Barron().given(f, scale=scale).log_partition()), [1, 1, 0, 0, 1])


LOSSES = [gibbs.SquaredError, gibbs.AbsoluteError, gibbs.Huber, gibbs.Pinball, gibbs.LogCosh, gibbs.StudentT]
LOSSES += [gibbs.EpsilonInsensitive, gibbs.Power, gibbs.Barron]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "support",
    [Integers(-3, 8), Integers(-20_000, 30_000), Finite(np.linspace(-5, 9, 700) ** 3)],
    ids=["short", "long", "finite"],
)
def test_sums_against_logsumexp(loss, support):
    rng = np.random.default_rng(0)
    f, scale = rng.normal(0, 20, 12), np.exp(rng.uniform(-1, 9, 12))
    y = (
        np.array(support.values)
        if isinstance(support, Finite)
        else np.arange(support.low, support.high + 1.0)
    )
    energies = loss().given(f[None], scale=scale[None]).energy(y[:, None])
    assert_allclose(
        loss(support=support).given(f, scale=scale).log_partition(),
        special.logsumexp(-energies, axis=0),
        rtol=1e-13,
        atol=1e-10,
    )


def test_a_python_loss_is_not_called_outside_its_support():
    import math

    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_loss(lambda y, f: (math.log(y) - f) ** 2, support=(0, inf))
    assert_allclose(loss.given(0.0).log_prob([-1.0, 1.0]), [-inf, -np.log(np.pi) / 2 - 0.25])


@pytest.mark.parametrize("n", [1, 20])
def test_a_confident_outcome_keeps_its_tiny_log_probability(n):
    f = np.linspace(0, 0.3, n)
    for support in (Finite([0, 1]), Integers(0, 1), Integers(0)):
        found = gibbs.SquaredError(support=support).given(f, scale=0.1).log_prob(0)
        assert_allclose(found, -np.exp(200 * f - 100), rtol=1e-11)
    counts = gibbs.from_loss(lambda y, f: special.gammaln(y + 1) - y * f + 7, support=Integers(0))
    assert_allclose(counts.given(f - 30).log_prob(0), -np.exp(f - 30), rtol=1e-11)
