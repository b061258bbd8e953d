"""The noise of given predictions, in time that is linear in the number of outputs."""

import dataclasses

import numpy as np

from gibbs._model.loss import family_of
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.arguments.prepare import prepare
from gibbs._stats.fitting.arguments.survey import count_rows
from gibbs._stats.fitting.objective.rows import ArrayRows, Block
from gibbs._stats.fitting.results.record import Record, make_record
from gibbs._stats.fitting.search.solve import estimate

OUTPUTS_AT_ONCE = 256
_MOST_TURNS = 50


def has_many_outputs(options: Options, block: Block) -> bool:
    """Whether each of many outputs has a scale to learn, and they share nothing but shapes."""
    family = family_of(options.loss)
    has_scales = family.is_scalar and family.has_scale and not family.has_logits
    is_plain = has_scales and not any(map(np.ndim, options.loss.shape.values()))
    is_wide = block.y.ndim == 2 and block.y.shape[1] > OUTPUTS_AT_ONCE
    return is_plain and is_wide and options.scale is None and block.arrays().keys() <= {"y", "f", "weights"}


def noise_record(options: Options, block: Block) -> Record:
    """With many outputs, it holds only the estimates."""
    if not has_many_outputs(options, block):
        return _at_once(options, block)
    count_rows(options.loss, ArrayRows(block))  # names a bad value by its place in the whole
    (n, width), loss, labels = block.y.shape, options.loss, options.labels.get("y")
    groups = [slice(start, start + OUTPUTS_AT_ONCE) for start in range(0, width, OUTPUTS_AT_ONCE)]
    weights = None if block.weights is None else np.repeat(block.weights, width)
    shared, is_settled = None, not options.learn
    for _ in range(_MOST_TURNS):
        fixed = dataclasses.replace(options, loss=loss, learn=(), labels={})
        parts = [
            _at_once(fixed, dataclasses.replace(block, y=block.y[:, j], f=block["f"][:, j])) for j in groups
        ]
        scale = np.hstack([np.asarray(part.scale) for part in parts])
        if is_settled:
            break
        if family_of(loss).is_location_scale:
            # One more scale for all outputs takes up what the shapes would otherwise drag the others through.
            pooled = Block(((block.y - block["f"]) / scale).ravel(), f=np.zeros(n * width), weights=weights)
            shared = _at_once(dataclasses.replace(fixed, learn=options.learn), pooled)
        else:
            shared = _at_once(dataclasses.replace(fixed, learn=options.learn, scale=scale), block)
        is_settled = np.allclose(
            np.hstack([*shared.loss.shape.values()]), np.hstack([*loss.shape.values()]), rtol=1e-7, atol=0
        )
        loss = shared.loss
    return dataclasses.replace(
        shared or parts[0],
        names=[f"{label}:log_scale" for label in labels or map("y{}".format, range(width))] + options.learned,
        params=np.append(np.log(scale), [loss.shape[name] for name in options.learned]),
        theta=np.empty(0),
        slopes=np.empty((0, 0)),
        width=width,
        scale=scale,
        n_scales=width,
        labels=options.labels,
        log_likelihood=sum(part.log_likelihood for part in parts),
        n_obs=parts[0].n_obs,
        n_rows=n,
        converged=is_settled and all(part.converged for part in (*parts, shared or parts[0])),
    )


def _at_once(options: Options, block: Block) -> Record:
    problem, _ = prepare(options, ArrayRows(block))
    return make_record("fit_noise", options, estimate(problem))
