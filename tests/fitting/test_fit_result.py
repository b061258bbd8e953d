"""What a Fit shows, keeps and drops; and the passes over rows that the solver is built on."""

import copy
import os
import pickle
import pickletools
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from fitting_cases import make_data
from numpy.testing import assert_allclose, assert_array_equal

import gibbs
from gibbs._native import gram
from gibbs._stats.fitting.arguments.options import Options
from gibbs._stats.fitting.estimation import estimate_chunked
from gibbs._stats.fitting.objective.rows import Block, Nothing, Rows, checksum, sum_block
from gibbs._stats.fitting.results.refit import refitted
from gibbs._stats.fitting.search import linear_program

DATA = make_data()
X, Y = DATA.X, DATA.y
FRAME = pd.DataFrame(X, columns=["age", "<dose>"])


def test_summary_shows_names_errors_and_the_standard_deviation():
    fit = gibbs.fit(gibbs.SquaredError(), FRAME, pd.Series(Y))
    text = str(fit.summary())
    row = next(line for line in text.splitlines() if line.startswith("age")).split()
    assert_allclose(
        np.array(row[1:3] + row[5:], float), [fit.coef[0], fit.stderr()[1], *fit.conf_int()[1]], rtol=1e-3
    )
    assert f"standard deviation of the noise: {np.std(Y - fit.predict(X)):.3f}" in text
    assert f"{fit.aic:.3f}" in text and "sandwich" in text and "local" not in text
    assert "&lt;dose&gt;" in fit.summary()._repr_html_()
    assert "clustered in 3 groups" in fit.summary(groups=DATA.labels)
    assert "local maximum" in gibbs.fit(gibbs.StudentT(), X, Y).summary()


def test_new_rows_are_matched_by_column_name():
    fit = gibbs.fit(gibbs.Huber(), FRAME, Y, scale_X=FRAME[["age"]])
    assert fit.names[-2:] == ["log_scale:intercept", "log_scale:age"]
    assert_array_equal(fit.predict(FRAME[["<dose>", "age"]]), fit.predict(X))
    assert fit.given(X[:0], scale_X=X[:0, 0]).batch_shape == (0,)
    assert np.isnan(fit.predict([[np.nan, 1], [1, 1]])).tolist() == [True, False]
    for call, message in [
        (lambda: fit.predict(FRAME[["age"]]), "<dose>"),
        (lambda: fit.predict(X[:, :1]), r"shape \(n, 2\)"),
        (lambda: fit.given(X), "needs scale_X"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_fit_cannot_be_changed_through_what_it_returns():
    fit = gibbs.fit(gibbs.Huber(), X, Y)
    before = fit.params.copy(), fit.cov("model").copy()
    for array in (fit.params, fit.coef, fit.cov("model")):
        array[...] = 0
    assert_array_equal(fit.params, before[0])
    assert_array_equal(fit.cov("model"), before[1])


@pytest.mark.parametrize("name", ["X", "y", "weights"])
def test_changed_data_is_noticed(name):
    arrays = {"X": X.copy(), "y": Y.copy(), "weights": 1 + DATA.shares}
    fit = gibbs.fit(gibbs.Huber(), **arrays)
    arrays[name][[3, 4]] = arrays[name][[4, 3]]
    for call in (fit.scores, fit.stderr, lambda: fit.conf_int(method="profile")):
        with pytest.raises(ValueError, match=f"{name} has changed"):
            call()
    arrays[name][[3, 4]] = arrays[name][[4, 3]]
    assert_allclose(fit.stderr(), gibbs.fit(gibbs.Huber(), **arrays).stderr())


def test_a_models_changed_data_is_noticed():
    x = X.copy()
    fit = gibbs.fit_model(gibbs.Huber(), lambda w: x @ w, [0, 0], Y)
    x[0] += 1
    with pytest.raises(ValueError, match="has changed"):
        fit.stderr()


FITS = {
    "t": lambda: (gibbs.fit(gibbs.StudentT(), FRAME, Y, learn=["df"]), X),
    "median": lambda: (gibbs.fit(gibbs.AbsoluteError(), X + 1e9, Y), X + 1e9),
    "classes": lambda: (gibbs.fit(gibbs.CrossEntropy(), X, DATA.labels, ridge=1.0), X),
    "vectors": lambda: (gibbs.fit(gibbs.Mahalanobis(), X, np.c_[Y, DATA.normal], learn=["chol"]), X),
    "lambda": lambda: (gibbs.fit_noise(gibbs.from_residual(lambda u: np.hypot(1, u)), Y, DATA.f), DATA.f),
    "model": lambda: (gibbs.fit_model(gibbs.Huber(), lambda w: X @ w, [0, 0], Y), lambda w: X @ w),
}


@pytest.mark.parametrize("name", FITS)
def test_a_pickle_keeps_the_estimates_and_drops_the_data(name):
    fit, new = FITS[name]()
    saved = pickle.dumps(fit, protocol=2)
    modules = {argument.split()[0] for op, argument, _ in pickletools.genops(saved) if op.name == "GLOBAL"}
    assert modules == {"gibbs"} and len(saved) < 8000
    again = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert (again.names, again.loss, again.aic, again.tic) == (fit.names, fit.loss, fit.aic, fit.tic)
    for kind in ("model", "sandwich", "HC0", "HC1", "HC3"):
        assert_array_equal(again.cov(kind), fit.cov(kind))
        assert_array_equal(again.conf_int(kind=kind), fit.conf_int(kind=kind))
        assert_allclose(
            again.wald_test(fit.names[0], kind=kind).pvalue, fit.wald_test(fit.names[0], kind=kind).pvalue
        )
    assert_array_equal(again.given(new).sample(rng=0), fit.given(new).sample(rng=0))
    assert str(again.summary()) == str(fit.summary())
    for call in (
        again.scores,
        lambda: again.cov(groups=DATA.labels),
        lambda: again.conf_int(method="bootstrap"),
    ):
        with pytest.raises(ValueError, match="needs the data"):
            call()
    assert_array_equal(copy.deepcopy(fit).scores(), fit.scores())


def test_a_later_pickle_format_is_refused():
    state = gibbs.fit(gibbs.Huber(), X, Y).__getstate__() | {"format": 2}
    with pytest.raises(ValueError, match="upgrade gibbs"):
        object.__new__(gibbs.Fit).__setstate__(state)


def test_progress_is_shown_only_if_asked(capsys):
    gibbs.fit(gibbs.Huber(), X, Y)
    assert capsys.readouterr().err == ""
    fit = gibbs.fit(gibbs.Huber(), X, Y, progress=True)
    assert "log-likelihood" in capsys.readouterr().err
    fit.conf_int(method="bootstrap", n_resamples=5, rng=0, progress=True)
    assert "resample 5 of 5" in capsys.readouterr().err
    fit.diagnose(n_resamples=20, rng=0, progress=True)
    assert "refit 20 of 20" in capsys.readouterr().err


def test_ctrl_c_stops_a_bootstrap(press_ctrl_c):
    fit = gibbs.fit(gibbs.StudentT(), X, Y)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(0.1)
        fit.conf_int(method="bootstrap", n_resamples=10**4)


def test_ctrl_c_ends_a_long_linear_program(monkeypatch, press_ctrl_c):
    children, readers = [], []

    class Interrupted(subprocess.Popen):
        def communicate(self, *args, **options):
            children.append(self)
            readers.append(threading.current_thread())
            press_ctrl_c(0.3)
            return super().communicate(*args, **options)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    data = make_data(1500, 400)
    with pytest.raises(KeyboardInterrupt):
        gibbs.fit(gibbs.AbsoluteError(), data.X, data.y)
    assert [child.wait() for child in children] == [1 if sys.platform == "win32" else -signal.SIGKILL]
    assert not readers[0].is_alive()


@pytest.mark.parametrize(
    "executable", [sys.executable, "", "/nowhere/python"], ids=["child", "none", "broken"]
)
def test_a_long_linear_program_has_the_same_answer_wherever_it_runs(monkeypatch, executable):
    expected = gibbs.fit(gibbs.AbsoluteError(), X, Y)
    monkeypatch.setattr(linear_program, "_LONG", 0)
    monkeypatch.setattr(sys, "executable", executable)
    assert_array_equal(gibbs.fit(gibbs.AbsoluteError(), X, Y).params, expected.params)
    assert (linear_program.interruptibly(os.getpid) != os.getpid()) == os.path.exists(executable)


@pytest.mark.parametrize("rows", [None, np.arange(len(Y)).repeat(2)[5:]], ids=["all", "repeats"])
def test_a_refit_equals_a_fresh_fit(rows):
    x, y = (X, DATA.normal) if rows is None else (X[rows], DATA.normal[rows])
    expected = gibbs.fit(gibbs.LogCosh(), x, y, intercept=False)
    for fit in (
        gibbs.fit(gibbs.LogCosh(), X, Y, intercept=False),
        gibbs.fit_model(gibbs.LogCosh(), lambda w: X @ w, [0, 0], Y),
    ):
        assert_allclose(
            refitted(fit._evidence, y, rows).log_prob(y),
            expected.given(x).log_prob(y),
            rtol=1e-6,
        )


def test_diagnose_rejects_only_the_wrong_noise():
    data = make_data(600)
    assert gibbs.fit(gibbs.SquaredError(), data.X, data.y).diagnose(n_resamples=39, rng=0).pvalue < 0.05
    assert gibbs.fit(gibbs.SquaredError(), data.X, data.normal).diagnose(n_resamples=39, rng=0).pvalue > 0.05


class Chunks(Rows):
    """Rows that, as on a cluster, are reached only by pickled functions."""

    def __init__(self, **arrays):
        self.whole = Block(**arrays)
        self.n_rows = len(self.whole)

    def sum(self, function):
        function = pickle.loads(pickle.dumps(function))
        parts = [sum_block(function, self.whole.take(slice(i, i + 70))) for i in range(0, self.n_rows, 70)]
        return sum((pickle.loads(pickle.dumps(p)) for p in parts if not isinstance(p, Nothing)), Nothing())

    def sample(self, size):
        return self.whole.take(slice(0, min(size, 60)))


def test_chunked_rows_give_the_fit_in_memory():
    weights = np.where((np.arange(len(Y)) // 70) == 1, 0, 1 + DATA.labels)
    chunked = estimate_chunked(Options(gibbs.StudentT(), learn=("df",)), Chunks(y=Y, X=X, weights=weights))
    expected = gibbs.fit(gibbs.StudentT(), X, Y, learn=["df"], weights=weights)
    assert_allclose([chunked.params, chunked.stderr()], [expected.params, expected.stderr()], rtol=1e-7)
    assert chunked._evidence.outcomes() == expected._evidence.outcomes()
    with pytest.raises(ValueError, match="kink"):
        estimate_chunked(Options(gibbs.AbsoluteError()), Chunks(y=Y, X=X))


@pytest.mark.parametrize(("n", "p"), [(1, 1), (47, 3), (49, 16), (100, 17), (5000, 33), (700, 128)])
def test_matrix_kernels_match_numpy(isa, n, p):
    rng = np.random.default_rng(p)
    x, centre, coef, vectors = (rng.standard_normal(shape) for shape in ((n, p), p, p, (6, n)))
    centred = x - centre
    for layout in (x, np.asfortranarray(x), x[::-1, ::-1].copy()[::-1, ::-1]):
        assert_allclose(gram.predict(layout, centre, coef, 2.0), 2 + centred @ coef, atol=1e-12)
        square, sums = gram.cross_products(layout, centre, vectors[0], list(vectors[1:]))
        assert_allclose(square, centred.T * vectors[0] @ centred, atol=1e-10)
        assert_allclose(sums, vectors[1:] @ centred, atol=1e-10)
        assert checksum(layout) == checksum(x) != checksum(-x)


def test_the_checksum_is_the_one_that_pickles_hold(isa):
    assert checksum(np.arange(6).reshape(3, 2)) == 16416221269991727268
