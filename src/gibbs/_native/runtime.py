"""Chooses the instruction set and the number of threads."""

# ruff: noqa: E402 (the affinity is read before gibbs._core is loaded)
from __future__ import annotations

import operator
import os

from gibbs._native.cpus import cgroup_quota, load_openmp

_CPUS, _BOUND_CPUS = load_openmp()

from gibbs._core import add_bound_cpu, available_isas, get_isa, get_threads, has_openmp, set_isa, set_threads
from gibbs._native.limits import register_with_threadpoolctl

_MOST_THREADS = 1024


def set_num_threads(n: int) -> None:
    """Set how many threads gibbs may use, for the whole process.

    Results do not depend on it. A lower limit set through ``threadpoolctl`` wins.

    Examples
    --------
    >>> before = gibbs.get_num_threads()
    >>> gibbs.set_num_threads(1)
    >>> gibbs.get_num_threads()
    1
    >>> gibbs.set_num_threads(before)
    """
    try:
        count = operator.index(n)
    except TypeError:
        raise TypeError(f"n must be an integer; got {n!r}") from None
    if not 1 <= count <= _MOST_THREADS:
        raise ValueError(f"n must be from 1 to {_MOST_THREADS} threads; got {n}")
    set_threads(count)


def get_num_threads() -> int:
    """The number of threads that a large call from this thread would use.

    By default it is ``OMP_NUM_THREADS``, else what CPU affinity and the cgroup quota allow.
    """
    return get_threads()


def build_info() -> dict[str, str | bool | int]:
    """The instruction set in use (``"simd"``), whether the threads are OpenMP's, and their number.

    Examples
    --------
    >>> sorted(gibbs.build_info())
    ['openmp', 'simd', 'threads']
    """
    return {"simd": get_isa(), "openmp": has_openmp(), "threads": get_num_threads()}


def _threads_from_environment() -> int | None:
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(first), _MOST_THREADS) if first.isdecimal() and int(first) else None


def _chosen_isa() -> str:
    available = available_isas()
    name = os.environ.get("GIBBS_SIMD")
    if not name:
        return [isa for isa in available if isa != "emulated512"][-1]
    if name not in available:
        raise ValueError(f"GIBBS_SIMD must be one of {', '.join(available)} on this machine; got {name!r}")
    return name


set_isa(_chosen_isa())
set_threads(_threads_from_environment() or min(_CPUS, cgroup_quota() or _CPUS))
for _cpu in _BOUND_CPUS:
    add_bound_cpu(_cpu)
register_with_threadpoolctl()
