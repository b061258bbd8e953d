"""Maps between a parameter's range and the whole line, where an optimiser can move freely.

A state dict holds the unconstrained values, so these maps are part of its format.
"""

from __future__ import annotations

from math import inf

import numpy as np
import torch
from torch import Tensor

from gibbs._adapters.pytorch.entry import widened

# None stands for the range of a Cholesky factor.
Bounds = tuple[float, float] | None


def constrained(raw: Tensor, bounds: Bounds) -> Tensor:
    raw = widened(raw)
    if bounds is None:
        return raw.tril(-1) + raw.diagonal(dim1=-2, dim2=-1).exp().diag_embed()
    low, high = bounds
    if high == inf:
        return raw if low == -inf else raw.exp() + low if low else raw.exp()
    return high - (-raw).exp() if low == -inf else low + (high - low) * raw.sigmoid()


def unconstrained(name: str, value: object, bounds: Bounds) -> Tensor:
    if value is None:
        raise ValueError(f"to learn {name}, give the loss a start of the right size: Mahalanobis(np.eye(k))")
    start = torch.from_numpy(np.array(value, dtype=np.float64))
    if bounds is None:
        return start.tril(-1) + start.diagonal(dim1=-2, dim2=-1).log().diag_embed()
    low, high = bounds
    if not ((low < start) & (start < high)).all():
        raise ValueError(f"to be learned, {name} must start strictly between {low} and {high}; got {value}")
    if low == -inf:
        return start if high == inf else -(high - start).log()
    return (start - low).log() - (0 if high == inf else (high - start).log())
