"""A loss as a value: a family and its shapes, with equality and pickling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Values
from gibbs._base.labels import Labels
from gibbs._base.storage import FORMAT, State, check_format
from gibbs._model.family import Family


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


class BaseLoss:
    """All of `Loss` but ``given``, which needs the algorithms above this layer."""

    _family: Family
    _shape: dict[str, Values] = {}
    # Of the shapes as they were given.
    _labels = Labels()

    @property
    def shape(self) -> dict[str, Values]:
        """The loss's own shape parameters, by name."""
        return dict(self._shape)

    @property
    def compiled(self) -> bool:
        """Whether the loss runs in compiled code, without calls to Python."""
        return self._family.energy.is_compiled

    def _shape_for(self, f: ArrayLike, given: Mapping[str, ArrayLike]) -> Mapping[str, ArrayLike]:
        """The loss's own shape, with what `given` replaces."""
        if not given:
            return self._shape
        for name in given.keys() - self._shape.keys():
            known = ", ".join(self._shape) or "none"
            raise TypeError(f"{name!r} is not a shape parameter of this loss (it has {known})")
        for name, value in given.items():
            self._family.shapes[name].check_whole(value)
        return {**self._shape, **given}

    def _frozen(self, shape: Mapping[str, object]) -> dict[str, Values]:
        return {name: self._family.shapes[name].frozen(value) for name, value in shape.items()}

    def _with_shape(self, shape: Mapping[str, ArrayLike]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _shape=self._shape | self._frozen(shape))
        return other

    def _arguments(self) -> State:
        """The constructor's arguments, as plain values. They are the loss's identity."""
        return {name: np.asarray(value).tolist() for name, value in self._shape.items()}

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a loss is immutable: make a new one to change {name}")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BaseLoss):
            return NotImplemented
        return type(other) is type(self) and other._arguments() == self._arguments()

    def __hash__(self) -> int:
        return hash((type(self), *map(_hashable, self._arguments().values())))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return type(self).__name__ + "(" + listed.replace("inf", "float('inf')") + ")"

    def __getstate__(self) -> State:
        return {"format": FORMAT, "arguments": self._arguments()}

    def __setstate__(self, state: State) -> None:
        check_format(state.get("format"), "loss")
        type(self).__init__(self, **state["arguments"])


_Loss = TypeVar("_Loss", bound=BaseLoss)


def family_of(loss: BaseLoss) -> Family:
    return loss._family


def shapes_for(loss: BaseLoss, f: ArrayLike, given: Mapping[str, ArrayLike]) -> Mapping[str, ArrayLike]:
    """The loss's own shapes, with those that are ``given`` in their place."""
    return loss._shape_for(f, given)


def with_shape(loss: _Loss, /, **shape: ArrayLike) -> _Loss:
    """The same loss with other values of some shapes."""
    return loss._with_shape(shape)


def keeping_labels(loss: _Loss, shape: Mapping[str, object]) -> _Loss:
    """A new loss, held to the labels of its shapes as they were given."""
    loss._labels = loss._family.labelled(loss._labels, 0, shape)
    return loss


def check_loss(loss: object) -> None:
    if not isinstance(loss, BaseLoss):
        hint = f": write {loss.__name__}()" if isinstance(loss, type) and issubclass(loss, BaseLoss) else ""
        raise TypeError(f"loss must be a gibbs loss, such as gibbs.Huber(){hint}; got {loss!r}")
