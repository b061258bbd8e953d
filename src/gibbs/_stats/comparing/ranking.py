"""The result of ranking losses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Values
from gibbs._base.deferred import adapter_of, is_deferred
from gibbs._base.labels import Labels
from gibbs._base.storage import State, public
from gibbs._distribution.distribution import Distribution, Loss, with_labels
from gibbs._distribution.likelihood import batch_of, labels_of
from gibbs._model.loss import family_of
from gibbs._stats import plots
from gibbs._stats.inputs import Floats, Indices, as_floats, gives_masses
from gibbs._stats.predictions import with_outputs
from gibbs._stats.report import Report, Table, number
from gibbs._stats.result import Canvas

from .candidate_fit import Fitted, on_link
from .comparison import Comparison

_SAME_DENSITY = 1e-6  # nats in every row


@public
class Ranking(Comparison):
    """Losses ranked by cross-fitted log-likelihood, as `rank_losses` returns them.

    It has all that a `Comparison` has, and the following.

    Attributes
    ----------
    loss : Loss
        The best loss, with its shapes fitted to all the rows.
    scale : float or ndarray
        Its scale, or None if it has none or if that follows ``scale_X``.
    losses, scales : dict
        The same for every candidate that was fitted, by name.
    shifts : dict of name to float
        For a candidate whose f is not the link of its mean, what is added to the link of the predictions, if
        they plainly are not of its own centre. It counts as a parameter, and is learned if it gains more
        than log n nats, for up to 32 outputs.
    failed : dict of name to str
        The candidates that could not be fitted, each with the reason.
    """

    _figure_size = (11.0, 4.2)

    def __init__(
        self,
        fitted: dict[str, Fitted],
        failed: dict[str, str],
        groups: Indices | None,
        rows: Indices,
        y: Floats,
        f: Floats,
        outputs: Mapping[str, list[str]] | None = None,
        linked: Sequence[str] = (),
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
        self.shifts = {name: one.shift for name, one in fitted.items() if one.shift is not None}
        self.failed = failed
        self._fitted = {name: one._replace(log_prob=np.empty(0)) for name, one in fitted.items()}
        self._linked = [name for name in linked if not family_of(self.losses[name]).predicts_y]
        self._parameters = {name: fitted[name].parameters for name in self.names}
        self._y, self._f, self._outputs = y, f, dict(outputs or {})

    def given(
        self, f: ArrayLike, name: str | None = None, *, scale_X: ArrayLike | None = None, **shape: ArrayLike
    ) -> Distribution:
        """Return the Distribution of y under the best loss or the one named.

        ``f`` and ``scale_X`` are read as they were by `rank_losses`, and ``shape`` is as in `Loss.given`.
        """
        name = self.best if name is None else name
        self._require_names(name)
        if (scale_X is not None) != any(one.model for one in self._fitted.values()):
            raise ValueError(
                "this ranking " + ("needs scale_X for the new rows" if scale_X is None else "has no scale_X")
            )
        family, labels = family_of(self.losses[name]), Labels()
        by_output = int(self._y.ndim == 2 and family.is_scalar)
        if name in self._linked:
            labels = family.labelled(labels, by_output, {"f": f})
            Labels().check(f=f, scale_X=scale_X)
            link = partial(on_link, family)
            f = (
                adapter_of(f).read("f", f).map_blocks(link, dtype=float)
                if is_deferred(f)
                else link(as_floats(f, "f"))
            )
        p = self._fitted[name].given(f, scale_X, **shape)
        p = type(p)(p.loss, batch_of(p).args, by_output, labels_of(p))
        if by_output > np.ndim(batch_of(p).args[0]):
            raise ValueError(f"f needs a last axis for the {self._y.shape[1]} outputs")
        return with_outputs(with_labels(p, labels), self._outputs)

    def _arguments(self) -> State:
        fitted = [
            [name, self._fitted[name]._replace(log_prob=own.rows)] for name, own in self._scores.items()
        ]
        rows = {
            "groups": self._groups,
            "rows": self._rows,
            "y": self._y,
            "f": self._f,
            "linked": self._linked,
        }
        return {"fitted": fitted, "failed": list(self.failed.items()), "outputs": self._outputs, **rows}

    def _restore(self, arguments: State) -> None:
        fitted = {name: Fitted(**fields) for name, fields in arguments.pop("fitted")}
        Ranking.__init__(self, fitted, dict(arguments.pop("failed")), **arguments)

    def _table(self) -> list[dict[str, object]]:
        rows = super()._table()
        for row in rows:
            del row["runs"], row["run_std"]
            name = str(row["name"])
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
        shapes = _shapes(self.loss)
        called = (
            f"{self.best}({shapes})" if self.best.isidentifier() else self.best + f", {shapes}" * bool(shapes)
        )
        text = f"Train with {called}{scale}: {'these are .loss and .scale' if scale else 'this is .loss'}."
        if self.best in self._linked:
            shift = f", plus {_short(self.shifts[self.best])}" if self.best in self.shifts else ""
            text += f" Its f is the link of these predictions{shift}, which .given() applies."
        tied = self._tied_with_best()
        if tied:
            text += f" These rows cannot tell it from {', '.join(tied)}."
            simplest = min(tied, key=self._parameters.__getitem__)
            if self._parameters[simplest] < self._parameters[self.best]:
                text += f" {simplest} has fewer parameters."
        return text

    def _cautions(self) -> list[str]:
        """Faults of the errors that a shape can exploit, and so win for the wrong reason."""
        if self.best in self.shifts:
            return [
                f"The shift lets the predictions be the mean of {self.best}, but it also absorbs any bias. "
                "If they are biased, correct that and rank again."
            ]
        if not family_of(self.loss).is_location_scale or not len(self._y):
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
        if self._y.min() >= 0 >= self._f.min():
            notes.append("y is never negative, but the families for amounts need predictions above 0.")
        values, counts = np.unique(errors, return_counts=True)
        if counts.max() >= max(10, errors.size / 20):
            notes.append(
                f"{counts.max() / errors.size:.0%} of the errors equal {number(values[counts.argmax()])}, "
                "and a density can win by putting a peak or an edge on such ties. If y is discrete, rank "
                "losses with support=Integers() or Finite."
            )
        return notes

    def _draw(self, figure: Canvas) -> None:
        has_masses = any(gives_masses(loss) or family_of(loss).has_atom for loss in self.losses.values())
        is_modelled = any(one.model for one in self._fitted.values())
        if self._y.ndim == 2 or not len(self._y) or has_masses or is_modelled:  # no one density of y - f
            super()._draw(figure)
            return
        left, right = figure.subplots(1, 2)
        self._draw_ranking(left)
        usual = [name for name in ("SquaredError", "AbsoluteError") if name in self.names]
        drawn = list(dict.fromkeys([self.best, *usual, *self.names]))[:4]
        plots.densities(right, self._y - self._f, {name: self._error_density(name) for name in drawn})

    def _error_density(self, name: str) -> Callable[[Floats], Floats]:
        """Return the density of y - f, averaged over predictions since it may depend on them."""
        f = self._f[:200, None]
        return lambda errors: np.exp(self.given(f, name).log_prob(f + errors)).mean(axis=0)


def _same(a: Floats, b: Floats) -> bool:
    return all(np.abs(a[:stop] - b[:stop]).max() < _SAME_DENSITY for stop in (100, None))


def _short(value: Values | None) -> str:
    if value is None:
        return ""
    if np.size(value) == 1:
        return number(float(np.asarray(value).item()))
    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) <= 4:
        return f"[{', '.join(map(number, value))}]"
    return f"<{'×'.join(map(str, np.shape(value)))}>"


def _shapes(loss: Loss) -> str:
    return ", ".join(f"{name}={_short(value)}" for name, value in loss.shape.items())
