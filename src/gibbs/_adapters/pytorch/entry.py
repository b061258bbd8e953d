"""Sorts a caller's arguments into tensors and constants, and chooses between eager and traced code."""

from __future__ import annotations

from typing import TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gibbs._adapters.pytorch import autograd, keys, operators
from gibbs._adapters.pytorch.call import Call
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of

Input: TypeAlias = "Tensor | ArrayLike"


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32."""
    return tensor.float() if tensor.dtype.itemsize < 4 and tensor.is_floating_point() else tensor


def detached(value: Input) -> ArrayLike:
    """A tensor as a NumPy array, and anything else as it is."""
    return widened(value).numpy(force=True) if isinstance(value, Tensor) else value


def evaluate(
    loss: Loss,
    key: str | None,
    arguments: dict[str, Input],
    event_ndim: int,
    reduce: str | None,
    quantity: str,
) -> Tensor:
    """``arguments`` are f, which comes first, y, and any of the scale, the shapes and the weights."""
    tensors, constants = {}, {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            if name == "cov" and family_of(loss).has_covariance and "chol" not in arguments:
                # Factorised here, so that the gradient reaches it.
                name, value = "chol", _factor(widened(value))
            tensors[name] = widened(value)
        elif name == "f":
            raise TypeError(f"the predictions must be a tensor; got {type(value).__name__}")
        elif isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
            raise TypeError(f"{name} is a sequence of tensors; join them with torch.stack")
        elif name != "scale" or family_of(loss).has_scale or not isinstance(value, int | float) or value != 1:
            constants[name] = value
    if autograd.is_traced() or tensors["f"].is_meta:
        return operators.apply(key or keys.traced_key(loss), tensors, constants, event_ndim, reduce, quantity)
    if torch.is_grad_enabled():
        # The backward pass reads them again, and PyTorch notices changes to tensors only.
        constants = {name: v.copy() if hasattr(v, "copy") else v for name, v in constants.items()}
    return autograd.apply(
        Call(loss, tuple(tensors), constants, event_ndim, reduce, quantity), list(tensors.values())
    )


def _factor(cov: Tensor) -> Tensor:
    if not (autograd.is_traced() or cov.is_meta):
        spread = cov.diagonal(dim1=-2, dim2=-1).abs().sqrt()
        if ((cov - cov.mT).abs() > 1e-5 * spread[..., None] * spread[..., None, :]).any():
            raise ValueError("cov must be symmetric")
    return torch.linalg.cholesky((cov + cov.mT) / 2)
