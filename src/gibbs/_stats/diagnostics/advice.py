"""Say in a sentence what the failed checks mean, and what to try."""

from __future__ import annotations

import math
from dataclasses import replace

from gibbs._stats.result import SIGNIFICANCE

from .evidence import Check, Evidence

# These fail under nearly any fault, so they speak only when no check names a cause.
_GENERAL = ("uniform PIT", "coverage", "outliers", "reliability")
_TO_TRY = {
    "positive": "Gamma, LogNormal, Weibull or Transformed(StudentT(), np.log)",
    "zero or positive": "Tweedie, or a Hurdle around Gamma or LogNormal",
    "shares": "Beta, or a Transformed loss on the logit of y",
    "counts": "NegativeBinomial, alone or ZeroInflated",
    "levels": "Ordinal with its cuts learned, or a real loss with support=Integers(low, high)",
    "binary": "BinaryCrossEntropy",
}
_MASSES = {"counts": "counts", "binary": "only 0 and 1", "zero or positive": "exact zeros"}


def findings(evidence: Evidence, adjusted: list[float]) -> list[str]:
    """Return up to three sentences, with the fault to mend first at the front."""
    failed = [check for check, p in zip(evidence.checks, adjusted, strict=True) if p < SIGNIFICANCE]
    is_density = evidence.outcome == "real" and evidence.assumed != "zero or positive"
    if failed and is_density and evidence.seen in _MASSES:
        fault = f"y holds {_MASSES[evidence.seen]}, to which a density gives no probability"
        return [f"The model's outcome is continuous, but {fault}: try {_TO_TRY[evidence.seen]}."]
    if failed and failed[0].kind == "support":
        return [_sentence(failed[0], evidence)]
    # A bootstrap can flag a mean or spread that the fit holds very near its ideal. The cause is the shape.
    specific = [check for check in failed if check.name not in _GENERAL and check.pvalue < 0.5]
    if (spread := evidence.value("spread")) and any(check.name == "spread" for check in specific):
        # Under a scale that is too small, chance alone puts the mean many of the model's errors from 0.
        chance = 3 * spread / math.sqrt(evidence.residuals.size)
        specific = [check for check in specific if check.name != "location" or abs(check.value) > chance]
    if not specific:
        return [_sentence(check, evidence) for check in sorted(failed, key=lambda check: check.pvalue)[:1]]
    skewed = any(check.kind == "skew" for check in specific)

    def precedence(check: Check) -> tuple[bool, bool, float]:
        # Mixing unlike groups distorts the pooled shape, and skew brings kurtosis with it: causes go first.
        is_structure = check.covariate is not None or check.kind == "correlation"
        # Wrong zeros, or a dispersion that is tied to the mean, in turn make groups differ.
        is_tied = check.kind == "zeros" or (check.kind == "spread" and evidence.outcome == "discrete")
        is_structure |= is_tied and check.pvalue <= min(other.pvalue for other in specific)
        return not is_structure or evidence.outcome == "class", skewed and check.kind == "tails", check.pvalue

    first_of_kind: dict[tuple[str, bool], Check] = {}
    for check in sorted(specific, key=precedence):
        first_of_kind.setdefault((check.kind, check.covariate is None), check)
    return [_sentence(check, evidence) for check in list(first_of_kind.values())[:3]]


def _sentence(check: Check, evidence: Evidence) -> str:
    if check.kind == "support":
        return (
            f"The model gives probability 0 to {check.value} of the outcomes: widen its support, or mend the "
            "rows listed below."
        )
    if evidence.outcome == "class":
        return _about_classes(check)
    if check.covariate is not None:
        return _about_groups(check, evidence)
    if check.kind == "correlation":
        advice = "use Mahalanobis, and learn its covariance"
        if evidence.outcome == "discrete":
            advice = "predict each from the others as well (Mahalanobis does this for real outcomes)"
        return f"The errors of the outputs are correlated (r = {check.value:.2f}): {advice}."
    if check.kind == "location":
        return (
            f"The predictions are too {'low' if check.value > 0 else 'high'} on average, by "
            f"{abs(check.value):.2f} standard deviations: add an intercept, or look for a shift in the data."
        )
    if check.kind == "zeros":
        advice = "try Hurdle, with its zero learned"
        is_excess = check.value > (check.expected or 0)
        if evidence.assumed == "levels":
            advice = f"try {'ZeroInflated, ' * is_excess}{_TO_TRY['levels']}"
        elif is_excess and evidence.outcome == "discrete":
            advice = "try ZeroInflated or Hurdle, with its zero learned"
            advice += ", or NegativeBinomial" * (not evidence.spread)
        return (
            f"{check.value:.1%} of the outcomes are 0, but the model expects {check.expected:.1%}: {advice}."
        )
    return _about_reals(check, evidence) if evidence.assumed == "real" else _about_others(check, evidence)


def _about_groups(check: Check, evidence: Evidence) -> str:
    if check.kind == "location":
        return (
            f"The errors have a pattern along the {check.covariate} (group means differ by "
            f"{check.value:.2f} standard deviations): give the model more features or more flexibility."
        )
    name = evidence.spread or "spread"
    advice = f"let the model predict its {name}"
    if evidence.spread:
        advice += f" ({'scale_X' if name == 'scale' else 'shape_X'}= in fit)"
    if check.covariate == "output":
        advice = f"give each output its own {name}"
    elif evidence.outcome == "discrete" and not evidence.spread:
        advice = f"try {_TO_TRY[evidence.assumed]}"
    elif evidence.assumed == "real":
        advice += f", or try {_TO_TRY[evidence.seen]}" if evidence.seen in _TO_TRY else ""
    return (
        f"The spread of the errors varies with the {check.covariate}, by a factor of {check.value:.1f} "
        f"beyond what the model expects: {advice}."
    )


def _about_reals(check: Check, evidence: Evidence) -> str:
    if check.kind == "skew" and (
        evidence.seen == "shares" or (evidence.seen == "positive" and check.value > 0)
    ):
        return _about_others(check, replace(evidence, assumed=evidence.seen))
    if check.kind == "spread":
        return (
            f"The scale is too {'small' if check.value > 1 else 'large'} (the residuals have sd "
            f"{check.value:.3g}, not 1): learn it on held-out rows with fit_noise."
        )
    if check.kind == "skew":
        return (
            f"The errors are more skewed to the {'right' if check.value > 0 else 'left'} than the loss "
            "assumes: try Pinball with tau learned, as rank_losses does, or model a transform of y."
        )
    if check.kind == "tails" and check.value > 0:
        return (
            "The errors have heavier tails than the loss assumes: try StudentT or Huber, and let rank_losses "
            "choose."
        )
    if check.kind == "tails":
        return (
            "The errors have lighter tails than the loss assumes: try Power with p learned, or rank_losses."
        )
    if check.kind == "outliers":
        return (
            f"An outlier lies {check.value:.1f} standard deviations out: check the rows listed below, or "
            "try a loss with heavier tails, such as StudentT."
        )
    return "The errors do not have the shape that the loss assumes: see plot(), and try rank_losses."


def _about_others(check: Check, evidence: Evidence) -> str:
    advice = f"try {_TO_TRY[evidence.assumed]}" + ", and let rank_losses choose" * (
        evidence.assumed != "levels"
    )
    if check.kind == "spread":
        fault = (
            f"are {'over' if check.value > 1 else 'under'}dispersed (residual sd {check.value:.3g}, not 1)"
        )
        if evidence.spread:
            advice = f"learn the {evidence.spread} on held-out rows with fit_noise"
        elif check.value < 1 and evidence.assumed == "counts":
            advice = "try a real loss with support=Integers(0), and learn its scale"
    elif check.kind == "outliers":
        fault, advice = (
            f"have an outlier {check.value:.1f} standard deviations out",
            f"check the rows listed below, or {advice}",
        )
    elif check.kind == "tails":
        fault = f"have {'heavier' if check.value > 0 else 'lighter'} tails than the loss assumes"
    elif check.kind == "skew":
        fault = f"are more skewed to the {'right' if check.value > 0 else 'left'} than the loss assumes"
    else:
        fault = "do not have the shape that the loss assumes"
    return f"The outcomes {fault}: {advice}."


def _about_classes(check: Check) -> str:
    if check.kind == "confidence":
        return (
            f"The classifier is {'over' if check.value > 1 else 'under'}confident: multiply its temperature "
            f"(scale=) by {check.value:.3g}, which fit_noise learns from held-out rows."
        )
    if check.kind == "class shares":
        return (
            f"The {check.measure} is {check.value:.1%}, but the model predicts {check.expected:.1%}: "
            "refit the intercepts, or correct for the shift in class frequencies."
        )
    if check.covariate is not None:
        return (
            f"The probabilities are miscalibrated within groups of the {check.covariate}, by up to "
            f"{check.value:.2f}: give the model that feature, or calibrate each group."
        )
    return "The probabilities are miscalibrated: see plot(), and fit the last layer to held-out rows."
