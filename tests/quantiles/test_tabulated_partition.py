"""log Z on an interval from the table, against the quadrature per sample and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gibbs
from gibbs import _core
from gibbs._algorithms import integration
from gibbs._algorithms.quantiles.partition import LEAST_ON_INTERVAL, interval_partition_kernel
from gibbs._native.table import Undecided

N = LEAST_ON_INTERVAL + 5
DERIVATIVES = ((1,), (2,), (1, 1), (1, 2), (2, 2))


def arguments(loss, spread):
    rng = np.random.default_rng(0)
    return (0.0, rng.uniform(-spread, spread, N), rng.uniform(0.3, 2, N), *loss.shape.values())


@pytest.mark.parametrize(
    "loss",
    [
        gibbs.Barron(1.0, support=(0, 1)),
        gibbs.Barron(-2.0, support=(-1, 2)),
        gibbs.SquaredError(support=(0, np.inf)),
        gibbs.Pinball(0.8, support=(-np.inf, 1)),
        gibbs.StudentT(2.0, support=(-1, np.inf)),
        gibbs.from_residual(lambda u: np.maximum(np.abs(u) - 0.5, 0) ** 2, support=(-2, 1)),
    ],
    ids=repr,
)
def test_the_table_alone_matches_the_quadrature(loss):
    args = arguments(loss, 3)
    kernel = interval_partition_kernel(loss._family, args, Undecided())
    got = _core.evaluate(kernel, _core.LOG_PARTITION, args, DERIVATIVES)
    expected = _core.evaluate(
        integration.quadrature_kernel(loss._family), _core.LOG_PARTITION, args, DERIVATIVES
    )
    assert_allclose(got[0], expected[0], rtol=0, atol=1e-10)
    assert_allclose(got[1:], expected[1:], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("spread", [16, 60])
@pytest.mark.parametrize("derivatives", [DERIVATIVES, ((1,), (3,), (1, 3))])
def test_hard_samples_and_shape_derivatives_go_to_the_fallback(spread, derivatives):
    loss = gibbs.Huber(40.0, support=(0, 1))
    args, quadrature = arguments(loss, spread), integration.quadrature_kernel(loss._family)
    args[1][7], args[2][100:110] = np.nan, 1e6
    alone = _core.evaluate(
        interval_partition_kernel(loss._family, args, Undecided()), _core.LOG_PARTITION, args
    )
    assert np.isnan(alone).sum() > 1
    got = _core.evaluate(
        interval_partition_kernel(loss._family, args, quadrature), _core.LOG_PARTITION, args, derivatives
    )
    expected = _core.evaluate(quadrature, _core.LOG_PARTITION, args, derivatives)
    for mine, theirs in zip(got, expected, strict=True):
        assert_allclose(mine, theirs, rtol=1e-7, atol=1e-8)


def test_truncated_normal_log_density_and_gradient(isa):
    rng = np.random.default_rng(1)
    f, y = rng.normal(0.5, 1, N), rng.uniform(size=N)
    log_prob, gradient = (
        gibbs.SquaredError(support=(0, 1)).given(f, scale=0.3 * np.sqrt(2)).log_prob_and_grad(y)
    )
    peer = stats.truncnorm(-f / 0.3, (1 - f) / 0.3, f, 0.3)
    assert_allclose(log_prob, peer.logpdf(y), rtol=0, atol=1e-11)
    assert_allclose(gradient, (y - f) / 0.09 - peer.pdf(0) + peer.pdf(1), rtol=0, atol=1e-10)


def test_no_table_is_made_where_it_cannot_serve():
    loss = gibbs.Huber(support=(0, 1))
    assert interval_partition_kernel(loss._family, (0.0, np.zeros(5), 1.0, 1.0), Undecided()) is None
    assert interval_partition_kernel(loss._family, (0.0, np.zeros(N), 1.0, np.ones(N)), Undecided()) is None
