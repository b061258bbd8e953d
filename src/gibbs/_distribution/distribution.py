"""A loss, and the distribution that it is once it is given predictions."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Values
from gibbs._base.deferred import DeferredArrayError, is_deferred
from gibbs._base.frames import UNLABELLED
from gibbs._base.labels import Axis, Labels
from gibbs._base.selection import Selection
from gibbs._base.storage import State, public
from gibbs._core import as_array
from gibbs._distribution.likelihood import batch_of
from gibbs._distribution.probabilities import Probabilities
from gibbs._distribution.summaries import Summaries
from gibbs._model.loss import BaseLoss

if TYPE_CHECKING:
    from gibbs._algorithms.integration import PartitionEstimate

_NO_LABELS, _PLAIN = Labels(), frozenset(UNLABELLED)


@public
class Loss(BaseLoss):
    """A loss ℓ(y, f). Given predictions, it is the distribution p(y | f) = exp(−ℓ(y, f)) / Z.

    Losses are immutable, comparable and picklable. This is their common base class; to make a loss of your
    own, use `from_residual`, `from_loss` or `from_norm`.
    """

    def given(
        self, f: ArrayLike, *, scale: ArrayLike = 1.0, event_ndim: int = 0, **shape: ArrayLike
    ) -> Distribution:
        """The distribution of y for each prediction in ``f``.

        Arrays are neither copied nor scanned here; their values are checked when they are used. Labelled
        arguments, here and in the methods, must have their labels in the same order.

        Parameters
        ----------
        f
            The predictions. If they are float32, so are the results; otherwise results are float64.
        scale
            The unit of the residual u = (y − f) / scale, or the temperature of a cross-entropy.
        event_ndim
            How many of the last axes form one outcome of independent coordinates, whose values are summed.
        **shape
            Replaces a shape parameter of the loss, as a scalar, per output or per sample.

        Examples
        --------
        >>> p = gibbs.Huber().given([0.0, 1.0], scale=2.0, delta=[1.0, 3.0])
        >>> p.energy([6.0, 7.0])
        array([2.5, 4.5])
        """
        if not self._family.has_scale and not (isinstance(scale, int | float) and scale == 1):
            raise TypeError(f"{self!r} has no scale; got scale={scale!r}")
        try:
            args = self._family.signature.read_given(f, scale, self._shape_for(f, shape))
        except DeferredArrayError as deferred:
            p = deferred.adapter.given(self, f, scale, event_ndim, shape)
            return with_labels(p, self._labels_for(f, scale, batch_of(p).event_ndim, shape))
        if event_ndim or type(event_ndim) is not int:
            event_ndim = self._checked_event_ndim(event_ndim, args)
        is_plain = type(f) in _PLAIN and type(scale) in _PLAIN and not self._labels
        if is_plain and (not shape or _PLAIN.issuperset(map(type, shape.values()))):
            return Distribution(self, args, event_ndim)
        return Distribution(self, args, event_ndim, self._labels_for(f, scale, event_ndim, shape))

    def _labels_for(self, f: object, scale: object, event_ndim: int, shape: Mapping[str, object]) -> Labels:
        own = self._labels and Labels(axis for axis in self._labels if axis.argument not in shape)
        return self._family.labelled(own, event_ndim, {"f": f, "scale": scale, **shape})

    def _coordinate(self, args: tuple[Values, ...], j: int) -> Distribution:
        """Of a vector outcome, from its (f, scale, *shapes)."""
        raise TypeError(f"the coordinates under {self!r} have no known distribution")

    def _unsmoothed(self) -> Loss:
        """The loss with the same distributions whose ``log_prob`` is that of y itself."""
        return self

    def _checked_event_ndim(self, event_ndim: int, args: tuple[Values, ...]) -> int:
        try:
            count = operator.index(event_ndim)
        except TypeError:
            raise TypeError(f"event_ndim must be an integer; got {event_ndim!r}") from None
        most = max(np.ndim(args[0]) - self._family.f.row_axes, 0)
        if not 0 <= count <= most:
            raise ValueError(
                f"event_ndim must be from 0 to {most} for f of shape {np.shape(args[0])}; got {count}"
            )
        return count


@public
class Distribution(Probabilities, Summaries):
    """The distribution p(y | f) = exp(−ℓ(y, f)) / Z for each of a batch of predictions.

    It is made by `Loss.given`, and is a view of the arrays passed there.

    Examples
    --------
    >>> gibbs.Huber().given(np.zeros((5, 3)), event_ndim=1)
    <Distribution of Huber(delta=1.0): batch_shape=(5,), event_shape=(3,)>
    """

    __slots__ = ("_loss",)

    def __init__(
        self, loss: Loss, args: tuple[Values, ...], event_ndim: int, labels: Labels = _NO_LABELS
    ) -> None:
        self._loss, self._family, self._args, self._event_ndim = loss, loss._family, args, event_ndim
        self._labels = labels

    @property
    def loss(self) -> Loss:
        """The loss that induces this distribution."""
        return self._loss

    def integrate_partition(self, rtol: float = 1e-10) -> PartitionEstimate:
        """log Z by numeric integration, even where there is a formula.

        Returns ``.log_z`` and its absolute ``.error``, which is at most ``rtol * max(1, abs(log_z))``.

        Examples
        --------
        >>> found = gibbs.SquaredError().given(0.0).integrate_partition()
        >>> bool(abs(found.log_z - np.log(np.pi) / 2) < 1e-10)
        True
        """
        from gibbs._algorithms import integration

        return integration.integrate_partition(batch_of(self), rtol)

    def __getitem__(self, rows: object) -> Distribution:
        """The distributions that a NumPy index picks from the batch, by position and with their labels."""
        batch = batch_of(self)
        selection, args = Selection(rows, batch.batch_shape), []
        for argument, values in zip(self._family.signature.arguments[1:], self._args, strict=True):
            n_own = argument.row_axes + (0 if argument.per_sample else self._event_ndim)
            n_batch = np.ndim(values) - n_own
            if argument.name == "f" or math.prod(np.shape(values)[: max(n_batch, 0)]) != 1:
                values = selection.of(values, n_own)
            elif n_batch > 0:
                values = values[(0,) * n_batch]  # type: ignore[index]
            args.append(values if is_deferred(values) else as_array(argument.name, values))
        labels = selection.labels(self._labels, -len(batch.loop_shape))
        return type(self)(self._loss, tuple(args), self._event_ndim, labels)

    # Python would otherwise iterate by indexing.
    __iter__ = None

    def marginal(self, j: int | tuple[int, ...]) -> Distribution:
        """The distribution of coordinate ``j`` of a vector outcome, with the same batch.

        Under `from_norm` its density is an integral at each point, which needs a function that compiles.

        Parameters
        ----------
        j
            A position on each axis of ``event_shape``.

        Examples
        --------
        >>> float(gibbs.Mahalanobis([[1.0, 1.0], [1.0, 4.0]]).given([0.0, 0.0]).marginal(1).std().round(9))
        2.0
        """
        shape, n = self.event_shape, self._event_ndim
        if not shape:
            raise TypeError(
                f"marginal needs a vector outcome, and {self!r} has none; p[..., j] indexes a batch"
            )
        try:
            place = tuple(map(operator.index, j if isinstance(j, tuple) else (j,)))
        except TypeError:
            raise TypeError(f"j must be an integer or a tuple of them; got {j!r}") from None
        if len(place) != len(shape) or any(not -k <= i < k for i, k in zip(place, shape, strict=True)):
            raise IndexError(f"j must be one position in an outcome of shape {shape}; got {j!r}")
        p = coordinates(self)[(..., *place[:n])] if n else self
        if len(shape) == n:
            return p
        labels = Labels(axis for axis in p._labels if axis.place is not None and axis.place < 0)
        return with_labels(self._loss._coordinate(p._args, place[n] % shape[n]), labels)

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        state = {"_loss": self._loss, "_args": self._args, "_event_ndim": self._event_ndim}
        return None, state | {"_labels": list(map(tuple, self._labels))}

    def __setstate__(self, state: tuple[None, State]) -> None:
        Distribution.__init__(self, *(state[1][name] for name in ("_loss", "_args", "_event_ndim")))
        self._labels = Labels(map(Axis._make, state[1].get("_labels", ())))

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape}, event_shape={self.event_shape}"
        return f"<Distribution of {self._loss!r}: {shapes}>"


def coordinates(p: Distribution) -> Distribution:
    """The same with the axes of ``event_ndim`` back in the batch."""
    args = tuple(
        values[(..., *[None] * p._event_ndim)] if argument.per_sample and np.ndim(values) else values  # type: ignore[index]
        for argument, values in zip(p._family.signature.arguments[1:], p._args, strict=True)
    )
    return type(p)(p._loss, args, 0, p._labels)


def unsmoothed(p: Distribution) -> Distribution:
    """The same, with a ``log_prob`` that is log p(y) even if its loss smooths the targets."""
    return type(p)(p._loss._unsmoothed(), p._args, p._event_ndim, p._labels)


def with_labels(p: Distribution, labels: Labels) -> Distribution:
    """The same, held to further labels."""
    return type(p)(p._loss, p._args, p._event_ndim, labels.joined(p._labels)) if labels else p
