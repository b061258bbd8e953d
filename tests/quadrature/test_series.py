"""Where Z depends on the prediction, a large batch reads log Z from series, and gets the same answers."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs
from gibbs._algorithms import integration, likelihood
from gibbs._algorithms.integration.series import series_for, table, truncated_series
from gibbs._algorithms.moments.density import Density, _Statistic
from gibbs._core import LOG_PARTITION, evaluate

N = 2**13
RNG = np.random.default_rng(0)
F, Y = RNG.uniform(-1, 2, N), RNG.poisson(2, N) + 1.0


def gamma(y, f, k):
    return k * y * np.exp(-f) - (k - 1) * np.log(y)


def negative_binomial(y, f, k):
    return special.gammaln(y + 1) - special.gammaln(y + k) + y * np.logaddexp(0, np.log(k) - f)


CASES = {
    "gamma": (
        gibbs.from_loss(gamma, support=(0, np.inf), k=2.5),
        lambda y, f, k: stats.gamma.logpdf(y, k, scale=np.exp(f) / k),
    ),
    "negative binomial": (
        gibbs.from_loss(negative_binomial, support=gibbs.Integers(0), k=2.5),
        lambda y, f, k: stats.nbinom.logpmf(y, k, k / (k + np.exp(f))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_the_closed_forms(name, isa):
    loss, truth = CASES[name]
    assert series_for(loss._family, (Y, F, 1.0, 2.5), frozenset({1, 3})).missed == 0
    f = np.r_[F[:-4], -1.0, 0.0, 2.0, np.nan]
    value, (in_f, in_k) = loss.given(f, k=np.broadcast_to(2.5, N)).log_prob_and_grad(Y, ("f", "k"))
    assert_allclose(value, truth(Y, f, 2.5), rtol=0, atol=1e-10)
    assert_allclose(in_f, (truth(Y, f + 1e-5, 2.5) - truth(Y, f - 1e-5, 2.5)) / 2e-5, rtol=1e-7, atol=1e-7)
    assert_allclose(in_k, (truth(Y, f, 2.50001) - truth(Y, f, 2.49999)) / 2e-5, rtol=1e-7, atol=1e-7)


def test_a_narrow_feature_in_the_prediction_is_not_smoothed_over():
    def bump(f):
        return 3 * np.exp(-(((f - 0.7) * 1e5) ** 2))

    loss = gibbs.from_loss(lambda y, f: y * np.exp(-f) - bump(f), support=(0, np.inf))
    f = np.r_[np.linspace(0, 1, 2**11), 0.7, 0.70001]
    assert_allclose(loss.given(f).log_partition(), f + bump(f), rtol=0, atol=1e-10)


def test_a_prediction_with_no_finite_z_is_refused_in_a_large_batch():
    loss = gibbs.from_loss(lambda y, f: y * f, support=(0, np.inf))
    f = np.linspace(1, 2, 2**13)
    assert_allclose(loss.given(f).log_partition(), -np.log(f), rtol=0, atol=1e-10)
    with pytest.raises(gibbs.NotNormalizableError):
        loss.given(np.r_[f, -0.5]).log_partition()


def new_gamma():
    """With no series yet."""
    return gibbs.from_loss(gamma, support=(0, np.inf), k=2.5)


def gamma_log_z(f, k):
    return special.gammaln(k) + k * (f - np.log(k))


def assert_like_integrals(family, args, moving):
    outputs = (*((i,) for i in moving), *itertools.combinations_with_replacement(moving, 2))
    found = likelihood.evaluate(family, LOG_PARTITION, args, outputs)
    some = tuple(x[::41] if np.ndim(x) else x for x in args)
    exact = evaluate(integration.quadrature_kernel(family), LOG_PARTITION, some, outputs)
    for output, ours, theirs in zip(((), *outputs), found, exact, strict=True):
        tolerance = [1e-10, 1e-9, 1e-8][len(output)]
        assert_allclose(ours[::41], theirs, rtol=tolerance, atol=tolerance, err_msg=str(output))


@pytest.mark.parametrize("name", CASES)
def test_a_shape_for_each_row(name, isa):
    loss, truth = CASES[name]
    k = np.r_[np.linspace(2, 3.5, N - 3), 2.0, np.nan, 40.0]
    assert series_for(loss._family, (Y, F, 1.0, k), frozenset({1, 3})).missed < 0.01
    assert_allclose(loss.given(F, k=k).log_prob(Y), truth(Y, F, k), rtol=0, atol=1e-10)
    assert_like_integrals(loss._family, (Y, F, 1.0, k), (1, 3))


THREE_AXES = gibbs.from_loss(
    lambda y, f, a, b: a * y * np.exp(-f) + b * y, support=gibbs.Integers(0), a=1, b=1
)


def test_three_arguments_for_each_row(isa):
    f, a, b = np.random.default_rng(1).uniform(0, 1, (3, N)) + np.array([[0], [1], [1]])
    assert series_for(THREE_AXES._family, (Y, f, 1.0, a, b), frozenset()).missed == 0
    found = THREE_AXES.given(f, a=a, b=b).log_partition()
    assert_allclose(found, -np.log(-np.expm1(-a * np.exp(-f) - b)), rtol=0, atol=1e-10)
    assert_like_integrals(THREE_AXES._family, (Y, f, 1.0, a, b), (1, 3, 4))


def test_arguments_that_broadcast_and_differ_in_type():
    f, k = F[:128, None].astype(np.float32), np.linspace(2, 4, 64)[None, ::-1]
    assert_allclose(new_gamma().given(f, k=k).log_partition(), gamma_log_z(f, k), atol=1e-6)


def test_a_training_loop_soon_stops_integrating(monkeypatch):
    loss, fitted, fit_cell = new_gamma(), [], table.fit_cell
    monkeypatch.setattr(table, "fit_cell", lambda *cell: fitted.append(cell) or fit_cell(*cell))
    for step in range(60):
        f, k = 0.9 * F[:64] + 1e-3 * step, 2.5 + 1e-2 * step
        assert_allclose(loss.given(f, k=k).log_partition(), gamma_log_z(f, k), rtol=0, atol=1e-10)
        assert step or not fitted, "one small batch does not repay a series"
    assert series_for(loss._family, (0.0, 0.9 * F[:64], 1.0, 3.5), frozenset()).missed == 0
    assert len(fitted) == 3


def test_a_repeated_call_gives_the_same_bits_on_any_number_of_threads(set_threads):
    loss, found = new_gamma(), []
    for count in (1, 2, 3, 1):
        set_threads(count)
        found.append(loss.given(F[:150]).log_prob_and_grad(Y[:150]))
    for later in found[1:]:
        assert_array_equal(later, found[0])


def test_series_have_the_same_bits_on_any_number_of_threads(set_threads):
    found = []
    for count in (1, 3):
        set_threads(count)
        found.append(new_gamma().given(F, k=2 + Y / 20).log_prob_and_grad(Y))
    assert_array_equal(*found)


def test_threads_may_share_a_loss():
    loss = new_gamma()

    def worst_error(k):
        return np.abs(loss.given(F, k=k).log_partition() - gamma_log_z(F, k)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(worst_error, np.linspace(1.5, 3.5, 24))) < 1e-10


def test_a_full_table_makes_room(monkeypatch):
    monkeypatch.setattr(table, "MOST_CELLS", 3)
    loss = new_gamma()
    for f in (F, F[F > 0] + 2, -F[F > 0] - 2):
        assert series_for(loss._family, (0.0, f, 1.0, 2.5), frozenset()).missed == 0
        assert_allclose(loss.given(f).log_partition(), gamma_log_z(f, 2.5), rtol=0, atol=1e-10)


def test_a_ridge_across_two_arguments_is_not_smoothed_over():
    def ridge(f, k):
        return 3 * np.exp(-(((f - k / 4 - 0.1234) * 1e6) ** 2))

    loss = gibbs.from_loss(lambda y, f, k: gamma(y, f, k) - ridge(f, k), support=(0, np.inf), k=2.5)
    f, k = np.r_[F[:2000] % 1, 0.7234], np.r_[np.linspace(2, 3.9, 2000), 2.4]
    assert_allclose(loss.given(f, k=k).log_partition(), gamma_log_z(f, k) + ridge(f, k), rtol=0, atol=1e-9)


def test_a_kink_that_leaves_the_support():
    loss = gibbs.from_loss(lambda y, f: abs(y - f - 1e-3), support=(0, np.inf))
    f = np.r_[F[:3000], -1e-3, -5e-4]
    truth = np.where(f + 1e-3 > 0, np.log(2 - np.exp(-abs(f + 1e-3))), f + 1e-3)
    assert series_for(loss._family, (0.0, f, 1.0), frozenset()).missed < 0.2
    assert_allclose(loss.given(f).log_partition(), truth, rtol=0, atol=1e-10)


def test_a_sum_has_a_kink_at_each_term():
    loss = gibbs.from_loss(lambda y, f: y + 1e-3 * abs(y - 20 * f), support=gibbs.Integers(0))
    f, y = F[:2000] % 1, np.arange(60.0)[:, None]
    truth = special.logsumexp(-y - 1e-3 * abs(y - 20 * f), axis=0)
    assert_allclose(loss.given(f).log_partition(), truth, rtol=0, atol=1e-11)


@pytest.mark.parametrize("support", [(0.5, np.inf), (-np.inf, 0.25), (-1.0, 2.0), (0.4, 0.55)], ids=str)
def test_a_truncated_t_with_every_argument_by_row(support, isa):
    rng = np.random.default_rng(2)
    scale, df = rng.uniform(1, 1.5, N), rng.uniform(4, 8, N)
    family = gibbs.StudentT(support=support)._family
    assert truncated_series(family, (Y, F, scale, df), frozenset({1, 2, 3})).missed < 0.2
    y = np.clip(F, *support)
    found = gibbs.StudentT(support=support).given(F, scale=scale, df=df).log_prob(y)
    low, high = (special.stdtr(df, (end - F) / scale) for end in support)
    assert_allclose(found, stats.t.logpdf(y, df, F, scale) - np.log(high - low), rtol=0, atol=1e-10)
    assert_like_integrals(family, (y, F, scale, df), (1, 2, 3))


def test_a_truncated_loss_whose_tail_has_no_finite_mass():
    loss = gibbs.from_residual(lambda u, a: a * u, support=(0, 1), a=1.0)
    a = np.linspace(-2, 2, 3000)
    truth = a * F[:3000] + np.log(special.exprel(-a))
    assert_allclose(loss.given(F[:3000], a=a).log_partition(), truth, rtol=0, atol=1e-10)


@pytest.mark.parametrize("k", [2.5, RNG.uniform(2, 4, N)], ids=["shared", "by row"])
def test_moments_from_series(k):
    f = np.r_[F[:-3], -30.0, 9.0, np.nan]
    mean = np.exp(f)
    amounts, counts = (loss.given(f, k=k) for loss, _ in CASES.values())
    assert np.isfinite(_Statistic(Density._mean).from_series(Density(amounts.loss._family, (f, 1.0, k)))[0])
    for p, variance in (amounts, mean**2 / k), (counts, mean + mean**2 / k):
        assert_allclose(p.mean(), mean, rtol=1e-10)
        assert_allclose(p.var(), variance, rtol=1e-10)
        assert_allclose(p.fisher(), mean**2 / variance, rtol=1e-9)
    assert_allclose(amounts.entropy(), stats.gamma.entropy(k, scale=mean / k), rtol=0, atol=1e-10)
    y, own = np.arange(400)[:, None], np.broadcast_to(k, N)[:50]
    truth = special.entr(stats.nbinom.pmf(y, own, own / (own + mean[:50]))).sum(0)
    assert_allclose(counts.entropy()[:50], truth, rtol=1e-10)


def test_a_mean_with_a_narrow_feature_or_no_finite_value():
    def rate(f):
        return 1 + np.exp(-(((f - 0.3771) / 1e-4) ** 2))

    f = np.r_[F, 0.3771, 0.37715]
    p = gibbs.from_loss(lambda y, f: y * rate(f), support=(0, np.inf)).given(f)
    assert_allclose(p.mean(), 1 / rate(f), rtol=1e-10)
    power = np.r_[RNG.uniform(2.5, 4, N), 1.5, 2.1]
    p = gibbs.from_loss(lambda y, f: f * np.log1p(y), support=(0, np.inf)).given(power)
    assert_allclose(p.mean(), np.where(power > 2, 1 / (power - 2), np.inf), rtol=1e-9)


def test_a_range_that_all_rows_share():
    def hurdle(f, k):
        log_zero = -k * np.log1p(np.exp(f) / k)
        return np.log(0.9) + CASES["negative binomial"][1](Y, f, k) - np.log(-np.expm1(log_zero))

    def censored(f, k):
        return stats.gamma.logsf(3.0, k, scale=np.exp(f) / k)

    for loss, y, truth in [
        (gibbs.Hurdle(CASES["negative binomial"][0]), Y, hurdle),
        (CASES["gamma"][0], gibbs.Censored(np.full(N, 3.0), np.inf), censored),
    ]:
        value, (in_f, in_k) = loss.given(F, k=np.broadcast_to(2.5, N)).log_prob_and_grad(y, ("f", "k"))
        assert_allclose(value, truth(F, 2.5), rtol=0, atol=1e-10)
        assert_allclose(in_f, (truth(F + 1e-5, 2.5) - truth(F - 1e-5, 2.5)) / 2e-5, rtol=1e-7, atol=1e-7)
        assert_allclose(in_k, (truth(F, 2.50001) - truth(F, 2.49999)) / 2e-5, rtol=1e-7, atol=1e-7)
