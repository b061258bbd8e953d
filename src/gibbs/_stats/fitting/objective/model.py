"""How coefficients give each row's distribution, and how the rows' derivatives add up to the coefficients'.

A Model holds no data, and pickles, so it can be sent to wherever the rows are.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of

from .kinks import Smoothing, smoothed_terms
from .nonlinear import Nonlinear
from .outcomes import Ranges, core_of, has_residuals
from .predictors import Constant, Predictor, View
from .rows import Block, Totals
from .taylor import Channel, Taylor, pair
from .terms import Estimate, Inputs, class_terms, scalar_terms, vector_terms


@dataclasses.dataclass
class Model:
    """The coefficients ``theta`` are those of ``mean``, which predicts f, and then those of the ``noise``."""

    loss: Loss
    mean: Predictor
    noise: tuple[Predictor, ...]  # of the scale, and then of the shapes
    width: int | None  # the length of a row of f, or None if it is a number
    shift: Values | None = None  # taken from y, so that predictions near it keep their digits
    pinned: dict[str, float] = dataclasses.field(default_factory=dict)  # shapes held at a boundary
    smoothing: Smoothing | None = None
    holds_mean: bool = False  # leave out the derivatives in f

    def __post_init__(self) -> None:
        placed, self.size = [], self.mean.size
        for p in self.noise:
            placed.append(p if p.first == self.size else dataclasses.replace(p, first=self.size))
            self.size += p.size
        self.noise, self.predictors = tuple(placed), (self.mean, *placed)
        self.scale, self.shapes = placed[0], placed[1:]
        self.family, self.core = family_of(self.loss), family_of(core_of(self.loss))
        self.learns_covariance = len(placed[-1].entry or ()) == 2
        self.has_cuts, self.has_residuals = self.family.bins is not None, has_residuals(self.core)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # A family does not pickle, but its loss does.
        return Model, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def is_convex(self) -> bool:
        """Whether the core's loss is, in f."""
        return self.core.is_convex(*core_of(self.loss).shape.values())

    @cached_property
    def bounded(self) -> list[Constant]:
        """The learned shapes that can run to a boundary."""
        return [p for p in self.shapes if isinstance(p, Constant) and math.isfinite(p.limits[0])]

    @cached_property
    def cuts(self) -> list[int]:
        """The places of the learned cuts. They are about f at the centre of X, as an intercept is."""
        return [p.first for p in self.shapes if p.size and p.parameter.ordered]

    def uncentring(self) -> Array:
        """What to add to theta, as a matrix times it, for the cuts to be about f at X = 0."""
        matrix, design = np.zeros((self.size, self.size)), self.mean.design
        if self.cuts and design.transform.size:
            matrix[self.cuts, self.mean.span] = design.centre @ design.transform
        return matrix

    @property
    def free(self) -> Array:
        """The places in theta, but for those of pinned shapes."""
        return np.delete(np.arange(self.size), [p.first for p in self.bounded if p.name in self.pinned])

    @property
    def working_width(self) -> int:
        """About how many values a row needs while its derivatives are summed."""
        if self.family.has_vectors:
            return (self.width or 1) * ((self.width or 1) + len(self.shapes))
        return self.mean.size if self.family.has_classes else self.has_cuts * len(self.shapes) ** 2

    @property
    def score_width(self) -> int:
        """The same, while its score is kept."""
        return max(self.size, self.working_width)

    def shape(self, theta: Array, output: int = 0) -> dict[str, Values]:
        """The shapes of a typical row. A scalar loss may have its own value of one for each output."""
        values = (p.typical(theta) for p in self.shapes)
        return self._by_name(
            [np.asarray(v)[output] if np.ndim(v) == 1 + self.has_cuts else v for v in values]
        )

    def _by_name(self, values: Sequence[Values]) -> dict[str, Values]:
        if self.learns_covariance:
            factor = np.zeros((self.width or 1,) * 2)
            factor[np.tri(len(factor), dtype=bool)] = values
            return {self.shapes[0].name: factor}
        shape = {p.name: value for p, value in zip(self.shapes, values, strict=True)} | self.pinned
        if self.has_cuts and (cuts := [i for i, p in enumerate(self.shapes) if p.entry]):
            shape[self.shapes[cuts[0]].name] = np.array([values[i] for i in cuts])
        return {name: shape[name] for name in self.family.shapes} if len(shape) > 1 else shape

    def inputs(self, theta: Array, block: Block) -> Iterator[Inputs]:
        """The loss's arguments: output by output for a scalar loss, and otherwise once."""
        outputs = range(self.width or 1) if self.family.is_scalar else [None]
        return (self.inputs_of(theta, block, output) for output in outputs)

    def inputs_of(self, theta: Array, block: Block, output: int | None) -> Inputs:
        y, shift = block.y, self.shift
        if self.width and output is not None:
            y, shift = y[:, output], None if shift is None else np.asarray(shift)[output]
        f, scale, *shapes = [p.value(theta, block, output) for p in self.predictors]
        estimated: dict[Channel, Estimate] = {}
        for i, p in enumerate(self.predictors):
            if not p.size or p.name in self.pinned or (self.holds_mean and p is self.mean):
                continue
            if p.width and output is None:
                estimated |= {(i, j): Estimate(p.name, p.parameter.link, (j,)) for j in p.outputs}
            else:
                estimated[i, (output or 0) if p.width else 0] = Estimate(p.name, p.parameter.link, p.entry)
        y, ranges = y if shift is None else y - shift, Ranges.of(block, output, shift)
        shape = self._by_name(shapes)
        return Inputs(self.loss, y, np.asarray(f), scale, shape, block.weights, estimated, ranges)

    def terms(self, inputs: Inputs, order: int, per_row: bool = False) -> Taylor:
        if not self.family.is_scalar:
            return (class_terms if self.family.has_classes else vector_terms)(inputs, order, per_row)
        scale = inputs.scale
        is_extreme = isinstance(scale, float) and 0 < scale < np.inf and not 1e-100 < scale < 1e100
        if is_extreme and inputs.is_on_line and inputs.ranges is None:
            # Work in units of the scale, whose square is out of range.
            y, f = (inputs.y - inputs.f) / scale, np.zeros(len(inputs.y))
            terms = self.terms(dataclasses.replace(inputs, y=y, f=f, scale=1.0), order, per_row)
            weights = np.ones(len(y)) if inputs.weights is None else inputs.weights
            terms.value = terms.value - np.log(scale) * (weights if per_row else weights.sum())
            for f_channel in inputs.predictions if order else ():
                terms.first[f_channel] = terms.first[f_channel] / scale
                terms.second = {k: v * scale ** -k.count(f_channel) for k, v in terms.second.items()}
            return terms
        if self.smoothing is not None:
            return smoothed_terms(inputs, self.smoothing, order)
        return scalar_terms(inputs, order, per_row)

    def view(self, theta: Array, block: Block, channel: Channel) -> View:
        return self.predictors[channel[0]].view(theta, block, channel[1])

    def sums(self, theta: Array, order: int, own: Callable[[Inputs], Taylor] | None, block: Block) -> Totals:
        """A block's log-likelihood, gradient and negated Hessian, from one's ``own`` terms if given."""
        value, gradient = 0.0, np.zeros(self.size)
        information = np.zeros((self.size, self.size) if order == 2 else ())
        with np.errstate(all="ignore"):
            for inputs in self.inputs(theta, block):
                terms = self.terms(inputs, order) if own is None else own(inputs)
                value += float(_total(terms.value))
                views = {channel: self.view(theta, block, channel) for channel in terms.first}
                _add_derivatives(terms, views, len(block), gradient, information)
                if order == 2 and isinstance(mean := self.mean, Nonlinear):
                    information[mean.span, mean.span] -= mean.curvature(theta[mean.span], block, terms)
        return Totals((value, gradient, information))

    def log_probs(self, theta: Array, block: Block) -> Array:
        """Each row's log-probability, unweighted."""
        rows = self.inputs(theta, dataclasses.replace(block, weights=None))
        return np.asarray(sum(self.terms(inputs, 0, per_row=True).value for inputs in rows))

    def scores(self, theta: Array, block: Block) -> Array:
        """Each row's gradient, unweighted."""
        out = np.zeros((len(block), self.size))
        for inputs in self.inputs(theta, dataclasses.replace(block, weights=None)):
            first = self.terms(inputs, 1, per_row=True).first
            _spread(first, {channel: self.view(theta, block, channel) for channel in first}, out)
        return out


def _spread(entries: dict[Channel, Values], views: dict[Channel, View], out: Array) -> Array:
    """Add per-row derivatives by channel to ``out``, as derivatives by coefficient."""
    dense: dict[tuple[int, int], Array] = {}
    for channel, entry in entries.items():
        view = views[channel]
        if (key := (id(view.design), id(view.matrix))) not in dense:
            dense[key] = view.dense(len(out))
        out[:, view.place] += np.reshape(entry, (-1, 1)) * dense[key]
    return out


def _total(entry: Values) -> float:
    return entry.sum() if isinstance(entry, np.ndarray) else entry


def _add_derivatives(
    terms: Taylor, views: dict[Channel, View], n: int, gradient: Array, information: Array
) -> None:
    second = terms.second if information.ndim else {}
    constants = [channel for channel, view in views.items() if view.design.is_constant]

    def add(a: Channel, b: Channel, block: Values) -> None:
        information[views[a].place, views[b].place] -= block
        if a != b:
            information[views[b].place, views[a].place] -= np.transpose(block)

    for a, view in views.items():
        if a in constants:
            gradient[view.place] += _total(terms.first[a])
            continue
        # One pass over the matrix serves the gradient, its own block, and those with every constant channel.
        partners = [b for b in constants if pair(a, b) in second]
        vectors = [terms.first[a], *(second[pair(a, b)] for b in partners)]
        square, rows = view.design.products(view.matrix, second.get((a, a)), vectors)
        gradient[view.place] += rows[0]
        if (a, a) in second:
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
    if terms.outer and information.ndim:
        factor = _spread(terms.outer, views, np.zeros((n, len(gradient))))
        information -= factor.T @ factor
