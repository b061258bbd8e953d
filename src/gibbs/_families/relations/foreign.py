"""Frozen scipy.stats distributions as Distributions."""

from __future__ import annotations

import warnings
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._base.errors import SlowLossWarning
from gibbs._core import as_array
from gibbs._families.absolute_error import AbsoluteError
from gibbs._families.cross_entropy import CrossEntropy
from gibbs._families.mahalanobis import Mahalanobis
from gibbs._families.poisson import Poisson
from gibbs._families.relations import tails
from gibbs._families.squared_error import SquaredError
from gibbs._families.student_t import StudentT
from gibbs._families.user import from_loss, from_residual
from gibbs._model.family import Batch
from gibbs._model.support import Finite, Integers

if TYPE_CHECKING:
    from gibbs._base.arrays import Array
    from gibbs._distribution.distribution import Distribution, Loss


def from_scipy(frozen: Any, like: Batch) -> Distribution:
    """A scalar distribution is repeated, independently, over the coordinates of ``like``'s event."""
    from scipy import stats

    from gibbs._families.relations import variables

    if type(frozen).__name__ == "multivariate_normal_frozen":
        return Mahalanobis(frozen.cov).given(frozen.mean)
    if type(frozen).__name__ == "multivariate_t_frozen":
        raise TypeError(
            "q must be a scalar scipy.stats distribution or multivariate_normal; got multivariate_t"
        )
    if variables.is_random_variable(frozen):
        frozen = variables.as_frozen(frozen)
    if isinstance(frozen, stats.rv_continuous | stats.rv_discrete) and not frozen.shapes:
        frozen = frozen()
    family = getattr(frozen, "dist", None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise TypeError(
            "q must be a Distribution, as from loss.given(f), or a scipy.stats distribution such as "
            f"scipy.stats.gamma(2) or scipy.stats.Normal(); got {type(frozen).__name__}"
        )
    loc, scale, shapes = _parameters(frozen)
    low, high = frozen.support()
    invalid = (scale <= 0) | np.isinf(scale)
    if invalid.any():
        raise ValueError(f"q's scale must be positive and finite; got {scale[invalid].flat[0]}")
    if np.any(np.isnan(low) & ~reduce(np.logical_or, map(np.isnan, (loc, scale, *shapes)))):
        raise ValueError(f"q has parameters outside the domain of scipy.stats.{family.name}")
    batch = np.broadcast_shapes(np.shape(loc), like.event_shape)
    if like.event_shape:
        batch = np.broadcast_shapes(batch, np.shape(low), *map(np.shape, shapes))
    options = {"event_ndim": len(like.event_shape)}

    def predictions(f: Array) -> Array:
        return np.broadcast_to(f, np.broadcast_shapes(np.shape(f), batch)) if like.event_shape else f

    if like.family.has_classes:
        classes = np.arange(np.shape(np.atleast_1d(like.args[0]))[-1])
        if isinstance(family, stats.rv_continuous) or np.any(low < 0) or np.any(high >= len(classes)):
            raise TypeError(f"p is over the classes 0 to {len(classes) - 1}, and so must q be")
        logits = family.logpmf(classes, *(shape[..., None] for shape in shapes), loc=loc[..., None])
        return CrossEntropy().given(
            np.broadcast_to(logits, np.broadcast_shapes(logits.shape, (*batch, 1))), **options
        )
    if type(family) is type(stats.norm):
        return SquaredError().given(predictions(loc), scale=np.sqrt(2) * scale, **options)
    if type(family) is type(stats.laplace):
        return AbsoluteError().given(predictions(loc), scale=scale, **options)
    if type(family) is type(stats.t) or type(family) is type(stats.cauchy):
        df = shapes[0] if shapes else 1.0
        return StudentT().given(predictions(loc), scale=scale, df=df, **options)
    if type(family) is type(stats.poisson) and not loc.any():
        with np.errstate(divide="ignore"):
            return Poisson().given(predictions(np.log(shapes[0]) + loc), **options)
    named = {f"shape{k}": value for k, value in enumerate(shapes)}
    if isinstance(family, stats.rv_continuous):
        named |= tails.power_laws(family, shapes)
    with warnings.catch_warnings():
        # The caller wrote no loss, and could not make it faster.
        warnings.simplefilter("ignore", SlowLossWarning)
        loss = _as_loss(
            frozen, named, np.nanmin(low + 0.0, initial=np.inf), np.nanmax(high + 0.0, initial=-np.inf)
        )
    if isinstance(family, stats.rv_continuous):
        named |= {"scale": scale}
    return loss.given(predictions(loc), event_ndim=len(like.event_shape), **named)


def _parameters(frozen: Any) -> tuple[Array, Array, list[Array]]:
    """loc, scale and the shapes, however they were passed."""
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    *shapes, loc, scale = (np.asarray(as_array(f"q's {name}", given[name]), dtype=float) for name in names)
    ndim = max(value.ndim for value in (*shapes, loc, scale))
    # SciPy broadcasts its parameters without gibbs's rule against accidental grids.
    *shapes, loc, scale = (np.array(v, ndmin=ndim if v.ndim else 0) for v in (*shapes, loc, scale))
    return loc, scale, shapes


def _as_loss(frozen: Any, shapes: dict[str, Array], low: float, high: float) -> Loss:
    family = frozen.dist
    # Any valid values will do for the loss's own, since given() replaces them.
    own: dict[str, Any] = {
        name: float(np.nan_to_num(value.flat[0], nan=1.0)) if value.size else 1.0
        for name, value in shapes.items()
    }

    def ends(**shape: Array) -> list[Array]:
        values = tails.own_shapes(shape)
        return [*family.support(*values), *(family.centres(*values) if hasattr(family, "centres") else ())]

    if hasattr(family, "logpdf"):
        support = (low, high) if low < high and (low > -np.inf or high < np.inf) else None
        return from_residual(
            lambda u, **shape: tails.energy(family, np.asarray(u), shape),
            support=support,
            breakpoints=ends,
            **own,
        )
    if hasattr(family, "xk"):
        values = np.unique(np.add.outer(family.xk, _parameters(frozen)[0]))
        return from_loss(lambda y, f: -family.logpmf(np.asarray(y), loc=f), support=Finite(values))

    def energy(y: Array, f: Array, **shape: Array) -> Array:
        return -family.logpmf(np.asarray(y), *shape.values(), loc=f)

    limits = [int(end) if np.isfinite(end) else None for end in (low, high)]
    return from_loss(energy, support=Integers(*limits), **own)
