"""The outcomes that a loss on one number allows, and how to keep to them in float32."""

from typing import TYPE_CHECKING

import numpy as np

from gibbs._model.support import Finite, is_discrete, support_limits

if TYPE_CHECKING:
    from gibbs._model.loss import ScalarLoss


def has_float32_outcomes(loss: "ScalarLoss") -> bool:
    """False if rounding would turn one of a discrete support's values into an impossible outcome."""
    support = loss.support
    if not is_discrete(support):
        return True
    values = np.array(support.values if isinstance(support, Finite) else support_limits(support))
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float32), values)


def keep_inside(outcomes: np.ndarray, loss: "ScalarLoss") -> None:
    """Rounding to float32 must not carry an outcome out of its interval."""
    if not isinstance(loss.support, tuple):
        return
    low, high = loss.support
    with np.errstate(over="ignore"):
        first, last = np.float32(low), np.float32(high)
    first = np.nextafter(first, np.float32(np.inf)) if float(first) < low else first
    last = np.nextafter(last, np.float32(-np.inf)) if float(last) > high else last
    np.clip(outcomes, first, last, out=outcomes)
