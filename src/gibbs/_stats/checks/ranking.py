"""Which loss fits a model's errors best?"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gibbs._errors import ConvergenceWarning
from gibbs._model.distribution import Distribution
from gibbs._model.loss import Loss
from gibbs._stats.checks import plots
from gibbs._stats.checks.candidates import Candidates, incomparable, read_candidates
from gibbs._stats.checks.comparison import Comparison
from gibbs._stats.checks.folds import assign_folds
from gibbs._stats.checks.inputs import (
    Floats,
    Indices,
    Seed,
    as_floats,
    encode_groups,
    own_generator,
    require_count,
    require_finite,
)
from gibbs._stats.checks.residuals import is_discrete
from gibbs._stats.fitting import fit_noise
from gibbs._stats.fitting.inputs import check_same_index
from gibbs._stats.report import Report, Table, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

# Fitting d parameters to half the rows costs d/n nats per row: from this n on, far less than the noise.
_ROWS_FOR_TWO_FOLDS = 20_000
_SAME_DENSITY = 1e-6  # nats in every row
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
    check_same_index(y=y, f=f, groups=groups)
    y, f = _read_rows(y, f)
    candidates = read_candidates(losses, extra, learn, y, f)
    codes = None if groups is None else encode_groups(groups, len(y))
    available = len(y) if codes is None else int(codes.max()) + 1
    if cv is None:
        cv = 2 if len(y) >= _ROWS_FOR_TWO_FOLDS else max(min(5, available), 2)
    generator = own_generator(rng)
    fold = assign_folds(len(y), require_count(cv, "cv", 2), codes, generator)
    order = np.argsort(fold.astype(np.min_scalar_type(cv)), kind="stable")
    folds = _Folds(order, y[order], f[order], [0, *np.cumsum(np.bincount(fold)).tolist()])

    fitted: dict[str, _Fitted] = {}
    failed = incomparable({name: loss for name, (loss, _) in candidates.items()})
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
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failed.items())
        raise ValueError(f"no candidate loss could be fitted:{reasons}")
    shown = generator.choice(len(y), min(len(y), _MOST_ROWS_PLOTTED), replace=False)
    return Ranking(fitted, failed, None if codes is None else codes[order], order, y[shown], f[shown])


def _read_rows(y: ArrayLike, f: ArrayLike) -> tuple[Floats, Floats]:
    targets, predictions = as_floats(y, "y"), as_floats(f, "f")
    if targets.ndim not in (1, 2) or len(targets) < 5 or targets.size == 0:
        raise ValueError(f"y must have shape (n,) or (n, k), with at least 5 rows, not {targets.shape}")
    require_finite(targets, "y")
    if predictions.ndim == 0:
        predictions = np.broadcast_to(predictions, targets.shape)
    if targets.shape == predictions.shape == (len(targets), 1):
        return targets[:, 0], predictions[:, 0]
    return targets, predictions


class _Fitted(NamedTuple):
    loss: Loss
    scale: Any
    parameters: int
    log_prob: Floats


class _Folds(NamedTuple):
    """The data sorted by fold, once for all candidates, so that a fold is a slice."""

    rows: Indices
    y: Floats
    f: Floats
    edges: list[int]


def _cross_fit(loss: Loss, learn: Sequence[str], y: Floats, f: Floats, folds: _Folds) -> _Fitted:
    """Fit to all the rows, and score each fold, in the order of ``folds``, by a fit to the others."""
    if not loss._has_scale and not learn:  # nothing to fit
        whole = _Fitted(loss, None, 0, _per_row(loss.given(folds.f), folds.y))
    else:
        fit = fit_noise(loss, y, f, learn=learn)
        whole = _Fitted(fit.loss, fit.scale if loss._has_scale else None, len(fit.params), np.empty(len(y)))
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


class Ranking(Comparison):
    """Losses ranked by cross-fitted log-likelihood, as `rank_losses` returns them.

    It has all that a `Comparison` has, and the following.

    Attributes
    ----------
    loss : Loss
        The best loss, with its shapes fitted to all the rows.
    scale : float or ndarray
        Its scale, or None if it has none.
    losses, scales : dict
        The same for every candidate that was fitted, by name.
    failed : dict of name to str
        The candidates that could not be fitted, each with the reason.
    """

    _figure_size = (11.0, 4.2)

    def __init__(
        self,
        fitted: dict[str, _Fitted],
        failed: dict[str, str],
        groups: Indices | None,
        rows: Indices,
        y: Floats,
        f: Floats,
    ) -> None:
        # Several families contain the normal. Where they land on it, rounding, and so the units of y, must
        # not decide their order: they tie, and the one with fewer parameters goes first.
        scores: dict[str, Floats] = {}
        for name in sorted(fitted, key=lambda name: fitted[name].parameters):
            own = fitted[name].log_prob
            scores[name] = next((seen for seen in scores.values() if _same(seen, own)), own)
        super().__init__({name: values[None] for name, values in scores.items()}, groups, rows)
        self.losses = {name: fitted[name].loss for name in self.names}
        self.scales = {name: fitted[name].scale for name in self.names}
        self.loss, self.scale = self.losses[self.best], self.scales[self.best]
        self.failed = failed
        self._parameters = {name: fitted[name].parameters for name in self.names}
        self._y, self._f = y, f

    def given(self, f: ArrayLike, name: str | None = None) -> Distribution:
        """Return the Distribution of y given predictions ``f``, under the best loss or the one named."""
        name = self.best if name is None else name
        self._require_names(name)
        loss, scale = self.losses[name], self.scales[name]
        options: dict[str, Any] = {} if scale is None else {"scale": scale}
        if self._y.ndim == 2 and loss._outcome not in ("vector", "class"):
            options["event_ndim"] = 1
        return loss.given(f, **options)

    def _table(self) -> list[dict[str, Any]]:
        rows = super()._table()
        for row in rows:
            del row["runs"], row["run_std"]
            name = row["name"]
            row.update(
                loss=repr(self.losses[name]), scale=np.asarray(self.scales[name]).tolist(), failed=None
            )
        blank = dict.fromkeys(rows[0])
        return rows + [{**blank, "name": name, "failed": reason} for name, reason in self.failed.items()]

    def _report(self) -> Report:
        header = ["loss", "log-lik/row", "difference", "std err", "p (Holm)", "scale", "fitted shape"]
        rows = [
            [*self._cells(name), _short(self.scales[name]), _shapes(self.losses[name])] for name in self.names
        ]
        rows += [[name, "not fitted", None, None, None, None, None] for name in self.failed]
        return Report(
            f"Losses by cross-fitted log-likelihood on {self.n:,} rows",
            Table(header, rows, left=(0, 6)),
            self._recommendation(),
            self._group_note(),
            self._outlier_note(),
            *self._cautions(),
            *(f"{name} was not fitted: {reason}" for name, reason in self.failed.items()),
        )

    def _recommendation(self) -> str:
        scale = "" if self.scale is None else f" at scale {_short(self.scale)}"
        text = f"Train with {self.best}({_shapes(self.loss)}){scale}: these are .loss and .scale."
        tied = self._tied_with_best()
        if tied:
            text += f" These rows cannot tell it from {', '.join(tied)}."
            simplest = min(tied, key=self._parameters.__getitem__)
            if self._parameters[simplest] < self._parameters[self.best]:
                text += f" {simplest} has fewer parameters."
        return text

    def _cautions(self) -> list[str]:
        """Faults of the errors that a shape can exploit, and so win for the wrong reason."""
        if not getattr(self.loss, "_is_residual", False) or getattr(self.loss, "support", None) is not None:
            return []
        errors = (self._y - self._f).reshape(len(self._y), -1)
        notes = []
        low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
        # Skew alone moves only one of the mean and the median from 0.
        offset = np.median([np.zeros_like(median), median, errors.mean(axis=0)], axis=0)
        off_centre = np.abs(offset) > max(0.2, 3 / np.sqrt(len(errors))) * (high - low)
        if off_centre.any():
            notes.append(
                f"The errors are off centre (median {number(median[off_centre][0])}), and the fitted scales "
                "and shapes absorb that. Unless the model is meant to predict a quantile or a mode, correct "
                "its offset and rank again."
            )
        values, counts = np.unique(errors, return_counts=True)
        if counts.max() >= max(10, errors.size / 20):
            notes.append(
                f"{counts.max() / errors.size:.0%} of the errors equal {number(values[counts.argmax()])}, "
                "and a density can win by putting a peak or an edge on such ties. If y is discrete, rank "
                "losses with support=Integers() or Finite."
            )
        return notes

    def _draw(self, figure: Figure | SubFigure) -> None:
        if self._y.ndim == 2 or is_discrete(self.loss):  # no single density of y - f to draw
            super()._draw(figure)
            return
        left, right = figure.subplots(1, 2)
        self._draw_ranking(left)
        usual = [name for name in ("SquaredError", "AbsoluteError") if name in self.names]
        drawn = list(dict.fromkeys([self.best, *usual, *self.names]))[:4]
        plots.densities(right, self._y - self._f, {name: self._error_density(name) for name in drawn})

    def _error_density(self, name: str) -> Any:
        """Return the density of y - f, averaged over predictions since it may depend on them."""
        f = self._f[:200, None]
        return lambda errors: np.exp(self.given(f, name).log_prob(f + errors)).mean(axis=0)


def _same(a: Floats, b: Floats) -> bool:
    return all(np.abs(a[:stop] - b[:stop]).max() < _SAME_DENSITY for stop in (100, None))


def _short(value: Any) -> str:
    if value is None:
        return ""
    if np.size(value) == 1:
        return number(float(np.asarray(value).item()))
    if np.ndim(value) == 1 and len(value) <= 4:
        return f"[{', '.join(map(number, value))}]"
    return f"<{'×'.join(map(str, np.shape(value)))}>"


def _shapes(loss: Loss) -> str:
    return ", ".join(f"{name}={_short(value)}" for name, value in loss._shape.items())
