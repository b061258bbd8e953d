"""Fits of the noise alone, and of curves and networks."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from fitting_cases import RESIDUAL, assert_covariances, assert_is_maximum, make_data, name_of
from numpy.testing import assert_allclose

import gibbs

pytestmark = pytest.mark.filterwarnings("error::gibbs.ConvergenceWarning")
DATA = make_data(301)
X, Y, F = DATA.X, DATA.y, DATA.f
R = (Y + DATA.normal) / 2 - F


def test_scales_with_a_formula():
    assert_allclose(gibbs.fit_noise(gibbs.SquaredError(), Y, F).scale, np.sqrt(2 * np.mean((Y - F) ** 2)))
    both = gibbs.fit_noise(gibbs.AbsoluteError(), np.c_[Y - F, 10 * R], 0.0)
    assert_allclose(both.scale, [np.abs(Y - F).mean(), 10 * np.abs(R).mean()])
    assert_allclose(both.stderr("model"), len(Y) ** -0.5)
    assert both.coef.shape == (0,) and both.given(np.zeros((4, 2))).batch_shape == (4,)
    correlated = gibbs.fit_noise(gibbs.Mahalanobis(), np.c_[Y - F, R], 0.0, learn=["chol"])
    assert_allclose(correlated.loss.cov, np.array([Y - F, R]) @ np.c_[Y - F, R] / len(Y))


def test_nothing_to_learn_gives_the_likelihood():
    fit = gibbs.fit_noise(gibbs.Poisson(), DATA.counts, F / 3)
    assert_allclose(fit.log_likelihood, scipy.stats.poisson.logpmf(DATA.counts, np.exp(F / 3)).sum())
    assert fit.n_params == 0 and fit.aic == fit.tic == -2 * fit.log_likelihood and "AIC" in fit.summary()


@pytest.mark.parametrize("loss", RESIDUAL, ids=name_of)
def test_noise_is_at_its_maximum_in_any_units(loss):
    names = list(loss.shape)
    r = np.where(np.arange(len(R)) % 50 == 0, 0.0, R)
    fit = gibbs.fit_noise(loss, r, 0.0, learn=names)

    def total(x):
        return loss.given(0.0, scale=np.exp(x[0]), **dict(zip(names, x[1:], strict=True))).log_prob(r).sum()

    assert not fit.at_boundary
    assert_is_maximum(total, fit.params, fit.log_likelihood)
    for unit in (1e-200, 1e200):
        scaled = gibbs.fit_noise(loss, unit * r, 0.0, learn=names)
        assert_allclose([scaled.scale / unit, *scaled.params[1:]], [fit.scale, *fit.params[1:]], rtol=1e-6)


def test_students_t_is_at_least_as_likely_as_scipys():
    fit = gibbs.fit_noise(gibbs.StudentT(), Y, F, learn=["df"])
    df, _, scale = scipy.stats.t.fit(Y - F, floc=0)
    assert_allclose([fit.loss.df, fit.scale], [df, scale], rtol=1e-3)
    assert fit.log_likelihood >= scipy.stats.t.logpdf(Y - F, df, 0, scale).sum()
    assert_covariances(fit, lambda x: scipy.stats.t.logpdf(Y - F, x[1], 0, np.exp(x[0])))


@pytest.mark.parametrize("seed", range(4))
def test_the_tube_is_at_its_global_maximum(seed):
    rng = np.random.default_rng(seed)
    r, weights = np.round(rng.logistic(size=40), 1 + seed % 2), rng.integers(1, 4, 40)
    loss = gibbs.EpsilonInsensitive(0.3 * seed)
    scales, widths = np.geomspace(0.02, 5, 150)[:, None, None], np.linspace(0, 6, 150)[None, :, None]
    grid = loss.given(0.0, scale=scales, epsilon=widths).log_prob(r[None, None]) @ weights
    learned = gibbs.fit_noise(loss, r, 0.0, learn=["epsilon"], weights=weights)
    assert grid.max() <= learned.log_likelihood < grid.max() + 0.1
    line = loss.given(0.0, scale=np.geomspace(0.2, 5, 5000)[:, None]).log_prob(r[None]) @ weights
    assert line.max() <= gibbs.fit_noise(loss, r, 0.0, weights=weights).log_likelihood < line.max() + 0.01


def test_a_subsample_at_the_boundary_does_not_hold_the_shape_there():
    r = np.random.default_rng(0).uniform(-1, 1, 100_000)
    r[[5, 50_001, 90_002]] = 500
    for loss in (gibbs.Huber(), gibbs.StudentT(), gibbs.Barron()):
        ((name, _),) = loss.shape.items()
        fit = gibbs.fit_noise(loss, r, 0.0, learn=[name])
        gradient = fit.scores().sum(axis=0)
        assert not fit.at_boundary and gradient @ fit.cov("model") @ gradient < 1e-8


def test_a_temperature_undoes_overconfidence():
    logits = np.c_[3 * DATA.logits, np.full(len(Y), -np.inf)]
    fit = gibbs.fit_noise(gibbs.CrossEntropy(), DATA.labels, logits)

    def log_prob(x):
        return scipy.special.log_softmax(logits / np.exp(x[0]), axis=1)[np.arange(len(Y)), DATA.labels]

    assert_is_maximum(lambda x: log_prob(x).sum(), fit.params, fit.log_likelihood)
    assert_covariances(fit, log_prob)
    assert abs(fit.params[0] - np.log(3)) < 3 * fit.stderr()[0]
    batched = gibbs.fit_noise(
        gibbs.CrossEntropy(), DATA.labels.reshape(7, 43), logits.astype("f4").reshape(7, 43, 4)
    )
    assert_allclose(batched.scale, fit.scale, rtol=1e-6)
    slope = gibbs.fit(gibbs.BinaryCrossEntropy(), 500 * F, DATA.binary, intercept=False).coef[0]
    assert_allclose(gibbs.fit_noise(gibbs.BinaryCrossEntropy(), DATA.binary, 500 * F).scale, 1 / slope)


T = np.linspace(0, 4, len(Y))
DECAY = 5 * np.exp(-0.8 * T) + 1 + 0.2 * R


def decay(w, t=T):
    return w[0] * np.exp(-w[1] * t) + w[2]


def decay_jacobian(w):
    return np.column_stack([np.exp(-w[1] * T), -w[0] * T * np.exp(-w[1] * T), np.ones(len(T))])


@pytest.mark.parametrize("jac", [None, decay_jacobian], ids=["differences", "jac"])
@pytest.mark.parametrize("loss", [gibbs.SquaredError(), gibbs.StudentT(), gibbs.Pinball(0.8)], ids=name_of)
def test_a_curve(loss, jac):
    fit = gibbs.fit_model(loss, decay, [1, 0.1, 0], DECAY, jac=jac)

    def log_prob(x):
        return loss.given(decay(x), scale=np.exp(x[3])).log_prob(DECAY)

    assert fit.local and fit.names == ["w0", "w1", "w2", "log_scale"]
    assert_is_maximum(lambda x: log_prob(x).sum(), fit.params, fit.log_likelihood)
    assert_allclose(fit.given(decay).log_prob(DECAY), log_prob(fit.params))
    slopes = decay_jacobian(fit.coef)
    assert_allclose(
        fit.prediction_stderr(decay) ** 2, np.diag(slopes @ fit.cov()[:3, :3] @ slopes.T), rtol=1e-6
    )
    if not isinstance(loss, gibbs.Pinball):
        assert_covariances(fit, log_prob)


def test_a_curve_agrees_with_curve_fit_in_any_units():
    expected = scipy.optimize.curve_fit(
        lambda t, *w: decay(w, t), T, DECAY, [5, 1, 1], xtol=1e-14, ftol=1e-14
    )[0]
    plain = gibbs.fit_model(gibbs.SquaredError(), decay, [1, 1, 0], DECAY)
    assert_allclose(plain.coef, expected, rtol=1e-6)
    units = np.array([1e7, 1e-8, 1e7])
    scaled = gibbs.fit_model(gibbs.SquaredError(), lambda w: decay(w, 1e8 * T), [1e7, 0, 0], 1e7 * DECAY)
    assert_allclose(scaled.coef / units, expected, rtol=1e-6)
    assert_allclose(scaled.stderr()[:3] / units, plain.stderr()[:3], rtol=1e-4)


def test_a_peak_at_a_large_offset():
    y = np.exp(-((T - 2) ** 2)) + 0.1 * R
    near, far = (
        gibbs.fit_model(gibbs.Huber(), lambda w, c=c: w[0] * np.exp(-((T + c - w[1]) ** 2)), [1, c + 1.5], y)
        for c in (0, 1e6)
    )
    assert_allclose(far.coef - [0, 1e6], near.coef, rtol=1e-6)
    assert_allclose(far.stderr(), near.stderr(), rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (gibbs.StudentT(), Y),
        (gibbs.Poisson(), DATA.counts),
        (gibbs.CrossEntropy(), DATA.labels),
        (gibbs.LogCosh(), np.c_[Y, DATA.normal]),
        (gibbs.Mahalanobis(), np.c_[Y, DATA.normal]),
    ],
    ids=name_of,
)
def test_a_linear_function_gives_the_linear_fit(loss, y):
    weights, learn = np.arange(len(Y)) % 3, list(loss.shape)
    expected = gibbs.fit(loss, X, y, learn=learn, weights=weights)
    design = np.where(weights[:, None] > 0, np.c_[np.ones(len(X)), X], np.nan)

    def model(w):
        f = design @ w.reshape(-1, 3).T
        return np.c_[0 * Y, f] if isinstance(loss, gibbs.CrossEntropy) else f.reshape(y.shape)

    fit = gibbs.fit_model(
        loss, model, np.zeros(3 * np.size(expected.intercept)), y, learn=learn, weights=weights
    )
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.stderr(), expected.stderr(), rtol=1e-4)


def test_a_network_leaves_the_saddle_at_zero():
    def network(w):
        return w[0] * np.tanh(w[1] * X[:, 0] + w[2]) + w[3]

    fit = gibbs.fit_model(gibbs.SquaredError(), network, np.zeros(4), np.tanh(2 * X[:, 0]) + 0.1 * R)
    assert_allclose(np.abs(fit.coef), [1, 2, 0, 0], atol=0.15)


def test_an_over_parameterised_network_has_a_likelihood_and_no_errors():
    def network(w):
        return X @ w[:4].reshape(2, 2) @ w[4:6] + w[6]

    fit = gibbs.fit_model(gibbs.Huber(), network, np.arange(1.0, 8) / 4, Y)
    assert_allclose(fit.log_likelihood, gibbs.fit(gibbs.Huber(), X, Y).log_likelihood, atol=1e-6, rtol=0)
    small = gibbs.fit(gibbs.Huber(), X[:, 0], Y)
    refused = [
        fit.stderr,
        fit.conf_int,
        lambda: fit.cov("model"),
        lambda: fit.aic,
        lambda: fit.bic,
        lambda: fit.tic,
        lambda: fit.wald_test("w0"),
        lambda: gibbs.lr_test(small, fit),
        lambda: gibbs.vuong_test(small, fit),
    ]
    for call in refused:
        with pytest.raises(ValueError, match=r"singular.*7 parameters.*3 directions.*held-out"):
            call()
    assert "No standard errors" in fit.summary() and "AIC" not in fit.summary()


def test_a_model_that_is_undefined_on_the_way_is_stepped_around():
    fit = gibbs.fit_model(gibbs.SquaredError(), lambda w: np.sqrt(w[0]) * T, [100.0], 0.1 * T + 0.01 * R)
    assert_allclose(np.sqrt(fit.coef), np.linalg.lstsq(T[:, None], 0.1 * T + 0.01 * R)[0], rtol=1e-7)
