"""gibbs.torch.distribution against PyTorch's own distributions, and against finite differences."""

import numpy as np
import pytest
import torch
from matrix import CASES
from torch import distributions
from torch.autograd import grad, gradcheck
from torch.testing import assert_close

import gibbs
from gibbs.torch import NLLLoss, distribution


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_shapes_draws_and_log_prob(case):
    _, f, options = case.draw(3)
    p, plain = distribution(case.loss, torch.tensor(f), **options), case.loss.given(f, **options)
    assert (p.batch_shape, p.event_shape) == (plain.batch_shape, plain.event_shape)
    torch.manual_seed(0)
    y = p.expand((2, 3)).sample((4,))
    torch.manual_seed(0)
    assert torch.equal(y, p.sample((4, 2)))
    assert distributions.constraints.is_dependent(p.support) or p.support.check(y).all()
    np.testing.assert_allclose(p.log_prob(y), plain.log_prob(y), rtol=1e-12)
    if not case.width:
        np.testing.assert_allclose(p.cdf(y), plain.cdf(y), rtol=1e-8)


@pytest.mark.parametrize("backend", ["kernels", "torch"])
def test_a_log_normal_is_torchs(backend):
    tensors = f, scale, y = leaf(0.3, -1), leaf(0.5, 2), leaf(0.2, 0.9)
    ours, theirs = (
        distribution(gibbs.LogNormal(), f, scale=scale, backend=backend),
        distributions.LogNormal(f, scale),
    )
    draws = ours.rsample((3,))
    pairs = [(draws, (f + scale * ((draws.log() - f) / scale).detach()).exp())]
    pairs += [(getattr(ours, name)(y), getattr(theirs, name)(y)) for name in ("log_prob", "cdf", "icdf")]
    for pair in pairs:
        assert_close(*pair)
        assert_close(*(grad(x.sum(), tensors, retain_graph=True, materialize_grads=True) for x in pair))
    assert_close((ours.mean, ours.variance, ours.entropy()), (theirs.mean, theirs.variance, theirs.entropy()))


def test_quantiles_follow_shapes_supports_and_components():
    q = torch.tensor([0.01, 0.8]).double()
    for loss, given in [
        (gibbs.StudentT(support=(0, 9)), {"f": leaf(1, 2), "scale": leaf(2), "df": leaf(3)}),
        (gibbs.Mixture(gibbs.Gamma()), {"f": leaf(0, 2), "logits": leaf(0, 1), "concentration": leaf(2, 5)}),
    ]:

        def quantile(*values, loss=loss, given=given):
            return distribution(loss, **dict(zip(given, values, strict=True))).icdf(q)

        assert gradcheck(quantile, list(given.values()), eps=1e-5)


def test_a_correlated_draw_is_reparameterised():
    f, chol = leaf(1, 2), leaf([2, 0], [0.5, 1])
    y = distribution(gibbs.Mahalanobis(), f, chol=chol).rsample((5,))
    noise = torch.linalg.solve_triangular(chol.mT, y - f, upper=True, left=False).detach()
    assert_close(*(grad(x.square().sum(), [f, chol]) for x in (y, f + noise @ chol.tril().mT)))


def test_a_derivative_that_it_lacks_raises():
    f = leaf(0.5)
    p, scores = distribution(gibbs.Gamma(), f), NLLLoss(gibbs.Gamma()).given(f)
    firsts = [grad(x.sum(), f, create_graph=True)[0] for x in (p.rsample(), scores.log_sf(1.0))]
    for value in p.mean, *firsts:
        with pytest.raises(NotImplementedError, match="cannot give this derivative"):
            (value + f).sum().backward()
    with pytest.raises(NotImplementedError, match="has masses"):
        distribution(gibbs.Poisson(), f).rsample()


@pytest.mark.parametrize("method", ["log_sf", "cdf", "crps"])
def test_scores_have_gradients_in_each_element_of_a_row(method):
    for loss, f, name, row in [
        (gibbs.Mixture(gibbs.Normal()), leaf([0, 2], [1, -1]), "logits", leaf(0, 1)),
        (gibbs.Ordinal([0, 1]), leaf(0.3, 1), "cuts", leaf(0, 1)),
    ]:

        def score(f, row, loss=loss, name=name):
            return getattr(NLLLoss(loss).given(f, **{name: row}), method)(torch.tensor([0.0, 1.0]))

        assert gradcheck(score, [f, row], eps=1e-4)
