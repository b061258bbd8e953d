"""Brings logits and their targets to the kernels' layout, which has the classes last."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gibbs._adapters.pytorch.entry import Input
from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Censored
from gibbs._model.loss import family_of


def check_axis(loss: Loss, class_axis: int | None) -> None:
    if class_axis is not None and not family_of(loss).has_classes:
        raise TypeError(f"class_axis is for a loss on classes; got {loss!r}")
    if class_axis is not None and type(class_axis) is not int:
        raise TypeError(f"class_axis must be an int or None; got {class_axis!r}")


def moved(f: Input, class_axis: int | None) -> Input:
    if class_axis is None:
        return f
    f = torch.as_tensor(f)
    if not -f.ndim <= class_axis < f.ndim:
        raise ValueError(f"class_axis={class_axis} is not an axis of logits of shape {tuple(f.shape)}")
    return f.movedim(class_axis, -1)


def arranged(f: Tensor, y: Input, class_axis: int | None, is_settled: bool) -> tuple[Tensor, Input, bool]:
    """f and y with the classes last, and whether their shapes or earlier ones show that they came so."""
    if isinstance(y, Censored):
        return f, y, is_settled  # it is refused later
    shape, target = tuple(f.shape), tuple(y.shape if hasattr(y, "shape") else np.shape(y))
    is_soft = target == shape
    if class_axis is None and f.ndim > 2:
        fits_last = is_soft or target == shape[:-1]
        fits_second = shape[1] == shape[-1] if is_soft else target == shape[:1] + shape[2:]
        if fits_second and not (is_settled and fits_last):
            raise ValueError(
                f"logits of shape {shape} and a target of shape {target} fit PyTorch's (N, C, …): pass "
                "class_axis=1 if that is their layout, or class_axis=-1 if the classes are last"
            )
        # Under torch.compile this may be symbolic, and only a branch makes it a plain bool.
        if fits_last:
            is_settled = True
    if is_soft:
        y = moved(y, class_axis)
    f = moved(f, class_axis)
    if is_soft and isinstance(y, Tensor) and y.is_floating_point():
        y = _without_rounding(y, f)
    return f, y, is_settled


def _without_rounding(y: Tensor, f: Tensor) -> Tensor:
    """Probabilities that sum to 1 as nearly as a half type allows, rescaled to do so in float32."""
    halves = [t.dtype for t in (y, f) if t.is_floating_point() and t.dtype.itemsize < 4]
    if not halves:
        return y
    total = y.detach().sum(-1, keepdim=True, dtype=torch.float32)
    return y / total.where((total - 1).abs() < max([torch.finfo(half).eps for half in halves]) ** 0.5, 1.0)
