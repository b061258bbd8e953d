"""Runs one hand-fused formula under each array library."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special
from harness import BARE_PASS, Call, optional

torch, jax, numba = optional("torch"), optional("jax"), optional("numba")
NUMPY = SimpleNamespace(**vars(np), sigmoid=scipy.special.expit, lgamma=scipy.special.gammaln)


def with_torch(formula: Callable[..., Any], *arrays: np.ndarray, compiled: bool = False) -> Call | None:
    if torch is None:
        return None
    tensors = [torch.from_numpy(array) for array in arrays]
    if compiled:
        # Otherwise a formula seen with other shapes is compiled for any shape, which is slower.
        torch.compiler.reset()
        formula = torch.compile(formula, fullgraph=True, dynamic=False)
    return lambda: formula(torch, *tensors)


def with_jax(formula: Callable[..., Any], *arrays: np.ndarray) -> Call | None:
    if jax is None:
        return None
    xp = SimpleNamespace(
        **vars(jax.numpy), sigmoid=jax.nn.sigmoid, lgamma=jax.lax.lgamma, digamma=jax.lax.digamma
    )
    compiled, placed = jax.jit(lambda *args: formula(xp, *args)), [jax.device_put(a) for a in arrays]
    return lambda: jax.block_until_ready(compiled(*placed))


def array_peers(formula: Callable[..., Any], *arrays: np.ndarray) -> dict[str, Call | None]:
    """``formula(xp, *arrays)`` under NumPy, PyTorch, torch.compile and jax.jit; ``xp`` is the library."""
    return {
        "NumPy": lambda: formula(NUMPY, *arrays),
        "torch": with_torch(formula, *arrays),
        "torch.compile": with_torch(formula, *arrays, compiled=True),
        "JAX": with_jax(formula, *arrays),
    }


def numba_loop(loop: Callable[..., Any], *arrays: np.ndarray) -> Call | None:
    """A function with a ``numba.prange`` loop, compiled with every option that helps."""
    if numba is None:
        return None
    compiled = numba.njit(loop, parallel=True, fastmath=True, error_model="numpy")
    return lambda: compiled(*arrays)


def with_numba(sample: Callable[..., tuple[float, float]], y: np.ndarray, f: np.ndarray) -> Call | None:
    """``sample(y, f) -> (log_prob, gradient)`` in a parallel loop, into arrays that are reused."""
    if numba is None:
        return None
    inlined = numba.njit(sample, fastmath=True, inline="always", error_model="numpy")

    def loop(y, f, value, grad):
        for i in numba.prange(len(y)):
            value[i], grad[i] = inlined(y[i], f[i])
        return value, grad

    return numba_loop(loop, y, f, np.empty_like(f), np.empty_like(f))


def _pass_over_2(a, out):
    for i in numba.prange(len(a)):
        out[i] = a[i]


def _pass_over_4(a, b, out_a, out_b):
    for i in numba.prange(len(a)):
        out_a[i], out_b[i] = a[i], b[i]


def _pass_over_5(a, b, c, out_a, out_b):
    for i in numba.prange(len(a)):
        out_a[i], out_b[i] = a[i], b[i] + c[i]


def _pass_over_6(a, b, c, out_a, out_b, out_c):
    for i in numba.prange(len(a)):
        out_a[i], out_b[i], out_c[i] = a[i], b[i], c[i]


def bare_pass(*arrays: np.ndarray) -> tuple[str, Call] | None:
    """The limit that memory sets: one parallel loop that copies the first half of the arrays to the rest."""
    loop = {2: _pass_over_2, 4: _pass_over_4, 5: _pass_over_5, 6: _pass_over_6}[len(arrays)]
    call = numba_loop(loop, *(array.reshape(-1) for array in arrays))
    return call and (BARE_PASS, call)
