"""A `Call` for a compiler or a tracer: one operator that runs the kernels, or operations that it can fuse."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionCtx

from gibbs._adapters.pytorch import autograd, keys, rendered
from gibbs._adapters.pytorch.call import HIGH, Call
from gibbs._algorithms.device.sums import NotRenderedError
from gibbs._model.loss import family_of

# The loss's key, the tensors' names, and the rest of a `Call`.
_Options = tuple[str, str, int, str, str]
_OPTIONS = "str key, str names, int event_ndim, str reduce, str quantity"


def _call(key: str, names: str, event_ndim: int, reduce: str, quantity: str) -> Call:
    return Call(keys.loss_of(key), tuple(names.split()), {}, event_ndim, reduce or None, quantity)


@torch.library.custom_op(
    "gibbs::log_prob", mutates_args=(), schema=f"(Tensor[] tensors, int[] wanted, {_OPTIONS}) -> Tensor[]"
)
def _log_prob(tensors: list[Tensor], wanted: list[int], *options: *_Options) -> list[Tensor]:
    """The value, and the ``wanted`` gradients up to the sign that comes last."""
    (value, *gradients), sign = _call(*options).evaluate(autograd.on_host(tensors), wanted)
    result = autograd.as_value(value, sign, tensors[0])
    placed = [autograd.like(gradient, tensors[i]) for i, gradient in zip(wanted, gradients, strict=True)]
    return [tensor.contiguous() for tensor in (result, *placed, result.new_full((), sign))]


@torch.library.custom_op(
    "gibbs::log_prob_backward",
    mutates_args=(),
    schema=f"(Tensor[] tensors, int[] first, int[] second, {_OPTIONS}) -> Tensor[]",
)
def _log_prob_backward(
    tensors: list[Tensor], first: list[int], second: list[int], *options: *_Options
) -> list[Tensor]:
    """The gradients in the ``first`` tensors, or theirs in the ``second``; see `autograd.run`."""
    orders = tuple(tuple(order) for order in (first, second) if order)
    return [gradient.contiguous() for gradient in autograd.run(_call(*options), orders, tensors)]


def _run(options: _Options, orders: autograd.Orders, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`autograd.run` through the operators."""
    if not orders:
        return _log_prob(list(tensors), [], *options)[:1]
    first, second, *_ = *orders, ()
    return _log_prob_backward(list(tensors), list(first), list(second), *options)


def _gradients_like(
    tensors: list[Tensor], first: list[int], second: list[int], *options: object
) -> list[Tensor]:
    return [tensors[i].new_empty(tensors[i].shape) for i in second or first]


def _results_like(tensors: list[Tensor], wanted: list[int], *options: *_Options) -> list[Tensor]:
    call, f = _call(*options), tensors[0]
    dtype = torch.float32 if f.dtype == torch.float32 else torch.float64
    value = f.new_empty(() if call.reduce else batch_shape(call, tensors), dtype=dtype)
    return [value, *_gradients_like(tensors, wanted, []), value.new_empty(())]


def batch_shape(call: Call, tensors: Sequence[Tensor]) -> torch.Size:
    shapes = {name: np.shape(value) for name, value in call.loss.shape.items()}
    shapes |= {name: tuple(tensor.shape) for name, tensor in zip(call.names, tensors, strict=True)}
    if family_of(call.loss).has_classes and shapes.get("y") == shapes["f"]:
        shapes["y"] = shapes["y"][:-1]
    if "cov" in shapes and "chol" in shapes:
        shapes["chol"] = shapes["cov"]
    if HIGH in shapes:
        shapes["y"] = torch.broadcast_shapes(shapes["y"], shapes[HIGH])
    batches = [shapes.get("weights", ())]
    for argument in family_of(call.loss).signature.arguments:
        shape = shapes.get(argument.name, ())
        own_axes = argument.row_axes + (0 if argument.per_sample else call.event_ndim)
        batches.append(shape[: max(len(shape) - own_axes, 0)])
    return torch.broadcast_shapes(*batches)


def _set_up(
    ctx: FunctionCtx, inputs: tuple[list[Tensor], list[int], *_Options], output: list[Tensor]
) -> None:
    tensors, ctx.ready, *ctx.options = inputs
    ctx.count = len(tensors)
    ctx.wanted = [i for i, tensor in enumerate(tensors) if tensor.requires_grad]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *output[1:])


def _backward(ctx: FunctionCtx, upstreams: list[Tensor]) -> tuple[object, ...]:
    saved, upstream, wanted = ctx.saved_tensors, upstreams[0], ctx.wanted
    tensors = [*saved[: ctx.count], upstream]
    gradients: Sequence[Tensor]
    if torch.is_grad_enabled():
        gradients = autograd.Derivative(partial(_run, ctx.options), (tuple(wanted),))(*tensors)
    elif ctx.ready == wanted:
        factor = upstream * saved[-1]
        gradients = [gradient * factor.to(gradient.device) for gradient in saved[ctx.count : -1]]
    else:
        gradients = _log_prob_backward(tensors, wanted, [], *ctx.options)
    # PyTorch takes an empty list for a list of tensors, and expects the same structure back.
    return autograd.in_places(gradients, wanted, ctx.count), None if ctx.ready else [], *[None] * 5


_log_prob.register_fake(_results_like)
_log_prob.register_autograd(_backward, setup_context=_set_up)
_log_prob_backward.register_fake(_gradients_like)


def as_tensor(value: ArrayLike) -> Tensor:
    if isinstance(value, (int, float)):
        # Unlike a constructor, arithmetic lets the number vary without a new graph.
        return torch.ones((), dtype=torch.float64, device="cpu") * value
    return torch.as_tensor(
        value, dtype=None if isinstance(value, np.ndarray) else torch.float64, device="cpu"
    )


def apply(
    key: str,
    given: dict[str, Tensor],
    constants: dict[str, ArrayLike],
    event_ndim: int,
    reduce: str | None,
    quantity: str,
) -> Tensor:
    arguments = given | {name: as_tensor(value) for name, value in constants.items()}
    tensors = list(arguments.values())
    options = key, " ".join(arguments), event_ndim, reduce or "", quantity
    if not torch.compiler.is_compiling() and autograd.is_transformed():
        return autograd.Derivative(partial(_run, options))(*tensors)[0]
    is_fused = reduce is not None and torch.is_grad_enabled()
    wanted = [i for i, tensor in enumerate(tensors) if is_fused and tensor.requires_grad]
    return _log_prob(tensors, wanted, *options)[0]


def _render(tensors: list[Tensor], numbers: list[float], *options: *_Options) -> Tensor:
    """The names are those of the tensors, and then of the numbers."""
    call = _call(*options)
    values = dict(zip(call.names, [*tensors, *numbers], strict=True))
    constants: dict[str, ArrayLike] = {
        name: float(x) for name, x in values.items() if isinstance(x, (int, float))
    }
    given = {
        # A number that has varied is a symbol.
        name: x if isinstance(x, Tensor) else torch.ones((), dtype=torch.float64, device="cpu") * x
        for name, x in values.items()
        if name not in constants
    }
    try:
        return rendered.evaluate(
            call._replace(names=tuple(given), constants=constants), list(given.values())
        )[0]
    except NotRenderedError:
        return apply(options[0], given, constants, call.event_ndim, call.reduce, call.quantity)


# An exported program keeps the operator, and so gibbs's derivatives, until it is decomposed.
torch.library.define("gibbs::rendered", f"(Tensor[] tensors, float[] numbers, {_OPTIONS}) -> Tensor")
torch.library.impl("gibbs::rendered", "CompositeImplicitAutograd", _render)
torch.compiler.allow_in_graph(_render)


def apply_rendered(
    key: str,
    given: dict[str, Tensor],
    constants: dict[str, ArrayLike],
    event_ndim: int,
    reduce: str | None,
    quantity: str,
) -> Tensor:
    numbers = {name: cast(float, x) for name, x in constants.items() if isinstance(x, (int, float))}
    tensors = given | {name: as_tensor(value) for name, value in constants.items() if name not in numbers}
    options = key, " ".join([*tensors, *numbers]), event_ndim, reduce or "", quantity
    function = torch.ops.gibbs.rendered if torch.compiler.is_exporting() else _render
    return function(list(tensors.values()), [x * 1.0 for x in numbers.values()], *options)
