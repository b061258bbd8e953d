"""A loss as text, since an operator takes only tensors and plain values.

The text holds the whole loss, so a graph that is saved, exported or cached means the same in any process.
"""

from __future__ import annotations

import base64
import io
import pickle
import uuid
from functools import lru_cache
from types import NotImplementedType

import torch

import gibbs

# All that the pickle of a loss may name.
CONSTRUCTORS = {
    name: thing
    for name, thing in ((name, getattr(gibbs, name)) for name in gibbs.__all__)
    if name.startswith("from_")
    or (isinstance(thing, type) and issubclass(thing, gibbs.Loss | gibbs.Integers | gibbs.Finite))
}
# Losses that hold a user's own code. A graph may outlive whatever made its loss, so the entries stay.
_LOCAL_KEYS: dict[gibbs.Loss, str] = {}


class _Writer(pickle.Pickler):
    def reducer_override(self, thing: object) -> NotImplementedType:
        if callable(thing) and thing not in CONSTRUCTORS.values():
            raise pickle.PicklingError
        return NotImplemented


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        return CONSTRUCTORS[name]


def key_of(loss: gibbs.Loss) -> str:
    """The same text for equal losses."""
    writer = _Writer(file := io.BytesIO(), protocol=4)
    writer.fast = True  # no references, which depend on what objects happen to share
    try:
        writer.dump(loss)
    except pickle.PicklingError:
        return _LOCAL_KEYS.setdefault(loss, f"local {uuid.uuid4().hex}")
    return f"pickle {base64.b64encode(file.getvalue()).decode()}"


@lru_cache(256)
def loss_of(key: str) -> gibbs.Loss:
    kind, _, text = key.partition(" ")
    if kind == "pickle":
        return _Reader(io.BytesIO(base64.b64decode(text))).load()
    for loss, local in list(_LOCAL_KEYS.items()):
        if local == key:
            return loss
    raise ValueError(
        "this program does not hold its loss, which calls Python code that could not be traced or was "
        "exported by gibbs 0.1.0; it runs only in the process that made it"
    )


@torch.compiler.assume_constant_result
def _key_while_tracing(loss: gibbs.Loss, identity: int) -> str:
    return key_of(loss)


def traced_key(loss: gibbs.Loss) -> str:
    # Taking the id makes the compiled code check that it is run with this very loss.
    return _key_while_tracing(loss, id(loss))
