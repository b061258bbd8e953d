"""Training and held-out surprise against the number of training rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gibbs._base.arrays import Seed
from gibbs._base.storage import State, public
from gibbs._stats import plots
from gibbs._stats.inputs import Floats, Indices, as_floats, own_generator
from gibbs._stats.report import Report, Table, number
from gibbs._stats.result import Canvas, Result

from .cross_validation import mean_and_stderr
from .folds import Splits, Train, make_splits, train_and_score


def learning_curve(
    train: Train,
    X: object,
    y: object,
    *,
    sizes: ArrayLike | None = None,
    cv: Splits = 5,
    groups: ArrayLike | None = None,
    rng: Seed = None,
) -> LearningCurve:
    """Measure the mean surprise, -log p, on training and held-out rows as the training set grows.

    In each fold the model is trained on nested random subsets of the training rows, and always scored on the
    same test rows.

    Parameters
    ----------
    train, X, y, cv, groups, rng
        As in `cross_validate`.
    sizes : array_like, optional
        Numbers of training rows, or floats in (0, 1] for shares of the most that every fold has. By default
        up to five sizes, each twice the last, that end at that most; of these, any that is too small
        for ``train``, which then raises a ValueError, is left out.

    Returns
    -------
    LearningCurve

    Examples
    --------
    >>> import gibbs, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 8))
    >>> y = X.sum(axis=1) + rng.normal(size=500)
    >>> train = lambda X, y: gibbs.fit(gibbs.SquaredError(), X, y).given
    >>> curve = gibbs.learning_curve(train, X, y, rng=0)
    >>> curve.sizes.tolist()
    [25, 50, 100, 200, 400]
    >>> bool(curve.held_out[0] > curve.held_out[-1] > curve.train[-1])
    True
    """
    generator = own_generator(rng)
    splits = make_splits(cv, X, y, groups, generator)
    counts = _training_sizes(sizes, min(len(training) for training, _ in splits))
    surprise = np.empty((2, len(counts), len(splits)))
    first, refusal = 0, None
    for fold, (training, test) in enumerate(splits):
        shuffled = generator.permutation(training)
        for step, count in list(enumerate(counts))[first:]:
            rows = np.sort(shuffled[:count])
            try:
                scores = train_and_score(train, X, y, rows, rows, test)
            except Exception as error:
                if sizes is None and isinstance(error, ValueError) and count < counts[-1]:
                    first, refusal = step + 1, f"Sizes up to {count:,} are left out, as train failed: {error}"
                    continue
                error.add_note(
                    f"This happened in fold {fold} of learning_curve, with {count} training rows. "
                    "If that is too few, choose sizes=."
                )
                raise
            surprise[:, step, fold] = [-scored.log_prob.mean() for scored in scores]
    return LearningCurve(counts[first:], surprise[0, first:], surprise[1, first:], refusal)


def _training_sizes(sizes: ArrayLike | None, most: int) -> Indices:
    if sizes is None:
        halves = most >> np.arange(5)
        return halves[halves >= min(most, 20)][::-1]
    values = as_floats(sizes, "sizes")
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"sizes must be a non-empty list of numbers, not {sizes!r}")
    if np.asarray(sizes).dtype.kind == "f" and np.all((values > 0) & (values <= 1)):
        values = np.maximum(np.round(values * most), 1)
    bad = ~((values >= 1) & (values <= most) & (values == np.round(values)))
    if bad.any():
        raise ValueError(
            f"sizes must be whole numbers from 1 to {most}, the training rows of the smallest fold, "
            f"or all be shares in (0, 1]; found {values[bad][0]:g}"
        )
    return np.unique(values).astype(np.intp)


@public
class LearningCurve(Result):
    """Mean surprise in nats per row against training size, as `learning_curve` returns it.

    Attributes
    ----------
    sizes : ndarray of int
        The numbers of training rows, ascending.
    train, held_out : ndarray
        The surprise at each size, averaged over the folds.
    train_stderr, held_out_stderr : ndarray
        Standard errors from the spread between folds; NaN for a single split. Folds share training rows, so
        these run low at the largest sizes.
    """

    def __init__(self, sizes: Indices, train: Floats, held_out: Floats, refusal: str | None = None) -> None:
        self.sizes, self._refusal = sizes, refusal
        self._train_by_fold, self._held_out_by_fold = train, held_out
        self.train, self.train_stderr = np.transpose([mean_and_stderr(folds) for folds in train])
        self.held_out, self.held_out_stderr = np.transpose([mean_and_stderr(folds) for folds in held_out])

    def _arguments(self) -> State:
        by_fold = {"train": self._train_by_fold, "held_out": self._held_out_by_fold}
        return {"sizes": self.sizes, **by_fold, "refusal": self._refusal}

    def _table(self) -> list[dict[str, object]]:
        names = ("train", "train_stderr", "held_out", "held_out_stderr")
        return [
            {"size": int(size), **{name: float(getattr(self, name)[step]) for name in names}}
            for step, size in enumerate(self.sizes)
        ]

    def _values(self) -> State:
        return {"folds": self._held_out_by_fold.shape[1]}

    def _report(self) -> Report:
        folds = self._held_out_by_fold.shape[1]
        columns = (
            self.train,
            self.train_stderr,
            self.held_out,
            self.held_out_stderr,
            self.held_out - self.train,
        )
        rows = [[size, *map("{:.4f}".format, row)] for size, *row in zip(self.sizes, *columns, strict=True)]
        return Report(
            f"Surprise in nats per row (lower is better), over {folds} {'fold' if folds == 1 else 'folds'}",
            Table(["training rows", "training", "std err", "held out", "std err", "gap"], rows, left=()),
            self._last_step(),
            self._refusal,
        )

    def _last_step(self) -> str | None:
        if not np.isfinite(self._held_out_by_fold).all():
            return "Some held-out surprise is not finite: a model gave NaN, or called an outcome impossible."
        if min(self._held_out_by_fold.shape) < 2:
            return None
        change, stderr = mean_and_stderr(self._held_out_by_fold[-1] - self._held_out_by_fold[-2])
        return (
            f"From {self.sizes[-2]:,} to {self.sizes[-1]:,} training rows the held-out surprise "
            f"{'rose' if change > 0 else 'fell'} by {number(abs(change), 3)} ± {number(stderr, 2)}."
        )

    def _draw(self, figure: Canvas) -> None:
        curves = {
            "training": (self.train, self.train_stderr),
            "held out": (self.held_out, self.held_out_stderr),
        }
        plots.learning_curve(figure.subplots(), self.sizes, curves)
