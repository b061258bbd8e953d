"""Maps between a parameter's range and the whole line, where an optimiser can move freely.

A state dict holds the unconstrained values, so these maps are part of its format.
"""

from __future__ import annotations

from math import inf, log
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gibbs._adapters.pytorch import autograd
from gibbs._adapters.pytorch.entry import widened
from gibbs._model.parameter import Parameter

# None stands for the range of a Cholesky factor.
Bounds = tuple[float, float] | Literal["ordered"] | None


def bounds_of(parameter: Parameter) -> Bounds:
    if parameter.ordered:
        return "ordered"
    return None if parameter.is_cholesky else (parameter.link.low, parameter.link.high)


def constrained(raw: Tensor, bounds: Bounds) -> Tensor:
    """Strictly inside the bounds, also where the map itself would round onto them."""
    raw = widened(raw)
    if bounds is None:
        return raw.tril(-1) + _exp(raw.diagonal(dim1=-2, dim2=-1)).diag_embed()
    if bounds == "ordered":
        # The gaps' sum must be finite too.
        return torch.cat([raw[..., :1], raw[..., 1:].clamp(max=70).exp()], -1).cumsum(-1)
    low, high = bounds
    if high == inf and low in (0, -inf):
        return raw if low else _exp(raw)
    if high == inf:
        value = low + _exp(raw)
    else:
        value = high - _exp(-raw) if low == -inf else low + (high - low) * raw.sigmoid()
    kind = torch.finfo(value.dtype)
    return value.clamp(
        None if low == -inf else low + max(abs(low) * kind.eps, kind.tiny),
        None if high == inf else high - max(abs(high) * kind.eps, kind.tiny),
    )


def _exp(raw: Tensor) -> Tensor:
    """Positive and finite."""
    # Reading one number costs far less than another node in the graph.
    is_readable = not (raw.ndim or autograd.is_traced() or autograd.is_transformed()) and raw.is_cpu
    if is_readable and -87 < raw.item() < 87:
        return raw.exp()
    kind = torch.finfo(torch.float64 if raw.dtype == torch.float64 else torch.float32)
    return raw.clamp(log(kind.tiny), log(kind.max / 1.001)).exp()


def unconstrained(name: str, value: object, bounds: Bounds) -> Tensor:
    if value is None:
        raise ValueError(f"to learn {name}, give the loss a start of the right size: Mahalanobis(np.eye(k))")
    start = torch.from_numpy(np.array(value, dtype=np.float64))
    if bounds is None:
        return start.tril(-1) + start.diagonal(dim1=-2, dim2=-1).log().diag_embed()
    if bounds == "ordered":
        if not (start.diff() > 0).all():
            raise ValueError(f"to be learned, {name} must start strictly increasing; got {value}")
        return torch.cat([start[..., :1], start.diff().log()], -1)
    low, high = bounds
    if not ((low < start) & (start < high)).all():
        raise ValueError(f"to be learned, {name} must start strictly between {low} and {high}; got {value}")
    if low == -inf:
        return start if high == inf else -(high - start).log()
    return (start - low).log() - (0 if high == inf else (high - start).log())
