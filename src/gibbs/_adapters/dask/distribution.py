"""A Distribution whose methods return Dask arrays. Each chunk of the batch is an ordinary one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

from gibbs._adapters.dask.arrays import read
from gibbs._adapters.dask.job import Job
from gibbs._adapters.dask.tasks import Corner
from gibbs._algorithms import likelihood
from gibbs._algorithms.integration import PartitionEstimate, integrate_partition
from gibbs._algorithms.outcomes import with_outcome
from gibbs._base.arrays import Array, Seed, Values, read_rng
from gibbs._core import ENERGY
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored
from gibbs._model.cholesky import factorise
from gibbs._model.energy import Derivatives, Results
from gibbs._model.family import Batch
from gibbs._model.loss import family_of


def given(
    loss: Loss, f: object, scale: object, event_ndim: int, shape: dict[str, object]
) -> LazyDistribution:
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


def evaluate(
    p: Distribution,
    quantity: int,
    y: object,
    wanted: Derivatives,
    weights: object,
    reduce: str | None,
    out: object,
) -> Results:
    if out is not None:
        raise TypeError("out cannot be used with Dask arrays; store the result with dask.array.store")
    if reduce not in (None, "sum", "mean"):
        raise ValueError(f'reduce must be None, "sum" or "mean"; got {reduce!r}')
    points = {"low": y.low, "high": y.high} if isinstance(y, Censored) else {"y": y}
    task = partial(_likelihood, quantity, wanted, reduce, isinstance(y, Censored))
    job = Job(p, points | ({} if weights is None else {"weights": weights}), task, is_outcome=True)
    names = [family_of(p.loss).signature.names[positions[0]] for positions in wanted]
    summed_to = [None if reduce is None else "", *names, *[""] * (reduce == "mean")]
    results = job.run("energy" if quantity == ENERGY else "log_prob", summed_to)
    if reduce == "mean":
        value, *slopes, total = results
        divisor = da.where(total == 0, 1.0, total)
        mean = da.where(total == 0, np.nan, value / divisor).astype(value.dtype)
        results = mean, *(slope / divisor.astype(slope.dtype) for slope in slopes)
    return results if wanted else results[0]


def apply(p: Distribution, name: str, function: Callable[..., object], /, **points: object) -> Results:
    results = Job(p, points, partial(_anywhere, function)).run(name)
    return results if len(results) > 1 else results[0]


class LazyDistribution(Distribution):
    __slots__ = ()

    def _evaluate(
        self, quantity: int, y: object, wanted: Derivatives, weights: object, *options: Results
    ) -> Results:
        self._meet(y=y, weights=weights)
        return evaluate(self, quantity, y, wanted, weights, *options)

    def _apply(self, name: str, function: Callable[..., object], /, **points: object) -> Results:
        self._meet(**points)
        return apply(self, name, function, **points)

    def integrate_partition(self, rtol: float = 1e-10) -> PartitionEstimate:
        return PartitionEstimate(*apply(self, "integrate_partition", partial(_integrate, rtol)))

    def sample(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> da.Array:
        seed = read_rng(rng).integers(2**63, size=2).tolist()
        (draws,) = Job(self, {}, partial(_draw, size, seed)).run("sample")
        n_axes, n_batch = np.size(size), len(self.batch_shape)
        return da.moveaxis(draws, range(n_batch, n_batch + n_axes), range(n_axes))

    def __repr__(self) -> str:
        return super().__repr__().replace("<Distribution", "<Lazy Distribution", 1)


def _anywhere(function: Callable[..., object], p: Distribution, corner: Corner, *points: Values) -> object:
    return function(batch_of(p), *points)


def _integrate(rtol: float, batch: Batch) -> tuple[Values, Values]:
    found = integrate_partition(batch, rtol)
    return found.log_z, found.error


def _draw(size: int | tuple[int, ...], seed: list[int], p: Distribution, corner: Corner) -> Array:
    """Draws from a stream of the chunk's own, with the batch's axes first."""
    draws = p.sample(size, np.random.SeedSequence(seed, spawn_key=corner))
    n_axes, n_batch = np.size(size), len(p.batch_shape)
    return np.moveaxis(draws, range(n_axes), range(n_batch, n_batch + n_axes))


def _likelihood(
    quantity: int,
    wanted: Derivatives,
    reduce: str | None,
    is_censored: bool,
    p: Distribution,
    corner: Corner,
    *points: Values,
) -> Results:
    """The value and the derivatives. For a mean they are sums, and the chunk's total weight follows."""
    family, args, event_ndim = batch_of(p)
    y, weights = Censored(*points[:2]) if is_censored else points[0], (*points, None)[1 + is_censored]
    family, args = with_outcome(family, args, y, quantity, wanted)
    results = likelihood.evaluate(family, quantity, args, wanted, event_ndim, weights, reduce and "sum")
    if reduce != "mean":
        return results
    total = family.energy.total_weight(family.signature, args, weights, event_ndim)
    return *(results if wanted else [results]), np.float64(total)
