"""The CPUs that this process may use: its affinity, OpenMP's places and its cgroup's quota."""

from __future__ import annotations

import ctypes
import importlib
import math
import os
import re
from collections.abc import Iterator

_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def load_openmp() -> tuple[int, set[int]]:
    """Load the module that links to OpenMP. Return the number of CPUs, and those that threads are bound to.

    If asked to bind threads, a runtime binds the one that loads it. Every thread and process that Python
    started afterwards would share that core, so this is undone.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1, set()
    allowed = os.sched_getaffinity(0)
    if not any(name in os.environ for name in _BINDING):
        return len(allowed), set()
    # NumPy is first, since its BLAS counts the cores as it loads.
    for name in "numpy", "gibbs._core":
        importlib.import_module(name)
    bound = set(_cpus_in_places())
    os.sched_setaffinity(0, allowed)
    return len(bound or allowed), bound


def _cpus_in_places() -> Iterator[int]:
    """Over every OpenMP runtime in the process, since only the first to be loaded saw all the CPUs."""
    for path in set(re.findall(r" (/.*/lib[gi]?omp5?(?:-\w+)*\.so[.\d]*)$", _read("/proc/self/maps"), re.M)):
        runtime = ctypes.CDLL(path, os.RTLD_NOLOAD)
        for place in range(runtime.omp_get_num_places() if hasattr(runtime, "omp_get_num_places") else 0):
            cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, cpus)
            yield from cpus


def cgroup_quota(root: str = "") -> int | None:
    """The CPUs that the tightest quota allows, under cgroup version 2 or 1."""
    quotas = []
    for folder in _cgroup_folders(root):
        text = _read(f"{folder}/cpu.max")
        words = (text or _read(f"{folder}/cpu.cfs_quota_us") + _read(f"{folder}/cpu.cfs_period_us")).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _cgroup_folders(root: str) -> Iterator[str]:
    """This process's CPU cgroups and their ancestors, whose quotas bind it too."""
    groups = {
        "cgroup" if controllers else "cgroup2": path
        for controllers, path in re.findall(r"^\d+:(.*?):(.*)$", _read(f"{root}/proc/self/cgroup"), re.M)
        if not controllers or "cpu" in controllers.split(",")
    }
    mounts = _read(f"{root}/proc/self/mountinfo")
    for *paths, kind, options in re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+) \S* (\S+)$", mounts, re.M):
        if kind in groups and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container mounts only the part of the hierarchy below `top`, which may not hold this process.
            top, folder = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in paths)
            above, parts = top.rstrip("/").split("/"), groups[kind].rstrip("/").split("/")
            if parts[: len(above)] == above and ".." not in parts[len(above) :]:
                for depth in range(len(above), len(parts) + 1):
                    yield "/".join([root + folder, *parts[len(above) : depth]])


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
