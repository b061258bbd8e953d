"""Softmax cross-entropy, and the categorical distribution."""

from __future__ import annotations

import dataclasses
import operator
from math import inf

import numpy as np

from gibbs._base.arrays import Array, Values, at_index, broadcast_shape, check_values
from gibbs._base.storage import State, public
from gibbs._core import LOG_PARTITION, LOG_PROB, WEIGHTS, Argument, Kernel, Signature, evaluate
from gibbs._families.base import DeclaredLoss
from gibbs._model.energy import Derivatives, Energy, Results
from gibbs._model.parameter import HUGE, LOGIT, TEMPERATURE, VECTOR_F, Parameter, Range
from gibbs._model.support import Classes
from gibbs._native import builtin

LOGITS = VECTOR_F._replace(link=LOGIT)
_SMOOTHING = Parameter("label_smoothing", Range(0.0, 1.0, "from 0 to 1"))
_WITH_PROBABILITIES = Signature(
    Argument("y", 0.0, HUGE, "class probabilities, none negative or infinite", row_axes=1),
    LOGITS.argument,
    TEMPERATURE.argument,
)


def _sum_tolerance(y: Array, f: Array) -> float:
    """√eps of the coarser of the two types."""
    return max(float(np.finfo(a.dtype if a.dtype.kind == "f" else float).eps) for a in (y, f)) ** 0.5


def _holds_probabilities(y: Array, f: Array) -> bool:
    if not y.ndim or y.shape != f.shape:
        return False
    # One row of logits may be asked for as many labels as it has classes, unless they look one-hot.
    if y.dtype.kind != "f" and (y.ndim > 1 or np.count_nonzero(y) == np.count_nonzero(y == 1) == 1):
        raise ValueError(
            f"y holds {y.dtype} in f's own shape {y.shape}, which is ambiguous: one-hot targets must be "
            "floats, and labels have no class axis"
        )
    return y.dtype.kind == "f"


class ClassEnergy(Energy):
    """``kernel`` takes labels."""

    has_log_z = True
    partition: Kernel = builtin.ZeroPartition()

    def on_probabilities(self, tolerance: float) -> Kernel:
        raise NotImplementedError

    def evaluate(
        self,
        quantity: int,
        args: tuple[Values, ...],
        derivatives: Derivatives,
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
        signature: Signature,
    ) -> Results:
        y, f = map(np.asarray, args[:2])
        kernel, total_weight = self.kernel, None
        if quantity == LOG_PARTITION:
            kernel = self.partition
        elif _holds_probabilities(y, f):
            kernel, signature = self.on_probabilities(_sum_tolerance(y, f)), _WITH_PROBABILITIES
        elif (0,) in derivatives:
            raise ValueError('wrt="y" needs class probabilities; labels have no gradient')
        elif self.ignore_index is not None and reduce == "mean":
            total_weight = self._weight_of_labels(signature, args, weights, event_ndim)
        try:
            return evaluate(
                kernel, quantity, args, derivatives, event_ndim, weights, reduce, out, signature, total_weight
            )
        except builtin.BadRow as error:
            unexplained = error
        if signature is _WITH_PROBABILITIES:
            self._check_probabilities(y, f)
        else:
            self._check_labels(y, f.shape[-1])
        raise unexplained

    def total_weight(
        self, signature: Signature, args: tuple[Values, ...], weights: object, event_ndim: int
    ) -> float:
        """The total weight of the samples that have a label that is not ignored."""
        if np.shape(args[0]) == np.shape(args[1]):
            return super().total_weight(signature, (0.0, *args[1:]), weights, event_ndim)
        if self.ignore_index is None:
            return super().total_weight(signature, args, weights, event_ndim)
        return self._weight_of_labels(signature, args, weights, event_ndim)

    def _weight_of_labels(
        self, signature: Signature, args: tuple[Values, ...], weights: object, event_ndim: int
    ) -> float:
        sample_weights = WEIGHTS.read(1.0 if weights is None else weights)
        shape = broadcast_shape((*signature.arguments, WEIGHTS), (*args, sample_weights), event_ndim)
        labels, ignored = np.broadcast_to(args[0], shape), self.ignore_index
        if event_ndim:
            labels, ignored = np.any(labels != ignored, axis=tuple(range(-event_ndim, 0))), 0
        kernel = builtin.WeightOfLabels(ignored)
        return float(evaluate(kernel, LOG_PROB, (labels, 0.0), weights=weights, reduce="sum"))

    def _check_labels(self, y: Values, n_classes: int) -> None:
        def is_bad(label: Array) -> Array:
            outside = (label < 0) | (label >= n_classes) | (np.floor(label) < label)
            return outside & (label != self.ignore_index)

        ignored = "" if self.ignore_index is None else f", or ignore_index={self.ignore_index}"
        check_values("y", y, is_bad, f"a whole-number label from 0 to {n_classes - 1}{ignored}")

    @staticmethod
    def _check_probabilities(y: Array, f: Array) -> None:
        _WITH_PROBABILITIES.arguments[0].check(y)
        sums = np.asarray(y.sum(axis=-1, dtype=np.float64))
        misses = np.nan_to_num(np.abs(sums - 1))
        # The kernel's sum may round to the other side of the tolerance.
        first = np.argmax(misses >= min(_sum_tolerance(y, f), misses.max()))
        index = tuple(int(i) for i in np.unravel_index(first, sums.shape))
        raise ValueError(
            f"y has f's shape, so it holds class probabilities, which must sum to 1; "
            f"got a sum of {sums[index]}{at_index(index)}"
        )


class _Softmax(ClassEnergy):
    def __init__(self, ignore_index: int | None = None, smoothing: float = 0.0) -> None:
        self.ignore_index, self.smoothing = ignore_index, smoothing
        self.kernel = self._smoothed(inf, True) if smoothing else builtin.Softmax("labels", ignore_index)

    def on_probabilities(self, tolerance: float) -> Kernel:
        if self.smoothing:
            return self._smoothed(tolerance, False)
        return builtin.Softmax("probabilities", tolerance=tolerance)

    def _smoothed(self, tolerance: float, takes_labels: bool) -> Kernel:
        from gibbs._native.rows import Smoothed

        inner = builtin.Softmax("probabilities", tolerance=tolerance)
        return Smoothed(inner, self.smoothing, takes_labels, self.ignore_index)


@public
class CrossEntropy(DeclaredLoss):
    """ℓ = −log softmax(f / scale)[y], with logits on the last axis of ``f``: a categorical distribution.

    A floating ``y`` of ``f``'s own shape holds class probabilities; any other ``y`` holds labels. A logit of
    −inf masks its class, and ``scale`` is the temperature.

    Parameters
    ----------
    ignore_index
        A label whose samples give 0, have no gradient, and do not count in a mean.
    label_smoothing
        The share of each target that is spread evenly over all the classes, as in PyTorch. It changes what
        ``y`` stands for, and not the distribution.

    Examples
    --------
    >>> p = gibbs.CrossEntropy().given([[0.0, 0.0, -np.inf]])
    >>> logp, grad = p.log_prob_and_grad([1])
    >>> np.exp(logp), grad + 0.0
    (array([0.5]), array([[-0.5,  0.5,  0. ]]))
    """

    _support = Classes()
    _parameters = (LOGITS, TEMPERATURE)
    _energy = _Softmax()
    _is_convex = True

    def __init__(self, ignore_index: int | None = None, label_smoothing: float = 0.0) -> None:
        try:
            self._ignore_index = None if ignore_index is None else operator.index(ignore_index)
        except TypeError:
            raise TypeError(f"ignore_index must be an integer or None; got {ignore_index!r}") from None
        self._set_up()
        if np.ndim(smoothing := _SMOOTHING.frozen(label_smoothing)):
            raise TypeError(f"label_smoothing must be one number; got {label_smoothing!r}")
        self._smoothing = float(smoothing)
        if ignore_index is not None or smoothing:
            self._family = dataclasses.replace(
                self._family, energy=_Softmax(self._ignore_index, self._smoothing)
            )

    @property
    def label_smoothing(self) -> float:
        """The share of each target that is spread over all the classes."""
        return self._smoothing

    @property
    def ignore_index(self) -> int | None:
        """The label that marks a sample to leave out, if any."""
        return self._ignore_index

    def _unsmoothed(self) -> CrossEntropy:
        return CrossEntropy(self._ignore_index) if self._smoothing else self

    def _arguments(self) -> State:
        ignored = {} if self._ignore_index is None else {"ignore_index": self._ignore_index}
        return {**ignored} | ({"label_smoothing": self._smoothing} if self._smoothing else {})
