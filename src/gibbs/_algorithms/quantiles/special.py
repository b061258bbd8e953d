"""Tails of the gamma and Student distributions in log space, where SciPy's underflow or lose digits."""

from collections.abc import Callable

import numpy as np
from scipy import special

from .law import LN2, Floats, log_complement

# Far out, a tail is exp(-s) times a factor that barely changes, which is what Gauss-Laguerre integrates.
LAGUERRE = tuple(zip(*special.roots_laguerre(32), strict=True))
LEGENDRE_NODES, LEGENDRE_WEIGHTS = special.roots_sh_legendre(6)


def laguerre(factor: Callable[[float], Floats]) -> Floats:
    """The integral of exp(-s) factor(s) over s > 0."""
    return np.asarray(sum(weight * factor(node) for node, weight in LAGUERRE))


def log_gamma_tails(a: Floats, x: Floats, log_front: Callable[[np.ndarray], Floats]) -> tuple[Floats, Floats]:
    """log P(a, x) and log Q(a, x). ``log_front(which)`` gives log(x^a exp(-x) / Γ(a)) for those samples."""
    gap = x - a
    far = np.isfinite(x) & (((np.abs(gap) > 30) & (gap * gap > 16 * x)) | ((x < 1e-3) & (a >= 1)))
    is_upper = x > np.where(a < 1, np.exp(-LN2 / a) * 0.75, a - 0.3)
    log_small = np.empty(len(x))
    for which, tail in ((is_upper & ~far, special.gammaincc), (~is_upper & ~far, special.gammainc)):
        log_small[which] = np.log(tail(a[which], x[which]))
    if far.any():
        gap, x = gap[far], x[far]
        rest = laguerre(lambda s: np.exp(-x * (np.expm1(s / gap) - s / gap)))
        log_small[far] = log_front(far) + np.log(rest / np.abs(gap))
    log_large = log_complement(log_small)
    return np.where(is_upper, log_large, log_small), np.where(is_upper, log_small, log_large)


def student_log_base(size: Floats, df: Floats) -> Floats:
    """log(1 + size² / df), without overflow."""
    ratio = size / np.sqrt(df)
    return np.where(ratio < 1e100, np.log1p(ratio * ratio), 2 * np.log(size) - np.log(df))


def student_log_tail(size: Floats, df: Floats, log_z: Floats) -> Floats:
    """log P(T > size), for a finite df whose density has the normaliser exp(log_z)."""
    log_base = student_log_base(size, df)
    far = (df * log_base > 60) | (log_base > 40)
    # SciPy's stdtr loses half its digits close to 0 at some df.
    near = size < 0.1 * np.minimum(np.sqrt(df), 1)
    between = ~far & ~near
    log_tail = np.empty(len(size))
    log_tail[between] = np.log(special.stdtr(df[between], -size[between]))
    if near.any():
        u, v = size[near], df[near]
        densities = np.exp(-(v + 1) / 2 * np.log1p((LEGENDRE_NODES[:, None] * u) ** 2 / v) - log_z[near])
        log_tail[near] = np.log(0.5 - u * np.einsum("i,ij", LEGENDRE_WEIGHTS, densities))
    if far.any():
        df, log_base = df[far], log_base[far]
        rest = laguerre(lambda s: 1 / np.sqrt(-df * np.expm1(-log_base - 2 * s / df)))
        log_tail[far] = np.log(rest) - df * log_base / 2 - log_z[far]
    return log_tail
