"""The evaluator refuses a bad program before running it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from trace_helpers import every_output, formula, in_u, outputs

from gibbs import _core
from gibbs._native.program import Program, ProgramKernel

Y = ("input", 0)


@pytest.mark.parametrize(
    ("instructions", "results"),
    [
        ([], [0]),
        ([Y], []),
        ([Y], [1]),
        ([Y], [-1]),
        ([Y], [0] * 154),
        ([("input", 16)], [0]),
        ([("input", -1)], [0]),
        ([("input", 2**70)], [0]),
        ([("constant", "1")], [0]),
        ([Y, ("exp", 1)], [1]),
        ([Y, ("exp", -1)], [1]),
        ([Y, ("exp", 2**32)], [1]),
        ([Y, ("exp", 0.0)], [1]),
        ([Y, ("exp", 0, 0)], [1]),
        ([Y, ("add", 0)], [1]),
        ([Y, ("frobnicate", 0)], [1]),
        ([Y, None], [0]),
        ([Y, ("trap_nan", 0)], [1]),
        ([Y, ("trap_nan", 0), ("exp", 1)], [2]),
    ],
)
def test_a_bad_program_is_refused(instructions, results):
    with pytest.raises(ValueError, match="invalid program"):
        Program(instructions, results)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: Program([("input", 5)], [0]), "more arguments"),
        (lambda: Program([Y], [0, 0]), "outputs"),
        (lambda: None, "outputs"),
    ],
)
def test_a_program_must_fit_its_block(program, message):
    with pytest.raises(ValueError, match=message):
        _core.evaluate(ProgramKernel(lambda *_: program(), 1.0, False), _core.ENERGY, (1.0, 0.0, 1.0))


def test_a_long_chain_needs_no_recursion():
    def chain(u):
        for _ in range(1300):
            u = abs(u) + 0.5
        return u

    traced = formula(chain)
    assert_array_equal(in_u(traced.kernel, [-2, 0]), [[652, 650], [-1, 0], [0, 0]])
    assert traced.roots(0.0, ()) == [0]


def test_many_values_alive_at_once():
    def wide(u):
        terms = [np.log1p((u - k) ** 2) for k in range(400)]
        return sum(terms) * sum(terms[::-1])

    u = np.linspace(-5, 5, 531)
    assert_allclose(in_u(formula(wide).kernel, u)[0], wide(u), rtol=1e-14)


def test_threads_may_compile_the_same_kernel_at_once():
    def function(u, c):
        return np.log1p(np.abs(u) ** c)

    shared, alone = formula(function, "c").kernel, formula(function, "c").kernel
    args = (np.arange(-20_000, 20_000) / 100, 0, 1, 2.5)
    requests = [[output] for output in every_output(4)] * 2
    with ThreadPoolExecutor(8) as pool:
        for wanted, got in zip(
            requests, pool.map(lambda wanted: outputs(shared, args, wanted), requests), strict=True
        ):
            assert_array_equal(got[wanted[0]], outputs(alone, args, wanted)[wanted[0]])


@pytest.mark.parametrize("n", [1, 3, 64, 203])
def test_any_order_of_instructions_with_any_arguments_uniform(n, isa):
    rng = np.random.default_rng(n)
    functions = {"negative": np.negative, "subtract": np.subtract, "add": np.add, "copysign": np.copysign}
    functions |= {"maximum": np.maximum, "less": np.less, "where": np.where}
    for _ in range(40):
        args = tuple(rng.normal(size=n if i == 0 or rng.random() < 0.5 else None) for i in range(4))
        instructions, values = [*[("input", i) for i in range(4)], ("constant", 0.0)], [*args, 0.0]
        for op in map(str, rng.choice(list(functions), 25)):
            operands = rng.integers(max(len(values) - 7, 0), len(values), getattr(functions[op], "nin", 3))
            instructions.append((op, *operands.tolist()))
            values.append(functions[op](*[values[i] for i in operands]) * 1.0)
        results = rng.integers(0, len(values), 2).tolist()
        program = Program(instructions, results)
        got = _core.evaluate(ProgramKernel(lambda *_, p=program: p, 1.0, False), _core.ENERGY, args, ((0,),))
        assert_array_equal(got, [np.broadcast_to(values[i], n) for i in results])


def test_a_long_block_redoes_its_own_samples(isa):
    y = np.random.default_rng(0).integers(-3, 4, 2**17 + 5).astype(float)
    value, slope = _core.evaluate(formula(np.abs).kernel, _core.ENERGY, (y, 0.0, 1.0), ((0,),))
    assert_array_equal([value, slope], [np.abs(y), np.sign(y)])
