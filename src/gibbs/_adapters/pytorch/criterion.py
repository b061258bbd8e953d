"""The log-probability as a function, and its negative as a module with parameters."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

import gibbs
from gibbs._adapters import checked_scale
from gibbs._adapters.pytorch import constraints, entry, operators
from gibbs._adapters.pytorch.entry import Input
from gibbs._base.arrays import Values
from gibbs._base.storage import FORMAT, State, check_format, public_in
from gibbs._model.loss import check_loss, family_of, with_shape

_REDUCTIONS = {"mean": "mean", "sum": "sum", "none": None}


@public_in("gibbs.torch")
def log_prob(
    loss: gibbs.Loss, y: Input, f: Tensor, *, scale: Input = 1.0, event_ndim: int = 0, **shape: Input
) -> Tensor:
    """``loss.given(f, scale=scale, **shape).log_prob(y)``, differentiable in every tensor argument.

    The result is on ``f``'s device. It is float32 if ``f`` is float32 or a half type, and else float64. A
    loss on one number can be differentiated twice; a loss on classes or vectors, once.

    Parameters
    ----------
    y
        The outcomes. Labels and counts have no gradient.
    f
        The predictions, with any classes on the last axis.
    scale, event_ndim, **shape
        As in `gibbs.Loss.given`. The scale and shapes may be numbers or tensors.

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
    return entry.evaluate(loss, None, {"f": f, "y": y, "scale": scale, **shape}, event_ndim, None, False)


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
        parameter ``raw_<name>``.
    reduction
        ``"mean"``, ``"sum"`` or ``"none"``.
    scale
        The scale, or its starting value. An array gives one for each output.
    event_ndim
        How many of the last axes form one outcome, as in `gibbs.Loss.given`.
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

    def __init__(
        self,
        loss: gibbs.Loss,
        learn: str | Iterable[str] = (),
        reduction: str = "mean",
        *,
        scale: Input = 1.0,
        event_ndim: int = 0,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_loss(loss)
        _reduce(reduction)
        self.reduction, self.event_ndim = reduction, event_ndim
        self._loss, self._key = loss, operators.key_of(loss)
        self._bounds: dict[str, constraints.Bounds] = {
            parameter.name: None if parameter.is_cholesky else (parameter.link.low, parameter.link.high)
            for parameter in family_of(loss).parameters[1:]
        }
        scale = checked_scale(loss, entry.detached(scale))
        self._scale = scale if isinstance(scale, float) else torch.tensor(scale, device="cpu")
        self._learn = tuple(dict.fromkeys([learn] if isinstance(learn, str) else learn or ()))
        for name in self._learn:
            bounds = self._bounds_of(name, "learn")
            start = constraints.unconstrained(name, scale if name == "scale" else loss.shape[name], bounds)
            start = start.to(device or torch.get_default_device(), dtype or torch.get_default_dtype())
            self.register_parameter(f"raw_{name}", nn.Parameter(start))
        # A tensor, so that the version survives formats that store nothing else.
        self.register_buffer("format", torch.tensor(FORMAT, device=device))

    def forward(
        self, input: Tensor, target: Input, *, weights: Input | None = None, **per_sample: Input
    ) -> Tensor:
        """The negative log-likelihood of ``target`` given the predictions ``input``.

        Parameters
        ----------
        weights
            One for each sample. A mean divides by their sum, and a weight of 0 drops its sample.
        **per_sample
            ``scale`` or shapes, in their natural units (see `constrain`), in place of the module's own.
        """
        arguments = {"f": input, "y": target, **self._values(per_sample)}
        if weights is not None:
            if isinstance(weights, Tensor) and weights.requires_grad and torch.is_grad_enabled():
                raise ValueError(
                    'weights have no gradient: detach them, or apply them after reduction="none"'
                )
            arguments["weights"] = weights
        return entry.evaluate(
            self._loss, self._key, arguments, self.event_ndim, _reduce(self.reduction), True
        )

    def constrain(self, name: str, raw: Tensor) -> Tensor:
        """Map a head's output into the range of ``"scale"`` or of a shape.

        The map is exp beyond a single bound and a sigmoid between two. For ``"chol"`` it keeps the lower
        triangle and takes exp of the diagonal.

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

        It works on NumPy arrays and has no gradient. It is a view of ``input`` and ``per_sample``.
        """
        values = {name: entry.detached(value) for name, value in ({"scale": self.scale} | per_sample).items()}
        return self.loss.given(entry.detached(input), event_ndim=self.event_ndim, **values)

    def extra_repr(self) -> str:
        return f"{self._loss!r}, learn={list(self._learn)}, reduction={self.reduction!r}"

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
        # The key holds in this process only.
        return {name: value for name, value in super().__getstate__().items() if name != "_key"}

    def __setstate__(self, state: State) -> None:
        if not state["_buffers"]["format"].is_meta:
            _check_format(state["_buffers"]["format"])
        super().__setstate__(state)
        self._key = operators.key_of(self._loss)


def _reduce(reduction: str) -> str | None:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    return _REDUCTIONS[reduction]


def _check_format(saved: Tensor | int) -> None:
    # Averaging checkpoints may have made it a float.
    check_format(round(float(saved)), "NLLLoss")
