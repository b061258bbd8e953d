"""Which model is better on held-out rows, and is the difference more than chance?"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gibbs._base.storage import State, public
from gibbs._model.censored import Outcome
from gibbs._stats import plots
from gibbs._stats.inputs import Floats, Indices, least, require_count
from gibbs._stats.report import Report, Table, number, probability
from gibbs._stats.result import SIGNIFICANCE, Canvas, Result

from .paired import Difference, PairedTest, Scores, holm
from .score_table import Model, read_scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def compare(
    models: Mapping[str, Model],
    y: Outcome | None = None,
    *,
    groups: ArrayLike | None = None,
    log_jacobian: Mapping[str, ArrayLike] | None = None,
) -> Comparison:
    """Rank models by their mean held-out log-probability, with paired standard errors.

    Parameters
    ----------
    models : mapping of name to Distribution or array_like
        Each model's distribution of the same held-out rows, or its log-probability of each, or the output
        of `cross_validate`. A list of them stands for independent training runs, whose spread then enters
        the standard errors.
    y : array_like or Censored, optional
        The held-out outcomes, on which every distribution is scored. A row's coordinates are summed.
    groups : array_like, optional
        A label for each row. Rows of a group (a patient, a document, a month) may be dependent, and the
        standard errors are clustered by it. By default, the groups that `cross_validate` was given.
    log_jacobian : mapping of name to array_like, optional
        For log-probabilities of z = g(y), ``log|g'(y)|`` per row. It is added to them, which
        makes them densities of y. For a model of ``log(y)`` it is ``-log(y)``.

    Returns
    -------
    Comparison

    Raises
    ------
    ValueError
        If a log-probability is NaN or infinite, or the lengths differ. The message names the model and row.
        Also if one group holds more than two thirds of the rows, if one model is known to give a row a
        probability and another a density, or if two were cross-validated on different variables.

    Examples
    --------
    >>> import gibbs, numpy as np
    >>> y = np.random.default_rng(0).laplace(size=2000)
    >>> result = gibbs.compare({
    ...     "normal": gibbs.SquaredError().given(0.0, scale=2.0),
    ...     "Laplace": gibbs.AbsoluteError().given(0.0),
    ... }, y)
    >>> result.best, result.pvalue["normal"] < 0.001
    ('Laplace', True)
    """
    return Comparison(*read_scores(models, y, groups, log_jacobian))


@public
class Comparison(Result):
    """Models ranked by held-out log-likelihood, as `compare` returns them. All values are in nats per row.

    Attributes
    ----------
    best : str
        The name of the model with the highest mean.
    names : list of str
        Every model, best first.
    n : int
        The number of rows.
    log_likelihood : dict of name to float
        The mean log-probability, over rows and runs.
    difference, stderr : dict of name to float
        The model's mean minus the best's, and the paired standard error of that.
    pvalue : dict of name to float
        For the hypothesis that the model is as good as the best. It is adjusted by Holm's method over all
        pairs of models, since the best was picked from the same data.
    """

    def __init__(self, runs: Mapping[str, Floats], groups: Indices | None, rows: Indices | None) -> None:
        self._scores = {name: Scores(values, groups) for name, values in runs.items()}
        self._largest_share = 0.0 if groups is None else np.bincount(groups).max() / len(groups)
        self._groups, self._rows = groups, rows
        self.names = sorted(runs, key=lambda name: -self._scores[name].mean)
        self.best = self.names[0]
        self.n = self._scores[self.best].n
        self._tests = {
            (a, b): PairedTest(self._scores[a], self._scores[b])
            for a, b in itertools.combinations(self.names, 2)
        }
        adjusted = holm(np.array([test.pvalue for test in self._tests.values()]))
        self._adjusted = dict(zip(self._tests, adjusted.tolist(), strict=True))

        against_best = {name: self.pair(name, self.best) for name in self.names}
        self.log_likelihood = {name: self._scores[name].mean for name in self.names}
        self.difference = {name: pair.difference for name, pair in against_best.items()}
        self.stderr = {name: pair.stderr for name, pair in against_best.items()}
        self.pvalue = {name: pair.pvalue for name, pair in against_best.items()}

    def pair(self, a: str, b: str) -> Difference:
        """Return ``a`` minus ``b``: its ``.difference``, ``.stderr`` and adjusted ``.pvalue``."""
        self._require_names(a, b)
        if a == b:
            return Difference(0.0, 0.0, 1.0)
        key, sign = ((a, b), 1) if (a, b) in self._tests else ((b, a), -1)
        test = self._tests[key]
        return Difference(sign * test.difference + 0.0, test.stderr, self._adjusted[key])

    def deciding_rows(
        self, a: str | None = None, b: str | None = None, *, count: int = 5
    ) -> dict[int, float]:
        """Return the rows where two models differ most, each with ``a``'s log-probability minus ``b``'s.

        By default ``a`` is the best model and ``b`` the best of the others.
        """
        gaps = self._gaps(*self._two(a, b))
        largest = least(-np.abs(gaps), require_count(count, "count", 1))
        rows = largest if self._rows is None else self._rows[largest]
        return dict(zip(rows.tolist(), gaps[largest].tolist(), strict=True))

    def rows_needed(
        self,
        difference: float | None = None,
        a: str | None = None,
        b: str | None = None,
        *,
        alpha: float = 0.05,
        power: float = 0.8,
    ) -> float:
        """Return how many held-out rows like these would resolve a difference between two models.

        Parameters
        ----------
        difference : float, optional
            The true difference to detect, in nats per row. By default, the observed one.
        a, b : str, optional
            By default the best model and the best of the others.
        alpha, power : float
            The size of the two-sided test of this one pair, and its chance of detecting the difference.

        Returns
        -------
        int or inf
            Infinite if the difference is 0, or if the spread between training runs hides it on any number of
            rows. More runs are needed then.
        """
        a, b = self._two(a, b)
        if not 0 < alpha < power < 1:
            raise ValueError(f"need 0 < alpha < power < 1, not alpha={alpha} and power={power}")
        test = self._tests.get((a, b)) or self._tests[b, a]
        if difference is None:
            difference = test.difference
        elif not math.isfinite(difference):
            raise ValueError(f"difference must be finite, not {difference}")
        stderr = difference / float(special.ndtri(1 - alpha / 2) + special.ndtri(power))
        allowed = stderr * stderr - test.run_variance
        rows = self.n * test.row_variance / allowed if allowed > 0 else math.inf
        return max(math.ceil(rows), 2) if math.isfinite(rows) else math.inf

    def _arguments(self) -> State:
        runs = [[name, scores.runs] for name, scores in self._scores.items()]
        return {"runs": runs, "groups": self._groups, "rows": self._rows}

    def _restore(self, arguments: State) -> None:
        super()._restore(arguments | {"runs": dict(arguments["runs"])})

    def _require_names(self, *names: str | None) -> None:
        for name in names:
            if name not in self._scores:
                raise ValueError(f"there is no model {name!r}; the names are {self.names}")

    def _two(self, a: str | None, b: str | None) -> tuple[str, str]:
        if a is None:
            a = next((name for name in self.names if name != b), self.best)
        if b is None:
            b = next((name for name in self.names if name != a), self.best)
        self._require_names(a, b)
        if a == b:
            raise ValueError(f"two different models are needed, but both are {a!r}")
        return a, b

    def _gaps(self, a: str, b: str) -> Floats:
        return self._scores[a].rows - self._scores[b].rows

    def _tied_with_best(self) -> list[str]:
        unresolved = [name for name in self.names[1:] if self.pvalue[name] >= SIGNIFICANCE]
        return [name for name in unresolved if not self._undone_by_outliers(name)]

    def _undone_by_outliers(self, name: str) -> bool:
        """Whether a model is unresolved only because it loses hugely on a few rows and never wins hugely.

        One such row makes the standard error as large as the difference, however large. That is no tie.
        """
        if self.pvalue[name] < SIGNIFICANCE:
            return False
        gaps = self._gaps(self.best, name)
        return bool(min(gaps.max(), gaps.sum()) > 20 * max(-gaps.min(), 1.0))

    def _outlier_note(self) -> str | None:
        undone = [str(name) for name in self.names[1:] if self._undone_by_outliers(name)]
        if not undone:
            return None
        return (
            f"A large p-value is no sign of a tie for {', '.join(undone)}: a heavy loss on a few rows "
            "inflates the standard error. See deciding_rows()."
        )

    def _group_note(self) -> str | None:
        if self._largest_share <= 0.5:
            return None
        return (
            f"One group holds {self._largest_share:.0%} of the rows. The standard errors miss much of its "
            "share of the noise, so they and the p-values may be too small."
        )

    def _table(self) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "log_likelihood": self.log_likelihood[name],
                "difference": self.difference[name],
                "stderr": self.stderr[name],
                "pvalue": self.pvalue[name],
                "runs": self._scores[name].n_runs,
                "run_std": self._run_std(name),
            }
            for name in self.names
        ]

    def _run_std(self, name: str) -> float | None:
        means = self._scores[name].run_means
        return float(means.std(ddof=1)) if len(means) > 1 else None

    def _values(self) -> State:
        return {"best": self.best, "n": self.n}

    def _cells(self, name: str) -> list[object]:
        mean, gap, stderr = (_nats(of[name]) for of in (self.log_likelihood, self.difference, self.stderr))
        if name == self.best:
            return [name, mean, "best", None, None]
        return [name, mean, gap, stderr, probability(self.pvalue[name])]

    def _report(self) -> Report:
        header = ["model", "log-lik/row", "difference", "std err", "p (Holm)"]
        rows = [self._cells(name) for name in self.names]
        if any(scores.n_runs > 1 for scores in self._scores.values()):
            header += ["runs", "sd of runs"]
            for row, name in zip(rows, self.names, strict=True):
                spread = self._run_std(name)
                row += [self._scores[name].n_runs, None if spread is None else _nats(spread)]
        title = f"Held-out log-likelihood on {self.n:,} rows"
        if self._groups is not None:
            title += f", clustered in {self._scores[self.best].n_groups:,} groups"
        if len(self.names) == 1:
            return Report(title, Table(header, rows), self._group_note())
        notes = self._verdict(), self._group_note(), self._outlier_note(), self._influence()
        return Report(title, Table(header, rows), *notes)

    def _verdict(self) -> str:
        second = self.names[1]
        lead = f"{number(-self.difference[second], 3)} ± {number(self.stderr[second], 2)} nats per row"
        tied = self._tied_with_best()
        if max(self.pvalue[name] for name in self.names[1:]) < SIGNIFICANCE:
            return f"{self.best} is best: it leads {second} by {lead}."
        if not tied:
            return f"{self.best} leads {second} by {lead}, but the tests do not confirm that it is best."
        verdict = f"These rows cannot tell {self.best} from {', '.join(map(str, tied))}."
        if self.difference[second] == 0 or second not in tied:
            return verdict
        needed = self.rows_needed()
        if math.isinf(needed):
            return (
                f"{verdict} Its lead over {second}, {lead}, is within the spread of training runs: add runs."
            )
        if needed <= self.n:
            return verdict
        return f"{verdict} Its lead over {second}, {lead}, would take about {needed:,} rows to resolve."

    def _influence(self) -> str | None:
        best, second = self.names[:2]
        gaps = self._gaps(best, second)
        total = gaps.sum()
        if total <= 0:
            return None
        rows = ", ".join(f"{row} ({gap:+.3g})" for row, gap in self.deciding_rows().items())
        text = f"The rows where {best} and {second} differ most, of a total of {total:+.4g} nats: {rows}."
        reversing = int(np.argmax(np.cumsum(np.sort(gaps)[::-1]) > total)) + 1
        if gaps.min() < 0 and reversing <= max(self.n // 100, 1):
            text += (
                f" Leaving out {reversing} {'row' if reversing == 1 else 'rows'} would reverse their order."
            )
        return text

    def _draw_ranking(self, axes: Axes) -> None:
        best_mean = self.log_likelihood[self.best]
        runs = [self._scores[name].run_means - best_mean for name in self.names]
        margins = [0.0] + [self._tests[self.best, name].margin() for name in self.names[1:]]
        plots.ranking(axes, self.names, list(self.difference.values()), margins, runs)

    def _draw(self, figure: Canvas) -> None:
        self._draw_ranking(figure.subplots())


def _nats(value: float) -> str:
    """Format with fixed decimals, so that a column lines up, unless that hides or bloats the value."""
    return f"{value:.4f}" if value == 0 or 5e-5 <= abs(value) < 1e6 else f"{value:.1e}"
