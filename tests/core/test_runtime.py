import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gibbs
from gibbs import _core
from gibbs._native import runtime

threaded = pytest.mark.skipif(not gibbs.build_info()["openmp"], reason="built without OpenMP")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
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


@threaded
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


@threaded
@on_linux
def test_default_follows_affinity():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import gibbs"
    assert python(code + "; print(gibbs.get_num_threads())") == "1"


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_cgroup_quota(tmp_path, cgroup, files, expected):
    for name, text in {
        "proc/self/cgroup": cgroup,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runtime._cgroup_quota(str(tmp_path)) == expected


def test_quota_limits_the_default(monkeypatch):
    monkeypatch.setattr(runtime, "_cgroup_quota", lambda: 1)
    assert runtime._allowed_cpus() == 1


@threaded
def test_setting_reaches_other_threads_and_yields_to_threadpoolctl():
    code = """
import gibbs
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_limits
gibbs.set_num_threads(6)
print(ThreadPoolExecutor().submit(gibbs.get_num_threads).result())
for limit in 2, 9:
    with threadpool_limits(limit):
        print(gibbs.get_num_threads())
"""
    assert python(code, OMP_NUM_THREADS="4").split() == ["6", "2", "6"]


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)])
def test_bad_thread_count(n, error):
    with pytest.raises(error, match="n must be"):
        gibbs.set_num_threads(n)


@threaded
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
    heavy = {"narwhals", "scipy", "torch", "sklearn", "pandas", "dask", "matplotlib"}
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
