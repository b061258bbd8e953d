"""Data that has no maximum, or is not valid, gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from fitting_cases import RESIDUAL, make_data, name_of
from numpy.testing import assert_allclose

import gibbs
from gibbs._stats.fitting import estimate_linear, estimate_noise

DATA = make_data()
X, Y, F = DATA.X, DATA.y, DATA.f
HUBER, BINARY, CLASSES = gibbs.Huber(), gibbs.BinaryCrossEntropy(), gibbs.CrossEntropy()
FIRST = np.arange(len(Y)) < 30


def spoil(array, where, value):
    array = np.array(array, dtype=float)
    array[where] = value
    return array


NO_MAXIMUM = {
    "separated": (lambda: gibbs.fit(BINARY, X, F > 0), "classes are separated"),
    "in part": (lambda: gibbs.fit(BINARY, np.c_[X, DATA.binary & FIRST], DATA.binary), "separated.*column 2"),
    "one class": (lambda: gibbs.fit(BINARY, X, 0 * Y), "separated"),
    "one of three": (lambda: gibbs.fit(CLASSES, X, np.where(X[:, 1] > 1, 2, DATA.binary)), "separated"),
    "absent class": (lambda: gibbs.fit(CLASSES, X, 2 * DATA.binary), "class 1 never occurs"),
    "zero counts": (
        lambda: gibbs.fit(gibbs.Poisson(), np.c_[X, (DATA.counts == 0) & FIRST], DATA.counts),
        "zero counts",
    ),
    "network": (lambda: gibbs.fit_model(BINARY, lambda w: w[0] * F, [1.0], F > 0), "separated"),
    "as many rows": (lambda: gibbs.fit(HUBER, X[:3], Y[:3]), "scale runs to 0.*held-out"),
    "constant y": (lambda: gibbs.fit(HUBER, X, 0 * Y), "scale runs to 0"),
    "ties under t": (lambda: gibbs.fit(gibbs.StudentT(), X, np.where(FIRST, Y, F)), "runs to 0.*heavy tails"),
    "exact curve": (
        lambda: gibbs.fit_model(HUBER, lambda w: np.exp(w[0] * F), [0.1], np.exp(F / 3)),
        "runs to 0",
    ),
    "lone row": (
        lambda: gibbs.fit(gibbs.SquaredError(), np.c_[X, Y[5] == Y], Y, scale_X=Y[5] == Y),
        "scale runs to 0.*row 5",
    ),
    "cold": (lambda: gibbs.fit_noise(CLASSES, DATA.logits.argmax(1), DATA.logits), "temperature runs to 0"),
    "hot": (lambda: gibbs.fit_noise(BINARY, DATA.binary, -F), "temperature runs to infinity"),
    "covariance": (
        lambda: gibbs.fit(gibbs.Mahalanobis(), X, np.c_[Y, 2 * Y + F], learn=["chol"]),
        "output 1",
    ),
    "half-line": (
        lambda: gibbs.fit(gibbs.SquaredError(support=(0, np.inf)), X[:, :0], np.exp(DATA.normal - F) ** 1.2),
        "scale runs to infinity",
    ),
}


@pytest.mark.parametrize("name", NO_MAXIMUM)
def test_no_maximum(name):
    call, message = NO_MAXIMUM[name]
    with pytest.raises(gibbs.NoMaximumError, match=message):
        call()


@pytest.mark.parametrize("loss", RESIDUAL, ids=name_of)
def test_a_scale_that_runs_to_zero_or_infinity(loss):
    with pytest.raises(gibbs.NoMaximumError, match="scale runs to 0"):
        gibbs.fit(loss, X, F + 1e3, learn=list(loss.shape))
    with pytest.raises(gibbs.NoMaximumError, match="scale runs to 0"):
        gibbs.fit_noise(loss, F, F)
    ends = np.tile([0.01, 0.02, 0.98, 0.99], 5)
    with pytest.raises(gibbs.NoMaximumError, match="scale runs to infinity"):
        gibbs.fit_noise(type(loss)(support=(0, 1)), ends, 0.5)


@pytest.mark.parametrize("loss", [BINARY, CLASSES], ids=name_of)
def test_separation_is_found_exactly_when_a_linear_program_finds_it(loss):
    verdicts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = np.round(rng.standard_t(1 + seed % 4, (rng.choice([15, 60]), 1 + seed % 3)), seed % 2)
        y = x @ rng.normal(0, 6, x.shape[1]) > rng.logistic(size=len(x))
        margins = np.c_[np.ones(len(y)), x] * (2 * y - 1)[:, None]
        verdicts.append(scipy.optimize.linprog(-margins.sum(0), -margins, 0 * y, bounds=(-1, 1)).fun < -1e-7)
        if verdicts[-1]:
            with pytest.raises(gibbs.NoMaximumError):
                gibbs.fit(loss, x, y)
        else:
            assert gibbs.fit(loss, x, y).converged
    assert 10 < sum(verdicts) < 50


def test_separation_is_found_in_long_data():
    data = make_data(50_000)
    rare = np.zeros(50_000)
    rare[np.flatnonzero(data.binary)[-3:]] = 1
    with pytest.raises(gibbs.NoMaximumError, match="separated"):
        gibbs.fit(BINARY, np.c_[data.X, rare], data.binary)


FRAME = pd.DataFrame({"age": X[:, 0], "dose": X[:, 1], "total": X.sum(axis=1)})
INVALID = {
    "NaN in X": (
        lambda: gibbs.fit(HUBER, spoil(X, (7, 1), np.nan), Y),
        "X must be finite.*row 7, column 1 is nan",
    ),
    "inf in X": (lambda: gibbs.fit(HUBER, spoil(X, (0, 0), np.inf), Y), "row 0, column 0 is inf"),
    "inf in y": (lambda: gibbs.fit(HUBER, X, spoil(Y, 9, -np.inf)), "y must be finite.*row 9"),
    "after a dropped row": (lambda: gibbs.fit(HUBER, X, spoil(Y, 40, np.nan), weights=~FIRST), "row 40"),
    "NaN in scale_X": (lambda: gibbs.fit(HUBER, X, Y, scale_X=spoil(F, 3, np.nan)), "scale_X.*row 3"),
    "NaN in f": (lambda: gibbs.fit_noise(HUBER, Y, spoil(F, 4, np.nan)), "f must be finite.*row 4"),
    "negative weight": (lambda: gibbs.fit(HUBER, X, Y, weights=spoil(F**2, 2, -1)), "weights.*row 2"),
    "NaN weight": (lambda: gibbs.fit(HUBER, X, Y, weights=spoil(F**2, 2, np.nan)), "weights.*row 2"),
    "no weight": (lambda: gibbs.fit(HUBER, X, Y, weights=0 * Y), "too few rows"),
    "outside": (
        lambda: gibbs.fit(gibbs.Huber(support=(0, 1)), X, spoil(DATA.shares, 6, 1.5)),
        "support.*row 6",
    ),
    "not a count": (lambda: gibbs.fit(gibbs.Poisson(), X, spoil(DATA.counts, 6, 0.5)), "support.*row 6"),
    "not an integer": (lambda: gibbs.fit(gibbs.Huber(support=gibbs.Integers()), X, Y), "support.*row 0"),
    "not binary": (lambda: gibbs.fit(BINARY, X, spoil(DATA.binary, 8, 2)), "row 8 is 2"),
    "bad label": (lambda: gibbs.fit(CLASSES, X, spoil(DATA.labels, 8, -1)), "labels.*row 8"),
    "label too large": (lambda: gibbs.fit_noise(CLASSES, spoil(DATA.labels, 8, 3), DATA.logits), "row 8"),
    "masked label": (lambda: gibbs.fit_noise(CLASSES, [0, 1, 0], [[1, 0], [0, -np.inf], [0, 1]]), "row 1"),
    "integer one-hot": (lambda: gibbs.fit(CLASSES, X, np.eye(3, dtype=int)[DATA.labels]), "must be floats"),
    "probabilities": (lambda: gibbs.fit(CLASSES, X, np.full((len(X), 3), 0.3)), "sum to 1.*row 0"),
    "collinear": (
        lambda: gibbs.fit(HUBER, FRAME, Y),
        r"column 2 \('total'\) of X is collinear with columns 0 \('age'\), 1",
    ),
    "under an offset": (
        lambda: gibbs.fit(HUBER, np.c_[X[:, 0], 3 * X[:, 0] + 1e9, X[:, 1]], Y),
        "column 1 .* column 0",
    ),
    "in float32": (lambda: gibbs.fit(HUBER, FRAME.astype("f4"), Y), "column 2"),
    "constant": (lambda: gibbs.fit(HUBER, np.c_[X, 0 * Y + 0.1], Y), "column 2 of X is constant"),
    "dummies": (lambda: gibbs.fit(HUBER, np.eye(3)[DATA.labels], Y), "column 2 of X is collinear"),
    "collinear scale_X": (lambda: gibbs.fit(HUBER, X, Y, scale_X=np.c_[F, -F]), "column 1 of scale_X"),
    "few rows": (lambda: gibbs.fit(HUBER, X[:2], Y[:2]), "too few rows: 2 .* 3 coefficients"),
    "no rows": (lambda: gibbs.fit(HUBER, X[:0], Y[:0]), "too few rows"),
    "lengths": (lambda: gibbs.fit(HUBER, X[1:], Y), "X has 200 rows, but y has 201"),
    "columns against row": (lambda: gibbs.fit_noise(HUBER, Y, np.c_[F, F]), r"\(201, 2\).*\(201,\)"),
    "shuffled index": (lambda: gibbs.fit(HUBER, FRAME["age"], pd.Series(Y)[::-1]), "different orders"),
    "unknown shape": (lambda: gibbs.fit(HUBER, X, Y, learn=["df"]), "'df'.*delta"),
    "learn scale": (lambda: gibbs.fit(HUBER, X, Y, learn=["scale"]), "learned unless"),
    "scale": (lambda: gibbs.fit(HUBER, X, Y, scale=0), "scale must be positive"),
    "both scales": (lambda: gibbs.fit(HUBER, X, Y, scale=1, scale_X=X), "scale_X"),
    "scale_X beside chol": (
        lambda: gibbs.fit(gibbs.Mahalanobis(), X, np.c_[Y, DATA.normal], learn=["chol"], scale_X=F),
        "learned chol",
    ),
    "ridge": (lambda: gibbs.fit(HUBER, X, Y, ridge=-1), "ridge"),
    "shape by row": (lambda: gibbs.fit(gibbs.Huber(1 + F[1:] ** 2), X, Y), "delta has shape"),
    "vector loss": (lambda: gibbs.fit(gibbs.Mahalanobis(), X, Y), r"shape \(n, k\)"),
    "huge y": (lambda: gibbs.fit(HUBER, X, 1e200 * Y), "change its units"),
    "model's shape": (
        lambda: gibbs.fit_model(HUBER, lambda w: X * w, [1, 1], Y),
        r"model\(w\) must have shape",
    ),
    "model's start": (lambda: gibbs.fit_model(HUBER, lambda w: spoil(X @ w, 3, np.nan), [1, 1], Y), "row 3"),
    "jac's shape": (lambda: gibbs.fit_model(HUBER, lambda w: X @ w, [1, 1], Y, jac=lambda w: X.T), "jac"),
    "wrong jac": (
        lambda: gibbs.fit_model(HUBER, lambda w: X @ w, [1, 1], Y, jac=lambda w: X * [1, 2]),
        "parameter 1",
    ),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_values(name):
    call, message = INVALID[name]
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gibbs.fit(gibbs.Huber, X, Y), r"write Huber\(\)"),
        (lambda: gibbs.fit(HUBER, X + 0j, Y), "X must hold real"),
        (lambda: gibbs.fit(HUBER, FRAME.assign(name="a"), Y), "column .name. of X is text"),
        (
            lambda: gibbs.fit(HUBER, FRAME.assign(total=pd.Categorical(DATA.labels)), Y),
            "'total'.*categorical",
        ),
        (lambda: gibbs.fit(HUBER, X, np.ma.masked_less(Y, 0)), "masked"),
        (lambda: gibbs.fit(gibbs.Poisson(), X, DATA.counts, scale=2), "no scale"),
        (lambda: gibbs.fit_model(HUBER, X, [1], Y), "model must be a function"),
    ],
)
def test_invalid_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_bad_row_is_named_by_its_place_in_long_data():
    data = make_data(150_000)
    with pytest.raises(ValueError, match="row 140001, column 1"):
        gibbs.fit(HUBER, spoil(data.X, (140_001, 1), np.nan), data.y)


def test_a_loss_with_no_distribution_says_so():
    with pytest.raises(gibbs.NotNormalizableError):
        gibbs.fit(gibbs.from_residual(lambda u: np.minimum(u * u, 4)), X, Y)


def test_a_search_that_falls_short_says_so():
    wall = gibbs.from_residual(lambda u: np.where(u < 0, np.inf, u))
    with pytest.warns(gibbs.ConvergenceWarning, match="not a maximum") as caught:
        fit = gibbs.fit(wall, X, F + np.abs(Y - F))
    assert caught[0].filename == __file__
    assert not fit.converged and "not converged" in repr(fit)


def test_lenient_fits_warn_and_stay_finite():
    doubled = np.c_[0 * Y, X, 2 * X[:, 1], 0 * Y + 0.1]
    with pytest.warns(gibbs.ConvergenceWarning, match="collinear"):
        fit = estimate_linear(gibbs.SquaredError(), doubled, Y, lenient=True)
    assert_allclose(fit.coef, np.linalg.pinv(doubled - doubled.mean(axis=0), 1e-10) @ Y, atol=1e-12)
    with pytest.warns(gibbs.ConvergenceWarning, match="scale runs to 0"):
        assert_allclose(estimate_linear(HUBER, X, F, lenient=True).predict(X), F, atol=1e-9)
    with pytest.warns(gibbs.ConvergenceWarning, match="separated"):
        assert np.mean((estimate_linear(BINARY, X, F > 0, lenient=True).predict(X) > 0) == (F > 0)) == 1
    with pytest.warns(gibbs.ConvergenceWarning, match="scale runs to 0"):
        assert 0 < estimate_noise(HUBER, F, F, lenient=True).scale < 1e-6
