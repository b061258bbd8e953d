"""The examples do what they say. `make demo` runs the demo itself."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import gibbs

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = np.array([400, 1600])


@pytest.fixture(scope="module")
def consistency():
    return runpy.run_path(str(EXAMPLES / "consistency.py"))


def test_kl_falls_as_d_over_2n_under_the_true_model(consistency):
    kl, optimism, by_tic = consistency["study"](gibbs.SquaredError(), SIZES, 200, np.random.default_rng(0))
    d = consistency["PARAMETERS"]
    np.testing.assert_allclose(kl, d / (2 * SIZES), rtol=0.15)
    np.testing.assert_allclose(optimism, by_tic, rtol=0.15)


def test_kl_levels_off_under_a_wrong_model_and_tic_still_predicts_the_optimism(consistency):
    sizes = np.array([200, 400])
    kl, optimism, by_tic = consistency["study"](gibbs.AbsoluteError(), sizes, 400, np.random.default_rng(0))
    floor = np.log(np.pi / np.e) / 2  # from a Laplace to the normal with its variance
    trace = consistency["PARAMETERS"] - 1 + 2.5  # the scale counts (kurtosis - 1) / 2
    assert consistency["nearest_kl"](gibbs.AbsoluteError()) == pytest.approx(floor)
    np.testing.assert_allclose(kl - floor, trace / (2 * sizes), rtol=0.15)
    np.testing.assert_allclose(optimism, by_tic, rtol=0.15)
    assert np.all(by_tic > 1.1 * consistency["PARAMETERS"] / sizes)  # more than AIC would charge


@pytest.mark.parametrize("varying", [False, True])
def test_the_network_learns_the_prediction_and_the_scale(varying):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (4000, 1))
    f, scale = 100 * X[:, 0] ** 2, 20 * np.exp(varying * X[:, 0] / 2)
    regressor = runpy.run_path(str(EXAMPLES / "network.py"))["Regressor"]
    model = regressor(gibbs.AbsoluteError(), X, rng.laplace(f, scale), varying_scale=varying, steps=800)
    assert gibbs.kl_divergence(gibbs.AbsoluteError().given(f, scale=scale), model.given(X)).mean() < 0.01


def test_the_claims_example(tmp_path):
    claims = runpy.run_path(str(EXAMPLES / "claims.py"))
    (visits, dollars, held_out), later = claims["main"](tmp_path / "claims.png"), claims["load"]()[1]
    assert (tmp_path / "claims.png").stat().st_size > 10_000
    assert held_out.names[0] == "hurdle" and held_out.names[-1] == "Poisson"
    zeros = {name: np.exp(claims["given"](fit, later).log_prob(0)).mean() for name, fit in visits.items()}
    assert zeros["Poisson"] < 0.1 and zeros["hurdle"] == pytest.approx(np.mean(later.mdvis == 0), abs=0.03)
    assert claims["given"](dollars, later).mean().mean() == pytest.approx(later.meddol.mean(), rel=0.15)


def test_the_survival_example(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "survival.py"))
    fits, df = example["main"](tmp_path / "survival.png"), example["load"]().dropna(subset="ph.ecog")
    assert (tmp_path / "survival.png").stat().st_size > 10_000
    assert fits["Weibull"].aic < fits["log-normal"].aic - 20 and len(fits["Weibull"].dropped) == 1
    days = [100, 365, 730]
    for _, rows in df.groupby("sex"):
        wanted = example["kaplan_meier"](rows).evaluate(days)
        np.testing.assert_allclose(example["survival"](fits["Weibull"], rows, days), wanted, atol=0.06)
