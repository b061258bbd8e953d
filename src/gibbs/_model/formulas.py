"""What a family may state in closed form. The algorithms supply whatever it leaves out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from gibbs._base.arrays import Array, Values

Formula: TypeAlias = Callable[..., Values] | None


class LinearPieces(NamedTuple):
    """A piecewise linear ρ: its leftmost slope, its kinks, and the slope that each adds."""

    slope: float
    kinks: Array
    steps: Array


class Formulas(NamedTuple):
    """Each is the static method of the family's class that has its name after an underscore.

    It takes the arguments named here and then the family's parameters, as float64 arrays. A residual family
    states them for u = (y − f) / scale, so it takes its shapes alone. They hold on the family's own support.
    A NaN probability, quantile, draw, entropy, CRPS or KL asks the algorithms for that sample.
    """

    # (y): log P(Y ≤ y) and log P(Y > y). (q, upper): the least y with P(Y ≤ y) ≥ q or, if upper, with
    # P(Y > y) ≤ q; among integers, a guess that is then searched from.
    log_tails: Callable[..., tuple[Array, Array]] | None = None
    quantile: Formula = None
    # In place of the quantile of a density that is log-concave in log y or logit y: a start for Newton.
    rough_quantile: Formula = None
    # The greatest outcome, if the shapes put it below the end of the support.
    highest: Formula = None
    # In their place for a symmetric u. (size): log P(u > size) for size ≥ 0. (tail ≤ ½): its inverse.
    log_tail: Formula = None
    tail_quantile: Formula = None
    # (low, high): log P(low < Y ≤ high), if a difference of the tails will not do.
    log_mass: Formula = None
    # (y), as expressions like the energy: they fuse the derivatives of a censored y into one kernel.
    log_cdf: Formula = None
    log_sf: Formula = None
    # (generator, shape): draws, if there is a quicker way than inversion.
    sample: Formula = None
    mean: Formula = None
    var: Formula = None
    std: Formula = None
    # In place of a variance that can overflow though its root does not: a unit, and the variance in it.
    # A residual family takes the scale first.
    spread: Callable[..., tuple[Values, Values]] | None = None
    mode: Formula = None
    entropy: Formula = None
    # E[ℓ], to which log Z adds to make the entropy.
    mean_energy: Formula = None
    fisher: Formula = None
    # (y)
    crps: Formula = None
    # KL between two members, from a tuple (f, scale, *shapes) for each and nothing else.
    kl: Formula = None
    # The Cholesky factor of a normal family's covariance, from (size, scale, *shapes) and nothing else.
    normal_factor: Formula = None
    # Of classes, if they are not f / scale, from (f, scale) and nothing else.
    class_logits: Formula = None
    # For exact fits. The first gives None at shapes where ρ is not piecewise linear. The second is the w of
    # ρ = max(|u| − w, 0), and the third the distance within which a kink at 0 is rounded off.
    linear_pieces: Callable[..., LinearPieces | None] | None = None
    flat_width: Formula = None
    rounded_width: Formula = None

    @classmethod
    def stated_by(cls, owner: type) -> Formulas:
        return cls(*(getattr(owner, f"_{name}", None) for name in cls._fields))
