"""Censored outcomes and the combinators, over built-in losses and a user's."""

import numpy as np
import pytest
import scipy.special
import statsmodels.api as sm
from fitting_cases import assert_covariances, assert_is_maximum, linear_log_prob, make_data
from numpy.testing import assert_allclose
from statsmodels.discrete.count_model import ZeroInflatedPoisson

import gibbs

pytestmark = pytest.mark.filterwarnings("error")
DATA = make_data(150)
X, Y, Z = DATA.X, DATA.normal, DATA.X[:, 0]
KEPT = DATA.rng.random(150) < scipy.special.expit(1 + Z / 2)
COUNTS, AMOUNTS = DATA.rng.poisson(np.exp(1 + DATA.f / 4)), np.exp(Y / 2)
FIRST = np.arange(150) < 10


def beyond(y, end):
    return gibbs.Censored(np.minimum(y, end), np.where(y > end, np.inf, y))


def below(y, end):
    return gibbs.Censored(np.where(y < end, -np.inf, y), np.maximum(y, end))


MIXED = gibbs.Censored(
    np.where(Y < -1, -np.inf, np.where(Y > 3, 3, np.where(KEPT, Y, np.floor(Y)))),
    np.where(Y < -1, -1, np.where(Y > 3, np.inf, np.where(KEPT, Y, np.ceil(Y)))),
)
EXPONENTIAL = gibbs.from_loss(lambda y, f: y * np.exp(-f), support=(0, np.inf))
SMOOTH = {
    "left": (gibbs.SquaredError(), below(Y, 1), []),
    "mixed": (gibbs.SquaredError(), MIXED, []),
    "ranges": (
        gibbs.Weibull(),
        gibbs.Censored(np.floor(AMOUNTS), np.where(FIRST, np.inf, np.ceil(AMOUNTS))),
        [],
    ),
    "right": (gibbs.StudentT(), beyond(DATA.y, 3), []),
    "counts": (gibbs.Poisson(), beyond(COUNTS, 5), []),
    "inflated": (gibbs.ZeroInflated(gibbs.Poisson()), COUNTS * KEPT, ["zero"]),
    "hurdle": (gibbs.Hurdle(gibbs.Poisson()), COUNTS * KEPT, ["zero"]),
    "amounts": (gibbs.Hurdle(gibbs.Transformed(gibbs.LogCosh(), np.log)), AMOUNTS * KEPT, ["zero"]),
    "a user's": (gibbs.ZeroInflated(EXPONENTIAL), beyond(AMOUNTS * KEPT, 5), ["zero"]),
}


@pytest.mark.parametrize("case", SMOOTH)
def test_the_maximum_and_its_errors(case):
    loss, y, learned = SMOOTH[case]
    fit, log_prob = gibbs.fit(loss, X, y), linear_log_prob(loss, X, y, learned)
    assert_allclose(log_prob(fit.params).sum(), fit.log_likelihood)
    assert_allclose(fit.scores().sum(axis=0), 0, atol=1e-6)
    assert_covariances(fit, log_prob)
    assert_allclose(fit.stderr(), fit.stderr("HC0"), rtol=0.1)
    assert ("Censored" in str(fit.summary())) == isinstance(y, gibbs.Censored)
    small = gibbs.fit(loss, Z, y)
    for test in (gibbs.lr_test(small, fit), gibbs.score_test(small, X), gibbs.score_test(small, X, "model")):
        assert test.pvalue < 0.01


@pytest.mark.parametrize(
    ("loss", "y", "learned", "seen"),
    [
        (gibbs.AbsoluteError(), beyond(Y, 4), [], np.s_[:]),
        (gibbs.ZeroInflated(gibbs.Pinball(0.3)), Y * KEPT, ["zero"], KEPT),
    ],
    ids=["censored", "inflated"],
)
def test_kinks_are_seen_through_them(loss, y, learned, seen):
    fit, log_prob = gibbs.fit(loss, X, y), linear_log_prob(loss, X, y, learned)
    assert_is_maximum(lambda p: log_prob(p).sum(), fit.params, fit.log_likelihood)
    plain = gibbs.fit(getattr(loss, "loss", loss), X[seen], Y[seen])
    for kind in ("model", "sandwich"):
        assert_allclose(fit.stderr(kind)[:4], plain.stderr(kind), rtol=0.3)


@pytest.mark.parametrize("loss", [gibbs.SquaredError(), gibbs.StudentT(), gibbs.Pinball(0.3)], ids=str)
def test_a_transformed_fit_is_that_of_the_transformed_y(loss):
    y = 1e12 * AMOUNTS
    fit, inner = gibbs.fit(gibbs.Transformed(loss, np.log), X, y), gibbs.fit(loss, X, np.log(y))
    assert_allclose(fit.params, inner.params, rtol=1e-6)
    assert_allclose(fit.log_likelihood, inner.log_likelihood - np.log(y).sum())
    for kind in ("model", "sandwich"):
        assert_allclose(fit.stderr(kind), inner.stderr(kind), rtol=1e-3)
    assert_allclose(np.log(fit.prediction_interval(X[:3])), inner.prediction_interval(X[:3]), rtol=1e-5)


def test_a_model_of_the_zeros_against_statsmodels():
    y, offset = COUNTS * KEPT, Z**2 / 10
    fit = gibbs.fit(gibbs.ZeroInflated(gibbs.Poisson()), X, y, offset=offset, shape_X={"zero": Z})
    model = ZeroInflatedPoisson(y, sm.add_constant(X), sm.add_constant(Z), offset=offset)
    theirs = model.fit(maxiter=200, gtol=1e-9, disp=False, skip_hessian=True, warn_convergence=False)
    assert_allclose(fit.params, np.roll(theirs.params, -2), atol=1e-5)
    assert_allclose(fit.log_likelihood, theirs.llf)


def test_noise_and_curves_take_them_too():
    for loss, y, _ in (SMOOTH["mixed"], SMOOTH["amounts"]):
        line = gibbs.fit(loss, X, y)
        curve = gibbs.fit_model(loss, lambda w: w[0] + X @ w[1:], [0, 0, 0], y)
        assert_allclose(curve.params, line.params, rtol=1e-6)
        assert_allclose(gibbs.fit_noise(loss, y, line.predict(X)).params, line.params[3:], rtol=1e-6)


def test_several_censored_outputs():
    fit = gibbs.fit(gibbs.SquaredError(), X, beyond(np.c_[Y, 100 + DATA.y], np.array([2, 103])))
    assert_allclose(fit.coef[:, 1], gibbs.fit(gibbs.SquaredError(), X, beyond(DATA.y, 3)).coef, rtol=1e-6)


def test_inflation_is_nested_at_its_boundary():
    loss, y = gibbs.ZeroInflated(gibbs.Poisson()), COUNTS * ~(np.arange(150) < 4)
    small, big = gibbs.fit(gibbs.Poisson(), X, y), gibbs.fit(loss, X, y)
    gain = 2 * (big.log_likelihood - small.log_likelihood)
    assert gain > 0.1
    assert_allclose(gibbs.lr_test(small, big).pvalue, scipy.special.chdtrc(1, gain) / 2)
    with pytest.raises(ValueError, match="nested"):
        gibbs.vuong_test(small, big)
    with pytest.raises(ValueError, match="not a special case"):
        gibbs.lr_test(small, gibbs.fit(gibbs.Hurdle(gibbs.Poisson()), X, y))
    y = np.where(FIRST, COUNTS, np.maximum(COUNTS, 1))
    small, big = gibbs.fit(gibbs.Poisson(), X, y), gibbs.fit(loss, X, y)
    assert (big.at_boundary, big.loss.zero, gibbs.lr_test(small, big).pvalue) == (("zero",), 0, 1)
    assert_allclose(big.stderr()[:3], small.stderr(), rtol=1e-6)
    assert_allclose(big.prediction_interval(X[:3]), small.prediction_interval(X[:3]))


def test_other_ranges_do_not_compare():
    loss = gibbs.SquaredError()
    with pytest.raises(ValueError, match="different y"):
        gibbs.lr_test(gibbs.fit(loss, Z, np.minimum(Y, 3)), gibbs.fit(loss, X, beyond(Y, 3)))


NORMAL, HURDLE = gibbs.SquaredError(), gibbs.Hurdle(gibbs.Poisson())
REFUSED = {
    "a censored group": (
        NORMAL,
        np.c_[X, FIRST],
        gibbs.Censored(Y, np.where(FIRST, np.inf, Y)),
        {},
        "censored.*column 2",
    ),
    "the same with a kink": (
        gibbs.AbsoluteError(),
        np.c_[X, FIRST],
        gibbs.Censored(Y, np.where(FIRST, np.inf, Y)),
        {},
        "censored.*column 2",
    ),
    "zeros with a kink": (
        gibbs.Hurdle(gibbs.AbsoluteError()),
        np.c_[X, FIRST],
        Y * ~FIRST,
        {},
        "all 0.*column 2",
    ),
    "all censored": (NORMAL, X, gibbs.Censored(Y, np.inf), {}, "no maximum.*censored"),
    "ranges that a line meets": (NORMAL, X, gibbs.Censored(DATA.f - 1, DATA.f + 2), {}, "no maximum"),
    "all zeros": (HURDLE, X, 0 * Y, {}, "every y is 0"),
    "a group of zeros": (HURDLE, np.c_[X, FIRST], COUNTS * ~FIRST, {}, "all 0"),
    "their own zero": (
        HURDLE,
        X,
        COUNTS * KEPT * ~FIRST,
        {"shape_X": {"zero": np.c_[Z, FIRST]}},
        "zero runs.*column 1",
    ),
    "log of 0": (gibbs.Transformed(NORMAL, np.log), X, AMOUNTS * ~FIRST, {}, "support.*row 0"),
    "a missing end": (NORMAL, X, gibbs.Censored(Y, np.where(FIRST, np.nan, Y + 1)), {}, "row 0 is nan"),
    "an empty range": (
        gibbs.Poisson(),
        X,
        gibbs.Censored(COUNTS - 0.5 * FIRST, COUNTS - 0.2 * FIRST),
        {},
        "row 0",
    ),
    "classes": (gibbs.BinaryCrossEntropy(), X, beyond(Y, 1), {}, "cannot be Censored"),
    "a mixture": (gibbs.Mixture(NORMAL), X, Y, {}, "Mixture cannot be fitted.*NLLLoss"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case):
    loss, columns, y, options, message = REFUSED[case]
    with pytest.raises((TypeError, ValueError), match=message):
        gibbs.fit(loss, columns, y, **options)


def test_chunked_rows_give_the_same_fit():
    array = pytest.importorskip("dask.array")
    loss, y = gibbs.ZeroInflated(gibbs.Binomial(COUNTS + 2)), beyond(COUNTS * KEPT, 5)
    columns, z = (array.from_array(a, chunks=(60, *a.shape[1:])) for a in (X, Z))
    chunked = gibbs.fit(loss, columns, y, offset=z**2 / 9, shape_X={"zero": z})
    assert_allclose(chunked.params, gibbs.fit(loss, X, y, offset=Z**2 / 9, shape_X={"zero": Z}).params)
