"""Which loss fits a model's errors best? Fit each candidate's noise, and score it on other rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Seed
from gibbs._base.errors import ConvergenceWarning
from gibbs._base.frames import column_names
from gibbs._model.censored import Censored, Observed, Outcome, ends, mapped
from gibbs._model.family import Family
from gibbs._stats.fitting.arguments.inputs import as_matrix
from gibbs._stats.inputs import (
    Floats,
    as_floats,
    as_outcomes,
    check_clusters,
    encode_groups,
    gives_masses,
    own_generator,
    require_count,
    require_finite,
    require_known,
)
from gibbs._stats.predictions import as_rows, label_rows, refuse_logs

from .candidate_fit import Fitted, Folds, Rows, cross_fit
from .candidates import Candidates, contest, layout, read_losses
from .folds import assign_folds
from .ranking import Ranking

# Fitting d parameters to half the rows costs d/n nats per row: from this n on, far less than the noise.
_ROWS_FOR_TWO_FOLDS = 20_000
_MOST_ROWS_PLOTTED = 20_000


def rank_losses(
    y: Outcome,
    f: ArrayLike,
    losses: Candidates | None = None,
    *,
    extra: Candidates = (),
    learn: Mapping[str, Iterable[str]] | None = None,
    scale_X: ArrayLike | None = None,
    cv: int | None = None,
    groups: ArrayLike | None = None,
    rng: Seed = None,
) -> Ranking:
    """Rank losses by how well the distribution each induces fits a model's held-out errors.

    Each candidate's scale and shapes are fitted by maximum likelihood, and each row is scored by a fit to the
    other folds, so that an extra parameter must earn its place.

    Parameters
    ----------
    y, f : array_like
        Held-out targets and the model's predictions of them, of shape ``(n,)``, or ``(n, k)`` for k outputs.
        With more axes, as images have, each element is a row. ``y`` may be `Censored`.
    losses : sequence of Loss, or mapping of name to Loss, optional
        The candidates, each named after its class or constructor unless in a mapping. ``f`` is then as their
        ``given`` takes it, such as a log rate. By default they suit the kind of y: real, positive, zero or
        positive, shares, counts, or 0 and 1. Then, and beside any density of y − f, ``f`` is in the units of
        y, and each candidate's link is applied to it.
    extra : sequence of Loss, or mapping of name to Loss, optional
        Candidates to add to those.
    learn : mapping of name to sequence of str, optional
        Which shapes to learn for a candidate, if not all: ``{"Huber": []}`` keeps its delta as given.
    scale_X : array_like, optional
        Columns of a linear model for the log of each candidate's scale, or of the shape that plays its part.
    cv : int, optional
        The number of folds. By default 5, or 2 from 20,000 rows on.
    groups : array_like, optional
        A label for each row. A group stays within one fold, and the standard errors are clustered by it.
    rng : int or numpy.random.Generator, optional
        Draws the folds.

    Returns
    -------
    Ranking

    Examples
    --------
    >>> import gibbs, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> f = rng.normal(size=3000)
    >>> y = f + 0.5 * rng.standard_t(3, size=3000)
    >>> ranking = gibbs.rank_losses(y, f, rng=0)
    >>> ranking.best, round(ranking.loss.df), round(ranking.scale, 1)
    ('StudentT', 3, 0.5)
    """
    labels = label_rows(y, f=f, groups=groups, scale_X=scale_X)
    outputs = {name: names for name, data in (("y", y), ("f", f)) if (names := column_names(data))}
    y, f, (own, added) = as_outcomes(y), as_floats(f, "f"), read_losses(losses, extra)
    family = layout([*(own or {}).values(), *added.values()])
    rows = as_rows(family, ends(y)[0], f, **({} if groups is None else {"groups": np.asarray(groups)}))
    with labels.naming_columns():
        y, f = _checked_rows(family, mapped(y, lambda x: x.reshape(rows["y"].shape)), rows["f"])
        matrix = None if scale_X is None else _checked_matrix(scale_X, len(y))
    candidates, failed, in_units, rounds = contest(own, added, learn, y, f)
    if in_units and not isinstance(y, Censored):
        refuse_logs(y, f)
    codes = None if groups is None else encode_groups(rows["groups"], len(y))
    if codes is not None:
        check_clusters(codes)
    available = len(y) if codes is None else int(codes.max()) + 1
    if cv is None:
        cv = 2 if len(y) >= _ROWS_FOR_TWO_FOLDS else max(min(5, available), 2)
    generator = own_generator(rng)
    fold = assign_folds(len(y), require_count(cv, "cv", 2), codes, generator)
    order = np.argsort(fold.astype(np.min_scalar_type(cv)), kind="stable")
    ordered = Rows(y, f, matrix).map(lambda values: values[order])
    folds = Folds(order, ordered, [0, *np.cumsum(np.bincount(fold)).tolist()])
    rounded = Censored(ends(ordered.y)[0] - 0.5, ends(ordered.y)[0] + 0.5) if rounds else ordered.y

    fitted: dict[str, Fitted] = {}
    linked: list[str] = []
    for name, (loss, shapes) in candidates.items():
        if name in failed:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", ConvergenceWarning)
                scored = ordered.y if gives_masses(loss) else rounded
                is_linked = in_units and (own is None or not gives_masses(loss))
                fitted[name] = cross_fit(loss, shapes, Rows(y, f, scale_X), folds, is_linked, scored)
                linked += [name] * is_linked
        except MemoryError:
            raise
        except Exception as error:  # a user's function may raise anything
            failed[name] = f"{error} ({type(error).__name__})"
    if not fitted:
        grouped = {reason: [name for name in failed if failed[name] == reason] for reason in failed.values()}
        reasons = "".join(f"\n  {', '.join(alike)}: {reason}" for reason, alike in grouped.items())
        raise ValueError(f"no candidate loss could be fitted:{reasons}")
    # A censored y has no errors to show.
    shown = generator.choice(
        len(y), min(len(y), _MOST_ROWS_PLOTTED) * (not isinstance(y, Censored)), replace=False
    )
    codes = None if codes is None else codes[order]
    return Ranking(fitted, failed, codes, order, ends(y)[0][shown].astype(float), f[shown], outputs, linked)


def _checked_rows(family: Family, y: Observed, f: Floats) -> tuple[Observed, Floats]:
    if len(y.shape) not in (1, 2) or len(y) < 5 or 0 in y.shape:
        raise ValueError(f"y must have shape (n,) or (n, k), with at least 5 rows, not {y.shape}")
    require_known(y)
    if not family.has_classes:
        require_finite(f, "f")
    # A narrow float stays so, for each candidate to tell a rounded end of its support.
    y = mapped(y, lambda x: x if x.dtype.kind == "f" else x.astype(np.float64))
    return (y[:, 0], f[:, 0]) if y.shape == f.shape == (len(y), 1) else (y, f)


def _checked_matrix(scale_X: ArrayLike, n: int) -> Floats:
    matrix = as_matrix("scale_X", scale_X)
    if len(matrix) != n:
        raise ValueError(f"scale_X has {len(matrix)} rows, but y has {n}")
    require_finite(matrix, "scale_X")
    return matrix
