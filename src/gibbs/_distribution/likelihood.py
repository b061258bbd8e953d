"""The part of a Distribution that the fused kernels give: energy, log Z, log-probability and derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._base.arrays import broadcast_shape
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, as_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Array, Values

_GRAD_F, _GRAD_AND_HESS_F = ((1,),), ((1,), (1, 1))


class Likelihood:
    __slots__ = ("_args", "_event_ndim", "_loss")

    def __init__(self, loss: Any, args: tuple[Values, ...], event_ndim: int) -> None:
        self._loss = loss
        self._args = args
        self._event_ndim = event_ndim

    @property
    def loss(self) -> Any:
        """The loss that induces this distribution."""
        return self._loss

    @property
    def _loop_shape(self) -> tuple[int, ...]:
        """The batch axes, then those of ``event_ndim``; a loss's own axis of f is not among them."""
        return broadcast_shape(self._loss._signature.arguments[1:], self._args, self._event_ndim)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the samples, each of which has a distribution of its own."""
        shape = self._loop_shape
        return shape[: len(shape) - self._event_ndim]

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one outcome: ``()`` for a number or a class."""
        shape = self._loop_shape
        own = np.shape(self._args[0])[-1:] if self._loss._outcome == "vector" else ()
        return shape[len(shape) - self._event_ndim :] + own

    def energy(
        self,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: Array | None = None,
    ) -> Any:
        """The loss ℓ(y, f) of each sample. The options are those of `log_prob`.

        Examples
        --------
        >>> gibbs.SquaredError().given([0.0, 1.0]).energy([3.0, 3.0])
        array([9., 4.])
        """
        args = (as_array("y", y), *self._args)
        return self._loss._evaluate(ENERGY, args, (), self._event_ndim, weights, reduce, out)

    def log_prob(
        self,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: Array | None = None,
    ) -> Any:
        """The log-density or log-probability −ℓ − log Z of each sample. A log-density may be positive.

        Parameters
        ----------
        y
            The outcomes.
        weights
            Multiplies each sample's value. A weight of 0 drops its sample, even a NaN one.
        reduce
            ``"sum"``, or ``"mean"``, which divides by the total weight of the samples that are not ignored.
        out
            The array to write to, of the result's shape and type. It may be exactly one of the inputs.

        Examples
        --------
        >>> gibbs.AbsoluteError().given([0.0, 1.0], scale=0.5).log_prob([1.0, 3.0])
        array([-2., -4.])
        """
        args = (as_array("y", y), *self._args)
        return self._loss._evaluate(LOG_PROB, args, (), self._event_ndim, weights, reduce, out)

    def log_partition(self) -> Any:
        """log Z of each sample, by formula where there is one and else by numeric integration.

        Examples
        --------
        >>> float(gibbs.AbsoluteError().given(0.0, scale=0.5).log_partition())
        0.0
        """
        args = (self._loss._some_outcome(self._args[0]), *self._args)
        return self._loss._evaluate(LOG_PARTITION, args, (), self._event_ndim, None, None, None)

    def log_prob_and_grad(
        self,
        y: ArrayLike,
        wrt: str | Sequence[str] = "f",
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: tuple[Any, Any] | None = None,
    ) -> tuple[Any, Any]:
        """`log_prob` and its gradient, log Z's share included, from one pass.

        A gradient is of the value as returned, weighted and reduced. It has the shape of its argument,
        summed over the axes along which that was broadcast.

        Parameters
        ----------
        wrt
            ``"f"``, ``"scale"``, ``"y"`` or the name of a shape parameter. A tuple of names gives a tuple.
        out
            ``(logp, grad)``, where ``grad`` is a tuple if ``wrt`` is. None stands for a new array.

        Examples
        --------
        >>> p = gibbs.SquaredError().given([0.0, 1.0])
        >>> logp, (grad_f, grad_scale) = p.log_prob_and_grad([3.0, 3.0], wrt=("f", "scale"))
        >>> grad_f, float(grad_scale)
        (array([6., 4.]), 24.0)
        """
        if isinstance(wrt, str):
            wanted = _GRAD_F if wrt == "f" else ((self._position(wrt),),)
            args = (as_array("y", y), *self._args)
            return self._loss._evaluate(LOG_PROB, args, wanted, self._event_ndim, weights, reduce, out)
        if not isinstance(wrt, tuple | list) or not wrt:
            raise TypeError(f"wrt must be a name or a tuple of names; got {wrt!r}")
        flat_out = None
        if out is not None:
            if not isinstance(out, tuple) or len(out) != 2 or not isinstance(out[1], tuple | list | None):
                raise ValueError("out must be (logp, gradients), with an array for each name in wrt")
            flat_out = (out[0], *([None] * len(wrt) if out[1] is None else out[1]))
        results = self._derivatives(
            y, [(name,) for name in wrt], weights=weights, reduce=reduce, out=flat_out
        )
        return results[0], results[1:]

    def log_prob_grad_hess(
        self,
        y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: tuple[Any, Any, Any] | None = None,
    ) -> tuple[Any, Any, Any]:
        """`log_prob`, its gradient in f, and the diagonal of its second derivative in f.

        Examples
        --------
        >>> gibbs.BinaryCrossEntropy().given([0.0]).log_prob_grad_hess([1])[1:]
        (array([0.5]), array([-0.25]))
        """
        args = (as_array("y", y), *self._args)
        return self._loss._evaluate(LOG_PROB, args, _GRAD_AND_HESS_F, self._event_ndim, weights, reduce, out)

    def _position(self, name: str) -> int:
        names = self._loss._signature.names
        allowed = [
            known
            for known in names
            if not (known == "scale" and not self._loss._has_scale)
            and not (known == "y" and self._loss._outcome == "count")
        ]
        if name not in allowed:
            raise ValueError(f"wrt must be one of {', '.join(allowed)} for this loss; got {name!r}")
        return names.index(name)

    def _derivatives(
        self,
        y: ArrayLike,
        wanted: Sequence[Sequence[str]],
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: tuple[Any, ...] | None = None,
    ) -> Any:
        """``(log_prob, *derivatives)``, where each derivative is named by one or two arguments."""
        positions = tuple(tuple(map(self._position, names)) for names in wanted)
        args = (as_array("y", y), *self._args)
        return self._loss._evaluate(LOG_PROB, args, positions, self._event_ndim, weights, reduce, out)
