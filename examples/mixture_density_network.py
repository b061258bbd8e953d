"""A mixture density network inverts a curve that folds back on itself, so that one x has up to three y.

A single normal has to spread over all the branches. Needs torch.
"""

import numpy as np
import torch

import gibbs
from gibbs.torch import NLLLoss


def simulate(n, rng):
    y = rng.uniform(0, 1, n)
    x = y + 0.3 * np.sin(2 * np.pi * y) + rng.normal(0, 0.04, n)
    return torch.tensor(x, dtype=torch.float32)[:, None], torch.tensor(y, dtype=torch.float32)


def train(x, y, components, steps=600):
    """A function from x to the distribution of y."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(1, 24), torch.nn.Tanh(), torch.nn.Linear(24, 3 * components)
    )
    criterion = NLLLoss(gibbs.Mixture(gibbs.Normal()))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)

    def heads(x):
        f, raw_scale, logits = network(4 * x - 2).chunk(3, dim=-1)
        return f, {"scale": criterion.constrain("scale", raw_scale), "logits": logits}

    def predict(x):
        f, rest = heads(x)
        return criterion.given(f, **rest)

    for _ in range(steps):
        optimiser.zero_grad()
        f, rest = heads(x)
        criterion(f, y, **rest).backward()
        optimiser.step()
    return predict


def main():
    rng = np.random.default_rng(0)
    (x, y), (x_new, y_new) = simulate(1000, rng), simulate(2000, rng)
    print("components   held-out log-likelihood   coverage of 90% intervals")
    for components in (1, 3):
        p = train(x, y, components)(x_new)
        low, high = p.interval(0.9)
        covered = np.mean((low <= y_new.numpy()) & (y_new.numpy() <= high))
        print(f"{components:10}{p.log_prob(y_new.numpy()).mean():26.3f}{covered:28.3f}")


if __name__ == "__main__":
    main()
