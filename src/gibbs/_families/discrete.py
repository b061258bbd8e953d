"""The losses that are already negative log-probabilities, so that log Z is 0."""

from __future__ import annotations

import operator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbs._base.arrays import at_index, broadcast_shape, check_values
from gibbs._core import LOG_PARTITION, LOG_PROB, WEIGHTS, Argument, Kernel, Signature, as_array, evaluate
from gibbs._model.loss import BATCH_SCALE, HUGE, SCALE, VECTOR_F, F, Loss, ScalarLoss, Y, public
from gibbs._native.builtin import BadRow, Pointwise, Softmax, WeightOfLabels, ZeroPartition

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._base.arrays import Array, Values

_ZERO_PARTITION, _CLASS_PARTITION = ZeroPartition(has_classes=False), ZeroPartition(has_classes=True)
_LOGSUMEXP = Softmax("nothing")
_LABEL = Argument("y", always_double=True)
_WITH_PROBABILITIES = Signature(
    Argument("y", 0.0, HUGE, "class probabilities, none negative or infinite", row_axes=1),
    VECTOR_F,
    BATCH_SCALE,
)
_LOGSUMEXP_SIGNATURE = Signature(Y, Argument("x", row_axes=1))


def logsumexp(x: ArrayLike, axis: int | tuple[int, ...] | None = -1) -> Any:
    """log Σ exp(x) along an axis, without overflow: the log-partition of a table of negated energies.

    Examples
    --------
    >>> gibbs.logsumexp([[0.0, 0.0], [1000.0, -np.inf]]).round(6)
    array([6.93147e-01, 1.00000e+03])
    """
    array = np.atleast_1d(as_array("x", x))
    if axis != -1:
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(array.ndim) if axis is None else axis, array.ndim
        )
        array = np.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim))
        if not axes:
            array = array[..., None]
        # Several axes are summed one after another, since to merge them might take a copy.
        if len(axes) > 1:
            return logsumexp(logsumexp(array), axis=tuple(range(1 - len(axes), 0)))
    if not array.shape[-1]:
        return np.full(array.shape[:-1], -np.inf, np.float32 if array.dtype.char == "f" else np.float64)[()]
    return evaluate(_LOGSUMEXP, LOG_PROB, (0.0, array), signature=_LOGSUMEXP_SIGNATURE)


def _sum_tolerance(y: Array, f: Array) -> float:
    """√eps of the coarser of the two types."""
    return max(float(np.finfo(a.dtype if a.dtype.kind == "f" else float).eps) for a in (y, f)) ** 0.5


def _holds_probabilities(y: Any, f: Values) -> bool:
    if not np.ndim(y) or y.shape != np.shape(f):
        return False
    # One row of logits may be asked for as many labels as it has classes, unless they look one-hot.
    if y.dtype.kind != "f" and (y.ndim > 1 or np.count_nonzero(y) == np.count_nonzero(y == 1) == 1):
        raise ValueError(
            f"y holds {y.dtype} in f's own shape {y.shape}, which is ambiguous: one-hot targets must be "
            "floats, and labels have no class axis"
        )
    return y.dtype.kind == "f"


@cache
def _probabilities_kernel(tolerance: float) -> Kernel:
    return Softmax("probabilities", tolerance=tolerance)


@public
class CrossEntropy(Loss):
    """ℓ = −log softmax(f / scale)[y], with logits on the last axis of ``f``: a categorical distribution.

    A floating ``y`` of ``f``'s own shape holds class probabilities; any other ``y`` holds labels. A logit of
    −inf masks its class, and ``scale`` is the temperature.

    Parameters
    ----------
    ignore_index
        A label whose samples give 0, have no gradient, and do not count in a mean.

    Examples
    --------
    >>> p = gibbs.CrossEntropy().given([[0.0, 0.0, -np.inf]])
    >>> logp, grad = p.log_prob_and_grad([1])
    >>> np.exp(logp), grad + 0.0
    (array([0.5]), array([[-0.5,  0.5,  0. ]]))
    """

    _signature = Signature(_LABEL, VECTOR_F, BATCH_SCALE)
    _outcome = "class"
    _has_formula = _convex = True

    def __init__(self, ignore_index: int | None = None) -> None:
        try:
            self._ignore_index = None if ignore_index is None else operator.index(ignore_index)
        except TypeError:
            raise TypeError(f"ignore_index must be an integer or None; got {ignore_index!r}") from None
        self._labels_kernel = Softmax("labels", self._ignore_index)

    @property
    def ignore_index(self) -> int | None:
        """The label that marks a sample to leave out, if any."""
        return self._ignore_index

    def _arguments(self) -> dict[str, Any]:
        return {} if self._ignore_index is None else {"ignore_index": self._ignore_index}

    def _evaluate(
        self,
        quantity: int,
        args: tuple[Any, ...],
        derivatives: tuple[tuple[int, ...], ...],
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
    ) -> Any:
        y, f = args[:2]
        kernel: Kernel = self._labels_kernel
        signature, total_weight = self._signature, None
        if quantity == LOG_PARTITION:
            kernel = _CLASS_PARTITION
        elif _holds_probabilities(y, f):
            kernel, signature = _probabilities_kernel(_sum_tolerance(y, f)), _WITH_PROBABILITIES
        elif (0,) in derivatives:
            raise ValueError('wrt="y" needs class probabilities; labels have no gradient')
        elif self._ignore_index is not None and reduce == "mean":
            total_weight = self._counted_weight(args, weights, event_ndim)
        try:
            return evaluate(
                kernel, quantity, args, derivatives, event_ndim, weights, reduce, out, signature, total_weight
            )
        except BadRow as error:
            unexplained = error
        if signature is _WITH_PROBABILITIES:
            self._check_probabilities(y, f)
        else:
            self._check_labels(y, f.shape[-1])
        raise unexplained

    def _counted_weight(self, args: tuple[Any, ...], weights: object, event_ndim: int) -> float:
        """The total weight of the samples that have a label that is not ignored."""
        sample_weights = WEIGHTS.read(1.0 if weights is None else weights)
        shape = broadcast_shape((*self._signature.arguments, WEIGHTS), (*args, sample_weights), event_ndim)
        labels, ignored = np.broadcast_to(args[0], shape), self._ignore_index
        if event_ndim:
            labels, ignored = np.any(labels != ignored, axis=tuple(range(-event_ndim, 0))), 0
        kernel = WeightOfLabels(ignored)
        return float(evaluate(kernel, LOG_PROB, (labels, 0.0), weights=weights, reduce="sum"))

    def _check_labels(self, y: Values, n_classes: int) -> None:
        def is_bad(label: Array) -> Array:
            outside = (label < 0) | (label >= n_classes) | (np.floor(label) < label)
            return outside & (label != self._ignore_index)

        ignored = "" if self._ignore_index is None else f", or ignore_index={self._ignore_index}"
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


class _NormalisedLoss(ScalarLoss):
    _is_residual = False
    _has_formula = _convex = True

    def _kernel(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        return _ZERO_PARTITION if quantity == LOG_PARTITION else self._energy

    def _arguments(self) -> dict[str, Any]:
        return {}


@public
class BinaryCrossEntropy(_NormalisedLoss):
    """ℓ = softplus(z) − y z with z = f / scale, for a logit ``f`` and a target in [0, 1]: a Bernoulli.

    Examples
    --------
    >>> gibbs.BinaryCrossEntropy().given([-40.0, -4000.0]).energy([0, 1])
    array([4.24835426e-18, 4.00000000e+03])
    """

    _energy = Pointwise("binary_cross_entropy")
    _signature = Signature(Argument("y", 0.0, 1.0, "a binary target, from 0 to 1"), F, BATCH_SCALE)
    _outcome = "binary"

    @property
    def support(self) -> Any:
        """The outcomes 0 and 1."""
        from gibbs._model.support import Finite

        return Finite((0, 1))


@public
class Poisson(_NormalisedLoss):
    """ℓ = exp(f) − y f + log y!, for a log rate ``f``: a Poisson distribution. It has no scale.

    A ``y`` that is not a count is outside the support.

    Examples
    --------
    >>> gibbs.Poisson().given(0.0).log_prob([0, 1, 1.5])
    array([ -1.,  -1., -inf])
    """

    # In float32, y − exp(f) would lose its digits at a large rate.
    _energy = Pointwise("poisson", has_float32=False)
    _signature = Signature(Y, F, SCALE)
    _outcome = "count"
    _has_scale = False

    @property
    def support(self) -> Any:
        """The counts 0, 1, 2…"""
        from gibbs._model.support import Integers

        return Integers(0)
