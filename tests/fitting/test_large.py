"""Fits that form no Hessian, against scikit-learn, statsmodels and the ordinary search."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import special

import gibbs
from gibbs._stats.fitting.arguments import inputs
from gibbs._stats.fitting.large import estimation, noise
from gibbs._stats.fitting.results import fit as fit_module

linear_model = pytest.importorskip("sklearn.linear_model")


def columns(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(n, p)) * rng.uniform(0.3, 3, p) + rng.normal(size=p)


def is_deferred(fit):
    return "_evidence" not in vars(fit)


def ordinary(monkeypatch, *args, **options):
    with monkeypatch.context() as patch:
        patch.setattr(estimation, "_MANY", 10**9)
        return gibbs.fit(*args, **options)


def test_wide_ridge_logistic():
    rng, X = columns(40, 700)
    y, weights = rng.random(40) < 0.4, rng.integers(0, 4, 40)
    fit = gibbs.fit(gibbs.BinaryCrossEntropy(), X, y, ridge=2.0, weights=weights)
    peer = linear_model.LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12).fit(X, y, weights)
    assert is_deferred(fit) and fit.converged
    assert_allclose(fit.predict(X), peer.decision_function(X), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (gibbs.CrossEntropy(), {"ridge": 0.5}),
        (gibbs.CrossEntropy(), {"intercept": False}),
        (gibbs.SquaredError(), {}),
        (gibbs.SquaredError(), {"ridge": 30.0}),
        (gibbs.Huber(), {"scale": 2.0}),
        (gibbs.LogCosh(), {}),
        (gibbs.Poisson(), {"ridge": 1.0}),
    ],
    ids=str,
)
def test_many_outputs_match_the_ordinary_search(loss, options, monkeypatch):
    monkeypatch.setattr(estimation, "_MANY", 20)
    rng, X = columns(400, 5)
    y = loss.given(X @ rng.normal(size=(5, 7)) / 8).sample(rng=1)
    options = options | {"weights": rng.integers(0, 3, 400)}
    fit, known = gibbs.fit(loss, X, y, **options), ordinary(monkeypatch, loss, X, y, **options)
    monkeypatch.setattr(fit_module, "_COSTLY_ERRORS", 0)
    stored = pickle.loads(pickle.dumps(fit))
    assert is_deferred(fit) and not is_deferred(known)
    assert (fit.names, fit.n_obs, fit.local) == (known.names, known.n_obs, known.local)
    assert_allclose(fit.params, known.params, atol=1e-5)
    assert_allclose(fit.log_likelihood, known.log_likelihood, rtol=1e-7)
    assert_allclose(stored.given(X).log_prob(y), known.given(X).log_prob(y), atol=1e-4)
    assert_allclose([*fit.stderr(), fit.aic], [*known.stderr(), known.aic], rtol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(fit)).stderr(), known.stderr(), rtol=1e-5)
    with pytest.raises(ValueError, match="asked for before"):
        stored.stderr()


def dummies(n=3000, levels=(20, 9)):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(k)[rng.integers(k, size=n), 1:] for k in levels])
    return X, X @ rng.normal(size=X.shape[1]) / 2


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (gibbs.Poisson(), {}),
        (gibbs.BinaryCrossEntropy(), {"ridge": 1.0}),
        (gibbs.StudentT(), {"learn": ["df"]}),
    ],
    ids=str,
)
def test_sparse_columns_give_what_dense_ones_do(loss, options, monkeypatch):
    X, f = dummies()
    y = loss.given(f).sample(rng=0)
    known = gibbs.fit(loss, X, y, **options)
    assert_allclose(gibbs.fit(loss, scipy.sparse.csc_matrix(X), y, **options).params, known.params)
    monkeypatch.setattr(inputs, "_MOST_MADE_DENSE", 0)
    sparse = scipy.sparse.coo_array(X)
    fit = gibbs.fit(loss, sparse, y, **options)
    assert is_deferred(fit)
    assert_allclose(fit.params, known.params, atol=2e-5)
    assert_allclose([fit.predict(sparse), known.predict(sparse)], [known.predict(X)] * 2, atol=2e-5)
    assert_allclose(fit.stderr(), known.stderr(), rtol=1e-5)


@pytest.mark.parametrize(
    "loss", [gibbs.Pinball(0.3), gibbs.Ordinal([-1, 1]), gibbs.Hurdle(gibbs.Poisson(), 0.3)], ids=repr
)
def test_sparse_columns_under_any_loss(loss, monkeypatch):
    X, f = dummies()
    y = loss.given(1 + f / 4).sample(rng=0)
    known = gibbs.fit(loss, X, y)
    monkeypatch.setattr(inputs, "_MOST_MADE_DENSE", 0)
    fit = gibbs.fit(loss, scipy.sparse.csr_array(X), y)
    assert_allclose([fit.params, fit.stderr()], [known.params, known.stderr()], rtol=1e-8)
    assert_allclose(fit.given(scipy.sparse.csr_array(X)).log_prob(y).sum(), known.log_likelihood)


def test_what_a_sparse_fit_refuses(monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_MADE_DENSE", 0)
    X, f = dummies()
    y, logistic, sparse = (
        np.random.default_rng(1).random(len(f)) < special.expit(f),
        gibbs.BinaryCrossEntropy(),
        scipy.sparse.csr_array,
    )
    with pytest.raises(ValueError, match="column, 27, that is collinear"):
        gibbs.fit(logistic, sparse(np.column_stack([X, 1 - X[:, :19].sum(axis=1)])), y)
    with pytest.raises(gibbs.NoMaximumError, match="separates"):
        gibbs.fit(logistic, sparse(X), y | (X[:, 3] == 1))
    with pytest.raises(ValueError, match="cannot have a loss with kinks"):
        gibbs.fit(gibbs.AbsoluteError(), sparse((len(f), 5001)), f, ridge=1.0)
    X[5, 2] = np.nan
    with pytest.raises(ValueError, match="X must be finite, but row 5, column 2"):
        gibbs.fit(logistic, sparse(X), y)


def test_a_covariance_too_large_is_refused_with_its_size():
    rng, X = columns(200, 29)
    fit = gibbs.fit(gibbs.SquaredError(), X, y := rng.normal(size=(200, 1000)))
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0], atol=1e-12)
    with pytest.raises(ValueError, match=r"30,000 coefficients, which would take 7\.2 GB"):
        fit.summary()


def test_changed_data_gives_no_errors():
    rng, X = columns(200, 9)
    fit = gibbs.fit(gibbs.SquaredError(), X, y := rng.normal(size=(200, 50)))
    y[0] += 5
    with pytest.raises(ValueError, match="has changed since the fit"):
        fit.stderr()


def test_a_pickle_keeps_errors_that_are_cheap():
    rng, X = columns(200, 9)
    fit = gibbs.fit(gibbs.SquaredError(), X, rng.normal(size=(200, 50)))
    assert is_deferred(fit)
    assert_allclose(pickle.loads(pickle.dumps(fit)).stderr(), fit.stderr())


@pytest.mark.parametrize("learn", [[], ["df"]])
def test_the_noise_of_many_outputs(learn, monkeypatch):
    rng = np.random.default_rng(0)
    f, weights = rng.normal(size=(60, 9)), rng.integers(0, 3, 60)
    y = f + rng.standard_t(3, f.shape) * np.arange(1, 10)
    known = gibbs.fit_noise(gibbs.StudentT(), y, f, learn=learn, weights=weights)
    monkeypatch.setattr(noise, "OUTPUTS_AT_ONCE", 4)
    fit = gibbs.fit_noise(gibbs.StudentT(), y, f, learn=learn, weights=weights)
    assert is_deferred(fit) and fit.converged
    assert (fit.names, fit.n_obs) == (known.names, known.n_obs)
    assert_allclose(
        [*fit.params, fit.log_likelihood], [*known.params, known.log_likelihood], rtol=1e-6, atol=1e-6
    )
    assert_allclose(fit.given(f).log_prob(y), known.given(f).log_prob(y), rtol=1e-6)
    assert_allclose(fit.stderr(), known.stderr(), rtol=1e-5)
