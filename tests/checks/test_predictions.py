"""Another model's predictions, as `fit_noise`, `diagnose` and `rank_losses` are handed them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import gibbs

NORMAL, CLASSES, BINARY = gibbs.SquaredError(), gibbs.CrossEntropy(), gibbs.BinaryCrossEntropy()
RNG = np.random.default_rng(0)
F = RNG.normal(size=240)
Y = F + RNG.normal(size=240)
LOGITS = 2 * RNG.normal(size=(240, 3))
LABELS = CLASSES.given(LOGITS).sample(rng=RNG)
CHECKS = [
    gibbs.fit_noise,
    lambda loss, y, f: gibbs.diagnose(loss.given(f), y, rng=0),
    lambda loss, y, f: gibbs.rank_losses(y, f, [loss], rng=0),
]


def assert_scale(y, f, errors):
    scale = np.sqrt(2 * np.mean(errors**2))
    noise = gibbs.fit_noise(NORMAL, y, f)
    assert_allclose(noise.scale, scale, rtol=1e-6)
    assert_allclose(
        gibbs.rank_losses(y, f, [NORMAL, gibbs.LogCosh()], rng=0).scales["SquaredError"], scale, rtol=1e-6
    )
    assert_allclose(
        gibbs.diagnose(noise.given(f), y).residuals.ravel(), errors * np.sqrt(2) / scale, atol=1e-5
    )
    return noise


@pytest.mark.parametrize(
    ("y_shape", "f_shape"),
    [
        ((240,), (240, 1)),
        ((240, 1), (240,)),
        ((240, 1), (240, 1)),
        ((10, 4, 6), (10, 4, 6)),
        ((10, 4, 6), (10, 1, 4, 6)),
        ((5, 2, 4, 6), (5, 2, 4, 6)),
    ],
)
def test_columns_and_images(y_shape, f_shape):
    noise = assert_scale(Y.reshape(y_shape), F.reshape(f_shape), Y - F)
    for shape in f_shape, (240,):
        assert_allclose(noise.given(F.reshape(shape)).icdf(0.5), F.reshape(shape), atol=1e-12)


def test_weights_scales_and_groups_of_images():
    y, f, each = Y.reshape(10, 4, 6), F.reshape(10, 4, 6), np.arange(10)
    for weights, flat in (each, each.repeat(24)), (each[:6], np.tile(each[:6], 40)):
        expected = np.sqrt(2 * np.average((Y - F) ** 2, weights=flat))
        assert_allclose(gibbs.fit_noise(NORMAL, y, f, weights=weights).scale, expected)
    with pytest.raises(ValueError, match="fits two axes"):
        gibbs.fit_noise(NORMAL, y[:6], f[:6], weights=each[:6])
    found = [
        gibbs.fit_noise(gibbs.Pinball(), a, b, scale=np.exp(b), learn=["tau"]) for a, b in [(y, f), (Y, F)]
    ]
    assert found[0].loss == found[1].loss
    losses = [NORMAL, gibbs.AbsoluteError()]
    flat = gibbs.rank_losses(Y, F, losses, groups=each.repeat(24), rng=0)
    assert gibbs.rank_losses(y, f, losses, groups=each, rng=0).stderr == flat.stderr


def test_labels_in_a_column_or_an_image():
    expected = gibbs.fit_noise(CLASSES, LABELS, LOGITS).scale, CHECKS[1](CLASSES, LABELS, LOGITS).pvalue
    for y, f in (LABELS[:, None], LOGITS), (LABELS.reshape(10, 4, 6), LOGITS.reshape(10, 4, 6, 3)):
        noise, diagnosis, ranking = (check(CLASSES, y, f) for check in CHECKS)
        assert (noise.scale, diagnosis.pvalue) == expected and ranking.scale == expected[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_tensors_that_require_a_gradient(dtype):
    torch = pytest.importorskip("torch")
    y, f = (torch.tensor(a, dtype=getattr(torch, dtype), requires_grad=True) for a in (Y, F))
    assert_scale(y, f[:, None], (y.double() - f.double()).detach().numpy())


@pytest.mark.parametrize("check", CHECKS)
def test_probabilities_are_not_taken_for_logits(check):
    chances = special.softmax(LOGITS, 1)
    for f in chances, chances.round(2), chances.astype(np.float16), np.tile([0.2, 0.3, 0.5], (240, 1)):
        with pytest.raises(ValueError, match=r"probabilities.*their log"):
            check(CLASSES, LABELS, f)
    check(CLASSES, LABELS, np.log(chances))
    for logits, sharpness in (2 * F, 1), (F, 8), (2 + F / 2, 1):
        y = BINARY.given(logits).sample(rng=1)
        with pytest.raises(ValueError, match=r"probabilities.*their log odds"):
            check(BINARY, y, special.expit(sharpness * logits))
    weak = special.ndtr(F)
    check(BINARY, BINARY.given(weak).sample(rng=1), weak)


@pytest.mark.parametrize("y", [F > 0, RNG.poisson(np.exp(1 + F / 2)), RNG.poisson(10, 240), np.c_[Y, LABELS]])
def test_densities_are_not_ranked_on_a_few_whole_values(y):
    with pytest.raises(ValueError, match="few whole values"):
        gibbs.rank_losses(y, 0.0, [NORMAL])


@pytest.mark.parametrize(
    "y", [np.round(50 + 8 * Y), np.round(300 * np.exp(Y)) * (F > -0.5), np.round(100 * Y[:12])]
)
def test_whole_measurements_are_ranked(y):
    assert gibbs.rank_losses(y, y.mean(), [NORMAL], rng=0).scale == pytest.approx(np.sqrt(2) * y.std())
