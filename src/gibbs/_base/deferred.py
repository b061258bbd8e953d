"""Arrays that are computed later, such as Dask's. Their adapter plugs in here, from above."""

import importlib
from types import ModuleType

_ADAPTERS: dict[str, str] = {}


class DeferredArrayError(TypeError):
    """An array is deferred. A Distribution answers this by becoming lazy; nothing gathers it unasked."""

    def __init__(self, name: str, package: str) -> None:
        super().__init__(name, package)

    def __str__(self) -> str:
        name, package = self.args
        return f"{name} is a {package.title()} collection, which is not taken here; compute it first"

    @property
    def adapter(self) -> ModuleType:
        return importlib.import_module(_ADAPTERS[self.args[1]])


def plug_in(package: str, adapter: str) -> None:
    """Name the module that serves a package's collections. It is loaded when the first one appears."""
    _ADAPTERS[package] = adapter


def is_deferred(values: object) -> bool:
    return type(values).__module__.startswith(tuple(_ADAPTERS))


def refuse_deferred(name: str, values: object) -> None:
    for package in _ADAPTERS:
        if type(values).__module__.startswith(package):
            raise DeferredArrayError(name, package)


def adapter_of(collection: object) -> ModuleType:
    (package,) = filter(type(collection).__module__.startswith, _ADAPTERS)
    return importlib.import_module(_ADAPTERS[package])
