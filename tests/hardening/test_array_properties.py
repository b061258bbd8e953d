"""How the numbers are stored, and how many there are, never changes an answer."""

import ctypes
import itertools
import mmap

import mpmath as mp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from matrix import BY_NAME, CASES
from numpy.testing import assert_allclose, assert_array_equal

import gibbs

FLOATS = st.sampled_from([np.float64, np.float32])
# Tables and interpolants take over from direct integration as a batch grows, within their tolerance.
CLOSE = {np.float64: {"rtol": 1e-8, "atol": 1e-8}, np.float32: {"rtol": 1e-4, "atol": 1e-4}}
SCALAR = [case for case in CASES if not case.width]
BUILT_IN_ON_THE_LINE = [case for case in SCALAR if not case.support and not case.name.startswith("from_")]
LAYOUTS = st.sampled_from(["plain", "reversed", "gaps", "fortran", "unaligned", "swapped", "read-only"])
NEAR_A_BOUNDARY = st.builds(lambda power, step: 2**power + step, st.integers(1, 13), st.integers(-1, 1))


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def stored(array, layout):
    """The same values in another layout."""
    copy = np.array(array, array.dtype.newbyteorder() if layout == "swapped" else None, order="C")
    if layout == "reversed":
        copy = np.flip(copy)
    elif layout == "gaps":
        copy = np.full((*array.shape, 3), 77, array.dtype)[..., 1]
    elif layout == "fortran":
        copy = np.array(array, order="F")
    elif layout == "unaligned":
        copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy = np.asarray(copy)
    copy[...] = array
    copy.flags.writeable = layout != "read-only"
    return copy


@each(SCALAR)
@seeded(15)
@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=3), LAYOUTS, LAYOUTS)
def test_any_shapes_give_the_flat_answer(case, shapes, y_layout, f_layout):
    y_shape, f_shape = shapes.input_shapes
    y = case.draw(int(np.prod(y_shape)))[0].reshape(y_shape)
    f = case.draw(int(np.prod(f_shape)))[1].reshape(f_shape)
    p, awkward_y = case.loss.given(stored(f, f_layout)), stored(y, y_layout)
    flat_y, flat_f = (array.ravel() for array in np.broadcast_arrays(y, f))
    padded = [(1,) * (len(shapes.result_shape) - len(shape)) + shape for shape in shapes.input_shapes]
    if y.ndim and f.ndim and y.ndim != f.ndim and shapes.result_shape not in padded:
        with pytest.raises(ValueError, match="shape"):
            p.log_prob(awkward_y)
        return
    for method in "log_prob", "cdf":
        expected = getattr(case.loss.given(flat_f), method)(flat_y).reshape(shapes.result_shape)
        assert_allclose(getattr(p, method)(awkward_y), expected, **CLOSE[np.float64], strict=True)
    assert p.mean().shape == p.sample(rng=0).shape == p.log_partition().shape == f_shape


@each(CASES)
@seeded(20)
@given(st.data(), st.integers(1, 70), st.sampled_from([None, "sum", "mean"]))
def test_any_types_and_strides_give_the_answer_of_a_clean_copy(case, data, n, reduce):
    y, f, _ = case.draw(2 * n)
    whole = (y == np.round(y)).all() and y.min() >= 0
    y = y.astype(data.draw(st.sampled_from(["f2", "f4", "f8", *(["u1", "i2", "i8"] if whole else [])])))
    f = f.astype(data.draw(st.sampled_from(["f2", "f4", "f8", "g", "i1", "i4", "?"])))
    weights = (np.arange(2 * n) % 3).astype(data.draw(st.sampled_from(["f4", "f8", "u2", "?"])))
    clean = [array.reshape(2, n, *array.shape[1:]) for array in (y, f, weights)]
    awkward = [stored(array, data.draw(LAYOUTS)) for array in clean]

    def evaluate(y, f, weights):
        return case.loss.given(f).log_prob_and_grad(y, weights=weights, reduce=reduce)

    dtype = np.float32 if f.dtype == np.float32 else np.float64
    expected = evaluate(*(array.astype(float) for array in clean))
    for found, right in zip(evaluate(*awkward), expected, strict=True):
        assert_allclose(found, right.astype(dtype), **CLOSE[dtype], strict=True)
    for after, before in zip(awkward, clean, strict=True):
        assert_array_equal(after, before)


@each(CASES)
@seeded(6)
@given(n=NEAR_A_BOUNDARY, dtype=FLOATS, offset=st.integers(1, 16))
def test_lengths_around_vectors_and_blocks(case, n, dtype, offset):
    y, f, options = case.draw(7, dtype)
    few = case.loss.given(f, **options).log_prob_and_grad(y)
    index = np.arange(n) % 7
    fenced = [np.full((n + 32, *result.shape[1:]), 77, dtype) for result in few]
    p = case.loss.given(f[index], **options)
    p.log_prob_and_grad(y[index], out=tuple(array[offset : offset + n] for array in fenced))
    for array, result in zip(fenced, few, strict=True):
        assert_allclose(array[offset : offset + n], result[index], **CLOSE[dtype])
        assert (array[:offset] == 77).all() and (array[offset + n :] == 77).all()
    assert_allclose(p.log_prob(y[index], reduce="mean"), few[0][index].mean(dtype=float), **CLOSE[dtype])


def before_a_closed_page(array):
    """A copy whose end is that of readable memory. Sanitizers do not see masked vector loads; this does."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    address = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@each(CASES)
def test_nothing_is_touched_past_the_end_of_an_array(case, isa):
    for n, dtype in itertools.product([1, 3, 9, 17, 67], [np.float64, np.float32]):
        y, f, _ = case.draw(n, dtype)
        options = case.per_sample(n, dtype)
        plain = case.loss.given(f, **options)
        expected = plain.log_prob_and_grad(y)
        p = case.loss.given(
            before_a_closed_page(f), **{k: before_a_closed_page(v) for k, v in options.items()}
        )
        out = tuple(before_a_closed_page(np.zeros_like(result)) for result in expected)
        p.log_prob_and_grad(before_a_closed_page(y), out=out)
        for found, right in zip(out, expected, strict=True):
            assert_array_equal(found, right)
        if case.loss._family.has_classes:
            assert_array_equal(gibbs.kl_divergence(p, p), gibbs.kl_divergence(plain, plain))


SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1e-310, 1e-160, 1e155, -1e155, 1.7e308, -1.7e308]


@each(BUILT_IN_ON_THE_LINE)
@seeded(40)
@example(np.inf, 0.0)
@example(-1.7e308, 0.0)
@given(st.sampled_from(SPECIAL) | st.floats(), st.sampled_from(SPECIAL) | st.floats())
def test_special_values_against_mpmath(case, y, f):
    p = case.loss.given(f)
    if np.isnan(y - f):
        assert np.isnan(p.log_prob_and_grad(y)).all()
    elif np.isinf(y - f):
        assert p.log_prob(y) == -np.inf
    else:
        with mp.workdps(40):
            expected = float(case.energy(*map(mp.mpf, (y, f, 1, *case.loss.shape.values()))))
        # The residual itself is rounded, which shows where it cancels against a threshold.
        assert_allclose(p.energy(y), expected, rtol=1e-12, atol=1e-15 * min(abs(y - f), 1) + 1e-300)
        assert not np.isnan(p.log_prob_and_grad(y)).any()


@each(CASES)
@seeded(15)
@given(st.sampled_from(SPECIAL), st.integers(0, 36), st.booleans(), FLOATS)
def test_a_special_value_leaves_its_neighbours_alone(case, value, place, in_y, dtype):
    y, f, options = case.draw(37, dtype)
    expected = case.loss.given(f, **options).log_prob_and_grad(y)
    with np.errstate(over="ignore"):
        (y if in_y and case.loss._family.predicts_y else f)[place] = value
    try:
        found = case.loss.given(f, **options).log_prob_and_grad(y)
    except (gibbs.IntegrationError, gibbs.NotNormalizableError):
        # A prediction this remote from a support may be beyond the integrator, which then says so.
        assert case.loss.support is not None and not in_y and abs(value) > 1e100
        return
    for after, before in zip(found, expected, strict=True):
        assert_allclose(np.delete(after, place, 0), np.delete(before, place, 0), **CLOSE[dtype])


VIEWS = st.tuples(st.integers(0, 3), st.sampled_from([1, 2, 3, -1, -2]))


@each(
    [BY_NAME[name] for name in ("huber", "binary", "interval", "from_residual", "few_classes", "from_norm")]
)
@seeded(60)
@given(NEAR_A_BOUNDARY.filter(lambda n: n < 2000), VIEWS, VIEWS, FLOATS)
def test_out_is_right_or_refused_wherever_it_lies(case, n, f_view, out_view, dtype):
    y, values, options = case.draw(n, dtype)
    expected = case.loss.given(values, **options).log_prob_and_grad(y)
    memory = np.zeros((3 * n + 3, *values.shape[1:]), dtype)
    f, out = (memory[start:][:: abs(step)][:n][:: np.sign(step)] for start, step in (f_view, out_view))
    f[...] = values
    p = case.loss.given(f, **options)
    is_f = f.ctypes.data == out.ctypes.data and (n == 1 or f.strides == out.strides)
    if np.shares_memory(f, out) and not is_f:
        with pytest.raises(ValueError, match="overlaps f"):
            p.log_prob_and_grad(y, out=(None, out))
    else:
        assert_array_equal(p.log_prob_and_grad(y, out=(None, out))[0], expected[0])
        assert_array_equal(out, expected[1])
    assert is_f or (f == values).all()
