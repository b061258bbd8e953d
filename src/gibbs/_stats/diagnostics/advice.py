"""Say in a sentence what the failed checks mean, and what to try."""

from __future__ import annotations

from gibbs._stats.result import SIGNIFICANCE

from .evidence import Check, Evidence

# These fail under nearly any fault, so they speak only when no check names a cause.
_GENERAL = ("uniform PIT", "coverage", "outliers", "reliability")


def findings(evidence: Evidence, adjusted: list[float]) -> list[str]:
    """Return up to three sentences, with the fault to mend first at the front."""
    failed = [check for check, p in zip(evidence.checks, adjusted, strict=True) if p < SIGNIFICANCE]
    if failed and failed[0].kind == "support":
        return [_sentence(failed[0], evidence)]
    # A bootstrap can flag a mean or spread that the fit holds very near its ideal. The cause is the shape.
    specific = [check for check in failed if check.name not in _GENERAL and check.pvalue < 0.5]
    if not specific:
        return [_sentence(check, evidence) for check in sorted(failed, key=lambda check: check.pvalue)[:1]]
    skewed = any(check.kind == "skew" for check in specific)

    def precedence(check: Check) -> tuple[bool, bool, float]:
        # Mixing unlike groups distorts the pooled shape, and skew brings kurtosis with it: causes go first.
        is_structure = check.covariate is not None or check.kind == "correlation"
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
        return _about_groups(check, evidence.outcome)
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
    return _about_counts(check) if evidence.outcome == "discrete" else _about_reals(check)


def _about_groups(check: Check, outcome: str) -> str:
    if check.kind == "location":
        return (
            f"The errors have a pattern along the {check.covariate} (group means differ by "
            f"{check.value:.2f} standard deviations): give the model more features or more flexibility."
        )
    advice = "let the model predict its scale (scale_X= in fit), or model a transform such as log y"
    if check.covariate == "output":
        advice = "give each output its own scale"
    elif outcome == "discrete":
        advice = "use a loss with a dispersion shape (from_loss on Integers), and predict that too"
    return (
        f"The spread of the errors varies with the {check.covariate}, by a factor of {check.value:.1f} "
        f"beyond what the model expects: {advice}."
    )


def _about_reals(check: Check) -> str:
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


def _about_counts(check: Check) -> str:
    if check.kind == "spread":
        fault = (
            f"are {'over' if check.value > 1 else 'under'}dispersed (residual sd {check.value:.3g}, not 1)"
        )
    elif check.kind == "tails":
        fault = f"have {'heavier' if check.value > 0 else 'lighter'} tails than the loss assumes"
    elif check.kind == "skew":
        fault = f"are more skewed to the {'right' if check.value > 0 else 'left'} than the loss assumes"
    else:
        fault = "do not have the shape that the loss assumes"
    return f"The outcomes {fault}: try a loss with a learned scale or shape, and support=Integers(0)."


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
