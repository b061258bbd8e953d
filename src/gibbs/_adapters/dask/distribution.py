"""A Distribution whose methods return Dask arrays. Each chunk of the batch is an ordinary one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from gibbs._adapters.dask.arrays import read
from gibbs._adapters.dask.job import Job
from gibbs._algorithms.likelihood import derivatives
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of
from gibbs._model.cholesky import factorise
from gibbs._model.loss import family_of


def given(loss: Any, f: Any, scale: Any, event_ndim: int, shape: dict[str, Any]) -> LazyDistribution:
    """`Loss.given`. Its checks are run on stand-ins of the Dask arrays, which take no memory."""
    named = {name: read(name, value) for name, value in {"f": f, "scale": scale, **shape}.items()}
    if isinstance(named.get("cov"), da.Array) and family_of(loss).has_covariance and "chol" not in named:
        cov = named.pop("cov")
        named["chol"] = cov.rechunk({-2: -1, -1: -1}).map_blocks(factorise, meta=np.empty((0,) * cov.ndim))
    is_lazy = {name for name, value in named.items() if isinstance(value, da.Array)}
    stand_ins = {name: np.broadcast_to(np.ones((), named[name].dtype), named[name].shape) for name in is_lazy}
    checked = loss.given(event_ndim=event_ndim, **(named | stand_ins))
    names = family_of(loss).signature.names[1:]
    args = tuple(
        named[n] if n in is_lazy else value for n, value in zip(names, batch_of(checked).args, strict=True)
    )
    return LazyDistribution(loss, args, batch_of(checked).event_ndim)


def lazy(distribution: Distribution) -> LazyDistribution:
    """An ordinary Distribution, for outcomes or weights that are Dask arrays."""
    return LazyDistribution(distribution.loss, batch_of(distribution).args, batch_of(distribution).event_ndim)


def _per_sample(name: str, *point_names: str) -> Any:
    """The lazy form of a method that gives an array, or a tuple of them, with the batch's leading axes."""

    @functools.wraps(getattr(Distribution, name))
    def method(self: LazyDistribution, *args: Any, **kwargs: Any) -> Any:
        points = dict(zip(point_names, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(point_names) or set(points) != set(point_names):
            raise TypeError(f"{name}() takes the arguments ({', '.join(point_names)})")
        results = Job(self, points, functools.partial(_call, name)).run(name)
        return results if len(results) > 1 else results[0]

    return method


class LazyDistribution(Distribution):
    __slots__ = ()

    log_partition, entropy, fisher = map(_per_sample, ("log_partition", "entropy", "fisher"))
    mean, var, std, mode = map(_per_sample, ("mean", "var", "std", "mode"))
    cdf, sf, log_cdf, log_sf, crps = (_per_sample(n, "y") for n in ("cdf", "sf", "log_cdf", "log_sf", "crps"))
    icdf, isf = _per_sample("icdf", "q"), _per_sample("isf", "q")
    interval, log_mass = _per_sample("interval", "level"), _per_sample("log_mass", "low", "high")

    def energy(self, y: Any, **options: Any) -> Any:
        return self._likelihood("energy", y, (), **options)[0]

    def log_prob(self, y: Any, **options: Any) -> Any:
        return self._likelihood("log_prob", y, (), **options)[0]

    def log_prob_and_grad(self, y: Any, wrt: str | Sequence[str] = "f", **options: Any) -> tuple[Any, Any]:
        if not isinstance(wrt, str) and (not isinstance(wrt, tuple | list) or not wrt):
            raise TypeError(f"wrt must be a name or a tuple of names; got {wrt!r}")
        names = [wrt] if isinstance(wrt, str) else wrt
        value, *gradients = self._likelihood("log_prob", y, [(name,) for name in names], **options)
        return value, gradients[0] if isinstance(wrt, str) else tuple(gradients)

    def log_prob_grad_hess(self, y: Any, **options: Any) -> Any:
        return self._likelihood("log_prob", y, [("f",), ("f", "f")], **options)

    def integrate_partition(self, rtol: float = 1e-10) -> Any:
        from gibbs._algorithms.integration import PartitionEstimate

        return PartitionEstimate(
            *Job(self, {}, functools.partial(_integrate, rtol)).run("integrate_partition")
        )

    def sample(self, size: Any = (), rng: Any = None) -> Any:
        seed = np.random.default_rng(rng).integers(2**63, size=2).tolist()
        (draws,) = Job(self, {}, functools.partial(_draw, size, seed)).run("sample")
        n_axes, n_batch = np.size(size), len(self.batch_shape)
        return da.moveaxis(draws, range(n_batch, n_batch + n_axes), range(n_axes))

    def _likelihood(
        self,
        name: str,
        y: Any,
        wanted: Sequence[tuple[str, ...]],
        *,
        weights: Any = None,
        reduce: str | None = None,
        out: object = None,
    ) -> tuple[Any, ...]:
        if out is not None:
            raise TypeError("out cannot be used with Dask arrays; store the result with dask.array.store")
        if reduce not in (None, "sum", "mean"):
            raise ValueError(f'reduce must be None, "sum" or "mean"; got {reduce!r}')
        points = {"y": y} | ({} if weights is None else {"weights": weights})
        job = Job(self, points, functools.partial(_likelihood, name, wanted, reduce), is_outcome=True)
        value_is_of = None if reduce is None else ""
        results = job.run(name, [value_is_of, *(names[0] for names in wanted), *[""] * (reduce == "mean")])
        if reduce != "mean":
            return results
        value, *slopes, total = results
        divisor = da.where(total == 0, 1.0, total)
        return (
            da.where(total == 0, np.nan, value / divisor).astype(value.dtype),
            *(slope / divisor.astype(slope.dtype) for slope in slopes),
        )

    def __repr__(self) -> str:
        return super().__repr__().replace("<Distribution", "<Lazy Distribution", 1)


def _call(name: str, p: Distribution, corner: object, **points: Any) -> Any:
    return getattr(p, name)(**points)


def _integrate(rtol: float, p: Distribution, corner: object) -> Any:
    found = p.integrate_partition(rtol)
    return found.log_z, found.error


def _draw(size: Any, seed: list[int], p: Distribution, corner: tuple[int, ...]) -> Any:
    """Draws from a stream of the chunk's own, with the batch's axes first."""
    draws = p.sample(size, np.random.default_rng(np.random.SeedSequence(seed, spawn_key=corner)))
    n_axes, n_batch = np.size(size), len(p.batch_shape)
    return np.moveaxis(draws, range(n_axes), range(n_batch, n_batch + n_axes))


def _likelihood(
    name: str, wanted: Any, reduce: str | None, p: Distribution, corner: object, y: Any, weights: Any = None
) -> Any:
    """The value and the derivatives. For a mean they are sums, and the chunk's total weight follows."""
    options: dict[str, Any] = {"weights": weights, "reduce": reduce and "sum"}
    results = derivatives(batch_of(p), y, wanted, **options) if wanted else (getattr(p, name)(y, **options),)
    if reduce != "mean":
        return results
    family, args, event_ndim = batch_of(p)
    return *results, np.float64(family.energy.total_weight(family.signature, (y, *args), weights, event_ndim))
