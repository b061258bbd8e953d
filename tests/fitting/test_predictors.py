"""Any parameter can have a linear model, an offset, or a value for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.special
import statsmodels.api as sm
from fitting_cases import assert_covariances, assert_is_maximum, make_data
from numpy.testing import assert_allclose

import gibbs

pytestmark = pytest.mark.filterwarnings("error::gibbs.ConvergenceWarning")
DATA = make_data(400)
X, Y, Z = DATA.X, DATA.y, DATA.X[:, 0]
TAU = scipy.special.expit(Z)


def copies(fit):
    return fit, pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize(
    ("loss", "name", "link", "inverse"),
    [(gibbs.StudentT(), "df", "log", np.exp), (gibbs.Pinball(), "tau", "logit", scipy.special.expit)],
    ids=["df", "tau"],
)
def test_a_linear_model_for_a_shape(loss, name, link, inverse):
    matrices = {"scale_X": Z, "shape_X": {name: pd.DataFrame({"age": Z})}}
    fit = gibbs.fit(loss, X, Y, **matrices)

    def log_prob(p):
        noise = {"scale": np.exp(p[3] + p[4] * Z), name: inverse(p[5] + p[6] * Z)}
        return loss.given(p[0] + X @ p[1:3], **noise).log_prob(Y)

    assert fit.names[-2:] == [f"{link}_{name}:intercept", f"{link}_{name}:age"]
    assert_is_maximum(lambda p: log_prob(p).sum(), fit.params, fit.log_likelihood)
    if name == "df":
        assert_covariances(fit, log_prob)
    for copy in copies(fit):
        p = copy.given(X, **matrices)
        assert_allclose(p.log_prob(Y), log_prob(fit.params))
        low, high = copy.prediction_interval(X, 0.8, **matrices)
        assert 0.8 < np.mean(p.cdf(high) - p.cdf(low)) < 0.82
        assert f"{name}=by row" in str(copy.summary())
    with pytest.raises(ValueError, match=f"needs shape_X .* for {name}"):
        fit.given(X, scale_X=Z)


def test_models_of_the_noise_around_given_predictions():
    fit = gibbs.fit_noise(gibbs.StudentT(), Y, DATA.f, scale_X=Z, shape_X={"df": X[:, 1]})

    def log_prob(p):
        noise = {"scale": np.exp(p[0] + p[1] * Z), "df": np.exp(p[2] + p[3] * X[:, 1])}
        return gibbs.StudentT().given(DATA.f, **noise).log_prob(Y)

    assert_is_maximum(lambda p: log_prob(p).sum(), fit.params, fit.log_likelihood)
    assert_allclose(fit.given(DATA.f, scale_X=Z, shape_X={"df": X[:, 1]}).log_prob(Y), log_prob(fit.params))


def test_a_shape_that_comes_with_the_rows():
    fit = gibbs.fit(gibbs.Pinball(TAU), X, Y)

    def total(p):
        return gibbs.Pinball(TAU).given(p[0] + X @ p[1:3], scale=np.exp(p[3])).log_prob(Y).sum()

    assert_is_maximum(total, fit.params, fit.log_likelihood)
    design = sm.add_constant(X)
    information = (design.T * TAU * (1 - TAU)) @ design / fit.scale**2
    assert_allclose(np.linalg.inv(fit.cov("model"))[:3, :3] * 400 / 397, information, rtol=1e-6)
    for copy in copies(fit):
        assert_allclose(copy.given(X[:5], tau=TAU[:5]).cdf(copy.predict(X[:5])), TAU[:5])
        assert "Pinball(tau=by row)" in repr(copy)
        with pytest.raises(ValueError, match="needs tau= for the new rows"):
            copy.given(X)
    with pytest.raises(ValueError, match="different orders"):
        gibbs.fit(gibbs.Pinball(pd.Series(TAU)[::-1]), X, pd.Series(Y))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (gibbs.Poisson(), DATA.counts),
        (gibbs.AbsoluteError(), Y),
        (gibbs.StudentT(), Y),
        (gibbs.BinaryCrossEntropy(), DATA.binary),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_offset_is_taken_from_the_coefficients(loss, y):
    offset = 30 + Z / 2
    moved, plain = gibbs.fit(loss, X, y, offset=offset), gibbs.fit(loss, X, y)
    assert_allclose(np.add(moved.params[:3], [30, 0.5, 0]), plain.params[:3], atol=1e-8)
    assert_allclose(moved.log_likelihood, plain.log_likelihood)
    for copy in copies(moved):
        assert_allclose(copy.predict(X, offset=offset), plain.predict(X), atol=1e-7)
        assert_allclose(copy.prediction_stderr(X, offset=offset), plain.prediction_stderr(X), rtol=1e-5)
        ends = copy.prediction_interval(X[:5], offset=offset[:5])
        assert_allclose(ends, plain.prediction_interval(X[:5]), atol=1e-5)
        for method in (copy.predict, copy.given, copy.prediction_interval):
            with pytest.raises(ValueError, match="needs offset="):
                method(X)
    with pytest.raises(ValueError, match="has no offset"):
        plain.predict(X, offset=offset)


def test_offsets_for_several_outputs_and_classes():
    both = gibbs.fit(gibbs.SquaredError(), X, np.c_[Y, DATA.normal], offset=Z**2)
    one = gibbs.fit(gibbs.SquaredError(), X, DATA.normal - Z**2)
    assert_allclose(both.predict(X, offset=Z**2)[:, 1], one.predict(X) + Z**2)
    logits = np.c_[Z**2, -Z, np.abs(Z)]
    fit = gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels, offset=logits)
    relative = gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels, offset=logits - logits[:, :1])
    assert_allclose(fit.params, relative.params, rtol=1e-7)
    assert_allclose(fit.given(X, offset=logits).log_prob(DATA.labels).sum(), fit.log_likelihood)


def test_models_of_a_shape_and_offsets_are_nested_by_their_columns():
    loss = gibbs.StudentT()
    small, big = gibbs.fit(loss, X, Y, learn=["df"]), gibbs.fit(loss, X, Y, shape_X={"df": Z})
    test = gibbs.lr_test(small, big, "model")
    assert_allclose(test.pvalue, scipy.special.chdtrc(1, 2 * (big.log_likelihood - small.log_likelihood)))
    assert 0 < gibbs.lr_test(small, big).pvalue < 1
    with pytest.raises(ValueError, match="holds df at a bound"):
        gibbs.lr_test(gibbs.fit(gibbs.SquaredError(), X, Y), big)
    whole = gibbs.fit(gibbs.Poisson(), X, DATA.counts)
    assert gibbs.lr_test(gibbs.fit(gibbs.Poisson(), X[:, 1], DATA.counts, offset=Z / 3), whole).pvalue > 0.01
    with pytest.raises(ValueError, match="offsets' difference"):
        gibbs.lr_test(gibbs.fit(gibbs.Poisson(), X[:, 1], DATA.counts, offset=Z**2), whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": Z[:5]}, "offset must have one value for each of the 400 rows"),
        ({"offset": np.where(np.arange(400) == 7, -np.inf, 0)}, "offset must be finite, but row 7"),
        ({"shape_X": {"scale": Z}}, "use scale_X"),
        ({"shape_X": {"df": Z[:5]}}, "df_X has 5 rows"),
        ({"shape_X": Z}, "must be a dict"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gibbs.fit(gibbs.StudentT(), X, Y, **arguments)
