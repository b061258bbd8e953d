"""The public divergences: they check the pair, and choose how to compute."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gibbs._algorithms import divergence
from gibbs._algorithms.laws import law_of
from gibbs._algorithms.laws.classes import with_own_logits
from gibbs._algorithms.laws.law import finish
from gibbs._algorithms.laws.mixture import MixtureLaw
from gibbs._algorithms.laws.parts import PartsLaw
from gibbs._algorithms.laws.scalar import ScalarLaw
from gibbs._algorithms.logits import logit_divergence
from gibbs._algorithms.moments.mixtures import Mixtures
from gibbs._algorithms.special import exp_remainder, weighted
from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._core import Argument
from gibbs._distribution.distribution import Distribution
from gibbs._distribution.likelihood import batch_of, labels_of
from gibbs._families.combinators.zeros import without_zero
from gibbs._families.relations import foreign, vectors
from gibbs._model.family import Batch
from gibbs._native.divergence import CROSS_ENTROPY, KL
from gibbs._native.table import LOG_MASS

_BATCHES = (Argument("q's batch"), Argument("p's batch"))


def kl_divergence(q: object, p: Distribution) -> Array:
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


def cross_entropy(q: object, p: Distribution) -> Array:
    """H(q, p) = −E_q[log p] = H(q) + KL(q ‖ p) for each sample, in nats.

    The arguments are those of `kl_divergence`.

    Examples
    --------
    >>> q, p = gibbs.AbsoluteError().given(0.0), gibbs.AbsoluteError().given(0.0, scale=0.5)
    >>> round(float(gibbs.cross_entropy(q, p)), 12)
    2.0
    """
    return _divergence(CROSS_ENTROPY, q, p)


def _kind(batch: Batch) -> str:
    if batch.family.has_classes:
        return f"one of {np.shape(np.atleast_1d(batch.args[0]))[-1]} classes"
    return "a discrete number" if batch.family.support.is_discrete else "continuous"


def _divergence(quantity: int, q: object, p: Distribution) -> Array:
    if not isinstance(p, Distribution):
        raise TypeError(f"p must be a Distribution, as from loss.given(f); got {type(p).__name__}")
    other = q if isinstance(q, Distribution) else foreign.from_scipy(q, batch_of(p))
    if labels := labels_of(p):
        # A vector's axis is at place 0, where the last of a scalar family's event axes is at -1.
        own = labels_of(other).shifted(-batch_of(other).family.has_vectors, "q's ")
        for values in (*getattr(q, "args", ()), *getattr(q, "kwds", {}).values()):  # of scipy.stats
            own = own.meet("q", values, stop=0)
        own.joined(labels.shifted(-batch_of(p).family.has_vectors, "p's "))
    return _between(quantity, batch_of(other), batch_of(p))


def _between(quantity: int, q: Batch, p: Batch) -> Array:
    of_q, of_p = q.family.combination, p.family.combination
    if of_q and of_p and of_q.transform and of_q.transform == of_p.transform:
        # KL is the same on any scale of y, and on the inner one no tail overflows.
        kl = _between(KL, q._replace(family=of_q.inner), p._replace(family=of_p.inner))
        with np.errstate(all="ignore"):
            return kl if quantity == KL else kl + law_of(q).summary("entropy")
    q, p = with_own_logits(q), with_own_logits(p)
    by_logits = q.family.has_logits and p.family.has_logits and q.family.is_scalar == p.family.is_scalar
    if by_logits and q.event_ndim == p.event_ndim and np.shape(q.args[0]) == np.shape(p.args[0]):
        # The usual case, which needs none of the checks below.
        return logit_divergence(quantity, q.args, p.args, q.family.is_scalar, q.event_ndim)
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
        return logit_divergence(quantity, q.args, p.args, q.family.is_scalar, q.event_ndim)

    has_vectors = q.family.has_vectors or p.family.has_vectors
    if has_vectors and any(x.family.regular or x.family.components for x in (q, p)):
        raise TypeError(
            f"q and p must both be over vectors, or neither; got {q.family.name} and {p.family.name}"
        )
    shape += p.event_shape[:-1] if has_vectors else p.event_shape
    np.empty(shape)  # a grid too large for memory fails now, not after its integrals
    with np.errstate(all="ignore"):
        first, second = law_of(q), law_of(p)
        if q.family.bins or p.family.bins:
            values = _over_bins(quantity, q, p)
        elif q.family.components or p.family.components:
            values = _of_mixtures(quantity, MixtureLaw(q, law_of), MixtureLaw(p, law_of), shape)
        elif q.family.regular or p.family.regular:
            values = _by_parts(quantity, *(PartsLaw(x, without_zero(x.family), law_of) for x in (q, p)))
        elif isinstance(first, ScalarLaw) and isinstance(second, ScalarLaw):
            values = divergence.divergence(quantity, first, second)
        else:
            values = vectors.divergence(quantity, first, second)
        return finish(values, shape, len(p.event_shape) - has_vectors, q.is_float32 and p.is_float32)


def _by_parts(quantity: int, q: PartsLaw, p: PartsLaw) -> Array:
    """Whether the outcome is 0, and then what it is if not."""
    values = weighted(q.chances[1], divergence.divergence(quantity, q.rest, p.rest))
    for log_q, log_p in zip(q.log_chances, p.log_chances, strict=True):
        values = values + _share(quantity, log_q, log_p)
    return np.where(q.undefined() | p.undefined(), np.nan, values)


def _share(quantity: int, log_q: Values, log_p: Values) -> Array:
    """That of one event. For KL it is never negative, since p's chance less q's is added to it."""
    gap, chance = np.asarray(log_p - log_q), np.exp(log_q)
    if quantity == KL:
        share = np.where(gap < 2, chance * exp_remainder(gap), np.exp(log_p) - weighted(chance, 1 + gap))
    else:
        share = -weighted(chance, log_p)
    return np.where(gap == -np.inf, np.inf, share)


def _over_bins(quantity: int, q: Batch, p: Batch) -> Array:
    """Each outcome of the one that has cuts, and each stretch between them where the other may have some."""
    last = min(x.family.support.limits[1] for x in (q, p) if x.family.bins)
    outcomes = np.arange(last + 1)
    edges = [-np.inf, *np.sort([*outcomes, *np.nextafter(outcomes, -np.inf)]).tolist(), np.inf]
    laws = [law_of(Batch(x.family, tuple(np.asarray(a, float) for a in x.aligned()))) for x in (q, p)]
    total = np.zeros(())
    for ends in pairwise(edges):
        total = total + _share(quantity, *(law.cumulative("log_mass", LOG_MASS, *ends) for law in laws))
    return np.where(laws[0].undefined() | laws[1].undefined(), np.nan, total)


def _of_mixtures(quantity: int, q: MixtureLaw, p: MixtureLaw, shape: tuple[int, ...]) -> Array:
    other, support = p.rows(shape), p.family.support

    def mean(own: Mixtures, index: Array) -> Array:
        def gap(y: Array, index: Array, log_q: Array) -> Array:
            return (log_q if quantity == KL else 0) - other.log_prob(y, index)

        # A sum stops where q is negligible and an integral passes over infinities, so p's ends are asked for.
        ends = [other.quantile(np.zeros(len(index)), index, upper) for upper in (False, True)]
        escapes = np.maximum(
            own.log_tail(np.nextafter(ends[0], -np.inf), index, False), own.log_tail(ends[1], index, True)
        )
        if own.family.has_atom and not other.family.has_atom:
            escapes = np.maximum(escapes, own.log_prob(np.zeros(len(index)), index))
        values, kept = np.full(len(index), np.inf), index[~(escapes > -np.inf)]
        if len(kept):
            cuts = () if support.is_discrete else (other.landmarks(kept),)
            values[~(escapes > -np.inf)] = own.mean_of(gap, kept, *cuts)
        return values

    values = np.where(p.undefined(), np.nan, q.by_rows(shape, mean))
    return np.maximum(values, 0) if quantity == KL else values
