import importlib.util
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gibbs
from gibbs import _core
from gibbs._native.cpus import cgroup_quota

with_openmp = pytest.mark.skipif(not gibbs.build_info()["openmp"], reason="built without OpenMP")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
two_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores, on Linux"
)
WORK = """
import os, numpy as np, gibbs
def work(n=10**6): return gibbs.LogCosh().given(np.arange(n) / n).log_prob(0.0, reduce="sum")
def n_threads(): return len(os.listdir("/proc/self/task"))
"""


def python(code, **variables):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("OMP_NUM_THREADS", "GIBBS_SIMD")
    } | variables
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    return done.stdout.strip() if done.returncode == 0 else done.stderr


@pytest.mark.parametrize("name", _core.available_isas())
def test_instruction_set_from_the_environment(name):
    assert python("import gibbs; print(gibbs.build_info()['simd'])", GIBBS_SIMD=name) == name


def test_unknown_instruction_set():
    assert "GIBBS_SIMD must be one of baseline" in python("import gibbs", GIBBS_SIMD="sse9")


@on_linux
def test_the_widest_instruction_set_is_the_default():
    with open("/proc/cpuinfo") as file:
        flags = set(file.read().split())
    expected = (
        "avx512" if {"avx512dq", "avx512vl"} <= flags else "avx2" if {"avx2", "fma"} <= flags else "baseline"
    )
    assert python("import gibbs; print(gibbs.build_info()['simd'])") == expected


@on_linux
def test_threads_really_started():
    code = f"""{WORK}
from threadpoolctl import threadpool_limits
before = n_threads()
work(100); print(n_threads() - before)
with threadpool_limits(1, "openmp"):
    work(); print(n_threads() - before)
work(); print(n_threads() - before)
gibbs.set_num_threads(5)
work(); print(n_threads() - before)
"""
    assert python(code, OMP_NUM_THREADS="3").split() == ["0", "0", "2", "4"]


@on_linux
def test_default_follows_affinity():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import gibbs"
    assert python(code + "; print(gibbs.get_num_threads())") == "1"


@with_openmp
def test_only_one_module_uses_openmp():
    files = Path(gibbs.__file__).parent.rglob("*" + Path(_core.__file__).suffix)
    users = {path.name for path in files if re.search(rb"GOMP_|__kmpc_|lib[gi]?omp", path.read_bytes())}
    assert {name.partition(".")[0] for name in users} == {"_core"}


@with_openmp
@two_cores
@pytest.mark.parametrize("first", ["", "import sklearn"], ids=["alone", "after another runtime"])
@pytest.mark.parametrize(
    "setting", [{"OMP_PROC_BIND": "true"}, {"OMP_PROC_BIND": "master"}, {"OMP_PLACES": "threads"}], ids=str
)
def test_bound_threads_have_every_core(first, setting):
    code = f"""import os, numpy
allowed = os.sched_getaffinity(0)
{first}
own = os.sched_getaffinity(0)
{WORK}
before = set(os.listdir("/proc/self/task"))
print(gibbs.get_num_threads())
gibbs.set_num_threads(2)
work()
(worker,) = set(os.listdir("/proc/self/task")) - before
print(os.sched_getaffinity(0) == own, os.sched_getaffinity(int(worker)) - {{min(allowed)}} != set())
"""
    cpus = len(os.sched_getaffinity(0))
    assert python(code, **setting).split() == [str(min(cpus, cgroup_quota() or cpus)), "True", "True"]


@two_cores
def test_binding_stays_within_the_affinity():
    code = "import os; os.sched_setaffinity(0, [max(os.sched_getaffinity(0))]); import gibbs"
    assert python(code + "; print(gibbs.get_num_threads())", OMP_PROC_BIND="true") == "1"


V2 = "/ /cg rw shared:4 - cgroup2 cgroup2 rw"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@on_linux
@pytest.mark.parametrize(
    ("cgroup", "mount", "files", "expected"),
    [
        ("0::/a/b", V2, {"cg/a/b/cpu.max": "max 100000"}, None),
        ("0::/a/b", V2, {"cg/a/b/cpu.max": "800000 100000", "cg/a/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", V2, {"cg/a/cpu.max": "200000 100000", "cg/a/c/cpu.max": "100000 100000"}, 2),
        ("0::/", V2, {"cg/cpu.max": "50000 100000"}, 1),
        ("0::/../b", V2, {"cg/cpu.max": "50000 100000", "b/cpu.max": "50000 100000"}, None),
        ("0::/a b:c", r"/ /c\040g rw - cgroup2 none rw", {"c g/a b:c/cpu.max": "200000 100000"}, 2),
        ("3:cpu:/", "/ /cg rw - cgroup cgroup rw,cpu", v1("cg", -1), None),
        ("3:cpuacct,cpu:/a\n0::/", "/ /cg rw - cgroup cgroup rw,cpuacct,cpu", v1("cg", 200000), 2),
        ("3:cpu:/pod/a", "/pod /cg rw - cgroup cgroup rw,cpu", v1("cg", 400000) | v1("cg/a", 150000), 2),
        ("3:cpu:/pod2", "/pod /cg rw - cgroup cgroup rw,cpu", v1("cg", 100000), None),
        ("3:cpu:/\n2:cpuset:/a", "/ /cg rw - cgroup cgroup rw,cpu", v1("cg/a", 100000), None),
    ],
    ids=[
        *("none", "parent", "sibling", "namespace", "outside the namespace", "odd names"),
        *("v1 none", "v1 hybrid", "v1 nested in a container", "v1 outside the mount", "v1 other controller"),
    ],
)
def test_cgroup_quota(tmp_path, cgroup, mount, files, expected):
    for name, text in {
        "proc/self/cgroup": cgroup,
        "proc/self/mountinfo": f"7 1 0:3 {mount}",
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(str(tmp_path)) == expected


@two_cores
def test_quota_limits_the_default():
    code = """
import importlib, gibbs
gibbs._native.cpus.cgroup_quota = lambda: 1
print(importlib.reload(gibbs._native.runtime).get_num_threads())
"""
    assert python(code) == "1"


@pytest.mark.parametrize("imports", ["gibbs, threadpoolctl", "threadpoolctl, gibbs"])
def test_setting_reaches_other_threads_and_yields_to_threadpoolctl(imports):
    code = f"""
import {imports}
from concurrent.futures import ThreadPoolExecutor
gibbs.set_num_threads(6)
for limit in 2, 4, 9:
    with threadpoolctl.threadpool_limits(limit):
        print(gibbs.get_num_threads(), ThreadPoolExecutor().submit(gibbs.get_num_threads).result())
with threadpoolctl.threadpool_limits(3):
    with threadpoolctl.threadpool_limits(1):
        gibbs.set_num_threads(7)
    print(gibbs.get_num_threads())
print(gibbs.get_num_threads())
"""
    assert python(code, OMP_NUM_THREADS="4").split() == ["2", "6", "4", "6", "6", "6", "3", "7"]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch_has_its_own_count():
    code = """
import torch, gibbs, threadpoolctl
torch.set_num_threads(1)
print(gibbs.get_num_threads())
with threadpoolctl.threadpool_limits(1):
    print(gibbs.get_num_threads())
gibbs.set_num_threads(5)
print(gibbs.get_num_threads(), torch.get_num_threads())
"""
    assert python(code, OMP_NUM_THREADS="3").split() == ["3", "1", "5", "1"]


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)])
def test_bad_thread_count(n, error):
    with pytest.raises(error, match="n must be"):
        gibbs.set_num_threads(n)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
# scikit-learn sets this variable, which turns off the fork handler of LLVM's OpenMP.
@pytest.mark.parametrize("init_at_fork", ["TRUE", "FALSE"])
def test_no_hang_after_a_fork(init_at_fork):
    code = f"""{WORK}
import signal
expected = work()
for _ in range(2):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(work() != expected))
    print(os.waitpid(child, 0)[1], work() == expected)
"""
    assert python(code, OMP_NUM_THREADS="2", KMP_INIT_AT_FORK=init_at_fork).split() == ["0", "True"] * 2


def test_several_python_threads():
    rng = np.random.default_rng(0)
    jobs = [(gibbs.StudentT(df), *rng.normal(size=(2, 100_000))) for df in range(1, 17)]

    def compute(job):
        return job[0].given(job[1]).log_prob_and_grad(job[2], "df", reduce="sum")

    with threadpool_limits(1):
        expected = [compute(job) for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compute, jobs * 4)) == expected * 4


def test_import_loads_neither_scipy_nor_a_framework():
    heavy = {"narwhals", "scipy", "torch", "sklearn", "pandas", "dask", "matplotlib", "threadpoolctl"}
    heavy |= {"numpy.ma", "numpy.random"}
    code = f"import sys, gibbs; print({heavy} & set(sys.modules))"
    assert python(code) == "set()"


def test_subnormals_are_not_flushed():
    assert np.float64(1e-310) * 2 > 0
    assert gibbs.AbsoluteError().given(0.0).energy(1e-310) == 1e-310


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "loss",
    [gibbs.Huber(), gibbs.Barron(0.5), gibbs.from_residual(lambda u: np.log1p(u * u) + np.abs(u))],
    ids=["formula", "integrated", "traced"],
)
def test_the_longest_blocks_agree_with_short_ones(loss, dtype):
    n = 2**19 + 77
    y, f, scale = np.random.default_rng(0).uniform(0.5, 3, (3, n)).astype(dtype)
    # Rare cases: many in one block, and one at the end.
    y[9000:17_000], y[20_000:29_000], y[-1] = np.nan, np.finfo(dtype).max / 4, np.inf
    for varies in False, True:

        def results(part, varies=varies):
            return loss.given(f[part], scale=scale[part] if varies else 1.5).log_prob_and_grad(y[part])

        pieces = [results(slice(start, start + 100_000)) for start in range(0, n, 100_000)]
        np.testing.assert_array_equal(results(slice(None)), np.hstack(pieces))
