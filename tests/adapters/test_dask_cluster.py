"""Fits on two worker processes, with far more data than they may hold."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import gibbs

MEMORY_LIMIT = 320 * 2**20
SANITIZED = "ASAN_OPTIONS" in os.environ


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None if SANITIZED else MEMORY_LIMIT}
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    # With nothing spilled to disk, a worker that gathered its data would be killed.
    settings = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}
    settings |= {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(settings), LocalCluster(**options, **local) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("loss", "learn"),
    [(gibbs.StudentT(), "df"), (gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=2.0), "c")],
    ids=["built-in", "lambda"],
)
def test_the_same_fit_as_in_memory(client, loss, learn):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = X @ [1.0, 2.0, 3.0] + rng.standard_t(3, size=len(X))
    lazy_X, lazy_y = da.from_array(X, chunks=(5000, 3)).persist(), da.from_array(y, chunks=5000).persist()
    for found, expected in [
        (gibbs.fit(loss, lazy_X, lazy_y, learn=[learn]), gibbs.fit(loss, X, y, learn=[learn])),
        (
            gibbs.fit_noise(loss, lazy_y, lazy_X[:, 2], learn=[learn]),
            gibbs.fit_noise(loss, y, X[:, 2], learn=[learn]),
        ),
    ]:
        np.testing.assert_allclose(found.params, expected.params, rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(found.stderr(), expected.stderr(), rtol=1e-7)
    total = found.loss.given(lazy_X[:, 2], scale=found.scale).log_prob(lazy_y, reduce="sum")
    assert total.compute() == pytest.approx(found.log_likelihood, rel=1e-12)


def test_an_untraced_lambda_and_an_error_cross_processes(client):
    import math

    with pytest.warns(gibbs.SlowLossWarning):
        loss = gibbs.from_residual(lambda u: math.hypot(1.0, u))
    y = np.linspace(-3, 3, 40)
    found = loss.given(0.0).log_prob(da.from_array(y, chunks=10)).compute()
    np.testing.assert_allclose(found, gibbs.Barron(1.0).given(0.0).log_prob(y), rtol=1e-9)
    with pytest.raises(ValueError, match=r"y must be finite.*35"):
        gibbs.fit_noise(
            gibbs.Huber(), da.from_array(np.where(np.arange(40) == 35, np.nan, y), chunks=10), 0.0
        )


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer's own memory would be counted")
def test_memory_stays_bounded(client):
    # Every chunk holds the same rows, so the fit to one of them is the answer.
    def rows():
        table = np.random.default_rng(0).normal(size=(1000, 16))
        table[:, -1] += table[:, :-1].sum(axis=1)
        return table

    def peak():
        import resource
        import sys

        if sys.platform == "linux":  # there ru_maxrss starts at the parent's
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    n_chunks, repeats = 160, 100
    table = da.map_blocks(
        lambda: np.tile(rows(), (repeats, 1)),
        chunks=((1000 * repeats,) * n_chunks, (16,)),
        meta=np.empty((0, 0)),
    )
    assert table.nbytes > 3 * 2 * MEMORY_LIMIT
    workers = set(client.run(peak))
    found = gibbs.fit(gibbs.SquaredError(), table[:, :-1], table[:, -1])
    expected = gibbs.fit(gibbs.SquaredError(), rows()[:, :-1], rows()[:, -1])
    np.testing.assert_allclose(found.params, expected.params, rtol=1e-8, atol=1e-10)
    assert found.n_obs == len(table)
    peaks = client.run(peak)
    assert set(peaks) == workers
    assert max(peaks.values()) < 0.9 * MEMORY_LIMIT
