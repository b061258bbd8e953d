"""How a family's ℓ is evaluated, and what is known of its form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gibbs._base.arrays import Array, Values, broadcast_shape
from gibbs._core import WEIGHTS, Kernel, Signature, evaluate

if TYPE_CHECKING:
    from gibbs._backends.formula import Formula, Switch
    from gibbs._expr.expression import Stated

# Each derivative is given by the positions of one or two of the arguments (y, f, scale, *shapes).
Derivatives: TypeAlias = tuple[tuple[int, ...], ...]
# The value or, if there are derivatives, a tuple of it and them.
Results: TypeAlias = Any
# A larger log Z may cancel against the energy by more than a few roundings. The general path, in float64, has
# remedies for that.
MODERATE_LOG_Z = 8
# The integrator takes a limited number of kinks and jumps, from up to two losses, and finds the rest itself.
MOST_ROOTS = 100


class Energy:
    """The values here are those of a smooth loss with no walls."""

    # That of its generated kernel, if there is one.
    name = ""
    # Gives ℓ and its derivatives, whatever the support.
    kernel: Kernel
    # The expression of ℓ inside the support, unless it could not be traced or is no function of numbers.
    formula: Formula | None = None
    # All the expressions of a family that is declared as a class.
    stated: Stated | None = None
    # Whether `kernel_for` gives log Z and log p too, on the family's own support.
    has_log_z = False
    is_compiled = True
    may_have_breakpoints = False
    # Of classes: the label of a sample to leave out, and the share of each target that is spread evenly.
    ignore_index: int | None = None
    smoothing = 0.0
    # The functions whose zeros are kinks and jumps beyond `breakpoints`, or None if these are unknown.
    switches: Sequence[Switch] | None = ()
    # Counts the operations that overflow at (y, f, scale, *shapes), which tells an accident from a wall.
    count_overflows: Callable[..., int] | None = None
    # What is no single expression, in a framework's operations: log p, from the framework, the arguments'
    # ranges and (y, f, scale, *shapes); or the logits of classes, from the framework and f / scale.
    on_device: Callable[..., Array] | None = None
    # How many that sums for each sample.
    terms_on_device = 1

    def breakpoints(self, f: Values, shape: Mapping[str, Values]) -> Sequence[Values]:
        """The known kinks and jumps: in u for a residual loss, else in y."""
        return ()

    def kernel_for(self, quantity: int, args: tuple[Values, ...]) -> Kernel:
        return self.kernel

    def log_prob_kernel(self, n_args: int) -> Kernel | None:
        """One that takes log Z as a further argument, which saves a pass over each output."""
        return None

    def evaluate(
        self,
        quantity: int,
        args: tuple[Values, ...],
        derivatives: Derivatives,
        event_ndim: int,
        weights: object,
        reduce: str | None,
        out: object,
        signature: Signature,
    ) -> Results:
        kernel = self.kernel_for(quantity, args)
        return evaluate(kernel, quantity, args, derivatives, event_ndim, weights, reduce, out, signature)

    def total_weight(
        self, signature: Signature, args: tuple[Values, ...], weights: object, event_ndim: int
    ) -> float:
        """What a mean over the samples divides by."""
        read = WEIGHTS.read(1.0 if weights is None else weights)
        shape = broadcast_shape((*signature.arguments, WEIGHTS), (*args, read), event_ndim)
        return float(np.broadcast_to(read, shape[: len(shape) - event_ndim]).sum(dtype=np.float64))
