"""The proof that log Z has no narrow feature between the nodes of a series."""

from collections.abc import Sequence

import numpy as np

from gibbs._algorithms.integration.problem import bounds_of
from gibbs._base.arrays import Array
from gibbs._model.family import Family

# The first pieces of y or u, on each side of 0.
_EDGES = 2.0 ** np.array([-1000, -240, -60, -30, -20, *range(-10, 11), 20, 30, 60, 240, 1020])
_SIZES = np.array([_EDGES[:-1], _EDGES[1:]])
_PARTS = np.linspace(0, 1, 9)
# So far out there is seldom mass, and to show that, the argument need not be cut.
FAR = 2.0**60
MOST_PIECES = 20_000
LOG_NEGLIGIBLE = np.log(1e-14)


@np.errstate(all="ignore")
def is_analytic(
    family: Family, ranges: Sequence[Sequence[float]], which: int, cuts: Array, log_z: Array
) -> bool:
    """Whether, wherever y has mass, the energy is analytic in one argument between each two ``cuts``.

    ``ranges`` has the two ends of each argument, and ``log_z`` is the least between each two cuts.
    """
    if (bounds := bounds_of(family)) is None:
        return True
    support, pieces = family.support, np.arange(len(cuts) - 1)
    spans = np.array([[*cuts[:-1], cuts[0]], [*cuts[1:], cuts[-1]]])
    log_z = np.append(log_z, log_z.min())

    def boxes(low: Array, high: Array, piece: Array) -> tuple[Array, Array]:
        ends = np.repeat(np.transpose(ranges)[..., None], len(piece), axis=-1)
        ends[:, 0], ends[:, which] = (low, high), spans[:, piece]
        return ends[0], ends[1]

    if family.energy.switches and not support.is_discrete:
        # The integral smooths a kink that moves, but not as it leaves the support.
        for end in filter(np.isfinite, support.limits):
            at_end = np.full(len(pieces), end)
            if np.any(bounds.enclose(*boxes(at_end, at_end, pieces), 0)[-1] != 0):
                return False
    starts = np.broadcast_arrays(*_SIZES[:, :, None, None], [[-1], [1]], np.arange(len(cuts)))
    is_used = (starts[0] >= FAR) == (starts[3] == len(pieces))
    near, far, side, piece = (x[is_used] for x in starts)
    n_pieces = 0
    while len(near):
        if (n_pieces := n_pieces + len(near)) > MOST_PIECES:
            return False
        low, high = np.sort([side * near, side * far], axis=0)
        if support.is_discrete:
            low, high = (
                np.ceil(np.where(abs(low) < 1e-300, 0, low)),
                np.floor(np.where(abs(high) < 1e-300, 0, high)),
            )
        low, high = np.maximum(low, support.limits[0]), np.minimum(high, support.limits[1])
        inside = low <= high
        near, far, side, piece, low, high = (x[inside] for x in (near, far, side, piece, low, high))
        ends = boxes(low, high, piece)
        least, _, start, end, bend, _, rough = bounds.enclose(*ends, which)
        least = np.fmax(least, bounds.enclose(*ends, 0)[0])  # tighter where terms in y cancel
        log_share = np.log(high - low + support.is_discrete) - least - log_z[piece]
        is_tame = (rough < 1) & (2 * bend < 16 - np.minimum(log_share, 0))
        unseen = np.where(is_tame, np.where(rough > 0, log_share + np.log(rough), -np.inf), log_share)
        is_out_of_range = ~np.isfinite(start) & ~np.isfinite(end) & ((far < 1e-30) | (near > 1e30))
        fails = ~(unseen < LOG_NEGLIGIBLE) & ~is_out_of_range
        if np.any(fails & (low == high)):
            return False
        # Where a narrow range of y still fails over the argument's whole range, the latter is to blame.
        is_cut = fails & (piece == len(pieces)) & (far < 2 * near)
        is_split = fails & ~is_cut
        edges = np.exp(np.log(near[is_split, None]) * (1 - _PARTS) + np.log(far[is_split, None]) * _PARTS)
        parts = edges[:, :-1], edges[:, 1:], side[is_split, None], piece[is_split, None]
        cut = near[is_cut, None], far[is_cut, None], side[is_cut, None], pieces
        near, far, side, piece = map(np.append, np.broadcast_arrays(*parts), np.broadcast_arrays(*cut))
    return True
