"""Chooses the instruction set and the number of threads."""

from __future__ import annotations

import math
import operator
import os
import warnings
from collections.abc import Iterator
from typing import Any

from gibbs._core import (
    available_isas,
    get_isa,
    get_threads,
    has_openmp,
    note_openmp_default,
    set_isa,
    set_threads,
)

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


def build_info() -> dict[str, Any]:
    """The instruction set in use (``"simd"``), whether OpenMP is built in, and the threads in use.

    Examples
    --------
    >>> sorted(gibbs.build_info())
    ['openmp', 'simd', 'threads']
    """
    return {"simd": get_isa(), "openmp": has_openmp(), "threads": get_num_threads()}


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _cgroup_folders(root: str) -> Iterator[str]:
    """This process's CPU cgroups and their ancestors, whose quotas bind it too."""
    for line in _words(f"{root}/proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or "cpu" in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield f"{root}/sys/fs/cgroup/{controllers}" + "/".join(parts[: depth + 1])


def _cgroup_quota(root: str = "") -> int | None:
    """The CPUs that the tightest quota allows, under cgroup version 2 or 1."""
    quotas = []
    for folder in _cgroup_folders(root):
        words = _words(f"{folder}/cpu.max")
        words = words or _words(f"{folder}/cpu.cfs_quota_us") + _words(f"{folder}/cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _threads_from_environment() -> int | None:
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(first), _MOST_THREADS) if first.isdecimal() and int(first) else None


def _allowed_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _cgroup_quota() or cpus)


def _chosen_isa() -> str:
    available = available_isas()
    name = os.environ.get("GIBBS_SIMD")
    if not name:
        return [isa for isa in available if isa != "emulated512"][-1]
    if name not in available:
        raise ValueError(f"GIBBS_SIMD must be one of {', '.join(available)} on this machine; got {name!r}")
    return name


set_isa(_chosen_isa())
note_openmp_default(_threads_from_environment())
set_threads(_threads_from_environment() or _allowed_cpus())
if not has_openmp() and _threads_from_environment() != 1:
    # pip hides the compiler's output, so the build's own warning may never have been seen.
    warnings.warn(
        "gibbs was built without OpenMP and runs on one thread; set OMP_NUM_THREADS=1 to silence this",
        stacklevel=2,
    )
