"""The part of a Distribution that the fused kernels give: energy, log Z, log-probability and derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.likelihood import evaluate, log_partition
from gibbs._algorithms.outcomes import with_outcome
from gibbs._base.arrays import Array, Values
from gibbs._base.deferred import DeferredArrayError
from gibbs._base.errors import BadValueError
from gibbs._base.frames import UNLABELLED
from gibbs._base.labels import Labels
from gibbs._core import ENERGY, LOG_PROB, as_array
from gibbs._model.censored import Outcome
from gibbs._model.energy import Derivatives, Results
from gibbs._model.family import Batch, Family
from gibbs._model.loss import BaseLoss

_GRAD_F, _GRAD_AND_HESS_F = ((1,),), ((1,), (1, 1))
_Answer = TypeVar("_Answer")


class Likelihood:
    __slots__ = ("_args", "_event_ndim", "_family", "_labels")
    _family: Family
    _args: tuple[Values, ...]
    _event_ndim: int
    _labels: Labels

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the samples, each of which has a distribution of its own."""
        return batch_of(self).batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one outcome: ``()`` for a number or a class."""
        return batch_of(self).event_shape

    def energy(
        self,
        y: Outcome,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: Array | None = None,
    ) -> Array:
        """The loss ℓ(y, f) of each sample. The options are those of `log_prob`.

        Examples
        --------
        >>> gibbs.SquaredError().given([0.0, 1.0]).energy([3.0, 3.0])
        array([9., 4.])
        """
        return self._evaluate(ENERGY, y, (), weights, reduce, out)

    def log_prob(
        self,
        y: Outcome,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: Array | None = None,
    ) -> Array:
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
        return self._evaluate(LOG_PROB, y, (), weights, reduce, out)

    def log_partition(self) -> Array:
        """log Z of each sample, by formula where there is one and else by numeric integration.

        Examples
        --------
        >>> float(gibbs.AbsoluteError().given(0.0, scale=0.5).log_partition())
        0.0
        """
        return self._apply("log_partition", log_partition)

    def log_prob_and_grad(
        self,
        y: Outcome,
        wrt: str | Sequence[str] = "f",
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: tuple[Array | None, Results] | None = None,
    ) -> tuple[Array, Results]:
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
            wanted = _GRAD_F if wrt == "f" else ((self._family.position(wrt),),)
            return self._evaluate(LOG_PROB, y, wanted, weights, reduce, out)
        if not isinstance(wrt, tuple | list) or not wrt:
            raise TypeError(f"wrt must be a name or a tuple of names; got {wrt!r}")
        flat_out = None
        if out is not None:
            if not isinstance(out, tuple) or len(out) != 2 or not isinstance(out[1], tuple | list | None):
                raise ValueError("out must be (logp, gradients), with an array for each name in wrt")
            flat_out = (out[0], *([None] * len(wrt) if out[1] is None else out[1]))
        positions = tuple((self._family.position(name),) for name in wrt)
        results = self._evaluate(LOG_PROB, y, positions, weights, reduce, flat_out)
        return results[0], results[1:]

    def log_prob_grad_hess(
        self,
        y: Outcome,
        *,
        weights: ArrayLike | None = None,
        reduce: str | None = None,
        out: tuple[Array | None, ...] | None = None,
    ) -> tuple[Array, Array, Array]:
        """`log_prob`, its gradient in f, and the diagonal of its second derivative in f.

        Examples
        --------
        >>> gibbs.BinaryCrossEntropy().given([0.0]).log_prob_grad_hess([1])[1:]
        (array([0.5]), array([-0.25]))
        """
        return self._evaluate(LOG_PROB, y, _GRAD_AND_HESS_F, weights, reduce, out)

    def _evaluate(
        self,
        quantity: int,
        y: Outcome,
        wanted: Derivatives,
        weights: ArrayLike | None,
        reduce: str | None,
        out: object,
    ) -> Results:
        """Where an outcome meets the kernels."""
        if self._labels or not (weights is None or type(weights) is np.ndarray):
            self._meet(y=y, weights=weights)
        try:
            if type(y) is np.ndarray:
                family, args = self._family, (as_array("y", y), *self._args)
            else:
                family, args = with_outcome(self._family, self._args, y, quantity, wanted)
            return evaluate(family, quantity, args, wanted, self._event_ndim, weights, reduce, out)
        except DeferredArrayError as deferred:
            return deferred.adapter.evaluate(self, quantity, y, wanted, weights, reduce, out)
        except BadValueError:
            with self._meet(y=y, weights=weights).naming_columns():
                raise

    def _apply(self, name: str, function: Callable[..., _Answer], /, **points: ArrayLike) -> _Answer:
        """Every other method: a picklable function of the batch, and of points that broadcast against it."""
        labels = self._meet(**points)
        try:
            return function(batch_of(self), *points.values())
        except DeferredArrayError as deferred:
            return deferred.adapter.apply(self, name, function, **points)
        except BadValueError:
            with labels.naming_columns():
                raise

    def _meet(self, **points: object) -> Labels:
        """Refuse labels that disagree with each other, or with those of the parameters."""
        labels = self._labels
        for name, values in points.items():
            if not isinstance(values, UNLABELLED):
                stop = -self._event_ndim if name == "weights" else own_axes(batch_of(self), values)
                labels = labels.meet(name, values, stop=stop)
        return labels


def own_axes(batch: Batch, y: object) -> int:
    """1 if an outcome has f's last axis, as a vector or class probabilities do."""
    is_like_f = len(getattr(y, "shape", ())) == np.ndim(batch.args[0])
    return int(batch.family.has_vectors or (batch.family.has_classes and is_like_f))


def batch_of(p: Likelihood) -> Batch:
    return Batch(p._family, p._args, p._event_ndim)


def labels_of(holder: Likelihood | BaseLoss) -> Labels:
    """Those of its parameters, at the places that `Family.labelled` gives them."""
    return holder._labels
