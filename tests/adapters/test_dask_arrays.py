"""Dask arrays give lazy results, equal to those of the same arrays in memory."""

import inspect
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import gibbs
from gibbs._adapters.dask.tasks import _on_new_thread, per_chunk

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def cut(array, size=4):
    return da.from_array(array, chunks=size) if isinstance(array, np.ndarray) else array


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a lazy method computed something")


def assert_lazy_and_same(lazy, expected, rtol=1e-12):
    if isinstance(expected, tuple):
        for a, b in zip(lazy, expected, strict=True):
            assert_lazy_and_same(a, b, rtol)
        return
    assert isinstance(lazy, da.Array)
    found = lazy.compute()
    assert (lazy.shape, lazy.dtype) == (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol / 10)


def normal(*shape):
    return rng.normal(size=shape)


def positive(*shape):
    return rng.uniform(1.5, 3, size=shape)


FACTORS = np.tril(normal(10, 3, 3), -1) + np.eye(3)
LAMBDA = gibbs.from_residual(lambda u, c: c * np.log1p(u * u), c=2.0)
# The loss, y, the arguments of given, and the shape of the weights.
CASES = {
    "plain": (gibbs.Huber(), normal(10), {"f": normal(10), "scale": 2.0}, (10,)),
    "per_sample": (LAMBDA, normal(10), {"f": normal(10), "scale": positive(10), "c": positive(10)}, (10,)),
    "broadcast": (gibbs.StudentT(), normal(6, 5), {"f": normal(6, 1), "scale": positive(1, 5)}, (5,)),
    "draws": (gibbs.LogCosh(), normal(3, 10), {"f": normal(10), "scale": np.array(2.0)}, (10,)),
    "number": (gibbs.LogCosh(), np.array(1.0), {"f": np.array(2.0)}, ()),
    "event": (gibbs.Huber(), normal(9, 5), {"f": normal(9, 5), "scale": positive(5), "event_ndim": 1}, (9,)),
    "labels": (gibbs.CrossEntropy(2), np.arange(8) % 4, {"f": normal(8, 8), "scale": positive(8)}, (8,)),
    "sequences": (
        gibbs.CrossEntropy(0),
        np.eye(6, 5, dtype=int),
        {"f": normal(6, 5, 3), "event_ndim": 1},
        (6,),
    ),
    "label_draws": (gibbs.CrossEntropy(), rng.integers(4, size=(4, 8)), {"f": normal(8, 4)}, (8,)),
    "soft": (gibbs.CrossEntropy(), rng.dirichlet(np.ones(6), 9), {"f": normal(9, 6)}, (9,)),
    "vector": (
        gibbs.Mahalanobis(np.eye(3) + 1),
        normal(10, 3),
        {"f": normal(10, 3), "scale": positive(3)},
        (10,),
    ),
    "factors": (gibbs.Mahalanobis(), normal(10, 3), {"f": normal(3), "chol": FACTORS}, (10,)),
    "counts": (gibbs.Poisson(), np.arange(10), {"f": normal(10)}, (10,)),
    "smoothed": (gibbs.CrossEntropy(label_smoothing=0.2), np.arange(8) % 4, {"f": normal(8, 5)}, (8,)),
    "from_logits": (gibbs.from_logits(np.negative), np.arange(8) % 4, {"f": normal(8, 5)}, (8,)),
    "inflated": (
        gibbs.ZeroInflated(gibbs.Poisson()),
        np.arange(10) % 3,
        {"f": normal(10), "zero": 1 / positive(10)},
        (10,),
    ),
    "hurdle": (
        gibbs.Hurdle(gibbs.Transformed(gibbs.LogCosh(), np.log)),
        np.arange(6) % 3,
        {"f": normal(6), "scale": 0.2},
        (6,),
    ),
    "mixture": (
        gibbs.Mixture(gibbs.StudentT(5.0)),
        normal(5),
        {"f": normal(5, 5), "scale": positive(5), "logits": normal(5, 5)},
        (5,),
    ),
    "mixtures": (gibbs.Mixture(gibbs.LogCosh()), normal(5, 3), {"f": normal(5, 3, 2), "event_ndim": 1}, (5,)),
    "tweedie": (gibbs.Tweedie(), np.arange(6) % 3, {"f": normal(6), "dispersion": positive(6)}, (6,)),
    "ordinal": (gibbs.Ordinal([-1, 0, 1]), np.arange(6) % 4, {"f": normal(6)}, (6,)),
    "cuts": (
        gibbs.Ordinal([0, 1]),
        np.arange(6) % 3,
        {"f": normal(6), "cuts": positive(6, 2).cumsum(1)},
        (6,),
    ),
    "gamma": (gibbs.Gamma(), positive(6), {"f": normal(6), "concentration": positive(6)}, (6,)),
    "weibull": (gibbs.Weibull(), positive(6), {"f": normal(6), "scale": positive(6)}, (6,)),
    "log_normal": (gibbs.LogNormal(), positive(6), {"f": normal(6)}, (6,)),
    "beta": (gibbs.Beta(5.0), 1 / positive(6), {"f": normal(6) / 4}, (6,)),
    "negative_binomial": (
        gibbs.NegativeBinomial(),
        np.arange(6),
        {"f": normal(6), "theta": positive(6)},
        (6,),
    ),
    "binomial": (gibbs.Binomial(), np.arange(6), {"f": normal(6), "trials": np.arange(6) + 2}, (6,)),
    "empty": (gibbs.Huber(), normal(0), {"f": normal(0)}, (0,)),
}


def both(loss, arguments):
    return loss.given(**{name: cut(a, 4 - (name != "f")) for name, a in arguments.items()}), loss.given(
        **arguments
    )


@pytest.mark.parametrize("reduce", [None, "mean"])
@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_gradients(name, reduce):
    loss, y, arguments, shape = CASES[name]
    weights = np.arange(1.0, 1 + np.prod(shape)).reshape(shape) % 3
    wrt = (
        "f",
        *(("scale",) if loss._family.has_scale else ()),
        *(shape for shape in loss.shape if shape != "trials"),
        *(("y",) if y.dtype.kind == "f" else ()),
    )

    def results(p, y, weights):
        return (
            p.energy(y, reduce=reduce and "sum"),
            p.log_prob_and_grad(y, wrt, weights=weights, reduce=reduce),
            p.log_prob_grad_hess(y, reduce=reduce),
        )

    with dask.config.set(scheduler=refuse_to_compute):
        lazy, eager = both(loss, arguments)
        found = results(lazy, cut(y, 5), weights)
    assert (lazy.batch_shape, lazy.event_shape) == (eager.batch_shape, eager.event_shape)
    assert_lazy_and_same(found, results(eager, y, weights))


@pytest.mark.parametrize("name", CASES)
def test_summaries(name):
    loss, _, arguments, _ = CASES[name]
    lazy, eager = both(loss, arguments)
    methods = ["log_partition", "entropy", "fisher", "mode"]
    for method in methods + ([] if loss._family.has_classes else ["mean", "var", "std"]):
        assert_lazy_and_same(getattr(lazy, method)(), getattr(eager, method)(), rtol=1e-8)
    for size in [(), 3, (2, 3)]:
        draws, expected = lazy.sample(size, rng=0), eager.sample(size, rng=0)
        assert (draws.shape, draws.dtype) == (expected.shape, expected.dtype)
        assert np.isfinite(eager.log_prob(draws.compute()[(-1,) * np.size(size)])).all()


def test_every_public_method_is_lazy():
    p = gibbs.Huber().given(cut(normal(3)))
    for name, method in inspect.getmembers(gibbs.Distribution, inspect.isfunction):
        if not name.startswith("_") and name != "marginal":
            points = [0.5 for a in inspect.signature(method).parameters.values() if a.default is a.empty]
            with dask.config.set(scheduler=refuse_to_compute):
                found = getattr(p, name)(*points[1:])
            assert isinstance(found[0] if isinstance(found, tuple) else found, da.Array), name


def test_probabilities_and_quantiles():
    lazy, eager = both(gibbs.StudentT(support=(-3, 4)), {"f": normal(10), "scale": positive(10)})
    q = rng.uniform(size=(2, 10))
    for method in ["cdf", "sf", "log_cdf", "log_sf", "icdf", "isf", "interval", "crps"]:
        assert_lazy_and_same(getattr(lazy, method)(cut(q, 3)), getattr(eager, method)(q), rtol=1e-8)
    assert_lazy_and_same(lazy.log_mass(-1, high=q), eager.log_mass(-1, q), rtol=1e-8)
    assert_lazy_and_same(lazy.interval(level=0.9), eager.interval(0.9), rtol=1e-8)
    assert_lazy_and_same(lazy.integrate_partition().log_z, eager.log_partition(), rtol=1e-9)


@pytest.mark.parametrize("name", ["per_sample", "weibull", "inflated", "ordinal", "mixture", "mixtures"])
@pytest.mark.parametrize("reduce", [None, "mean"])
def test_censored_outcomes(name, reduce):
    loss, low, arguments, shape = CASES[name]
    high = low + np.resize([0, np.inf, 0, np.inf, 2], low.shape)
    lazy, eager = both(loss, arguments)
    options = {"wrt": ("f", *loss.shape), "weights": positive(*shape), "reduce": reduce}
    y = gibbs.Censored(low, high)
    expected = eager.log_prob_and_grad(y, **options)
    with dask.config.set(scheduler=refuse_to_compute):
        chunked = gibbs.Censored(cut(low, 2), high)
        found = [p.log_prob_and_grad(z, **options) for p, z in [(lazy, chunked), (eager, chunked), (lazy, y)]]
        assert repr(chunked[1:]) == f"<Lazy Censored: shape {low[1:].shape}>"
    assert_lazy_and_same(tuple(found), (expected,) * 3, 1e-9)
    if not eager.event_shape:
        assert_lazy_and_same(lazy.interval(0.8), eager.interval(0.8), 1e-8)
        assert_lazy_and_same(lazy.cdf(cut(low)), eager.cdf(low), 1e-9)


@pytest.mark.parametrize("widths", [[0, np.inf, 0], [0, np.inf, 1]], ids=["right", "ranges"])
def test_a_fit_to_censored_chunks(widths):
    X = normal(90, 2)
    low = X[:, 0] + normal(90)
    high = low + np.resize(widths, 90)
    for call in (
        lambda X, y: gibbs.fit(gibbs.LogCosh(), X, y),
        lambda X, y: gibbs.fit_noise(gibbs.LogCosh(), y, X[:, 0]),
    ):
        found = call(cut(X, 50), gibbs.Censored(cut(low, 50), high))
        np.testing.assert_allclose(found.params, call(X, gibbs.Censored(low, high)).params, rtol=1e-6)


def test_reversed_ends_are_found_when_computed():
    lazy = gibbs.Huber().given(0.0).log_prob(gibbs.Censored(cut(np.arange(6.0)), 4.5))
    with pytest.raises(ValueError, match="low must not exceed high"):
        lazy.compute()
    with pytest.raises(ValueError, match=r"got 5\.0 and 4\.5 at index 5"):
        gibbs.fit_noise(gibbs.Huber(), gibbs.Censored(cut(np.arange(6.0)), 4.5), 0.0)


@pytest.mark.parametrize("name", ["broadcast", "event", "factors", "mixture", "sequences", "cuts"])
def test_indexing_is_lazy(name):
    loss, _, arguments, _ = CASES[name]
    lazy, eager = both(loss, arguments)
    mask = rng.random(eager.batch_shape) < 0.6
    for rows in 1, slice(1, None, 2), [3, 0, 3], (..., None), np.array([[0, 1], [4, 2]]), mask:
        with dask.config.set(scheduler=refuse_to_compute):
            part = lazy[rows].marginal(-1) if eager.event_shape else lazy[rows]
        assert_lazy_and_same(
            part.mode(), (eager[rows].marginal(-1) if eager.event_shape else eager[rows]).mode(), 1e-6
        )


def test_draws_are_seeded_and_independent_between_chunks():
    from scipy import stats

    f = np.arange(4000.0)
    p = gibbs.AbsoluteError().given(cut(f, 1000))
    noise = p.sample(2, rng=1).compute() - f
    np.testing.assert_array_equal(p.sample(2, rng=1).compute() - f, noise)
    assert not np.any(p.sample(2, rng=2).compute() - f == noise)
    assert np.abs(np.corrcoef(noise.reshape(8, 1000)) - np.eye(8)).max() < 0.15
    assert stats.kstest(noise.ravel(), "laplace").pvalue > 0.001


def test_any_one_dask_argument_makes_the_result_lazy():
    y, f, s, loss = normal(10), normal(10).astype(np.float32), positive(10), gibbs.Huber()
    expected = loss.given(f, scale=s, delta=s).log_prob(y, weights=s)
    for i in range(5):
        a = [cut(array) if i == j else array for j, array in enumerate([f, s, s, y, s])]
        assert_lazy_and_same(
            loss.given(a[0], scale=a[1], delta=a[2]).log_prob(a[3], weights=a[4]), expected, 1e-6
        )
    assert_lazy_and_same(
        loss.given(0.0).log_prob(cut(y), reduce="mean"), loss.given(0.0).log_prob(y, reduce="mean")
    )


def test_a_covariance_for_each_sample():
    y, cov = normal(10, 3), FACTORS @ FACTORS.transpose(0, 2, 1)
    expected = gibbs.Mahalanobis().given(0 * y, cov=cov).log_prob(y)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = gibbs.Mahalanobis().given(cut(0 * y), cov=cut(cov)).log_prob(y)
        identity = gibbs.Mahalanobis().given(cut(0 * y)).log_prob(y)
    assert_lazy_and_same(lazy, expected)
    assert_lazy_and_same(identity, gibbs.Mahalanobis().given(0 * y).log_prob(y))


def test_misuse_is_refused_at_once_and_a_bad_value_when_computed():
    f = cut(normal(10))
    p = gibbs.Huber().given(f)
    for call, error, message in [
        (lambda: p.log_prob(f[:, None]), ValueError, "larger than either"),
        (lambda: p.log_prob(f[:3]), ValueError, "do not broadcast"),
        (lambda: p.log_prob(f[f > 0]), ValueError, "compute_chunk_sizes"),
        (lambda: p.log_prob(f * 1j), TypeError, "real numbers"),
        (lambda: p.log_prob(f, out=np.empty(10)), TypeError, "out cannot"),
        (lambda: p.log_prob(f, reduce="max"), ValueError, "reduce must"),
        (lambda: p.log_prob_and_grad(f, wrt="df"), ValueError, "wrt must"),
        (lambda: p.cdf(), TypeError, "missing 1 required"),
        (lambda: gibbs.Huber().given(f, df=f), TypeError, "not a shape"),
        (lambda: gibbs.Huber().given(f, scale=-1), ValueError, "scale must be positive"),
        (lambda: gibbs.CrossEntropy().given(f).cdf(0), TypeError, "no order"),
        (lambda: gibbs.CrossEntropy().given(f).log_prob(f.astype(int)), ValueError, "ambiguous"),
    ]:
        with pytest.raises(error, match=message):
            call()
    bad = gibbs.Huber().given(f, scale=cut(np.where(np.arange(10) == 9, -1, 1))).log_prob(0.0)
    with pytest.raises(ValueError, match=r"(?s)got -1 at index 1.*chunk at \(8,\)"):
        bad.compute()
    with pytest.raises(ValueError, match="cannot hold NaN"):
        gibbs.CrossEntropy().given(cut(np.full((2, 3), np.nan))).mode().compute()


def regression(n=600):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 3))
    f = X @ [1.0, -0.5, 0.2]
    return X, f, f + rng.standard_t(4, size=n), rng


def assert_same_fit(found, expected):
    assert found.converged
    assert (found.names, found.n_obs) == (expected.names, pytest.approx(expected.n_obs))
    np.testing.assert_allclose(found.params, expected.params, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.log_likelihood, expected.log_likelihood, rtol=1e-11)
    for kind in ("model", "sandwich"):
        np.testing.assert_allclose(found.stderr(kind), expected.stderr(kind), rtol=1e-6)


@pytest.mark.parametrize("name", ["student", "huber", "options", "outputs", "vector", "classes", "counts"])
def test_fit(name):
    X, f, y, rng = regression()
    weights, pair = np.arange(600) // 150 % 3, np.column_stack([y, y + rng.normal(size=600)])
    loss, y, options = {
        "student": (gibbs.StudentT(), y, {"learn": ["df"]}),
        "huber": (gibbs.Huber(), y, {"scale": 2.0, "intercept": False}),
        "options": (gibbs.LogCosh(), y, {"weights": weights, "scale_X": X[:, 0], "ridge": 3.0}),
        "outputs": (gibbs.LogCosh(), pair, {"weights": 2.0}),
        "vector": (gibbs.Mahalanobis(), pair, {"learn": ["chol"]}),
        "classes": (gibbs.CrossEntropy(ignore_index=3), np.digitize(y, [-1, 0, 2]), {}),
        "counts": (gibbs.Poisson(), rng.poisson(np.exp(f)), {}),
    }[name]
    lazy = {key: cut(value, 150) for key, value in options.items()}
    found = gibbs.fit(loss, da.from_array(X, chunks=((300, 0, 300), 2)), y, **lazy)
    assert_same_fit(found, gibbs.fit(loss, X, y, **options))
    assert_same_fit(pickle.loads(pickle.dumps(found)), found)


def test_fit_noise_and_a_temperature():
    _, f, y, rng = regression(6000)
    for predictions in (f, 0.25):
        expected = gibbs.fit_noise(LAMBDA, y, predictions, learn=["c"])
        assert_same_fit(gibbs.fit_noise(LAMBDA, cut(y, 2500), cut(predictions, 4000), learn=["c"]), expected)
    logits = rng.normal(size=(20, 30, 4))
    labels = gibbs.CrossEntropy().given(logits, scale=2.0).sample(rng=rng)
    found = gibbs.fit_noise(gibbs.CrossEntropy(), labels, cut(logits, 15), weights=cut(np.arange(30.0), 15))
    assert_same_fit(found, gibbs.fit_noise(gibbs.CrossEntropy(), labels, logits, weights=np.arange(30.0)))


def test_data_frames_and_lazy_predictions():
    X, _, y, _ = regression()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": pd.array(X[:, 2], "Float64"), "y": y})
    lazy = dd.from_pandas(frame, npartitions=3)
    found = gibbs.fit(gibbs.Huber(), lazy[["a", "b", "c"]], lazy["y"])
    assert_same_fit(found, gibbs.fit(gibbs.Huber(), frame[["a", "b", "c"]], frame["y"]))
    with dask.config.set(scheduler=refuse_to_compute):
        f, values = found.predict(cut(X, 200)), found.given(cut(X, 200)).log_prob(y)
    assert_lazy_and_same((f, values), (found.predict(X), found.given(X).log_prob(y)))


@pytest.mark.parametrize(
    "shuffle", [lambda d: d.set_index("g"), lambda d: d.shuffle("g"), lambda d: d.merge(d[["id"]], on="id")]
)
def test_the_columns_of_a_shuffled_frame_keep_their_rows(shuffle):
    X, _, y, _ = regression()
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "g": np.arange(600) % 7, "id": range(600)})
    expected, lazy = gibbs.fit(gibbs.Huber(), frame[["x"]], frame.y), shuffle(dd.from_pandas(frame, 4))
    with dask.config.set(scheduler="threads"):
        total = expected.given(lazy[["x"]]).log_prob(lazy.y, reduce="sum")
        assert [total.compute() for _ in range(3)] == pytest.approx([expected.log_likelihood] * 3)
        np.testing.assert_allclose(
            gibbs.fit(gibbs.Huber(), lazy[["x"]], lazy.y).params, expected.params, 1e-6
        )


def test_frames_are_held_to_their_labels():
    frame = pd.DataFrame({"x": normal(40), "y": normal(40) ** 2, "g": np.arange(40) % 7})
    lazy, loss = dd.from_pandas(frame, 4), gibbs.SquaredError()
    for y in frame.x, lazy.repartition(npartitions=3).x:
        assert loss.given(lazy.x).energy(y, reduce="sum").compute() == 0
    for f, y, message in [
        (lazy.x, frame.y[::-1], "different index labels"),
        (frame.x[::-1], lazy.y, "different index labels"),
        (lazy.x[lazy.g != 5], lazy.y[lazy.g != 6], "different index labels"),
        (lazy.set_index("g").x, lazy[["g", "y"]].set_index("g").y, "not shuffled together"),
        (lazy[["x", "y"]], lazy[["y", "x"]], "same columns in different orders"),
    ]:
        with pytest.raises(ValueError, match=message):
            loss.given(f).log_prob(y)
        with pytest.raises(ValueError, match=message):
            gibbs.fit_noise(loss, y, f)
    with pytest.raises(TypeError, match="column 'note' of X"):
        gibbs.fit(loss, lazy[["x"]].assign(note="text"), lazy.y)


def test_what_a_fit_refuses():
    X, _, y, _ = regression()
    with pytest.raises(ValueError, match=r"kink"):
        gibbs.fit(gibbs.AbsoluteError(), cut(X, 200), y)
    with pytest.raises(ValueError, match=r"y must be finite.*450"):
        gibbs.fit(gibbs.Huber(), cut(X, 200), np.where(np.arange(600) >= 450, np.nan, y))
    with pytest.raises(ValueError, match="X has 600 rows, but y has 599"):
        gibbs.fit(gibbs.Huber(), cut(X, 200), y[1:])
    with pytest.raises(ValueError, match="collinear"):
        gibbs.fit(gibbs.Huber(), cut(X[:, [0, 1, 0]], 200), y)
    with pytest.raises(ValueError, match="too few rows"):
        gibbs.fit(gibbs.Huber(), cut(X, 200), y, weights=0.0)
    with pytest.raises(gibbs.NoMaximumError):
        gibbs.fit(gibbs.BinaryCrossEntropy(), cut(X, 300), X[:, 0] > 0)


def test_a_task_takes_one_core_and_gives_the_others_back(set_threads):
    def threads(*args, **arrays):
        return max([gibbs.get_num_threads(), *(pool["num_threads"] for pool in blas.info())])

    set_threads(2)
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    limit = _on_new_thread(lambda: blas.limit(limits=2))
    try:
        before = threadpoolctl.threadpool_info()
        tasks = per_chunk(threads, {"f": da.ones(8, chunks=1)}, ((1,) * 8,), "count").to_delayed()
        for scheduler in ("threads", "synchronous"):
            assert dask.compute(*tasks, scheduler=scheduler, num_workers=3) == (1,) * 8
            assert threadpoolctl.threadpool_info() == before
    finally:
        _on_new_thread(limit.restore_original_limits)
