"""scikit-learn estimators that predict distributions, and a scorer of their log-likelihood."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

import gibbs
from gibbs._adapters import require

require("sklearn", "sklearn", "gibbs.sklearn")

from scipy.special import log_softmax, softmax  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin  # noqa: E402
from sklearn.model_selection import check_cv  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils import check_array, column_or_1d, get_tags, indexable  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.parallel import Parallel, delayed  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

from gibbs._adapters import estimators  # noqa: E402
from gibbs._stats.fitting import estimate_linear, estimate_noise  # noqa: E402

__all__ = ["GibbsClassifier", "GibbsRegressor", "NoiseRegressor", "log_likelihood_scorer"]


class GibbsRegressor(estimators.DistributionMixin, RegressorMixin, BaseEstimator):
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
        scale: Any = None,
        learn: Any = (),
        ridge: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        self.loss = loss
        self.scale = scale
        self.learn = learn
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of 2 is a repeated row."""
        loss = estimators.regression_loss(self.loss)
        matrix, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        X = estimators.with_columns(matrix, X)
        self.fit_ = _fit_linear(self, loss, X, y, sample_weight, scale=self.scale, learn=self.learn)
        self.coef_, self.intercept_ = self.fit_.coef.T, self.fit_.intercept
        self.loss_, self.scale_ = self.fit_.loss, self.fit_.scale
        return self

    def predict_dist(self, X: Any) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row."""
        check_is_fitted(self)
        return self.fit_.given(validate_data(self, X, reset=False))

    def predict(self, X: Any) -> Any:
        """The mean of each row's distribution, or its median where the tails are too heavy for a mean.

        Under an asymmetric loss, a bounded support or a link, as in `gibbs.Poisson`, that is not the linear
        predictor, which is ``fit_.predict(X)``.
        """
        p = estimators.by_output(self.predict_dist(X))
        mean = p.mean()
        if np.isfinite(mean).all():
            return mean
        # A loss on vectors is symmetric about f.
        return np.where(np.isfinite(mean), mean, p._args[0] if p.event_shape else p.icdf(0.5))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        outcome = getattr(self.loss, "_outcome", "real")
        tags.target_tags.multi_output = True
        tags.target_tags.single_output = outcome != "vector"
        tags.target_tags.positive_only = outcome in ("count", "binary")
        return tags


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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of 2 is a repeated row; a class with no weight gets probability 0."""
        matrix, y = validate_data(self, X, y)
        X = estimators.with_columns(matrix, X)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        weights = estimators.checked_weights(sample_weight, len(y))
        present = np.bincount(labels, weights) > 0
        if present.sum() < 2:
            raise ValueError(
                f"y must have at least 2 classes with a weight; got 1 class, {classes[present][0]!r}"
            )
        labels = np.maximum(np.cumsum(present) - 1, 0)[labels]
        self.fit_ = _fit_linear(self, gibbs.CrossEntropy(), X, labels, weights, symmetric=True)
        rows = np.vstack([np.zeros(X.shape[1] + 1), np.column_stack([self.fit_.intercept, self.fit_.coef.T])])
        if len(classes) == 2:
            table = rows[1:]
        else:
            table = np.zeros((len(classes), rows.shape[1]))
            table[present], table[~present, 0] = rows - rows.mean(axis=0), -np.inf
        self.classes_, self.intercept_, self.coef_ = classes, table[:, 0], table[:, 1:]
        return self

    def decision_function(self, X: Any) -> Any:
        """The logit of each class; for two classes, that of the second relative to the first."""
        check_is_fitted(self)
        logits = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def _logits(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def predict(self, X: Any) -> Any:
        """The most probable class of each row."""
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of ``classes_``."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return log_softmax(self._logits(X), axis=1)

    def predict_dist(self, X: Any) -> gibbs.Distribution:
        """The `gibbs.Distribution` of each row's position in ``classes_``."""
        return gibbs.CrossEntropy().given(self._logits(X))

    def score_samples(self, X: Any, y: Any = None) -> Any:
        """The log-probability of each row's label: −inf for one that is not in ``classes_``.

        Without ``y``, as scikit-learn calls it, this is the value that the model expects: minus the entropy.
        """
        p = self.predict_dist(X)
        if y is None:
            return -p.entropy()
        y = column_or_1d(y)
        if y.shape != p.batch_shape:
            raise ValueError(f"y has {len(y)} rows, but X has {p.batch_shape[0]}")
        matches = y[:, None] == self.classes_
        return np.where(matches.any(axis=1), p.log_prob(matches.argmax(axis=1)), -np.inf)


class NoiseRegressor(estimators.DistributionMixin, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Any regressor, with a noise distribution fitted to its cross-validated errors.

    Errors on the training rows would be too small. The regressor is then fitted again, to all rows.

    Parameters
    ----------
    estimator
        The regressor. It gets X as it is given.
    loss
        A gibbs loss whose f is in the units of y. None is `gibbs.SquaredError`.
    learn
        The names of the shapes to learn, besides the scale.
    cv
        The number of folds, which are not shuffled, or any scikit-learn splitter.
    n_jobs
        How many folds are fitted at once.

    Attributes
    ----------
    estimator_
        The regressor, fitted to all rows.
    loss_, scale_, fit_
        The loss with its learned shapes, the scale, and the `gibbs.Fit` of the noise without its data.

    Examples
    --------
    >>> from gibbs.sklearn import NoiseRegressor
    >>> from sklearn.dummy import DummyRegressor
    >>> model = NoiseRegressor(DummyRegressor(), gibbs.AbsoluteError(), cv=2)
    >>> round(model.fit(np.zeros((4, 1)), [0.0, 2.0, 4.0, 6.0]).scale_, 6)
    4.0
    """

    def __init__(
        self,
        estimator: Any,
        loss: gibbs.Loss | None = None,
        *,
        learn: Any = (),
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.learn = learn
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the noise and the regressor. Both use the weights; ``groups`` goes to the splitter."""
        loss = estimators.regression_loss(self.loss)
        if loss._outcome not in ("real", "vector"):
            raise ValueError(
                f"loss must take predictions in the units of y, but {loss!r} has a link function"
            )
        if y is None:
            raise ValueError("NoiseRegressor requires y to be passed, but the target y is None")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        weights = estimators.checked_weights(sample_weight, len(y))
        X, y, groups = indexable(X, y, groups)
        folds = list(check_cv(self.cv).split(X, y, groups))
        self.estimator_ = estimators.fitted_clone(self.estimator, X, y, weights)
        predict = delayed(estimators.held_out_predictions)
        parts = Parallel(self.n_jobs)(predict(self.estimator, X, y, weights, *fold) for fold in folds)
        f, rows = np.concatenate(parts), np.concatenate([np.arange(len(y))[test] for _, test in folds])
        if weights is not None or len(rows) > len(y):
            # A row that is held out several times still counts once.
            weights = (1.0 if weights is None else weights[rows]) / np.bincount(rows)[rows]
        held_out = y[rows].reshape(f.shape)
        self.fit_ = estimate_noise(
            loss, held_out, f, learn=self.learn, weights=weights, lenient=True
        )._detached()
        self.loss_, self.scale_ = self.fit_.loss, self.fit_.scale
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict(self, X: Any) -> Any:
        """The regressor's own predictions f."""
        check_is_fitted(self, "fit_")
        return self.estimator_.predict(X)

    def predict_dist(self, X: Any) -> gibbs.Distribution:
        """The `gibbs.Distribution` of y for each row."""
        f = self.predict(X)
        return self.fit_.given(f)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.regressor_tags = inner.regressor_tags or tags.regressor_tags
        tags.non_deterministic = inner.non_deterministic
        return tags


def log_likelihood_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The mean log-likelihood of held-out rows, for ``scoring=``. Higher is better.

    Unlike an error, it ranks whole distributions, so a grid search can choose the loss itself. ``estimator``
    is one of this module's, or a pipeline or a search that ends in one.

    Examples
    --------
    >>> from gibbs.sklearn import GibbsRegressor, log_likelihood_scorer
    >>> from sklearn.model_selection import GridSearchCV
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.normal(size=(300, 1)), rng.standard_t(2, size=300)
    >>> losses = {"loss": [gibbs.SquaredError(), gibbs.StudentT()]}
    >>> GridSearchCV(GibbsRegressor(), losses, scoring=log_likelihood_scorer).fit(X, y).best_params_
    {'loss': StudentT(df=4.0)}
    """
    while not isinstance(estimator, estimators.DistributionMixin | GibbsClassifier):
        if isinstance(estimator, Pipeline):
            X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            raise TypeError(
                f"{type(estimator).__name__} predicts no distribution; wrap a regressor in NoiseRegressor"
            )
    if y is None:
        raise ValueError("log_likelihood_scorer needs y")
    values = estimator.score_samples(X, y)
    weights = estimators.checked_weights(sample_weight, len(values))
    return float(
        values.mean() if weights is None else np.average(values[weights > 0], weights=weights[weights > 0])
    )


def _fit_linear(model: Any, loss: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> gibbs.Fit:
    if not isinstance(model.fit_intercept, bool | np.bool_):
        raise TypeError(f"fit_intercept must be True or False; got {model.fit_intercept!r}")
    options |= {"ridge": model.ridge, "intercept": model.fit_intercept, "lenient": True}
    weights = estimators.checked_weights(sample_weight, len(y))
    return estimate_linear(loss, X, y, weights=weights, **options)._detached()
