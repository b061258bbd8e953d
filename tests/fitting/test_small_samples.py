"""The corrected sandwich against its definition and statsmodels; weights, refusals and predictions."""

import pickle
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.special
import scipy.stats
import statsmodels.api as sm
from fitting_cases import make_data, name_of
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import gibbs
from gibbs._stats.fitting.results import leverage
from gibbs._stats.inference.weighted_chi_squared import weighted_tail

SQUARED, BINARY = gibbs.SquaredError(), gibbs.BinaryCrossEntropy()
DATA = make_data(60, 3)
X, Y = DATA.X, DATA.y
DESIGN = sm.add_constant(X)
GROUPS = np.repeat(np.arange(9), [1, 2, 3, 3, 5, 6, 9, 11, 20])
OTHER = np.arange(60) % 7
WEIGHTS = DATA.rng.lognormal(size=60)
USERS = gibbs.from_loss(
    lambda y, f: np.exp(f) - y * f + scipy.special.gammaln(y + 1), support=gibbs.Integers(0)
)
EVERY = [
    (SQUARED, Y),
    (gibbs.StudentT(), Y),
    (gibbs.Pinball(0.3), Y),
    (gibbs.Poisson(), DATA.counts),
    (BINARY, DATA.shares),
    (gibbs.CrossEntropy(), DATA.labels),
    (gibbs.Mahalanobis(), np.c_[Y, DATA.normal]),
]


def by_definition(design, residuals, groups, power=0.5):
    """Bell and McCaffrey's covariance and degrees of freedom, from matrices of n × n."""
    bread = np.linalg.inv(design.T @ design)
    rest = np.eye(len(design)) - design @ bread @ design.T
    maps = []
    for rows in (groups == g for g in np.unique(groups)):
        values, vectors = np.linalg.eigh(rest[np.ix_(rows, rows)])
        root = (vectors * np.where(values > 1e-9, values, np.inf) ** -power) @ vectors.T
        maps.append(bread @ design[rows].T @ root @ rest[rows])
    moves, shared = np.array(maps) @ residuals, np.einsum("gjn,hjn->jgh", maps, maps)
    return moves.T @ moves, np.einsum("jgg->j", shared) ** 2 / np.sum(shared**2, axis=(1, 2))


def dfs_of(fit, count, **options):
    """The degrees of freedom that the intervals imply."""
    half = np.diff(fit.conf_int(which=range(count), **options))[:, 0] / 2
    return scipy.special.stdtridf(0.975, half / fit.stderr(**options)[:count])


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "clusters"])
@pytest.mark.parametrize(
    ("loss", "y"),
    [(SQUARED, Y), (BINARY, DATA.binary), (gibbs.Poisson(), DATA.counts), (USERS, DATA.counts)],
    ids=name_of,
)
def test_the_default_is_bell_and_mccaffreys(loss, y, groups):
    fit = gibbs.fit(loss, X, y)
    p = fit.given(X)
    root = np.ones(len(y)) if loss is SQUARED else p.std()
    arguments = DESIGN * root[:, None], (y - p.mean()) / root, np.arange(60) if groups is None else groups
    covariance, dfs = by_definition(*arguments)
    assert_allclose(fit.cov(groups=groups)[:4, :4], covariance, rtol=1e-6)
    assert_allclose(dfs_of(fit, 4, groups=groups), dfs, rtol=1e-5)
    assert_allclose(fit.cov("HC3", groups)[:4, :4], by_definition(*arguments, 1.0)[0], rtol=1e-6)
    assert_allclose(
        fit.prediction_stderr(X, groups=groups) ** 2, np.diag(DESIGN @ covariance @ DESIGN.T), rtol=1e-6
    )
    t = fit.params[3] / covariance[3, 3] ** 0.5
    assert_allclose(
        fit.wald_test("x2", groups=groups).pvalue, 2 * scipy.stats.t.sf(abs(t), dfs[3]), rtol=1e-5
    )


def test_two_samples_and_balanced_clusters_have_their_classical_tests():
    treated = np.arange(60) < 30
    assert_allclose(
        gibbs.fit(SQUARED, treated, Y).wald_test("x0").pvalue, scipy.stats.ttest_ind(Y[:30], Y[30:]).pvalue
    )
    # With the same design in each cluster, the joint test is Hotelling's on the clusters' own slopes.
    x, groups = np.tile(X[:10, :2], (6, 1)), np.arange(60) // 10
    slopes = np.linalg.lstsq(DESIGN[:10, :3], Y.reshape(6, 10).T)[0][1:]
    square = 6 * slopes.mean(1) @ np.linalg.solve(np.cov(slopes), slopes.mean(1))
    test = gibbs.fit(SQUARED, x, Y).wald_test(["x0", "x1"], groups=groups)
    assert_allclose([test.statistic, test.pvalue], [square, scipy.stats.f.sf(square * 4 / 10, 2, 4)])


def test_the_classical_sandwiches_agree_with_statsmodels():
    fit, theirs = gibbs.fit(SQUARED, X, Y), sm.OLS(Y, DESIGN)
    for kind in ("HC0", "HC1", "HC3"):
        assert_allclose(fit.conf_int(kind=kind)[:4], theirs.fit(cov_type=kind).conf_int())
    for kind, corrected in (("HC0", False), ("HC1", True)):
        two_way = cov_cluster_2groups(theirs.fit(), GROUPS, OTHER, use_correction=corrected)
        assert_allclose(fit.cov(kind, GROUPS)[:4, :4], two_way[1])
        assert_allclose(fit.cov(kind, (GROUPS, OTHER))[:4, :4], two_way[0])
        lagged = theirs.fit(cov_type="HAC", cov_kwds={"maxlags": 5, "use_correction": corrected})
        assert_allclose(fit.cov(kind, lags=5)[:4, :4], lagged.cov_params())
    weighted, theirs = gibbs.fit(SQUARED, X, Y, weights=WEIGHTS), sm.WLS(Y, DESIGN, WEIGHTS)
    for kind, name in (("model", "nonrobust"), ("sandwich", "HC2"), ("HC1", "HC1"), ("HC3", "HC3")):
        assert_allclose(weighted.stderr(kind)[:4], theirs.fit(cov_type=name).bse)


def test_lags_and_two_ways_build_on_the_corrected_scores():
    fit, bread = gibbs.fit(SQUARED, X, Y), np.linalg.inv(DESIGN.T @ DESIGN)
    moves = DESIGN @ bread * ((Y - fit.predict(X)) / np.sqrt(1 - np.diag(DESIGN @ bread @ DESIGN.T)))[:, None]
    weights = scipy.linalg.toeplitz((1 - np.arange(60) / 5).clip(0))
    assert_allclose(fit.cov(lags=4)[:4, :4], moves.T @ weights @ moves)
    assert_allclose(dfs_of(fit, 4, lags=4), by_definition(DESIGN, Y, np.arange(60) // 5)[1], rtol=1e-6)
    assert_allclose(fit.conf_int(lags=0), fit.conf_int())
    a, b, both = (fit.stderr(groups=g) ** 2 for g in (GROUPS, OTHER, 7 * GROUPS + OTHER))
    assert_allclose(fit.stderr(groups=(GROUPS, OTHER)) ** 2, np.maximum(a + b - both, (a + b) / 2))
    low, high = fit.conf_int(groups=(GROUPS, OTHER))[3]
    assert_allclose(fit.wald_test("x2", high, groups=(GROUPS, OTHER)).pvalue, 0.05)
    assert "clustered in 9 and 7 groups" in fit.summary(groups=(GROUPS, OTHER)) and low < high


def test_least_squares_has_its_exact_tests_and_intervals():
    small, big = gibbs.fit(SQUARED, X[:, 0], DATA.shares), gibbs.fit(SQUARED, X, DATA.shares)
    theirs = sm.OLS(DATA.shares, DESIGN).fit()
    assert_allclose(big.conf_int(kind="model")[:4], theirs.conf_int())
    tests = (
        big.wald_test(["x1", "x2"], kind="model"),
        gibbs.lr_test(small, big, "model"),
        gibbs.score_test(small, X, "model"),
    )
    assert_allclose([test.pvalue for test in tests], theirs.f_test(np.eye(4)[2:]).pvalue, rtol=1e-6)
    new = np.r_[X[:3], [[50, 0, 0]]]
    for level in (0.2, 0.99):
        expected = theirs.get_prediction(np.c_[np.ones(4), new]).conf_int(obs=True, alpha=1 - level)
        assert_allclose(np.transpose(big.prediction_interval(new, level)), expected, rtol=1e-6)
    # For one column, the three sandwich tests are one test.
    small = gibbs.fit(SQUARED, X[:, :2], DATA.shares)
    for options in ({}, {"groups": GROUPS}, {"lags": 3}, {"groups": (GROUPS, OTHER)}):
        tests = gibbs.lr_test(small, big, **options), gibbs.score_test(small, X, **options)
        assert_allclose([test.pvalue for test in tests], big.wald_test("x2", **options).pvalue, rtol=1e-6)


@pytest.mark.parametrize("df", [1.5, 8, 1e5])
@pytest.mark.parametrize("x", [1e-3, 4.0, 300.0])
def test_the_weighted_tail_over_an_estimated_variance(x, df):
    # A pair of equal weights is an exponential variable, whose tail has a closed form here.
    expected = 1.5 * (1 + x / 3 / df) ** (-df / 2) - 0.5 * (1 + x / df) ** (-df / 2)
    assert_allclose(weighted_tail(x, np.array([1, 1, 3, 3.0]), df), expected, rtol=1e-7)


@pytest.mark.parametrize(("loss", "y"), EVERY, ids=name_of)
def test_nothing_depends_on_the_unit_of_sampling_weights(loss, y):
    def results(weights):
        small, big = (gibbs.fit(loss, x, y, weights=weights, weight_kind="sampling") for x in (X[:, :2], X))
        assert big.n_obs == 60 and "sampling" in big.summary()
        found = [big.aic, big.bic, big.tic, *big.conf_int(groups=OTHER).ravel(), *big.stderr(lags=2)]
        for kind in ("sandwich", "model", "HC1"):
            found += [*big.conf_int(kind=kind).ravel(), gibbs.lr_test(small, big, kind).pvalue]
            found.append(gibbs.score_test(small, X, kind).pvalue)
        return found

    assert_allclose(results(WEIGHTS * 1e-5), results(WEIGHTS * 1e4), rtol=1e-5)


def test_refits_and_vuongs_test_ignore_that_unit_too():
    def results(unit):
        fit, other = (gibbs.fit(SQUARED, x, Y, weights=unit * WEIGHTS) for x in (X[:, 1:], X[:, 0]))
        intervals = fit.conf_int(method="profile"), fit.conf_int(method="bootstrap", n_resamples=9, rng=0)
        return [
            *np.ravel(intervals),
            *np.ravel(fit.prediction_interval(X[:2, 1:])),
            gibbs.vuong_test(fit, other).pvalue,
        ]

    assert_allclose(results(1e-3), results(1e3), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_table_of_shares_equals_its_rows(classes):
    counts = np.array([[30, 9, 4], [12, 20, 7], [6, 5, 1], [2, 25, 14], [9, 9, 9]])[:, :classes]
    x, trials = np.c_[np.arange(5.0), [0, 1, 0, 1, 0]], counts.sum(1)
    loss, shares = (
        (BINARY, counts[:, 1] / trials) if classes == 2 else (gibbs.CrossEntropy(), counts / trials[:, None])
    )
    labels = np.tile(np.arange(classes), 5).repeat(counts.ravel())

    def results(x, y, **options):
        first, second, big = (gibbs.fit(loss, columns, y, **options) for columns in (x[:, 0], x[:, 1], x))
        tests = gibbs.lr_test(first, big), gibbs.score_test(first, x), gibbs.vuong_test(first, second)
        return [*big.conf_int().ravel(), *big.stderr("HC1"), big.tic, *(test.pvalue for test in tests)]

    assert_allclose(results(x, shares, weights=trials), results(x.repeat(trials, 0), labels), rtol=1e-6)
    table = gibbs.fit(loss, x[:2, 0], shares[:2], weights=5 * trials[:2])
    resampled = table.conf_int(0.8, "bootstrap", n_resamples=60, rng=0, which=[1])
    assert_allclose(np.diff(resampled), np.diff(table.conf_int(0.8, which=[1])), rtol=0.35)


def test_shares_of_several_outputs_are_each_their_rows():
    shares, x = np.array([[0.3, 0.5], [0.35, 0.1], [0.6, 0.2]]), np.arange(3.0)
    both = gibbs.fit(BINARY, x, shares, weights=20).stderr()
    assert_allclose(both, np.ravel([gibbs.fit(BINARY, x, y, weights=20).stderr() for y in shares.T]))


def test_models_that_are_the_same_have_the_same_errors():
    line, logistic = gibbs.fit(gibbs.Huber(), X, Y), gibbs.fit(BINARY, X, DATA.binary)
    curve = gibbs.fit_model(gibbs.Huber(), lambda w: DESIGN @ w, np.zeros(4), Y)
    outputs = gibbs.fit(gibbs.Huber(), X, np.c_[Y, DATA.normal])
    two = gibbs.fit(gibbs.CrossEntropy(), X, DATA.binary.astype(int))
    three, swapped = (
        gibbs.fit(gibbs.CrossEntropy(), X, y) for y in (DATA.labels, np.array([1, 0, 2])[DATA.labels])
    )
    for groups in (None, GROUPS):
        assert_allclose(curve.conf_int(groups=groups), line.conf_int(groups=groups), rtol=1e-4)
        assert_allclose(outputs.conf_int(groups=groups)[:4], line.conf_int(groups=groups)[:4], rtol=1e-6)
        assert_allclose(two.conf_int(groups=groups), logistic.conf_int(groups=groups), rtol=1e-6)
        assert_allclose(
            three.conf_int(groups=groups)[:4], -swapped.conf_int(groups=groups)[:4, ::-1], rtol=1e-6
        )
    assert_allclose(line.conf_int(groups=np.arange(60)), line.conf_int())


def test_a_row_that_is_fitted_whatever_its_y_takes_the_models_variance():
    x = np.c_[X, np.arange(60) == 0]
    fit, ols = gibbs.fit(SQUARED, x, DATA.normal), sm.OLS(DATA.normal, sm.add_constant(x)).fit()
    for groups in (None, (np.arange(60) + 4) // 5):
        assert_allclose(fit.prediction_stderr(x[:1], groups=groups) ** 2, ols.scale)
    assert_allclose(fit.wald_test(np.r_[1, x[0]], kind="sandwich").pvalue, ols.t_test(np.r_[1, x[0]]).pvalue)
    table = gibbs.fit(gibbs.Poisson(), np.eye(3)[:, 1:], [7, 2, 11])
    assert_allclose(table.stderr() ** 2, [1 / 7, 1 / 7 + 1 / 2, 1 / 7 + 1 / 11])
    counts = np.r_[5, np.tile([3, 4, 5, 6], 15)[1:]]
    assert_allclose(gibbs.fit(gibbs.Poisson(), x, counts).prediction_stderr(x[:1]) ** 2, 1 / 5)
    assert gibbs.fit(gibbs.Poisson(), x, counts**3).prediction_stderr(x[:1]) ** 2 > 10 / 125


def test_a_category_on_the_straight_part_of_a_loss_leaves_the_other_errors_alone():
    fit = gibbs.fit(gibbs.Huber(), np.c_[X, np.arange(60) < 2], np.r_[-8, 8, Y[2:]])
    assert_allclose(
        fit.stderr()[:4], gibbs.fit(gibbs.Huber(), X[2:], Y[2:], scale=fit.scale).stderr()[:4], rtol=0.1
    )
    assert np.diff(fit.conf_int(which="x3")) > 16


def test_groups_cannot_estimate_their_own_dummies():
    x = np.c_[X[:, 0], np.eye(7)[OTHER][:, 1:]]
    fit, small = gibbs.fit(SQUARED, x, Y), gibbs.fit(SQUARED, x[:, 0], Y)
    covariance, dfs = by_definition(sm.add_constant(x), Y, OTHER)
    half = scipy.stats.t.isf(0.025, dfs[1]) * covariance[1, 1] ** 0.5
    assert_allclose(fit.conf_int(groups=OTHER, which=["x0"])[0], fit.coef[0] + [-half, half])
    assert np.isnan(fit.stderr(groups=OTHER)).tolist() == [True, False, *[True] * 6, False]
    assert "cannot estimate" in fit.summary(groups=OTHER)
    for call in (
        lambda: fit.wald_test("x1", groups=OTHER),
        lambda: fit.wald_test("x1", groups=(GROUPS, OTHER)),
        lambda: fit.conf_int(groups=OTHER, which=["x3"]),
        lambda: fit.prediction_stderr(x, groups=OTHER),
        lambda: gibbs.lr_test(small, fit, groups=OTHER),
        lambda: gibbs.score_test(small, x, groups=OTHER),
        lambda: gibbs.fit(gibbs.Poisson(), x[:, 1:], DATA.counts + 1).stderr(groups=OTHER),
    ):
        with pytest.raises(ValueError, match="groups cannot estimate"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": -1}, "at least 0"),
        ({"lags": 60}, "less than the number of rows"),
        ({"lags": 1, "groups": OTHER}, "not both"),
        ({"lags": 1, "kind": "model"}, "lags needs"),
        ({"groups": (OTHER, OTHER[1:])}, "one label for each"),
        ({"groups": (OTHER, GROUPS), "method": "bootstrap"}, "one set of groups"),
        ({"lags": 2, "method": "profile"}, "neither groups, lags"),
    ],
)
def test_bad_dependence_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gibbs.fit(SQUARED, X, Y).conf_int(**options)


def test_a_quantile_of_tied_outcomes_is_refused():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, 400), rng.integers(1, 6, 400)
    table = gibbs.fit(gibbs.AbsoluteError(), np.arange(10) // 5, np.arange(10) % 5, weights=40)
    for fit in (gibbs.fit(gibbs.Pinball(0.3), x, y), gibbs.fit(gibbs.from_residual(np.abs), x, y), table):
        with pytest.raises(ValueError, match="heavily tied"):
            fit.stderr()
        assert "heavily tied" in pickle.loads(pickle.dumps(fit)).summary()
    assert gibbs.fit(gibbs.Pinball(0.3), x, np.round(rng.normal(170, 30, 400))).stderr()[1] > 2


def test_a_quantiles_errors_are_steady_on_few_rows():
    data, rng = sm.datasets.stackloss.load(), np.random.default_rng(0)
    x, y = np.asarray(data.exog), np.asarray(data.endog)
    errors = [
        gibbs.fit(gibbs.Pinball(0.25), x, y + size * rng.normal(size=21)).stderr()[:4]
        for size in (0, 1e-4, 0.01, 0.05)
    ]
    assert np.all(np.max(errors, 0) < 1.5 * np.min(errors, 0))
    ratios = errors[0] / gibbs.fit(SQUARED, x, y).stderr("model")[:4]
    assert np.all((ratios > 0.4) & (ratios < 2)), ratios


def test_vuong_refuses_models_that_overlap():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 9))
    y = x[:, 0] + rng.normal(size=150)
    with pytest.raises(ValueError, match=r"overlap.*variance test"):
        gibbs.vuong_test(gibbs.fit(SQUARED, x[:, :8], y), gibbs.fit(SQUARED, x[:, [0, 8]], y))
    assert gibbs.vuong_test(gibbs.fit(SQUARED, x[:, :8], y), gibbs.fit(SQUARED, x[:, 7:], y)).pvalue < 1e-3


def test_many_rows_and_huge_clusters_take_linear_memory(monkeypatch):
    data = make_data(200_000, 2)
    x = np.c_[data.X, np.arange(200_000) % 50_000 == 7]
    fit = gibbs.fit(SQUARED, x, data.y)
    tracemalloc.start()
    clustered = fit.conf_int(groups=np.minimum(np.arange(200_000) // 10_000, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(clustered).all() and peak < 15 * x.nbytes
    sampled = dfs_of(fit, 4)
    assert_allclose(sampled[3], 3, rtol=1e-3)
    monkeypatch.setattr(leverage, "_FEW_ROWS", 10**6)
    assert_allclose(sampled, dfs_of(gibbs.fit(SQUARED, x, data.y), 4), rtol=0.05)


def test_a_pickle_approximates_the_joint_reference():
    fit = gibbs.fit(SQUARED, X, DATA.normal - DATA.f + X[:, 0] / 3)
    kept, exact = (f.wald_test(["x0", "x1", "x2"]) for f in (pickle.loads(pickle.dumps(fit)), fit))
    assert kept.statistic == exact.statistic and kept.pvalue == pytest.approx(exact.pvalue, rel=0.25)


def test_prediction_intervals_hold_the_plain_ones_and_approach_them():
    for loss, y, options in [
        (gibbs.StudentT(), Y, {"learn": "df"}),
        (gibbs.Poisson(), 20 * DATA.counts, {}),
        (SQUARED, np.c_[Y, DATA.normal], {}),
        (gibbs.Huber(support=(0, 1)), DATA.shares, {}),
        (gibbs.LogCosh(), Y, {"scale_X": X[:, 0]}),
    ]:
        new = {"scale_X": X[:4, 0]} if "scale_X" in options else {}
        few, many = (gibbs.fit(loss, X, y, weights=weight, **options) for weight in (1, 10**7))
        scale = np.exp(few.params[-2] + few.params[-1] * X[:4, 0]) if new else few.scale
        plain = np.array(few.loss.given(few.predict(X[:4]), scale=scale).interval(0.9))
        wider = (few.prediction_interval(X[:4], 0.9, **new) - plain).T * [-1, 1]
        assert (wider >= 0).all() and wider.any()
        assert_allclose(many.prediction_interval(X[:4], 0.9, **new), plain, rtol=1e-4)
    noise = gibbs.fit_noise(SQUARED, Y[:5], 0.0)
    assert_allclose(
        noise.prediction_interval(0.0)[1], scipy.stats.t.isf(0.025, 5) * np.mean(Y[:5] ** 2) ** 0.5, rtol=1e-6
    )


@pytest.mark.parametrize("loss", [gibbs.StudentT(), gibbs.Poisson()], ids=name_of)
def test_prediction_intervals_cover_on_few_rows(loss):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        x, truth = rng.normal(size=(45, 3)), loss.given(4.0)
        low, high = gibbs.fit(loss, x[:15], truth.sample(15, rng=rng)).prediction_interval(x[15:], 0.9)
        covered.append(truth.cdf(high) - truth.cdf(low - 1e-9))
    assert 0.88 < np.mean(covered) < 0.94


@pytest.mark.parametrize(
    ("loss", "design"),
    [
        ("Least squares", "15 rows, wrong noise"),
        ("Huber", "Categories of 1 in 100 rows"),
        ("Poisson", "5 clusters of 10 rows"),
    ],
)
def test_size_in_simulation(loss, design):
    simulation = runpy.run_path(str(Path(__file__).parents[2] / "examples/simulate_inference.py"))
    rates, ran = simulation["sizes"](simulation["LOSSES"][loss], simulation["DESIGNS"][design], 250)
    assert ran == 1 and 2 < rates[0] < 9 and rates[1] < 10


@pytest.mark.parametrize(
    ("loss", "members"),
    [
        (gibbs.BinaryCrossEntropy(), 3),
        (gibbs.AbsoluteError(), 3),
        (gibbs.NegativeBinomial(), 6),
        (gibbs.Ordinal([-1, 1]), 1),
    ],
    ids=repr,
)
def test_the_score_test_of_a_category_whose_few_rows_agree(loss, members):
    rng, rejections = np.random.default_rng(0), np.zeros(2)
    for _ in range(60):
        x = rng.standard_normal(100)
        y = loss.given(x / 2).sample(rng=rng)
        small = gibbs.fit(loss, x, y)
        columns = np.arange(100) < members, y + rng.standard_normal(100) / 2
        rejections += [gibbs.score_test(small, np.c_[x, new]).pvalue < 0.05 for new in columns]
    assert rejections[0] <= 4 and rejections[1] >= 50


@pytest.mark.parametrize("loss", [gibbs.Pinball(0.2), gibbs.from_residual(lambda u: np.maximum(4 * u, -u))])
def test_a_quantile_of_a_category_with_few_rows_beyond_it(loss):
    rng, rare = np.random.default_rng(0), np.arange(60) < 2
    draws = loss.given(np.zeros(60)).sample(100, rng=rng)
    pvalues = [gibbs.fit(loss, rare, y).wald_test("x0").pvalue for y in draws]
    assert 1 <= np.sum(np.less(pvalues, 0.05)) <= 9


def test_vuongs_test_has_its_size_on_clustered_rows():
    rng, groups, rejections = np.random.default_rng(0), np.arange(40).repeat(3), 0
    for _ in range(150):
        x = rng.standard_normal((40, 2))[groups]
        y = x.sum(axis=1) + rng.standard_normal(40)[groups] / 2 + rng.standard_normal(120) / 2
        rejections += (
            gibbs.vuong_test(*(gibbs.fit(SQUARED, column, y) for column in x.T), groups=groups).pvalue < 0.2
        )
    assert scipy.stats.binomtest(rejections, 150, 0.2).pvalue > 0.003
