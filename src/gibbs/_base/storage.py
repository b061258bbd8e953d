"""Results in a pickle: a format version and built-in types, which no release can make unreadable."""

from __future__ import annotations

from typing import Any

import numpy as np

PICKLE_FORMAT = 1


def check_format(state: dict[str, Any], owner: object) -> None:
    if state.get("format") != PICKLE_FORMAT:
        kind, found = type(owner).__name__, state.get("format")
        raise ValueError(f"this {kind} was pickled in format {found!r}; upgrade gibbs to read it")


class Pickled:
    """Pickles as its constructor's arguments, whose names are therefore part of the format."""

    def _arguments(self) -> dict[str, Any]:
        """A mapping from the user's names must go as pairs: its keys could be those of a plain array."""
        raise NotImplementedError

    def _restore(self, arguments: dict[str, Any]) -> None:
        type(self).__init__(self, **arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "fields": to_plain(self._arguments())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, self)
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
