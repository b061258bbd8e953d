"""A network predicts Weibull lifetimes from a study that ended while many subjects were still alive.

Taking the end of the study for a death makes the longest lives look short. The lifetimes are drawn from a
known distribution, so the estimates can be checked. Needs torch.
"""

import numpy as np
import torch

import gibbs
from gibbs.torch import NLLLoss

SCALE = 0.4


def curve(x):
    return np.sin(2 * x)


def simulate(n, rng):
    """x, the time for which each subject was seen, and whether that ended in a death."""
    x = rng.uniform(-2, 2, n)
    life, end = gibbs.Weibull().given(curve(x), scale=SCALE).sample(rng=rng), rng.uniform(0.3, 3, n)
    return x, torch.tensor(np.minimum(life, end), dtype=torch.float32), torch.tensor(life <= end)


def train(x, target, steps=400):
    """The trained network's root-mean-square distance from the true curve, and the learned scale."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    criterion, inputs = (
        NLLLoss(gibbs.Weibull(), learn=["scale"]),
        torch.tensor(x[:, None], dtype=torch.float32),
    )
    optimiser = torch.optim.Adam([*network.parameters(), *criterion.parameters()], lr=0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        criterion(network(inputs)[:, 0], target).backward()
        optimiser.step()
    with torch.no_grad():
        return np.sqrt(np.mean((network(inputs).numpy()[:, 0] - curve(x)) ** 2)), criterion.scale


def main():
    x, time, died = simulate(2000, np.random.default_rng(0))
    print(f"{1 - died.float().mean():.0%} of the lifetimes are censored; the true scale is {SCALE}")
    for name, target in ("censored", gibbs.Censored(time, time.where(died, torch.inf))), ("as deaths", time):
        error, scale = train(x, target)
        print(f"{name:10} error of the curve {error:.3f}, scale {scale:.3f}")


if __name__ == "__main__":
    main()
