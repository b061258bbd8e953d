"""The storage format of losses, supports, fits, results and criteria.

A pickle holds a format version, built-in types and public names, which no release can make unreadable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

FORMAT = 1
State: TypeAlias = dict[str, Any]

_Thing = TypeVar("_Thing", bound=Callable[..., object])


def public_in(module: str) -> Callable[[_Thing], _Thing]:
    """Give a class or a function its public name, which is the one that pickles store."""

    def rename(thing: _Thing) -> _Thing:
        thing.__module__ = module
        return thing

    return rename


def public(thing: _Thing) -> _Thing:
    return public_in("gibbs")(thing)


def check_format(found: object, what: str) -> None:
    if found not in range(1, FORMAT + 1):
        raise ValueError(f"this {what} was saved in format {found!r}; upgrade gibbs to read it")


class Pickled:
    """Pickles as its constructor's arguments, whose names are therefore part of the format."""

    def _arguments(self) -> State:
        """A mapping from the user's names must go as pairs: its keys could be those of a plain array."""
        raise NotImplementedError

    def _restore(self, arguments: State) -> None:
        type(self).__init__(self, **arguments)

    def __getstate__(self) -> State:
        return {"format": FORMAT, "fields": to_plain(self._arguments())}

    def __setstate__(self, state: State) -> None:
        check_format(state.get("format"), type(self).__name__)
        self._restore(from_plain(state["fields"]))


def to_plain(value: Any) -> Any:
    """The same without NumPy's types. A named tuple becomes a dict."""
    if isinstance(value, np.ndarray):
        plain = {"array": value.ravel().tolist(), "shape": value.shape}
        return plain | {"integers": True} if value.dtype.kind in "iu" else plain
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], np.intp if "integers" in value else np.float64).reshape(
            value["shape"]
        )
    return {key: from_plain(item) for key, item in value.items()}
