"""What a fit knows without its data, and its form in a pickle."""

from __future__ import annotations

import dataclasses

import numpy as np
import scipy.linalg

from gibbs._base.arrays import Values
from gibbs._base.storage import State, from_plain, to_plain
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of, with_shape
from gibbs._stats.fitting.arguments.prepare import Options, is_translation_invariant
from gibbs._stats.fitting.objective.design import Design
from gibbs._stats.fitting.objective.model import LinearMean, Model
from gibbs._stats.fitting.objective.rows import Array
from gibbs._stats.fitting.search.climb import Solution

from .scores import Weighting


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

    @property
    def mean(self) -> LinearMean:
        assert self.design is not None
        return LinearMean(self.design, self.width, family_of(self.loss).has_classes)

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
    def boundary_places(self) -> list[int]:
        return [len(self.names) - 1 - self.names[::-1].index(name) for name in self.at_boundary]

    def state(self) -> State:
        return to_plain({name: vars(v) if isinstance(v, Design) else v for name, v in vars(self).items()})

    @classmethod
    def from_state(cls, state: State) -> Record:
        fields = from_plain(state)
        for name in ("design", "scale_design"):
            fields[name] = fields[name] and Design(**fields[name])
        return cls(**fields)


def make_record(source: str, options: Options, solution: Solution) -> Record:
    problem, theta = solution.problem, solution.theta
    model = problem.model
    linear = isinstance(model.mean, LinearMean)
    blocks = (
        [model.mean.design.to_natural()] * len(model.mean.outputs) if linear else [np.eye(model.mean.size)]
    )
    if model.scale_design is not None:
        blocks += [model.scale_design.to_natural()] * model.n_scales
    shapes = [c.natural(float(t)) for c, t in zip(model.coordinates, theta[model.first_shape :], strict=True)]
    slopes = scipy.linalg.block_diag(*blocks, np.diag([slope for _, slope, _ in shapes]))
    params = slopes @ theta
    params[len(params) - len(shapes) :] = [model.pinned.get(i, shape[0]) for i, shape in enumerate(shapes)]
    n_coefficients = len(blocks[0]) * (len(model.mean.outputs) if linear else 1)
    if model.shift is not None:
        params[: n_coefficients : len(blocks[0])] += model.shift
    shape, weighting = model.shape(theta), Weighting.of(problem)
    return Record(
        source=source,
        loss=with_shape(model.loss, **{name: shape[name] for name in options.learn}),
        learn=list(options.learn),
        names=_names(model, options),
        params=params,
        theta=theta,
        slopes=slopes,
        n_coefficients=n_coefficients,
        width=model.width,
        design=model.mean.design if linear else None,
        shift=model.shift,
        scale=_scale(model, theta),
        n_scales=model.n_scales,
        scale_design=model.scale_design,
        labels=options.labels,
        log_likelihood=float(
            solution.outcome.point.value + (theta @ problem.penalty() @ theta / 2 if problem.ridge else 0)
        ),
        n_obs=float(weighting.n),
        n_rows=problem.rows.n_rows,
        ridge=problem.ridge,
        converged=solution.outcome.converged,
        local=not _is_global(model, options),
        at_boundary=[model.coordinates[i].label for i in sorted(model.pinned)],
        weight_kind="sampling"
        if problem.sampling
        else None
        if problem.total == problem.count
        else "frequency",
        weight_unit=weighting.unit,
    )


def _scale(model: Model, theta: Array) -> Values | None:
    if model.scale_design is None:
        return model.scale
    if not model.scale_design.is_constant:
        return None
    scales = np.exp(theta[model.mean.size : model.first_shape])
    return scales if model.width is not None and model.family.predicts_number else float(scales[0])


def _names(model: Model, options: Options) -> list[str]:
    def columns(name: str, letter: str, design: Design) -> list[str]:
        labels = options.labels.get(name) or [f"{letter}{j}" for j in range(len(design.centre))]
        return ["intercept"] * design.intercept + labels

    outputs = [""]
    if model.width is not None:
        labels, letter = options.labels.get("y"), "class" if model.family.has_classes else "y"
        if labels is None or len(labels) != model.width:
            labels = [f"{letter}{j}" for j in range(model.width)]
        outputs = [f"{label}:" for label in labels]
    if isinstance(model.mean, LinearMean):
        names = [
            outputs[j] + name for j in model.mean.outputs for name in columns("X", "x", model.mean.design)
        ]
    else:
        names = [f"w{j}" for j in range(model.mean.size)]
    if model.scale_design is not None:
        terms = (
            [""]
            if model.scale_design.is_constant
            else [f":{c}" for c in columns("scale_X", "z", model.scale_design)]
        )
        prefixes = outputs if model.family.predicts_number else [""]
        names += [f"{prefix}log_scale{term}" for prefix in prefixes for term in terms]
    return names + [coordinate.label for coordinate in model.coordinates]


def _is_global(model: Model, options: Options) -> bool:
    """Whether the log-likelihood is concave in some coordinates, such as coef / scale and 1 / scale."""
    loss = model.loss
    if hasattr(model.mean, "curvature") or not family_of(loss).is_convex(*loss.shape.values()):
        return False
    if model.coordinates and not family_of(loss).has_covariance:
        return False
    if model.scale_design is not None and not model.scale_design.is_constant:
        return False
    if options.ridge and model.size > model.mean.size:
        return False
    if model.family.is_quadratic and model.mean.size:
        return True
    return not family_of(loss).predicts_number or is_translation_invariant(loss)
