"""The workings of the modules that connect gibbs to other frameworks, which hold nothing but public names."""

import importlib.util

import numpy as np

from gibbs._base.arrays import Values
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of
from gibbs._model.parameter import SCALE


def require(user: str, **extras: str) -> None:
    """Say what to install unless one of some packages is there. Each is given with the extra that has it."""
    if not any(map(importlib.util.find_spec, extras)):
        wanted = " or ".join(f"'gibbs-density[{extra}]'" for extra in extras.values())
        raise ModuleNotFoundError(
            f"{user} needs {' or '.join(extras)}, which is not installed: pip install {wanted}",
            name=next(iter(extras)),
        )


def checked_scale(loss: Loss, scale: object) -> Values:
    """A read-only copy of a scale that is kept for later calls."""
    kept = SCALE.frozen(scale)
    if not family_of(loss).has_scale and np.any(kept != 1):
        raise TypeError(f"{type(loss).__name__} has no scale; got scale={kept!r}")
    return kept
