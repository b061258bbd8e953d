"""A loss given predictions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gibbs._algorithms.moments import MomentMethods
from gibbs._algorithms.quantiles import QuantileMethods
from gibbs._base.arrays import DeferredArrayError, dask_adapter


class Distribution(QuantileMethods, MomentMethods):
    """The distribution p(y | f) = exp(−ℓ(y, f)) / Z for each of a batch of predictions.

    It is made by `Loss.given`, and is a view of the arrays passed there.

    Examples
    --------
    >>> gibbs.Huber().given(np.zeros((5, 3)), event_ndim=1)
    <Distribution of Huber(delta=1.0): batch_shape=(5,), event_shape=(3,)>
    """

    __module__ = "gibbs"
    __slots__ = ()

    def integrate_partition(self, rtol: float = 1e-10) -> Any:
        """log Z by numeric integration, even where there is a formula.

        Returns ``.log_z`` and its absolute ``.error``, which is at most ``rtol * max(1, abs(log_z))``.

        Examples
        --------
        >>> found = gibbs.SquaredError().given(0.0).integrate_partition()
        >>> bool(abs(found.log_z - np.log(np.pi) / 2) < 1e-10)
        True
        """
        from gibbs._algorithms import integration

        return integration.integrate_partition(self, rtol)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape}, event_shape={self.event_shape}"
        return f"<Distribution of {self._loss!r}: {shapes}>"


def _lazy_for_dask(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Distribution, *args: Any, **options: Any) -> Any:
        try:
            return method(self, *args, **options)
        except DeferredArrayError:
            return getattr(dask_adapter().lazy(self), method.__name__)(*args, **options)

    return call


for _name in (
    *("energy", "log_prob", "log_prob_and_grad", "log_prob_grad_hess", "crps"),
    *("cdf", "sf", "log_cdf", "log_sf", "icdf", "isf", "log_mass", "interval"),
):
    setattr(Distribution, _name, _lazy_for_dask(getattr(Distribution, _name)))
