"""Intervals and hypothesis tests: exact cases, refusals, and their size and coverage in simulation."""

import itertools
import pickle

import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from fitting_cases import linear_log_prob, make_data
from numpy.testing import assert_allclose, assert_array_equal

import gibbs
from gibbs._stats.inference.weighted_chi_squared import weighted_tail

pytestmark = pytest.mark.filterwarnings("error::gibbs.ConvergenceWarning")
DATA = make_data(p=3)
X, Y = DATA.X, DATA.y
SQUARED = gibbs.SquaredError()
CUTOFF = scipy.stats.chi2.ppf(0.95, 1)


def test_the_profile_of_least_squares_has_a_formula():
    fit, n = gibbs.fit(SQUARED, X + 1e4, Y), len(Y)
    found = fit.conf_int(method="profile")
    assert_allclose(found[:4], fit.conf_int(kind="model")[:4], rtol=1e-6)
    change = found[4] - fit.params[4]
    assert_allclose(n * (2 * change + np.expm1(-2 * change)), CUTOFF, rtol=1e-5)


def test_profiles_end_where_the_likelihood_ratio_test_rejects():
    fit = gibbs.fit(gibbs.StudentT(), X, Y, learn=["df"])
    for df in fit.conf_int(method="profile", which=["df"])[0]:
        assert_allclose(
            2 * (fit.log_likelihood - gibbs.fit(gibbs.StudentT(df), X, Y).log_likelihood), CUTOFF, rtol=1e-5
        )
    median = gibbs.fit(gibbs.AbsoluteError(), X, Y)
    for slope in median.conf_int(method="profile", which=["x0"])[0]:
        held = gibbs.fit(gibbs.AbsoluteError(), X[:, 1:], Y - slope * X[:, 0])
        cutoff = len(Y) * np.log1p(scipy.stats.f.isf(0.05, 1, len(Y) - 4) / (len(Y) - 4))
        assert_allclose(2 * (median.log_likelihood - held.log_likelihood), cutoff, rtol=1e-5)
    for scale in np.exp(median.conf_int(method="profile", which=["log_scale"])[0]):
        held = gibbs.fit(gibbs.AbsoluteError(), X, Y, scale=scale)
        assert_allclose(2 * (median.log_likelihood - held.log_likelihood), CUTOFF, rtol=1e-5)


def test_a_profile_reaches_a_shapes_boundary():
    y = np.random.default_rng(0).uniform(-1, 1, 100)
    fit = gibbs.fit_noise(gibbs.StudentT(), y, 0.0, learn=["df"])
    low, high = fit.conf_int(method="profile")[1]
    assert high == np.inf
    assert_allclose(
        2 * (fit.log_likelihood - gibbs.fit_noise(gibbs.StudentT(low), y, 0.0).log_likelihood),
        CUTOFF,
        rtol=1e-5,
    )


def test_the_bootstrap_is_seeded_and_near_the_sandwich():
    fit = gibbs.fit(gibbs.Huber(), X, DATA.f + (Y - DATA.f) * np.exp(X[:, 0] / 2))
    first = fit.conf_int(0.8, "bootstrap", n_resamples=299, rng=1)
    assert_allclose(np.diff(first), np.diff(fit.conf_int(0.8)), rtol=0.2)
    a, b, c = (fit.conf_int(method="bootstrap", n_resamples=9, rng=seed) for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.allclose(a, c)


def test_the_bootstrap_respects_weights_and_groups():
    plain = np.diff(gibbs.fit(SQUARED, X, DATA.normal).conf_int(0.8))
    options = {"level": 0.8, "method": "bootstrap", "n_resamples": 199, "rng": 0}
    weighted = gibbs.fit(SQUARED, X, DATA.normal, weights=4)
    assert_allclose(np.diff(weighted.conf_int(**options)), plain / 2, rtol=0.25)
    repeated = gibbs.fit(SQUARED, X.repeat(4, 0), DATA.normal.repeat(4))
    assert_allclose(
        np.diff(repeated.conf_int(groups=np.arange(len(Y)).repeat(4), **options)), plain, rtol=0.25
    )


def test_a_bootstrap_that_often_fails_is_refused():
    fit = gibbs.fit(SQUARED, np.c_[X, Y[0] == Y], Y)
    with pytest.raises(gibbs.NoMaximumError, match=r"resamples could not be fitted.*collinear"):
        fit.conf_int(method="bootstrap", n_resamples=30, rng=0)


@pytest.mark.parametrize("x", [1e-6, 0.3, 4.0, 50.0, 900.0])
def test_the_weighted_tail_is_exact(x):
    # A pair of equal weights is an exponential variable.
    assert_allclose(
        weighted_tail(x, np.array([1, 1, 3, 3.0])), 1.5 * np.exp(-x / 6) - 0.5 * np.exp(-x / 2), rtol=1e-8
    )
    # Two normals are a uniform angle and an exponential radius.
    expected = mpmath.quad(
        lambda t: mpmath.exp(-x / 2 / (2 * mpmath.sin(t) ** 2 + 1e-4 * mpmath.cos(t) ** 2) + x / 4),
        [0, 1e-3, 0.03, 0.3, 1, 1.4, mpmath.pi / 2],
    )
    assert_allclose(
        weighted_tail(x, np.array([2, 1e-4])), float(expected) * np.exp(-x / 4) * 2 / np.pi, rtol=1e-6
    )
    assert_allclose(
        weighted_tail(10 * x, 1 + 1e-11 * np.arange(60)), scipy.stats.chi2.sf(10 * x, 60), rtol=1e-6
    )


def test_one_restriction_is_rescaled_by_its_variance_ratio():
    small, big = gibbs.fit(gibbs.Huber(), X[:, :2], Y), gibbs.fit(gibbs.Huber(), X, Y)
    test, ratio = (
        gibbs.lr_test(small, big, "HC0"),
        (big.stderr("HC0") / big.stderr("model"))[3] ** 2 / (1 - 4 / len(Y)),
    )
    assert test.df == 1 and test.statistic == 2 * (big.log_likelihood - small.log_likelihood)
    assert_allclose(test.pvalue, scipy.stats.chi2.sf(test.statistic / ratio, 1), rtol=1e-6)
    test = gibbs.lr_test(small, big)
    mixed = gibbs.fit(gibbs.Huber(), X @ [[1, 2, 0], [0, 1, 3], [5, 0, 1]] + 1e3, Y)
    assert_allclose(gibbs.lr_test(small, mixed).pvalue, test.pvalue, rtol=1e-6)
    curves = [
        gibbs.fit_model(gibbs.Huber(), lambda w: w[0] + X[:, : len(w) - 1] @ w[1:], np.zeros(d), Y)
        for d in (3, 4)
    ]
    assert_allclose(gibbs.lr_test(*curves).pvalue, test.pvalue, rtol=1e-3)
    small, big, again = pickle.loads(pickle.dumps((small, big, test)))
    assert again == test and gibbs.lr_test(small, big, kind="model").statistic == test.statistic


BOTH = np.c_[Y, DATA.normal]
NESTED = {
    "a scale model": (
        lambda: gibbs.fit(SQUARED, X, Y),
        lambda: gibbs.fit(SQUARED, X, Y, scale_X=X[:, :2]),
        2,
    ),
    "a fixed scale": (lambda: gibbs.fit(SQUARED, X, Y, scale=2.0), lambda: gibbs.fit(SQUARED, X, Y), 1),
    "a shape": (
        lambda: gibbs.fit(gibbs.StudentT(), X, Y),
        lambda: gibbs.fit(gibbs.StudentT(), X, Y, learn="df"),
        1,
    ),
    "skew": (
        lambda: gibbs.fit(gibbs.AbsoluteError(), X, Y),
        lambda: gibbs.fit(gibbs.Pinball(), X, Y, learn="tau"),
        1,
    ),
    "calibration": (lambda: gibbs.fit_noise(SQUARED, Y, DATA.f), lambda: gibbs.fit(SQUARED, DATA.f, Y), 2),
    "correlation": (
        lambda: gibbs.fit(SQUARED, X, BOTH),
        lambda: gibbs.fit(gibbs.Mahalanobis(), X, BOTH, learn="chol"),
        1,
    ),
    "classes": (
        lambda: gibbs.fit(gibbs.CrossEntropy(), X[:, :2], DATA.labels),
        lambda: gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels),
        2,
    ),
    "temperature": (
        lambda: gibbs.fit_noise(gibbs.CrossEntropy(), DATA.labels, DATA.logits, scale=1),
        lambda: gibbs.fit_noise(gibbs.CrossEntropy(), DATA.labels, DATA.logits),
        1,
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_nestings_are_recognised(name):
    small, big, df = NESTED[name][0](), NESTED[name][1](), NESTED[name][2]
    plain, robust = gibbs.lr_test(small, big, kind="model"), gibbs.lr_test(small, big)
    assert plain.df == robust.df == df and 0 < robust.pvalue < 1
    gain, free = 2 * (big.log_likelihood - small.log_likelihood), len(Y) - 2
    exact = scipy.stats.f.sf(np.expm1(gain / len(Y)) * free / df, df, free)
    assert_allclose(plain.pvalue, exact if name == "calibration" else scipy.stats.chi2.sf(gain, df))


def curve(columns):
    return gibbs.fit_model(SQUARED, lambda w: w[0] + columns @ w[1:], np.zeros(columns.shape[1] + 1), Y)


def given_logits(logits):
    return gibbs.fit_noise(gibbs.CrossEntropy(), DATA.labels, logits, scale=1)


CLASSES = lambda: gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels)  # noqa: E731
ALSO_NESTED = {
    "a boundary": (lambda: gibbs.fit(SQUARED, X, Y), lambda: gibbs.fit(gibbs.StudentT(), X, Y, learn="df")),
    "a penalty": (lambda: gibbs.fit(SQUARED, X, Y, ridge=3.0), lambda: gibbs.fit(SQUARED, X, Y)),
    "curves": (lambda: curve(X[:, :2]), lambda: curve(X)),
    "a line in a curve": (lambda: gibbs.fit(SQUARED, X, Y, scale=2.0), lambda: curve(X)),
    "given predictions": (lambda: gibbs.fit_noise(SQUARED, Y, DATA.f), lambda: curve(X)),
    "given logits": (lambda: given_logits(DATA.logits + Y[:, None]), CLASSES),
}


@pytest.mark.parametrize("name", NESTED | ALSO_NESTED)
def test_vuong_refuses_nested_fits(name):
    small, big = (make() for make in (NESTED | ALSO_NESTED)[name][:2])
    for pair in (small, big), (big, small):
        with pytest.raises(ValueError, match=r"is nested in.*lr_test"):
            gibbs.vuong_test(*pair)


def test_vuong_takes_curves_and_given_predictions_that_are_not_nested():
    lines = [gibbs.fit(SQUARED, columns, Y) for columns in (X[:, :1], X[:, 1:])]
    assert_allclose(
        gibbs.vuong_test(curve(X[:, :1]), curve(X[:, 1:])).statistic, gibbs.vuong_test(*lines).statistic
    )
    assert gibbs.vuong_test(gibbs.fit_noise(SQUARED, Y, X[:, 0] ** 2), curve(X)).statistic < -3
    masked = np.where((DATA.labels[:, None] > 0) & (np.arange(3) == 0), -np.inf, DATA.logits)
    for logits in DATA.logits**3, masked, np.c_[DATA.logits, Y]:
        assert gibbs.vuong_test(given_logits(logits), CLASSES()).pvalue < 0.05
        with pytest.raises(ValueError, match="not nested"):
            gibbs.lr_test(given_logits(logits), CLASSES())


def test_every_pair_of_fits_suits_either_vuongs_test_or_the_likelihood_ratio():
    models = [
        (SQUARED, {}),
        (SQUARED, {"scale_X": X[:, 0]}),
        (SQUARED, {"scale": [1.0, 2.0]}),
        (gibbs.Huber([0.5, 2.0]), {}),
        (gibbs.Huber(), {"learn": "delta"}),
        (gibbs.Mahalanobis(), {}),
        (gibbs.Mahalanobis([[2, 1], [1, 2]]), {}),
        (gibbs.Mahalanobis(), {"learn": "chol"}),
        (gibbs.from_residual(lambda u, a: np.hypot(a, u), a=1.0), {}),
        (gibbs.from_residual(lambda u, b: b * np.log1p(u * u), b=2.0), {}),
    ]
    fits, nested = [gibbs.fit(loss, X, BOTH, **options) for loss, options in models], set()
    for (i, a), (j, b) in itertools.permutations(enumerate(fits), 2):
        try:
            gibbs.lr_test(a, b)
            nested.add((i, j))
        except ValueError as error:
            assert "not nested" in str(error)
    assert nested == {(0, 1), (0, 4), (0, 7), (2, 0), (2, 1), (2, 4), (2, 7), (5, 7), (6, 7)}
    for i, j in itertools.combinations(range(len(fits)), 2):
        if {(i, j), (j, i)} & nested:
            with pytest.raises(ValueError, match="is nested"):
                gibbs.vuong_test(fits[i], fits[j])
        else:
            try:
                assert 0 <= gibbs.vuong_test(fits[i], fits[j]).pvalue <= 1
            except ValueError as error:
                assert "overlap" in str(error)


def test_a_null_on_the_boundary_halves_the_p_value():
    test = gibbs.lr_test(gibbs.fit(SQUARED, X, Y), gibbs.fit(gibbs.StudentT(), X, Y, learn=["df"]))
    assert_allclose(test.pvalue, scipy.stats.chi2.sf(test.statistic, 1) / 2)
    y = DATA.f + np.random.default_rng(0).uniform(-1, 1, len(Y))
    assert (
        gibbs.lr_test(gibbs.fit(SQUARED, X, y), gibbs.fit(gibbs.StudentT(), X, y, learn=["df"])).pvalue == 1
    )


def test_wald_and_vuong_follow_their_formulas():
    fit, other = gibbs.fit(gibbs.StudentT(), X, Y), gibbs.fit(gibbs.AbsoluteError(), X[:, :2], Y)
    R, q = np.array([[0, 1, 1, 0, 0], [1, 0, 0, -2, 1]]), np.array([-1, 0.2])
    gap = R @ fit.params - q
    assert_allclose(fit.wald_test(R, q).statistic, gap @ np.linalg.solve(R @ fit.cov() @ R.T, gap))
    assert fit.wald_test([0, 1, 0, 0], 1) == fit.wald_test("x0", 1)
    gains = linear_log_prob(fit.loss, X, Y)(fit.params) - linear_log_prob(other.loss, X[:, :2], Y)(
        other.params
    )
    spread = gains.std() * np.sqrt(len(Y))
    assert_allclose(gibbs.vuong_test(fit, other).statistic, gains.sum() / spread)
    assert_allclose(gibbs.vuong_test(other, fit, correction="aic").statistic, (1 - gains.sum()) / spread)


def lr(small_X=X[:, :1], small_y=Y, loss=SQUARED, **options):
    return gibbs.lr_test(
        gibbs.fit(loss, small_X, small_y, **options), gibbs.fit(SQUARED, X[:, :2], Y), kind="model"
    )


FIT = lambda: gibbs.fit(SQUARED, X[:, :2], Y)  # noqa: E731
REFUSED = {
    "another y": (lambda: lr(small_y=Y[::-1]), "different y"),
    "other weights": (lambda: lr(weights=2), "different weights"),
    "other columns": (lambda: lr(X[:, 2]), "not nested.*columns"),
    "another loss": (lambda: lr(loss=gibbs.Huber()), "not nested.*Huber"),
    "swapped": (lambda: lr(X), "not nested.*5 parameters"),
    "penalised": (lambda: lr(ridge=1.0), "ridge"),
    "another shape": (
        lambda: gibbs.lr_test(gibbs.fit(gibbs.Huber(2), X[:, 0], Y), gibbs.fit(gibbs.Huber(), X, Y)),
        "delta",
    ),
    "another scale": (
        lambda: gibbs.lr_test(gibbs.fit(SQUARED, X[:, 0], Y), gibbs.fit(SQUARED, X, Y, scale=2)),
        "scale",
    ),
    "Vuong on another y": (lambda: gibbs.vuong_test(FIT(), gibbs.fit(SQUARED, X, 2 * Y)), "different y"),
    "Vuong on one model": (
        lambda: gibbs.vuong_test(FIT(), gibbs.fit(gibbs.Power(2), X[:, :2], Y)),
        "same probability",
    ),
    "mass and density": (
        lambda: gibbs.vuong_test(
            gibbs.fit(SQUARED, X, DATA.counts), gibbs.fit(gibbs.Poisson(), X, DATA.counts)
        ),
        "densities",
    ),
    "only new columns": (lambda: gibbs.score_test(FIT(), X[:, 2]), "big_X must hold"),
    "dependent R": (lambda: FIT().wald_test([[0, 1, 0, 0], [0, 2, 0, 0]]), "independent"),
    "R's width": (lambda: FIT().wald_test([1, 0]), "a column for each"),
    "few groups": (lambda: FIT().wald_test(["x0", "x1"], groups=DATA.binary), "singular"),
    "kind": (lambda: FIT().cov("HC9"), "kind must be"),
    "model with groups": (lambda: FIT().cov("model", DATA.labels), "sandwich"),
    "short groups": (lambda: FIT().cov(groups=[1, 2]), "one label for each"),
    "level": (lambda: FIT().conf_int(95), "level"),
    "method": (lambda: FIT().conf_int(method="bca"), "method must be"),
    "cusp": (lambda: gibbs.fit(gibbs.Power(0.5), X[:40], Y[:40]).stderr(), "cusp"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    call, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        call()
