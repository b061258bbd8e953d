"""What holds for every loss, in both types, on every instruction set."""

import copy
import pickle
from itertools import combinations_with_replacement

import mpmath as mp
import numpy as np
import pytest
from matrix import CASES, movable_shape, without_formulas
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

import gibbs
from gibbs._algorithms import likelihood, normalisation, outcomes
from gibbs._distribution.likelihood import batch_of

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
both_types = pytest.mark.parametrize("dtype", [np.float64, np.float32])
N = 37


def tolerance(dtype):
    return {"rtol": 1e-12, "atol": 1e-13} if dtype == np.float64 else {"rtol": 2e-5, "atol": 2e-5}


def everything(p, y, **options):
    """The value, and each derivative that a user can ask for."""
    names = ("f", *["scale"] * p.loss._family.has_scale, *movable_shape(p.loss))
    value, grads = p.log_prob_and_grad(y, names, **options)
    return [value, *grads, p.log_prob_grad_hess(y, **options)[2]]


@both_types
@pytest.mark.parametrize("varying", [False, True])
def test_energy_matches_mpmath(case, dtype, isa, varying):
    y, f, options = case.draw(N, dtype)
    options = case.per_sample(N, dtype) if varying else options
    found = case.loss.given(f, **options).energy(y)
    assert found.dtype == dtype
    for i in range(0, N, 4):
        own = {"scale": 1.0} | case.loss.shape | {k: v[i] if varying else v for k, v in options.items()}
        args = [np.squeeze(a).astype(float).tolist() for a in (y[i], f[i], *own.values())]
        with mp.workdps(30):
            expected = case.energy(*[a if isinstance(a, list) else mp.mpf(a) for a in args])
        assert_allclose(found[i], float(expected), **tolerance(dtype))


@both_types
def test_methods_agree(case, dtype, isa):
    y, f, options = case.draw(N, dtype)
    p = case.loss.given(f, **options)
    value, grad = p.log_prob_and_grad(y)
    assert_allclose(value, -p.energy(y) - p.log_partition(), **tolerance(dtype))
    assert_allclose(value, p.log_prob(y), **tolerance(dtype))
    assert_allclose(p.log_prob_grad_hess(y)[1], grad, **tolerance(dtype))
    assert (p.batch_shape, grad.shape) == ((N,), f.shape)
    assert p.event_shape == y.shape[1:]


def test_density_integrates_to_one(case):
    _, f, options = case.draw(1)
    p, support = case.loss.given(f[0], **options), case.support
    if case.loss._family.has_vectors:
        # In spherical coordinates; each vector loss here falls off along any ray.
        directions, weights = integrate.lebedev_rule(131)
        along_rays = integrate.quad_vec(
            lambda r: r * r * weights @ np.exp(p.log_prob(f[0] + r * directions.T)), 0, np.inf, epsrel=1e-11
        )
        total = along_rays[0]
    elif case.loss._family.has_classes:
        # A smoothed label stands for a spread of outcomes.
        plain = gibbs.CrossEntropy().given(f[0], **options)
        assert gibbs.kl_divergence(p, plain) == 0
        total = np.exp((plain if case.loss.label_smoothing else p).log_prob(np.arange(case.width))).sum()
    elif isinstance(support, gibbs.Finite | gibbs.Integers):
        total = np.exp(p.log_prob(getattr(support, "values", np.arange(200)))).sum()
    else:
        low, high = support or (-np.inf, np.inf)
        kinks = f[0] + 1.25 * np.array([-1.345, -0.5, 0, 0.5, 1.345])
        edges = np.unique(np.clip([low, *kinks, high], low, high))
        pieces = zip(edges[:-1], edges[1:], strict=True)  # noqa: RUF007
        total = sum(
            integrate.quad(lambda y: np.exp(p.log_prob(y)), a, b, epsabs=1e-12, epsrel=1e-12)[0]
            for a, b in pieces
        )
        total += np.exp(p.log_prob(0.0)) if case.loss._family.has_atom else 0
    assert total == pytest.approx(1, abs=1e-9)


def at(case, y, f, **options):
    return case.loss.given(f, **options), y


def slope(function, case, args, name, direction, step):
    """The derivative of `function(p, y)` as one argument moves, by five-point differences."""
    moved = [args | {name: args[name] + k * step * direction} for k in (-2, -1, 1, 2)]
    values = [function(*at(case, **each)) for each in moved]
    return (values[0] - 8 * values[1] + 8 * values[2] - values[3]) / (12 * step)


def curvature(p, y, a, b):
    """The derivative of the gradient in `a`, as all of `b` moves."""
    found = outcomes.derivatives(batch_of(p), y, [(a, b)])[1]
    return found.sum(-1) if b == "cuts" else found


def test_derivatives_match_differences(case, isa):
    y, f, _ = case.draw(N)
    args = {"y": y, "f": f} | case.per_sample(N)
    p, rng = at(case, **args)[0], np.random.default_rng(2)
    continuous = not case.loss._family.has_classes and not np.isin(y, np.arange(-2, 28) / 2).all()
    for name in list(args)[not continuous :]:
        direction = rng.uniform(0.5, 1, args[name].shape)
        direction = np.tril(direction) if name == "chol" else direction
        grad = p.log_prob_and_grad(y, name)[1]
        expected = slope(gibbs.Distribution.log_prob, case, args, name, direction, 2e-4)
        assert_allclose(
            (grad * direction).reshape(N, -1).sum(1), expected, rtol=1e-6, atol=1e-6, err_msg=name
        )
    first = np.eye(case.width)[1] if case.width else np.array(1.0)
    expected = slope(lambda p, y: p.log_prob_and_grad(y)[1], case, args, "f", first, 1e-5)
    assert_allclose(p.log_prob_grad_hess(y)[2] * first, expected * first, rtol=1e-5, atol=1e-5)
    # Fits and their standard errors rest on the other second derivatives, which no public method returns.
    for a, b in combinations_with_replacement([] if case.width else list(args)[1:], 2):
        expected = slope(lambda p, y, a=a: p.log_prob_and_grad(y, a)[1], case, args, b, 1.0, 1e-5)
        assert_allclose(curvature(p, y, a, b), expected, rtol=1e-5, atol=1e-5, err_msg=f"{a}, {b}")


def test_float32_matches_float64(case, isa):
    y, f, options = case.draw(N, np.float32)
    for chosen in options, case.per_sample(N, np.float32):
        narrow = everything(case.loss.given(f, **chosen), y)
        wide = everything(case.loss.given(f.astype(float), **chosen), y)
        for a, b in zip(narrow, wide, strict=True):
            assert (a.dtype, b.dtype) == (np.float32, np.float64)
            assert_allclose(a, b, **tolerance(np.float32))


@both_types
@pytest.mark.parametrize("reduce", [None, "sum", "mean"])
def test_weights_and_reductions(case, dtype, isa, reduce):
    y, f, _ = case.draw(N, dtype)
    options = case.per_sample(N, dtype)
    weights = np.arange(N) % 4 / 2
    plain = everything(case.loss.given(f, **options), y)
    f[weights == 0] = np.nan
    found = everything(case.loss.given(f, **options), y, weights=weights, reduce=reduce)
    factors = weights / weights.sum() if reduce == "mean" else weights
    expected = [(a.T * factors).T for a in plain]
    expected[0] = expected[0].sum() if reduce else expected[0]
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, **tolerance(dtype))


def test_gradient_in_a_shared_parameter_is_the_sum(case, isa):
    y, f, options = case.draw(N)
    shared = options | case.shape
    repeated = {name: np.multiply.outer(np.ones(N), value) for name, value in shared.items()}
    if isinstance(case.loss, gibbs.Mahalanobis):
        repeated["scale"] = repeated["scale"][:, None]
    totals = everything(case.loss.given(f, **shared), y)[2:-1]
    each = everything(case.loss.given(f, **repeated), y)[2:-1]
    for total, scores, value in zip(totals, each, shared.values(), strict=True):
        assert np.shape(total) == np.shape(value)
        assert_allclose(total, scores.sum(0).reshape(np.shape(value)), rtol=1e-9)


@both_types
def test_event_axis_is_summed(case, dtype):
    y, f, options = case.draw(36, dtype)
    flat = everything(case.loss.given(f, **options), y)
    y, f = y.reshape(12, 3, *y.shape[1:]), f.reshape(12, 3, *f.shape[1:])
    p = case.loss.given(f, event_ndim=1, **options)
    assert (p.batch_shape, p.event_shape) == ((12,), y.shape[1:])
    assert_allclose(p.log_prob(y), flat[0].reshape(12, 3).sum(1), **tolerance(dtype))
    assert_allclose(p.log_prob(y), -p.energy(y) - p.log_partition(), **tolerance(dtype))
    value, grad = p.log_prob_and_grad(y, weights=np.full(12, 2.0), reduce="mean")
    assert_allclose(value, flat[0].sum() / 12, **tolerance(dtype))
    assert_allclose(grad, flat[1].reshape(f.shape) / 12, **tolerance(dtype))


@both_types
def test_nan_stays_in_its_sample(case, dtype, isa):
    y, f, _ = case.draw(N, dtype)
    clean = {"y": y, "f": f} | case.per_sample(N, dtype)
    expected = everything(case.loss.given(f, **case.per_sample(N, dtype)), y)
    for name in clean:
        args = {key: value.copy() for key, value in clean.items()}
        args[name][(5,) + (0,) * (args[name].ndim - 1)] = np.nan
        spoiled_y = args.pop("y")
        found = everything(case.loss.given(args.pop("f"), **args), spoiled_y)
        for a, b in zip(found, expected, strict=True):
            assert np.isnan(np.diagonal(a[5]) if a.ndim == 3 else a[5]).all(), name
            assert_allclose(
                np.delete(a, 5, 0), np.delete(b, 5, 0), rtol=1e-9 if dtype == np.float64 else 1e-5, atol=1e-9
            )


@both_types
def test_empty_input(case, dtype):
    y, f, options = case.draw(0, dtype)
    p = case.loss.given(f, **options)
    assert p.log_prob(y).shape == p.log_partition().shape == (0,)
    value, grad, *others = everything(p, y, reduce="sum")
    assert (value, grad.shape) == (0, f.shape)
    assert not any(other.any() for other in others)
    assert np.isnan(p.log_prob(y, reduce="mean"))


@both_types
def test_out_may_be_an_input(case, dtype):
    y, f, options = case.draw(700, dtype)
    expected = case.loss.given(f, **options).log_prob_and_grad(y)
    value = np.empty(1400, dtype)[::2]
    found = case.loss.given(f, **options).log_prob_and_grad(y, out=(value, f))
    assert found[0] is value
    assert found[1] is f
    assert_array_equal(value, expected[0])
    assert_array_equal(f, expected[1])


@both_types
def test_any_layout_gives_the_same_bits(case, dtype):
    y, f, options = case.draw(600, dtype)
    expected = everything(case.loss.given(f, **options), y, reduce="sum")

    def unaligned(a):
        return np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape)

    for change in (
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a.astype(a.dtype.newbyteorder()),
        np.asfortranarray,
        unaligned,
    ):
        found = everything(case.loss.given(change(f), **options), change(y), reduce="sum")
        for a, b in zip(found, expected, strict=True):
            assert_array_equal(a, b, strict=True)


@both_types
def test_same_bits_on_any_thread_count(case, dtype, set_threads):
    is_costly = case.name in ("many_classes", "from_norm") or (
        case.support and case.loss._family.is_scalar and case.loss._family.predicts_y
    )
    n = 2001 if is_costly else 150_001
    y, f, options = case.draw(n, dtype)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(everything(case.loss.given(f, **options), y, weights=np.arange(n) % 3, reduce="mean"))
    for other in results[1:]:
        for a, b in zip(other, results[0], strict=True):
            assert_array_equal(a, b)


def test_loss_is_a_value(case):
    loss = case.loss
    y, f, options = case.draw(3)
    # An integral that is remembered from another instruction set may differ in its last bit.
    for remembered in (likelihood._standard_log_z, normalisation._constant, normalisation._partition):
        remembered.cache_clear()
    for twin in pickle.loads(pickle.dumps(loss)), copy.deepcopy(loss):
        assert (twin, hash(twin)) == (loss, hash(loss))
        assert_array_equal(twin.given(f, **options).log_prob(y), loss.given(f, **options).log_prob(y))
    assert b"gibbs._" not in pickle.dumps(loss)
    assert all(loss != other.loss for other in CASES if "classes" not in other.name and other is not case)
    if not case.name.startswith("from_"):
        assert eval(repr(loss), {name: getattr(gibbs, name) for name in gibbs.__all__} | {"np": np}) == loss
    for name in (*loss.shape, "support", "anything"):
        with pytest.raises(AttributeError):
            setattr(loss, name, 2.0)
    assert loss.compiled


def test_formulas_agree_with_the_algorithms(case):
    family = case.loss._family
    y, f, _ = case.draw(3)
    p, levels = case.loss.given(f, **case.per_sample(3)), np.array([0.03, 0.4, 0.99])
    calls = dict.fromkeys(("mean", "var", "std", "mode", "entropy", "fisher"), ())
    calls |= dict.fromkeys(("log_cdf", "log_sf", "crps"), (y,)) | dict.fromkeys(("icdf", "isf"), (levels,))
    calls["log_mass"] = (y - 1.5, y + 0.25)
    if not (family.is_scalar and any(family.formulas)) or (family.regular and not family.support.is_discrete):
        pytest.skip("one method alone applies")
    for name, args in calls.items():
        expected = getattr(without_formulas(p), name)(*args)
        assert_allclose(getattr(p, name)(*args), expected, rtol=2e-9, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("kinds", ["er", "el", "erl", "erli"])
def test_censored_outcomes(case, kinds):
    family, n = case.loss._family, 8
    y, f, _ = case.draw(n)
    if not family.is_scalar or family.has_logits:
        with pytest.raises(TypeError, match="cannot be Censored"):
            case.loss.given(f).log_prob(gibbs.Censored(y, np.inf))
        return
    kind = np.resize(list(kinds), n)
    low = np.select(
        [kind == "l", np.isin(kind, ["r", "i"]) & family.support.is_discrete], [-np.inf, y - 0.25], y
    )
    censored = gibbs.Censored(low, np.select([kind == "r", kind == "i"], [np.inf, y + 1.25], y))
    args = {"y": censored, "f": f} | case.per_sample(n)
    p = at(case, **args)[0]
    expected = np.where(kind == "e", p.log_prob(y), p.log_mass(censored.low, censored.high))
    assert_allclose(p.log_prob(censored), expected, rtol=1e-10, atol=1e-12)
    for a in list(args)[1:]:
        expected = slope(gibbs.Distribution.log_prob, case, args, a, 1.0, 2e-4)
        found = p.log_prob_and_grad(censored, a)[1].reshape(n, -1).sum(1)
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6, err_msg=a)
    for a, b in combinations_with_replacement(list(args)[1:], 2):
        expected = slope(lambda p, y, a=a: p.log_prob_and_grad(y, a)[1], case, args, b, 1.0, 1e-4)
        assert_allclose(curvature(p, censored, a, b), expected, rtol=1e-5, atol=1e-5, err_msg=f"{a}, {b}")
