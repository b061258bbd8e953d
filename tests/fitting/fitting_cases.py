"""Data and independent checks that the fitting tests share."""

from types import SimpleNamespace

import numpy as np
import scipy.optimize
import scipy.special

import gibbs
from gibbs._stats.inputs import gives_masses

RESIDUAL = [
    gibbs.SquaredError(),
    gibbs.AbsoluteError(),
    gibbs.Huber(),
    gibbs.Pinball(0.3),
    gibbs.LogCosh(),
    gibbs.StudentT(),
    gibbs.EpsilonInsensitive(0.5),
    gibbs.Power(),
    gibbs.Barron(),
]


def name_of(value):
    return type(value).__name__ if isinstance(value, gibbs.Loss) else None


def make_data(n=201, p=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    f = 1 + X @ np.resize([1.0, -2.0, 0.5], p)
    logits = np.column_stack([np.zeros(n), f / 2, X[:, 0]])
    return SimpleNamespace(
        rng=rng,
        X=X,
        f=f,
        y=f + rng.standard_t(3, n),
        normal=f + rng.standard_normal(n),
        binary=rng.random(n) < scipy.special.expit(f / 2),
        counts=rng.poisson(np.exp(f / 3)),
        logits=logits,
        labels=np.argmax(logits + rng.gumbel(size=(n, 3)), axis=1),
        shares=scipy.special.expit(f / 3 + rng.standard_normal(n) / 2),
    )


def linear_log_prob(loss, X, y, learn=(), scale_X=None):
    """Each row's log-probability as a function of the reported parameters, through `given` alone."""
    design = np.column_stack([np.ones(len(X)), X])
    scale_design = np.column_stack([np.ones(len(X)), *([] if scale_X is None else [scale_X])])

    def log_prob(params):
        coef, rest = np.split(params, [design.shape[1]])
        noise = dict(zip(learn, rest[len(rest) - len(learn) :], strict=True))
        if len(rest) > len(learn):
            noise["scale"] = np.exp(scale_design @ rest[: scale_design.shape[1]])
        return loss.given(design @ coef, **noise).log_prob(y)

    return log_prob


def assert_is_maximum(function, params, value, radius=1e-3):
    """The function has this value here, and neither a simplex search nor random steps find a higher one."""
    assert abs(function(params) - value) < 1e-8
    rng, d = np.random.default_rng(0), len(params)
    for size in (radius, radius / 100):
        assert max(function(params + size * step) for step in rng.standard_normal((30, d))) < value + 1e-7
    simplex = params + radius * np.vstack([np.zeros(d), np.eye(d)])
    options = {"initial_simplex": simplex, "maxfev": 150, "xatol": 1e-10, "fatol": 1e-10}
    found = scipy.optimize.minimize(lambda x: -function(x), params, method="Nelder-Mead", options=options)
    assert -found.fun < value + 1e-6


def differences(function, x, step):
    """Central differences, with the direction on the last axis."""
    return np.stack(
        [(function(x + s) - function(x - s)) / (2 * step) for s in step * np.eye(len(x))], axis=-1
    )


def assert_covariances(fit, log_prob, rtol=2e-4):
    """Scores and both covariances, against differences of the log-probability."""
    scores = differences(log_prob, fit.params, 1e-5)
    hessian = differences(lambda x: differences(log_prob, x, 1e-4).sum(axis=0), fit.params, 1e-4)
    inverse = np.linalg.inv(-hessian)
    np.testing.assert_allclose(fit.scores(), scores, rtol=1e-5, atol=1e-6)
    inflation, coefficients = (
        1.0,
        fit.coef.size + sum(n.endswith("intercept") and "log_" not in n for n in fit.names),
    )
    if not gives_masses(fit.loss) and fit.n_params > coefficients:
        outputs = np.size(fit.scale) if fit.coef.ndim == 1 else fit.coef.shape[1]
        inflation = fit.n_obs / (fit.n_obs - coefficients / outputs)
    for kind, expected in (("model", inflation * inverse), ("HC0", inverse @ scores.T @ scores @ inverse)):
        size = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
        np.testing.assert_allclose(fit.cov(kind) / size, expected / size, atol=rtol)
    optimism = np.trace(inverse @ scores.T @ scores)
    np.testing.assert_allclose(fit.tic + 2 * fit.log_likelihood, 2 * optimism, rtol=rtol)
