"""A loss on classes that a user writes as a function of the logits."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.storage import State, public
from gibbs._core import ENERGY, LOG_PARTITION, Kernel
from gibbs._distribution.distribution import Loss
from gibbs._families.cross_entropy import LOGITS, ClassEnergy
from gibbs._model.family import Family
from gibbs._model.formulas import Formulas
from gibbs._model.parameter import TEMPERATURE
from gibbs._model.support import Classes
from gibbs._native.builtin import BadRow
from gibbs._native.rows import LogitsCallback

if TYPE_CHECKING:
    from gibbs._backends.arrays import Framework

# Central differences of the sixth order at this step are right to about 1e-12, and 1e-10 in the curvature.
_STEP = 2.0**-7
_OFFSETS = np.array([-3, -2, -1, 1, 2, 3]) * _STEP
_TO_SLOPE = np.array([-1, 9, -45, 45, -9, 1]) / (60 * _STEP)
_TO_CURVATURE = np.array([2, -27, 270, 270, -27, 2]) / (180 * _STEP**2)


@public
def from_logits(fn: Callable[[Array], Array]) -> Loss:
    """The loss ℓ = fn(z)[y] on classes, with z = f / scale, so that p(y) = softmax(−fn(z))[y].

    ``fn`` couples the classes, so it is called from Python and differentiated by finite differences: six
    calls for each class. On a device its NumPy calls become the framework's. A pickle refers to it by name.

    Parameters
    ----------
    fn
        Takes a matrix with a row of logits for each sample, and returns the loss of every class.

    Examples
    --------
    >>> def focal(z):
    ...     log_p = z - gibbs.logsumexp(z)[:, None]
    ...     return -(1 - np.exp(log_p)) ** 2 * log_p
    >>> np.exp(gibbs.from_logits(focal).given([[0.0, 1.0]] * 2).log_prob([0, 1])).round(4)
    array([0.3364, 0.6636])
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of the logits; got {fn!r:.80}")
    return LogitsLoss(fn)


class LogitsLoss(Loss):
    def __init__(self, fn: Callable[[Array], Array]) -> None:
        self._fn, energy = fn, _Energy(fn)
        formulas = Formulas(
            class_logits=lambda f, scale: energy.logits(np.divide(f, np.asarray(scale, float)[..., None]))
        )
        self._family = Family(
            "from_logits", Classes(), (LOGITS, TEMPERATURE), energy, formulas, has_log_z=True
        )

    def _arguments(self) -> State:
        return {"fn": self._fn}

    def __repr__(self) -> str:
        return f"from_logits({self._fn!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return from_logits, (self._fn,)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Energy(ClassEnergy):
    is_compiled = False

    def __init__(self, fn: Callable[[Array], Array]) -> None:
        self._fn, self._is_checked = fn, False
        self.kernel = self.partition = LogitsCallback(self._fill, True)
        self.on_device = self._on_device

    def on_probabilities(self, tolerance: float) -> Kernel:
        def fill(quantity: int, y: Array, f: Array, scale: Array, outputs: list[Array | None]) -> None:
            if np.any(np.abs(y.sum(axis=1) - 1) > tolerance):
                raise BadRow
            self._fill(quantity, y, f, scale, outputs, is_soft=True)

        return LogitsCallback(fill, False)

    def logits(self, z: Array) -> Array:
        """−fn(z), in which a logit of −inf still masks its class."""
        rows = z.reshape(-1, z.shape[-1])
        with np.errstate(all="ignore"):
            losses = np.asarray(self._fn(rows.copy()), float)
            if losses.shape != rows.shape:
                raise ValueError(
                    f"fn must return a loss for every class, of shape {rows.shape}; got {losses.shape}"
                )
            if not self._is_checked and rows.size:
                self._check_rows_apart(rows.shape[1])
        return np.where(z == -np.inf, z, -losses.reshape(z.shape))

    def _on_device(self, fw: Framework, z: Array) -> Array:
        from gibbs._algorithms.device.proxy import called

        self.logits(np.zeros((1, int(z.shape[-1]))))  # for its checks of fn
        losses = called(fw, self._fn, z.reshape(-1, z.shape[-1]))
        return fw.xp.where(z == -np.inf, -np.inf, -losses.reshape(z.shape))

    def _check_rows_apart(self, n_classes: int) -> None:
        z = np.sin(np.arange(1.0, 1 + 3 * n_classes)).reshape(3, -1)
        if not np.allclose(self._fn(z.copy())[1:], self._fn(z[1:].copy()), rtol=1e-9, equal_nan=True):
            raise ValueError(
                "fn mixes its rows, which are separate samples: give its sums and softmax axis=-1"
            )
        self._is_checked = True

    def _fill(
        self,
        quantity: int,
        y: Array,
        f: Array,
        scale: Array,
        outputs: list[Array | None],
        is_soft: bool = False,
    ) -> None:
        value, in_y, in_f, in_scale, curvature = outputs
        with np.errstate(all="ignore"):
            z, target = f / scale, y if is_soft else _one_hot(y, f.shape[1])
            logits = self.logits(z)
            log_z = np.logaddexp.reduce(logits, axis=1, keepdims=True)
            log_p = logits - log_z
            each = -logits if quantity == ENERGY else log_p
            results: list[tuple[Array | None, Values]] = [(in_y, each)]
            results.append((value, log_z if quantity == LOG_PARTITION else _dot(target, each)))
            if any(output is not None for output in (in_f, in_scale, curvature)):
                slope, bend = self._derivatives(z, logits, target, np.exp(log_p))
                results += [
                    (in_f, slope / scale),
                    (in_scale, -_dot(slope, z) / scale),
                    (curvature, bend / scale**2),
                ]
        is_nan = np.isnan(log_z + target.sum(axis=1, keepdims=True))
        for output, result in results:
            if output is not None:
                output[...] = np.where(is_nan, np.nan, result)

    def _derivatives(self, z: Array, logits: Array, target: Array, p: Array) -> tuple[Array, Array]:
        slope, bend, excess = np.empty(z.shape), np.empty(z.shape), target - p
        for j, unit in enumerate(np.eye(z.shape[1])):
            changes = np.where(logits > -np.inf, self.logits(z + _OFFSETS[:, None, None] * unit) - logits, 0)
            first, second = (np.tensordot(rule, changes, 1) for rule in (_TO_SLOPE, _TO_CURVATURE))
            slope[:, j] = _dot(excess, first)[:, 0]
            bend[:, j] = (_dot(excess, second) - _dot(p, (first - _dot(p, first)) ** 2))[:, 0]
        return slope, bend


def _dot(weights: Array, values: Array) -> Array:
    return np.where(weights == 0, 0.0, weights * values).sum(axis=1, keepdims=True)


def _one_hot(labels: Array, n_classes: int) -> Array:
    target = np.where(np.isnan(labels), np.nan, labels == np.arange(n_classes))
    if np.any(target.sum(axis=1) == 0):
        raise BadRow
    return target
