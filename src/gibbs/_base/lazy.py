"""Modules that load at first use, which keeps SciPy out of ``import gibbs``."""

import importlib
from typing import TYPE_CHECKING

# For a framework's package, the module that traces functions written in it. See `_expr/tracing.py`.
TRACERS: dict[str, str] = {}


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        value = vars(self)[attribute] = getattr(importlib.import_module(self._name), attribute)
        return value


if TYPE_CHECKING:
    from scipy import special
else:
    special = _LazyModule("scipy.special")

__all__ = ["TRACERS", "special"]
