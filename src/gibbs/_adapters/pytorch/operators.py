"""A `Call` as a custom operator, which ``torch.compile`` keeps whole in its graph."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionCtx

from gibbs._adapters.pytorch import autograd
from gibbs._adapters.pytorch.call import Call
from gibbs._distribution.distribution import Loss
from gibbs._model.loss import family_of

# An operator takes only tensors and plain values, so a loss goes by a key. A compiled graph may outlive
# whatever made its loss, so the entries stay.
_KEYS: dict[Loss, str] = {}
_LOSSES: dict[str, Loss] = {}
_LOCK = threading.Lock()
_Options = tuple[str, str, int, str, bool]


def key_of(loss: Loss) -> str:
    """The same text for equal losses."""
    with _LOCK:
        if loss not in _KEYS:
            # Graphs are cached on disk by their text, so this holds all that the result's shape depends on.
            shapes = [np.shape(value) for value in loss.shape.values()]
            key = f"{len(_KEYS)} {type(loss).__name__} {type(family_of(loss).support).__name__} {shapes}"
            _KEYS[loss], _LOSSES[key] = key, loss
        return _KEYS[loss]


@torch.compiler.assume_constant_result
def _key_while_tracing(loss: Loss, identity: int) -> str:
    return key_of(loss)


def traced_key(loss: Loss) -> str:
    # Taking the id makes the compiled code check that it is run with this very loss.
    return _key_while_tracing(loss, id(loss))


def _call(key: str, names: str, event_ndim: int, reduce: str, negate: bool) -> Call:
    return Call(_LOSSES[key], tuple(names.split()), {}, event_ndim, reduce or None, negate)


@torch.library.custom_op("gibbs::log_prob", mutates_args=())
def _log_prob(
    tensors: list[Tensor], wanted: list[int], key: str, names: str, event_ndim: int, reduce: str, negate: bool
) -> list[Tensor]:
    """The value, and the ``wanted`` gradients up to the sign that comes last."""
    call = _call(key, names, event_ndim, reduce, negate)
    (value, *gradients), sign = call.evaluate(autograd.on_host(tensors), wanted)
    result = autograd.as_value(value, sign, tensors[0])
    placed = [autograd.like(gradient, tensors[i]) for i, gradient in zip(wanted, gradients, strict=True)]
    return [result, *placed, result.new_full((), sign)]


@torch.library.custom_op("gibbs::log_prob_backward", mutates_args=())
def _log_prob_backward(
    tensors: list[Tensor], wanted: list[int], key: str, names: str, event_ndim: int, reduce: str, negate: bool
) -> list[Tensor]:
    """The ``wanted`` gradients, given the upstream gradient as the last tensor."""
    return list(autograd.run(_call(key, names, event_ndim, reduce, negate), (tuple(wanted),), tensors))


def _gradients_like(tensors: list[Tensor], wanted: list[int], *options: object) -> list[Tensor]:
    return [tensors[i].new_empty(tensors[i].shape) for i in wanted]


def _results_like(tensors: list[Tensor], wanted: list[int], *options: *_Options) -> list[Tensor]:
    call, f = _call(*options), tensors[0]
    dtype = torch.float32 if f.dtype == torch.float32 else torch.float64
    value = f.new_empty(() if call.reduce else _batch_shape(call, tensors), dtype=dtype)
    return [value, *_gradients_like(tensors, wanted), value.new_empty(())]


def _batch_shape(call: Call, tensors: Sequence[Tensor]) -> torch.Size:
    shapes = {name: np.shape(value) for name, value in call.loss.shape.items()}
    shapes |= {name: tuple(tensor.shape) for name, tensor in zip(call.names, tensors, strict=True)}
    if family_of(call.loss).has_classes and shapes["y"] == shapes["f"]:
        shapes["y"] = shapes["y"][:-1]
    if "cov" in shapes and "chol" in shapes:
        shapes["chol"] = shapes["cov"]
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
        gradients = autograd.Derivative(partial(autograd.run, _call(*ctx.options)), (tuple(wanted),))(
            *tensors
        )
    elif ctx.ready == wanted:
        factor = upstream * saved[-1]
        gradients = [gradient * factor.to(gradient.device) for gradient in saved[ctx.count : -1]]
    else:
        gradients = _log_prob_backward(tensors, wanted, *ctx.options)
    # PyTorch takes an empty list for a list of tensors, and expects the same structure back.
    return autograd.in_places(gradients, wanted, ctx.count), None if ctx.ready else [], *[None] * 5


_log_prob.register_fake(_results_like)
_log_prob.register_autograd(_backward, setup_context=_set_up)
_log_prob_backward.register_fake(_gradients_like)


def _as_tensor(value: ArrayLike) -> Tensor:
    if isinstance(value, int | float):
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
    negate: bool,
) -> Tensor:
    arguments = given | {name: _as_tensor(value) for name, value in constants.items()}
    tensors = list(arguments.values())
    is_fused = reduce is not None and torch.is_grad_enabled()
    wanted = [i for i, tensor in enumerate(tensors) if is_fused and tensor.requires_grad]
    return _log_prob(tensors, wanted, key, " ".join(arguments), event_ndim, reduce or "", negate)[0]
