"""Frozen scipy.stats distributions whose logpdf underflows, or whose parameters are invalid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gibbs

NORMAL = gibbs.SquaredError().given(0.0)


@pytest.mark.parametrize("q", [stats.pareto(2), stats.pareto(1.5), stats.levy(), stats.levy_l()])
def test_a_tail_too_heavy_for_p(q):
    assert gibbs.kl_divergence(q, NORMAL) == np.inf


def test_a_tail_just_light_enough_counts_in_full():
    b = np.array([2.0, 2.02, 3.0])
    squares = np.array([np.inf, 2.02 / 0.02, 3.0])
    expected = squares + np.log(np.pi) / 2 - stats.pareto(b).entropy()
    assert_allclose(gibbs.kl_divergence(stats.pareto(b), NORMAL), expected, rtol=1e-9)


@pytest.mark.parametrize("family", [stats.norm, stats.laplace, stats.logistic])
@pytest.mark.parametrize(("loc", "scale"), [(0.0, -3.0), (np.nan, -3.0), (0.0, [np.nan, -3.0])])
def test_a_negative_scale_is_reported_as_given(family, loc, scale):
    with pytest.raises(ValueError, match=r"q's scale must be positive and finite; got -3\.0$"):
        gibbs.kl_divergence(family(loc, scale), NORMAL)


def test_a_nan_does_not_hide_an_invalid_shape():
    with pytest.raises(ValueError, match="outside the domain"):
        gibbs.kl_divergence(stats.gamma([np.nan, -1.0]), NORMAL)
