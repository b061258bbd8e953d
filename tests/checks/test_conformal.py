"""conformalize against ranks counted by hand, and by simulation."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import gibbs

NORMAL = gibbs.SquaredError()


@pytest.mark.parametrize("scale", [30.0, 1.0, 1e-1, 1e-3, 1e-30])
@pytest.mark.parametrize("loss", [NORMAL, gibbs.StudentT(), gibbs.Huber()], ids=repr)
def test_a_symmetric_loss_ranks_scaled_residuals_however_far_out(loss, scale):
    rng = np.random.default_rng(0)
    f, width, u = rng.normal(size=99), rng.uniform(1, 3, 99), rng.standard_t(2, 99)
    calibrated = gibbs.conformalize(loss.given(f, scale=scale * width), f + width * u)
    levels = np.array([[0.07], [0.5], [0.9], [0.901], [0.99]])
    reach = np.sort(np.abs(u))[[6, 49, 89, 90, 98], None] * [1, 4]
    low, high = calibrated.interval(loss.given([[0.0, 5.0]], scale=scale * np.array([[1, 4]])), levels)
    assert_allclose([[0, 5] - low, high - [0, 5]], [reach, reach], rtol=1e-7)
    assert calibrated.interval(loss.given(0.0), 0.991) == (-np.inf, np.inf)


def left_out_coverage(p_of, y, level):
    """Each row in turn is the new one. Under exchangeability, the mean of this is the coverage."""
    covered = []
    for row in range(len(y)):
        rest = np.arange(len(y)) != row
        found = gibbs.conformalize(p_of(rest), y[rest]).interval(p_of(row), level)
        covered.append(
            np.all((found[0] <= y[row]) & (y[row] <= found[1])) if type(found) is tuple else found[y[row]]
        )
    return np.mean(covered)


RNG = np.random.default_rng(1)
F = RNG.normal(size=(40, 3))
WRONG_MODELS = {
    "heavy tails": (NORMAL, F[:, 0], RNG.standard_cauchy(40), {}, True),
    "float32": (NORMAL, F[:, 0].astype(np.float32), RNG.normal(size=40), {}, True),
    "skew": (gibbs.Pinball(0.2), F[:, 0], RNG.normal(size=40), {}, True),
    "bounded": (gibbs.Huber(support=(0, np.inf)), F[:, 0], RNG.exponential(3, 40), {}, True),
    "outside": (gibbs.Huber(support=(0, np.inf)), F[:, 0], RNG.normal(size=40), {}, False),
    "box": (NORMAL, F, RNG.standard_t(2, (40, 3)), {"event_ndim": 1}, True),
    "counts": (gibbs.Poisson(), F[:, 0] + 1, RNG.geometric(0.2, 40) - 1, {}, True),
    "far counts": (gibbs.Poisson(), F[:, 0], RNG.integers(10**4, size=40), {}, True),
    "ties": (gibbs.Poisson(), np.ones(40), RNG.poisson(5, 40), {}, False),
    "atom": (gibbs.ZeroInflated(NORMAL, 0.4), F[:, 0], RNG.normal(size=40) * (F[:, 1] > 0), {}, True),
    "mixture": (gibbs.Mixture(NORMAL), F, RNG.normal(size=40), {"logits": F[::-1][0]}, True),
    "binary": (gibbs.BinaryCrossEntropy(), 4 * F[:, 0], RNG.integers(2, size=40), {}, True),
    "classes": (gibbs.CrossEntropy(), 900 * F, RNG.integers(3, size=40), {"scale": 0.5}, True),
}


@pytest.mark.parametrize("name", WRONG_MODELS)
def test_coverage_is_the_level_under_a_wrong_model(name):
    loss, f, y, options, is_exact = WRONG_MODELS[name]
    coverage = left_out_coverage(lambda rows: loss.given(f[rows], **options), y, 0.8)
    assert coverage == 0.8 if is_exact else coverage >= 0.8


def test_coverage_by_simulation_keeps_the_varying_width():
    rng, width = np.random.default_rng(2), np.array([0.1, 1.0, 10.0])
    truth, covered = stats.t(2, scale=width), []
    for _ in range(400):
        scale = rng.choice(width, 19)
        calibrated = gibbs.conformalize(NORMAL.given(0.0, scale=scale), scale * rng.standard_t(2, 19))
        low, high = calibrated.interval(NORMAL.given(0.0, scale=width), 0.9)
        covered.append(truth.cdf(high) - truth.cdf(low))
    assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.01)


def test_counts_get_whole_ends_and_too_few_rows_the_support():
    calibrated = gibbs.conformalize(gibbs.Poisson().given(np.zeros(9)), [0, 1, 1, 1, 2, 0, 3, 7, 500])
    ends = calibrated.interval(gibbs.Poisson().given(0.0), [0.8, 0.9, 0.95])
    assert_array_equal(ends, [[0, 0, 0], [7, 500, np.inf]])


def test_sets_hold_the_likely_classes_and_ignored_labels_do_not_count():
    y, loss = np.r_[np.arange(29) % 3, [-100] * 11], gibbs.CrossEntropy(ignore_index=-100)
    chances = special.softmax(F, axis=1)
    least = np.sort(chances[np.arange(29), y[:29]])[2]
    assert_array_equal(gibbs.conformalize(loss.given(F), y).interval(loss.given(F), 0.9), chances >= least)


def test_sets_follow_the_probabilities_of_a_loss_of_ones_own():
    y, upside_down = np.arange(40) % 3, gibbs.from_logits(lambda z: z).given(F)
    plain = gibbs.CrossEntropy().given(-F)
    found, expected = (gibbs.conformalize(p, y).interval(p, 0.7) for p in (upside_down, plain))
    assert_array_equal(found, expected)


def test_a_censored_outcome_counts_as_its_worst():
    y = gibbs.Censored([1, 2, -3, 0.5], [1, 2, 1, np.inf])
    ends = gibbs.conformalize(NORMAL.given(0.0), y).interval(NORMAL.given(0.0), [0.4, 0.6, 0.8])
    assert_allclose(ends[1], [2, 3, np.inf])


def test_the_result_prints_draws_and_pickles():
    calibrated = gibbs.conformalize(NORMAL.given(0.0), 2 * F[:, 0])
    again = pickle.loads(pickle.dumps(calibrated))
    assert again.interval(NORMAL.given(1.0), 0.9) == calibrated.interval(NORMAL.given(1.0), 0.9)
    assert str(again) == str(calibrated) and "SquaredError on 40 rows" in again._repr_html_()
    own = np.mean(np.abs(2 * F[:, 0]) < stats.norm.isf(0.05) / 2**0.5)
    assert calibrated.to_frame().loc[0.9, "uncalibrated coverage"] == own
    assert len(calibrated.plot(Figure()).axes[0].lines) == 2


@pytest.mark.parametrize(
    ("p", "y", "message"),
    [
        (F[:, 0], F[:, 0], "p must be a Distribution"),
        (NORMAL.given(F[:, 0]), F[:, :1], r"in shape \(40,\); got \(40, 1\)"),
        (NORMAL.given(F[:, :1]), F[:, 0], r"in shape \(40, 1\)"),
        (NORMAL.given([0.0, 0.0]), [1, np.nan], "y is nan at index 1"),
        (NORMAL.given([0.0, np.nan]), [1, 1], "got nan at index 1"),
        (NORMAL.given(0.0), [], "no outcomes"),
        (gibbs.CrossEntropy().given(F), np.full(40, 3), "3"),
        (gibbs.CrossEntropy().given(F), special.softmax(F, axis=1), "a label"),
        (gibbs.Mahalanobis().given(F), F, "vectors"),
    ],
)
def test_bad_calibration_data(p, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gibbs.conformalize(p, y)


def test_bad_questions():
    calibrated = gibbs.conformalize(NORMAL.given(0.0), F[:, 0])
    for level in 90, np.nan:
        with pytest.raises(ValueError, match=r"level must be in \[0, 1\]"):
            calibrated.interval(NORMAL.given(0.0), level)
    with pytest.raises(ValueError, match="the model that was calibrated"):
        calibrated.interval(gibbs.Huber().given(0.0))
