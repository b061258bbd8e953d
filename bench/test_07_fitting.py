"""Fitting: 500,000 rows of 32 correlated columns, with Student's t noise"""

from types import SimpleNamespace

import by_hand
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from harness import best_times, optional, peak_bytes, timed_once

import gibbs

N, P = 500_000, 32
linear_model, glum, sm = map(optional, ["sklearn.linear_model", "glum", "statsmodels.api"])


def make_data(n):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, P)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.7 ** np.arange(P)))
    f = 0.5 + X @ rng.standard_normal(P) / 4
    labels = (rng.random(n) < scipy.special.expit(f)).astype(float)
    return SimpleNamespace(X=X, f=f, y=f + rng.standard_t(3, n), labels=labels)


@pytest.fixture(scope="module")
def data():
    return make_data(N)


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


def coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def race_slow_peers(race, work, ours, peers, target, check, scipy_fit=None):
    """Each peer takes many seconds, so the run that is checked is also the one that is timed."""
    expected, seconds = ours(), {}
    for name, call in peers.items():
        if call:
            result, seconds[name] = timed_once(call)
            check(name, expected, result)
    race(work, ours, dict.fromkeys(peers), target=target).peers.update(seconds)
    if scipy_fit:
        race(
            f"{work}, against a fit written by hand", ours, {"SciPy L-BFGS": scipy_fit}, target=1, check=check
        )


def test_logistic_regression(race, data):
    def by_sklearn():
        model = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-7)
        return coefficients(model.fit(data.X, data.labels))

    def by_glum():
        model = glum.GeneralizedLinearRegressor(
            family="binomial", alpha=0, solver="irls-ls", gradient_tol=1e-6
        )
        return coefficients(model.fit(data.X, data.labels))

    race(
        "Logistic regression",
        lambda: gibbs.fit(gibbs.BinaryCrossEntropy(), data.X, data.labels).params,
        {"scikit-learn newton-cholesky": linear_model and by_sklearn, "glum": glum and by_glum},
        target=2,
        rtol=0,
        atol=1e-5,
    )


def test_huber_with_learned_scale(race, data):
    loss, design = gibbs.Huber(1.345), with_constant(data.X)

    def by_sklearn():
        model = linear_model.HuberRegressor(epsilon=1.345, alpha=0).fit(data.X, data.y)
        return coefficients(model), model.scale_

    def by_statsmodels():
        model = sm.RLM(data.y, design, M=sm.robust.norms.HuberT(1.345))
        result = model.fit(conv="coefs", tol=1e-4)
        return result.params, result.scale

    def by_scipy():
        params = by_hand.huber_regression(data.X, data.y, 1.345)
        return params[:-1], np.exp(params[-1])

    def check(peer, ours, theirs):
        # Each library defines the scale in its own way, so compare the coefficients at theirs.
        same_scale = gibbs.fit(loss, data.X, data.y, scale=theirs[1])
        np.testing.assert_allclose(theirs[0], same_scale.params, atol=1e-4, err_msg=peer)
        assert ours.log_likelihood >= same_scale.log_likelihood

    peers = {
        "scikit-learn HuberRegressor": linear_model and by_sklearn,
        "statsmodels RLM": sm and by_statsmodels,
    }
    race_slow_peers(
        race, "Huber with learned scale", lambda: gibbs.fit(loss, data.X, data.y), peers, 10, check, by_scipy
    )


def test_median_regression(race, data):
    design = with_constant(data.X)

    def check(peer, ours, theirs):
        np.testing.assert_allclose(theirs, ours, atol=1e-3, err_msg=peer)
        assert np.abs(data.y - design @ ours).sum() <= np.abs(data.y - design @ theirs).sum()

    race_slow_peers(
        race,
        "Median regression, exact",
        lambda: gibbs.fit(gibbs.AbsoluteError(), data.X, data.y).params[:-1],
        {"statsmodels QuantReg": sm and (lambda: sm.QuantReg(data.y, design).fit(0.5, p_tol=1e-5).params)},
        target=5,
        check=check,
    )


def test_noise_of_students_t(race, data):
    def ours():
        fit = gibbs.fit_noise(gibbs.StudentT(), data.y, data.f, learn=["df"])
        return fit.loss.df, fit.scale

    peers = {"SciPy L-BFGS, by hand": lambda: by_hand.student_noise(data.y - data.f)}
    race("fit_noise of Student's t with df", ours, peers, target=1, rtol=1e-4)


CASES = {
    "logistic": lambda data: gibbs.fit(gibbs.BinaryCrossEntropy(), data.X, data.labels),
    "Huber": lambda data: gibbs.fit(gibbs.Huber(1.345), data.X, data.y),
    "median": lambda data: gibbs.fit(gibbs.AbsoluteError(), data.X, data.y),
}


@pytest.mark.parametrize("name", ["least squares", *CASES])
def test_summary(race, data, name):
    make = CASES.get(name, lambda data: gibbs.fit(gibbs.SquaredError(), data.X, data.y))
    fit, seconds = min((timed_once(lambda: make(data)) for _ in range(3)), key=lambda run: run[1])
    # With this many rows the correction is slight.
    np.testing.assert_allclose(fit.stderr(), fit.stderr("HC0"), rtol=0.05 if name == "median" else 1e-3)
    # A fit keeps what it has computed, so each summary needs a new one.
    ratio = min(timed_once(make(data).summary)[1] for _ in range(3)) / seconds
    race.note(f"summary(), {name}", f"{ratio:.1f} times the fit", within=ratio <= 3)


def test_memory_and_growth(race, data):
    large = make_data(10 * N)
    for name, fit in CASES.items():
        vectors = peak_bytes(lambda fit=fit: fit(data)) / (8 * N)
        race.note(f"Extra memory, {name}", f"{vectors:.1f} vectors of n (X is {P})", within=vectors < 8)
        times = best_times({"small": lambda fit=fit: fit(data), "large": lambda fit=fit: fit(large)})
        growth = times["large"] / times["small"]
        race.note(f"Ten times the rows, {name}", f"{growth:.1f} times the time", within=growth < 13)
