"""Reads a caller's arguments, and chooses the type to work in."""

from __future__ import annotations

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from gibbs._adapters.jax.rendered import Jax, without_derivative
from gibbs._algorithms.device import likelihood
from gibbs._algorithms.device.sums import NotRenderedError
from gibbs._base.arrays import Values
from gibbs._base.storage import public_in
from gibbs._core import as_array
from gibbs._distribution.distribution import Loss
from gibbs._model.censored import Censored, given_ends, holding
from gibbs._model.loss import check_loss, family_of

Input: TypeAlias = "jax.Array | ArrayLike"

jax.tree_util.register_pytree_node(Censored, lambda y: (given_ends(y), None), lambda _, ends: holding(*ends))


@public_in("gibbs.jax")
def log_prob(
    loss: Loss, y: Input | Censored, f: Input, *, scale: Input = 1.0, event_ndim: int = 0, **shape: Input
) -> jax.Array:
    """``loss.given(f, scale=scale, **shape).log_prob(y)`` in JAX's operations, with no call to Python.

    It works under ``jit``, ``vmap``, ``grad`` and ``hessian``. A bad value in a JAX array cannot raise, and
    gives NaN for its sample; so does a numeric log Z that fails its check. The result is float64 if ``f`` or
    another JAX array is, and otherwise float32.

    Parameters
    ----------
    y
        The outcomes, which may be `gibbs.Censored`. Labels, counts and censored ends have no gradient.
    f
        The predictions. Classes are on the last axis.
    scale, event_ndim, **shape
        As in `gibbs.Loss.given`. The scale and shapes may be numbers or arrays.

    Examples
    --------
    >>> import jax, gibbs.jax
    >>> slope = jax.grad(lambda f: gibbs.jax.log_prob(gibbs.Huber(), 3.0, f, scale=2.0))
    >>> float(jax.jit(slope)(0.0))
    0.5
    """
    check_loss(loss)
    family = family_of(loss)
    given = {name: _read(name, x) for name, x in {"f": f, "scale": scale, **shape}.items()}
    for name, parameter in family.shapes.items():
        if parameter.is_data and name in given:
            given[name] = _fixed(name, given[name])
    if isinstance(y, Censored):
        ends = [_fixed("an end of a Censored y", _read("y", end)) for end in given_ends(y)]
    else:
        ends = [_read("y", y) if family.has_slope_in_y else _fixed("y", _read("y", y))]
    arrays = [jnp.asarray(given["f"]), *(x for x in (*ends, *given.values()) if isinstance(x, jax.Array))]
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    fw = Jax(jnp.promote_types(jnp.result_type(float, *floats), np.float32))
    if isinstance(given.get("cov"), jax.Array) and "chol" not in given:
        given["chol"] = _factor(fw.array(given.pop("cov")))
    outcome = likelihood.Ends(*ends) if isinstance(y, Censored) else ends[0]
    point: jax.Array = given.pop("f")
    try:
        return likelihood.log_prob(fw, loss, outcome, point, given.pop("scale"), given, event_ndim)
    except NotRenderedError as error:
        raise TypeError(
            f"gibbs.jax cannot run {loss!r}, because {error}. Outside JAX, loss.given(f).log_prob(y) can"
        ) from None


def _read(name: str, x: Input) -> jax.Array | Values:
    if isinstance(x, jax.Array | int | float):
        return x
    has_arrays = isinstance(x, list | tuple) and any(
        isinstance(item, jax.Array) for item in jax.tree.leaves(x)
    )
    return jnp.asarray(x) if has_arrays else as_array(name, x)


def _fixed(name: str, x: jax.Array | Values) -> jax.Array | Values:
    return without_derivative(name, x) if isinstance(x, jax.Array) and x.dtype.kind == "f" else x


def _factor(cov: jax.Array) -> jax.Array:
    spread = jnp.sqrt(jnp.abs(jnp.diagonal(cov, 0, -2, -1)))
    is_skewed = jnp.abs(cov - cov.mT) > 1e-5 * spread[..., None] * spread[..., None, :]
    return jnp.where(is_skewed.any((-2, -1), keepdims=True), jnp.nan, jnp.linalg.cholesky(cov))
