"""PyTorch's own operations give what the kernels give, for every loss."""

import math

import numpy as np
import pytest
import torch
from matrix import CASES
from torch.testing import assert_close

import gibbs
from gibbs._adapters.pytorch import autograd
from gibbs._backends.arrays import Framework
from gibbs._backends.compiler import make_kernel
from gibbs._core import ENERGY, evaluate
from gibbs._expr.expression import Expression
from gibbs._expr.operations import OPERATIONS
from gibbs.torch import NLLLoss, log_prob

INF, NAN = math.inf, math.nan
EXACT = {"rtol": 1e-8, "atol": 1e-8}
# These go through the host.
ON_HOST = {"tweedie"}
CENSORED = [case for case in CASES if not case.width and not case.loss._family.has_logits]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tensor(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype)


def arguments(case, n=6, dtype=np.float64):
    """y, and tensors for f, the scale and the shapes, with one of each for every sample."""
    y, f, _ = case.draw(n, dtype)
    shapes = case.loss._family.shapes
    given = {k: v for k, v in case.per_sample(n, dtype).items() if k not in shapes or not shapes[k].is_data}
    return torch.tensor(y), {
        name: torch.tensor(x, requires_grad=True) for name, x in ({"f": f} | given).items()
    }


def expansion(function, given, order):
    """The value, and the products of its derivatives with fixed vectors."""
    generator, tensors = torch.Generator().manual_seed(0), list(given.values())
    results = [[function(**given)]]
    for k in range(order):
        total = sum((x * torch.randn(x.shape, generator=generator).to(x)).sum() for x in results[-1])
        results.append(
            torch.autograd.grad(total, tensors, create_graph=k + 1 < order, materialize_grads=True)
        )
    return results


def assert_agree(loss, y, given, order=1, on_host=False, **tolerance):
    expected = expansion(lambda **given: log_prob(loss, y, backend="kernels", **given), given, order)
    with pytest.MonkeyPatch.context() as patch:
        if not on_host:
            patch.delattr(autograd, "apply")
        found = expansion(lambda **given: log_prob(loss, y, backend="torch", **given), given, order)
    for k, pair in enumerate(zip(found, expected, strict=True)):
        assert_close(
            *pair, **(tolerance or (EXACT if k < 2 else {"rtol": 1e-6, "atol": 1e-6})), equal_nan=True
        )


@pytest.mark.parametrize("op", OPERATIONS)
def test_every_operation_is_rendered(op):
    from gibbs._adapters.pytorch.rendered import Torch

    arity = OPERATIONS[op].arity
    expression = Expression((*(("input", i) for i in range(arity)), (op, *range(arity))))
    args = np.random.default_rng(0).uniform(0.05, 0.25, (3, 8)) * [1, 1, 1, -1, 10, 10, 40, -10]
    expected = evaluate(make_kernel(expression, False), ENERGY, tuple(args))
    for fw in Framework(), Torch(torch.float64, torch.device("cpu")):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(fw.run(expression, *args), expected, rtol=2e-9, atol=1e-15)


@each_case
def test_values_and_two_derivatives(case):
    y, given = arguments(case)
    if not case.loss._family.support.is_discrete:
        given["y"], y = y.requires_grad_(), None

    def at(backend):
        return lambda y=y, **given: log_prob(case.loss, y, backend=backend, **given)

    expected = expansion(at("kernels"), given, 2)
    with pytest.MonkeyPatch.context() as patch:
        if case.name not in ON_HOST:
            patch.delattr(autograd, "apply")
        found = expansion(at("torch"), given, 2)
    assert_close(found[:2], expected[:2], **EXACT)
    assert_close(found[2], expected[2], rtol=1e-6, atol=1e-6)


@each_case
def test_float32_with_the_losses_own_shapes(case):
    y, given = arguments(case, dtype=np.float32)
    assert_agree(case.loss, y, {"f": given["f"]}, on_host=case.name in ON_HOST, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("case", CENSORED, ids=lambda case: case.name)
def test_censored(case):
    y, given = arguments(case)
    y = gibbs.Censored(y - tensor([0, 0, INF, 1, 0.01, INF]), y + tensor([0, INF, 0, 1, 0, INF]))
    value = log_prob(case.loss, y, **given)
    arrays = {name: x.detach().numpy() for name, x in given.items()}
    assert_close(value, torch.tensor(case.loss.given(**arrays).log_prob(y)))
    assert_agree(case.loss, y, given, on_host=case.name == "tweedie", rtol=1e-7, atol=1e-8)


@each_case
def test_special_values_and_dropped_samples(case):
    y, given = arguments(case)
    f = given["f"].detach().clone()
    f[0], y[1] = NAN, NAN
    if not case.loss._family.has_logits:
        y[2], y[3] = INF, -7.5
    assert_close(*(log_prob(case.loss, y, f, backend=b) for b in ("torch", "kernels")), equal_nan=True)
    shared = {"scale": tensor(1.25).requires_grad_()} if case.loss._family.has_scale else {}
    weights, results = tensor([0, 0, 0, 0, 1, 2.5]), []
    for backend in "kernels", "torch":
        criterion = NLLLoss(case.loss, backend=backend)
        step = lambda f, c=criterion, **given: c(f, y, weights=weights, **given)  # noqa: E731
        results.append(expansion(step, {"f": f.requires_grad_(), **shared}, 1))
    assert_close(*results, **EXACT)
