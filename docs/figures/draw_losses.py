"""Draws losses.png: each built-in loss beside the distribution that it induces.

Run it from anywhere: ``python docs/figures/draw_losses.py``.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from PIL import Image

import gibbs

LOSS, DENSITY = "#c2542d", "#1f6aa5"
REAL = {
    gibbs.SquaredError(): "normal",
    gibbs.AbsoluteError(): "Laplace",
    gibbs.Huber(1.0): "normal, Laplace tails",
    gibbs.Pinball(0.7): "asymmetric Laplace",
    gibbs.LogCosh(): "hyperbolic secant",
    gibbs.StudentT(2.0): "Student's t",
    gibbs.EpsilonInsensitive(1.0): "flat, Laplace tails",
    gibbs.Power(4.0): "generalised normal",
    gibbs.Barron(0.5): "Cauchy to normal",
}


def draw_real(left: Axes, right: Axes, loss: gibbs.Loss) -> None:
    p, y = loss.given(0.0), np.linspace(-6, 6, 1201)
    low, high = p.interval(0.8)
    density = np.exp(p.log_prob(y))
    left.plot(y, p.energy(y), color=LOSS)
    right.plot(y, density, color=DENSITY)
    right.fill_between(y, density, where=(low <= y) & (y <= high), color=DENSITY, alpha=0.2, linewidth=0)
    left.set(xlim=(-6, 6), ylim=(-0.1, 6), xticks=[-5, 0, 5])
    right.set(xlim=(-6, 6), ylim=(0, 0.6), xticks=[-5, 0, 5], yticks=[0, 0.25, 0.5])


def draw_discrete(left: Axes, right: Axes, p: gibbs.Distribution, outcomes: int) -> None:
    y = np.arange(outcomes)
    for axes, heights, colour in ((left, p.energy(y), LOSS), (right, np.exp(p.log_prob(y)), DENSITY)):
        axes.bar(y, heights, width=0.6, color=colour)
        axes.set_xticks(y[:: 1 + outcomes // 6])


def draw_vector(left: Axes, right: Axes, p: gibbs.Distribution) -> None:
    x, y = np.meshgrid(*[np.linspace(-3, 3, 121)] * 2)
    points = np.stack([x, y], axis=-1)
    left.contour(x, y, p.energy(points), levels=[0.5, 1, 2, 3, 4], colors=LOSS, linewidths=1)
    right.contourf(x, y, np.exp(p.log_prob(points)), levels=np.linspace(0.01, 0.23, 7), cmap="Blues")


def main() -> None:
    plt.rcParams.update(
        {"font.size": 9, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False}
    )
    figure = plt.figure(figsize=(12, 8), layout="constrained")
    cells = iter(figure.subfigures(5, 3, wspace=0.05).ravel())

    def pair(loss: str, induces: str) -> tuple[Axes, Axes]:
        left, right = next(cells).subplots(1, 2)
        left.set_title(loss, color=LOSS)
        right.set_title(induces, color=DENSITY)
        return left, right

    for loss, induces in REAL.items():
        draw_real(*pair(re.sub(r"\w+=", "", repr(loss)), induces), loss)
    draw_discrete(
        *pair("CrossEntropy()", "categorical"), gibbs.CrossEntropy().given([0.5, 2.0, 1.0, -1.0]), 4
    )
    draw_discrete(*pair("BinaryCrossEntropy()", "Bernoulli"), gibbs.BinaryCrossEntropy().given(1.0), 2)
    draw_discrete(*pair("Poisson()", "Poisson"), gibbs.Poisson().given(1.2), 11)
    correlated = gibbs.Mahalanobis([[1, 0.7], [0.7, 1]]).given([0.0, 0.0])
    draw_vector(*pair("Mahalanobis(cov)", "multivariate normal"), correlated)
    draw_real(*pair("Huber(support=(-1, 4))", "truncated"), gibbs.Huber(support=(-1, 4)))
    draw_real(
        *pair("(u² − 4)² / 8", "any loss of your own"), gibbs.from_residual(lambda u: (u * u - 4) ** 2 / 8)
    )

    path = Path(__file__).with_name("losses.png")
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    main()
