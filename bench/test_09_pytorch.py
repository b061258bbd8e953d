"""PyTorch: the loss, forward and backward, inside a training step.

Each step runs a linear layer, the loss, the backward pass and an optimiser, so that the two libraries' thread
pools meet. The loss's time runs from the layer's output until that output's gradient is there.
"""

import math
import time

import numpy as np
import pytest
from environment import THREADS
from harness import SETTLE_SECONDS, Row

import gibbs

torch = pytest.importorskip("torch")

from gibbs.torch import NLLLoss  # noqa: E402

F, distributions = torch.nn.functional, torch.distributions
# Fresh memory can be several times dearer for seconds on end, so two turns are too few.
TURNS = 5


@pytest.fixture(autouse=True)
def same_start():
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    torch.compiler.reset()


class Step:
    """A training step at a rate of 0, so that every contender sees the same parameters."""

    def __init__(self, layer, x, criterion, own_parameters):
        self.layer, self.x, self.criterion = layer, x, criterion
        self.parameters = [*layer.parameters(), *own_parameters]
        self.optimiser = torch.optim.SGD(self.parameters, lr=0.0)
        self.loss_seconds = []

    def __call__(self):
        self.optimiser.zero_grad()
        f = self.layer(self.x).squeeze(-1)
        ends = []
        f.register_hook(lambda gradient: ends.append(time.perf_counter()))
        start = time.perf_counter()
        value = self.criterion(f)
        value.backward()
        self.optimiser.step()
        self.loss_seconds.append(ends[0] - start)
        return value.detach(), *(parameter.grad for parameter in self.parameters)


def loss_times(steps):
    """Each contender's best median over a burst of steps, in turns."""
    best = dict.fromkeys(steps, math.inf)
    for _ in range(TURNS):
        for name, step in steps.items():
            time.sleep(SETTLE_SECONDS)
            step.loss_seconds.clear()
            end = time.perf_counter() + 0.15
            while len(step.loss_seconds) < 3 or time.perf_counter() < end:
                step()
            best[name] = min(best[name], float(np.median(step.loss_seconds)))
    return best


def compare(race, work, layer, x, y, criterion, peers, target, compiled=None):
    """The loss against the eager peers, then against a compiled one, and the whole step."""
    own = list(criterion.parameters())
    ours = Step(layer, x, lambda f: criterion(f, y), own)
    steps = {name: Step(layer, x, peer, own) for name, peer in peers.items()}
    race(f"{work}: the whole step", ours, steps, rtol=2e-3, atol=2e-6)
    if compiled:
        steps["torch.compile"] = Step(layer, x, torch.compile(compiled, fullgraph=True, dynamic=False), own)
        torch.testing.assert_close(steps["torch.compile"](), ours(), rtol=2e-3, atol=1e-4)
    times = loss_times({"gibbs": ours, **steps})
    race.rows.append(Row(work, race.section, times["gibbs"], {name: times[name] for name in peers}, target))
    if compiled:
        peer = {"torch.compile": times["torch.compile"]}
        race.rows.append(Row(f"{work}, against compiled code", race.section, times["gibbs"], peer))


def test_cross_entropy(race):
    layer, x, y = torch.nn.Linear(16, 50_257), torch.randn(512, 16), torch.randint(50_257, (512,))

    def theirs(f):
        return F.cross_entropy(f, y)

    criterion = NLLLoss(gibbs.CrossEntropy())
    compare(
        race, "Cross-entropy, 512 × 50,257", layer, x, y, criterion, {"F.cross_entropy": theirs}, 3, theirs
    )


@pytest.mark.parametrize(("n", "size", "target"), [(2**20, "2^20", 5), (64, "batch of 64", 1)])
def test_student_t(race, n, size, target):
    layer, x, y = torch.nn.Linear(4, 1), torch.randn(n, 4), 2 * torch.randn(n)
    criterion = NLLLoss(gibbs.StudentT(), learn=["scale", "df"])

    def theirs(f):
        df, scale = criterion.raw_df.exp(), criterion.raw_scale.exp()
        return -distributions.StudentT(df, f, scale, validate_args=False).log_prob(y).mean()

    work, peers = f"Student's t with learned scale and df, {size}", {"torch.distributions": theirs}
    compare(race, work, layer, x, y, criterion, peers, target, theirs if n > 64 else None)


def test_normal_at_a_small_batch(race):
    layer, x, y = torch.nn.Linear(4, 1), torch.randn(64, 4), 2 * torch.randn(64)
    criterion = NLLLoss(gibbs.SquaredError(), learn=["scale"])

    def theirs(f):
        sigma = criterion.raw_scale.exp() * math.sqrt(0.5)
        return -distributions.Normal(f, sigma, validate_args=False).log_prob(y).mean()

    peers = {"torch.distributions": theirs}
    compare(race, "Normal with learned scale, batch of 64", layer, x, y, criterion, peers, 1)
