"""Which loss fits a model's errors best? Fit each candidate's noise, and score it on other rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, Seed, convert
from gibbs._base.errors import ConvergenceWarning
from gibbs._base.frames import column_names
from gibbs._distribution.distribution import Distribution, Loss
from gibbs._model.family import Family
from gibbs._model.loss import family_of
from gibbs._stats.fitting import fit_noise
from gibbs._stats.inputs import (
    Floats,
    Indices,
    as_floats,
    check_clusters,
    encode_groups,
    own_generator,
    require_count,
    require_finite,
)
from gibbs._stats.predictions import as_rows, label_rows

from .candidates import Candidates, incomparable, read_candidates
from .folds import assign_folds
from .ranking import Fitted, Ranking

# Fitting d parameters to half the rows costs d/n nats per row: from this n on, far less than the noise.
_ROWS_FOR_TWO_FOLDS = 20_000
_MOST_ROWS_PLOTTED = 20_000


def rank_losses(
    y: ArrayLike,
    f: ArrayLike,
    losses: Candidates | None = None,
    *,
    extra: Candidates = (),
    learn: Mapping[str, Iterable[str]] | None = None,
    cv: int | None = None,
    groups: ArrayLike | None = None,
    rng: Seed = None,
) -> Ranking:
    """Rank losses by how well the distribution each induces fits a model's held-out errors.

    Each candidate's scale and shapes are fitted by maximum likelihood, and each row is scored by a fit to the
    other folds, so that an extra parameter must earn its place. The predictions are left as they are.

    Parameters
    ----------
    y, f : array_like
        Held-out targets and the model's predictions of them, of shape ``(n,)``, or ``(n, k)`` for k outputs.
        With more axes, as images have, each element is a row.
    losses : sequence of Loss, or mapping of name to Loss, optional
        The candidates. By default every built-in real loss, and Mahalanobis if there are several outputs.
        In a sequence, each is named after its class.
    extra : sequence of Loss, or mapping of name to Loss, optional
        Candidates to add to those.
    learn : mapping of name to sequence of str, optional
        Which shapes to learn for a candidate, if not all: ``{"Huber": []}`` keeps its delta as given.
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
    labels = label_rows(y, f=f, groups=groups)
    outputs = {name: names for name, data in (("y", y), ("f", f)) if (names := column_names(data))}
    y, f = np.asarray(convert("y", y)), as_floats(f, "f")
    candidates = read_candidates(losses, extra, learn, y.ndim == 2 and y.shape[1] > 1)
    families = [family_of(loss) for loss, _ in candidates.values()]
    family = min(families, key=lambda family: (family.has_classes, family.is_scalar))
    rows = as_rows(family, y, f, **({} if groups is None else {"groups": np.asarray(groups)}))
    with labels.naming_columns():
        y, f = _checked_rows(family, rows["y"], rows["f"])
    codes = None if groups is None else encode_groups(rows["groups"], len(y))
    if codes is not None:
        check_clusters(codes)
    available = len(y) if codes is None else int(codes.max()) + 1
    if cv is None:
        cv = 2 if len(y) >= _ROWS_FOR_TWO_FOLDS else max(min(5, available), 2)
    generator = own_generator(rng)
    fold = assign_folds(len(y), require_count(cv, "cv", 2), codes, generator)
    order = np.argsort(fold.astype(np.min_scalar_type(cv)), kind="stable")
    folds = _Folds(order, y[order], f[order], [0, *np.cumsum(np.bincount(fold)).tolist()])

    fitted: dict[str, Fitted] = {}
    failed = incomparable({name: loss for name, (loss, _) in candidates.items()}, y)
    for name, (loss, shapes) in candidates.items():
        if name in failed:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", ConvergenceWarning)
                fitted[name] = _cross_fit(loss, shapes, y, f, folds)
        except MemoryError:
            raise
        except Exception as error:  # a user's function may raise anything
            failed[name] = f"{error} ({type(error).__name__})"
    if not fitted:
        grouped = {reason: [name for name in failed if failed[name] == reason] for reason in failed.values()}
        reasons = "".join(f"\n  {', '.join(alike)}: {reason}" for reason, alike in grouped.items())
        raise ValueError(f"no candidate loss could be fitted:{reasons}")
    shown = generator.choice(len(y), min(len(y), _MOST_ROWS_PLOTTED), replace=False)
    codes = None if codes is None else codes[order]
    return Ranking(fitted, failed, codes, order, y[shown].astype(np.float64), f[shown], outputs)


def _checked_rows(family: Family, y: Array, f: Floats) -> tuple[Array, Floats]:
    if y.ndim not in (1, 2) or len(y) < 5 or y.size == 0:
        raise ValueError(f"y must have shape (n,) or (n, k), with at least 5 rows, not {y.shape}")
    require_finite(y, "y")
    if not family.has_classes:
        require_finite(f, "f")
    # A narrow float stays so, for each candidate to tell a rounded end of its support.
    y = y if y.dtype.kind == "f" else y.astype(np.float64)
    return (y[:, 0], f[:, 0]) if y.shape == f.shape == (len(y), 1) else (y, f)


class _Folds(NamedTuple):
    """The data sorted by fold, once for all candidates, so that a fold is a slice."""

    rows: Indices
    y: Floats
    f: Floats
    edges: list[int]


def _cross_fit(loss: Loss, learn: Sequence[str], y: Floats, f: Floats, folds: _Folds) -> Fitted:
    """Fit to all the rows, and score each fold, in the order of ``folds``, by a fit to the others."""
    if not family_of(loss).has_scale and not learn:  # nothing to fit
        whole = Fitted(loss, None, 0, _per_row(loss.given(folds.f), folds.y))
    else:
        fit = fit_noise(loss, y, f, learn=learn)
        scale = fit.scale if family_of(loss).has_scale else None
        whole = Fitted(fit.loss, scale, fit.n_params, np.empty(len(y)))
        for test in map(slice, folds.edges, folds.edges[1:]):
            # Each fold starts from the shapes as given. The fit to all rows has seen its test rows.
            fit = fit_noise(loss, np.delete(folds.y, test, 0), np.delete(folds.f, test, 0), learn=learn)
            whole.log_prob[test] = _per_row(fit.given(folds.f[test]), folds.y[test])
    bad = np.flatnonzero(~np.isfinite(whole.log_prob))
    if bad.size:
        raise ValueError(
            f"the held-out log-probability of row {folds.rows[bad[0]]} is {whole.log_prob[bad[0]]}"
        )
    return whole


def _per_row(p: Distribution, y: Floats) -> Floats:
    values = p.log_prob(y)
    return values if values.ndim == 1 else values.sum(axis=1)
