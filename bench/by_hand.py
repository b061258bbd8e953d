"""Fits as an expert would write them with SciPy: a good start, whitened columns and a coded gradient."""

import numpy as np
from scipy import linalg, optimize, special


def minimised(objective, start):
    options = {"gtol": 1e-6, "ftol": 0}
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x


def regression(terms, X, working_y, log_shape):
    """The intercept, the coefficients and the log of a shape, starting from least squares on ``working_y``.

    ``terms(f, log_shape)`` gives the mean loss, each row's slope in f, and the mean slope in ``log_shape``.
    """
    centre = X.mean(axis=0)
    whiten = linalg.inv(linalg.cholesky(X.T @ X / len(X) - np.outer(centre, centre)))

    def coefficients(w):
        coef = whiten @ w[1:-1]
        return w[0] - centre @ coef, coef

    def moments(values):
        return np.append(values.mean(), (values @ X / len(X) - centre * values.mean()) @ whiten)

    def objective(w):
        intercept, coef = coefficients(w)
        loss, slopes, in_shape = terms(X @ coef + intercept, w[-1])
        return loss, np.append(moments(slopes), in_shape)

    w = minimised(objective, np.append(moments(working_y), log_shape))
    return np.hstack([*coefficients(w), w[-1]])


def huber_regression(X, y, delta):
    def terms(f, log_scale):
        u = (y - f) * np.exp(-log_scale)
        core = np.clip(u, -delta, delta)
        pull = core @ u / len(y)
        return pull - core @ core / 2 / len(y) + log_scale, core * -np.exp(-log_scale), 1 - pull

    return regression(terms, X, y, 0.0)


def negative_binomial_regression(X, y):
    counts, shares = np.arange(y.max() + 1), np.bincount(y) / len(y)

    def terms(f, log_theta):
        theta = np.exp(log_theta)
        total = theta + np.exp(f)
        log_total, ratio = np.log(total), (y + theta) / total
        rise = shares @ special.gammaln(counts + theta) - special.gammaln(theta) + theta * log_theta
        slope = shares @ special.digamma(counts + theta) - special.digamma(theta) + log_theta + 1
        loss = ((y + theta) @ log_total - y @ f) / len(y) - rise
        return loss, theta * (1 - ratio), theta * (log_total.mean() + ratio.mean() - slope)

    return regression(terms, X, np.log(y + 0.5), 0.0)


def weibull_regression(X, time, died):
    log_time, died = np.log(time), died.astype(float)

    def terms(f, log_scale):
        u = (log_time - f) * np.exp(-log_scale)
        hazard = np.exp(u)
        excess = died - hazard
        loss = hazard.mean() - died @ u / len(u) + died.mean() * log_scale
        return loss, excess * np.exp(-log_scale), died.mean() + excess @ u / len(u)

    return regression(terms, X, log_time, 0.0)


def student_noise(residuals):
    """df and the scale."""
    squares = residuals * residuals

    def objective(logs):
        df, scale = np.exp(logs)
        ratio = squares * (1 / (df * scale * scale))
        log, share = np.log1p(ratio).mean(), (ratio / (1 + ratio)).mean()
        loss = (df + 1) / 2 * log + special.betaln(df / 2, 0.5) + logs[0] / 2 + logs[1]
        in_df = df * (log + special.digamma(df / 2) - special.digamma((df + 1) / 2)) + 1 - (df + 1) * share
        return loss, [in_df / 2, 1 - (df + 1) * share]

    return np.exp(minimised(objective, np.log([5.0, np.abs(residuals).mean()])))
