"""What a fit knows without its data, and its form in a pickle."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.storage import State, from_plain, to_plain
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of, with_shape
from gibbs._model.parameter import F
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.arguments.prepare import is_translation_invariant
from gibbs._stats.fitting.objective.design import Design
from gibbs._stats.fitting.objective.model import Model
from gibbs._stats.fitting.objective.nonlinear import Nonlinear
from gibbs._stats.fitting.objective.outcomes import Ranges
from gibbs._stats.fitting.objective.predictors import Constant, Linear, Predictor
from gibbs._stats.fitting.objective.rows import Block
from gibbs._stats.fitting.search.local_search import Solution

from .scores import Weighting


class LearnedShape(NamedTuple):
    name: str
    design: Design | None  # of its linear model, if it has one
    theta: slice
    params: slice


@dataclasses.dataclass(frozen=True)
class Record:
    """The field names are part of the pickle format."""

    source: str  # the function that made the fit
    loss: Loss
    learn: list[str]
    names: list[str]
    params: Array
    theta: Array  # the solver's coordinates
    slopes: Array  # the derivatives of params by theta
    n_coefficients: int
    width: int | None
    design: Design | None
    shift: Values | None
    scale: Values | None  # as Fit.scale
    n_scales: int
    scale_design: Design | None
    labels: dict[str, list[str] | None]
    log_likelihood: float
    n_obs: float
    n_rows: int
    ridge: float
    converged: bool
    local: bool
    at_boundary: list[str]
    weight_kind: str | None = None
    weight_unit: float = 1.0  # the weight of one observation
    has_offset: bool = False
    shape_designs: list[Design | None] = dataclasses.field(default_factory=list)  # in the order of learn
    by_row: list[str] = dataclasses.field(default_factory=list)  # the shapes that came with the rows
    n_censored: int = 0

    @property
    def mean(self) -> Linear:
        assert self.design is not None
        return Linear(F, self.design, self.width, family_of(self.loss).has_classes)

    @property
    def n_mean(self) -> int:
        """How many of the solver's coordinates belong to the predictions."""
        return self.n_coefficients if self.design is None else self.mean.size

    @property
    def n_outputs(self) -> int:
        return self.width or 1 if self.design is None else len(self.mean.outputs)

    @property
    def learns_noise(self) -> bool:
        """Whether the spread of a continuous y is estimated, as in least squares."""
        return len(self.theta) > self.n_mean and not family_of(self.loss).support.is_discrete

    @property
    def shapes(self) -> Iterator[LearnedShape]:
        """From the last to the first."""
        theta, params = len(self.theta), len(self.params)
        for name, design in zip(
            self.learn[::-1], self.shape_designs[::-1] or [None] * len(self.learn), strict=True
        ):
            size = (
                design.size
                if design
                else sum(n.partition("[")[0] == name for n in self.names[self.n_coefficients :])
            )
            count = 1 + len(design.centre) if design else size
            yield LearnedShape(name, design, slice(theta - size, theta), slice(params - count, params))
            theta, params = theta - size, params - count

    @property
    def boundary_places(self) -> list[int]:
        return [len(self.names) - 1 - self.names[::-1].index(name) for name in self.at_boundary]

    def state(self) -> State:
        fields = {name: vars(v) if isinstance(v, Design) else v for name, v in vars(self).items()}
        return to_plain(
            fields | {"shape_designs": [design and vars(design) for design in self.shape_designs]}
        )

    @classmethod
    def from_state(cls, state: State) -> Record:
        fields = from_plain(state)
        for name in ("design", "scale_design"):
            fields[name] = fields[name] and Design(**fields[name])
        fields["shape_designs"] = [design and Design(**design) for design in fields.get("shape_designs", ())]
        return cls(**fields)


def make_record(source: str, options: Options, solution: Solution) -> Record:
    problem, theta = solution.problem, solution.theta
    model, mean, scale = problem.model, problem.model.mean, problem.model.scale
    parts = [_reported(model, p, theta) for p in model.predictors if p.size or p is mean]
    params = np.concatenate([values for values, _ in parts])
    if model.shift is not None:
        params[: len(parts[0][0]) : 1 + len(mean.design.centre)] += model.shift
    slopes, shift, natural = _block_diagonal([slopes for _, slopes in parts]), model.shift, theta
    if model.cuts and isinstance(mean, Linear):
        change = slopes @ model.uncentring()
        natural, params, slopes = theta + model.uncentring() @ theta, params + change @ theta, slopes + change
        shift = float(mean.design.centre @ parts[0][0])
    shape, typical, weighting = model.shape(natural), scale.typical(theta), Weighting.of(problem)
    designs = {p.name: p.design for p in model.shapes if isinstance(p, Linear)}
    return Record(
        source=source,
        loss=with_shape(model.loss, **{name: shape[name] for name in options.learned}),
        learn=options.learned,
        names=[name for p in model.predictors for name in names_of(model, p, options.labels)],
        params=params,
        theta=theta,
        slopes=slopes,
        n_coefficients=len(parts[0][0]),
        width=model.width,
        design=mean.design if isinstance(mean, Linear) else None,
        shift=shift,
        scale=None if scale.varies else typical if np.ndim(typical) else float(typical),
        n_scales=len(scale.outputs),
        scale_design=scale.design if scale.size else None,
        labels=options.labels,
        log_likelihood=float(
            solution.outcome.point.value + (theta @ problem.penalty() @ theta / 2 if problem.ridge else 0)
        ),
        n_obs=float(weighting.n),
        n_rows=problem.rows.n_rows,
        ridge=problem.ridge,
        converged=solution.outcome.converged,
        local=not _is_global(model, options),
        at_boundary=[name for name in options.learned if name in model.pinned],
        weight_kind="sampling"
        if problem.sampling
        else None
        if problem.total == problem.count
        else "frequency",
        weight_unit=weighting.unit,
        has_offset=isinstance(mean, Linear) and problem.sample.f is not None,
        shape_designs=[designs.get(name) for name in options.learned],
        by_row=[p.name for p in model.shapes if p.varies and not p.size],
        n_censored=problem.rows.sum(_count_censored) if problem.is_censored else 0,
    )


def _block_diagonal(blocks: list[Array]) -> Array:
    """SciPy's takes a twentieth of a small fit's time."""
    out, i, j = np.zeros((sum(map(len, blocks)), sum(block.shape[1] for block in blocks))), 0, 0
    for block in blocks:
        out[i : (i := i + len(block)), j : (j := j + block.shape[1])] = block
    return out


def _count_censored(block: Block) -> int:
    return int(np.count_nonzero(~ranges.exact)) if (ranges := Ranges.of(block)) else 0


def _reported(model: Model, p: Predictor, theta: Array) -> tuple[Array, Array]:
    """A predictor's part of ``params``, and its derivatives by theta. A constant shape is off its link."""
    if isinstance(p, Constant) and p is not model.scale:
        value, slope, _ = p.parameter.link.inverse(theta[p.first])
        return np.array([model.pinned.get(p.name, value)]), np.array([[slope]])
    slopes, count = p.design.to_natural(), p.size // max(p.design.size, 1)
    slopes = slopes if count == 1 or not p.design.size else np.kron(np.eye(count), slopes)
    return slopes @ theta[p.span], slopes


def names_of(model: Model, p: Predictor, labels: dict[str, list[str] | None]) -> list[str]:
    if isinstance(p, Nonlinear):
        return [f"w{j}" for j in range(p.size)]
    if isinstance(p, Constant) and p is not model.scale:
        return [p.name if p.entry is None else f"{p.name}[{','.join(map(str, p.entry))}]"]
    letter = "x" if p is model.mean else "z"
    columns = labels.get(p.matrix) or [f"{letter}{j}" for j in range(len(p.design.centre))]
    terms = ["intercept"] * p.design.intercept + columns
    if p is not model.mean:
        link = ("", "log_", "logit_")[np.isfinite(p.parameter.link).sum()]
        terms = [f"{link}{p.name}:{term}" for term in terms] if p.varies else [f"{link}{p.name}"]
    outputs = labels.get("y")
    if outputs is None or len(outputs) != p.width:
        outputs = [f"{'class' if model.family.has_classes else 'y'}{j}" for j in range(p.width or 0)]
    return [f"{outputs[j]}:{term}" if p.width else term for j in p.outputs for term in terms]


def _is_global(model: Model, options: Options) -> bool:
    """Whether the log-likelihood is concave in some coordinates, such as coef / scale and 1 / scale."""
    loss = model.loss
    if isinstance(model.mean, Nonlinear) or model.core is not model.family or not model.is_convex:
        return False
    if isinstance(model.scale, Linear) or any(p.size and p.entry is None for p in model.shapes):
        return False
    if options.ridge and model.size > model.mean.size and not model.has_cuts:
        return False
    if model.family.is_quadratic and model.mean.size:
        return True
    return not model.family.predicts_y or is_translation_invariant(loss)
