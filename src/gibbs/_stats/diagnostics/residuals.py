"""Quantile residuals: outcomes mapped so that they are independent standard normals if the model is right."""

from __future__ import annotations

import numpy as np
from scipy import linalg, special

from gibbs._algorithms.quantiles import dispatch
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.loss import family_of
from gibbs._native.table import CDF, LOG_SF
from gibbs._stats.inputs import Floats


def quantile_residuals(p: Distribution, y: Floats, rng: np.random.Generator) -> Floats:
    """Return a residual for each coordinate of each real or counted outcome."""
    family, (f, *others), _ = batch_of(p)
    if family.has_covariance:
        return _whitened(p, y)
    if family.has_vectors:
        return _radial(p, y)
    coordinates = Distribution(p.loss, (np.asarray(f, float), *others), 0)
    if not family.support.is_discrete:
        return normal_score(coordinates.log_cdf(y), coordinates.log_sf(y))
    below = coordinates.log_cdf(np.nextafter(y, -np.inf))
    return randomised_score(below, coordinates.log_prob(y), coordinates.log_sf(y), rng)


def normal_score(log_cdf: Floats, log_sf: Floats) -> Floats:
    """Return the normal quantile, taken from the nearer tail so that a far outlier keeps its size."""
    lower = special.ndtri_exp(np.minimum(log_cdf, log_sf))
    return np.where(log_cdf < log_sf, lower, -lower)


def randomised_score(
    log_below: Floats, log_at: Floats, log_above: Floats, rng: np.random.Generator
) -> Floats:
    """Return the normal score of a point drawn uniformly within the outcome's step of the CDF."""
    share = rng.uniform(np.finfo(float).tiny, 1.0, np.shape(log_at))
    return normal_score(
        np.logaddexp(log_below, log_at + np.log(share)), np.logaddexp(log_above, log_at + np.log1p(-share))
    )


def aligned_arguments(p: Distribution) -> list[Floats]:
    """Return f, the scale and the shapes, with event axes added to those that broadcast against the batch."""
    return [np.asarray(values, float) for values in batch_of(p).aligned()]


def _whitened(p: Distribution, y: Floats) -> Floats:
    f, scale, chol = batch_of(p).args
    u = (y - f) / scale
    if np.ndim(chol) == 2:
        return linalg.solve_triangular(chol, u.reshape(-1, u.shape[-1]).T, lower=True).T.reshape(u.shape)
    return np.linalg.solve(np.tril(chol), u[..., None])[..., 0]


def _radial(p: Distribution, y: Floats) -> Floats:
    """Keep each residual's direction, and give it the length that a normal vector has at its quantile."""
    f, scale, *shapes = aligned_arguments(p)
    error = y - f
    k = error.shape[-1]
    length = np.linalg.norm(error, axis=-1)
    radial = family_of(p.loss).radial
    assert radial
    cdf, log_sf = (
        dispatch.evaluate(radial(k), (0.0, 1.0, *shapes), tail, length / scale) for tail in (CDF, LOG_SF)
    )
    upper = np.where(log_sf > -700, special.gammainccinv(k / 2, np.exp(log_sf)), -log_sf)
    normal_length = np.sqrt(2 * np.where(cdf < 0.5, special.gammaincinv(k / 2, cdf), upper))
    return error * (normal_length / np.where(length > 0, length, 1.0))[..., None]
