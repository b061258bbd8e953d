"""Make a loss from a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gibbs._base.storage import public
from gibbs._families.user.building import build, with_log_z
from gibbs._families.user.losses import GeneralUserLoss, ResidualUserLoss
from gibbs._families.user.norm import NormLoss
from gibbs._model.loss import keeping_labels

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gibbs._distribution.distribution import Loss
    from gibbs._families.base import ScalarLoss
    from gibbs._model.support import SupportLike


@public
def from_residual(
    fn: Callable[..., object],
    *,
    support: SupportLike = None,
    breakpoints: ArrayLike | Callable[..., object] = (),
    bounds: Mapping[str, tuple[float, float]] | None = None,
    **shape: ArrayLike,
) -> ScalarLoss:
    """The loss ℓ = fn(u, **shape) of the residual u = (y − f) / scale.

    ``fn`` is called once with symbolic arguments. If it is written in NumPy's elementwise functions, the loss
    is compiled, has exact derivatives, and keeps the values that ``fn`` read from outside at that moment. Any
    other function is called from Python, with a `SlowLossWarning` that says why; see ``loss.compiled``.

    Parameters
    ----------
    fn
        The loss of one sample. It need not be convex, positive or smooth, but on an unbounded support it must
        grow faster than log|u|, or Z is infinite.
    support
        Where y may lie: ``(low, high)``, `Integers` or `Finite`. The default is the whole line.
    breakpoints
        The values of u at kinks, jumps or narrow wells, or a function of the shapes that returns them. The
        kinks and jumps of a compiled loss are found without this.
    bounds
        For each shape named, the interval ``(low, high)`` within which it may be learned.
    **shape
        Named parameters and their values. They can be replaced in `Loss.given`, differentiated and learned.

    Examples
    --------
    >>> loss = gibbs.from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=2.0)
    >>> loss
    from_residual(lambda u, c: np.log1p(np.abs(u) ** c), c=2.0)
    >>> round(float(np.exp(loss.given(0.0).log_partition())), 9)
    3.141592654
    """
    if isinstance(fn, dict) and "marginal" in fn:
        from gibbs._families.user.marginal import restored

        return restored(fn)
    return keeping_labels(build(ResidualUserLoss, fn, support, breakpoints, bounds, shape), shape)


@public
def from_loss(
    fn: Callable[..., object],
    *,
    support: SupportLike = None,
    breakpoints: ArrayLike | Callable[..., object] = (),
    bounds: Mapping[str, tuple[float, float]] | None = None,
    log_z: float | Callable[..., object] | None = None,
    **shape: ArrayLike,
) -> ScalarLoss:
    """The loss ℓ = fn(y, f, **shape), which need not be a function of y − f and has no scale.

    Z is integrated or summed for each prediction, so prefer `from_residual` where it applies. The arguments
    are the same, but ``breakpoints`` are values of y, and as a function they take ``(f, **shape)``.

    Parameters
    ----------
    log_z
        log Z, if you know it: a number, or a function of ``(f, **shape)``. It spares the integrals, but for a
        few across the range in use, by which a false claim raises ValueError.

    Examples
    --------
    An exponential distribution with log rate f:

    >>> loss = gibbs.from_loss(lambda y, f: y * np.exp(f), support=(0, np.inf))
    >>> loss.given([1.0, 2.0]).log_partition().round(9)
    array([-1., -2.])
    """
    loss = keeping_labels(build(GeneralUserLoss, fn, support, breakpoints, bounds, shape), shape)
    return with_log_z(loss, fn.get("log_z") if isinstance(fn, dict) else log_z)


@public
def from_norm(
    fn: Callable[..., object],
    *,
    breakpoints: ArrayLike | Callable[..., object] = (),
    bounds: Mapping[str, tuple[float, float]] | None = None,
    **shape: ArrayLike,
) -> Loss:
    """The loss ℓ = fn(r, **shape) of a vector on the last axis, with r = ‖y − f‖₂ / scale.

    Z is one radial integral in any number of dimensions. The scale and shapes broadcast against the batch.
    The arguments are those of `from_residual`, with ``breakpoints`` as values of r.

    Examples
    --------
    >>> p = gibbs.from_norm(lambda r: r).given([0.0, 0.0])
    >>> float(p.energy([3.0, 4.0])), round(float(np.exp(p.log_partition()) / np.pi), 9)
    (5.0, 2.0)
    """
    return keeping_labels(build(NormLoss, fn, None, breakpoints, bounds, shape), shape)
