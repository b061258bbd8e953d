"""Diagnostics and model comparison."""

import by_hand
import numpy as np
import pytest
from scipy import stats

import gibbs

N = 10**6


@pytest.fixture(scope="module")
def predictions():
    rng = np.random.default_rng(0)
    f = rng.normal(size=N)
    return f + 0.5 * rng.standard_t(4, N), f


def test_rank_losses(race, predictions):
    y, f = predictions
    residuals = y - f

    def check(peer, ranking, theirs):
        df, scale = theirs
        assert not ranking.failed
        assert ranking.best == "StudentT"
        assert (ranking.loss.df, ranking.scale) == pytest.approx((df, scale), rel=1e-3)

    race(
        "rank_losses, all 9 losses cross-fitted, 10^6 rows, against one fit of t",
        lambda: gibbs.rank_losses(y, f, rng=0),
        {"SciPy L-BFGS, by hand": lambda: by_hand.student_noise(residuals)},
        check=check,
    )


def test_diagnose(race, predictions):
    y, f = predictions
    p = gibbs.StudentT(4).given(f, scale=0.5)

    def check(peer, diagnosis, theirs):
        assert diagnosis.to_dict()["table"][0]["value"] == pytest.approx(theirs.statistic, rel=1e-6)

    race(
        "diagnose, all 9 checks, 10^6 rows under StudentT, against one of them",
        lambda: gibbs.diagnose(p, y),
        {"scipy.stats.kstest": lambda: stats.kstest(y - f, stats.t(4, scale=0.5).cdf, method="asymp")},
        check=check,
    )
