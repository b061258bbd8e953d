"""A network learns how robust to be: Barron's α and the scale are trained with its weights.

The loss alone would always prefer the lowest α and the widest scale; log Z is what makes them learnable. The
noise is drawn from known distributions, so the estimates can be checked. Needs torch.
"""

import numpy as np
import torch

import gibbs
from gibbs.torch import NLLLoss

SCALE = 0.2


def curve(x):
    return np.sin(3 * x) + x / 2


def train(criterion, x, y):
    """The trained network's root-mean-square distance from the true curve."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(1, 24), torch.nn.Tanh(), torch.nn.Linear(24, 1))
    groups = [{"params": network.parameters()}, {"params": criterion.parameters(), "lr": 0.1}]
    optimiser = torch.optim.Adam(groups, lr=0.03, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1000)
    inputs, target = (torch.tensor(values, dtype=torch.float32)[:, None] for values in (x, y))
    for _ in range(1000):
        optimiser.zero_grad()
        criterion(network(inputs), target).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return np.sqrt(np.mean((network(inputs).numpy()[:, 0] - curve(x)) ** 2))


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=4000)
    print(f"true α   learned α   scale (true {SCALE})   error of the curve   under squared error")
    for alpha in (0.0, 0.5, 1.2, 2.0):
        y = gibbs.Barron(alpha).given(curve(x), scale=SCALE).sample(rng=rng)
        adaptive = NLLLoss(gibbs.Barron(alpha=1.0), learn=["scale", "alpha"])
        error, plain_error = train(adaptive, x, y), train(torch.nn.MSELoss(), x, y)
        print(
            f"{alpha:6.2f}{adaptive.loss.alpha:12.2f}{adaptive.scale:19.3f}{error:21.3f}{plain_error:22.3f}"
        )


if __name__ == "__main__":
    main()
