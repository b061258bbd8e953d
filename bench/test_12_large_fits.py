"""Large fits: the peers' tolerances are set so that the coefficients agree to three digits"""

import numpy as np
import pytest
import scipy.sparse
from harness import optional, peak_bytes, timed_once

import gibbs

linear_model, glum = map(optional, ["sklearn.linear_model", "glum"])


def make_classes(n, p, k):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = gibbs.CrossEntropy().given(X @ rng.standard_normal((p, k)) * 2 / p**0.5).sample(rng=rng)
    y[:k] = np.arange(k)
    return X, y


def close(peer, ours, theirs):
    assert np.abs(ours - theirs).max() < 1e-3 * np.abs(ours).max(), peer


def classifiers(X, y, tolerances):
    def peer(solver, tol):
        return linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=5000).fit(X, y).coef_

    return {
        f"scikit-learn, {solver}": linear_model and (lambda solver=solver, tol=tol: peer(solver, tol))
        for solver, tol in tolerances.items()
    }


def test_wide_logistic(race):
    X, y = make_classes(100, 2000, 2)
    race(
        "Ridge logistic, 100 × 2,000",
        lambda: gibbs.fit(gibbs.BinaryCrossEntropy(), X, y, ridge=1.0).coef[None],
        classifiers(X, y, {"lbfgs": 1e-5, "newton-cg": 1e-6}),
        target=1,
        check=close,
    )


def by_gibbs(X, y):
    from gibbs.sklearn import GibbsClassifier

    return GibbsClassifier(ridge=1.0).fit(X, y).coef_


def test_sixty_classes(race):
    X, y = make_classes(5000, 50, 60)
    peers = classifiers(X, y, {"lbfgs": 3e-6, "newton-cg": 1e-5})
    race("60 classes, 5,000 × 50, ridge", lambda: by_gibbs(X, y), peers, target=1, check=close)


@pytest.mark.parametrize("k", [200, 1000])
def test_many_outputs(race, k):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 50))
    y = X @ rng.standard_normal((50, k)) + rng.standard_normal((5000, k))
    race(
        f"Least squares, 5,000 × 50, {k:,} outputs",
        lambda: gibbs.fit(gibbs.SquaredError(), X, y).coef,
        {"scikit-learn": linear_model and (lambda: linear_model.LinearRegression().fit(X, y).coef_.T)},
        target=0.5,
        atol=1e-9,
    )


def once_each(race, work, ours, peers):
    """These take many seconds, so the run that is checked is also the one that is timed."""
    found = []
    size = peak_bytes(lambda: found.extend(timed_once(ours)))
    row = race(work, lambda: None, dict.fromkeys(peers), target=1)
    row.seconds = found[1]
    for name, call in peers.items():
        if call:
            result, row.peers[name] = timed_once(call)
            close(name, found[0], result)
    race.note(f"{work}: peak memory", f"{size / 1e9:.2f} GB", within=size < 2e9)


def test_a_last_layer(race):
    X, y = make_classes(20_000, 512, 1000)
    peers = classifiers(X, y, {"newton-cg": 3e-8})
    once_each(race, "1,000 classes on 512 features, 20,000 rows, ridge", lambda: by_gibbs(X, y), peers)


def test_sparse_dummies(race):
    rng, n = np.random.default_rng(0), 10**6
    codes = rng.integers(501, size=(4, n))
    X = scipy.sparse.hstack(
        [scipy.sparse.csr_array((np.ones(n), (np.arange(n), code)))[:, 1:] for code in codes], format="csr"
    )
    y = rng.poisson(np.exp(X @ rng.standard_normal(2000) / 4)).astype(float)
    by_columns = scipy.sparse.csc_matrix(X)

    def by_glum():
        model = glum.GeneralizedLinearRegressor(family="poisson", alpha=0, gradient_tol=1e-7)
        return model.fit(by_columns, y).coef_

    once_each(
        race,
        "Poisson regression on sparse dummies, 1,000,000 × 2,000",
        lambda: gibbs.fit(gibbs.Poisson(), X, y).coef,
        {"glum": glum and by_glum},
    )
