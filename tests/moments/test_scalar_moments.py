"""Moments, modes, entropy and Fisher information of losses on one number."""

import math
import warnings

import mpmath as mp
import numpy as np
import pytest
from matrix import without_formulas
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, stats

import gibbs

inf, nan = np.inf, np.nan
SUMMARIES = ("mean", "var", "std", "mode", "entropy", "fisher")
WITH_FORMULAS = [
    gibbs.SquaredError(),
    gibbs.AbsoluteError(),
    gibbs.Huber([0.01, 1.345, 7.0, 100.0]),
    gibbs.Pinball([0.001, 0.3, 0.9]),
    gibbs.LogCosh(),
    gibbs.StudentT([0.3, 0.51, 0.6, 1.0, 1.0005, 1.5, 2.0, 2.1, 4.5, 59.0, 61.0, 1e9, inf]),
    gibbs.EpsilonInsensitive([0.0, 0.1, 30.0]),
    gibbs.Power([0.3, 0.5, 0.6, 1.0, 1.5, 8.0]),
    gibbs.Barron([0.0, 0.5, 2.0]),
]


def untraced(make, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gibbs.SlowLossWarning)
        loss = make(*args, **options)
    assert not loss.compiled
    return loss


@pytest.mark.parametrize("loss", WITH_FORMULAS, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("name", ["mean", "var", "entropy", "fisher", "crps"])
def test_the_integrator_agrees_with_the_formulas(loss, name):
    p = loss.given(np.ones((5, np.size([*loss.shape.values()] or 1))), scale=2.5)
    args = [np.array([[-1e4], [-3.0], [1.0], [1.2], [40.0]])] if name == "crps" else []
    by_formula = getattr(p, name)(*args)
    assert_allclose(getattr(without_formulas(p), name)(*args), by_formula, rtol=2e-9)


@pytest.mark.parametrize(
    ("p", "reference"),
    [
        (gibbs.SquaredError().given(1.0, scale=3.0), stats.norm(1, 3 / np.sqrt(2))),
        (gibbs.AbsoluteError().given(1.0, scale=3.0), stats.laplace(1, 3)),
        (gibbs.LogCosh().given(1.0, scale=3.0), stats.hypsecant(1, 3)),
        (gibbs.StudentT([1.5, 2, 2.5, 300]).given(1.0, scale=3.0), stats.t([1.5, 2, 2.5, 300], 1, 3)),
        (gibbs.StudentT(1).given(1.0), stats.cauchy(1)),
        (gibbs.Power(3).given(1.0, scale=3.0), stats.gennorm(3, 1, 3)),
        (gibbs.Pinball(0.2).given(1.0), stats.laplace_asymmetric(0.5, 1, 2.5)),
        (gibbs.SquaredError(support=(-1, 2)).given(0.0, scale=np.sqrt(2)), stats.truncnorm(-1, 2)),
        (gibbs.StudentT(1, support=(0, inf)).given(0.0), stats.halfcauchy()),
        (gibbs.from_residual(lambda u: u + np.exp(-u)).given(1.0, scale=3.0), stats.gumbel_r(1, 3)),
        (
            gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, inf)).given([0.3, 1, 50]),
            stats.gamma([0.3, 1, 50]),
        ),
        (
            gibbs.from_loss(lambda y, f: (f + 1) * np.log(y), support=(1, inf)).given([0.5, 1, 1.5, 2, 2.1]),
            stats.pareto([0.5, 1, 1.5, 2, 2.1]),
        ),
        (
            gibbs.from_loss(lambda y, f: np.log(y) + np.log(y) ** 2 / (2 * f * f), support=(0, inf)).given(
                [0.1, 3]
            ),
            stats.lognorm([0.1, 3]),
        ),
        (
            gibbs.from_loss(lambda y, f: f * y, support=gibbs.Integers(0)).given([0.01, 3]),
            stats.planck([0.01, 3]),
        ),
        (
            gibbs.from_loss(lambda y, f: 0 * y, support=gibbs.Finite(range(1, 7))).given(0.0),
            stats.randint(1, 7),
        ),
        (gibbs.Poisson().given(np.log([0.1, 7, 79, 81, 300])), stats.poisson([0.1, 7, 79, 81, 300])),
        (gibbs.BinaryCrossEntropy().given(2 * np.log(3), scale=2.0), stats.bernoulli(0.75)),
    ],
)
def test_against_scipy(p, reference):
    for name in ("mean", "var", "std", "entropy"):
        assert_allclose(getattr(p, name)(), getattr(reference, name)(), rtol=1e-9, atol=1e-13, err_msg=name)


def test_hard_cases():
    assert_allclose(gibbs.Huber(1.345).given(3.0).entropy(), 1.591695727688054, rtol=1e-14)
    assert_allclose(
        gibbs.SquaredError(support=(2000, inf)).given(0.0).var(), 6.249995312504882e-08, rtol=1e-8
    )


@pytest.mark.parametrize(
    ("distance", "low"), [(5.0, 5.0), (2000.0, 2000.0), (1e5, 1e5), (1e5, 0.0), (1e8, 0.0)]
)
def test_far_outside_the_support(distance, low):
    with mp.workdps(80):
        a = mp.mpf(distance)
        z = mp.sqrt(mp.pi) / 2 * mp.erfc(a)
        mean = mp.exp(-a * a) / (2 * z)
        square = 0.5 + a * mean
        excess, var, entropy = float(mean - a), float(square - mean**2), float(square + mp.log(z))
    p = gibbs.SquaredError(support=(low, inf)).given(low - distance)
    assert_allclose(p.mean(), low + excess, rtol=1e-9)
    assert_allclose([p.var(), p.entropy(), p.fisher()], [var, entropy, 4 * var], rtol=1e-7)
    assert p.mode() == low
    if distance >= 1e5:
        # It is exponential by now.
        assert_allclose(p.crps(low), 1 / (4 * distance), rtol=1e-6)
        assert_allclose(gibbs.kl_divergence(p, p.loss.given(low - 2 * distance)), 1 - np.log(2), rtol=1e-6)


def test_a_narrow_peak_far_from_zero_keeps_its_spread():
    for loss in (gibbs.from_residual(lambda u: u * u), gibbs.SquaredError(support=(0, inf))):
        p = loss.given(1e9, scale=1e-3)
        assert_allclose([p.var(), p.fisher()], [0.5e-6, 2e6], rtol=1e-8)
        assert_allclose(p.entropy(), np.log(np.pi * np.e * 1e-6) / 2, rtol=1e-8)
    far = gibbs.from_residual(lambda u: (u - 1e6) ** 2).given(0.0)
    assert_allclose([far.mean(), far.var(), far.mode()], [1e6, 0.5, 1e6], rtol=1e-9)


def test_peaks_finer_than_the_floats_around_them():
    p = gibbs.SquaredError(support=(0, inf)).given([1.7e9, 0.5, 9.0], scale=[1e-3, 1e-14, 1.0])
    free = gibbs.SquaredError().given([1.7e9, 0.5, 9.0], scale=[1e-3, 1e-14, 1.0])
    assert_allclose([p.std(), p.crps(p.mode())], [free.std(), free.crps(p.mode())], rtol=1e-10)
    exponential = gibbs.from_loss(lambda y, f: f * y, support=(0, inf)).given([1e-200, 1e200])
    assert_allclose(exponential.std(), [1e200, 1e-200], rtol=1e-9)


def test_two_far_wells():
    p = gibbs.from_residual(lambda u: np.minimum(u * u, (u - 1000) ** 2 - np.log(3))).given(0.0)
    assert_allclose([p.mean(), p.var(), p.mode(), p.fisher()], [750, 187500.5, 1000, 2], rtol=1e-9)


def test_a_standard_deviation_outlives_the_overflow_of_the_variance():
    p = gibbs.StudentT(4.0).given(0.0, scale=1e200)
    assert p.var() == inf
    assert_allclose(p.std(), np.sqrt(2) * 1e200)


def test_moments_that_do_not_exist():
    p = gibbs.from_residual(lambda u, a: a * np.log1p(u * u), a=1.0).given(
        0.0, a=[0.51, 1.0, 1.01, 1.5, 1.51]
    )
    assert_allclose(p.mean(), [nan, nan, 0, 0, 0], atol=1e-8)
    assert_allclose(p.var(), [nan, nan, inf, inf, 50], rtol=1e-8)
    assert gibbs.StudentT(1, support=(-inf, 0)).given(0.0).mean() == -inf
    zipf = gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1)).given([1.5, 2, 2.5, 3.5])
    reference = stats.zipf([1.5, 2, 2.5, 3.5])
    assert_allclose([zipf.mean(), zipf.var()], [reference.mean(), reference.var()], rtol=1e-8)


@pytest.mark.parametrize("name", SUMMARIES)
@pytest.mark.parametrize("loss", [gibbs.Barron(-1), gibbs.from_residual(lambda u: np.minimum(u * u, 9))])
def test_no_summary_without_a_finite_z(loss, name):
    with pytest.raises(gibbs.NotNormalizableError):
        getattr(loss.given(0.0), name)()


@pytest.mark.parametrize(
    ("p", "mode"),
    [
        (gibbs.Huber(support=(0, 1)).given([-1, 0.25, 7]), [0, 0.25, 1]),
        (gibbs.Pinball(0.9, support=gibbs.Integers(0)).given([-5, 2.8, 2.95]), [0, 2, 3]),
        (gibbs.SquaredError(support=gibbs.Finite([1, 2, 10])).given([-5, 5.9, 6.1, 50]), [1, 2, 10, 10]),
        (gibbs.Poisson().given(np.log([0.5, 7.5])), [0, 7]),
        (gibbs.BinaryCrossEntropy().given([-1, 2, inf]), [0, 1, 1]),
        (gibbs.from_residual(lambda u: u + np.exp(-u)).given(3.0), 3),
        (gibbs.from_residual(lambda u: np.sqrt(np.abs(u - 0.5))).given(1.0, scale=2.0), 2),
        (gibbs.from_residual(lambda u: 1000 + (u - 0.3) ** 2).given(0.0), 0.3),
        (gibbs.from_residual(lambda u: (u - 0.3) ** 4).given(0.0), 0.3),
        (gibbs.from_residual(lambda u: np.maximum(np.abs(u) - 1, 0)).given(5.0), 5),
        (gibbs.from_residual(lambda u: np.where(u < 0.5, inf, u)).given(0.0), 0.5),
        (gibbs.from_residual(lambda u: u * u, support=(0, 1)).given([-1, 0.25, 7]), [0, 0.25, 1]),
        (
            gibbs.from_loss(lambda y, f: y - (f - 1) * np.log(y), support=(0, inf)).given([0.3, 1, 50]),
            [0, 0, 49],
        ),
        (
            gibbs.from_loss(lambda y, f: ((y - f) / 1e4) ** 2, support=gibbs.Integers()).given(
                [-7.3, 1e6 + 0.6]
            ),
            [-7, 1e6 + 1],
        ),
        (gibbs.from_loss(lambda y, f: (y - f) ** 2, support=gibbs.Integers(0)).given([-7.3, 3.6]), [0, 4]),
        (gibbs.from_loss(lambda y, f: f * y, support=gibbs.Finite([1, 2, 10])).given([-1, 1]), [10, 1]),
    ],
)
def test_modes(p, mode):
    assert_allclose(p.mode(), mode, rtol=1e-12)


@pytest.mark.parametrize("support", [gibbs.Finite([0.1, 0.2]), (0.7, 0.9)], ids=repr)
def test_a_float32_mode_is_a_possible_outcome(support):
    p = gibbs.SquaredError(support=support).given(np.float32(0))
    assert np.isfinite(p.log_prob(p.mode()))


def test_fisher_at_kinks_and_jumps():
    check = gibbs.from_residual(lambda u: u * (0.3 - (u < 0)))
    assert_allclose(check.given(0.0, scale=2.0).fisher(), 0.21 / 4, rtol=1e-10)
    huber = gibbs.from_loss(lambda y, f: np.where(abs(y - f) < 1, (y - f) ** 2 / 2, abs(y - f) - 0.5))
    assert_allclose(huber.given([0.0, 1e3]).fisher(), gibbs.Huber().given(0.0).fisher(), rtol=1e-9)
    assert gibbs.from_residual(lambda u: u * u + (np.abs(u) > 1)).given(0.0).fisher() == inf
    assert gibbs.from_residual(lambda u: np.where(np.abs(u) < 1, 0, inf)).given(0.0).fisher() == inf
    assert gibbs.from_loss(lambda y, f: (y - f) ** 2 + (y > f)).given(2.0).fisher() == inf
    assert untraced(gibbs.from_residual, lambda u: u * u + (1 if u > 0.3 else 0)).given(0.0).fisher() == inf
    # A jump that f does not move is no different from the end of a support.
    fixed = gibbs.from_loss(lambda y, f: (y - f) ** 2 + (y > 0)).given(0.3)
    assert_allclose(fixed.fisher(), 4 * fixed.var(), rtol=1e-9)
    inside = gibbs.from_residual(lambda u: u * u + (u > 1), support=(0, 1)).given([0.5, -0.5])
    assert_array_equal(np.isinf(inside.fisher()), [False, True])


@pytest.mark.parametrize(
    "loss",
    [
        gibbs.AbsoluteError(support=(0, 3)),
        gibbs.StudentT(3, support=(0, inf)),
        gibbs.Huber(support=gibbs.Integers(0, 9)),
        gibbs.Poisson(),
        gibbs.BinaryCrossEntropy(),
    ],
    ids=repr,
)
def test_fisher_is_the_curvature_of_kl(loss):
    f, step = np.array([0.4, 1.7]), 1e-5
    kl = gibbs.kl_divergence(loss.given(f - step), loss.given(f + step))
    assert_allclose(loss.given(f).fisher(), kl / (2 * step**2), rtol=1e-4)


def test_no_information_where_f_changes_nothing():
    assert gibbs.AbsoluteError(support=(0, 1)).given(7.0).fisher() == 0
    assert gibbs.EpsilonInsensitive(5.0, support=(0, 1)).given(2.0).fisher() == 0


def test_an_untraced_loss():
    p = untraced(gibbs.from_residual, lambda u: math.fabs(u - 0.25)).given(1.0, scale=2.0)
    found = [p.mean(), p.var(), p.mode(), p.entropy(), p.fisher(), p.crps(1.5)]
    assert_allclose(found, [1.5, 8, 1.5, 1 + np.log(4), 0.25, 0.5], rtol=1e-6)
    parabola = interpolate.CubicSpline([-1, 0, 1], [1, 0, 1])
    assert_allclose(untraced(gibbs.from_residual, parabola).given(0.0).fisher(), 2, rtol=1e-6)


LOSSES = [
    gibbs.Huber(),
    gibbs.Barron(),
    gibbs.Huber(support=(-1, 5)),
    gibbs.Huber(support=gibbs.Integers(0)),
    gibbs.Huber(support=gibbs.Finite([0, 1, 2.5])),
    gibbs.from_residual(lambda u: np.abs(u) + u * u),
    gibbs.from_loss(lambda y, f: (y - f) ** 2),
    gibbs.Poisson(),
    gibbs.BinaryCrossEntropy(),
]


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("name", [*SUMMARIES, "crps"])
def test_shapes_types_and_nan(loss, name):
    def summary(f, **options):
        return getattr(loss.given(f, **options), name)(*([1.0] if name == "crps" else []))

    f = np.array([[0.5, 1.0, 2.0], [0.25, nan, 2.0]])
    values = summary(f)
    assert_array_equal(np.isnan(values), np.isnan(f))
    assert values.flags.writeable
    assert not np.shares_memory(values, f)
    assert type(summary(0.25)) is np.float64
    assert_allclose(summary(0.25), values[1, 0], rtol=1e-9)
    assert_allclose(summary(f, event_ndim=1), values.sum(axis=1) if name in ("entropy", "crps") else values)
    assert summary(f.astype(">f4")).dtype == np.float32
    assert_allclose(summary(f.astype("f4")), values, rtol=1e-6)
    assert summary(np.empty((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("name", SUMMARIES)
def test_per_sample_shapes_and_bad_values(name):
    alpha, scale = np.array([0.5, 1.0, 3.0, 1.0, nan]), np.array([[1.0], [2.0]])
    together = getattr(gibbs.Barron().given(np.ones((2, 5)), scale=scale, alpha=alpha), name)()
    for (i, j), value in np.ndenumerate(together[:, :-1]):
        assert_allclose(
            value, getattr(gibbs.Barron(alpha[j]).given(1.0, scale=scale[i, 0]), name)(), rtol=1e-9
        )
    assert np.isnan(together[:, -1]).all()
    with pytest.raises(ValueError, match=r"scale must be .* at index 1"):
        getattr(gibbs.Huber().given([0, 0], scale=[1, 0]), name)()
    with pytest.raises(ValueError, match="delta must be"):
        getattr(gibbs.Huber().given([0, 0], delta=[1, -1]), name)()


def test_a_mean_that_rests_on_one_very_light_atom():
    p = gibbs.SquaredError(support=gibbs.Integers(0)).given([-15.32, -17.0, -18.0], scale=0.23453)
    assert_allclose([p.mean(), p.var()], [np.exp(p.log_prob(1))] * 2, rtol=1e-9)


def test_confident_outcomes_keep_their_tiny_values():
    tiny = np.exp(-200.0)
    for p in (gibbs.BinaryCrossEntropy().given(-200.0), gibbs.Poisson().given(-200.0)):
        assert_allclose([p.mean(), p.var(), p.fisher()], tiny, rtol=1e-12)
        assert_allclose([p.entropy(), p.crps(0)], [201 * tiny, tiny**2], rtol=1e-12)
    assert gibbs.Poisson().given(-inf).entropy() == gibbs.BinaryCrossEntropy().given(inf).entropy() == 0
