"""The table that `Fit.summary` prints."""

from __future__ import annotations

import math

import numpy as np
import scipy.special

from gibbs._base.arrays import Array, Values
from gibbs._model.loss import family_of
from gibbs._stats.fitting.arguments.prepare import is_translation_invariant
from gibbs._stats.fitting.formulas.origin import Origin
from gibbs._stats.report import Report, Table, number, probability

from .covariance import Covariance
from .dependence import Dependence
from .evidence import Evidence
from .intervals import parameter_errors, wald_intervals
from .record import Record

_TITLES = {"fit": "Linear model", "fit_model": "Model", "fit_noise": "Noise"}


def summarise(evidence: Evidence, origin: Origin, kind: str, dependence: Dependence, level: float) -> Report:
    record, notes = evidence.record, []
    used: list[tuple[str, object]] = []
    try:
        covariance = evidence.covariance(kind, dependence)
    except ValueError as refusal:
        notes.append(f"No standard errors: {refusal}.")
        table = Table(["", "estimate"], zip(record.names, record.params, strict=True))
    else:
        columns = coefficients(record, covariance, level)
        errors, dfs, table = columns["stderr"], columns["df"], _table(record, columns, level)
        name = "HC0" if kind == "sandwich" and evidence.is_uncorrected else kind
        used.append(("Covariance", f"{name}{dependence}"))
        if len(shown := dfs[np.isfinite(dfs + errors)]):
            ends = dict.fromkeys(
                f"{df:.{int(df < 100)}f}".removesuffix(".0") for df in (shown.min(), shown.max())
            )
            used.append(("Reference", f"t with {' to '.join(ends)} degrees of freedom"))
        try:
            covariance.variances(record.slopes, what="those left blank")
        except ValueError as refusal:
            notes.append(f"Some standard errors are missing: {refusal}.")
    facts: list[tuple[str, object]] = [
        *origin.facts(),
        ("Observations", _whole(record.n_obs)),
        *([("Censored", record.n_censored)] if record.n_censored else []),
        *([("Offset", "given")] if record.has_offset else []),
        *([("Weights", record.weight_kind)] if record.weight_kind else []),
        ("Parameters", len(record.params)),
        ("Log-likelihood", f"{record.log_likelihood:.3f}"),
        *_criteria(evidence),
        *_noise(record),
        *used,
    ]
    if record.ridge:
        notes.append(
            f"The coefficients are shrunk by a ridge penalty of {record.ridge:g}. Intervals do not allow for "
            "that bias, and the criteria count effective parameters."
        )
    if not record.converged:
        notes.append("The search did not converge: this is not a maximum.")
    elif record.local:
        notes.append("The likelihood is not known to be concave, so this is a local maximum.")
    notes += [
        f"{name} ran to the boundary of its range. It has no standard error, and the others take it as known."
        for name in record.at_boundary
    ]
    title = f"{_TITLES[record.source]} by maximum likelihood: {short(record)}"
    return Report(title, Table(None, facts, left=(0, 1)), table, *notes)


def _whole(value: float) -> float:
    return int(value) if value == int(value) else value


def short(record: Record) -> str:
    """The loss, with its shapes rounded, and without those that differ by row."""
    loss, varying = record.loss, [*record.by_row, *(shape.name for shape in record.shapes if shape.design)]
    if family_of(loss).has_covariance:
        return type(loss).__name__
    text = repr(loss).replace("np.inf", "inf").replace("float('inf')", "inf")
    for name, value in loss.shape.items():
        brief = ", ".join(f"{x:.4g}" for x in np.ravel(value)) if name not in varying else ""
        brief = "by row" if name in varying else f"[{brief}]" if np.ndim(value) else brief
        text = text.replace(f"{name}={np.asarray(value).tolist()!r}", f"{name}={brief}")
    return text


def coefficients(record: Record, covariance: Covariance, level: float) -> dict[str, Array]:
    """The columns of the table, with NaN for a blank."""
    errors, places = parameter_errors(record, covariance), list(range(len(record.params)))
    dfs = covariance.parameter_dfs(record.slopes, places)
    # Nobody asks whether a shape is 0, or whether the scale is 1.
    is_tested = (errors > 0) & np.array(
        [i < record.n_coefficients or _is_slope(record, i) for i in places], bool
    )
    t = record.params / np.where(is_tested, errors, np.nan)
    low, high = wald_intervals(record.params, errors, dfs, level).T
    tests = {"statistic": t, "df": dfs, "pvalue": 2 * scipy.special.stdtr(dfs, -np.abs(t))}
    return {"estimate": record.params, "stderr": errors, **tests, "low": low, "high": high}


def _table(record: Record, columns: dict[str, Array], level: float) -> Table:
    rows: list[list[object]] = []
    for i, (value, error, statistic, _, pvalue, low, high) in enumerate(zip(*columns.values(), strict=True)):
        row: list[object] = [record.names[i], number(value, 5), error, None, None, low, high]
        if math.isnan(error):
            row[2:] = ["at boundary" if i in record.boundary_places else None, *[None] * 4]
        elif not math.isnan(statistic):
            row[3:5] = f"{statistic:.2f}", probability(pvalue)
        rows.append(row)
    tail, t = (1 - level) / 2, "t" if np.isfinite(columns["df"]).any() else "z"
    return Table(["", "estimate", "std. error", t, f"P>|{t}|", f"[{tail:.4g}", f"{1 - tail:.4g}]"], rows)


def _is_slope(record: Record, i: int) -> bool:
    """In a linear model of the scale or of a shape."""
    if any(shape.design and shape.params.start < i < shape.params.stop for shape in record.shapes):
        return True
    if record.scale_design is None:
        return False
    output, column = divmod(i - record.n_coefficients, 1 + len(record.scale_design.centre))
    return output < record.n_scales and column > 0


def _criteria(evidence: Evidence) -> list[tuple[str, str]]:
    found = []
    for name in ("aic", "bic", "tic"):
        try:
            found.append((name.upper(), f"{evidence.criterion(name):.3f}"))
        except ValueError:
            continue
    return found


def _noise(record: Record) -> list[tuple[str, str]]:
    loss = record.loss
    if not family_of(loss).has_scale:
        return []
    if family_of(loss).has_logits and not record.n_scales:
        return []
    if record.scale is None:
        return [("Scale", "varies by row")]
    if family_of(loss).has_logits:
        return [("Temperature", _listed(record.scale))]
    text = _listed(record.scale) + ("" if record.n_scales else ", fixed")
    if not is_translation_invariant(loss):
        return [("Scale", f"{text} (the standard deviation of the noise depends on f)")]
    if record.by_row or any(record.shape_designs):
        return [("Scale", text)]
    deviation = loss.given(np.zeros(record.width or ()), scale=record.scale).std()
    return [("Scale", f"{text} (standard deviation of the noise: {_listed(deviation)})")]


def _listed(values: Values) -> str:
    return ", ".join("undefined" if math.isnan(value) else number(value) for value in np.ravel(values))
