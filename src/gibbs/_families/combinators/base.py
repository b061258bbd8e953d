"""What the combinators share."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms.composition.energy import ComposedEnergy
from gibbs._algorithms.composition.members import Member, Numbers, applied
from gibbs._algorithms.composition.mixture import mixed
from gibbs._algorithms.special import log_complement
from gibbs._base.arrays import Array, Values
from gibbs._base.errors import SlowLossWarning
from gibbs._base.storage import State
from gibbs._core import ENERGY, evaluate
from gibbs._distribution.distribution import Loss
from gibbs._distribution.likelihood import labels_of
from gibbs._families.base import ScalarLoss
from gibbs._families.user import from_loss
from gibbs._model.family import Batch, Combination, Family
from gibbs._model.formulas import Formulas
from gibbs._model.loss import check_loss, family_of, with_shape
from gibbs._model.parameter import Parameter
from gibbs._model.support import Finite, Support, as_argument

if TYPE_CHECKING:
    from gibbs._model.family import Regular


class Combinator(ScalarLoss):
    """Its energy is −log p. It has the inner loss's scale and shapes, under their names, and then its own."""

    # Whether, over a mixture, it is a mixture of itself over the components.
    _takes_mixtures = True
    _takes_cuts = False

    def _set_up(self, loss: Loss, family: Callable[[Family], Family], **own: object) -> None:
        check_loss(loss)
        components, name = family_of(loss).components, type(self).__name__
        inner = components.family if components and self._takes_mixtures else family_of(loss)
        if inner.bins and not self._takes_cuts:
            raise TypeError(f"{name} cannot be made of {loss!r}, whose cuts have an axis of their own")
        if not inner.is_scalar or inner.has_logits:
            raise TypeError(f"{name} has no meaning for {loss!r}: it needs a loss on an amount or a count")
        for shape in own.keys() & loss.shape.keys():
            raise TypeError(f"{name} has a shape named {shape!r}, and so has {loss!r}")
        self._inner, self._family = loss, family(inner)
        if components:
            self._family = mixed(components._replace(family=self._family))
        self._shape = loss.shape | self._frozen(own)
        self._labels = self._family.labelled(labels_of(loss), 0, own)

    @property
    def loss(self) -> Loss:
        """The inner loss."""
        return self._inner

    def __getattr__(self, name: str) -> Values:
        if name in self._shape:
            return self._shape[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _with_shape(self, shape: Mapping[str, ArrayLike]) -> Self:
        other = super()._with_shape(shape)
        other._inner = with_shape(self._inner, **{k: v for k, v in shape.items() if k in self._inner.shape})
        return other

    def _arguments(self) -> State:
        own = {name: value for name, value in super()._arguments().items() if name not in self._inner.shape}
        return {"loss": self._inner, **own}

    def __repr__(self) -> str:
        _, *own = self._arguments().items()
        return f"{type(self).__name__}({self._inner!r}{''.join(f', {k}={v!r}' for k, v in own)})"


def combined(
    name: str,
    combination: Combination,
    support: Support,
    parameters: Sequence[Parameter],
    regular: Regular,
    **formulas: Callable[..., object],
) -> Family:
    """Each formula takes a member of the inner family first, and the combinator's own shapes last."""
    inner = combination.inner
    n_inner = len(inner.parameters)
    n_own = len(parameters) - n_inner

    def stated(formula: Callable[..., object], *args: Array) -> object:
        points, given = args[: -len(parameters)], args[-len(parameters) :]
        scale = () if inner.has_scale else (np.ones(()),)
        return formula(Numbers(inner, (given[0], *scale, *given[1:n_inner])), *points, *given[n_inner:])

    def log_mass(member: Member, low: Values, high: Values, *own: Array) -> Array:
        return np.minimum(combination.log_mass(member, low, high, 1.0, *own), 0.0)

    def log_tails(member: Member, y: Array, *own: Array) -> tuple[Array, ...]:
        tails = np.array([log_mass(member, -np.inf, y, *own), log_mass(member, y, np.inf, *own)])
        return tuple(np.where(tails > tails[::-1], log_complement(tails[::-1]), tails))

    def energy(member: Member, y: Array, *own: Array) -> Array:
        return -combination.log_prob(member, y, 1.0, *own)

    # A few outcomes are simply summed.
    if isinstance(support, Finite):
        formulas.pop("quantile")
    else:
        formulas |= {"log_mass": log_mass, "log_tails": log_tails}
    name = f"{name}_{inner.energy.name}"
    return Family(
        name.partition("_")[0],
        support,
        tuple(parameters),
        ComposedEnergy(name, energy, inner, len(inner.signature.names) + n_own),
        Formulas(**{key: partial(stated, formula) for key, formula in formulas.items()}),  # type: ignore[arg-type]
        has_log_z=True,
        combination=combination,
        regular=regular,
    )


def reshaped(
    inner: Family, energy: Callable[[Callable[[Array], Array], Array], Array], support: Support
) -> Regular:
    """The family with ``energy(the inner ℓ, y)``, written as a user would write it."""

    def function(y: Array, f: Array, **named: Array) -> Array:
        def inner_energy(at: Array) -> Array:
            args, formula = (f, *named.values()), inner.energy.formula
            if formula is None:
                return evaluate(inner.energy.kernel, ENERGY, tuple(np.asarray(x, float) for x in (at, *args)))
            return applied(formula.expression, (at - f) / args[1] if inner.is_residual else at, *args)

        return energy(inner_energy, y)

    with warnings.catch_warnings():
        # The inner loss has already said so.
        warnings.simplefilter("ignore", SlowLossWarning)
        # Errors show these names, and "scale" itself is reserved.
        ones = dict.fromkeys(["inner_scale", *inner.shapes], 1.0)
        loss = from_loss(function, support=as_argument(support), breakpoints=(), bounds=None, **ones)
    return lambda args: Batch(family_of(loss), (args[0], 1.0, *args[1 : 1 + len(ones)]))
