"""Linear models by maximum likelihood, for regression and for classification."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import gibbs
from gibbs._adapters.scikit import shared
from gibbs._base.arrays import Array
from gibbs._base.storage import public_in
from gibbs._distribution.likelihood import batch_of
from gibbs._model.censored import Outcome
from gibbs._model.loss import family_of, with_shape
from gibbs._stats.fitting import estimate_linear


@public_in("gibbs.sklearn")
class GibbsRegressor(shared.DistributionMixin, RegressorMixin, BaseEstimator):
    """A linear model and its noise, fitted by maximum likelihood under any loss.

    Where `gibbs.fit` refuses degenerate data, such as collinear columns or an exact fit, this gives a
    `gibbs.ConvergenceWarning` and the coefficients of least norm.

    Parameters
    ----------
    loss
        A gibbs loss. None is `gibbs.SquaredError`.
    scale, learn, ridge
        As in `gibbs.fit`: the scale is learned unless it is fixed here, and ``learn`` names shapes.
    fit_intercept
        Whether the model has an intercept.

    Attributes
    ----------
    coef_, intercept_
        Of the linear predictor f. For k outputs their shapes are (k, p) and (k,).
    loss_, scale_
        The loss with its learned shapes, and the scale.
    fit_
        The `gibbs.Fit`, without the data, for its summary, standard errors and Wald tests.

    Examples
    --------
    >>> from gibbs.sklearn import GibbsRegressor
    >>> X = np.arange(9.0)[:, None]
    >>> y = 1 + 2 * X[:, 0] + [0, 0.5, 0, -0.5, 0, 0.5, 90, -0.5, 0]
    >>> GibbsRegressor(gibbs.AbsoluteError()).fit(X, y).predict([[10.0]]).round(6)
    array([21.])
    """

    def __init__(
        self,
        loss: gibbs.Loss | None = None,
        *,
        scale: ArrayLike | None = None,
        learn: Sequence[str] | None = None,
        ridge: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        self.loss = loss
        self.scale = scale
        self.learn = learn
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(
        self,
        X: ArrayLike,
        y: Outcome,
        sample_weight: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. A weight of 2 is a repeated row, and ``y`` may be `gibbs.Censored`.

        ``trials`` gives each row's for a binomial loss. New rows then need theirs too.
        """
        loss = shared.regression_loss(self.loss)
        if trials is not None:
            if "trials" not in loss.shape:
                raise TypeError(f"trials is for a binomial loss; got {loss!r}")
            loss = with_shape(loss, trials=trials)
        X, y = shared.validated(self, X, y, multi_output=True, y_numeric=True)
        self.fit_ = _fit_linear(self, loss, X, y, sample_weight, self.scale, self.learn)
        self.coef_, self.intercept_ = self.fit_.coef.T, self.fit_.intercept
        self.loss_, self.scale_ = self.fit_.loss, self.fit_.scale
        return self

    def predict_dist(self, X: ArrayLike, trials: ArrayLike | None = None) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        return self.fit_.given(X) if trials is None else self.fit_.given(X, trials=trials)

    def predict(self, X: ArrayLike, trials: ArrayLike | None = None) -> Array:
        """The mean of each row's distribution, or its median where the tails are too heavy for a mean.

        Under an asymmetric loss, a bounded support or a link, as in `gibbs.Poisson`, that is not the linear
        predictor, which is ``fit_.predict(X)``.
        """
        p = shared.by_output(self.predict_dist(X, trials))
        mean = p.mean()
        if np.isfinite(mean).all():
            return mean
        # A loss on vectors is symmetric about f.
        return np.where(np.isfinite(mean), mean, batch_of(p).args[0] if p.event_shape else p.icdf(0.5))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = family_of(self.loss) if isinstance(self.loss, gibbs.Loss) else None
        tags.target_tags.multi_output = True
        tags.target_tags.single_output = not (family and family.has_vectors)
        tags.target_tags.positive_only = bool(
            family and not family.predicts_y and family.support.limits[0] >= 0
        )
        return tags


@public_in("gibbs.sklearn")
class GibbsClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression, binary or multinomial, by maximum likelihood.

    On separated classes or collinear columns it gives a `gibbs.ConvergenceWarning` and finite coefficients of
    least norm. A ridge penalty removes the cause.

    Parameters
    ----------
    ridge
        Takes ``ridge / 2 * sum(coef_**2)`` from the log-likelihood: scikit-learn's ``1 / C``.
    fit_intercept
        Whether the model has an intercept.

    Attributes
    ----------
    classes_
        The labels, sorted.
    coef_, intercept_
        As in scikit-learn: one row for two classes, and else one for each class, summing to zero.
    fit_
        The `gibbs.Fit`, without the data. Its coefficients are relative to the first class.

    Examples
    --------
    >>> from gibbs.sklearn import GibbsClassifier
    >>> X, y = [[0], [0], [0], [0], [1], [1]], ["no", "no", "no", "yes", "no", "yes"]
    >>> GibbsClassifier().fit(X, y).predict_proba([[0], [1]]).round(6)
    array([[0.75, 0.25],
           [0.5 , 0.5 ]])
    """

    def __init__(self, ridge: float = 0.0, *, fit_intercept: bool = True) -> None:
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight of 2 is a repeated row; a class with no weight gets probability 0."""
        X, y = shared.validated(self, X, y)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        weights = shared.checked_weights(sample_weight, len(y))
        present = np.bincount(labels, weights) > 0
        if present.sum() < 2:
            raise ValueError(
                f"y must have at least 2 classes with a weight; got 1 class, {classes[present][0]!r}"
            )
        labels = np.maximum(np.cumsum(present) - 1, 0)[labels]
        self.fit_ = _fit_linear(self, gibbs.CrossEntropy(), X, labels, weights)
        rows = np.vstack(
            [np.zeros(self.n_features_in_ + 1), np.column_stack([self.fit_.intercept, self.fit_.coef.T])]
        )
        if len(classes) == 2:
            table = rows[1:]
        else:
            table = np.zeros((len(classes), rows.shape[1]))
            table[present], table[~present, 0] = rows - rows.mean(axis=0), -np.inf
        self.classes_, self.intercept_, self.coef_ = classes, table[:, 0], table[:, 1:]
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """The logit of each class; for two classes, that of the second relative to the first."""
        check_is_fitted(self)
        logits = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def _logits(self, X: ArrayLike) -> Array:
        scores = self.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each row."""
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each of ``classes_``."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def predict_dist(self, X: ArrayLike) -> gibbs.Distribution:
        """The `gibbs.Distribution` of each row's position in ``classes_``."""
        return gibbs.CrossEntropy().given(self._logits(X))

    def score_samples(self, X: ArrayLike, y: ArrayLike | None = None) -> Array:
        """The log-probability of each row's label: −inf for one that is not in ``classes_``.

        Without ``y``, as scikit-learn calls it, this is the value that the model expects: minus the entropy.
        """
        p = self.predict_dist(X)
        if y is None:
            return -p.entropy()
        labels = column_or_1d(y)
        if labels.shape != p.batch_shape:
            raise ValueError(f"y has {len(labels)} rows, but X has {p.batch_shape[0]}")
        matches = labels[:, None] == self.classes_
        return np.where(matches.any(axis=1), p.log_prob(matches.argmax(axis=1)), -np.inf)


def _fit_linear(
    model: GibbsRegressor | GibbsClassifier,
    loss: gibbs.Loss,
    X: ArrayLike,
    y: Array,
    sample_weight: ArrayLike | None,
    scale: ArrayLike | None = None,
    learn: Sequence[str] | None = (),
) -> gibbs.Fit:
    if not isinstance(model.fit_intercept, bool | np.bool_):
        raise TypeError(f"fit_intercept must be True or False; got {model.fit_intercept!r}")
    weights = shared.checked_weights(sample_weight, len(y))
    estimate = partial(estimate_linear, intercept=model.fit_intercept, ridge=model.ridge, lenient=True)
    return shared.without_data(
        estimate(loss, X, y, scale=scale, learn=learn, weights=weights, symmetric=family_of(loss).has_classes)
    )
