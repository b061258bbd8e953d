"""How parameters give each row's distribution, and how the rows' derivatives add up to the parameters'.

The parameters are those of the predictions, then those of log scale, then the shapes' coordinates. A Model
holds no data, and pickles, so it can be sent to wherever the rows are.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gibbs._model.family import Family
from gibbs._model.loss import family_of

from .design import CONSTANT, Design
from .jets import PREDICTION, SCALE, SHAPE, Channel, Jet, pair
from .kinks import Smoothing, smoothed_terms
from .rows import Array, Block, Totals
from .shapes import Coordinate, shape_values
from .terms import Inputs, class_terms, scalar_terms, vector_terms


@dataclasses.dataclass
class View:
    """The derivatives of one channel, in one block, by the parameters at ``place``."""

    design: Design
    matrix: Array | None
    place: slice
    _dense: Array | None = None

    def dense(self, n: int) -> Array:
        if self._dense is None:
            self._dense = self.design.dense(self.matrix, n)
        return self._dense


@dataclasses.dataclass(frozen=True)
class LinearMean:
    """Predictions linear in X. ``width`` is None for a single output; ``reference`` holds the first at 0."""

    design: Design
    width: int | None
    reference: bool = False

    @property
    def outputs(self) -> range:
        return range(int(self.reference), self.width or 1)

    @property
    def size(self) -> int:
        return len(self.outputs) * self.design.size

    def place(self, output: int) -> slice:
        first = (output - self.reference) * self.design.size
        return slice(first, first + self.design.size)

    def predict(self, theta: Array, block: Block) -> Array:
        if self.width is None:
            return self.design.predict(block.X, len(block), theta)
        f = np.zeros((len(block), self.width))
        for j in self.outputs:
            f[:, j] = self.design.predict(block.X, len(block), theta[self.place(j)])
        return f

    def view(self, theta: Array, block: Block, output: int) -> View:
        return View(self.design, block.X, self.place(output))


class GivenMean:
    """Predictions that come with the data."""

    outputs = range(0)
    size = 0

    def predict(self, theta: Array, block: Block) -> Any:
        return block.f


@dataclasses.dataclass(frozen=True)
class Model:
    loss: Any
    mean: Any
    width: int | None  # the length of a row of f, or None if it is a number
    scale: Any  # if it is fixed: a number, or one per output; None if it comes with the rows
    scale_design: Design | None  # if it is learned
    coordinates: tuple[Coordinate, ...]
    shift: Any = None  # taken from y, so that predictions near it keep their digits
    pinned: dict[int, float] = dataclasses.field(default_factory=dict)  # shapes held at a boundary
    smoothing: Smoothing | None = None

    @property
    def family(self) -> Family:
        return family_of(self.loss)

    @functools.cached_property
    def is_scalar(self) -> bool:
        return self.family.is_scalar

    @functools.cached_property
    def n_scales(self) -> int:
        if self.scale_design is None:
            return 0
        return (self.width or 1) if self.family.predicts_number else 1

    @functools.cached_property
    def first_shape(self) -> int:
        return self.mean.size + (self.n_scales * self.scale_design.size if self.scale_design else 0)

    @property
    def size(self) -> int:
        return self.first_shape + len(self.coordinates)

    @property
    def working_width(self) -> int:
        """About how many values a row needs while its derivatives are summed."""
        if self.family.has_vectors:
            return (self.width or 1) * ((self.width or 1) + len(self.coordinates))
        return self.mean.size if self.family.has_classes else 0

    @property
    def score_width(self) -> int:
        """The same, while its score is kept."""
        return max(self.size, self.working_width)

    def scale_place(self, index: int) -> slice:
        size = self.scale_design.size if self.scale_design else 0
        return slice(self.mean.size + index * size, self.mean.size + (index + 1) * size)

    def shape(self, theta: Array, output: int = 0) -> dict[str, Any]:
        """The shapes by name. A scalar loss may have its own value of one for each output."""
        values = [
            self.pinned[i] if i in self.pinned else coordinate.natural(float(theta[self.first_shape + i]))[0]
            for i, coordinate in enumerate(self.coordinates)
        ]
        shape = shape_values(self.loss, self.coordinates, values)
        if self.family.has_covariance:
            return {"chol": np.eye(self.width or 1)} if shape["chol"] is None else shape
        return {name: value if isinstance(value, float) else value[output] for name, value in shape.items()}

    def log_scale(self, theta: Array, block: Block, index: int) -> Any:
        assert self.scale_design is not None
        coefficients = theta[self.scale_place(index)]
        if self.scale_design.is_constant:
            return coefficients[0]
        return self.scale_design.predict(block.scale_X, len(block), coefficients)

    def inputs(self, theta: Array, block: Block) -> Iterator[Inputs]:
        """The loss's arguments: output by output for a scalar loss, and otherwise once."""
        f = self.mean.predict(theta[: self.mean.size], block)
        y, weights = block.y if self.shift is None else block.y - self.shift, block.weights
        shapes = {
            (SHAPE, i): (coordinate, *coordinate.natural(float(theta[self.first_shape + i]))[1:])
            for i, coordinate in enumerate(self.coordinates)
            if i not in self.pinned
        }
        fixed: Any = block.scale if self.scale is None else self.scale
        for j in range((self.width or 1) if self.is_scalar else 1):
            shape = self.shape(theta, j)
            channel = (SCALE, min(j, self.n_scales - 1)) if self.n_scales else None
            scale = np.exp(self.log_scale(theta, block, channel[1])) if channel else fixed
            if not self.is_scalar:
                if self.family.has_covariance and np.ndim(scale) == 1 and scale is not self.scale:
                    scale = scale[:, None]
                outputs = [(PREDICTION, output) for output in self.mean.outputs]
                yield Inputs(self.loss, y, f, scale, shape, weights, outputs, channel, shapes)
                continue
            if channel is None and np.ndim(scale) == (2 if self.scale is None else 1):
                scale = scale[..., j] if self.scale is None else scale[j]
            y_j, f_j = (y, f) if self.width is None else (y[:, j], f[:, j])
            outputs = [(PREDICTION, j)] if self.mean.size else []
            yield Inputs(self.loss, y_j, f_j, scale, shape, weights, outputs, channel, shapes)

    def terms(self, inputs: Inputs, order: int, per_row: bool = False) -> Jet:
        if not self.is_scalar:
            return (class_terms if self.family.has_classes else vector_terms)(inputs, order, per_row)
        if not inputs.predictions and _is_extreme(inputs):
            return self._rescaled_terms(inputs, order, per_row)
        if self.smoothing is not None:
            return smoothed_terms(inputs, self.smoothing, order)
        return scalar_terms(inputs, order, per_row)

    def _rescaled_terms(self, inputs: Inputs, order: int, per_row: bool) -> Jet:
        """Work in units of the scale, whose square is out of range."""
        jet = self.terms(
            dataclasses.replace(
                inputs, y=(inputs.y - inputs.f) / inputs.scale, f=np.zeros(len(inputs.y)), scale=1.0
            ),
            order,
            per_row,
        )
        weights = np.ones(len(inputs.y)) if inputs.weights is None else inputs.weights
        jet.value = jet.value - np.log(inputs.scale) * (weights if per_row else weights.sum())
        return jet

    def view(self, theta: Array, block: Block, channel: Channel) -> View:
        kind, index = channel
        if kind == PREDICTION:
            return self.mean.view(theta[: self.mean.size], block, index)
        if kind == SCALE and self.scale_design is not None:
            return View(self.scale_design, block.scale_X, self.scale_place(index))
        return View(CONSTANT, None, slice(self.first_shape + index, self.first_shape + index + 1))

    def sums(self, theta: Array, order: int, terms: Callable[..., Jet] | None, block: Block) -> Totals:
        """A block's log-likelihood, gradient and negated Hessian, from ``terms`` if not the loss's own."""
        value, gradient = 0.0, np.zeros(self.size)
        information = np.zeros((self.size, self.size) if order == 2 else ())
        with np.errstate(all="ignore"):
            for inputs in self.inputs(theta, block):
                jet = self.terms(inputs, order) if terms is None else terms(inputs)
                value += float(_total(jet.value))
                views = {channel: self.view(theta, block, channel) for channel in jet.first}
                _add_derivatives(jet, views, len(block), gradient, information if order == 2 else None)
                if order == 2 and hasattr(self.mean, "curvature"):
                    own = slice(self.mean.size)
                    information[own, own] -= self.mean.curvature(theta[own], block, jet)
        return Totals((value, gradient, information))

    def log_probs(self, theta: Array, block: Block) -> Array:
        """Each row's log-probability, unweighted."""
        rows = self.inputs(theta, dataclasses.replace(block, weights=None))
        return np.sum([self.terms(inputs, 0, per_row=True).value for inputs in rows], axis=0)

    def scores(self, theta: Array, block: Block) -> Array:
        """Each row's gradient, unweighted."""
        out = np.zeros((len(block), self.size))
        for inputs in self.inputs(theta, dataclasses.replace(block, weights=None)):
            first = self.terms(inputs, 1, per_row=True).first
            _spread(first, {channel: self.view(theta, block, channel) for channel in first}, out)
        return out


def _is_extreme(inputs: Inputs) -> bool:
    return (
        inputs.is_on_line
        and isinstance(inputs.scale, float)
        and 0 < inputs.scale < np.inf
        and not 1e-100 < inputs.scale < 1e100
    )


def _spread(entries: dict[Channel, Array], views: dict[Channel, View], out: Array) -> Array:
    """Add per-row derivatives by channel to ``out``, as derivatives by parameter."""
    dense: dict[int, Array] = {}
    for channel, entry in entries.items():
        view = views[channel]
        if id(view.matrix) not in dense or channel[0] != PREDICTION:
            dense[id(view.matrix)] = view.dense(len(out))
        out[:, view.place] += entry[:, None] * dense[id(view.matrix)]
    return out


def _total(entry: Any) -> float:
    return entry.sum() if isinstance(entry, np.ndarray) else entry


def _add_derivatives(jet: Jet, views: dict[Channel, View], n: int, gradient: Array, information: Any) -> None:
    second = jet.second if information is not None else {}
    constants = [channel for channel, view in views.items() if view.design.is_constant]

    def add(a: Channel, b: Channel, block: Any) -> None:
        information[views[a].place, views[b].place] -= block
        if a != b:
            information[views[b].place, views[a].place] -= np.transpose(block)

    for a, view in views.items():
        if a in constants:
            gradient[view.place] += _total(jet.first[a])
            continue
        # One pass over the matrix serves the gradient, its own block, and those with every constant channel.
        partners = [b for b in constants if pair(a, b) in second]
        vectors = [jet.first[a], *(second[pair(a, b)] for b in partners)]
        square, rows = view.design.products(view.matrix, second.get((a, a)), vectors)
        gradient[view.place] += rows[0]
        if square is not None:
            add(a, a, square)
        for b, row in zip(partners, rows[1:], strict=True):
            add(a, b, row[:, None])
    for (a, b), entry in second.items():
        if a in constants and b in constants:
            add(a, b, _total(entry))
        elif a != b and a not in constants and b not in constants:
            if views[a].design is views[b].design and views[a].matrix is views[b].matrix:
                add(a, b, views[a].design.products(views[a].matrix, entry, [])[0])
            else:
                add(a, b, (views[a].dense(n).T * entry) @ views[b].dense(n))
    if jet.outer and information is not None:
        factor = _spread(jet.outer, views, np.zeros((n, len(gradient))))
        information -= factor.T @ factor
