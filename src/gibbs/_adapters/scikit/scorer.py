"""The held-out log-likelihood, as a score for searches."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from gibbs._adapters.scikit import shared
from gibbs._adapters.scikit.linear import GibbsClassifier
from gibbs._base.storage import public_in


@public_in("gibbs.sklearn")
def log_likelihood_scorer(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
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
    while not isinstance(estimator, shared.DistributionMixin | GibbsClassifier):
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
    weights = shared.checked_weights(sample_weight, len(values))
    return float(
        values.mean() if weights is None else np.average(values[weights > 0], weights=weights[weights > 0])
    )
