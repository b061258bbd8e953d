"""Read the arguments of `compare` into aligned, finite log-probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.frames import by_name
from gibbs._base.labels import Labels
from gibbs._distribution.distribution import Distribution
from gibbs._model.censored import Outcome, ends
from gibbs._stats.inputs import (
    Floats,
    Indices,
    as_floats,
    as_outcomes,
    check_clusters,
    encode_groups,
    require_finite,
)

from .cross_validation import CrossValidation
from .folds import score_rows

Model: TypeAlias = ArrayLike | Distribution | Sequence[ArrayLike | Distribution]


def read_scores(
    models: Mapping[str, Model],
    y: Outcome | None,
    groups: ArrayLike | None,
    log_jacobian: Mapping[str, ArrayLike] | None,
) -> tuple[dict[str, Floats], Indices | None, Indices | None]:
    """Return each model's (runs, n) values, the rows' groups, and the rows' numbers if known."""
    if (columns := by_name(models)) is None:
        raise TypeError(
            f"models must map each name to a Distribution or to log-probabilities, "
            f"not be a {type(models).__name__}"
        )
    if not columns:
        raise ValueError("models is empty")
    if (terms := by_name({} if log_jacobian is None else log_jacobian)) is None:
        raise TypeError("log_jacobian must map the name of each model of a transformed y to its values")
    parts, counted = _scored({name: _split_runs(model) for name, model in columns.items()}, y, terms)
    _check_row_order(parts, terms, groups, y)
    origin = _common_origin(parts)
    rows = None if origin is None else origin.rows
    runs = {name: _stack_runs(name, values) for name, values in parts.items()}
    n = _common_length(runs)
    for name, values in runs.items():
        _refuse_non_finite(name, values, rows)
    densities = _common_densities(counted, runs, np.arange(n) if rows is None else rows)
    _refuse_other_variables(parts, terms)

    def on_held_out_rows(values: ArrayLike) -> ArrayLike:
        """Accept a value for every row of the data, though a splitter held out only some."""
        if origin is not None and np.shape(values) == (origin._n_data,):
            return np.asarray(values)[rows]
        return values

    for name, given in terms.items():
        if name not in runs:
            raise ValueError(f"log_jacobian names {name!r}, which is not among the models {list(runs)}")
        label = f"log_jacobian[{name!r}]"
        term = as_floats(on_held_out_rows(given), label)
        if term.shape not in ((), (n,)):
            raise ValueError(f"{label} must be a number or have shape ({n},), not {term.shape}")
        if densities is not None:  # a change of variable leaves a probability as it is
            term = np.where(densities > 0, term, 0.0)
        require_finite(np.atleast_1d(term), label)
        runs[name] = runs[name] + term

    if groups is None and origin is not None:
        groups = origin._groups
    codes = None if groups is None else encode_groups(on_held_out_rows(groups), n)
    if codes is not None:
        check_clusters(codes)
    return runs, codes, rows


def _split_runs(model: Model) -> list[Model]:
    if isinstance(model, list | tuple) and model and (hasattr(model[0], "log_prob") or np.ndim(model[0])):
        return list(model)
    return [model]


def _scored(
    models: Mapping[str, list[Model]], y: Outcome | None, terms: Mapping[str, ArrayLike]
) -> tuple[dict[str, list[ArrayLike]], list[tuple[str, Indices]]]:
    """Return each run's log-probabilities and, where it is known, how many densities each row has."""
    parts: dict[str, list[ArrayLike]] = {name: [] for name in models}
    counted = []
    for name, run in ((name, run) for name, runs in models.items() for run in runs):
        densities = getattr(run, "_densities", None)
        if hasattr(run, "log_prob"):  # as PyTorch's distributions have too
            if y is None:
                raise TypeError(f"models[{name!r}] is a Distribution, so compare needs the held-out y")
            if name in terms:
                raise ValueError(
                    f"log_jacobian names {name!r}, which is scored on y itself: "
                    "for a model of g(y), use the loss Transformed(loss, g)"
                )
            run, densities = score_rows(
                cast("Distribution", run), y, len(np.atleast_1d(ends(as_outcomes(y))[0]))
            )
        parts[name].append(cast("ArrayLike", run))
        if densities is not None:
            counted.append((name, densities))
    return parts, counted


def _refuse_other_variables(parts: Mapping[str, list[ArrayLike]], terms: Mapping[str, ArrayLike]) -> None:
    found = [
        (name, run._moments)
        for name, runs in parts.items()
        for run in runs
        if isinstance(run, CrossValidation) and run._moments is not None and name not in terms
    ]
    for name, moments in found[1:]:
        # Rounding y to float32 does not make it another variable.
        if np.abs(moments - found[0][1]).max() > 1e-6 * np.abs(moments).max():
            raise ValueError(
                f"{found[0][0]!r} and {name!r} were cross-validated on different values of y, whose "
                "densities cannot be compared. For a model of g(y), use Transformed(loss, g) or log_jacobian"
            )


def _check_row_order(
    parts: Mapping[str, list[ArrayLike]], terms: Mapping[str, ArrayLike], groups: object, y: object
) -> None:
    labels = Labels()
    for name, runs in parts.items():
        for index, run in enumerate(runs):
            label = f"models[{name!r}]" + f"[{index}]" * (len(runs) > 1)
            if isinstance(run, CrossValidation):
                labels = labels.joined(run._labels.shifted(0, f"{label}'s "))
            else:  # the rows are on the last axis, after any runs
                labels = labels.joined(axis for axis in Labels().meet(label, run, stop=1) if axis.place == 0)
    labels.check(**{f"log_jacobian[{name!r}]": term for name, term in terms.items()}, groups=groups, y=y)


def _common_origin(parts: Mapping[str, list[ArrayLike]]) -> CrossValidation | None:
    """Return a cross-validation among the inputs, having checked that they all held out the same rows."""
    found = [
        (name, run)
        for name, runs in parts.items()
        for run in runs
        if isinstance(run, CrossValidation) and run._is_whole
    ]
    for name, run in found[1:]:
        if not np.array_equal(run.rows, found[0][1].rows):
            raise ValueError(
                f"{found[0][0]!r} and {name!r} were cross-validated on different rows: "
                "use the same data and the same splitter, with a fixed random_state"
            )
    return max((run for _, run in found), key=lambda run: run._groups is not None, default=None)


def _common_densities(
    known: list[tuple[str, Indices]], runs: Mapping[str, Floats], rows: Indices
) -> Indices | None:
    """Return how many densities each row has, if one model says and none contradicts it."""
    if not known:
        return None
    first, counts = known[0]
    differences = [(name, own - counts) for name, own in known[1:]]
    # No probability has a log above 0.
    differences += [
        (name, 1 * ((values.max(axis=0) > 1e-6) & (counts == 0))) for name, values in runs.items()
    ]
    for name, more in differences:
        for row in np.flatnonzero(more)[:1]:
            density, mass = (name, first) if more[row] > 0 else (first, name)
            raise ValueError(
                f"{density!r} gives row {rows[row]} a density and {mass!r} gives it a probability, which "
                "cannot be compared. Give both the same masses, with Hurdle for zeros or support=Integers() "
                "for counts, or score a density on ranges, as Censored(y - 0.5, y + 0.5)"
            )
    return counts


def _stack_runs(name: str, parts: list[ArrayLike]) -> Floats:
    arrays = [as_floats(part, f"models[{name!r}]") for part in parts]
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"the runs of {name!r} differ in length: {[array.size for array in arrays]}")
    values = arrays[0] if len(arrays) == 1 else np.stack(arrays)
    if values.ndim not in (1, 2) or (values.ndim == 2 and not 0 < len(values) <= values.shape[1]):
        raise ValueError(
            f"models[{name!r}] has shape {values.shape}, but must be (n,), one log-probability per row, or "
            "(runs, n), with no more runs than rows. Sum over the coordinates of a vector outcome first"
        )
    return np.atleast_2d(values)


def _common_length(runs: Mapping[str, Floats]) -> int:
    lengths = {name: values.shape[1] for name, values in runs.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the models must be scored on the same rows, but their lengths differ: {lengths}")
    n = next(iter(lengths.values()))
    if n < 2:
        raise ValueError(f"a standard error needs at least 2 rows, not {n}")
    return n


def _refuse_non_finite(name: str, values: Floats, rows: Indices | None) -> None:
    bad = ~np.isfinite(values)
    if not bad.any():
        return
    run, row = np.argwhere(bad)[0]
    value = values[run, row]
    place = f"row {row if rows is None else rows[row]}" + (f" of run {run}" if len(values) > 1 else "")
    cause = (
        "The model calls an observed outcome impossible, so it is worse than any model that does not"
        if value == -np.inf
        else "Mend the model, or leave that row out of every model"
    )
    shown = "NaN" if np.isnan(value) else value
    raise ValueError(
        f"the log-probability of {name!r} is {shown} at {place} "
        f"({bad.sum()} of {bad.size} values are not finite). {cause}"
    )
