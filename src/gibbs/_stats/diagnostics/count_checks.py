"""Observed against expected frequencies: of zeros, and of each count."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from gibbs._distribution.distribution import Distribution
from gibbs._stats.inputs import Floats

from .class_checks import count_deviances
from .evidence import Bin, Check
from .peers import Peer

_MOST_BARS, _MOST_ROWS = 30, 10_000


def zeros(log_chance: Floats, y: Floats) -> Check:
    """Test that as many outcomes are 0 as the model expects."""
    log_chance, is_zero = np.broadcast_to(log_chance, y.shape).ravel(), y.ravel() == 0
    deviance = count_deviances(log_chance, is_zero, np.zeros(y.size, np.intp))[0]
    expected = float(np.exp(log_chance).mean())
    return Check(
        "zeros", "share of zeros", float(is_zero.mean()), expected, float(special.chdtrc(1, deviance))
    )


def rootogram(p: Distribution | Peer, y: Floats) -> list[Bin]:
    """Runs of counts of one length, and then all beyond them. Of many rows, an even sample is taken."""
    if isinstance(p, Distribution) and y.size > _MOST_ROWS and p.batch_shape == y.shape:
        rows = np.unravel_index(np.linspace(0, y.size - 1, _MOST_ROWS).astype(np.intp), y.shape)
        p, y = p[rows], y[rows]
    first, last = float(y.min()), float(np.quantile(y, 0.995, method="higher"))
    first = 0.0 if 0 < first <= last - first else first
    width = math.ceil((last - first + 1) / _MOST_BARS)
    edges = first - 1 + width * np.arange(math.ceil((last - first + 1) / width) + 1.0)
    # A grid lets the edges share each row's sums, and pieces of it bound the memory.
    pieces = np.array_split(edges, min(len(edges), math.ceil(len(edges) * math.prod(p.batch_shape) / 2**20)))
    cdf = (p[None] if isinstance(p, Distribution) else p).cdf
    grids = (cdf(piece.reshape(-1, *[1] * len(p.batch_shape))) for piece in pieces)
    below = np.concatenate([grid.reshape(len(grid), -1).mean(axis=1) for grid in grids])
    expected = y.size * np.maximum(np.diff(below, append=1), 0)
    observed = np.bincount(np.searchsorted(edges, y.ravel()) - 1, minlength=len(edges))
    columns = (edges + 1).tolist(), [*edges[1:].tolist(), math.inf], observed.tolist(), expected.tolist()
    bars = [
        dict(zip(("low", "high", "observed", "expected"), row, strict=True))
        for row in zip(*columns, strict=True)
    ]
    return bars if observed[-1] or expected[-1] > 1e-6 else bars[:-1]
