"""Quantile residuals: outcomes mapped so that they are independent standard normals if the model is right."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, special

from gibbs._families import Mahalanobis
from gibbs._stats.inputs import Floats, gives_masses

if TYPE_CHECKING:
    from gibbs._distribution.distribution import Distribution
    from gibbs._model.loss import Loss


def quantile_residuals(p: Distribution, y: Floats, rng: np.random.Generator) -> Floats:
    """Return a residual for each coordinate of each real or counted outcome."""
    if isinstance(p.loss, Mahalanobis):
        return _whitened(p, y)
    if p.loss._outcome == "vector":
        return _radial(p, y)
    coordinates = _in_double(p.loss, *p._args)
    if not gives_masses(p.loss):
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
    return [
        np.asarray(values, float).reshape(np.shape(values) + (1,) * p._event_ndim * argument.per_sample)
        for argument, values in zip(p.loss._signature.arguments[1:], p._args, strict=True)
    ]


def _in_double(loss: Loss, f: Any, scale: Any, *shapes: Any) -> Distribution:
    """Return the distribution of single coordinates, in float64."""
    arguments = dict(zip(loss._shape, shapes, strict=False))
    if loss._has_scale:
        arguments["scale"] = scale
    return loss.given(np.asarray(f, float), **arguments)


def _whitened(p: Distribution, y: Floats) -> Floats:
    f, scale, chol = p._args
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
    law = _in_double(p.loss._radial(k), 0.0, 1.0, *shapes)
    cdf, log_sf = law.cdf(length / scale), law.log_sf(length / scale)
    upper = np.where(log_sf > -700, special.gammainccinv(k / 2, np.exp(log_sf)), -log_sf)
    normal_length = np.sqrt(2 * np.where(cdf < 0.5, special.gammaincinv(k / 2, cdf), upper))
    return error * (normal_length / np.where(length > 0, length, 1.0))[..., None]
