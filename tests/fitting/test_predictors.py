"""Any parameter can have a linear model, an offset, or a value for each row."""

import numpy as np
import pytest
import scipy.special
from fitting_cases import assert_covariances, assert_is_maximum, make_data
from numpy.testing import assert_allclose

import gibbs
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.estimation import estimate_arrays

pytestmark = pytest.mark.filterwarnings("error::gibbs.ConvergenceWarning")
DATA = make_data(400)
X, Y, Z = DATA.X, DATA.y, DATA.X[:, 0]


@pytest.mark.parametrize(
    ("loss", "name", "link", "inverse"),
    [(gibbs.StudentT(), "df", "log", np.exp), (gibbs.Pinball(), "tau", "logit", scipy.special.expit)],
    ids=["df", "tau"],
)
def test_a_linear_model_for_a_shape(loss, name, link, inverse):
    fit = estimate_arrays(Options(loss, learn=[name]), X=X, y=Y, scale_X=Z, **{f"{name}_X": Z})

    def log_prob(p):
        noise = {"scale": np.exp(p[3] + p[4] * Z), name: inverse(p[5] + p[6] * Z)}
        return loss.given(p[0] + X @ p[1:3], **noise).log_prob(Y)

    assert fit.names[-2:] == [f"{link}_{name}:intercept", f"{link}_{name}:z0"]
    assert_is_maximum(lambda p: log_prob(p).sum(), fit.params, fit.log_likelihood)
    if name == "df":
        assert_covariances(fit, log_prob)


def test_a_shape_that_comes_with_the_rows():
    loss, tau = gibbs.Pinball(), scipy.special.expit(Z)
    fit = estimate_arrays(Options(loss), X=X, y=Y, tau=tau)

    def total(p):
        return loss.given(p[0] + X @ p[1:3], scale=np.exp(p[3]), tau=tau).log_prob(Y).sum()

    assert_is_maximum(total, fit.params, fit.log_likelihood)


@pytest.mark.parametrize(
    ("loss", "y"),
    [(gibbs.Poisson(), DATA.counts), (gibbs.AbsoluteError(), Y), (gibbs.StudentT(), Y)],
    ids=str,
)
def test_an_offset_is_taken_from_the_coefficients(loss, y):
    moved, plain = estimate_arrays(Options(loss), X=X, y=y, f=30 + Z / 2), gibbs.fit(loss, X, y)
    assert_allclose(np.add(moved.params[:3], [30, 0.5, 0]), plain.params[:3], atol=1e-8)
    assert_allclose(moved.log_likelihood, plain.log_likelihood)
