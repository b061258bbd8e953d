"""Every operation's interval bounds hold its values, on the real line and in the complex plane."""

import numpy as np
import pytest
from scipy import special

from gibbs import _core
from gibbs._backends.compiler import make_kernel
from gibbs._backends.intervals import make_bounds
from gibbs._expr.expression import Expression
from gibbs._expr.graph import SHAPE, F, Graph, Y
from gibbs._expr.operations import OPERATIONS
from gibbs._native.quadrature import Bounds

T = np.linspace(-1, 1, 17)[:, None]
N = 200
# These are defined for positive operands, or small ones, alone.
POSITIVE = {
    "stirling",
    "stirling_slope",
    "log_gamma_ratio",
    "log_factorial",
    "poisson_deviance",
    "power",
    "betaln",
}
POSITIVE |= {"small_log_factorial", "log1p_scaled"}


def expression_of(op):
    """The operation on curved functions of y, so that each operand has a bend of its own."""
    g = Graph(100, "")
    y = g.input(Y)
    operands = [y + y * y * g.input(F), g.input(SHAPE) + y * 0.3, y * y][: OPERATIONS[op].arity]
    if op == "where":
        operands[0] = operands[0] < 1
    if op.endswith("log_factorial"):
        operands[0] = operands[0] + 2
    if op == "with_derivatives_of":
        operands[1] = operands[0]
    return Expression.of(g.node(op, *operands))


def boxes(rng, is_positive, spread):
    centre = rng.normal(size=N) * 10 ** rng.uniform(-2, 1.5, N)
    half = np.abs(centre) * 10 ** rng.uniform(-3, -0.01 if is_positive else 0.5, N)
    others = np.array([rng.normal(size=N) * 0.01, np.ones(N), rng.normal(size=N) * 3])
    if is_positive:
        centre, others = np.abs(centre), np.abs(others)
    return np.vstack([centre - half, others - spread * abs(others)]), np.vstack(
        [centre + half, others + spread * abs(others)]
    )


# A shift cancels from the formulas that it is put into, so its bound is not of its value.
@pytest.mark.parametrize("op", sorted(OPERATIONS.keys() - {"shift"}))
@pytest.mark.parametrize("spread", [0, 0.05])
def test_every_operation_is_bounded(op, spread):
    rng = np.random.default_rng(0)
    low, high = boxes(rng, op in POSITIVE, spread)
    expression = expression_of(op)
    least, greatest, start, end, bend, slack, _ = make_bounds(expression, False).enclose(low, high, Y)
    y = low[0] + (T + 1) / 2 * (high[0] - low[0])
    others = low[1:] + rng.uniform(size=(3, N)) * (high[1:] - low[1:])
    values = _core.evaluate(make_kernel(expression, False), _core.ENERGY, (y, *others))
    with np.errstate(invalid="ignore"):
        rounding = 1e-11 * (1 + np.abs(values))
        assert not np.any((values < least - rounding) | (values > greatest + rounding))
        line = start + (T + 1) / 2 * (end - start)
        assert not np.any(np.abs(values - line) > bend * (1 - T * T) + slack + rounding.max(0))
        assert np.mean(greatest - least < 4 * np.ptp(values, axis=0) + 1 + 100 * spread) > 0.25


ANALYTIC = {
    "square": np.square,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "softplus": lambda z: np.where(z.real > 0, z + np.log1p(np.exp(-z)), np.log1p(np.exp(z))),
    "logcosh": lambda z: (s := z * np.sign(z.real)) + np.log1p(np.exp(-2 * s)) - np.log(2),
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "arctan": np.arctan,
    "arcsinh": np.arcsinh,
    "erf": special.erf,
    "erfc": special.erfc,
    "log_ndtr": special.log_ndtr,
    "gammaln": special.loggamma,
    "digamma": special.digamma,
    "stirling": lambda z: special.loggamma(z) - (z - 0.5) * np.log(z) + z - np.log(2 * np.pi) / 2,
}


@pytest.mark.parametrize("op", ANALYTIC)
def test_what_is_not_rough_is_bounded_off_the_line(op, isa):
    low, high = (
        np.hstack(part)
        for part in zip(*[boxes(np.random.default_rng(k), False, 0) for k in range(8)], strict=True)
    )
    _, _, start, end, bend, _, rough = Bounds([("input", Y), (op, 0)]).enclose(low, high, Y)
    t = np.exp(1j * np.linspace(0.1, 3, 12))[:, None]
    with np.errstate(all="ignore"):
        excess = ANALYTIC[op](low[0] + (t + 1) / 2 * (high[0] - low[0])) - (
            start + (t + 1) / 2 * (end - start)
        )
        # The branch of a logarithm makes no difference to a density.
        excess = excess.real + 1j * np.arcsin(np.sin(excess.imag))
        holds = np.abs(excess) <= bend * np.abs(1 - t * t) + 1e-11 * (1 + np.abs(start) + np.abs(end))
    assert holds[:, bend > 0].all() and np.mean(rough == 0) > 0.25


@pytest.mark.parametrize(
    "instructions", [[], [("input", 99)], [("input", 0), ("exp", 1)], [("input", 0), ("add", 0)]]
)
def test_a_malformed_program_is_refused(instructions):
    with pytest.raises(ValueError, match="invalid bounds"):
        Bounds(instructions)
