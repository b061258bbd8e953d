"""The cross-entropy as estimated from outcomes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gibbs._distribution.distribution import Distribution, unsmoothed
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Outcome, ends
from gibbs._stats.inputs import as_outcomes

_NATS_IN = {"nats": 1.0, "bits": math.log(2)}


class Surprise(NamedTuple):
    """The mean of −log p and its standard error, and for discrete outcomes the perplexity."""

    mean: float
    stderr: float
    perplexity: float | None


def surprise(p: Distribution, y: Outcome, *, unit: str = "nats") -> Surprise:
    """The mean of −log p(y) over the samples: a Monte Carlo estimate of the cross-entropy H(q, p).

    Parameters
    ----------
    p
        The model's distribution for each sample.
    y
        Independent outcomes from the true distribution q, which may be `Censored`. Samples labelled
        ``ignore_index`` do not count, and labels are not smoothed.
    unit
        ``"nats"`` or ``"bits"``.

    Returns
    -------
    result
        ``result.mean``, its standard error ``result.stderr``, and ``result.perplexity``, which is the
        exponential of the mean in nats, or None for a density.

    Examples
    --------
    >>> found = gibbs.surprise(gibbs.CrossEntropy().given(np.zeros((3, 8))), [0, 5, 2], unit="bits")
    >>> round(found.mean, 12), round(found.perplexity, 12)
    (3.0, 8.0)
    """
    if not isinstance(p, Distribution):
        raise TypeError(f"p must be a Distribution, as from loss.given(f); got {type(p).__name__}")
    if not isinstance(unit, str) or unit not in _NATS_IN:
        raise ValueError(f'unit must be "nats" or "bits"; got {unit!r}')
    batch, outcomes = batch_of(p), ends(as_outcomes(y))[0]
    nats = -np.asarray(unsmoothed(p).log_prob(y), dtype=np.float64)
    ignored = getattr(p.loss, "ignore_index", None)
    if ignored is not None and np.shape(outcomes) != np.shape(batch.args[0]):
        counted = np.array(outcomes, ndmin=batch.event_ndim) != ignored
        nats = nats[np.broadcast_to(counted.any(axis=tuple(range(-batch.event_ndim, 0))), nats.shape)]
    with np.errstate(all="ignore"):
        mean = float(nats.mean()) if nats.size else math.nan
        stderr = float(nats.std(ddof=1)) / math.sqrt(nats.size) if nats.size > 1 else math.nan
        perplexity = float(np.exp(mean)) if batch.family.support.is_discrete else None
    return Surprise(mean / _NATS_IN[unit], stderr / _NATS_IN[unit], perplexity)
