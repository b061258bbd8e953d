"""The workings of the modules that connect gibbs to other frameworks, which hold nothing but public names."""

import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gibbs._model.loss import SCALE, Loss, frozen

_Thing = TypeVar("_Thing", bound=Callable[..., Any])


def public_in(module: str) -> Callable[[_Thing], _Thing]:
    """Give a class or a function its public name, which is the one that pickles store."""

    def rename(thing: _Thing) -> _Thing:
        thing.__module__ = module
        return thing

    return rename


def require(user: str, **extras: str) -> None:
    """Say what to install unless one of some packages is there. Each is given with the extra that has it."""
    if not any(map(importlib.util.find_spec, extras)):
        wanted = " or ".join(f"'gibbs-density[{extra}]'" for extra in extras.values())
        raise ModuleNotFoundError(
            f"{user} needs {' or '.join(extras)}, which is not installed: pip install {wanted}",
            name=next(iter(extras)),
        )


def checked_scale(loss: Loss, scale: object) -> Any:
    """A read-only copy of a scale that is kept for later calls."""
    scale = frozen(SCALE, scale)
    if not loss._has_scale and np.any(scale != 1):
        raise TypeError(f"{type(loss).__name__} has no scale; got scale={scale!r}")
    return scale


def check_loss(loss: object) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be a gibbs loss, such as gibbs.Huber(); got {loss!r}")
