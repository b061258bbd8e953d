"""Tests that predicted class probabilities are calibrated."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from gibbs._algorithms.logsumexp import logsumexp
from gibbs._stats.inputs import Floats, Indices

from .covariates import Covariate, bin_count, equal_count_bins
from .evidence import Bin, Check, Group, sidak
from .residuals import randomised_score

_MOST_CLASSES_COUNTED = 100


class Forecasts:
    """Normalised log-probabilities of shape (n, classes), and the labels that came true.

    Reliability is judged on one event per row: class 1 where there are two classes, else the likeliest class.
    """

    def __init__(self, log_probs: Floats, labels: Indices) -> None:
        self.log_probs, self.labels = log_probs, labels
        n, self.classes = log_probs.shape
        self.observed = log_probs[np.arange(n), labels]
        event = np.ones(n, np.intp) if self.classes == 2 else log_probs.argmax(axis=1)
        self.log_chance = log_probs[np.arange(n), event]
        self.chance = np.exp(self.log_chance)
        self.happened = labels == event

    def residuals(self, rng: np.random.Generator) -> Floats:
        """Return randomised normal scores, with each row's classes in falling order of probability."""
        probs = np.exp(self.log_probs)
        mine, label, index = self.observed[:, None], self.labels[:, None], np.arange(self.classes)
        before = index < label
        if self.classes > 2:
            before = (self.log_probs > mine) | ((self.log_probs == mine) & before)
        after = ~before & (index != label)
        with np.errstate(divide="ignore"):
            below, above = (np.log(probs.sum(axis=1, where=side)) for side in (before, after))
        return randomised_score(below, self.observed, above, rng)

    def reliability(self) -> tuple[Check, list[Bin]]:
        """Compare predicted with observed frequency in bins of equal count."""
        codes = np.unique(self.chance, return_inverse=True)[1]
        codes = equal_count_bins(codes, bin_count(len(codes)))[codes]
        deviance, freedom, rows = self._frequencies(codes)
        pvalue = float(special.chdtrc(max(freedom, 1.0), deviance))
        error = sum(row["n"] * abs(row["observed"] - row["predicted"]) for row in rows) / len(codes)
        return Check("reliability", "calibration error", error, None, pvalue), rows

    def reliability_by(self, covariate: Covariate) -> tuple[Check, list[Group]]:
        """Test whether the groups are miscalibrated in different ways. A fault they share is not counted."""
        deviance, freedom, rows = self._frequencies(covariate.codes)
        shared = self._frequencies(np.zeros_like(covariate.codes))[0]
        pvalue = float(special.chdtrc(max(freedom - 1, 1.0), max(deviance - shared, 0.0)))
        gap = max(abs(row["observed"] - row["predicted"]) for row in rows)
        named = zip(covariate.labels, rows, strict=True)
        return (
            Check("reliability", "largest gap in a group", gap, None, pvalue, covariate.name),
            [{"by": covariate.name, "group": label, **row} for label, row in named],
        )

    def _frequencies(self, codes: Indices) -> tuple[float, float, list[Bin]]:
        """Return the groups' total deviance, its degrees of freedom, and each group's frequencies."""
        chance, happened = self.chance, self.happened
        counts = np.bincount(codes)
        predicted, observed = np.bincount(codes, chance) / counts, np.bincount(codes, happened) / counts
        variance = np.bincount(codes, chance * (1 - chance))
        deviances = count_deviances(self.log_chance, happened, codes)
        # In a group too small or too certain for the χ² law, a deviance has a mean below 1: count it less.
        freedom = float(np.sum(np.minimum(4 * variance, 1.0)))
        columns = zip(counts.tolist(), predicted, observed, np.sqrt(variance) / counts, strict=True)
        rows = [
            {"n": n, "predicted": float(p), "observed": float(o), "stderr": float(s)}
            for n, p, o, s in columns
        ]
        return float(deviances.sum()), freedom, rows

    def temperature(self) -> Check:
        """Test, by likelihood ratio, whether dividing the logits by a temperature would fit better."""
        possible = np.isfinite(self.observed)
        log_probs, observed = self.log_probs[possible], self.observed[possible]

        def surprise(log_temperature: float) -> float:
            factor = math.exp(-log_temperature)
            return float(np.sum(logsumexp(factor * log_probs) - factor * observed))

        best = optimize.minimize_scalar(surprise, bounds=(-7, 7), method="bounded", options={"xatol": 1e-5})
        gain = surprise(0.0) - best.fun
        if gain < 1e-9:  # also where every class is equally likely, and any temperature fits as well
            return Check("confidence", "best temperature", 1.0, 1.0, 1.0)
        return Check(
            "confidence", "best temperature", math.exp(best.x), 1.0, float(special.chdtrc(1, 2 * gain))
        )

    def class_shares(self) -> list[Check]:
        """Test that each class is as common as predicted, unless there are very many."""
        if self.classes > _MOST_CLASSES_COUNTED:
            return []
        one_group = np.zeros(len(self.labels), np.intp)
        tested = [1] if self.classes == 2 else range(self.classes)
        deviances = {c: count_deviances(self.log_probs[:, c], self.labels == c, one_group)[0] for c in tested}
        worst = max(deviances, key=deviances.__getitem__)
        observed = float(np.mean(self.labels == worst))
        predicted = float(np.exp(self.log_probs[:, worst]).mean())
        pvalue = sidak(float(special.chdtrc(1, deviances[worst])), len(tested))
        return [Check("class shares", f"share of class {worst}", observed, predicted, pvalue)]


def count_deviances(log_chance: Floats, happened: NDArray[np.bool_], codes: Indices) -> Floats:
    """Return, for each group, twice the log-likelihood gained by shifting its logits to match its count.

    This is close to χ² with one degree of freedom even where few events are expected, which the usual
    (observed - expected)² / variance is not: one miss of a confident classifier would reject it.
    """
    log_chance = np.clip(log_chance, -700.0, -1e-300)
    logits = log_chance - np.log(-np.expm1(log_chance))
    counts, expected = np.bincount(codes), np.bincount(codes, np.exp(log_chance))
    # A count of none or all has no finite best shift, and its deviance would overstate the evidence.
    target = np.clip(
        np.bincount(codes, happened), np.minimum(0.25, expected), np.maximum(counts - 0.25, expected)
    )
    shift, reach, last = np.zeros(len(counts)), np.full(len(counts), 2.0), np.zeros(len(counts))
    for _ in range(100):  # Newton's method; the longest step is halved after an overshoot
        chance = special.expit(logits + shift[codes])
        slope = target - np.bincount(codes, chance)
        if np.abs(slope).max() < 1e-4:
            break
        reach[slope * last < 0] /= 2
        last = np.clip(slope / (np.bincount(codes, chance * (1 - chance)) + 1e-12), -reach, reach)
        shift += last
    gain = shift * target - np.bincount(
        codes, special.log_expit(-logits) - special.log_expit(-logits - shift[codes])
    )
    return 2 * np.maximum(gain, 0.0)
