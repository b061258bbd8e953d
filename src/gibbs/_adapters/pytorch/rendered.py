"""A `Call` in PyTorch's own operations, on the device of its tensors, with gibbs's derivatives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf, nan

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from gibbs._adapters.pytorch.call import HIGH, Call
from gibbs._algorithms.device.likelihood import Ends, check_shapes, log_prob
from gibbs._algorithms.device.sums import padded
from gibbs._backends.arrays import Framework, Program, render
from gibbs._backends.compiler import Output
from gibbs._base.arrays import Values
from gibbs._core import WEIGHTS, Argument
from gibbs._model.censored import Censored
from gibbs._model.family import Family
from gibbs._model.loss import family_of

# Each term of an integral is kept for the backward pass, in several tensors.
MOST_TERMS = 1 << 24


class Torch(Framework):
    """A tensor of no dimensions leaves the type of others alone, so shared terms are always in float64."""

    xp, special = torch, torch.special

    def __init__(self, dtype: torch.dtype, device: torch.device, most_terms: int = MOST_TERMS) -> None:
        self.widest = torch.float32 if device.type == "mps" else torch.float64
        self.dtype, self.device = self.widest if dtype == torch.float64 else torch.float32, device
        self.limits = np.finfo(np.float64 if self.dtype == torch.float64 else np.float32)
        self.most_terms = most_terms
        # The compiler for the CPU combines the masks of float64 one lane at a time.
        self._blends = self.dtype == torch.float64 and device.type == "cpu" and is_in_torch_dispatch_mode()

    def holds(self, x: object) -> bool:
        return isinstance(x, Tensor)

    def array(self, x: Tensor | Values) -> Tensor:
        if isinstance(x, float):
            return torch.full((), x, dtype=self.dtype, device=self.device)
        x = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x, self.limits.dtype))
        return x if x.dtype == self.dtype and x.device == self.device else x.to(self.device, self.dtype)

    def constant(self, x: float) -> Tensor:
        return torch.full((), x, dtype=self.widest, device=self.device)

    def share(self, terms: Sequence[Tensor]) -> Sequence[Tensor]:
        return torch.stack([x.to(self.dtype) for x in terms]).unbind()

    def both(self, a: Tensor, b: Tensor) -> Tensor:
        return self.array(1.0).where(a, 0).where(b, 0) != 0 if self._blends else a & b

    def either(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(a, 1, torch.where(b, 1, self.array(0.0))) != 0 if self._blends else a | b

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def apply(self, program: Program, *arrays: Tensor) -> Tensor:
        return _Rendered.apply(_Outputs(program, ((),)), *arrays)[0]

    def take(self, x: Tensor, places: Tensor) -> Tensor:
        if x.ndim == 1:
            return x.gather(0, places.long().reshape(-1)).reshape(places.shape)
        shape = torch.broadcast_shapes(x.shape[:-1], places.shape)
        return x.expand(*shape, -1).gather(-1, places.long().expand(shape)[..., None])[..., 0]

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def solve_lower(self, factor: Tensor, vectors: Tensor) -> Tensor:
        if factor.ndim == 2:
            rows = vectors.reshape(-1, vectors.shape[-1])
            return torch.linalg.solve_triangular(factor.mT, rows, upper=True, left=False).reshape(
                vectors.shape
            )
        return torch.linalg.solve_triangular(factor, vectors[..., None], upper=False)[..., 0]


@dataclass
class _Outputs:
    """It is no tuple, which ``torch.func`` would take apart in search of tensors."""

    program: Program
    names: tuple[Output, ...]

    def slopes(
        self, names: Iterable[Output], moving: Sequence[int], arrays: Sequence[Tensor]
    ) -> dict[tuple[Output, int], Tensor]:
        """Of each of some outputs, in each of some arrays."""
        following = {(name, i): tuple(sorted((*name, i))) for name in names for i in moving}
        wanted = tuple(dict.fromkeys(following.values()))
        found = _Rendered.apply(_Outputs(self.program, wanted), *arrays) if wanted else ()
        return {key: found[wanted.index(name)] for key, name in following.items()}


def _is_differentiated() -> bool:
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


def _dot(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Of changes and slopes. A change of 0 beats a NaN, yet keeps its own derivative."""
    if _is_differentiated():
        first, *others = (x * torch.where((x != 0) | (slope.abs() < inf), slope, 0.0) for x, slope in pairs)
    else:
        first, *others = (torch.where(x == 0, 0.0, x * slope) for x, slope in pairs)
    return sum(others, first)


class _Rendered(torch.autograd.Function):
    """Autograd through the operations would turn a branch that is not taken into NaN."""

    @staticmethod
    def forward(outputs: _Outputs, *arrays: Tensor) -> tuple[Tensor, ...]:
        fw = Torch(arrays[0].dtype, arrays[0].device)
        results: list[Tensor] = render(
            outputs.program, outputs.names, fw, [x if x.ndim else x.to(fw.widest) for x in arrays]
        )
        return tuple(
            x.clone() if any(x is other for other in results[:i]) else x for i, x in enumerate(results)
        )

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[_Outputs | Tensor, ...], output: object) -> None:
        ctx.outputs = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: FunctionCtx, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        given = {name: x for name, x in zip(ctx.outputs.names, upstreams, strict=True) if x is not None}
        arrays = ctx.saved_tensors
        wanted = [i for i in range(len(arrays)) if given and ctx.needs_input_grad[1 + i]]
        if len(given) == 1 and is_in_torch_dispatch_mode() and not _is_differentiated():
            # A compiler would store a step that the two passes share, which is slower than repeating it.
            (upstream,) = given.values()
            arrays = [
                x.where(upstream != 0, 1) if x.ndim and x.shape == upstream.shape else x for x in arrays
            ]
        slopes = ctx.outputs.slopes(given, wanted, arrays)
        return None, *(
            _dot((x, slopes[name, i]) for name, x in given.items()).sum_to_size(array.shape)
            if i in wanted
            else None
            for i, array in enumerate(arrays)
        )

    @staticmethod
    def jvp(ctx: FunctionCtx, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        given = {i: x for i, x in enumerate(tangents) if x is not None}
        # PyTorch turns forward mode off here, which would make a jvp of a jvp silently 0.
        with forward_ad._set_fwd_grad_enabled(True):
            arrays = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            slopes = ctx.outputs.slopes(ctx.outputs.names, list(given), arrays)
            return tuple(_dot((x, slopes[name, i]) for i, x in given.items()) for name in ctx.outputs.names)

    @staticmethod
    def vmap(
        info: object, in_dims: tuple[int | None, ...], outputs: _Outputs, *arrays: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        mapped = list(zip(arrays, in_dims[1:], strict=True))
        ndim = 1 + max(x.ndim - (dim is not None) for x, dim in mapped)
        aligned = (x if dim is None else x.movedim(dim, 0)[:, *[None] * (ndim - x.ndim)] for x, dim in mapped)
        return _Rendered.apply(outputs, *aligned), 0


def evaluate(call: Call, tensors: Sequence[Tensor], most_terms: int = MOST_TERMS) -> tuple[Tensor, bool]:
    """The result, and whether it may hold a NaN for which the kernels have an answer."""
    given, family = dict(zip(call.names, tensors, strict=True), **call.constants), family_of(call.loss)
    for name, tensor in zip(call.names, tensors, strict=True):
        if tensor.requires_grad and name in family.signature.names and torch.is_grad_enabled():
            family.position(name)
    f, y, scale, weights = given.pop("f"), given.pop("y"), given.pop("scale", 1.0), given.pop("weights", None)
    is_single = f.dtype == torch.float32 and _suits_float32(family, bool(given.keys() & set(call.names)))
    is_single = is_single and not any(x.ndim and x.dtype == torch.float64 for x in tensors)
    is_single = is_single and (isinstance(y, Tensor) or family.has_classes)
    fw = Torch(torch.float32 if is_single else torch.float64, f.device, most_terms)
    if HIGH in given or isinstance(y, Censored):
        fw = Torch(torch.float64, f.device, most_terms)
        y = Ends(y, given.pop(HIGH)) if HIGH in given else Ends(y.low, y.high)
    elif isinstance(y, Tensor) and y.dtype == torch.float32 and not family.support.is_discrete:
        y = _onto_ends(fw, y, family.support.limits)
    if weights is not None:
        if not isinstance(weights, Tensor):
            WEIGHTS.check(weights := WEIGHTS.read(weights))
        weights = fw.array(weights)
    labels = y if family.has_classes and np.shape(y) != f.shape else None
    if weights is not None and family.has_classes and weights.shape == f.shape[: -1 - call.event_ndim]:
        # The gradient of a softmax is NaN in a row with a NaN, even if that row is dropped.
        is_kept = padded(weights != 0, 1 + call.event_ndim)
        f, y = f.where(is_kept, 0), y.where(is_kept, 0) if labels is None and isinstance(y, Tensor) else y
    value: Tensor = log_prob(fw, call.loss, y, f, scale, given, call.event_ndim)
    if weights is not None:
        check_shapes([Argument("the samples"), WEIGHTS], [value, weights], 0, f, family)
        weights = weights.where((weights >= 0) & (weights < inf), nan)
        value = value.where(weights != 0, 0) * weights
    if call.reduce == "mean":
        counts = fw.array(1.0) if weights is None else weights
        if labels is not None and family.energy.ignore_index is not None:
            is_counted = (fw.array(labels) != family.energy.ignore_index).expand(
                *value.shape, *f.shape[f.ndim - 1 - call.event_ndim : -1]
            )
            counts = counts * (
                is_counted.flatten(-call.event_ndim).any(-1) if call.event_ndim else is_counted
            )
        value = (
            value.sum() / counts.expand(value.shape).sum()
            if counts.ndim or weights is not None
            else value.mean()
        )
    elif call.reduce:
        value = value.sum()
    value = -value if call.quantity == "nll" else value
    return value.float() if f.dtype == torch.float32 else value, fw.has_gaps


def _suits_float32(family: Family, has_tensor_shapes: bool) -> bool:
    if family.components:
        return _suits_float32(family.components.family, has_tensor_shapes)
    if not family.is_scalar:
        return not family.radial
    is_exact = family.has_log_z or (family.is_location_scale and not has_tensor_shapes)
    return is_exact and not family.bins and family.energy.kernel.has_float32


def _onto_ends(fw: Torch, y: Tensor, limits: tuple[float, float]) -> Tensor:
    """A float32 that was clipped to an interval may hold an end rounded outward. It means that end."""
    wide = y
    for end, sign in zip(limits, (-1, 1), strict=True):
        if abs(end) < 1e38 and sign * float(np.float32(end)) > sign * end:
            wide = fw.array(wide) + (y == end) * fw.array(end - float(np.float32(end)))
    return wide
