"""One candidate of `rank_losses`: its noise, fitted to all the rows and scored on each fold by the others."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gibbs._base.arrays import Array, Values
from gibbs._base.frames import Data
from gibbs._distribution.distribution import Distribution, Loss, unsmoothed
from gibbs._model.censored import Observed, ends, mapped
from gibbs._model.cholesky import factorise
from gibbs._model.family import Family
from gibbs._model.loss import family_of, with_shape
from gibbs._stats.fitting import Fit, fit, fit_noise
from gibbs._stats.inputs import Floats, Indices, first_index
from gibbs._stats.kinds import spread_parameter

# With more outputs than this, a shift for each would cost more than all else.
_MOST_SHIFTS = 32
# So would the search among a flat top's kinks. Scales in proportion to the mean errors need only one sort.
_MOST_FLAT_TOPS = 4


class Fitted(NamedTuple):
    """A candidate as fitted to all the rows, and each row's log-probability under a fit to others.

    The field names are part of the pickle format.
    """

    loss: Loss
    scale: Values | None
    parameters: int
    log_prob: Floats
    # What is added to f, and the fit itself if its spread follows scale_X.
    shift: Values | None = None
    model: Fit | None = None

    def given(self, f: Data, scale_X: Data = None, **shape: Data) -> Distribution:
        """With the outputs, if there are several, in the batch or in the event."""
        if self.model is None:
            f = f if self.shift is None else f + self.shift
            return self.loss.given(f, scale=1.0 if self.scale is None else self.scale, **shape)
        options = _spread_by(family_of(self.loss), scale_X) | shape
        if self.shift is None:
            return self.model.given(f, **options)
        return self.model.given(np.empty((len(f), 0)), offset=f, **options)


@dataclasses.dataclass
class Rows:
    y: Observed
    f: Floats
    scale_X: Data
    # The shapes that are data, such as a number of trials.
    shape: dict[str, Array] = dataclasses.field(default_factory=dict)

    def map(self, function: Callable[[Array], Array]) -> Rows:
        scale_X = None if self.scale_X is None else function(self.scale_X)
        shape = {name: function(values) for name, values in self.shape.items()}
        return Rows(mapped(self.y, function), function(self.f), scale_X, shape)


class Folds(NamedTuple):
    """The data sorted by fold, once for all candidates, so that a fold is a slice."""

    order: Indices
    rows: Rows
    edges: list[int]


def link(family: Family, prediction: Floats) -> Floats:
    """The f that stands for a prediction in the units of y."""
    if not (combination := family.combination):
        return np.asarray(family.f.link(prediction))
    return link(combination.inner, combination.transform(prediction) if combination.transform else prediction)


def on_link(family: Family, prediction: Floats) -> Floats:
    """The same, refusing what the link does not take."""
    with np.errstate(all="ignore"):
        f = link(family, prediction)
    if f is not prediction and (bad := ~np.isfinite(f) & ~np.isnan(prediction)).any():
        low, high = family.f.link
        where = f" at index {first_index(bad)}" * bool(bad.ndim)
        raise ValueError(
            f"its link needs predictions in ({low:g}, {high:g}), and f is {prediction[bad][0]:g}{where}"
        )
    return f


def cross_fit(
    loss: Loss, learn: list[str], rows: Rows, folds: Folds, in_units: bool, scored: Observed
) -> Fitted:
    """``scored`` are the outcomes to score, in the order of ``folds``."""
    family, ordered = family_of(loss), folds.rows
    if in_units and not family.predicts_y:
        f = on_link(family, rows.f)
        rows, ordered = dataclasses.replace(rows, f=f), dataclasses.replace(ordered, f=f[folds.order])
    by_row = {
        k: np.asarray(v) for k, v in loss.shape.items() if np.shape(v) == rows.y.shape and k not in learn
    }
    ordered = dataclasses.replace(
        ordered, shape={name: values[folds.order] for name, values in by_row.items()}
    )
    found, log_likelihood = _fit(loss, learn, rows, False)
    if in_units and math.prod(rows.y.shape[1:]) <= _MOST_SHIFTS and _is_off_mean(family):
        # The predictions may be of its mean or of its own centre. Only plain evidence moves them.
        shifted, higher = _fit(loss, learn, rows, True)
        if higher - log_likelihood > (shifted.parameters - found.parameters) * math.log(len(rows.y)):
            found = shifted
    log_prob = np.empty(len(rows.y))
    for test in itertools.starmap(slice, itertools.pairwise(folds.edges)):
        # Each fold starts from the shapes as given. The fit to all rows has seen its test rows.
        training, held_out = ordered.map(partial(np.delete, obj=test, axis=0)), ordered.map(itemgetter(test))
        noise, _ = _fit(loss, learn, training, found.shift is not None)
        p = unsmoothed(noise.given(held_out.f, held_out.scale_X, **held_out.shape))
        log_prob[test] = p.log_prob(scored[test]).reshape(len(held_out.f), -1).sum(axis=1)
    for bad in np.flatnonzero(~np.isfinite(log_prob))[:1]:
        raise ValueError(f"the held-out log-probability of row {folds.order[bad]} is {log_prob[bad]}")
    return found._replace(log_prob=log_prob)


def _is_off_mean(family: Family) -> bool:
    """Whether f is on a link, but not that of the mean, as under a log-normal or beside added zeros."""
    return not family.predicts_y and not family.has_logits and bool(family.combination or family.has_scale)


def _spread_by(family: Family, scale_X: Data) -> dict[str, Data]:
    if scale_X is None or (name := spread_parameter(family)) is None:
        return {}
    return {"scale_X": scale_X} if name == "scale" else {"shape_X": {name: scale_X}}


def _fit(loss: Loss, learn: list[str], rows: Rows, is_shifted: bool) -> tuple[Fitted, float]:
    """With its log-likelihood, where a shift may be weighed by it."""
    family, (y, f), blank = family_of(loss), (rows.y, rows.f), np.empty(0)
    loss = with_shape(loss, **rows.shape) if rows.shape else loss
    spread = _spread_by(family, rows.scale_X)
    if not (family.has_scale or learn or spread or is_shifted):  # nothing to fit
        return Fitted(loss, None, 0, blank), float(loss.given(f).log_prob(y, reduce="sum"))
    if family.has_covariance and family.is_quadratic and learn and not spread and len(y.shape) == 2:
        errors = ends(y)[0] - f
        if (k := errors.shape[1]) >= len(errors):
            raise ValueError(f"too few rows: {len(errors)} cannot determine the covariance of {k} outputs")
        loss = with_shape(loss, **{learn[0]: factorise(errors.T @ errors / len(errors))})
        return Fitted(loss, 1.0, k * (k + 1) // 2, blank), math.nan
    if (
        family.formulas.flat_width
        and isinstance(y, np.ndarray)
        and y[0].size > _MOST_FLAT_TOPS
        and not spread
    ):
        unit = np.abs(y - f).mean(axis=0)
        if unit.all():
            found = fit_noise(loss, ((y - f) / unit).ravel(), 0.0, learn=learn)
            return Fitted(found.loss, found.scale * unit, len(unit) + len(learn), blank), math.nan
    if is_shifted:
        found = fit(loss, np.empty((len(y), 0)), y, offset=f, learn=learn, **spread)
    else:
        found = fit_noise(loss, y, f, learn=learn, **spread)
    scale, shift = found.scale if family.has_scale else None, found.intercept if is_shifted else None
    fitted = Fitted(found.loss, scale, found.n_params, blank, shift, found if spread else None)
    return fitted, found.log_likelihood
