"""A `Call` as a node of PyTorch's graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gibbs._adapters.pytorch.call import Call

# For each derivative taken so far, the positions of the tensors that it was taken in.
Orders = tuple[tuple[int, ...], ...]


def on_host(tensors: Sequence[Tensor]) -> list[Any]:
    """Views of CPU tensors, and copies of any others."""
    return [tensor.numpy(force=True) for tensor in tensors]


def beside(array: Any, tensor: Tensor) -> Tensor:
    """The array as a tensor on another's device, without a copy if that is the CPU."""
    result = torch.from_numpy(np.asarray(array))
    return result if tensor.is_cpu else result.to(tensor.device)


def like(array: Any, tensor: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(array)).to(tensor.device, tensor.dtype)


def run(call: Call, orders: Orders, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The value or a derivative. ``tensors`` are the call's, then the upstream gradients of each order."""
    count = len(call.names)
    if len(orders) > 2:
        raise NotImplementedError("gibbs.torch gives first and second derivatives, but not a third")
    arrays = on_host(tensors)
    if not orders:
        (value,), sign = call.evaluate(arrays, ())
        return (beside(value if sign == 1 else -value, tensors[0]),)
    if len(orders) == 1:
        gradients = call.pull_back(arrays[:count], orders[0], arrays[count])
    else:
        second = [i for i in orders[1] if i < count]
        gradients = call.pull_back_twice(
            arrays[:count], orders[0], arrays[count], arrays[count + 1 :], second
        )
    # The last of a second derivative is that in the upstream gradient, which may not be wanted.
    return tuple(like(gradient, tensors[i]) for i, gradient in zip(orders[-1], gradients, strict=False))


def in_places(gradients: Sequence[Tensor], wanted: Sequence[int], count: int) -> list[Tensor | None]:
    placed: list[Tensor | None] = [None] * count
    for i, gradient in zip(wanted, gradients, strict=True):
        placed[i] = gradient
    return placed


class Derivative(torch.autograd.Function):
    """`run`, whose own derivative is the next order of it."""

    @staticmethod
    def forward(call: Any, orders: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        return run(call.value, orders.value, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.call, ctx.orders = inputs[0].value, inputs[1].value
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        wanted = tuple(i for i, is_needed in enumerate(needed) if is_needed)
        gradients = differentiate(ctx.call, (*ctx.orders, wanted), (*ctx.saved_tensors, *upstream))
        return None, None, *in_places(gradients, wanted, len(needed))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], call: Any, orders: Any, *tensors: Tensor) -> Any:
        mapped = list(zip(tensors, in_dims[2:], strict=True))
        results = [
            Derivative.apply(call, orders, *(t if dim is None else t.select(dim, i) for t, dim in mapped))
            for i in range(info.batch_size)
        ]
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), 0


class _Opaque:
    """Keeps ``torch.func`` from taking a tuple apart in search of tensors."""

    def __init__(self, value: object) -> None:
        self.value = value


def differentiate(call: Call, orders: Orders, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return Derivative.apply(_Opaque(call), _Opaque(orders), *tensors)


class Fused(torch.autograd.Function):
    """The usual training step. A reduced value comes with its gradients, from one pass over the data."""

    @staticmethod
    def forward(ctx: Any, call: Call, wanted: tuple[int, ...], *tensors: Tensor) -> Tensor:
        (value, *gradients), sign = call.evaluate(on_host(tensors), wanted if call.reduce else ())
        ctx.call, ctx.wanted, ctx.ready = call, wanted, (gradients, sign)
        ctx.save_for_backward(*tensors)
        return beside(value if sign == 1 else -value, tensors[0])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are handed over, not copied, so a second backward pass computes them again.
        (ready, sign), ctx.ready = ctx.ready, ((), 1.0)
        tensors, wanted = ctx.saved_tensors, ctx.wanted
        gradients: Sequence[Tensor]
        if torch.is_grad_enabled() or _is_transformed():
            gradients = differentiate(ctx.call, (wanted,), (*tensors, upstream))
        elif not ready:
            gradients = run(ctx.call, (wanted,), (*tensors, upstream))
        else:
            factor = sign * upstream.item()
            gradients = [_times(array, factor, tensors[i]) for i, array in zip(wanted, ready, strict=True)]
        return None, None, *in_places(gradients, wanted, len(tensors))


def _times(gradient: Any, factor: float, tensor: Tensor) -> Tensor:
    if not gradient.ndim:
        return torch.scalar_tensor(float(gradient) * factor, dtype=tensor.dtype, device=tensor.device)
    return like(gradient, tensor) if factor == 1 else like(gradient, tensor).mul_(factor)


# Without this test, torch.func raises its own error on `Fused`.
_is_transformed = getattr(torch._C, "_are_functorch_transforms_active", bool)


def apply(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    if _is_transformed():
        return differentiate(call, (), tensors)[0]
    wanted = (
        [i for i, tensor in enumerate(tensors) if tensor.requires_grad] if torch.is_grad_enabled() else []
    )
    return Fused.apply(call, tuple(wanted), *tensors)
