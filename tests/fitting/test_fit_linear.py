"""Linear fits reach the maximum for every kind of loss, whatever the units and the layout of the data."""

import math

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from fitting_cases import RESIDUAL, assert_covariances, assert_is_maximum, linear_log_prob, make_data, name_of
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge

import gibbs
from gibbs._stats.fitting import estimate_linear

pytestmark = pytest.mark.filterwarnings("error::gibbs.ConvergenceWarning")
DATA = make_data()
X, Y = DATA.X, DATA.y
FEW = [gibbs.SquaredError(), gibbs.AbsoluteError(), gibbs.Huber(), gibbs.StudentT()]


def check_maximum(loss, X, y, learn=(), scale_X=None, **options):
    fit = gibbs.fit(loss, X, y, learn=learn, scale_X=scale_X, **options)
    log_prob = linear_log_prob(loss, X, y, learn, scale_X)
    assert fit.converged and not fit.at_boundary
    assert_is_maximum(lambda params: log_prob(params).sum(), fit.params, fit.log_likelihood)
    assert_allclose(fit.given(X, scale_X=scale_X).log_prob(y), log_prob(fit.params), atol=1e-9)
    return fit, log_prob


@pytest.mark.parametrize("loss", RESIDUAL, ids=name_of)
@pytest.mark.parametrize("variant", ["plain", "shapes", "scale_X", "interval", "integers"])
def test_reaches_the_maximum(loss, variant):
    if variant == "interval":
        fit, _ = check_maximum(type(loss)(**loss.shape, support=(0, 1)), X[:80], DATA.shares[:80])
    elif variant == "integers":
        fit, _ = check_maximum(
            type(loss)(**loss.shape, support=gibbs.Integers(0, 30)), X[:80], DATA.counts[:80] + 1
        )
    elif variant == "scale_X":
        fit, _ = check_maximum(loss, X, DATA.f + (Y - DATA.f) * np.exp(X[:, 0] / 2), scale_X=X[:, :1])
        assert fit.scale is None and fit.names[-2:] == ["log_scale:intercept", "log_scale:z0"]
    else:
        fit, _ = check_maximum(loss, X, (Y + DATA.normal) / 2, learn=list(loss.shape) * (variant == "shapes"))
    if variant == "plain":
        assert fit.local == isinstance(loss, gibbs.StudentT)


GAMMA = DATA.rng.gamma(3, np.exp(DATA.f / 3) / 3)
SMOOTH = {
    "t": (gibbs.StudentT(), Y, {"learn": ["df"]}),
    "barron": (gibbs.Barron(), Y, {"learn": ["alpha"]}),
    "scale_X": (gibbs.LogCosh(), Y, {"scale_X": X}),
    "truncated": (gibbs.StudentT(support=(0, 1)), DATA.shares, {}),
    "residual": (gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=3.0), Y, {"learn": ["c"]}),
    "gamma": (
        gibbs.from_loss(
            lambda y, f, k: k * y * np.exp(-f) - (k - 1) * np.log(y),
            k=2.0,
            support=(0, np.inf),
            bounds={"k": (0, np.inf)},
        ),
        GAMMA,
        {"learn": ["k"]},
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_covariances_match_differences(name):
    loss, y, options = SMOOTH[name]
    assert_covariances(*check_maximum(loss, X, y, **options))


USERS = {
    "asymmetric": gibbs.from_residual(lambda u: np.where(u > 0, 2 * u, -u) + 0.1 * u * u),
    "kinks with no formula": gibbs.from_residual(lambda u: np.maximum(u * u, 2 * np.abs(u))),
    "narrow": gibbs.from_residual(lambda u: np.hypot(1, 1e5 * u)),
    "of y and f": gibbs.from_loss(lambda y, f: np.abs(y - f), support=(-40, 40)),
    "nearly absolute": gibbs.Power(1.05),
}


@pytest.mark.parametrize("name", USERS)
def test_users_kinked_losses(name):
    check_maximum(USERS[name], X[:80], Y[:80])


def test_a_moving_kink_is_followed():
    loss = gibbs.from_residual(lambda u, c: np.maximum(np.abs(u) - c, 0), c=0.5, bounds={"c": (0, np.inf)})
    check_maximum(loss, X, DATA.normal, learn=["c"])


def test_a_loss_that_is_infinite_beyond_a_point():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(20_000)
    beta = gibbs.from_residual(lambda u: np.where(u * u < 1, -3 * np.log1p(-u * u), np.inf))
    fit, _ = check_maximum(beta, x, x + rng.beta(4, 4, len(x)))
    assert_allclose([fit.intercept, *fit.coef, fit.scale], [0.5, 1, 0.5], atol=0.01)


def test_an_untraced_loss_gives_the_built_ins_fit():
    with pytest.warns(gibbs.SlowLossWarning):
        fit = gibbs.fit(gibbs.from_residual(lambda u: math.sqrt(1 + u * u)), X, Y)
    expected = gibbs.fit(gibbs.Barron(1.0), X, Y)
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.stderr(), expected.stderr(), rtol=1e-4)


def textbook_program(X, y, up, down, width=0.0, weights=1.0):
    """The least weighted cost of the residuals beyond ±width, from the primal program over all the rows."""
    design, eye = np.column_stack([np.ones(len(y)), X]), np.eye(len(y))
    cost = np.concatenate(
        [np.zeros(design.shape[1]), *(side * weights * np.ones(len(y)) for side in (up, down))]
    )
    sides = np.block([[-design, -eye, 0 * eye], [design, 0 * eye, -eye]])
    bounds = [(None, None)] * design.shape[1] + [(0, None)] * (2 * len(y))
    return scipy.optimize.linprog(cost, sides, np.concatenate([width - y, width + y]), bounds=bounds).fun


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("loss", "costs"),
    [
        (gibbs.AbsoluteError(), (1, 1)),
        (gibbs.Pinball(0.9), (0.9, 0.1)),
        (gibbs.EpsilonInsensitive(0.5), (1, 1, 0.5)),
    ],
    ids=name_of,
)
def test_piecewise_linear_losses_are_exact(loss, costs, ties):
    x, y = (X.round(), Y.round()) if ties else (X, Y)
    weights = 1 + np.arange(len(y)) % 3
    fit = gibbs.fit(loss, x, y, scale=1.0, weights=weights)
    assert_allclose(
        weights @ fit.given(x).energy(y), textbook_program(x, y, *costs, weights=weights), rtol=1e-12
    )


@pytest.mark.parametrize("tau", [0.5, 0.02])
def test_a_large_quantile_fit_has_a_certificate(tau):
    data = make_data(60_000, 5)
    x = data.X * np.exp(data.X[:, :1])
    fit = gibbs.fit(gibbs.Pinball(tau), x, data.y)
    design, residuals = np.column_stack([np.ones(len(x)), x]), data.y - fit.predict(x)
    on_line = np.abs(residuals) < 1e-11
    assert on_line.sum() == 6
    pull = (tau - (residuals < 0))[~on_line] @ design[~on_line]
    subgradients = np.linalg.solve(design[on_line].T, -pull)
    assert np.all((subgradients > tau - 1) & (subgradients < tau))


def test_a_large_median_fit_with_many_ties():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, (40_000, 2))
    fit = gibbs.fit(gibbs.AbsoluteError(), x, 1 + x @ [2, -1] + rng.integers(-1, 2, len(x)))
    assert_allclose(fit.params[:3], [1, 2, -1], atol=1e-12)


def test_smoothing_agrees_with_the_linear_program():
    smoothed = gibbs.fit(gibbs.from_residual(lambda u: np.abs(u)), X, Y)
    exact = gibbs.fit(gibbs.AbsoluteError(), X, Y)
    assert_allclose(smoothed.params, exact.params, atol=1e-7)
    assert_allclose(smoothed.stderr("model"), exact.stderr("model"), rtol=1e-6)


def test_expected_information_of_the_pinball_loss():
    fit = gibbs.fit(gibbs.Pinball(0.3), X, Y)
    design = np.column_stack([np.ones(len(X)), X])
    expected = np.zeros((4, 4))
    expected[:3, :3], expected[3, 3] = fit.scale**2 / 0.21 * np.linalg.inv(design.T @ design), 1 / len(X)
    assert_allclose(fit.cov("model") * (1 - 3 / len(X)), expected, atol=1e-10)


@pytest.mark.parametrize("support", [(0, 1), gibbs.Integers(0)], ids=str)
def test_expected_information_on_a_support_matches_simulated_scores(support):
    loss, y = gibbs.AbsoluteError(support=support), DATA.shares if support == (0, 1) else DATA.counts + 1
    fit = gibbs.fit(loss, X[:60], y[:60])
    draws = fit.given(X[:60]).sample(1000, rng=0)
    f, scale = np.broadcast_to(fit.predict(X[:60]), draws.shape), np.full(draws.shape, fit.scale)
    _, (by_f, by_scale) = loss.given(f, scale=scale).log_prob_and_grad(draws, ("f", "scale"))
    scores = np.stack([by_f, by_f * X[:60, 0], by_f * X[:60, 1], by_scale * scale]).reshape(4, -1)
    assert_allclose(
        fit.stderr("model"),
        np.sqrt(np.linalg.inv(scores @ scores.T / 1000).diagonal() * (60 / 57 if support == (0, 1) else 1)),
        rtol=0.04,
    )


@pytest.mark.parametrize("loss", [*FEW, gibbs.EpsilonInsensitive(0.5)], ids=name_of)
@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_units_and_offsets_change_nothing(loss, unit):
    # Multiples of 2**-20 keep every digit when 1e9 is added.
    x, y = np.round(X * 2**20) / 2**20, np.round(Y * 2**20) / 2**20
    plain = gibbs.fit(loss, x, y)
    shifted = gibbs.fit(loss, x + 1e9, y + 1e9)
    assert_allclose(shifted.params[1:], plain.params[1:], rtol=1e-7)
    assert_allclose(shifted.log_likelihood, plain.log_likelihood, atol=1e-7, rtol=0)
    assert_allclose(
        shifted.prediction_stderr(x + 1e9, "model"), plain.prediction_stderr(x, "model"), rtol=1e-6
    )
    scaled = gibbs.fit(loss, x * [1e-12, 1e12], y * unit)
    assert_allclose(scaled.coef * [1e-12, 1e12] / unit, plain.coef, rtol=1e-7)
    assert_allclose(scaled.log_likelihood + len(y) * np.log(unit), plain.log_likelihood, atol=1e-7, rtol=0)
    assert_allclose(scaled.stderr("model")[-1], plain.stderr("model")[-1], rtol=1e-6)


@pytest.mark.parametrize("loss", FEW, ids=name_of)
def test_raw_powers_give_the_fit_of_orthogonal_polynomials(loss):
    t = np.linspace(3, 9, len(Y))
    raw = gibbs.fit(loss, t[:, None] ** np.arange(1, 10), Y)
    tame = gibbs.fit(loss, np.polynomial.legendre.legvander(t / 3 - 2, 9)[:, 1:], Y)
    assert_allclose(raw.log_likelihood, tame.log_likelihood, atol=1e-6, rtol=0)


def test_wild_rows_do_not_trap_a_robust_fit():
    clean = gibbs.fit(gibbs.StudentT(), X, Y)
    assert_allclose(gibbs.fit(gibbs.StudentT(), X, np.r_[1e15, Y[1:]]).coef, clean.coef, atol=0.03)
    x, y = X.copy(), Y.copy()
    x[:8, 0], y[:8] = 100, -300
    # The line through the wild rows, of slope -3, is another and lower maximum.
    log_prob, fit = linear_log_prob(gibbs.StudentT(), x, y), gibbs.fit(gibbs.StudentT(), x, y)
    nearest = scipy.optimize.minimize(lambda params: -log_prob(params).sum(), clean.params)
    assert_allclose(fit.params, nearest.x, atol=1e-5)
    assert fit.coef[0] > 0.5


def test_a_far_row_is_not_mistaken_for_separation():
    x, row = X.copy(), np.argmax(DATA.binary)
    x[row, 0] = 1e9
    without = gibbs.fit(gibbs.BinaryCrossEntropy(), np.delete(x, row, 0), np.delete(DATA.binary, row))
    assert_allclose(gibbs.fit(gibbs.BinaryCrossEntropy(), x, DATA.binary).params, without.params, rtol=1e-6)


KINDS = [(loss, Y) for loss in FEW] + [
    (gibbs.BinaryCrossEntropy(), DATA.binary),
    (gibbs.Poisson(), DATA.counts),
    (gibbs.CrossEntropy(), DATA.labels),
    (gibbs.Mahalanobis(), np.column_stack([Y, DATA.normal])),
]


@pytest.mark.parametrize(("loss", "y"), KINDS, ids=name_of)
def test_a_weight_is_a_repeated_row(loss, y):
    weights = np.arange(len(y)) % 4
    spoiled = np.where(weights[:, None] == 0, np.nan, X)
    weighted = gibbs.fit(loss, spoiled, y, weights=weights, learn=list(loss.shape))
    repeated = gibbs.fit(loss, X.repeat(weights, 0), y.repeat(weights, 0), learn=list(loss.shape))
    assert_allclose(weighted.params, repeated.params, rtol=1e-7)
    assert_allclose([weighted.log_likelihood, weighted.bic], [repeated.log_likelihood, repeated.bic])
    assert_allclose(weighted.cov("model"), repeated.cov("model"), rtol=1e-5, atol=1e-8)
    groups = np.arange(len(y)) % 13
    assert_allclose(weighted.cov(), repeated.cov(), rtol=1e-5, atol=1e-8)
    assert_allclose(
        weighted.conf_int(groups=groups), repeated.conf_int(groups=groups.repeat(weights)), rtol=1e-5
    )
    assert_allclose(weighted.conf_int(), repeated.conf_int(), rtol=1e-5)
    tiny = gibbs.fit(loss, X, y, weights=1e-12 * weights, learn=list(loss.shape))
    assert_allclose(tiny.params, repeated.params, rtol=1e-7)


def test_every_layout_gives_the_same_fit_and_is_left_alone():
    x = X.astype(np.float32).astype(float)
    expected = gibbs.fit(gibbs.Huber(), x, Y).params
    unaligned = np.ndarray(x.shape, float, bytearray(x.nbytes + 1), 1)
    unaligned[:] = x
    layouts = [
        np.asfortranarray(x),
        x.astype("f4"),
        x.astype(">f8"),
        x.repeat(2, 1)[:, ::2],
        x[::-1].copy()[::-1],
        unaligned,
    ]
    for layout in layouts:
        layout.flags.writeable = False
        assert_allclose(gibbs.fit(gibbs.Huber(), layout, list(Y)).params, expected, rtol=1e-12)


def test_the_same_bits_on_any_number_of_threads(set_threads):
    data, found = make_data(70_000, 6), []
    for threads in (1, 2, 3):
        set_threads(threads)
        found.append(gibbs.fit(gibbs.StudentT(), data.X, data.y, learn=["df"]).params)
    assert_array_equal(found[1:], found[:2])


@pytest.mark.parametrize(("n", "p"), [(210_000, 3), (1500, 140)])
def test_long_and_wide_data(n, p):
    data = make_data(n, p)
    rare = np.arange(n) % (n // 4) == 7
    x, y = np.column_stack([data.X, rare]), data.y
    fit = gibbs.fit(gibbs.StudentT(), x, y, learn=["df"])
    gradient = fit.scores().sum(axis=0)
    assert gradient @ fit.cov("model") @ gradient < 1e-10
    assert_allclose(fit.given(x).log_prob(y, reduce="sum"), fit.log_likelihood, rtol=1e-13)
    least_squares = np.linalg.lstsq(np.column_stack([np.ones(n), x]), y)[0]
    assert_allclose(gibbs.fit(gibbs.SquaredError(), x, y).params[:-1], least_squares, atol=1e-9)


def test_ridge_agrees_with_scikit_learn():
    wide, y = make_data(20, 40).X * np.arange(1, 41), Y[:20]
    theirs = Ridge(alpha=3.0).fit(wide, y)
    fit = gibbs.fit(gibbs.SquaredError(), wide, y, scale=np.sqrt(2), ridge=3.0)
    assert_allclose([fit.intercept, *fit.coef], [theirs.intercept_, *theirs.coef_], atol=1e-10)
    assert_allclose(fit.log_likelihood, scipy.stats.norm.logpdf(y, theirs.predict(wide)).sum())
    squares = np.linalg.svd(wide - wide.mean(axis=0), compute_uv=False) ** 2
    assert_allclose(fit.aic / 2 + fit.log_likelihood, 1 + np.sum(squares / (squares + 3)))
    logistic = LogisticRegression(C=2.0, solver="newton-cholesky", tol=1e-12)
    separated = gibbs.fit(gibbs.BinaryCrossEntropy(), X, DATA.f > 0, ridge=0.5)
    assert_allclose(separated.coef, logistic.fit(X, DATA.f > 0).coef_[0], rtol=1e-7)
    symmetric = estimate_linear(gibbs.CrossEntropy(), X, DATA.labels, ridge=0.5, symmetric=True)
    assert_allclose(
        scipy.special.softmax(symmetric.predict(X), 1),
        logistic.fit(X, DATA.labels).predict_proba(X),
        rtol=1e-6,
    )


@pytest.mark.parametrize("ridge", [0.01, 5.0, 100.0])
def test_ridge_with_a_learned_scale_takes_the_higher_of_two_maxima(ridge):
    x = np.linspace(-1, 1, 30)
    y = 10 * x + 0.01 * np.random.default_rng(0).normal(size=30)
    fit, slopes = gibbs.fit(gibbs.SquaredError(), x, y, ridge=ridge), np.linspace(-1, 11, 12_001)
    profile = -15 * (1 + np.log(2 * np.pi * np.var(y - slopes[:, None] * x, axis=1))) - ridge * slopes**2 / 2
    assert profile.max() <= fit.log_likelihood - ridge * fit.coef[0] ** 2 / 2 < profile.max() + 0.05


def test_ridge_with_more_columns_than_rows_returns_the_interior_maximum():
    wide, y = make_data(20, 50).X, Y[:20]
    fit = gibbs.fit(gibbs.SquaredError(), wide, y, ridge=100.0)
    assert_allclose(fit.coef, Ridge(alpha=50 * fit.scale**2).fit(wide, y).coef_, rtol=1e-7)
    assert_allclose(fit.scale**2, 2 * np.mean((y - fit.predict(wide)) ** 2))


def test_ridge_with_a_kink_and_a_learned_scale():
    fit, log_prob = (
        gibbs.fit(gibbs.AbsoluteError(), X, Y, ridge=20.0),
        linear_log_prob(gibbs.AbsoluteError(), X, Y),
    )
    value = fit.log_likelihood - 10 * fit.coef @ fit.coef
    assert_is_maximum(
        lambda params: log_prob(params).sum() - 10 * params[1:3] @ params[1:3], fit.params, value
    )


@pytest.mark.parametrize("loss", FEW, ids=name_of)
def test_outputs_are_fitted_each_with_its_own_scale(loss):
    both = np.column_stack([Y, 1e6 * DATA.normal])
    joint, (a, b) = gibbs.fit(loss, X, both), (gibbs.fit(loss, X, y) for y in both.T)
    assert joint.coef.shape == (2, 2) and joint.names[3:] == [
        "y1:intercept",
        "y1:x0",
        "y1:x1",
        "y0:log_scale",
        "y1:log_scale",
    ]
    assert_allclose(joint.params, [*a.params[:3], *b.params[:3], a.params[3], b.params[3]], rtol=1e-7)
    assert_allclose(
        joint.given(X).log_prob(both), a.given(X).log_prob(Y) + b.given(X).log_prob(both[:, 1]), rtol=1e-7
    )
    assert_allclose(joint.prediction_stderr(X, "model")[:, 1], b.prediction_stderr(X, "model"), rtol=1e-5)


def test_several_quantiles_at_once():
    joint = gibbs.fit(gibbs.Pinball([0.1, 0.9]), X, np.column_stack([Y, Y]))
    assert_allclose(joint.coef[:, 1], gibbs.fit(gibbs.Pinball(0.9), X, Y).coef)


def test_a_learned_covariance_is_that_of_the_residuals():
    both = np.column_stack([Y, 3 * Y + DATA.normal])
    fit = gibbs.fit(gibbs.Mahalanobis(), X, both, learn=["chol"])
    design = np.column_stack([np.ones(len(X)), X])
    coef = np.linalg.lstsq(design, both)[0]
    assert_allclose(fit.coef, coef[1:], rtol=1e-9)
    assert_allclose(fit.loss.cov, np.cov((both - design @ coef).T, bias=True), rtol=1e-8)
    assert fit.scale == 1 and not fit.local and fit.names[6:] == ["chol[0,0]", "chol[1,0]", "chol[1,1]"]

    def log_prob(x):
        factor = np.array([[x[6], 0], x[7:]])
        return scipy.stats.multivariate_normal([0, 0], factor @ factor.T).logpdf(
            both - design @ x[:6].reshape(2, 3).T
        )

    assert_covariances(fit, log_prob)


def test_a_multivariate_t_from_its_norm():
    loss = gibbs.from_norm(
        lambda r, df: (df + 2) / 2 * np.log1p(r * r / df), df=5.0, bounds={"df": (0, np.inf)}
    )
    both, design = np.column_stack([Y, DATA.normal]), np.column_stack([np.ones(len(X)), X])
    fit = gibbs.fit(loss, X, both, learn=["df"])

    def log_prob(x):
        law = scipy.stats.multivariate_t([0, 0], np.exp(2 * x[6]) * np.eye(2), df=x[7])
        return law.logpdf(both - design @ x[:6].reshape(2, 3).T)

    assert_is_maximum(lambda x: log_prob(x).sum(), fit.params, fit.log_likelihood)
    assert_covariances(fit, log_prob, rtol=1e-3)


def test_class_targets_in_every_form():
    fit = gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels)
    assert fit.coef.shape == (2, 2) and fit.given(X).batch_shape == (len(X),)
    assert_array_equal(fit.predict(X)[:, 0], 0)
    assert_allclose(gibbs.fit(gibbs.CrossEntropy(), X, np.eye(3)[DATA.labels]).params, fit.params)
    soft = gibbs.fit(gibbs.CrossEntropy(), X, scipy.special.softmax(DATA.logits, axis=1).astype("f4"))
    assert_allclose(soft.predict(X), DATA.logits, atol=1e-5)
    padded = gibbs.fit(gibbs.CrossEntropy(ignore_index=-1), np.r_[X, X[:9]], np.r_[DATA.labels, [-1] * 9])
    assert_allclose([*padded.params, padded.bic], [*fit.params, fit.bic])


def test_without_an_intercept_or_without_columns():
    assert_allclose(gibbs.fit(gibbs.SquaredError(), X, Y, intercept=False).coef, np.linalg.lstsq(X, Y)[0])
    assert_allclose(gibbs.fit(gibbs.AbsoluteError(), X[:, :0], Y).intercept, np.median(Y))
    assert_allclose(gibbs.fit(gibbs.Poisson(), X[:, :0], DATA.counts).intercept, np.log(DATA.counts.mean()))


def test_a_known_scale_for_each_row_is_weighted_least_squares():
    sigma = np.exp(X[:, 0])
    fit = gibbs.fit(gibbs.SquaredError(), X, Y, scale=np.sqrt(2) * sigma)
    design = np.column_stack([np.ones(len(X)), X]) / sigma[:, None]
    assert_allclose(fit.params, np.linalg.lstsq(design, Y / sigma)[0])
    assert_allclose(fit.cov("model"), np.linalg.inv(design.T @ design))
    assert_allclose(fit.given(X, scale=np.sqrt(2) * sigma).std(), sigma)


@pytest.mark.parametrize(
    ("loss", "name", "value"),
    [(gibbs.StudentT(), "df", np.inf), (gibbs.Barron(), "alpha", 2.0), (gibbs.Huber(), "delta", 1e6)],
    ids=name_of,
)
def test_a_shape_that_runs_to_its_boundary_is_returned_there(loss, name, value):
    y = DATA.f + np.random.default_rng(0).uniform(-1, 1, len(X))
    fit, normal = gibbs.fit(loss, X, y, learn=[name]), gibbs.fit(gibbs.SquaredError(), X, y)
    assert fit.at_boundary == (name,) and fit.converged
    assert_allclose(fit.loss.shape[name], value)
    assert_allclose([fit.log_likelihood, fit.aic - 2], [normal.log_likelihood, normal.aic], atol=1e-8, rtol=0)
    assert_allclose(fit.stderr(), [*normal.stderr(), np.nan], rtol=1e-5)
    assert "boundary" in fit.summary()


@pytest.mark.parametrize(
    ("loss", "name", "value", "rtol"),
    [
        (gibbs.Power(3.0), "p", 1, 1e-12),
        (gibbs.EpsilonInsensitive(), "epsilon", 0, 1e-12),
        (gibbs.Huber(), "delta", 1e-3, 1e-5),
    ],
    ids=name_of,
)
def test_heavy_tails_take_a_shape_to_the_median_fit(loss, name, value, rtol):
    fit, median = gibbs.fit(loss, X, Y, learn=[name]), gibbs.fit(gibbs.AbsoluteError(), X, Y)
    assert fit.loss.shape[name] == value and fit.at_boundary == (name,)
    assert_allclose(fit.coef, median.coef, rtol=rtol)
    assert_allclose(fit.stderr("model")[:3], median.stderr("model")[:3], rtol=1e-3)


@pytest.mark.parametrize(
    "loss", [gibbs.StudentT(np.inf), gibbs.StudentT(0.01), gibbs.Huber(1e4), gibbs.Barron(2.0)], ids=repr
)
def test_a_search_leaves_a_poor_starting_shape(loss):
    names = list(loss.shape)
    expected = gibbs.fit(type(loss)(), X, Y, learn=names)
    assert_allclose(gibbs.fit(loss, X, Y, learn=names).params, expected.params, rtol=1e-6)
