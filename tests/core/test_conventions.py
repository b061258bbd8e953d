"""Broadcasting, types, ``out`` and errors, which the driver gives to every loss."""

import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gibbs

SQUARED, HUBER = gibbs.SquaredError(), gibbs.Huber()


def summed_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(i for i, length in enumerate(shape) if length == 1), keepdims=True)


@pytest.mark.parametrize("seed", range(150))
def test_broadcasting_against_numpy(seed, set_threads):
    rng = np.random.default_rng(seed)
    set_threads(3)
    full = [1 << 20]
    while np.prod(full) > 300_000:
        full = tuple(rng.choice([1, 2, 3, 7, 33, 511, 512, 513, 1500, 40_000], rng.integers(1, 5)))

    def some_shape(full):
        return tuple(length if rng.random() < 0.6 else 1 for length in full[rng.integers(len(full) + 1) :])

    shapes = [full, some_shape(full), some_shape(full)]
    rng.shuffle(order := [0, 1, 2])
    y, f, scale = (rng.uniform(1, 2, shapes[i]) for i in order)
    event_ndim = int(rng.integers(f.ndim + 1))
    weights = rng.integers(1, 3, some_shape(full[: len(full) - event_ndim]))
    reduce = [None, "sum", "mean"][seed % 3]
    value, grads = SQUARED.given(f, scale=scale, event_ndim=event_ndim).log_prob_and_grad(
        y, ("y", "f", "scale"), weights=weights, reduce=reduce
    )
    u = (y - f) / scale
    w = np.broadcast_to(weights, full[: len(full) - event_ndim])
    w = (w / w.sum() if reduce == "mean" else w).reshape(w.shape + (1,) * event_ndim)
    each = w * (-u * u - np.log(scale * np.sqrt(np.pi)))
    assert_allclose(
        value, each.sum(None if reduce else tuple(range(-event_ndim, 0))), rtol=1e-11, strict=True
    )
    for grad, arg, factor in zip(grads, (y, f, scale), (-2 * u, 2 * u, 2 * u * u - 1), strict=True):
        assert_allclose(grad, summed_to(w * factor / scale, arg.shape), rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("y", "f", "scale", "weights"),
    [((3,), (3, 1), (), ()), ((3, 1), (3,), (), ()), ((3,), (3,), (3, 1), ()), ((3, 1), (3, 1), (), (3,))],
)
def test_accidental_grid_is_refused(y, f, scale, weights):
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)|\(3, 1\).*\(3,\)"):
        HUBER.given(np.zeros(f), scale=np.ones(scale)).log_prob(np.zeros(y), weights=np.ones(weights))


def test_deliberate_grid_and_mismatch():
    assert HUBER.given(np.zeros((3, 1))).log_prob(np.zeros((1, 4))).shape == (3, 4)
    with pytest.raises(ValueError, match=r"y of shape \(4,\) and f of shape \(3,\) do not broadcast"):
        HUBER.given(np.zeros(3)).log_prob(np.zeros(4))
    with pytest.raises(ValueError, match="do not broadcast"):
        HUBER.given(np.zeros(3)).log_prob(np.zeros(0))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f8", "g"])
def test_every_real_type_gives_the_answer_of_its_copy(code, order):
    values = np.array([0, 1, 3, 100, 2.5, 6e-6] * 5).astype(np.dtype(code).newbyteorder(order))
    found = HUBER.given(values).log_prob(values[::-1], weights=values)
    clean = values.astype(float)
    assert_array_equal(found, HUBER.given(clean).log_prob(clean[::-1], weights=clean), strict=True)


def test_float16_special_values():
    values = np.array([np.inf, -np.inf, np.nan, -65504, -6e-8], np.float16)
    assert_array_equal(
        gibbs.Pinball(0.25).given(0).energy(values), gibbs.Pinball(0.25).given(0).energy(values.tolist())
    )


def test_containers(tmp_path):
    expected = HUBER.given(np.array([1.0, 2.0])).log_prob(np.array([0.0, np.nan]))
    mapped = np.memmap(tmp_path / "f", float, "w+", shape=2)
    mapped[:] = 1, 2
    for f in [1, 2], (1, 2.0), range(1, 3), pd.Series([1, 2], index=[7, 3]), mapped, np.array([1, 2], object):
        for y in [0, np.nan], pd.Series([0, None], dtype="Int64"), pd.Series([False, None], dtype="boolean"):
            assert_array_equal(HUBER.given(f).log_prob(y), expected, strict=True)
    frame = pd.DataFrame({"a": [1, 2], "b": pd.array([0.5, None], dtype="Float64")})
    assert_array_equal(SQUARED.given(frame).energy(0), [[1, 0.25], [4, np.nan]])


@pytest.mark.parametrize(
    "bad",
    [
        1j,
        np.ones(2, complex),
        "1",
        ["1", "2"],
        np.ma.array([1.0, 2.0]),
        None,
        pd.Series(["1", "2"]),
        [Decimal(1), None],
    ],
)
def test_other_types_are_refused(bad):
    with pytest.raises(TypeError, match=r"^f "):
        HUBER.given(bad)
    with pytest.raises(TypeError, match=r"^y "):
        HUBER.given(0.0).log_prob(bad)
    with pytest.raises(TypeError, match=r"^scale "):
        HUBER.given(0.0, scale=bad)


def test_residual_is_formed_in_the_wider_type(isa):
    f = np.full(3, 2**24, np.float32)
    for y in np.full(3, 2**24 + 1.0), np.full(3, 2**24 + 1), 2**24 + 1, 2.0**24 + 1:
        assert_array_equal(SQUARED.given(f).energy(y), np.ones(3, np.float32), strict=True)
    assert SQUARED.given(f.astype(float)).energy(f).dtype == np.float64
    assert_allclose(SQUARED.given(f, scale=1e-60).log_prob(f), 60 * np.log(10) - np.log(np.pi) / 2, rtol=1e-6)
    assert_allclose(gibbs.Pinball(1 - 1e-9).given(f).energy(0), 2**24 * 1e-9, rtol=1e-6)


def test_float32_sums_accumulate_in_double(isa):
    y, f = np.full(3_000_000, 0.1, np.float32), np.zeros(3_000_000, np.float32)
    p = gibbs.AbsoluteError().given(f)
    assert_allclose(p.energy(y, reduce="mean"), 0.1, rtol=2e-7)
    assert_allclose(p.log_prob_and_grad(y, "scale")[1], -0.9 * 3_000_000, rtol=2e-7)
    p = gibbs.AbsoluteError().given(f.reshape(40, -1), event_ndim=1)
    assert_allclose(p.energy(y.reshape(40, -1)), 7500, rtol=2e-7)


def test_a_distribution_is_a_view():
    f, scale = np.zeros(2), np.array([1.0, -1.0])
    p = SQUARED.given(f, scale=scale)
    f[:], scale[:] = 3, 2
    assert_array_equal(p.energy(1.0), [1, 1])


def test_awkward_input_is_not_copied(set_threads):
    set_threads(2)
    n = 2**20
    y, f, out = np.zeros(2 * n, ">i4")[::2], np.broadcast_to(np.float32(1), n), np.empty(n, np.float32)
    tracemalloc.start()
    HUBER.given(f).log_prob(y, weights=y, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0}, r"scale must be positive and finite; got 0\.0$"),
        ({"scale": [1.0, 0.0]}, r"scale must be positive and finite; got 0\.0 at index 1"),
        ({"scale": np.array([[1, np.inf]], "f4")}, r"got inf at index \(0, 1\)"),
        ({"delta": [-2, -3]}, "delta must be positive and finite; got -2 at index 0"),
        ({"event_ndim": 2}, "event_ndim must be from 0 to 1"),
        ({"event_ndim": -1}, "event_ndim"),
    ],
)
def test_bad_values(options, message, isa):
    for dtype in np.float32, np.float64:
        with pytest.raises(ValueError, match=message):
            HUBER.given(np.zeros(2, dtype), **options).log_prob(1.0)
        with pytest.raises(ValueError, match=message):
            HUBER.given(np.zeros(2, dtype), **options).log_partition()


def test_the_first_bad_value_is_reported():
    weights = np.ones(500_000)
    weights[[123_456, 499_999]] = -1
    for reduce in None, "mean":
        with pytest.raises(
            ValueError, match=r"weights must be non-negative and finite; got -1\.0 at index 123456"
        ):
            HUBER.given(weights).log_prob(0.0, weights=weights, reduce=reduce)


def test_bad_options():
    p = HUBER.given([0.0])
    with pytest.raises(ValueError, match="reduce must be"):
        p.log_prob(0.0, reduce="max")
    with pytest.raises(ValueError, match="wrt must be one of y, f, scale, delta"):
        p.log_prob_and_grad(0.0, "tau")
    with pytest.raises(ValueError, match="twice"):
        p.log_prob_and_grad(0.0, ("f", "f"))
    with pytest.raises(TypeError, match="'tau' is not a shape parameter"):
        HUBER.given(0.0, tau=0.5)
    with pytest.raises(TypeError, match=r"Poisson\(\) has no scale"):
        gibbs.Poisson().given(0.0, scale=2.0)


@pytest.mark.parametrize(
    ("loss", "values"),
    [
        (gibbs.Huber, [0, np.inf]),
        (gibbs.Pinball, [0, 1]),
        (gibbs.StudentT, [0, -1]),
        (gibbs.EpsilonInsensitive, [-0.1]),
        (gibbs.Power, [0]),
        (gibbs.Barron, [np.inf]),
    ],
)
def test_bad_shape_in_a_constructor(loss, values):
    for value in (*values, np.nan):
        with pytest.raises(ValueError, match=f"{next(iter(loss().shape))} must be"):
            loss(value)


def test_a_shape_per_output_is_part_of_the_loss():
    loss = gibbs.Pinball([0.25, 0.75])
    assert_array_equal(loss.given(np.zeros((1, 2))).energy(4.0), [[1, 3]])
    assert pickle.loads(pickle.dumps(loss)) == eval(repr(loss), vars(gibbs)) == loss
    assert eval(repr(gibbs.StudentT(np.inf)), vars(gibbs)).df == np.inf


def test_a_later_pickle_format_is_refused():
    with pytest.raises(ValueError, match="upgrade gibbs"):
        gibbs.Huber().__setstate__({"format": 2})


def test_bad_out():
    f = np.zeros(8)
    p, frozen = HUBER.given(f[:4]), np.zeros(4)
    frozen.flags.writeable = False
    for out, error, message in [
        (np.zeros(3), ValueError, "shape"),
        (np.zeros(4, "f4"), TypeError, "type"),
        (np.zeros(4, ">f8"), TypeError, "type"),
        ([0.0] * 4, TypeError, "NumPy array"),
        (frozen, ValueError, "read-only"),
        (f[1:5], ValueError, "partly overlaps f"),
        (f[3::-1], ValueError, "partly overlaps f"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,)), ValueError, "overlaps itself"),
    ]:
        with pytest.raises(error, match=message):
            p.log_prob(1.0, out=out)
    with pytest.raises(ValueError, match="overlap each other"):
        p.log_prob_and_grad(1.0, out=(f[4:], f[4:]))
    with pytest.raises(ValueError, match="tuple of 2"):
        p.log_prob_and_grad(1.0, out=f[4:])
    assert not f.any()


def test_out_may_interleave_with_an_input():
    both = np.ones((5, 2))
    SQUARED.given(both[:, 0]).energy(3.0, out=both[:, 1])
    assert_array_equal(both, [[1, 4]] * 5)


def test_out_may_be_the_weights_or_a_broadcast_input():
    rng = np.random.default_rng(0)
    y, f, scale, weights = (
        rng.normal(size=(700, 700)),
        rng.normal(size=(700, 700)),
        *rng.uniform(1, 2, (2, 700)),
    )
    p = HUBER.given(f, scale=scale, event_ndim=1)
    expected = p.log_prob_and_grad(y, "scale", weights=weights)
    # Each result overwrites the argument that runs along the other axis.
    found = p.log_prob_and_grad(y, "scale", weights=weights, out=(scale, weights))
    assert_allclose(found, expected, rtol=1e-12)


def test_an_error_does_not_cost_the_input_that_out_would_overwrite():
    f, scale = np.ones(100_000), np.ones(100_000)
    scale[-1] = 0
    with pytest.raises(ValueError, match="scale"):
        HUBER.given(f, scale=scale).log_prob(0.0, out=f)
    assert (f == 1).all()


def test_a_freed_result_is_reused_and_a_live_one_is_not():
    p, y = gibbs.SquaredError().given(0.0), np.arange(1 << 15, dtype=float)
    first, second = p.energy(y), p.energy(y + 1)
    assert first.flags.owndata and not np.shares_memory(first, second)
    view, address = second[1:], first.ctypes.data
    del first, second
    third, fourth = p.energy(y + 2), p.energy(y + 3)
    assert third.ctypes.data == address
    assert_array_equal([view[0], third[1], fourth[1]], [4, 9, 16])
    third.resize(1 << 16, refcheck=False)
    assert third[1] == 9
