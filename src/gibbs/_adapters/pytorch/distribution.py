"""A loss and its predictions as a ``torch.distributions.Distribution``."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.distributions import Distribution, constraints

import gibbs
from gibbs._adapters.pytorch import autograd, criterion, entry, operators
from gibbs._adapters.pytorch.call import Call
from gibbs._adapters.pytorch.entry import Input
from gibbs._base.storage import public_in
from gibbs._model.loss import check_loss, family_of
from gibbs._model.support import Finite


@public_in("gibbs.torch")
def distribution(
    loss: gibbs.Loss,
    f: Tensor,
    *,
    scale: Input = 1.0,
    event_ndim: int = 0,
    backend: str = "auto",
    **shape: Input,
) -> Distribution:
    """``loss.given(f, …)`` as a `torch.distributions.Distribution`. The arguments are those of `log_prob`.

    ``log_prob``, ``cdf``, ``icdf`` and, for a density, ``rsample`` are differentiable. Draws, quantiles and
    summaries are computed on the host; draws follow PyTorch's seed. The derivative of a summary raises.

    Examples
    --------
    >>> import torch, gibbs.torch
    >>> f = torch.zeros(2, requires_grad=True)
    >>> gibbs.torch.distribution(gibbs.Huber(), f).rsample((5,)).sum().backward()
    >>> f.grad
    tensor([5., 5.])
    """
    check_loss(loss)
    entry.check_backend(backend)
    if not isinstance(f, Tensor):
        raise TypeError(f"the predictions must be a tensor; got {type(f).__name__}")
    return Induced(loss, {"f": entry.widened(f), "scale": scale, **shape}, event_ndim, backend)


class Induced(Distribution):
    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(self, loss: gibbs.Loss, given: dict[str, Tensor], event_ndim: int, backend: str) -> None:
        self.loss, self._given, self._event_ndim, self._backend = loss, given, event_ndim, backend
        self._family, self._f = family, f = family_of(loss), given["f"]
        self._tensors = [x for x in given.values() if isinstance(x, Tensor)]
        tensors = [x if isinstance(x, Tensor) else operators.as_tensor(x) for x in given.values()]
        call = Call(loss, tuple(given), {}, event_ndim, None, "log_prob")
        stop = f.ndim - (family.f.row_axes and not family.has_vectors)
        event_shape = f.shape[stop - event_ndim - family.has_vectors : stop]
        self.has_rsample = not (family.support.is_discrete or family.has_atom)
        super().__init__(operators.batch_shape(call, tensors), event_shape, validate_args=False)

    def __repr__(self) -> str:
        return f"distribution({self.loss!r}, batch_shape={tuple(self.batch_shape)})"

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> Induced:
        own = self._f.shape[-1:] if self._family.f.row_axes and not self._family.has_vectors else ()
        given = self._given | {"f": self._f.expand(*batch_shape, *self.event_shape, *own)}
        return Induced(self.loss, given, self._event_ndim, self._backend)

    @property
    def support(self) -> constraints.Constraint:
        family = self._family
        low, high = (0, self._f.shape[-1] - 1) if family.has_classes else family.support.limits
        if isinstance(family.support, Finite) and not family.has_logits:
            return constraints.dependent(is_discrete=True, event_dim=self._event_ndim)
        if family.support.is_discrete:
            each = constraints.integer_interval(low, high)
        elif low > -inf:
            each = constraints.interval(low, high) if high < inf else constraints.greater_than_eq(low)
        else:
            each = constraints.less_than(high) if high < inf else constraints.real
        return constraints.independent(each, len(self.event_shape)) if self.event_shape else each

    def log_prob(self, value: Input | gibbs.Censored) -> Tensor:
        axis = -1 if self._family.has_classes else None
        if isinstance(value, Tensor):
            value = value.expand(torch.broadcast_shapes(value.shape, self.batch_shape + self.event_shape))
            if self._family.has_classes and value.shape == self._f.shape:
                # As in PyTorch these are labels, whatever their shape.
                return self.log_prob(value[None])[0]
        return criterion.log_prob(
            self.loss,
            value,
            **self._given,
            event_ndim=self._event_ndim,
            class_axis=axis,
            backend=self._backend,
        )

    def cdf(self, value: Tensor) -> Tensor:
        if self.event_shape or self._family.has_classes:
            raise NotImplementedError(f"{self!r} has no CDF, since its outcome is not one number")
        y = torch.as_tensor(value, device=self._f.device)
        if self._family.has_logits:
            return torch.where(y < 0, 0.0, torch.where(y >= 1, 1.0, self.log_prob(y.detach() * 0).exp()))
        y = y.expand(torch.broadcast_shapes(y.shape, self.batch_shape))
        below = self._each(gibbs.Censored(-inf, y.detach())).exp()
        if not y.requires_grad or self._family.support.is_discrete:
            return below
        density, y = self._each(y.detach()).detach().exp(), y.where(y.isfinite(), 0.0)
        return _Once.apply("cdf", below + (y - y.detach()) * density)

    def icdf(self, value: Tensor) -> Tensor:
        q = torch.as_tensor(value, device=self._f.device)
        y = self._on_device(
            self._host().icdf(entry.detached(q.expand(torch.broadcast_shapes(q.shape, self.batch_shape))))
        )
        if not self.has_rsample:
            return autograd.without_derivative("a quantile", y, q, *self._tensors)
        y = self._following(y)
        if not q.requires_grad:
            return y
        return _Once.apply("icdf", y + (q - q.detach()) * (-self._each(y.detach())).detach().exp())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        seed = int(torch.randint(2**62, (), device="cpu"))
        return self._on_device(self._host().sample(tuple(sample_shape), seed))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError(f"{self!r} has masses, so its draws have no derivative; use sample")
        return self._following(self.sample(sample_shape))

    def entropy(self) -> Tensor:
        return self._summary("entropy")

    mean = property(lambda self: self._summary("mean"))
    mode = property(lambda self: self._summary("mode"))
    variance = property(lambda self: self._summary("var"))

    def _summary(self, name: str) -> Tensor:
        return autograd.without_derivative(
            name, self._on_device(getattr(self._host(), name)()), *self._tensors
        )

    def _host(self) -> gibbs.Distribution:
        given = {name: entry.detached(x) for name, x in self._given.items()}
        return self.loss.given(event_ndim=self._event_ndim, **given)

    def _on_device(self, values: Input) -> Tensor:
        return torch.tensor(values, device=self._f.device)

    def _each(self, y: Input | gibbs.Censored) -> Tensor:
        """log p of each coordinate."""
        return criterion.log_prob(self.loss, y, **self._given, backend=self._backend)

    def _following(self, y: Tensor) -> Tensor:
        """y, as it moves with the parameters while its quantile stays."""
        family, f = self._family, self._f
        moving = {name: x for name, x in self._given.items() if isinstance(x, Tensor) and x.requires_grad}
        if not (moving and torch.is_grad_enabled()):
            return y
        if (family.is_location_scale or family.has_vectors) and moving.keys() <= {
            "f",
            "scale",
            "chol",
            "cov",
        }:
            scale = torch.as_tensor(self._given["scale"]).to(f)
            if family.radial and scale.ndim:
                scale = scale[(..., *[None] * (1 + self._event_ndim))]
            u = ((y - f) / scale).detach().nan_to_num(nan, 0.0, 0.0)
            if family.has_covariance and moving.keys() & {"chol", "cov"}:
                factor = moving["chol"].tril() if "chol" in moving else torch.linalg.cholesky(moving["cov"])
                u = (factor @ torch.linalg.solve_triangular(factor, u[..., None], upper=False).detach())[
                    ..., 0
                ]
            moved = f + scale * u
            return y + (moved - moved.detach())
        if family.has_vectors:
            return autograd.without_derivative("a vector's draw, in its shapes", y, *moving.values())
        with torch.no_grad():
            is_low, log_density = self._each(gibbs.Censored(-inf, y)) < -0.7, self._each(y)
        tail = self._each(gibbs.Censored(y.where(~is_low, -inf), y.where(is_low, inf)))
        # At an end of the support there is no tail, and y stays.
        tail = tail.where(has_tail := tail > -inf, 0.0)
        rate = (tail.detach() - log_density).exp().where(has_tail, 0.0)
        return _Once.apply("a draw or a quantile", y + (tail - tail.detach()) * rate.where(~is_low, -rate))


class _Once(torch.autograd.Function):
    """Marks a value that is right only to first order, so that a second derivative raises."""

    generate_vmap_rule = True

    @staticmethod
    def forward(what: str, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[str, Tensor], output: Tensor) -> None:
        ctx.what = inputs[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: FunctionCtx, upstream: Tensor) -> tuple[None, Tensor]:
        return None, autograd.without_derivative(ctx.what, upstream, *ctx.saved_tensors)
