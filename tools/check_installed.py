"""Check the gibbs that this Python imports: the README's example, then every kernel against known answers.

It needs only NumPy and SciPy, and is quick enough to run under an emulator.
"""

import argparse
import importlib
import os
import platform
import re
import signal
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run_readme_example() -> None:
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S)
    assert example, "README.md has no example"
    exec(compile(example[1], "README.md", "exec"), {"__name__": "__main__"})


def check_kernels() -> None:
    import numpy as np
    from scipy import special, stats

    import gibbs

    def close(found: object, expected: object, tolerance: float = 1e-9) -> None:
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)

    rng = np.random.default_rng(0)
    y, f = rng.normal(size=(2, 1001))
    student = stats.t(4, f)
    traced = gibbs.from_residual(lambda u, df: (df + 1) / 2 * np.log1p(u**2 / df), df=4.0)
    for dtype, tolerance in (np.float64, 1e-9), (np.float32, 2e-5):
        for loss in gibbs.StudentT(4.0), traced:
            logp, grad = loss.given(f.astype(dtype)).log_prob_and_grad(y.astype(dtype))
            close([logp, grad], [student.logpdf(y), 5 * (y - f) / (4 + (y - f) ** 2)], tolerance)
        for classes in 3, 100:
            logits = rng.normal(size=(50, classes))
            p, logp = gibbs.CrossEntropy().given(logits.astype(dtype)), special.log_softmax(logits, axis=1)
            close(p.log_prob(np.ones(50, int)), logp[:, 1], tolerance)
            close(p.entropy(), stats.entropy(np.exp(logp), axis=1), tolerance)
    close(traced.given(f).cdf(y), student.cdf(y))
    close(traced.given(f).icdf(0.9), student.ppf(0.9))
    close(
        gibbs.StudentT(4.0, support=(0, np.inf)).given(f).log_prob(1.0), student.logpdf(1) - student.logsf(0)
    )
    close(gibbs.kl_divergence(traced.given(0.0), gibbs.SquaredError().given(0.0)),
          2 + np.log(np.pi) / 2 - stats.t(4).entropy(), 1e-8)  # fmt: skip
    rows = rng.normal(size=(1001, 3))
    for loss in gibbs.Mahalanobis(np.eye(3)), gibbs.from_norm(lambda r: r * r / 2):
        close(loss.given(np.zeros(3)).log_prob(rows), stats.norm.logpdf(rows).sum(axis=1))
    fit = gibbs.fit(gibbs.SquaredError(), rows, y, intercept=False)
    close(fit.coef, np.linalg.lstsq(rows, y)[0])


def check_statistics() -> None:
    """A censored Gamma regression recovers its coefficients, and the true noise ranks first."""
    import numpy as np

    import gibbs

    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = rng.gamma(3.0, np.exp(X @ [0.5, -0.25]) / 3)
    fit = gibbs.fit(gibbs.Gamma(), X, gibbs.Censored(np.minimum(y, 2), np.where(y < 2, y, np.inf)))
    np.testing.assert_allclose(fit.coef, [0.5, -0.25], atol=0.05)
    assert gibbs.rank_losses(y, np.exp(fit.predict(X)), rng=0).best.startswith("Gamma")


def check_threads() -> None:
    """A second thread does its share of the work, and changes no bit."""
    import numpy as np

    import gibbs

    p = gibbs.LogCosh().given(np.linspace(-3, 3, 1 << 20))
    gibbs.set_num_threads(1)
    alone = p.log_prob(0.5, reduce="sum")
    gibbs.set_num_threads(2)
    assert gibbs.get_num_threads() == 2
    process, own = time.process_time(), time.thread_time()
    while time.process_time() - process < 0.5:
        assert p.log_prob(0.5, reduce="sum") == alone
    assert time.thread_time() - own < 0.9 * (time.process_time() - process), "no other thread did any work"


def check_fork() -> None:
    """A child does not wait for its parent's threads, whichever OpenMP runtime started them."""
    import numpy as np

    import gibbs

    X = np.random.default_rng(0).normal(size=(20_000, 20))
    y = X[:, 0] + np.sin(np.arange(len(X)))
    expected = gibbs.fit(gibbs.Huber(), X, y).coef
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(not np.allclose(gibbs.fit(gibbs.Huber(), X, y).coef, expected, rtol=0, atol=1e-9))
    assert os.waitpid(child, 0)[1] == 0, "a forked child hung or failed"


def use(framework: str) -> None:
    """Import a framework and start its own OpenMP threads."""
    if framework == "torch":
        assert importlib.import_module("torch").ones(1 << 20).log().sum() == 0
    else:
        points = [[float(i % 2)] for i in range(2000)]
        assert importlib.import_module("sklearn.cluster").KMeans(2, n_init=1).fit(points).inertia_ == 0


def widest_simd() -> str | None:
    """What the operating system says of the processor, where it is Linux."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return "baseline"
    if not os.path.exists("/proc/cpuinfo"):
        return None
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if {"avx512f", "avx512dq", "avx512vl", "avx512bw"} <= flags:
        return "avx512"
    return "avx2" if {"avx2", "fma"} <= flags else "baseline"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    frameworks = {"nargs": "+", "default": [], "choices": ["torch", "sklearn"]}
    parser.add_argument("--first", **frameworks, help="use these before gibbs is imported")
    parser.add_argument("--then", **frameworks, help="use these just after it is imported")
    parser.add_argument("--simd", default=widest_simd(), help="the instruction set that must be chosen")
    parser.add_argument("--no-openmp", action="store_true", help="expect gibbs's own threads, as on macOS")
    parser.add_argument("--bundled", action="store_true", help="expect the wheel's own copy of OpenMP")
    options = parser.parse_args()

    for framework in options.first:
        use(framework)
    import gibbs

    info, package = gibbs.build_info(), Path(gibbs.__file__).resolve().parent
    assert package != ROOT / "src/gibbs", "this is the checkout, not an installed copy"
    assert options.simd in (None, info["simd"]), info
    assert info["openmp"] != (options.no_openmp or sys.platform == "darwin"), info
    if options.bundled:
        from threadpoolctl import threadpool_info

        loaded = [Path(pool["filepath"]) for pool in threadpool_info() if pool["user_api"] == "openmp"]
        assert any(path.parent == package.parent / "gibbs_density.libs" for path in loaded), loaded

    if options.then:
        check_threads()
    # Modules that gibbs loads only now may bind to these frameworks' OpenMP.
    for framework in options.then:
        use(framework)
    run_readme_example()
    check_kernels()
    check_statistics()
    check_threads()
    if sys.platform == "linux":
        check_fork()
    print(f"ok: {package} on Python {platform.python_version()}, {platform.machine()}: {info}")


if __name__ == "__main__":
    main()
