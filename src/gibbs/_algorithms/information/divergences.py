"""The public divergences: they check the pair, and choose how to compute."""

from __future__ import annotations

from typing import Any

import numpy as np

from gibbs._algorithms.information import foreign, scalars, vectors
from gibbs._algorithms.moments.discrete import from_logits
from gibbs._algorithms.moments.law import finish
from gibbs._algorithms.moments.laws import law_of
from gibbs._base.arrays import broadcast_shape
from gibbs._core import Argument
from gibbs._distribution.distribution import Distribution
from gibbs._model.support import is_discrete
from gibbs._native.divergence import CROSS_ENTROPY, KL

_BATCHES = (Argument("q's batch"), Argument("p's batch"))


def kl_divergence(q: Any, p: Distribution) -> Any:
    """KL(q ‖ p) = E_q[log q − log p] for each sample, in nats.

    It is never negative, keeps its relative accuracy when q is nearly p, and is infinite where q has mass
    outside p's support or tails too heavy for p's.

    Parameters
    ----------
    q
        The distribution that the outcomes follow: a Distribution, or one from ``scipy.stats``.
    p
        The model: a Distribution over the same kind of outcome. The two batches broadcast.

    Examples
    --------
    >>> teacher = gibbs.CrossEntropy().given([[0.0, 0.0, -np.inf]])
    >>> student = gibbs.CrossEntropy().given([[0.0, 0.0, np.log(2)]])
    >>> gibbs.kl_divergence(teacher, student).round(6)
    array([0.693147])
    """
    return _divergence(KL, q, p)


def cross_entropy(q: Any, p: Distribution) -> Any:
    """H(q, p) = −E_q[log p] = H(q) + KL(q ‖ p) for each sample, in nats.

    The arguments are those of `kl_divergence`.

    Examples
    --------
    >>> q, p = gibbs.AbsoluteError().given(0.0), gibbs.AbsoluteError().given(0.0, scale=0.5)
    >>> round(float(gibbs.cross_entropy(q, p)), 12)
    2.0
    """
    return _divergence(CROSS_ENTROPY, q, p)


def _kind(distribution: Distribution) -> str:
    loss = distribution.loss
    if loss._outcome == "class":
        return f"one of {np.shape(np.atleast_1d(distribution._args[0]))[-1]} classes"
    return "a discrete number" if is_discrete(getattr(loss, "support", None)) else "continuous"


def _divergence(quantity: int, q: Any, p: Distribution) -> Any:
    if not isinstance(p, Distribution):
        raise TypeError(f"p must be a Distribution, as from loss.given(f); got {type(p).__name__}")
    if not isinstance(q, Distribution):
        q = foreign.from_scipy(q, p)
    outcomes = {q.loss._outcome, p.loss._outcome}
    by_logits = outcomes in ({"class"}, {"binary"})
    if by_logits and q._event_ndim == p._event_ndim and np.shape(q._args[0]) == np.shape(p._args[0]):
        return from_logits(quantity, q, p)  # the usual case, which needs none of the checks below
    if _kind(q) != _kind(p):
        raise TypeError(
            f"q and p must be over the same kind of outcome; q's is {_kind(q)} and p's is {_kind(p)}"
        )
    if q.event_shape != p.event_shape:
        raise ValueError(f"q and p must have one event_shape; got {q.event_shape} and {p.event_shape}")
    shape = q.batch_shape
    if shape != p.batch_shape:
        shape = broadcast_shape(_BATCHES, [np.broadcast_to(0.0, d.batch_shape) for d in (q, p)])
    if by_logits:
        return from_logits(quantity, q, p)

    with np.errstate(all="ignore"):
        laws = law_of(q), law_of(p)
        single = laws[0].single and laws[1].single
        shape += p.event_shape[:-1] if "vector" in outcomes else p.event_shape
        np.empty(shape)  # a grid too large for memory fails now, not after its integrals
        compute = vectors.divergence if "vector" in outcomes else scalars.divergence
        values = compute(quantity, *laws)
        return finish(values, shape, len(p.event_shape) - ("vector" in outcomes), single)
