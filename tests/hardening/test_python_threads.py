"""Eight Python threads at once get the answers of one, also while modules load and caches fill."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matrix import CASES
from numpy.testing import assert_allclose, assert_array_equal

import gibbs


@pytest.fixture(autouse=True)
def switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def in_eight_threads(job):
    barrier = threading.Barrier(8)

    def start_together(index):
        barrier.wait()
        return job(index)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(start_together, range(8)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_one_loss_shared_by_all(case, set_threads):
    set_threads(2)
    n = 100 if case.support else 20_000

    def job(index):
        y, f, options = case.draw(n, seed=index)
        p, few = case.loss.given(f, **options), case.loss.given(f[:3], **options)
        results = [
            *p.log_prob_and_grad(y),
            p.log_prob(y, reduce="sum"),
            few.entropy(),
            few.sample(2, rng=index),
        ]
        return results if case.width else [*results, few.cdf(y[:3]), few.icdf(0.3)]

    for index, results in enumerate(in_eight_threads(job)):
        for found, expected in zip(results, job(index), strict=True):
            assert_array_equal(found, expected)


def test_a_new_loss_is_first_used_by_all_at_once():
    """exp(−c·u²) is a normal density, but gibbs must trace, integrate and tabulate it to find that."""
    y = np.linspace(-3, 3, 2000)
    for c in 0.51, 0.52, 0.53:
        p = gibbs.from_residual(lambda u, c=c: c * u * u).given(0.0)
        normal = gibbs.SquaredError().given(0.0, scale=c**-0.5)

        def job(index, p=p):
            return np.hstack([*p.log_prob_and_grad(y + index), p.cdf(y), p.icdf(0.1 * index + 0.1), p.var()])

        for index, found in enumerate(in_eight_threads(job)):
            assert_allclose(found, job(index, normal), rtol=1e-9, atol=1e-9)


def test_fits():
    def job(index):
        rng = np.random.default_rng(index)
        X = rng.normal(size=(500, 3))
        loss = [gibbs.StudentT(), gibbs.Pinball(), gibbs.Barron(), gibbs.Huber()][index % 4]
        fit = gibbs.fit(loss, X, X.sum(axis=1) + rng.standard_t(3, 500))
        return [fit.params, fit.stderr()]

    assert_allclose(in_eight_threads(job), [job(index) for index in range(8)], rtol=1e-9)


def test_an_error_stays_in_its_thread():
    def job(index):
        scale = np.ones(200_000)
        scale[1000 * index] = -1 if index % 2 else 1
        try:
            return gibbs.AbsoluteError().given(0.0, scale=scale).energy(index, reduce="mean")
        except ValueError as error:
            return str(error)

    results = in_eight_threads(job)
    assert results[::2] == [0, 2, 4, 6]
    assert all(str(1000 * index) in results[index] for index in (1, 3, 5, 7))


FIRST_USE = """
import faulthandler, sys
from concurrent.futures import ThreadPoolExecutor
import gibbs
faulthandler.dump_traceback_later(300, exit=True)
sys.setswitchinterval(1e-5)
normal = gibbs.SquaredError().given(1.0)
jobs = [
    lambda: normal.icdf(0.5),
    lambda: gibbs.Barron().given(1.0).mean(),
    lambda: gibbs.Huber(support=(0, 2)).given(1.0).cdf(2.0),
    lambda: gibbs.from_residual(lambda u: u * u).given(1.0).icdf(0.5),
    lambda: 1 + gibbs.kl_divergence(normal, normal),
    lambda: gibbs.fit(gibbs.SquaredError(), [[0], [0], [1], [1]], [0, 1, 1, 2]).coef[0],
    lambda: 1 + gibbs.log_partition(lambda x: 3.141592653589793 * x[:, 0] ** 2, 1).log_z,
    lambda: gibbs.compare({"0": [0.0, 0.1, 0.2], "1": [1.0, 1.2, 1.1]}).best,
]
with ThreadPoolExecutor(8) as pool:
    print(*pool.map(lambda job: float(job()), jobs))
"""


def test_the_lazy_modules_load_from_all_threads_at_once():
    printed = subprocess.check_output([sys.executable, "-c", FIRST_USE], text=True)
    assert_allclose([float(word) for word in printed.split()], np.ones(8), rtol=1e-8)
