"""One call of ``log_prob`` on NumPy arrays, and the products with its derivatives that autograd asks for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gibbs._algorithms import likelihood
from gibbs._algorithms.outcomes import with_outcome
from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._core import ENERGY, LOG_PROB, WEIGHTS
from gibbs._distribution.distribution import Loss
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Censored
from gibbs._model.family import Family
from gibbs._model.loss import family_of

# The name of the upper end of a censored y, where that travels as two arrays.
HIGH = "y.high"


class Call(NamedTuple):
    """All but the tensors, which are the arguments in ``names``."""

    loss: Loss
    names: tuple[str, ...]
    constants: dict[str, ArrayLike]
    event_ndim: int
    reduce: str | None
    # "log_prob", its negative "nll", or "energy".
    quantity: str

    def evaluate(self, arrays: Sequence[Array], wanted: Sequence[int]) -> tuple[Sequence[Array], float]:
        """The value and its gradients in the ``wanted`` arrays, and the sign that all still need."""
        return self._evaluate(self._by_name(arrays), wanted, self.reduce)

    def pull_back(self, arrays: Sequence[Array], wanted: Sequence[int], upstream: Array) -> list[Array]:
        """The gradients of the sum of ``upstream * value``."""
        if self.reduce is not None:
            (_, *gradients), sign = self.evaluate(arrays, wanted)
            return [_scaled(gradient, sign * float(upstream)) for gradient in gradients]
        arguments = self._by_name(arrays)
        own_weights = arguments.get("weights")

        def weighted(weights: Values, factor: Values) -> list[Array]:
            if own_weights is not None:
                weights = weights * np.asarray(own_weights)
            (_, *gradients), sign = self._evaluate(arguments | {"weights": weights}, wanted, "sum")
            return [_scaled(gradient, sign * factor) for gradient in gradients]

        # The kernels take the upstream gradient as weights, which must be finite and not negative.
        low, high = (float(upstream.min()), float(upstream.max())) if upstream.size else (0.0, 0.0)
        if not -np.inf < low <= high < np.inf:
            upstream = np.where(np.isfinite(upstream), upstream, np.nan)
        elif low == high != 0:
            return weighted(abs(low), np.sign(low))
        elif low >= 0 or high <= 0:
            return weighted(np.abs(upstream), 1.0 if low >= 0 else -1.0)
        if all(self._is_per_sample(self.names[i], arrays[i], upstream.shape) for i in wanted):
            return weighted(np.abs(upstream), np.sign(upstream))
        parts = zip(
            weighted(np.maximum(upstream, 0), 1.0), weighted(np.maximum(-upstream, 0), 1.0), strict=True
        )
        return [positive - negative for positive, negative in parts]

    def pull_back_twice(
        self,
        arrays: Sequence[Array],
        first: Sequence[int],
        upstream: Array,
        along: Sequence[Array],
        second: Sequence[int],
    ) -> list[Array]:
        """The gradients of ``along · pull_back(first)``: in the ``second`` arrays, then in ``upstream``."""
        if not family_of(self.loss).is_scalar:
            raise NotImplementedError(
                f"the kernels cannot give the second derivative of {type(self.loss).__name__}, whose "
                'predictions are rows. backend="torch" can, if the loss was traced'
            )
        arguments = self._by_name(arrays)
        if isinstance(y := arguments["y"], Censored):
            arguments |= {"y": y.low, HIGH: y.high}
        family, args, weights = self._split(arguments, self.event_ndim)
        signature, each = family.signature, 1.0 if weights is None else weights
        shape = broadcast_shape((*signature.arguments, WEIGHTS), (*args, each), self.event_ndim)
        batch_shape = shape[: len(shape) - self.event_ndim]
        of_batch = {argument.name for argument in signature.arguments if argument.per_sample} | {"weights"}

        def aligned(name: str, array: ArrayLike) -> Array:
            padding = self.event_ndim if name in of_batch and np.ndim(array) else 0
            return np.reshape(array, np.shape(array) + (1,) * padding)

        quantity, factor = self._in_kernel_terms()
        if self.reduce == "mean":
            total = np.broadcast_to(each, batch_shape).sum(dtype=np.float64)
            factor /= float(total) or np.nan
        # With every array as large as the result, no derivative is summed over samples.
        rows = {argument.name for argument in signature.arguments if argument.row_axes}
        spread = {
            name: np.broadcast_to(aligned(name, value), shape + np.shape(value)[-1:] * (name in rows))
            if np.ndim(value) or name in self.names
            else value
            for name, value in arguments.items()
        }
        family, args, weights = self._split(spread, 0)
        pairs = sorted({(min(i, j), max(i, j)) for i, j in product(first, second)})
        keys = [*((i,) for i in first), *pairs]
        positions = tuple(tuple(family.position(self.names[i]) for i in key) for key in keys)
        results = likelihood.evaluate(family, quantity, args, positions, 0, weights)
        found = dict(zip(keys, results[1:], strict=True))
        directions = {i: aligned(self.names[i], v) * factor for i, v in zip(first, along, strict=True)}
        outer = aligned("weights", upstream)
        gradients = []

        def along_all(derivatives: dict[int, Array]) -> Array:
            products = ((self.names[i], v * derivatives[i]) for i, v in directions.items())
            return np.asarray(sum(part.sum(-1) if name in rows else part for name, part in products))

        with np.errstate(all="ignore"):
            for j in second:
                # The axis of a row, such as one of cuts, waits in front.
                axes = (len(shape), 0) if self.names[j] in rows else ((), ())
                terms = along_all({i: np.moveaxis(found[min(i, j), max(i, j)], *axes) for i in first})
                terms = np.moveaxis(np.where(outer == 0, 0, outer * terms), *axes[::-1])
                gradients.append(
                    _summed(terms, aligned(self.names[j], arrays[j]).shape).reshape(arrays[j].shape)
                )
            slopes = along_all({i: found[i,] for i in first})
            return [*gradients, _summed(slopes, outer.shape).reshape(upstream.shape)]

    def _by_name(self, arrays: Sequence[Array]) -> dict[str, ArrayLike]:
        return dict(zip(self.names, arrays, strict=True), **self.constants)

    def _split(
        self, arguments: dict[str, ArrayLike], event_ndim: int
    ) -> tuple[Family, tuple[Values, ...], Values | None]:
        """The family to evaluate, its kernels' arguments, and the weights."""
        rest = arguments.copy()
        y, weights = rest.pop("y"), rest.pop("weights", None)
        outcome = Censored(y, rest.pop(HIGH)) if HIGH in rest else y
        family, args, _ = batch_of(self.loss.given(event_ndim=event_ndim, **rest))
        family, args = with_outcome(
            family, args, outcome, ENERGY if self.quantity == "energy" else LOG_PROB, ()
        )
        return family, args, None if weights is None else WEIGHTS.read(weights)

    def _evaluate(
        self, arguments: dict[str, ArrayLike], wanted: Sequence[int], reduce: str | None
    ) -> tuple[Sequence[Array], float]:
        family, args, weights = self._split(arguments, self.event_ndim)
        derivatives = _positions(family, self.names, tuple(wanted))
        quantity, sign = self._in_kernel_terms()
        results = likelihood.evaluate(family, quantity, args, derivatives, self.event_ndim, weights, reduce)
        return results if wanted else (results,), sign

    def _in_kernel_terms(self) -> tuple[int, float]:
        family = family_of(self.loss)
        # A softmax of f has no log Z, so its energy saves a pass over a large gradient.
        is_normalised = family.has_classes and not family.formulas.class_logits
        if self.quantity == "energy" or (self.quantity == "nll" and is_normalised):
            return ENERGY, 1.0
        return LOG_PROB, -1.0 if self.quantity == "nll" else 1.0

    def _is_per_sample(self, name: str, array: Array, batch_shape: tuple[int, ...]) -> bool:
        own_axes = self.event_ndim + family_of(self.loss).f.row_axes
        return name == "f" and array.shape[: array.ndim - own_axes] == batch_shape


@lru_cache(64)
def _positions(family: Family, names: tuple[str, ...], wanted: tuple[int, ...]) -> tuple[tuple[int], ...]:
    return tuple((family.position(names[i]),) for i in wanted)


def _scaled(gradient: Array, factor: Values) -> Array:
    """Multiply a fresh gradient, in place, by a number or by one for each of its leading elements."""
    gradient = np.asarray(gradient)
    if np.ndim(factor) or factor != 1:
        with np.errstate(all="ignore"):
            gradient *= np.reshape(
                factor, np.shape(factor) + (1,) * (gradient.ndim - np.ndim(factor))
            ).astype(gradient.dtype)
    return gradient


def _summed(terms: Values, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from ``shape``."""
    padded = (1,) * (np.ndim(terms) - len(shape)) + shape
    return np.asarray(np.sum(terms, tuple(i for i, n in enumerate(padded) if n == 1), np.float64))
