"""The workings of the modules that connect gibbs to other frameworks, which hold nothing but public names."""

import numpy as np

from gibbs._base.arrays import Values
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._model.parameter import SCALE


def checked_scale(loss: Loss, scale: object) -> Values:
    """A read-only copy of a scale that is kept for later calls."""
    kept = SCALE.frozen(scale)
    if not family_of(loss).has_scale and np.any(kept != 1):
        raise TypeError(f"{type(loss).__name__} has no scale; got scale={kept!r}")
    return kept
