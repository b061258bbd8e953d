"""A `Call` as a node of PyTorch's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gibbs._adapters.pytorch import rendered
from gibbs._adapters.pytorch.call import Call
from gibbs._algorithms.device.sums import NotRenderedError
from gibbs._base.arrays import Array, Values
from gibbs._model.loss import family_of

# For each derivative taken so far, the positions of the tensors that it was taken in.
Orders = tuple[tuple[int, ...], ...]
# On fewer elements than this, PyTorch's dispatch costs more than its threads save.
_SMALL = 1 << 15


def on_host(tensors: Sequence[Tensor]) -> list[Array]:
    """Views of CPU tensors, and copies of any others."""
    return [tensor.numpy(force=True) for tensor in tensors]


def like(array: Values, tensor: Tensor) -> Tensor:
    result = torch.from_numpy(np.asarray(array))
    return (
        result if tensor.is_cpu and result.dtype == tensor.dtype else result.to(tensor.device, tensor.dtype)
    )


def as_value(value: Values, sign: float, f: Tensor) -> Tensor:
    """The signed value on f's device."""
    result = torch.from_numpy(np.asarray(value if sign == 1 else -value))
    return result if f.is_cpu else result.to(f.device)


def run(call: Call, orders: Orders, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The value or a derivative. ``tensors`` are the call's, then the upstream gradients of each order."""
    count = len(call.names)
    arrays = on_host(tensors)
    if not orders:
        (value,), sign = call.evaluate(arrays, ())
        return (as_value(value, sign, tensors[0]),)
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
    placed = dict(zip(wanted, gradients, strict=True))
    return [placed.get(i) for i in range(count)]


@dataclass
class Derivative:
    """One order of `run`. It is no tuple, which ``torch.func`` would take apart in search of tensors."""

    run: Callable[[Orders, Sequence[Tensor]], Sequence[Tensor]]
    orders: Orders = ()

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        if len(self.orders) > 2:
            raise NotImplementedError("gibbs.torch gives first and second derivatives, but not a third")
        return _Node.apply(self, *tensors)


class _Mapping(Protocol):
    batch_size: int


class _Node(torch.autograd.Function):
    """A `Derivative`, whose own derivative is the next order."""

    @staticmethod
    def forward(derivative: Derivative, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(derivative.run(derivative.orders, tensors))

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[Derivative | Tensor, ...], output: object) -> None:
        ctx.derivative = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: FunctionCtx, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        wanted = tuple(i for i, is_needed in enumerate(needed) if is_needed)
        following = Derivative(ctx.derivative.run, (*ctx.derivative.orders, wanted))
        return None, *in_places(following(*ctx.saved_tensors, *upstream), wanted, len(needed))

    @staticmethod
    def vmap(
        info: _Mapping, in_dims: tuple[int | None, ...], derivative: Derivative, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        mapped = list(zip(tensors, in_dims[1:], strict=True))
        results = [
            derivative(*(t if dim is None else t.select(dim, i) for t, dim in mapped))
            for i in range(info.batch_size)
        ]
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), 0


class Fused(torch.autograd.Function):
    """The usual training step. A reduced value comes with its gradients, from one pass over the data."""

    @staticmethod
    def forward(ctx: FunctionCtx, call: Call, wanted: tuple[int, ...], *tensors: Tensor) -> Tensor:
        (value, *gradients), sign = call.evaluate(on_host(tensors), wanted if call.reduce else ())
        ctx.call, ctx.wanted = call, wanted
        ctx.ready = [None if g.ndim else float(g) for g in gradients], sign
        # Activation checkpointing and offloading reach only what is saved in this way.
        ctx.save_for_backward(*tensors, *[torch.from_numpy(g) for g in gradients if g.ndim])
        return as_value(value, sign, tensors[0])

    @staticmethod
    def backward(ctx: FunctionCtx, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are handed over, not copied, so a second backward pass computes them again.
        (ready, sign), ctx.ready = ctx.ready, ((), 1.0)
        saved, wanted, count = ctx.saved_tensors, ctx.wanted, len(ctx.call.names)
        tensors, arrays = saved[:count], iter(saved[count:])
        gradients: Sequence[Tensor]
        if torch.is_grad_enabled() or is_transformed():
            gradients = _differentiable(ctx.call, wanted, tensors, upstream)
        elif not ready:
            gradients = run(ctx.call, (wanted,), (*tensors, upstream))
        else:
            factor = sign * upstream.item()
            gradients = [
                _times(next(arrays) if g is None else g, factor, tensors[i])
                for i, g in zip(wanted, ready, strict=True)
            ]
        return None, None, *in_places(gradients, wanted, count)


def _differentiable(
    call: Call, wanted: tuple[int, ...], tensors: Sequence[Tensor], upstream: Tensor
) -> Sequence[Tensor]:
    """The gradients. For a row of predictions, only PyTorch's operations can be differentiated again."""
    if not (family_of(call.loss).is_scalar or is_transformed() or call.quantity == "energy"):
        with suppress(NotRenderedError):
            # Views, since one tensor may be made of another.
            own = [tensor.view_as(tensor) for tensor in tensors]
            value, has_gaps = rendered.evaluate(call, own)
            if not (has_gaps and value.isnan().any()):
                return torch.autograd.grad(value, [own[i] for i in wanted], upstream, create_graph=True)
    return Derivative(partial(run, call), (wanted,))(*tensors, upstream)


def _times(gradient: Tensor | float, factor: float, tensor: Tensor) -> Tensor:
    if isinstance(gradient, float):
        return torch.scalar_tensor(gradient * factor, dtype=tensor.dtype, device=tensor.device)
    # Through NumPy, autograd does not take the product for a change to what was saved.
    array = gradient.numpy()
    if factor == -1 and array.size < _SMALL:
        array, factor = np.negative(array, out=array), 1
    return like(array, tensor) if factor == 1 else like(array, tensor).mul_(factor)


class _WithoutDerivative(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(what: str, value: Tensor, *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[str | Tensor, ...], output: Tensor) -> None:
        ctx.what = inputs[0]

    @staticmethod
    def backward(ctx: FunctionCtx, upstream: Tensor) -> NoReturn:
        raise NotImplementedError(f"gibbs.torch cannot give this derivative of {ctx.what}")


# (what it is, the value, the tensors that it depends on): the value, whose derivative raises and is not 0.
without_derivative = _WithoutDerivative.apply
# Without this test, torch.func raises its own error on `Fused`.
is_transformed = getattr(torch._C, "_are_functorch_transforms_active", bool)


def is_traced() -> bool:
    """Whether operations are being recorded, by a compiler, ``torch.export`` or ``make_fx``."""
    return torch.compiler.is_compiling() or is_in_torch_dispatch_mode()


def apply(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    if is_transformed():
        return Derivative(partial(run, call))(*tensors)[0]
    wanted = [i for i, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    return Fused.apply(call, tuple(wanted), *tensors)
