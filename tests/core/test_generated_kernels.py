"""The generated kernels are those of the families' expressions, and agree with the block programs."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matrix import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special as scipy_special

import gibbs
from gibbs._backends.c import generate
from gibbs._core import ENERGY, LOG_PARTITION, LOG_PROB, evaluate
from gibbs._expr import special
from gibbs._families.base import DeclaredLoss, ScalarLoss
from gibbs._model.parameter import LOG, POSITIVE, F, Parameter
from gibbs._model.support import Integers
from gibbs._native.builtin import generated_cost

ROOT = Path(__file__).parents[2]
GENERATED = [
    x for x in CASES if generated_cost(type(x.loss).__name__) and x.loss._family is x.loss._declared()
]


def test_they_are_not_stale():
    tool = runpy.run_path(str(ROOT / "tools/make_kernels.py"))
    found, wanted = {path.name: path.read_text() for path in tool["FOLDER"].iterdir()}, tool["files"]()
    assert [name for name in found | wanted if found.get(name) != wanted.get(name)] == [], (
        "run `make kernels`"
    )


def test_a_first_call_neither_traces_nor_imports_scipy():
    code = """if True:
        import sys, gibbs
        for loss in gibbs.Huber(), gibbs.StudentT(), gibbs.Poisson(), gibbs.BinaryCrossEntropy():
            p = loss.given([0.0, 0.5])
            p.log_prob_and_grad([0, 1]), p.energy([0, 1]), p.log_partition()
        print([name for name in sys.modules if name.startswith(("scipy", "gibbs._expr.graph"))])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("case", GENERATED, ids=lambda case: case.name)
@pytest.mark.parametrize("varying", [0, 1, 9], ids=["shared", "scale", "shapes"])
def test_every_output_is_the_block_programs(case, varying, isa):
    family = case.loss._family
    twin = type("Twin", (type(case.loss),), {})._declared().energy.kernel
    y, f, _ = case.draw(70)
    own = {"scale": 1.0} | case.loss.shape
    rest = [np.full(70, x) if i < varying else x for i, x in enumerate(own.values())]
    positions = [family.position(x.name) for x in family.parameters if not x.is_data]
    firsts = tuple((i,) for i in positions)
    seconds = tuple((i, j) for i in positions for j in positions if i <= j)
    kinks = family.energy.breakpoints(0.0, case.loss.shape)
    at_kinks = np.resize(kinks, 70) if kinks else y
    for quantity in (ENERGY, LOG_PROB, LOG_PARTITION)[: 1 + 2 * family.has_log_z]:
        for args, wanted in [
            ((y, f), ()),
            ((y, f), ((1,), (1, 1))),
            ((y, f), firsts + seconds),
            ((at_kinks, 0 * f), ((1,),)),
        ]:
            args = (*args, *rest)
            found, expected = (evaluate(k, quantity, args, wanted) for k in (family.energy.kernel, twin))
            for a, b in zip(found if wanted else [found], expected if wanted else [expected], strict=True):
                assert_allclose(a, b, rtol=1e-11, atol=1e-12)


class BetaCounts(DeclaredLoss, ScalarLoss):
    """The beta negative binomial: two shapes, a log Z that depends on f, and its own log p."""

    _support = Integers(0)
    _parameters = (F._replace(link=LOG), Parameter("a", POSITIVE, LOG), Parameter("r", POSITIVE, LOG))

    @staticmethod
    def _energy(y, f, a, r):
        return special.log_factorial(y) - special.gammaln(y + r) - special.betaln(a + r, np.exp(f) + y)

    @staticmethod
    def _log_z(f, a, r):
        return special.gammaln(r) + special.betaln(a, np.exp(f))

    @staticmethod
    def _log_prob(y, f, a, r):
        ways = special.log_gamma_ratio(r, y) + y * np.log(r) - special.log_factorial(y)
        return ways + special.betaln(a + r, np.exp(f) + y) - special.betaln(a, np.exp(f))


MAIN = """
#include <stdio.h>
static int refuse(void *object, gibbs_block *block) { return object != block; }
int main(void) {
    gibbs_family family = {"", 5, 1, {{&gibbs_counts_x_f64}}};
    double arg[5][3] = {{0, 4, 50}, {0.3, -1, 2}, {1, 1, 1}, {2.5, 2.5, 2.5}, {7, 7, 7}}, out[4][3];
    for (int i = 0; i < 6; i++) {
        gibbs_block b = {.n = 3, .quantity = i / 2, .order = 2, .n_args = 5, .uniform = i % 2 ? 4 : 28};
        for (int a = 0; a < 5; a++) b.arg[a] = arg[a];
        b.value = out[0], b.grad[1] = out[1], b.grad[4] = out[2], b.hess[gibbs_pair(3, 4)] = out[3];
        if (gibbs_run_family(&family, &b, (gibbs_fallback){refuse, NULL})) return 1;
        for (int k = 0; k < 12; k++) printf("%.17g ", out[k / 3][k % 3]);
    }
}
"""


def test_a_family_of_another_form_can_be_generated(tmp_path):
    energy, kernels = BetaCounts._declared().energy, ROOT / "src/gibbs/_native/kernels"
    source = generate("counts", energy.stated, {3: POSITIVE[:2], 4: POSITIVE[:2]}, has_float32=False).source
    (tmp_path / "main.c").write_text(source + MAIN)
    flags = ["-DGIBBS_TARGET=x", "-DGIBBS_VECTOR_BYTES=64", "-DGIBBS_BITS=64", "-w", f"-I{kernels}"]
    compiler = os.environ.get("CC", "cc").split()
    subprocess.check_call([*compiler, *flags, "main.c", kernels / "families/run.c", "-lm"], cwd=tmp_path)
    found = np.array(subprocess.check_output(tmp_path / "a.out").split(), float).reshape(3, 2, 4, 3)
    y, f = np.array([0.0, 4, 50]), np.array([0.3, -1, 2])
    args = (y, f, 1.0, np.full(3, 2.5), np.full(3, 7.0))
    for quantity in ENERGY, LOG_PROB, LOG_PARTITION:
        expected = evaluate(energy.kernel, quantity, args, ((1,), (4,), (3, 4)))
        assert_allclose(found[quantity, 0], expected, rtol=1e-11, atol=1e-13)
    assert_array_equal(found[:, 0], found[:, 1])
    ways = scipy_special.gammaln(y + 7) - scipy_special.gammaln(7) - scipy_special.gammaln(y + 1)
    betas = scipy_special.betaln(9.5, np.exp(f) + y) - scipy_special.betaln(2.5, np.exp(f))
    assert_allclose([found[1, 0, 0], -found[0, 0, 0] - found[2, 0, 0]], [ways + betas] * 2, rtol=1e-12)


def test_a_subclass_that_states_another_expression_gets_it():
    class Huber(gibbs.Huber):
        @staticmethod
        def _energy(u, delta):
            return delta * u**4

    assert Huber(2.0).given(0.0).energy(3.0) == 162
