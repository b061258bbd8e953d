"""The log-probability as a function, and its negative as a module with parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

import gibbs
from gibbs._adapters import checked_scale
from gibbs._adapters.pytorch import classes, constraints, entry, keys
from gibbs._adapters.pytorch.entry import Input
from gibbs._adapters.pytorch.given import GivenTensors
from gibbs._base.arrays import Values
from gibbs._base.storage import FORMAT, State, check_format, public_in
from gibbs._model.loss import check_loss, family_of, with_shape

_REDUCTIONS = {"mean": "mean", "sum": "sum", "none": None}


@public_in("gibbs.torch")
def log_prob(
    loss: gibbs.Loss,
    y: Input | gibbs.Censored,
    f: Tensor,
    *,
    scale: Input = 1.0,
    event_ndim: int = 0,
    class_axis: int | None = None,
    backend: str = "auto",
    **shape: Input,
) -> Tensor:
    """``loss.given(f, scale=scale, **shape).log_prob(y)``, differentiable in every tensor argument.

    The result is on ``f``'s device. It is float32 if ``f`` is float32 or a half type, and else float64. It
    can be differentiated twice.

    Parameters
    ----------
    y
        The outcomes, which may be `gibbs.Censored`. Labels, counts and censored ends have no gradient.
    f
        The predictions.
    scale, event_ndim, **shape
        As in `gibbs.Loss.given`. The scale and shapes may be numbers or tensors.
    class_axis, backend
        As in `NLLLoss`.

    Examples
    --------
    >>> import torch, gibbs.torch
    >>> f = torch.zeros(2, requires_grad=True)
    >>> gibbs.torch.log_prob(gibbs.Huber(), torch.tensor([0.5, 9.0]), f).sum().backward()
    >>> f.grad
    tensor([0.5000, 1.0000])
    """
    check_loss(loss)
    if "weights" in shape:
        raise TypeError("log_prob takes no weights: multiply its result by them, or use NLLLoss")
    classes.check_axis(loss, class_axis)
    entry.check_backend(backend)
    if family_of(loss).has_classes and isinstance(f, Tensor):
        f, y, _ = classes.arranged(f, y, class_axis, False)
    arguments = {"f": f, "y": y, "scale": scale, **shape}
    return entry.evaluate(loss, None, arguments, event_ndim, None, "log_prob", backend)


@public_in("gibbs.torch")
class NLLLoss(nn.Module):
    """The negative log-likelihood ℓ + log Z, as a criterion called with ``(input, target)``.

    Since log Z is included, the scale and shapes can be learned with the network: give this module's
    parameters to the optimiser too.

    Parameters
    ----------
    loss
        Any gibbs loss. Its shapes are the starting values of those that are learned.
    learn
        The names of all that is learned: ``"scale"`` and any shapes. Each is held unconstrained, as the
        parameter ``raw_<name>``. By default it is `gibbs.Ordinal`'s ``cuts``, and nothing else.
    reduction
        ``"mean"``, ``"sum"`` or ``"none"``.
    scale
        The scale, or its starting value. An array gives one for each output.
    event_ndim
        How many of the last axes form one outcome, as in `gibbs.Loss.given`.
    class_axis
        The axis of the logits, and of class probabilities, that holds the classes: 1 for PyTorch's
        ``(N, C, …)``. By default they are last, and shapes that fit PyTorch's layout too are refused, unless
        an earlier batch fitted only this one.
    backend
        ``"kernels"`` are gibbs's own, on the CPU. ``"torch"`` is PyTorch's operations, on any device;
        a bad value in a tensor then gives NaN, not an error. ``"auto"`` is the kernels on the CPU, and
        PyTorch's operations elsewhere and under ``torch.func``.
    device, dtype
        Of the parameters.

    Examples
    --------
    >>> import torch, gibbs.torch
    >>> criterion = gibbs.torch.NLLLoss(gibbs.StudentT(df=1.0), learn=["scale", "df"])
    >>> criterion(torch.zeros(3), torch.tensor([-1.0, 0.0, 1.0])).backward()
    >>> criterion.raw_scale.grad
    tensor(0.3333)
    >>> criterion.loss
    StudentT(df=1.0)
    """

    # For a module that was pickled without them.
    class_axis: int | None = None
    backend, _has_classes_last = "auto", True

    def __init__(
        self,
        loss: gibbs.Loss,
        learn: str | Iterable[str] | None = None,
        reduction: str = "mean",
        *,
        scale: Input = 1.0,
        event_ndim: int = 0,
        class_axis: int | None = None,
        backend: str = "auto",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_loss(loss)
        _reduce(reduction)
        classes.check_axis(loss, class_axis)
        entry.check_backend(backend)
        self.reduction, self.event_ndim, self.backend = reduction, event_ndim, backend
        self.class_axis, self._has_classes_last = class_axis, False
        self._loss, self._key = loss, keys.key_of(loss)
        self._bounds: dict[str, constraints.Bounds] = {
            parameter.name: constraints.bounds_of(parameter) for parameter in family_of(loss).parameters[1:]
        }
        scale = checked_scale(loss, entry.detached(scale))
        self._scale = scale if isinstance(scale, float) else torch.tensor(scale, device="cpu")
        if learn is None:
            learn = [name for name, shape in family_of(loss).shapes.items() if shape.ordered]
        self._learn = tuple(dict.fromkeys([learn] if isinstance(learn, str) else learn))
        for name in self._learn:
            start = self._start(name).to(
                device or torch.get_default_device(), dtype or torch.get_default_dtype()
            )
            self.register_parameter(f"raw_{name}", nn.Parameter(start))
        # A tensor, so that the version survives formats that store nothing else.
        self.register_buffer("format", torch.tensor(FORMAT, device=device))

    def forward(
        self,
        input: Tensor,
        target: Input | gibbs.Censored,
        *,
        weights: Input | None = None,
        **per_sample: Input,
    ) -> Tensor:
        """The negative log-likelihood of ``target`` given the predictions ``input``.

        Parameters
        ----------
        weights
            One for each sample. A mean divides by their sum, and a weight of 0 drops its sample.
        **per_sample
            ``scale`` or shapes, in their natural units (see `constrain`), in place of the module's own.
        """
        return self._evaluate(
            input, self._values(per_sample), target, weights, _reduce(self.reduction), "nll"
        )

    def reset_parameters(self) -> None:
        """Put what is learned back at its start. Leaving the meta device does so too."""
        with torch.no_grad():
            for name in self._learn:
                getattr(self, f"raw_{name}").copy_(self._start(name))

    def constrain(self, name: str, raw: Tensor) -> Tensor:
        """Map a head's output into the range of ``"scale"`` or of a shape.

        The map is exp beyond a single bound and a sigmoid between two. For ``"chol"`` it keeps the lower
        triangle and takes exp of the diagonal. For ``"cuts"`` it reads the first cut and then the logs
        of the gaps. The result is strictly inside the range for any input.

        Examples
        --------
        >>> import torch, gibbs.torch
        >>> gibbs.torch.NLLLoss(gibbs.Barron()).constrain("alpha", torch.tensor([-20.0, 0.0, 20.0]))
        tensor([4.1223e-09, 1.0000e+00, 2.0000e+00])
        """
        return constraints.constrained(raw, self._bounds_of(name, "name"))

    @property
    def learn(self) -> tuple[str, ...]:
        """The names of what is learned."""
        return self._learn

    @property
    def loss(self) -> gibbs.Loss:
        """The gibbs loss, with its shapes as learned so far."""
        return with_shape(
            self._loss, **{name: self._current(name) for name in self._learn if name != "scale"}
        )

    @property
    def scale(self) -> Values:
        """The scale as learned so far: a float, or an array if it started as one."""
        return self._current("scale")

    def given(self, input: Tensor, **per_sample: Input) -> gibbs.Distribution:
        """The fitted `gibbs.Distribution` of the targets, for intervals, samples and diagnostics.

        ``log_cdf``, ``log_sf`` and ``log_mass``, the terms of a censored likelihood, keep the gradient. So do
        ``log_prob``, ``energy``, ``cdf``, ``sf`` and ``crps``, unless they are asked about a NumPy array.
        Quantiles, draws and summaries are NumPy arrays. It is a view of ``input`` and ``per_sample``.
        """
        f, values = classes.moved(input, self.class_axis), self._values(per_sample)
        arrays = {name: entry.detached(value) for name, value in ({"scale": self.scale} | per_sample).items()}
        p = self.loss.given(entry.detached(f), event_ndim=self.event_ndim, **arrays)
        return GivenTensors.tracking(
            p, {"f": f, **values}, partial(self._evaluate, torch.as_tensor(input), values)
        )

    def extra_repr(self) -> str:
        return f"{self._loss!r}, learn={list(self._learn)}, reduction={self.reduction!r}"

    def _evaluate(
        self,
        f: Tensor,
        values: dict[str, Input],
        y: Input,
        weights: Input | None,
        reduce: str | None,
        quantity: str,
    ) -> Tensor:
        is_last = self._has_classes_last
        if family_of(self._loss).has_classes and isinstance(f, Tensor):
            f, y, is_last = classes.arranged(f, y, self.class_axis, is_last)
        arguments = {"f": f, "y": y, **values}
        if weights is not None:
            if isinstance(weights, Tensor) and weights.requires_grad and torch.is_grad_enabled():
                raise ValueError(
                    'weights have no gradient: detach them, or apply them after reduction="none"'
                )
            arguments["weights"] = weights
        result = entry.evaluate(
            self._loss, self._key, arguments, self.event_ndim, reduce, quantity, self.backend
        )
        if is_last != self._has_classes_last:
            self._has_classes_last = is_last
        return result

    def _start(self, name: str) -> Tensor:
        bounds = self._bounds_of(name, "learn")
        if name != "scale" and family_of(self._loss).shapes[name].is_data:
            raise ValueError(f"{name} is data, and is never learned")
        start = entry.detached(self._scale) if name == "scale" else self._loss.shape[name]
        return constraints.unconstrained(name, start, bounds)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `to_empty` comes through here, and leaves arbitrary values.
        was_meta = any(parameter.is_meta for parameter in self.parameters())
        super()._apply(fn, recurse)
        self.register_buffer("format", torch.full_like(self.format, FORMAT))
        if was_meta:
            self.reset_parameters()
        return self

    def _bounds_of(self, name: str, argument: str) -> constraints.Bounds:
        if name not in self._bounds:
            known = ", ".join(self._bounds) or "none"
            raise ValueError(
                f"{argument} has {name!r}, which is not a parameter of this loss (it has {known})"
            )
        return self._bounds[name]

    def _values(self, per_sample: dict[str, Input]) -> dict[str, Input]:
        values = {"scale": self._scale}
        for name in self._learn:
            values[name] = constraints.constrained(getattr(self, f"raw_{name}"), self._bounds[name])
        if "y" in per_sample or "f" in per_sample:
            raise TypeError("the predictions and outcomes are called input and target here, not f and y")
        return values | per_sample

    def _current(self, name: str) -> Values:
        value = self._scale
        if name in self._learn:
            value = constraints.constrained(getattr(self, f"raw_{name}").cpu().double(), self._bounds[name])
        array = np.array(entry.detached(value))
        return array if array.ndim else float(array)

    def _load_from_state_dict(self, state_dict: State, prefix: str, *args: object) -> None:
        _check_format(state_dict.get(prefix + "format", FORMAT))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __getstate__(self) -> State:
        return {name: value for name, value in super().__getstate__().items() if name != "_key"}

    def __setstate__(self, state: State) -> None:
        _check_format(state["_buffers"]["format"])
        super().__setstate__(state)
        self._key = keys.key_of(self._loss)


def _reduce(reduction: str) -> str | None:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    return _REDUCTIONS[reduction]


def _check_format(saved: Tensor | int) -> None:
    # Averaging checkpoints may have made it a float.
    if not (isinstance(saved, Tensor) and saved.is_meta):
        check_format(round(float(saved)), "NLLLoss")


# A checkpoint may hold a loss or a criterion among its hyperparameters, as Lightning's do.
torch.serialization.add_safe_globals([NLLLoss, *keys.CONSTRUCTORS.values()])
