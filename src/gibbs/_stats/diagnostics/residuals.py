"""Quantile residuals: outcomes mapped so that they are independent standard normals if the model is right."""

from __future__ import annotations

import numpy as np
from scipy import linalg, special

from gibbs._algorithms.quantiles import dispatch
from gibbs._algorithms.special import log_complement
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Observed, ends
from gibbs._model.loss import family_of
from gibbs._model.support import Support
from gibbs._native.table import CDF, LOG_SF
from gibbs._stats.inputs import Floats
from gibbs._stats.kinds import is_mass

from .peers import Peer


def quantile_residuals(p: Distribution | Peer, y: Observed, rng: np.random.Generator) -> Floats:
    """Return a residual for each coordinate of each outcome. It is random where that has a mass."""
    high = ends(y)[1]
    if isinstance(p, Distribution) and (family := family_of(p.loss)).has_vectors:
        return (_whitened if family.has_covariance else _radial)(p, high)
    each, masses = each_coordinate(p), is_mass(support_of(p), y)
    log_cdf, log_sf = each.log_cdf(high), each.log_sf(high)
    if not masses.any():
        return normal_score(log_cdf, log_sf)
    at = np.where(masses, each.log_prob(y), -np.inf)
    with np.errstate(all="ignore"):
        below = log_cdf + log_complement(np.fmin(at - log_cdf, 0))
    return randomised_score(below, at, log_sf, rng)


def support_of(p: Distribution | Peer) -> Support:
    return p.support if isinstance(p, Peer) else family_of(p.loss).support


def each_coordinate(p: Distribution | Peer) -> Distribution | Peer:
    """In float64 and in memory, with no event axes."""
    return p if isinstance(p, Peer) else Distribution(p.loss, tuple(aligned_arguments(p)), 0)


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
