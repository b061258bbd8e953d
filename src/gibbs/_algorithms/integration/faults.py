"""Why an integral failed, in words."""

import math

from gibbs._base.errors import IntegrationError, NotNormalizableError

NO_DISTRIBUTION = "so Z is infinite and the loss induces no distribution"
# A tail's exponent below this in size is that of a constant.
LEVEL = 1e-6


def _growth(exponent: float, variable: str) -> str:
    if math.isnan(exponent):
        return "does not keep growing fast enough"
    if exponent < -LEVEL:
        return "keeps falling"
    if exponent < LEVEL:
        return "levels off (it is bounded)"
    return f"grows only like {exponent:.4g}*log|{variable}|"


def fault_error(
    fault: str, variable: str, where: float, detail: float, arguments: dict[str, float], rtol: float
) -> Exception:
    """The exception for a fault of the integrator's; quadrature.h says what ``where`` and ``detail`` hold."""
    point = f"{variable} = {where!r}"
    near = "" if math.isnan(where) else f" near {variable} = {where:.6g}"
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    loss = f"the loss (with {given})" if given else "the loss"
    if fault == "heavy tail":
        return NotNormalizableError(
            f"in the {'left' if where < 0 else 'right'} tail, as {variable} -> {where:+}, {loss} "
            f"{_growth(detail, variable)}, {NO_DISTRIBUTION}. "
            f"It must grow like a*log|{variable}| with a > 1, or faster. "
            "A bounded support, such as support=(low, high), would make Z finite."
        )
    if fault == "strong pole":
        return NotNormalizableError(
            f"{loss} has a pole at {point}, where exp(-loss) grows like distance**-{detail:.4g}, "
            f"{NO_DISTRIBUTION}. The power must be below 1, or the support must stay away from that point."
        )
    if fault == "bottomless":
        return NotNormalizableError(f"{loss} is -inf at {point}, {NO_DISTRIBUTION}")
    if fault == "nan":
        return ValueError(
            f"{loss} is NaN at {point}, inside its support. Restrict it with support=, or define it there."
        )
    if fault == "empty":
        return IntegrationError(
            f"{loss} is +inf at every point tried, so Z seems to be 0. If it is finite somewhere in its "
            "support, mark that place with breakpoints=."
        )
    if fault == "overflow":
        return IntegrationError(
            f"{loss} overflows{near}, before its density has died away. Write it in a form that does not "
            "overflow (np.logaddexp, np.hypot), or bound its support."
        )
    if fault == "irregular":
        return IntegrationError(
            f"{loss} has irregular terms that recur{near}, so it must be summed term by term, and too many "
            "of its terms have mass for that. Bound its support, to a million integers or so."
        )
    if fault == "unproven":
        return IntegrationError(
            f"no bound could rule out a narrow peak of {loss}{near}, within the cap on work: it oscillates, "
            "or its terms cancel there. Write it in a form that does not cancel, or bound its support."
        )
    if fault == "undecided":
        return IntegrationError(
            f"a mean under {loss} has not converged{near}, where floats give out, but the tail is still "
            "steepening there: the mean may be infinite, or finite and huge. Bound the support."
        )
    if fault == "divergent":
        return IntegrationError(
            f"a derivative of log Z does not exist for {loss}: its integral diverges{near}"
        )
    reached = "within the cap on work" if fault == "exhausted" else f"(the estimated error is {detail:.2g})"
    return IntegrationError(
        f"an integral of {loss} did not reach the tolerance {rtol:g} {reached}. "
        f"The trouble lies{near or ' in its derivatives'}: "
        "the loss may be noisy there, oscillate, or have a tail or pole that is barely integrable. "
        "Declare its kinks and jumps with breakpoints=, or bound its support."
    )
