"""What the caller asks of a fit, apart from its data."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array
from gibbs._base.frames import Data, take
from gibbs._base.labels import Labels
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import check_loss, family_of


@dataclasses.dataclass
class Options:
    """The first fields are the arguments of `fit`, and are checked here."""

    loss: Loss
    scale: ArrayLike | None = None
    learn: Sequence[str] | None = ()  # None is replaced by the shapes that are learned unasked
    weight_kind: str | None = None
    progress: bool = False
    intercept: bool = True
    ridge: float = 0.0
    lenient: bool = False  # degenerate data gives a warning and finite, least-norm estimates
    symmetric: bool = False  # the penalty treats the reference class like the others
    labels: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)  # of y and each matrix
    row_order: Labels = dataclasses.field(default_factory=Labels)
    kept: Array | None = None  # for each of the caller's rows, if missing="drop" left some out

    def __post_init__(self) -> None:
        check_loss(self.loss)
        family, learn = family_of(self.loss), self.learn
        if not (family.is_scalar or family.has_classes or family.has_vectors):
            raise TypeError(
                f"{family.name} cannot be fitted here: its likelihood has many maxima, and none where a "
                "component closes on one row. Train a network on it with gibbs.torch.NLLLoss"
            )
        is_data = {name: np.ndim(self.loss.shape[name]) > p.row_axes for name, p in family.shapes.items()}
        if learn is None:
            learn = [name for name, shape in family.shapes.items() if shape.learned and not is_data[name]]
        try:
            names = [learn] if isinstance(learn, str) else list(learn)
        except TypeError:
            raise TypeError(f"learn must be a list of names; got {learn!r}") from None
        names = ["chol" if name == "cov" and family.has_covariance else name for name in names]
        for name in names:
            if name == "scale":
                raise ValueError("learn names shapes only: the scale is learned unless scale= fixes it")
            if not isinstance(name, str) or name not in family.shapes:
                raise ValueError(f"learn names {name!r}, but this loss's shapes are {list(family.shapes)}")
            if family.shapes[name].is_data:
                raise ValueError(f"{name} is data, and is never learned")
            if is_data[name] and not family.shapes[name].is_cholesky:
                raise ValueError(
                    f"{name} can be learned only as a single number, but the loss holds an array"
                )
        if not isinstance(self.ridge, numbers.Real) or not 0 <= self.ridge < math.inf:
            raise ValueError(f"ridge must be a finite number, at least 0; got {self.ridge!r}")
        kind = self.weight_kind
        if not isinstance(kind, str | None) or kind not in (None, "frequency", "sampling"):
            raise ValueError(f'weight_kind must be "frequency", "sampling" or None; got {kind!r}')
        if self.scale is not None and not family.has_scale:
            raise TypeError(f"{self.loss!r} has no scale; got scale={self.scale!r}")
        self.learn, self.ridge = tuple(dict.fromkeys(names)), float(self.ridge)
        if family.bins and (self.learn or not self.lenient):
            self.intercept = False

    @property
    def learned(self) -> list[str]:
        return list(self.learn or ())

    def on_kept_rows(self, name: str, values: Data) -> Data:
        """A later argument, or a pair or a dict of them, without the rows that the fit dropped."""
        if self.kept is None:
            return values
        if isinstance(values, Mapping):
            return {key: self.on_kept_rows(name, part) for key, part in values.items()}
        if isinstance(values, tuple | list) and len(values) == 2 and np.ndim(values[0]):
            return tuple(self.on_kept_rows(name, part) for part in values)
        if np.shape(values)[:1] != self.kept.shape:
            return values
        self.row_order.check(**{name: values})
        return take(values, np.flatnonzero(self.kept))

    def modelling(self, shape_X: object) -> "Options":
        """With the shapes that have a linear model among those to learn."""
        shapes = family_of(self.loss).shapes
        if not isinstance(shape_X, Mapping):
            raise TypeError(
                f"shape_X must be a dict from shapes' names to columns; got {type(shape_X).__name__}"
            )
        for name in shape_X:
            if name not in shapes:
                hint = "; use scale_X for the scale" * (name == "scale")
                raise ValueError(f"shape_X names {name!r}, but this loss's shapes are {list(shapes)}{hint}")
            if shapes[name].row_axes:
                raise ValueError(
                    f"shape_X names {name!r}, which is no single number, and has no linear model"
                )
        return dataclasses.replace(self, learn=[*self.learned, *shape_X])
