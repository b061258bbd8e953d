"""Held-out log-probabilities for any training function."""

from __future__ import annotations

import copy
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Array, Seed
from gibbs._base.labels import Labels
from gibbs._base.storage import State, public
from gibbs._model.censored import Outcome, ends
from gibbs._stats import plots
from gibbs._stats.inputs import Floats, Indices, as_outcomes, encode_groups, own_generator
from gibbs._stats.report import Report, Table, number
from gibbs._stats.result import Canvas, Result

from .folds import Splits, Train, count_rows, make_splits, train_and_score


def cross_validate(
    train: Train, X: object, y: object, *, cv: Splits = 5, groups: ArrayLike | None = None, rng: Seed = None
) -> CrossValidation:
    """Score each row by a model that was trained without it.

    Parameters
    ----------
    train : callable
        ``train(X, y)`` returns a function from new X to a Distribution, as ``gibbs.fit(...).given`` is.
    X, y : array_like, data frame, sparse matrix or list
        Rows on the first axis. ``train`` gets them in their own type. ``y`` may be `Censored`.
    cv : int, splitter or iterable of (train, test)
        A number of random folds, a scikit-learn splitter, or pairs of row numbers.
    groups : array_like, optional
        A label for each row. With a number of folds, each group stays within one fold; a splitter is handed
        the labels. `compare` clusters its standard errors by them.
    rng : int or numpy.random.Generator, optional
        Draws the folds. Give each model the same seed, so that they meet the same folds.

    Returns
    -------
    CrossValidation
        An array of the held-out log-probability of each row, in the order of the data, ready for `compare`.
        A row that several splits hold out gets its mean. A row that none holds out (the start of a time
        series) is left out, and ``.rows`` lists those that remain.

    Examples
    --------
    >>> import gibbs, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 2))
    >>> y = X @ [1.0, -2.0] + rng.standard_t(2, size=300)
    >>> def trainer(loss):
    ...     return lambda X, y: gibbs.fit(loss, X, y).given
    >>> losses = {"normal": gibbs.SquaredError(), "t": gibbs.StudentT()}
    >>> scores = {name: gibbs.cross_validate(trainer(loss), X, y, rng=0) for name, loss in losses.items()}
    >>> scores["t"].shape, gibbs.compare(scores).best
    ((300,), 't')
    """
    n = count_rows(X, y)
    total, times, densities = np.zeros(n), np.zeros(n), np.zeros(n, np.intp)
    folds = []
    for index, (training, test) in enumerate(make_splits(cv, X, y, groups, own_generator(rng))):
        try:
            ((log_prob, counted),) = train_and_score(train, X, y, training, test)
        except Exception as error:
            error.add_note(
                f"This happened in fold {index} of cross_validate, with {len(training)} training rows."
            )
            raise
        np.add.at(total, test, log_prob)
        np.add.at(times, test, 1)
        densities[test] = -1 if counted is None else counted
        mean, stderr = mean_and_stderr(log_prob)
        counts = {"fold": index, "n_train": len(training), "n_test": len(test)}
        folds.append(counts | {"log_likelihood": mean, "stderr": stderr})
    rows = np.flatnonzero(times)
    result = (total[rows] / times[rows]).view(CrossValidation)
    result.rows, result._n_data, result._folds = rows, n, folds
    result._groups = None if groups is None else encode_groups(groups, n)
    result._densities = densities[rows] if densities.min() >= 0 else None
    if result._densities is not None and result._densities.any():
        result._moments = _moments(cast("Outcome", y))
    result._labels = Labels().check(X=X, y=y)
    return result


def _moments(y: Outcome) -> Floats:
    low = ends(as_outcomes(y))[0]
    finite = low[np.isfinite(low)]
    return np.array([finite.mean(), finite.std()])


def mean_and_stderr(values: Floats) -> tuple[float, float]:
    """Return the mean and its standard error, which is NaN for one value or an infinite one."""
    with np.errstate(invalid="ignore", over="ignore"):
        stderr = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
        return float(values.mean()), float(stderr)


@public
class CrossValidation(Result, np.ndarray):  # type: ignore[misc]
    """A NumPy array of held-out log-probabilities that prints as a table of its folds.

    Slices and arithmetic give plain arrays.

    Attributes
    ----------
    rows : ndarray of int
        The row of the data that each value belongs to.
    """

    rows: Indices
    _n_data: int
    _folds: list[dict[str, float]]
    _groups: Indices | None
    # As in `Scored`.
    _densities: Indices | None = None
    # The mean and standard deviation of a y that has densities, which tell it from a transformed one.
    _moments: Floats | None = None
    _labels = Labels()

    @property
    def _is_whole(self) -> bool:
        """False for what NumPy derives from it (a reshape, a sorted copy), whose rows are unknown."""
        return "rows" in self.__dict__

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __array_wrap__(self, array: Array, context: object = None, return_scalar: bool = False) -> Any:
        if array is self:  # an operation in place
            return self
        return array[()] if array.ndim == 0 else np.asarray(array)

    def __reduce__(self) -> tuple[object, ...]:
        if not self._is_whole:
            return np.asarray(self).__reduce__()  # type: ignore[return-value]
        return CrossValidation, (self.shape,), self.__getstate__()

    def _arguments(self) -> State:
        known = {"rows": self.rows, "n_data": self._n_data, "folds": self._folds, "groups": self._groups}
        return {"log_prob": np.asarray(self), "densities": self._densities, "moments": self._moments, **known}

    def _restore(self, arguments: State) -> None:
        self[...], self.rows = arguments["log_prob"], arguments["rows"]
        self._n_data, self._folds, self._groups = arguments["n_data"], arguments["folds"], arguments["groups"]
        self._densities, self._moments = arguments.get("densities"), arguments.get("moments")

    def __deepcopy__(self, memo: object = None) -> CrossValidation:
        other = self.copy()
        other.__dict__.update(copy.deepcopy(self.__dict__))
        return other

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return super().__repr__() if self._is_whole else repr(np.asarray(self))

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._is_whole else None

    def _table(self) -> list[dict[str, object]]:
        return [dict(fold) for fold in self._folds]

    def _values(self) -> State:
        return {"log_likelihood": float(self.mean()), "rows": self.rows.tolist(), "log_prob": self.tolist()}

    def _report(self) -> Report:
        shown = self._folds[:20]
        header = ["fold", "training rows", "test rows", "log-lik/row", "std err"]
        bad = np.flatnonzero(~np.isfinite(self))
        return Report(
            f"Cross-validated log-likelihood: {number(self.mean())} nats per row, "
            f"on {len(self):,} of {self._n_data:,} rows",
            Table(header, [list(fold.values()) for fold in shown]),
            f"These are the first {len(shown)} of {len(self._folds)} folds."
            if shown != self._folds
            else None,
            f"Not finite: {bad.size} rows. The first is row {self.rows[bad[0]]}." if bad.size else None,
        )

    def _draw(self, figure: Canvas) -> None:
        means, stderrs = np.transpose([(fold["log_likelihood"], fold["stderr"]) for fold in self._folds])
        plots.folds(figure.subplots(), means, stderrs, float(self.mean()))
