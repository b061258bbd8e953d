"""Sorts a caller's arguments into tensors and constants, and chooses the back end."""

from __future__ import annotations

from contextlib import suppress
from typing import TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd import forward_ad

from gibbs._adapters.pytorch import autograd, keys, operators, rendered
from gibbs._adapters.pytorch.call import HIGH, Call
from gibbs._algorithms.device.sums import NotRenderedError
from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Censored, given_ends
from gibbs._model.loss import family_of

Input: TypeAlias = "Tensor | ArrayLike"


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32."""
    return tensor.float() if tensor.dtype.itemsize < 4 and tensor.is_floating_point() else tensor


def detached(value: Input) -> ArrayLike:
    """A tensor as a NumPy array, and anything else as it is."""
    return widened(value).numpy(force=True) if isinstance(value, Tensor) else value


def check_backend(backend: str) -> None:
    if not isinstance(backend, str) or backend not in ("auto", "kernels", "torch"):
        raise ValueError(f'backend must be "auto", "kernels" or "torch"; got {backend!r}')


def evaluate(
    loss: Loss,
    key: str | None,
    arguments: dict[str, Input],
    event_ndim: int,
    reduce: str | None,
    quantity: str,
    backend: str,
) -> Tensor:
    """``arguments`` are f, which comes first, y, and any of the scale, the shapes and the weights."""
    f, y = arguments["f"], arguments["y"]
    if not isinstance(f, Tensor):
        raise TypeError(f"the predictions must be a tensor; got {type(f).__name__}")
    is_traced, is_transformed = autograd.is_traced() or f.is_meta, False
    if not is_traced:
        is_forward = forward_ad._current_level >= 0
        is_transformed = is_forward or autograd.is_transformed()
    backend = "kernels" if quantity == "energy" else backend
    renders = backend == "torch" or (backend == "auto" and not f.is_cpu)
    # PyTorch cannot transform the kernels' operator in a compiled graph.
    renders = renders or (backend == "auto" and torch.compiler.is_compiling() and autograd.is_transformed())
    if isinstance(y, Censored):
        ends = given_ends(y)
        if torch.is_grad_enabled() and any(isinstance(end, Tensor) and end.requires_grad for end in ends):
            raise ValueError("the ends of a Censored y have no gradient: detach them")
        if is_traced or is_transformed or renders:
            arguments = arguments | {"y": ends[0], HIGH: ends[1]}
    tensors, constants = _sorted(loss, arguments)
    if is_traced:
        apply = operators.apply_rendered if renders else operators.apply
        return apply(key or keys.traced_key(loss), tensors, constants, event_ndim, reduce, quantity)
    if torch.is_grad_enabled():
        # The backward pass reads them again, and PyTorch notices changes to tensors only.
        constants = {name: v.copy() if hasattr(v, "copy") else v for name, v in constants.items()}
    call, values = Call(loss, tuple(tensors), constants, event_ndim, reduce, quantity), list(tensors.values())
    if renders or (is_transformed and backend == "auto"):
        # The kernels have no forward mode, and their vmap is a loop. But their integrals have no gaps.
        with suppress(NotRenderedError):
            value, has_gaps = rendered.evaluate(call, values, rendered.MOST_TERMS * (renders or is_forward))
            is_readable = not (is_transformed or (f.is_cuda and torch.cuda.is_current_stream_capturing()))
            if not (has_gaps and is_readable and value.isnan().any()):
                return value
    return autograd.apply(call, values)


def _sorted(loss: Loss, arguments: dict[str, Input]) -> tuple[dict[str, Tensor], dict[str, ArrayLike]]:
    tensors, constants = {}, {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            if name == "cov" and family_of(loss).has_covariance and "chol" not in arguments:
                # Factorised here, so that the gradient reaches it.
                name, value = "chol", _factor(widened(value))
            tensors[name] = widened(value)
        elif isinstance(value, (list, tuple)) and any(isinstance(item, Tensor) for item in value):
            raise TypeError(f"{name} is a sequence of tensors; join them with torch.stack")
        elif (
            name != "scale" or family_of(loss).has_scale or not isinstance(value, (int, float)) or value != 1
        ):
            constants[name] = value
    return tensors, constants


def _factor(cov: Tensor) -> Tensor:
    spread = cov.diagonal(dim1=-2, dim2=-1).abs().sqrt()
    is_skewed = (cov - cov.mT).abs() > 1e-5 * spread[..., None] * spread[..., None, :]
    if cov.is_cpu and not (autograd.is_traced() or autograd.is_transformed()):
        if is_skewed.any():
            raise ValueError("cov must be symmetric")
        return torch.linalg.cholesky((cov + cov.mT) / 2)
    factor, failure = torch.linalg.cholesky_ex((cov + cov.mT) / 2)
    return factor.where(((failure == 0) & ~is_skewed.any((-2, -1)))[..., None, None], torch.nan)
