"""Maximum likelihood finds the truth if the model holds it, and otherwise the nearest model in KL.

A linear model with normal noise is fitted to data whose noise is normal, and then Laplace. The truth q is
known, so held-out surprise minus the entropy H(q) estimates KL(q ‖ p).

Run it with `python examples/consistency.py [picture.png]`.
"""

import sys
from pathlib import Path

import numpy as np

import gibbs

FEATURES = 4
PARAMETERS = FEATURES + 2  # with the intercept and the scale
MODEL = gibbs.SquaredError()
TRUTHS = {"normal": gibbs.SquaredError(), "Laplace": gibbs.AbsoluteError()}


def study(noise, sizes, repeats, rng, test_rows=2000):
    """Return, for each training size, the KL from the truth, the optimism, and what TIC predicts for it."""
    training_rows = repeats * max(sizes)
    X = rng.normal(size=(training_rows + repeats * test_rows, FEATURES))
    f = X.sum(axis=1)
    y = noise.given(f).sample(rng=rng)
    # Every repeat has rows of its own, so that the repeats are independent.
    training, test = (rows.reshape(repeats, -1) for rows in np.split(np.arange(len(y)), [training_rows]))
    true_surprise = -noise.given(f).log_prob(y)
    penalties, luck = ({size: [] for size in sizes} for _ in range(2))

    def train(X, y):
        fit = gibbs.fit(MODEL, X, y)
        penalties[len(y)].append(fit.tic / 2 + fit.log_likelihood)  # tr(H⁻¹J)
        luck[len(y)].append(-noise.given(X.sum(axis=1)).log_prob(y).mean())
        return fit.given

    curve = gibbs.learning_curve(train, X, y, sizes=sizes, cv=zip(training, test, strict=True), rng=rng)
    # Subtracting the truth's surprise on the very same rows, not H(q), cancels most of the sampling noise.
    kl = curve.held_out - true_surprise[test].mean()
    training_kl = curve.train - [np.mean(luck[size]) for size in sizes]
    return kl, kl - training_kl, np.array([np.mean(penalties[size]) / size for size in sizes])


def nearest_kl(noise):
    """Return the KL from the noise to the normal with its variance, which is the nearest normal."""
    q = noise.given(0.0)
    return float(gibbs.kl_divergence(q, MODEL.given(0.0, scale=np.sqrt(2) * q.std())))


def main(picture="build/consistency.png"):
    from matplotlib.figure import Figure

    sizes = np.array([25, 50, 100, 200, 400, 800, 1600])
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for (name, noise), colour in zip(TRUTHS.items(), ("tab:blue", "tab:red"), strict=True):
        kl, optimism, predicted = study(noise, sizes, 200, np.random.default_rng(0))
        floor = nearest_kl(noise)
        print(f"\n{name} noise; the nearest model is {floor:.4f} nats away")
        print("    n      KL    d/2n  optimism  by TIC")
        for row in zip(sizes, kl, PARAMETERS / (2 * sizes), optimism, predicted, strict=True):
            print("{:5d}  {:.4f}  {:.4f}    {:.4f}  {:.4f}".format(*row))
        left.loglog(sizes, kl, "o", color=colour, label=f"{name} noise")
        if floor > 1e-12:
            left.axhline(floor, color=colour, linewidth=1, label="nearest normal")
        else:
            left.loglog(sizes, PARAMETERS / (2 * sizes), color=colour, linewidth=1, label="d / 2n")
        right.loglog(sizes, optimism, "o", color=colour, label=f"{name} noise")
        right.loglog(sizes, predicted, color=colour, linewidth=1, label="by TIC")
    left.set(xlabel="training rows", ylabel="KL from the truth (nats per row)")
    right.set(xlabel="training rows", ylabel="held-out minus training surprise")
    left.legend(frameon=False)
    right.legend(frameon=False)
    Path(picture).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
