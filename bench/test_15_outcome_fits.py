"""Regressions on real outcomes: 200,000 rows of 16 correlated columns"""

import by_hand
import numpy as np
import pytest
import scipy.linalg
from harness import optional
from test_07_fitting import race_slow_peers, with_constant

import gibbs

N, P = 200_000, 16
sm, lifelines, pd = map(optional, ["statsmodels.api", "lifelines", "pandas"])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, P)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.7 ** np.arange(P)))
    return rng, X, 1 + X @ rng.standard_normal(P) / 8


def agree(name, ours, theirs):
    np.testing.assert_allclose(theirs, ours, atol=1e-4, err_msg=name)


def test_negative_binomial_regression(race, data):
    rng, X, f = data
    y, design = rng.poisson(np.exp(f) * rng.gamma(2, 1 / 2, N)), with_constant(X)

    def by_statsmodels():
        start = np.append(np.linalg.solve(design.T @ design, np.log(y + 0.5) @ design), 1.0)
        model = sm.NegativeBinomial(y, design)
        params = model.fit(start, method="bfgs", maxiter=100, disp=False, skip_hessian=True).params
        return np.append(params[:-1], 1 / params[-1])

    def by_scipy():
        params = by_hand.negative_binomial_regression(X, y)
        return np.append(params[:-1], np.exp(params[-1]))

    race_slow_peers(
        race,
        "Negative binomial regression",
        lambda: gibbs.fit(gibbs.NegativeBinomial(), X, y).params,
        {"statsmodels bfgs": sm and by_statsmodels},
        10,
        agree,
        by_scipy,
    )


def test_censored_weibull_regression(race, data):
    rng, X, f = data
    event, end = np.exp(f) * rng.weibull(1.5, N), rng.exponential(8, N)
    time, died = np.minimum(event, end), event <= end
    frame = pd and pd.DataFrame(X).add_prefix("x").assign(time=time, died=died)

    def by_lifelines():
        params = lifelines.WeibullAFTFitter().fit(frame, "time", "died").params_
        names = ["Intercept", *(f"x{j}" for j in range(P))]
        return np.append(params["lambda_"][names], -params["rho_"])

    race_slow_peers(
        race,
        "Right-censored Weibull regression",
        lambda: gibbs.fit(gibbs.Weibull(), X, gibbs.Censored(time, np.where(died, time, np.inf))).params,
        {"lifelines": lifelines and by_lifelines},
        10,
        agree,
        lambda: by_hand.weibull_regression(X, time, died),
    )
