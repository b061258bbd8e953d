"""The routes to log Z agree with the formulas and with each other: once, interpolated, or per sample."""

import warnings

import mpmath as mp
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import gibbs
from gibbs import _core
from gibbs._algorithms import integration, likelihood, outcomes
from gibbs._algorithms.integration.series import series_for
from gibbs._distribution.likelihood import batch_of

CLOSED_FORMS = [
    (gibbs.SquaredError(), {}),
    (gibbs.AbsoluteError(), {}),
    (gibbs.LogCosh(), {}),
    (gibbs.Huber(), {"delta": np.geomspace(1e-6, 1e3, 12)}),
    (gibbs.Pinball(), {"tau": special.expit(np.linspace(-15, 15, 12))}),
    (gibbs.StudentT(), {"df": np.r_[np.geomspace(0.005, 1e9, 11), inf]}),
    (gibbs.EpsilonInsensitive(), {"epsilon": np.geomspace(1e-9, 1e9, 12)}),
    (gibbs.Power(), {"p": np.geomspace(0.03, 500, 12)}),
]


@pytest.mark.parametrize(("loss", "shapes"), CLOSED_FORMS, ids=lambda value: type(value).__name__)
def test_integrate_partition_matches_every_formula(loss, shapes):
    f, scale = np.linspace(-1e6, 1e6, 12), np.geomspace(1e-100, 1e100, 12)
    singles = [loss.given(f[i], **{name: values[i] for name, values in shapes.items()}) for i in range(12)]
    for p in [loss.given(f, scale=scale, **shapes), loss.given(f, **shapes), *singles]:
        found, exact = p.integrate_partition(), p.log_partition()
        assert np.shape(found.log_z) == np.shape(found.error) == p.batch_shape
        assert np.all(abs(found.log_z - exact) <= found.error + 2e-15 * np.maximum(1, abs(exact)))
        assert np.all(found.error <= 1e-10 * np.maximum(1, abs(exact)))


def test_integrate_partition_conventions():
    p = gibbs.Huber(support=(0, 1)).given(np.linspace(0, 1, 6).reshape(2, 3), scale=[1, 2, 3], event_ndim=1)
    assert_allclose(p.integrate_partition().log_z, p.log_partition(), rtol=1e-12)
    assert gibbs.Huber().given(np.zeros(3, "f4")).integrate_partition().log_z.dtype == np.float32
    assert gibbs.Huber().given([]).integrate_partition().log_z.shape == (0,)
    assert_array_equal(np.isnan(gibbs.Huber().given([0, np.nan]).integrate_partition().log_z), [False, True])
    assert gibbs.Power(0.3).given(0.0).integrate_partition(rtol=1e-13).error < 3e-13
    assert gibbs.Poisson().given([-2.0, 3.0]).integrate_partition().log_z == pytest.approx([0, 0], abs=1e-10)
    assert gibbs.BinaryCrossEntropy().given(2.0, scale=3.0).integrate_partition().log_z == pytest.approx(
        0, abs=1e-10
    )
    with pytest.raises(gibbs.IntegrationError, match="tolerance 1e-17"):
        p.integrate_partition(rtol=1e-17)
    for rtol in (0, -1, np.nan, 2):
        with pytest.raises(ValueError, match="rtol"):
            p.integrate_partition(rtol)
    with pytest.raises(ValueError, match="scale must be positive"):
        gibbs.Huber().given([0, 0], scale=[1, -1]).integrate_partition()
    for q in (gibbs.Mahalanobis().given([0.0, 1.0]), gibbs.CrossEntropy().given([0.0, 1.0])):
        with pytest.raises(TypeError, match="scalar"):
            q.integrate_partition()


def barron_log_z(alpha):
    b = abs(alpha - 2)
    return mp.log(
        2
        * mp.quad(
            lambda u: mp.exp(-b / alpha * mp.expm1(alpha / 2 * mp.log1p(u * u / b))),
            [0, 0.01, 0.1, 1, 3, 10, 100, 1e4, 1e7],
        )
    )


def barron_derivatives(alpha):
    args = (0.0, 0.0, 1.0, alpha)
    return np.array(likelihood.evaluate(gibbs.Barron()._family, _core.LOG_PARTITION, args, ((3,), (3, 3))))


def test_barron_at_known_points():
    exact = [
        np.log(np.pi * np.sqrt(2)),
        1.2917070309923648,
        np.log(2 * np.e * special.k1(1)),
        np.log(2 * np.pi) / 2,
    ]
    for n in (4, 40, 400):
        assert_allclose(barron_derivatives(np.resize([0, 0.5, 1, 2], n))[0, :4], exact, rtol=1e-11)
    assert_array_equal(barron_derivatives(2.0)[1:], barron_derivatives(2 - 1e-6)[1:])


@pytest.mark.parametrize("alpha", [0.2, 1.999])
def test_barron_against_mpmath(alpha):
    with mp.workdps(25):
        step = mp.mpf(10) ** -9
        up, down = barron_log_z(alpha + step), barron_log_z(alpha - step)
        expected = [float((up + down) / 2), float((up - down) / (2 * step))]
    assert_allclose(barron_derivatives(alpha)[:2], expected, rtol=1e-10)
    assert_allclose(barron_derivatives(np.r_[alpha, np.linspace(0, 2, 300)])[:2, 0], expected, rtol=1e-10)


def test_the_interpolant_matches_quadrature(isa):
    rng = np.random.default_rng(0)
    alpha = np.r_[
        rng.uniform(0, 2, 1500),
        2 - np.geomspace(1e-12, 0.1, 60),
        np.geomspace(1e-12, 0.1, 60),
        0,
        2,
        3.5,
        np.nan,
    ]
    args = (0.0, 0.0, 1.0, alpha)
    many = (0.0, 0.0, 1.0, np.tile(alpha, 16))
    assert series_for(gibbs.Barron()._family, many, frozenset({3})).missed < 0.05
    direct = _core.evaluate(
        integration.quadrature_kernel(gibbs.Barron()._family), _core.LOG_PARTITION, args, ((3,), (3, 3))
    )
    for found, expected, tolerance in zip(
        barron_derivatives(alpha), direct, [1e-10, 1e-10, 1e-8], strict=True
    ):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_an_interpolant_stops_short_of_a_kink_or_an_infinite_z():
    a = np.r_[np.linspace(0.501, 6, 500), 0.5 + np.geomspace(1e-3, 0.1, 20)]
    heavy = gibbs.from_residual(lambda u, a: a * np.log1p(u * u), a=1.0)
    assert_allclose(heavy.given(0.0, a=a).log_partition(), special.betaln(0.5, a - 0.5), atol=1e-10)
    with pytest.raises(gibbs.NotNormalizableError, match=r"a=0\.45"):
        heavy.given(0.0, a=np.r_[a, 0.45]).log_partition()
    kinked = gibbs.from_residual(lambda u, a: np.abs(u) * np.maximum(a, 1.3), a=1.0)
    assert_allclose(kinked.given(0.0, a=a).log_partition(), np.log(2 / np.maximum(a, 1.3)), atol=1e-10)


@pytest.mark.parametrize(
    "alpha", [-2.0, -1e-9, np.r_[np.linspace(0, 2, 300), -1e-9]], ids=["-2", "-1e-9", "array"]
)
def test_barron_below_zero_needs_a_bounded_support(alpha):
    for support in (None, (0, inf), gibbs.Integers()):
        with pytest.raises(gibbs.NotNormalizableError, match="bounded support"):
            gibbs.Barron(support=support).given(0.0, alpha=alpha).log_partition()
    y, weights = special.roots_legendre(80)
    p = gibbs.Barron(support=(-3, 3)).given(0.5, alpha=np.ravel(alpha)[-1])
    assert 3 * weights @ np.exp(p.log_prob(3 * y)) == pytest.approx(1, abs=1e-10)


def student(u, df):
    return (df + 1) / 2 * np.log1p(u * u / df)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("df_shape", [(), (3,), (30, 1), (130, 3)])
@pytest.mark.parametrize("per_sample_scale", [False, True])
def test_a_users_student_loss_is_the_built_in(dtype, df_shape, per_sample_scale, isa):
    rng = np.random.default_rng(1)
    shape = (df_shape[0] if len(df_shape) == 2 else 211, 3)
    y, f = rng.normal(size=(2, *shape)).astype(dtype)
    scale = rng.uniform(0.5, 2, shape).astype(dtype) if per_sample_scale else 0.75
    df = rng.uniform(1, 9, df_shape).astype(dtype)
    names = ["y", "f", "scale", "df"]
    wanted = [(name,) for name in names] + [(a, b) for i, a in enumerate(names) for b in names[: i + 1]]
    ours = gibbs.from_residual(student, df=4.0).given(f, scale=scale, df=df)
    theirs = gibbs.StudentT().given(f.astype(float), scale=scale, df=df)
    tolerance = 1e-9 if dtype == np.float64 else 3e-5
    for found, expected in zip(
        outcomes.derivatives(batch_of(ours), y, wanted),
        outcomes.derivatives(batch_of(theirs), y, wanted),
        strict=True,
    ):
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    assert_allclose(ours.log_partition(), theirs.log_partition(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("offset", [1e3, 1e6, -1e12, 1e30])
def test_a_constant_in_the_loss_leaves_log_prob_alone(offset):
    y = np.array([0.0, 0.5, -3.0])
    loss = gibbs.from_residual(lambda u: u * u + offset)
    expected = gibbs.SquaredError().given(1.0, scale=2.0).log_prob(y)
    assert_allclose(loss.given(1.0, scale=2.0).log_prob(y), expected, atol=1e-10)
    assert_allclose(loss.given(np.ones(3, "f4"), scale=2.0).log_prob(y.astype("f4")), expected, rtol=3e-7)


def test_breakpoints_that_only_some_samples_have_are_used():
    def notched(y, f):
        y = np.asarray(y, float)
        return np.where((y > f / 7) & (y < f / 7 + 2.0**-20) & (f > 2), -20.0, 0.0)

    with warnings.catch_warnings(action="ignore", category=gibbs.SlowLossWarning):
        loss = gibbs.from_loss(
            notched, support=(0, 1), breakpoints=lambda f: [f / 7, f / 7 + 2.0**-20] if f > 2 else []
        )
    f = np.linspace(0, 5, 12)
    assert_allclose(loss.given(f).log_partition(), (f > 2) * np.log1p(np.expm1(20) * 2.0**-20), atol=1e-9)


def test_a_shared_log_z_is_integrated_once():
    seen = []

    def counting(u):
        seen.append(np.size(u))
        return np.asarray(u, float) ** 2

    with warnings.catch_warnings(action="ignore", category=gibbs.SlowLossWarning):
        loss = gibbs.from_residual(counting)
    loss.given(0.0).log_partition()
    seen.clear()
    loss.given(np.arange(2000.0), scale=np.linspace(1, 2, 2000)).log_prob(1.0)
    assert sum(seen) == 2000


def test_the_same_bits_on_any_number_of_threads(set_threads):
    rng = np.random.default_rng(2)
    f, y = rng.normal(size=1500), rng.uniform(size=1500)
    loss = gibbs.from_loss(lambda y, f: np.abs(y - f) + y * y, support=(0, inf))
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(
            [*loss.given(f).log_prob_grad_hess(y), gibbs.Barron().given(f, alpha=2 * y).log_prob(y)]
        )
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_a_samples_result_does_not_depend_on_its_neighbours():
    f = np.r_[-1e9, 0.3, np.linspace(-40, 40, 30)]
    p = gibbs.Huber(support=(0, 1))
    assert_array_equal(
        np.array(p.given(f).log_prob_grad_hess(0.5))[:, ::-1], p.given(f[::-1]).log_prob_grad_hess(0.5)
    )


def test_an_exception_in_the_loss_or_its_breakpoints_reaches_the_caller():
    def fragile(u):
        if np.max(np.asarray(u, float)) > 1e3:
            raise KeyError("too far")
        return u * u

    with warnings.catch_warnings(action="ignore", category=gibbs.SlowLossWarning):
        loss = gibbs.from_residual(fragile)
    with pytest.raises(KeyError, match="too far"):
        loss.given(0.0).log_partition()
    with pytest.raises(ZeroDivisionError):
        gibbs.from_loss(lambda y, f: (y - f) ** 2, breakpoints=lambda f: [1 // int(np.max(f) < 5)]).given(
            np.arange(20.0)
        ).log_partition()


def test_a_broadcast_argument_is_not_scanned():
    repeated = np.broadcast_to(0.5, 1 << 55)
    for p in (gibbs.Huber(support=(0, 1)).given(repeated), gibbs.Barron().given(0.0, alpha=repeated)):
        with pytest.raises(MemoryError):
            p.log_prob(0.5)


@pytest.mark.parametrize("n", [1, 20])
def test_a_rise_so_steep_that_it_overflows_between_two_rungs(n):
    power = np.linspace(1e6, 2e6, n)
    found = gibbs.Power().given(0.0, p=power).integrate_partition().log_z
    assert_allclose(found, np.log(2) + special.gammaln(1 + 1 / power), atol=1e-10)
    wide = gibbs.from_residual(lambda u, p: np.abs(u / 1e100) ** p, p=2.0).given(0.0, p=power / 1e3)
    assert_allclose(wide.log_partition(), np.log(2e100) + special.gammaln(1 + 1e3 / power), atol=1e-10)


def test_nearly_all_the_mass_on_one_integer():
    scale = np.linspace(0.035, 0.05, 40)
    hess = (
        gibbs.SquaredError(support=gibbs.Integers()).given(np.zeros(40), scale=scale).log_prob_grad_hess(0)[2]
    )
    assert_allclose(hess, 0, atol=1e-10)


@pytest.mark.parametrize("support", [(0, 1), (-2, 0.5)])
def test_samples_integrated_together_match_those_integrated_alone(support, isa):
    rng = np.random.default_rng(3)
    f, c = rng.uniform(-3, 2, 700), np.exp(rng.uniform(-2, 6, 700))
    f[[0, 17]] = np.nan
    loss = gibbs.from_loss(
        lambda y, f, c: np.hypot(1, c * (y - f)) + np.abs(y - f / 2), support=support, c=3.0
    )
    for p in (loss.given(f, c=c), loss.given(f), loss.given(0.4, c=c)):
        assert_array_equal(p.log_prob(0.25), p.log_prob_and_grad(0.25)[0])
        assert_allclose(p.log_partition(), p.integrate_partition().log_z, rtol=1e-14, atol=1e-12)


@pytest.mark.parametrize("width", [1e-200, 1e-9, 1.0, 1e200])
def test_samples_integrated_together_against_the_normal_integral(width, isa):
    f, c = np.random.default_rng(4).uniform([[-0.5], [0.1]], [[1.5], [9]], (2, 1001))
    loss = gibbs.from_loss(lambda y, f, c: (c * ((y - f) / width)) ** 2 + 50, support=(0, width), c=1.0)
    mass = np.where(
        f < 0, special.erfc(-c * f) - special.erfc(c - c * f), special.erfc(c * f - c) - special.erfc(c * f)
    )
    expected = np.log(np.sqrt(np.pi) / 2 * mass / c) + np.log(width) - 50
    assert_allclose(loss.given(f * width, c=c).log_partition(), expected, rtol=0, atol=1e-11)


def test_a_residual_loss_with_a_pole_at_the_end_of_its_support():
    loss = gibbs.from_residual(lambda u: np.log(np.abs(u - 1)) / 2 + np.abs(u - 1), support=(1, inf))
    assert loss.given(0.0).log_prob(2.0) == pytest.approx(-1 - np.log(np.pi) / 2, abs=1e-10)


def test_a_branch_on_a_per_sample_shape_is_not_interpolated_over():
    c = np.append(np.linspace(0, 3, 500), [np.nan, 1.0])
    lone = gibbs.from_residual(lambda u, c: np.where(c == 1, abs(u), u * u), c=1.0)
    assert np.isclose(lone.given(0.0, c=c).log_partition()[-1], np.log(2), rtol=1e-10)

    def steepness(c):
        return 1 + np.maximum(0, 1 - 100 * abs(c - 1.2))

    ridge = gibbs.from_residual(lambda u, c: u * u * steepness(c), c=1.0)
    for values in (c, np.linspace(1.201, 1.209, 300)):
        found = ridge.given(0.0, c=values).log_partition()
        np.testing.assert_allclose(found, np.log(np.pi / steepness(values)) / 2, rtol=1e-10)


@pytest.mark.parametrize("reduce", [None, "sum", "mean"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_weight_of_zero_drops_a_sample_whose_z_is_infinite(reduce, dtype):
    zipf = gibbs.from_loss(lambda y, f: f * np.log(y), support=gibbs.Integers(1))
    heavy = gibbs.from_residual(lambda u, a: a * np.log1p(u * u), a=1.0)
    round_ = gibbs.from_norm(lambda r, a: a * np.log1p(r * r), a=2.0)
    weights = np.array([2.0, 0.0, 1.0])
    for given, wrt in (
        (lambda x: zipf.given(x), "f"),
        (lambda x: heavy.given(np.zeros(3, dtype), a=x), "a"),
        (lambda x: heavy.given(np.zeros((3, 2), dtype), a=x[:, None], event_ndim=1), "a"),
        (lambda x: round_.given(np.zeros((3, 2), dtype), a=x), "a"),
    ):
        bad, good = given(np.array([2, 0.25, 3], dtype)), given(np.array([2, 2.5, 3], dtype))
        y = np.full(bad.batch_shape + bad.event_shape, 2, dtype)
        found, expected = (p.log_prob_and_grad(y, wrt, weights=weights, reduce=reduce) for p in (bad, good))
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(ours, theirs, strict=True)
        with pytest.raises(gibbs.NotNormalizableError):
            bad.log_prob(y, weights=[0, 1, 0], reduce=reduce)


def test_dropping_a_sample_is_safe_in_place_and_hides_no_bad_argument():
    alpha, weights = np.r_[np.ones(2000), -1.0], np.r_[np.ones(2000), 0.0]
    y, p = np.full(2001, 0.5), gibbs.Barron().given(0.0, alpha=alpha)
    p.log_prob(y, weights=weights, out=y)
    assert_allclose(y, weights * (1 - np.sqrt(1.25) - np.log(2 * np.e * special.k1(1))), rtol=1e-10)
    with pytest.raises(ValueError, match="scale must be"):
        gibbs.Barron().given(0.0, scale=alpha).log_prob(0.5, weights=weights)
