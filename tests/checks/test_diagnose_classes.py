import numpy as np
import pytest
from scipy import special, stats
from sklearn.calibration import calibration_curve

import gibbs

LOGITS = 2 * np.random.default_rng(0).normal(size=(2000, 5))
LABELS = (LOGITS + np.random.default_rng(1).gumbel(size=LOGITS.shape)).argmax(axis=1)


def diagnose(logits, labels, **options):
    return gibbs.diagnose(gibbs.CrossEntropy(ignore_index=-100).given(logits), labels, rng=0, **options)


def test_reliability_matches_scikit_learn():
    logit = LOGITS[:, 0]
    y = np.random.default_rng(0).random(2000) < special.expit(logit / 2)
    result = gibbs.diagnose(gibbs.BinaryCrossEntropy().given(logit), y, rng=0)
    observed, predicted = calibration_curve(y, special.expit(logit), n_bins=10, strategy="quantile")
    assert [row["observed"] for row in result.reliability] == pytest.approx(observed)
    assert [row["predicted"] for row in result.reliability] == pytest.approx(predicted)
    assert result.calibration_error == pytest.approx(np.abs(observed - predicted).mean())


def test_the_seed_that_made_the_data_may_be_used_again():
    y = np.random.default_rng(0).random(5000) < 0.5
    assert gibbs.diagnose(gibbs.BinaryCrossEntropy().given(0.0), y, rng=0).pvalue > 0.05


@pytest.mark.parametrize(("factor", "word"), [(1.5, "overconfident"), (0.6, "underconfident")])
def test_finds_the_temperature(factor, word):
    result = diagnose(factor * LOGITS, LABELS, by=np.arange(2000) % 3)
    assert word in result.verdict
    assert result.pvalues["reliability by covariate"] > 0.05
    assert result.to_frame().loc["confidence", "value"] == pytest.approx(factor, rel=0.07)
    assert (
        gibbs.diagnose(gibbs.CrossEntropy().given(factor * LOGITS, scale=factor), LABELS, rng=0).pvalue > 0.05
    )


def test_finds_a_shift_in_class_frequencies():
    assert "share of class 3" in diagnose(LOGITS + np.eye(5)[3], LABELS).verdict


def test_finds_groups_whose_faults_cancel():
    site = np.arange(2000) % 2
    y = np.random.default_rng(2).random(2000) < np.where(site, 0.6, 0.4)
    p = gibbs.BinaryCrossEntropy().given(np.zeros(2000))
    assert gibbs.diagnose(p, y, rng=0).pvalue > 0.05
    assert "within groups of the site" in gibbs.diagnose(p, y, by={"site": site}, rng=0).verdict


def test_one_hot_targets_leading_axes_and_ignored_labels_change_nothing():
    expected = diagnose(LOGITS, LABELS)
    assert stats.kstest(expected.pit, "uniform").pvalue > 0.01
    assert diagnose(LOGITS, np.eye(5)[LABELS]).pvalues == expected.pvalues
    assert diagnose(LOGITS.reshape(40, 50, 5), LABELS.reshape(40, 50)).pvalues == expected.pvalues
    padded = diagnose(np.vstack([LOGITS, LOGITS[:7]]), np.r_[LABELS, [-100] * 7])
    assert (padded.pvalues, padded.n) == (expected.pvalues, 2000)
    assert np.isnan(padded.pit[2000:]).all()


def test_a_sequence_with_its_own_temperature():
    temperature = np.linspace(1, 2, 40)
    p = gibbs.CrossEntropy().given(
        LOGITS.reshape(40, 50, 5) * temperature[:, None, None], scale=temperature, event_ndim=1
    )
    result = gibbs.diagnose(p, LABELS.reshape(40, 50), rng=0)
    np.testing.assert_allclose(result.pit.ravel(), diagnose(LOGITS, LABELS).pit, atol=1e-12)


def test_masked_classes():
    logits = np.column_stack([LOGITS, np.full(2000, -np.inf)])
    assert diagnose(logits, LABELS).pvalue > 0.05
    assert diagnose(logits, np.r_[5, LABELS[1:]]).pvalue == 0


@pytest.mark.parametrize("size", [30.0, 1e4, np.inf])
def test_certain_predictions(size):
    y = np.arange(100) % 2
    p = gibbs.BinaryCrossEntropy().given(size * (2 * y - 1.0))
    assert gibbs.diagnose(p, y, rng=0).pvalue > 0.05
    assert gibbs.diagnose(p, np.r_[1, y[1:]], rng=0).pvalue < 1e-6


def test_soft_targets_are_refused():
    with pytest.raises(ValueError, match="observed classes"):
        diagnose(LOGITS, special.softmax(LOGITS, axis=1))
    with pytest.raises(ValueError, match=r"0\.3 at index 1"):
        gibbs.diagnose(gibbs.BinaryCrossEntropy().given(0.0), [0, 0.3, 1])
