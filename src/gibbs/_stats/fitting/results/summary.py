"""The table that `Fit.summary` prints."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from gibbs._model.loss import family_of
from gibbs._stats.inputs import encode_labels
from gibbs._stats.report import Report, Table, number, probability

if TYPE_CHECKING:
    from .fit import Fit

_TITLES = {"fit": "Linear model", "fit_model": "Model", "fit_noise": "Noise"}


def summarise(fit: Fit, kind: str, groups: Any, level: float) -> Report:
    record = fit._record
    notes = []
    try:
        fit._evidence.bread() if kind == "sandwich" else fit._evidence.model_covariance()
    except ValueError as refusal:
        notes.append(f"No standard errors: {refusal}.")
        table = Table(["", "estimate"], zip(fit.names, fit.params, strict=True))
    else:
        table = _coefficients(fit, kind, groups, level)
    clustered = "" if groups is None else f", clustered in {len(encode_labels(groups, 'groups')[0])} groups"
    facts = [
        ("Observations", _whole(fit.n_obs)),
        ("Parameters", fit.n_params),
        ("Log-likelihood", f"{fit.log_likelihood:.3f}"),
        *_criteria(fit),
        *_noise(fit),
        *([] if notes else [("Covariance", kind + clustered)]),
    ]
    if record.ridge:
        notes.append(
            f"The coefficients are shrunk by a ridge penalty of {record.ridge:g}. Intervals do not allow for "
            "that bias, and the criteria count effective parameters."
        )
    if not fit.converged:
        notes.append("The search did not converge: this is not a maximum.")
    elif fit.local:
        notes.append("The likelihood is not known to be concave, so this is a local maximum.")
    notes += [
        f"{name} ran to the boundary of its range. It has no standard error, and the others take it as known."
        for name in fit.at_boundary
    ]
    title = f"{_TITLES[record.source]} by maximum likelihood: {_short(fit.loss)}"
    return Report(title, Table(None, facts, left=(0, 1)), table, *notes)


def _whole(value: float) -> float:
    return int(value) if value == int(value) else value


def _short(loss: Any) -> str:
    """The loss, with its shapes rounded."""
    if family_of(loss).has_covariance:
        return type(loss).__name__
    text = repr(loss)
    for name, value in loss.shape.items():
        text = text.replace(f"{name}={value!r}", f"{name}={value:.4g}") if isinstance(value, float) else text
    return text.replace("float('inf')", "inf")


def _coefficients(fit: Fit, kind: str, groups: Any, level: float) -> Table:
    record = fit._record
    errors, z = fit.stderr(kind, groups), scipy.special.ndtri((1 + level) / 2)
    rows: list[list[Any]] = []
    for i, (name, value, error) in enumerate(zip(fit.names, fit.params, errors, strict=True)):
        if math.isnan(error):
            rows.append([name, number(value, 5), "at boundary", None, None, None, None])
            continue
        # Nobody asks whether a shape is 0, or whether the scale is 1.
        tested = error > 0 and (i < record.n_coefficients or _is_scale_slope(fit, i))
        test = (
            [f"{value / error:.2f}", probability(2 * scipy.special.ndtr(-abs(value / error)))]
            if tested
            else [None] * 2
        )
        rows.append([name, number(value, 5), error, *test, value - z * error, value + z * error])
    tail = (1 - level) / 2
    return Table(["", "estimate", "std. error", "z", "P>|z|", f"[{tail:.4g}", f"{1 - tail:.4g}]"], rows)


def _is_scale_slope(fit: Fit, i: int) -> bool:
    record = fit._record
    if record.scale_design is None:
        return False
    output, column = divmod(i - record.n_coefficients, 1 + len(record.scale_design.centre))
    return output < record.n_scales and column > 0


def _criteria(fit: Fit) -> list[tuple[str, str]]:
    found = []
    for name in ("aic", "bic", "tic"):
        try:
            found.append((name.upper(), f"{getattr(fit, name):.3f}"))
        except ValueError:
            continue
    return found


def _noise(fit: Fit) -> list[tuple[str, str]]:
    loss, record = fit.loss, fit._record
    if not family_of(loss).has_scale:
        return []
    if family_of(loss).has_logits:
        return [("Temperature", number(fit.scale))] if record.n_scales else []
    if fit.scale is None:
        return [("Scale", "varies by row")]
    text = _listed(fit.scale) + ("" if record.n_scales else ", fixed")
    if getattr(loss, "support", None) is not None:
        return [("Scale", f"{text} (the standard deviation of the noise depends on f)")]
    deviation = loss.given(np.zeros(record.width or ()), scale=fit.scale).std()
    return [("Scale", f"{text} (standard deviation of the noise: {_listed(deviation)})")]


def _listed(values: Any) -> str:
    return ", ".join("undefined" if math.isnan(value) else number(value) for value in np.ravel(values))
