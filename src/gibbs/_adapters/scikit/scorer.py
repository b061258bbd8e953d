"""The held-out log-likelihood, as a score for searches."""

from __future__ import annotations

import operator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from gibbs._adapters.scikit import shared
from gibbs._adapters.scikit.linear import GibbsClassifier
from gibbs._base.storage import public_in
from gibbs._model.censored import Outcome


@public_in("gibbs.sklearn")
def log_likelihood_scorer(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: Outcome,
    sample_weight: ArrayLike | None = None,
    trials: ArrayLike | None = None,
) -> float:
    """The mean log-likelihood of held-out rows, for ``scoring=``. Higher is better.

    Unlike an error, it ranks whole distributions, so a grid search can choose the loss itself. ``estimator``
    is one of this module's, or a pipeline or a search that ends in one.

    Under metadata routing it asks for ``sample_weight`` and ``trials``. Its ``set_score_request`` returns
    another scorer, which takes the weights of the name in ``sample_weight=`` or, given False, none.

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
    values = estimator.score_samples(X, y, **{} if trials is None else {"trials": trials})
    weights = shared.checked_weights(sample_weight, len(values))
    return float(
        values.mean() if weights is None else np.average(values[weights > 0], weights=weights[weights > 0])
    )


class _Scorer:
    """What scikit-learn asks of a scorer, besides the score."""

    __call__ = staticmethod(log_likelihood_scorer)

    def __init__(self, sample_weight: bool | str | None) -> None:
        self._request = sample_weight

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="log_likelihood_scorer")
        request.score.add_request(param="sample_weight", alias=self._request)
        request.score.add_request(param="trials", alias=True)
        return request

    def set_score_request(self, *, sample_weight: bool | str | None) -> _Scorer:
        return _Scorer(sample_weight)

    # A dict of scorers asks each this when routing is off.
    def _accept_sample_weight(self) -> bool:
        return True

    def __reduce__(self) -> tuple[object, ...]:
        return operator.methodcaller("set_score_request", sample_weight=self._request), (
            log_likelihood_scorer,
        )


for _name in ("get_metadata_routing", "set_score_request", "_accept_sample_weight"):
    setattr(log_likelihood_scorer, _name, getattr(_Scorer(True), _name))
