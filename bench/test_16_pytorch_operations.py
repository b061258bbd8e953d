"""PyTorch's own operations (backend="torch"): forward and backward.

The targets are for a GPU, and its rows skip without one. The CPU's rows run the same code, and have none.
"""

import math

import numpy as np
import pytest
from environment import THREADS

import gibbs

torch = pytest.importorskip("torch")

from gibbs.torch import NLLLoss  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = [pytest.param("cuda", power, marks=needs_gpu) for power in (20, 26)]


@pytest.fixture(autouse=True)
def same_start():
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    torch.compiler.reset()


def step(function, *tensors, compiled=False):
    function = torch.compile(function, fullgraph=True, dynamic=False) if compiled else function

    def run():
        value = function(*tensors)
        results = value.detach(), *torch.autograd.grad(value, tensors)
        if value.is_cuda:
            torch.cuda.synchronize()
        return results

    return run


def agree(peer, ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b, rtol=2e-3, atol=1e-4 * a.abs().max().item())


@pytest.mark.parametrize(("device", "power"), [("cpu", 20), *ON_GPU])
def test_student_t(race, device, power):
    y, f, scale = torch.randn(3, 2**power, device=device)
    tensors = [x.requires_grad_() for x in (f.clone(), (scale / 4).exp(), torch.tensor(4.0, device=device))]
    criterion, is_gpu = NLLLoss(gibbs.StudentT(), backend="torch"), device == "cuda"

    def ours(f, scale, df):
        return criterion(f, y, scale=scale, df=df)

    def by_hand(f, scale, df):
        log_z = torch.lgamma(df / 2) - torch.lgamma((df + 1) / 2) + torch.log(df * math.pi) / 2
        return ((df + 1) / 2 * torch.log1p(((y - f) / scale) ** 2 / df) + scale.log()).mean() + log_z

    def theirs(f, scale, df):
        return -torch.distributions.StudentT(df, f, scale, validate_args=False).log_prob(y).mean()

    work = f"Student's t with a scale per row and a learned df, 2^{power}, {device}"
    fast, eager = step(ours, *tensors, compiled=True), {"torch.distributions": step(theirs, *tensors)}
    for name, call, peers, target in [
        ("compiled", fast, {"the formula, compiled": step(by_hand, *tensors, compiled=True)}, 1),
        ("compiled, against eager code", fast, eager, 3),
        ("eager", step(ours, *tensors), eager, 1),
    ]:
        race(f"{work}, {name}", call, peers, target=target if is_gpu else None, check=agree)


@pytest.mark.parametrize(("device", "power"), [("cpu", 20), ON_GPU[0]])
def test_a_z_for_each_row(race, device, power):
    y, f = torch.rand(2, 2**power, device=device)
    nodes, weights = (torch.tensor(x / 2, device=device).float() for x in np.polynomial.legendre.leggauss(32))
    loss = gibbs.from_loss(lambda y, f: 3 * np.log1p(10 * (y - f) ** 2), support=(0, 1))
    criterion, f = NLLLoss(loss, backend="torch"), f.clone().requires_grad_()

    def by_quadrature(f):
        def energy(y, f):
            return 3 * torch.log1p(10 * (y - f) ** 2)

        return (energy(y, f) + torch.logsumexp(weights.log() - energy(nodes + 0.5, f[:, None]), -1)).mean()

    race(
        f"A user's loss on [0, 1] with Z for each row, 2^{power}, {device}, compiled",
        step(lambda f: criterion(f, y), f, compiled=True),
        {"32-node quadrature, compiled": step(by_quadrature, f, compiled=True)},
        target=3 if device == "cuda" else None,
        check=agree,
    )
