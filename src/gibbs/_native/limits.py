"""Lets threadpoolctl limit gibbs's threads, without importing it.

OpenMP's own limit will not do: the runtime may be shared, and PyTorch sets that limit too.
"""

from __future__ import annotations

import importlib.util
import sys
from typing import TYPE_CHECKING, cast

from gibbs._core import get_thread_limit, get_threads, set_thread_limit

if TYPE_CHECKING:
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Unlimited(int):
    """A count that no limit set. When threadpoolctl puts it back, the limit is lifted."""


def _register() -> None:
    import threadpoolctl

    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):
        user_api, internal_api = "openmp", "gibbs"
        filename_prefixes, check_symbols = ("_core.",), ("gibbs_thread_limit",)

        def get_num_threads(self) -> int:
            return get_thread_limit() or _Unlimited(get_threads())

        def set_num_threads(self, num_threads: int) -> None:
            set_thread_limit(0 if isinstance(num_threads, _Unlimited) else max(num_threads, 1))

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


class _ImportHook:
    """Finds threadpoolctl as Python would have, and registers gibbs once it has been run."""

    _is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "threadpoolctl" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader and name not in sys.modules:
            self._spec, self._loader, spec.loader = spec, spec.loader, cast("Loader", self)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _register()


def register_with_threadpoolctl() -> None:
    """Now if it has been imported, and otherwise when it is."""
    if sys.modules.get("threadpoolctl"):
        _register()
    else:
        sys.meta_path.insert(0, _ImportHook())
