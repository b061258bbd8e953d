"""Ordinal against differences of the logistic CDF."""

import mpmath as mp
import numpy as np
import pytest
from matrix import ordinal
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs

CUTS = np.array([-1.5, -0.25, 0.5, 2.0])
LOSS = gibbs.Ordinal(CUTS)


@pytest.mark.parametrize("cuts", [CUTS, [-50.0, 50.0], [1.0, 1 + 1e-12, 3.0], [0.5]])
@pytest.mark.parametrize("f", [-50.0, 0.0, 50.0])
def test_extreme_logits(cuts, f):
    y = np.arange(len(cuts) + 1)
    p = gibbs.Ordinal(cuts).given(np.full(len(y), f))
    with mp.workdps(120):
        for k, *found in zip(y, *p.log_prob_grad_hess(y), p.log_cdf(y), strict=True):
            expected = [mp.diff(lambda f, k=k: -ordinal(k, f, 1, cuts), f, n) for n in range(3)]
            expected.append(-mp.log1p(mp.exp(mp.mpf(f) - [*cuts, mp.inf][k])))
            assert_allclose(found, np.array(expected, float), rtol=1e-12, atol=1e-90)


@pytest.mark.parametrize("kind", [None, gibbs.ZeroInflated, gibbs.Hurdle])
@pytest.mark.parametrize("n_cuts", [1, 4, 40])
def test_methods_match_a_table(kind, n_cuts):
    rng = np.random.default_rng(0)
    f, cuts, k = rng.normal(size=6), np.sort(rng.normal(size=(6, n_cuts))), np.arange(n_cuts + 1)
    loss = gibbs.Ordinal(cuts)

    def table(f):
        chances = np.diff(special.expit(cuts - f[:, None]), prepend=0, append=1).T
        if kind is gibbs.Hurdle:
            chances = chances / (1 - chances[0])
            chances[0] = 0
        return 0.7 * chances + 0.3 * (k == 0)[:, None] if kind else chances

    loss = kind(loss, 0.3) if kind else loss
    p, chances, grid = loss.given(f[None], cuts=cuts[None]), table(f), k[:, None]
    cdf, mean = chances.cumsum(0), k @ chances
    assert_allclose(np.exp(p.log_prob(grid)), chances, rtol=1e-10)
    assert_allclose([p.cdf(grid + 0.5), 1 - p.sf(grid)], [cdf] * 2, rtol=1e-10)
    assert_allclose(np.exp(p.log_mass(0.5, grid + 1.0))[:-1], cdf[1:] - cdf[0], rtol=1e-10)
    assert_array_equal(p.icdf(p.cdf(grid)), grid + 0 * f)
    assert_array_equal(p.isf(p.sf(grid)), grid + 0 * f)
    p, other = loss.given(f), loss.given(f + 0.5)
    assert_allclose([p.mean(), p.var()], [mean, k**2 @ chances - mean**2], rtol=1e-10)
    assert_allclose([p.entropy(), p.mode()], [stats.entropy(chances), chances.argmax(0)], rtol=1e-10)
    slopes = (table(f + 1e-5) - table(f - 1e-5)) / 2e-5
    assert_allclose(p.fisher(), (slopes**2 / chances).sum(0), rtol=1e-7, atol=1e-15)
    assert_allclose(
        gibbs.kl_divergence(p, other), stats.entropy(chances, table(f + 0.5)), rtol=1e-9, atol=1e-15
    )
    for y in -2.0, 0.25, 50.0:
        spread = np.einsum("in,ij,jn->n", chances, abs(k - grid), chances)
        assert_allclose(p.crps(y), abs(k - y) @ chances - spread / 2, rtol=1e-10)
    shares = (p.sample(4000, rng=1)[:, None] <= grid).mean(0)
    assert abs(shares - cdf).max() < 0.03


def test_divergences_from_other_families():
    p, counts = LOSS.given(0.3), gibbs.Poisson().given(0.3)
    chances = np.exp(p.log_prob(np.arange(5)))
    assert_allclose(gibbs.cross_entropy(p, counts), -chances @ counts.log_prob(np.arange(5)), rtol=1e-12)
    assert_allclose(gibbs.kl_divergence(p, counts), gibbs.cross_entropy(p, counts) - p.entropy(), rtol=1e-12)
    assert gibbs.kl_divergence(counts, p) == gibbs.kl_divergence(p, gibbs.Ordinal([0.0]).given(0.0)) == np.inf
    binary = gibbs.BinaryCrossEntropy().given(0.3)
    assert gibbs.kl_divergence(gibbs.Ordinal([0.0]).given(0.3), binary) < 1e-25


def test_impossible_outcomes():
    assert_array_equal(LOSS.given(0.0).log_prob([-1, 0.5, 5, np.inf, -np.inf]), -np.inf)
    assert gibbs.Ordinal([1.0, 1.0]).given(0.0).log_prob(1) == -np.inf
    assert_array_equal(LOSS.given([-np.inf, np.inf, np.inf]).log_prob([0, 4, 3]), [0, 0, -np.inf])
    assert_array_equal(LOSS.given([0.0, np.nan, 0.0]).icdf([1, 0.5, 0]), [4, np.nan, 0])


def test_bad_cuts():
    cuts = np.tile(CUTS, (3, 1))
    cuts[2, 1] = 1.0
    p = LOSS.given(np.zeros(3), cuts=cuts)
    for call in lambda: gibbs.Ordinal(cuts), lambda: p.log_prob(4), lambda: p.cdf(0), p.mean, p.sample:
        with pytest.raises(ValueError, match=r"increasing order; got 0.5 after 1.0 .* in row 2"):
            call()
    for cuts, cause in ([], "last axis"), (1.0, "last axis"), ([0, np.inf], "finite"), ([np.nan], "a number"):
        with pytest.raises(ValueError, match=f"cuts .*{cause}"):
            gibbs.Ordinal(cuts)
    with pytest.raises(ValueError, match="last axis of 4"):
        LOSS.given(0.0, cuts=[0.0, 1.0]).log_prob(1)
    with pytest.raises(TypeError, match="cuts have an axis"):
        gibbs.Mixture(LOSS)


def test_torch_differentiates_twice():
    torch = pytest.importorskip("torch")
    from gibbs.torch import log_prob

    y, f = torch.tensor([0, 1, 2, 4]), torch.linspace(-1, 1, 4, dtype=torch.float64, requires_grad=True)
    for cuts in CUTS, CUTS * np.arange(1, 5)[:, None]:
        args = f, torch.tensor(cuts, requires_grad=True)
        assert torch.autograd.gradcheck(lambda f, cuts: log_prob(LOSS, y, f, cuts=cuts), args)
        assert torch.autograd.gradgradcheck(lambda f, cuts: log_prob(LOSS, y, f, cuts=cuts), args)


def test_a_criterion_learns_the_cuts_in_order():
    torch = pytest.importorskip("torch")
    from gibbs.torch import NLLLoss

    criterion = NLLLoss(LOSS, dtype=torch.float64)
    assert_allclose(criterion.loss.cuts, CUTS)
    y = torch.repeat_interleave(torch.tensor([50, 1, 1, 30, 18]))
    optimiser = torch.optim.LBFGS(criterion.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        (value := criterion(torch.zeros(100, dtype=torch.float64), y)).backward()
        return value

    optimiser.step(closure)
    assert_allclose(criterion.loss.cuts, special.logit([0.5, 0.51, 0.52, 0.82]), atol=1e-3)
    raw = torch.tensor(np.random.default_rng(0).normal(0, 100, (100, 4)), dtype=torch.float32)
    assert (criterion.constrain("cuts", raw).diff() >= 0).all()
    assert not NLLLoss(LOSS, learn=()).learn


def test_fit_matches_statsmodels():
    peer = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = gibbs.Ordinal(np.linspace(-2, 2, 16)).given(X @ [1.0, -0.5]).sample(rng=1)
    fit, model = gibbs.fit(gibbs.Ordinal(np.arange(16)), X, y), peer.OrderedModel(y, X, distr="logit")
    at = np.concatenate([fit.coef, fit.loss.cuts[:1], np.log(np.diff(fit.loss.cuts))])
    assert_allclose(fit.log_likelihood, model.loglike(at), rtol=1e-12)
    assert_allclose(model.score(at), 0, atol=1e-5)
    assert_allclose(fit.stderr("model")[:2] ** 2, np.linalg.inv(-model.hessian(at)).diagonal()[:2], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"kind": "HC3"}, {"groups": np.arange(120) % 12}, {"lags": 2}])
def test_errors_do_not_depend_on_the_origin_of_a_column(options):
    X = np.random.default_rng(0).normal(size=(120, 2))
    y = LOSS.given(X @ [1.0, -0.5]).sample(rng=1)
    plain, moved = (gibbs.fit(LOSS, X + np.array([year, 0]), y) for year in (0, 2000))
    assert_allclose(moved.stderr(**options)[:2], plain.stderr(**options)[:2], rtol=1e-6)
    assert_allclose(moved.conf_int(**options)[:2], plain.conf_int(**options)[:2], rtol=1e-6)
    assert_allclose(plain.stderr(**options), plain.stderr("model"), rtol=0.5)
