"""log p in JAX's own operations, with gibbs's derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NoReturn

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gibbs._backends.arrays import Framework, Program, render
from gibbs._backends.compiler import Output
from gibbs._base.arrays import Values


class Jax(Framework):
    xp, special = jnp, jax.scipy.special
    # Each term of an integral is kept for the backward pass, in several arrays.
    most_terms = 1 << 22

    def __init__(self, dtype: np.dtype) -> None:
        self.limits = np.finfo(dtype)

    def holds(self, x: object) -> bool:
        return isinstance(x, jax.Array)

    def array(self, x: jax.Array | Values) -> jax.Array:
        return jnp.asarray(x, self.limits.dtype)

    def stop_gradient(self, x: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(x)

    def apply(self, program: Program, *arrays: jax.Array) -> jax.Array:
        return _rendered(program, ((),), *arrays)[0]

    def in_batches(
        self, function: Callable[..., jax.Array], arrays: Sequence[Values], size: int
    ) -> jax.Array:
        shape = jnp.broadcast_shapes(*map(jnp.shape, arrays))
        count = math.prod(shape)
        batches = {
            i: jnp.pad(jnp.broadcast_to(self.array(x), shape).ravel(), (0, -count % size), "edge").reshape(
                -1, size
            )
            for i, x in enumerate(arrays)
            if jnp.ndim(x)
        }
        on_batch = jax.checkpoint(lambda batch: function(*(batch.get(i, x) for i, x in enumerate(arrays))))
        return jax.lax.map(on_batch, batches).ravel()[:count].reshape(shape)

    def take(self, x: jax.Array, places: jax.Array) -> jax.Array:
        shape = jnp.broadcast_shapes(x.shape[:-1], places.shape)
        x, places = jnp.broadcast_to(x, (*shape, x.shape[-1])), jnp.broadcast_to(places.astype(int), shape)
        return jnp.take_along_axis(x, places[..., None], -1)[..., 0]

    def log_softmax(self, x: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(x)

    def solve_lower(self, factor: jax.Array, vectors: jax.Array) -> jax.Array:
        solve = partial(jax.scipy.linalg.solve_triangular, lower=True)
        return jnp.vectorize(solve, signature="(k,k),(k)->(k)")(factor, vectors)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
@partial(jax.jit, static_argnums=(0, 1))
def _rendered(program: Program, outputs: tuple[Output, ...], *arrays: jax.Array) -> list[jax.Array]:
    """JAX's own derivative of the operations would turn a branch that is not taken into NaN."""
    return render(program, outputs, Jax(arrays[0].dtype), arrays)


@partial(_rendered.defjvp, symbolic_zeros=True)
def _rendered_jvp(
    program: Program, outputs: tuple[Output, ...], arrays: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero)}
    following = {(name, i): tuple(sorted((*name, i))) for name in outputs for i in moving}
    wanted = tuple(dict.fromkeys([*outputs, *following.values()]))
    found = dict(zip(wanted, _rendered(program, wanted, *arrays), strict=True))

    def change(name: Output) -> jax.Array:
        terms = (_times.bind(*jnp.broadcast_arrays(x, found[following[name, i]])) for i, x in moving.items())
        return reduce(jnp.add, terms)

    return [found[name] for name in outputs], list(map(change, outputs))


def _multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where((a == 0) | (b == 0), 0, a * b)


def _batched(args: Sequence[jax.Array], axes: Sequence[int | None]) -> tuple[jax.Array, int]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
    return _times.bind(*jnp.broadcast_arrays(*moved)), 0


# A product in which 0 beats NaN, so that a sample that is masked out spoils no gradient. It is a primitive
# because JAX could not tell that it is linear, and so would not transpose it.
_times = Primitive("gibbs_times")
_times.def_impl(_multiply)
_times.def_abstract_eval(lambda a, b: b)
mlir.register_lowering(_times, mlir.lower_fun(_multiply, multiple_results=False))
batching.primitive_batchers[_times] = _batched
ad.defbilinear(
    _times, lambda upstream, a, b: _times.bind(upstream, b), lambda upstream, a, b: _times.bind(a, upstream)
)


def without_derivative(name: str, x: jax.Array) -> jax.Array:
    """x, whose derivative raises and is not 0."""

    def refuse(*_: object) -> NoReturn:
        raise ValueError(f"{name} has no derivative under this loss: pass it through jax.lax.stop_gradient")

    same = jax.custom_jvp(lambda x: x)
    same.defjvp(refuse)
    return same(x)
