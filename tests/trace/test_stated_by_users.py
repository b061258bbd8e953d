"""A log Z that a user states, and losses on classes that a user writes or smooths."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import gibbs

Z, LABELS = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 4


def exponential(log_z):
    return gibbs.from_loss(lambda y, f: y * np.exp(-f), support=(0, np.inf), log_z=log_z)


def test_a_claim_is_checked_over_the_range_in_use():
    loss = exponential(lambda f: np.minimum(f, 5))
    assert_allclose(loss.given([-1.0, 4.9, np.nan]).log_prob(0.0), [1, -4.9, np.nan])
    with pytest.raises(ValueError, match="log_z is false: it gives 5 at f=6, where log Z is 6"):
        loss.given([0.0, 6.0]).log_prob(0.0)
    with pytest.raises(ValueError, match="log_z is false"):
        gibbs.ZeroInflated(exponential(0.0)).given(1.0).log_prob(2.0)
    with pytest.raises(TypeError, match="log_z must be a number"):
        exponential("f")


def test_a_claim_may_be_a_number_and_holds_on_its_own_support():
    loss = gibbs.from_loss(lambda y, f: abs(y - f), log_z=np.log(2))
    assert_allclose(
        pickle.loads(pickle.dumps(loss)).given([0.0, 9.0]).log_prob(1.0), np.array([-1, -8]) - np.log(2)
    )
    assert "log_z=lambda f: 0.693" in repr(loss)


def plain(z):
    return -special.log_softmax(z, axis=-1)


def focal(z):
    return plain(z) * (1 - special.softmax(z, axis=-1)) ** 2


@pytest.mark.parametrize("soft", [False, True])
def test_from_logits_of_the_cross_entropy_is_the_cross_entropy(soft):
    z = Z.copy()
    z[0, 2] = -np.inf
    y, scale = special.softmax(z * 2, axis=1) if soft else LABELS, np.linspace(0.5, 2, 40)
    ours, known = (loss.given(z, scale=scale) for loss in (gibbs.from_logits(plain), gibbs.CrossEntropy()))
    options = {"weights": scale, "reduce": "mean"}
    for a, b in zip(
        ours.log_prob_grad_hess(y, **options), known.log_prob_grad_hess(y, **options), strict=True
    ):
        assert_allclose(a, b, atol=1e-10)
    assert_allclose(ours.log_prob_and_grad(y, "scale")[1], known.log_prob_and_grad(y, "scale")[1], atol=1e-9)
    for name in ("entropy", "fisher", "mode"):
        assert_allclose(getattr(ours, name)(), getattr(known, name)(), atol=1e-9)


def test_a_focal_loss_induces_its_own_probabilities():
    loss = pickle.loads(pickle.dumps(gibbs.from_logits(focal)))
    p, log_p = loss.given(Z), special.log_softmax(-focal(Z), axis=1)
    assert_allclose(p.log_prob(LABELS), log_p[np.arange(40), LABELS], rtol=1e-12)
    assert_allclose(-p.energy(LABELS) - p.log_partition(), p.log_prob(LABELS), rtol=1e-12)
    assert_allclose(gibbs.kl_divergence(p, gibbs.CrossEntropy().given(log_p)), 0, atol=1e-14)
    moved = [loss.given(Z + np.array([0, h, 0, 0])).log_prob(LABELS) for h in (-1e-5, 1e-5)]
    assert_allclose(p.log_prob_and_grad(LABELS)[1][:, 1], (moved[1] - moved[0]) / 2e-5, atol=1e-9)
    assert_allclose(np.bincount(loss.given(Z[0]).sample(20000, rng=0)) / 20000, np.exp(log_p[0]), atol=0.012)
    y = loss.given(Z).sample(rng=1)
    fit = gibbs.fit(loss, Z[:, :1], y)
    assert_allclose(fit.given(Z[:, :1]).log_prob_and_grad(y)[1][:, 1:].sum(axis=0), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("fn", "y", "message"),
    [
        (special.log_softmax, 0, "mixes its rows"),
        (np.sum, 0, "a loss for every class"),
        (plain, 4, "label from 0 to 3"),
    ],
)
def test_from_logits_refusals(fn, y, message):
    with pytest.raises(ValueError, match=message):
        gibbs.from_logits(fn).given(Z).log_prob(y)


@pytest.mark.parametrize("soft", [False, True])
def test_label_smoothing_is_pytorchs(soft):
    torch = pytest.importorskip("torch")
    y, z = special.softmax(Z[::-1], axis=1) if soft else LABELS, torch.tensor(Z, requires_grad=True)
    ignored = {} if soft else {"ignore_index": 2}
    expected = torch.nn.functional.cross_entropy(z, torch.tensor(y), label_smoothing=0.2, **ignored)
    expected.backward()
    value, grad = (
        gibbs.CrossEntropy(label_smoothing=0.2, **ignored).given(Z).log_prob_and_grad(y, reduce="mean")
    )
    assert_allclose(-value, expected.item(), rtol=1e-13)
    assert_allclose(-grad, z.grad, atol=1e-15)
