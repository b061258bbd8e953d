"""A Distribution given tensors, whose scores of outcomes stay in PyTorch's graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Self, SupportsIndex

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.autograd.function import FunctionCtx

from gibbs._adapters.pytorch import autograd, entry, operators
from gibbs._adapters.pytorch.call import Call
from gibbs._adapters.pytorch.entry import Input
from gibbs._base.arrays import Array, Values
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored
from gibbs._model.loss import family_of

# Of a central difference, in units of the distance over which its parameter matters.
_STEP = 1e-5
# The terms of a censored likelihood.
_CENSORED = ("log_cdf", "log_sf", "log_mass")


class Scores(Tensor):
    """A tensor that NumPy can read though it has a gradient, as it can any Distribution's results."""

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(force=True), dtype, copy=copy)

    def __array_wrap__(self, array: Array, *context: object) -> Array:
        return array[()]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return self.detach().__reduce_ex__(protocol)


def _keeping_gradient(name: str) -> Callable[..., object]:
    plain = getattr(Distribution, name)
    signature = inspect.signature(plain)

    @torch.compiler.disable
    def score(self: GivenTensors, *args: Input, **kwargs: Input) -> object:
        call = signature.bind(self, *args, **kwargs)
        points, options = call.args[1:], call.kwargs
        is_tracked = torch.is_grad_enabled() and any(
            isinstance(value, Tensor) and value.requires_grad for value in self._tensors.values()
        )
        wants_numpy = name not in _CENSORED and hasattr(points[0], "__array__")
        wants_numpy = wants_numpy and not isinstance(points[0], Censored)
        if not any(isinstance(point, Tensor) for point in points) and (wants_numpy or not is_tracked):
            return plain(self, *points, **options)
        if name in ("log_prob", "energy"):
            if options.get("out") is not None:
                raise TypeError("out cannot be used with tensors")
            return self._score(points[0], options.get("weights"), options.get("reduce"), name).as_subclass(
                Scores
            )
        event_axes = tuple(range(-batch_of(self).event_ndim, 0))
        if event_axes and name != "crps":
            return plain(self, *map(entry.detached, points))
        given = {
            key: v for key, v in self._tensors.items() if key != "scale" or family_of(self.loss).has_scale
        }
        tensors = [
            entry.widened(v) if isinstance(v, Tensor) else operators.as_tensor(np.array(v, np.float64))
            for v in (*given.values(), *points)
        ]
        value = _Score.apply(self.loss, name, tuple(given), *tensors)
        return value.sum(event_axes) if event_axes else value

    @functools.wraps(plain)
    def method(self: GivenTensors, *args: Input, **kwargs: Input) -> object:
        value = score(self, *args, **kwargs)
        # A compiled graph takes no subclass.
        return value.as_subclass(Scores) if isinstance(value, Tensor) and not autograd.is_traced() else value

    return method


class GivenTensors(Distribution):
    __slots__ = ("_score", "_tensors")
    _tensors: dict[str, Input]
    _score: Callable[..., Tensor]

    def __new__(cls, *args: object) -> Distribution:  # type: ignore[misc]
        """What is made from one, as by indexing, is plain."""
        return Distribution(*args)  # type: ignore[arg-type]

    @classmethod
    def tracking(cls, p: Distribution, tensors: dict[str, Input], score: Callable[..., Tensor]) -> Self:
        """``tensors`` are the arguments of `Loss.given`. ``score`` takes (y, weights, reduce, quantity)."""
        self = object.__new__(cls)
        Distribution.__init__(self, p.loss, *batch_of(p)[1:])
        self._tensors, self._score = tensors, score
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return object.__new__, (Distribution,), self.__getstate__()


for _name in ("log_prob", "energy", "cdf", "sf", "crps", *_CENSORED):
    setattr(GivenTensors, _name, _keeping_gradient(_name))


class _Score(torch.autograd.Function):
    """A method that scores each sample alone. The tensors are those ``names`` of `given`, then its points."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, loss: Loss, method: str, names: tuple[str, ...], *tensors: Tensor
    ) -> Tensor:
        ctx.options = loss, method, names
        ctx.save_for_backward(*tensors)
        arrays = autograd.on_host(tensors)
        p = loss.given(**dict(zip(names, arrays, strict=False)))  # type: ignore[arg-type]
        return autograd.as_value(getattr(p, method)(*arrays[len(names) :]), 1, tensors[0])

    @staticmethod
    def backward(ctx: FunctionCtx, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (loss, method, names), tensors = ctx.options, ctx.saved_tensors
        outer, *arrays = (array.astype(np.float64) for array in autograd.on_host([upstream, *tensors]))
        given, points = dict(zip(names, arrays, strict=False)), arrays[len(names) :]
        p, wanted = loss.given(**given), np.flatnonzero(ctx.needs_input_grad[3:]).tolist()
        value, found = getattr(p, method)(*points), {}
        outer = np.where(np.isinf(value), 0.0, outer)

        def chained(slope: Values, x: Array) -> Array:
            return np.where((outer == 0) | np.isinf(x), 0.0, outer * slope)

        with np.errstate(all="ignore"):
            parameters = [i for i in wanted if i < len(names)]
            if parameters and method != "crps" and not family_of(loss).has_logits:
                ends: list[Values] = [
                    *[-np.inf] * method.endswith("cdf"),
                    *points,
                    *[np.inf] * method.endswith("sf"),
                ]
                call = Call(loss, names, {"y": Censored(*np.broadcast_arrays(*ends))}, 0, None, "log_prob")
                factor = np.asarray(outer if method in _CENSORED else np.where(outer == 0, 0, outer * value))
                found = dict(
                    zip(parameters, call.pull_back(arrays[: len(names)], parameters, factor), strict=True)
                )
            for i in wanted:
                if i >= len(names):
                    found[i] = chained(_slope_in_point(p, method, value, points, i - len(names)), arrays[i])
                elif i not in found:
                    found[i] = _by_differences(
                        p, given, names[i], lambda q: getattr(q, method)(*points), chained
                    )
        gradients = [torch.tensor(found[i]).sum_to_size(tensors[i].shape).to(tensors[i]) for i in wanted]
        gradients = [autograd.without_derivative(method, x, upstream, *tensors) for x in gradients]
        return None, None, None, *autograd.in_places(gradients, wanted, len(tensors))


def _by_differences(
    p: Distribution,
    given: dict[str, Array],
    name: str,
    score: Callable[[Distribution], Array],
    chained: Callable[[Values, Array], Array],
) -> Array:
    """Central ones, but one-sided at the end of the parameter's range. A row moves one element at a time."""
    (family, args, _), x = batch_of(p), given[name]
    parameter = next(parameter for parameter in family.parameters if parameter.name == name)
    low, high = (-np.inf, np.inf) if name == "f" else parameter.link
    if name != "f":
        unit: Values = np.minimum(x - low, high - x)
        unit = np.where(np.isfinite(unit), unit, np.maximum(np.abs(x), parameter.row_axes))
    elif family.is_residual or not family.is_scalar:
        unit = args[1]
    else:
        unit = np.fmin(p.fisher() ** -0.5, np.maximum(np.abs(x), 1))
    step = np.maximum(_STEP * np.where(unit > 0, unit, 1.0), np.spacing(np.abs(x)))
    step, is_row, slopes = np.nan_to_num(step), bool(parameter.row_axes and x.ndim), []
    for k, moved in enumerate(np.eye(x.shape[-1]) if is_row else [1.0]):
        below, above = np.maximum(x - step * moved, low), np.minimum(x + step * moved, high)
        moves = (p.loss.given(**given | {name: end}) for end in (above, below))  # type: ignore[arg-type]
        change = np.subtract(*map(score, moves))
        place = (..., k) if is_row else ...
        slopes.append(chained(change / (above - below)[place], x[place]))
    return np.stack(slopes, -1) if is_row else slopes[0]


def _slope_in_point(p: Distribution, method: str, value: Array, points: Sequence[Array], i: int) -> Values:
    if method == "crps":
        return 2 * p.cdf(points[i]) - 1
    if family_of(p.loss).support.is_discrete:
        return 0.0
    is_lower_end = method.endswith("sf") or i + 1 < len(points)
    return (-1 if is_lower_end else 1) * np.exp(p.log_prob(points[i]) - (value if method in _CENSORED else 0))
