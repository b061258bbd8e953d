"""Diagnose a model on held-out rows, or on those that it was fitted to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from gibbs._base.arrays import Array, Seed, broadcast_shape
from gibbs._base.errors import NoMaximumError
from gibbs._base.frames import Data, take
from gibbs._base.labels import Labels
from gibbs._base.progress import Progress
from gibbs._core import Argument
from gibbs._distribution.distribution import Distribution, coordinates
from gibbs._distribution.likelihood import batch_of, labels_of, own_axes
from gibbs._families.mahalanobis import Mahalanobis
from gibbs._model.censored import Censored, Observed, Outcome, ends, mapped
from gibbs._model.support import onto_support
from gibbs._stats.inputs import Floats, Indices, as_outcomes, first_index, own_generator, require_count
from gibbs._stats.predictions import differ_in_unit_axes, refuse_means, refuse_probabilities

from .covariates import By, check_by
from .diagnosis import Diagnosis
from .evidence import sidak
from .examine import examine, with_rootogram
from .peers import Peer
from .residuals import quantile_residuals

_IMPUTATIONS = 10


def diagnose(p: Data, y: Outcome, *, by: By = None, rng: Seed = None) -> Diagnosis:
    """Check whether held-out outcomes follow the distribution that a model gives them.

    If they do, ``cdf(y)`` is uniform, overall and within any group of the inputs. The rows are taken to be
    independent, and ``p`` not to have been fitted to them; `Fit.diagnose` checks a fit on its own rows.

    Parameters
    ----------
    p : Distribution or scipy.stats distribution
        The model's predictions, as from ``loss.given(f, scale=s)`` or ``scipy.stats.gamma(a, scale=s)``.
    y : array_like or Censored
        The observed outcomes: numbers, vectors, counts or class labels.
    by : array_like, dict or data frame, optional
        A group label or a continuous covariate for each row, or several as columns. It must not be computed
        from ``y``. By default the prediction, and the scale if each row has its own; ``{}`` for none.
        Numbers go into 2 to 10 bins of equal count, unless they have at most 10 values, or are integers with
        5 rows or more for most.
    rng : int or numpy.random.Generator, optional
        Randomises the transform within a mass: a count, a class, a mass at 0 or a censored range.

    Returns
    -------
    Diagnosis

    Examples
    --------
    >>> import gibbs, numpy as np
    >>> y = np.random.default_rng(0).standard_t(4, size=1000)
    >>> gibbs.diagnose(gibbs.SquaredError().given(0.0, scale=2.0), y).verdict
    'The errors have heavier tails than the loss assumes: try StudentT or Huber, and let rank_losses choose.'
    >>> gibbs.diagnose(gibbs.StudentT(df=4).given(0.0), y).pvalue > 0.05
    True
    """
    if type(p).__name__ == "multivariate_normal_frozen":
        p = Mahalanobis(p.cov).given(p.mean)
    outcomes = as_outcomes(y)
    if isinstance(p, Distribution):
        batch, name = batch_of(p), batch_of(p).family.name
        own, loop = own_axes(batch, outcomes) and outcomes.shape[-1:] != (1,), batch.loop_shape
        is_column = not own and not batch.family.has_vectors and differ_in_unit_axes(outcomes.shape, loop)
        first = -len(loop) if is_column else own - len(outcomes.shape)
        labels = labels_of(p).shifted(-first)
        if is_column and len(outcomes.shape) < len(loop) and not batch.family.has_classes:
            p = coordinates(p)[tuple(0 if n == 1 else slice(None) for n in loop)]
            p, loop = Distribution(p.loss, batch_of(p).args, 0), p.batch_shape
        if not isinstance(outcomes, Censored):
            outcomes = onto_support(outcomes, batch.family.support)
    else:
        p = Peer(p)
        name, loop, labels = p.name, p.batch_shape, Labels()
        is_column = differ_in_unit_axes(outcomes.shape, loop)
        broadcast_shape(
            (Argument("y"), Argument("p")),
            (ends(outcomes)[0], np.broadcast_to(0, outcomes.shape if is_column else loop)),
        )
    if is_column or isinstance(outcomes, Censored):
        outcomes = mapped(outcomes, lambda x: x.reshape(loop if is_column else x.shape))
    if isinstance(p, Distribution) and not isinstance(outcomes, Censored):
        refuse_means(batch.family, outcomes, np.asarray(batch_of(p).args[0]))
    with check_by(labels.meet("y", y), by).naming_columns():
        evidence = examine(p, outcomes, by, own_generator(rng))
    if evidence.outcome == "class":
        refuse_probabilities(batch.family, ends(outcomes)[0], np.asarray(batch.args[0]))
    adjusted = [sidak(check.pvalue, len(evidence.checks)) for check in evidence.checks]
    return Diagnosis(with_rootogram(evidence, p, outcomes), adjusted, name)


def diagnose_estimated(
    p: Distribution,
    y: Observed,
    refit: Callable[[Observed, Indices | None], Distribution],
    *,
    weights: ArrayLike | None = None,
    by: By = None,
    n_resamples: int = 199,
    rng: Seed = None,
    progress: bool = False,
) -> Diagnosis:
    """Diagnose a model on the rows that it was fitted to, by a parametric bootstrap.

    ``refit(y_new, rows)`` fits the model to other outcomes and returns it on the same inputs. ``rows`` is
    None, or under frequency weights lists each row as often as it counts.
    """
    require_count(n_resamples, "n_resamples", 20)  # with fewer, no p-value could be below 0.05
    generator = own_generator(rng)
    rows = None
    if weights is not None:
        rows = _repeated_rows(np.asarray(weights, float))
        y, by = y[rows], _repeated_by(by, rows, np.size(weights))
        p = refit(y, rows)
    if isinstance(y, Censored):
        log_prob, y = p.log_prob(y), _completed(p, y, lambda y: refit(y, rows), generator)
        evidence = examine(p := refit(y, rows), y, by, generator)
        evidence.log_prob = log_prob
    else:
        evidence = with_rootogram(examine(p, y, by, generator), p, y)
    table = [[check.pvalue for check in evidence.checks]]
    with Progress("diagnose", progress) as report:
        for done in range(n_resamples):
            report(f"refit {done + 1} of {n_resamples}")
            simulated = _simulate(p, evidence.residuals, generator)
            try:
                checks = examine(refit(simulated, rows), simulated, by, generator).checks
            except NoMaximumError:
                continue  # the real data have a maximum, so the reference is the samples that have one too
            found = {check.name: check.pvalue for check in checks}
            table.append([found.get(check.name, 1.0) for check in evidence.checks])
    if len(table) - 1 < max(n_resamples / 4, 20):
        raise NoMaximumError(
            f"only {len(table) - 1} of {n_resamples} simulated data sets have a maximum of the likelihood, "
            "too few to calibrate the checks: use gibbs.diagnose on held-out rows"
        )
    return Diagnosis(evidence, _calibrated(np.array(table)), batch_of(p).family.name, len(table) - 1, rows)


def _completed(
    p: Distribution, y: Censored, refit: Callable[[Array], Distribution], rng: np.random.Generator
) -> Array:
    """Draw each censored outcome within its range, since how others would be censored is not known.

    Draws from the estimate itself would fit it too well. Alternating them with draws of the parameters, as in
    Tanner and Wong's data augmentation, makes them like outcomes that were never censored.
    """
    for _ in range(_IMPUTATIONS):
        z, each = quantile_residuals(p, y, rng), coordinates(p)
        drawn = np.where(z < 0, each.icdf(special.ndtr(z)), each.isf(special.ndtr(-z)))
        exact = np.clip(drawn, y.low, y.high)
        with contextlib.suppress(NoMaximumError):
            p = refit(_simulate(refit(exact), z, rng))
    return exact


def _simulate(p: Distribution, residuals: Floats, rng: np.random.Generator) -> Array:
    """Draw an outcome for each row, though the rows may share one prediction, or be ignored."""
    shared = residuals.shape[: residuals.ndim - len(p.batch_shape) - len(p.event_shape)]
    simulated = p.sample(shared, rng)
    ignored = getattr(p.loss, "ignore_index", None)
    return simulated if ignored is None else np.where(np.isnan(residuals), ignored, simulated)


def _calibrated(pvalues: Floats) -> list[float]:
    """Adjust row 0, the real data's p-value for each check, against the simulated rows below it.

    Fitting shrinks each check's statistic by a different amount, so each is first replaced by its rank in its
    column. A row's score is its most extreme rank, with ties broken by the nominal p-value. The rows are
    exchangeable under the model, so the share that score as low as the real data is a p-value.
    """
    # A check that the fit satisfies exactly (the mean residual of least squares) varies only by rounding.
    pvalues = np.where(pvalues > 0.999, 1.0, pvalues)
    order = stats.rankdata(pvalues, method="max", axis=0) * pvalues.size + stats.rankdata(
        pvalues, method="max"
    ).reshape(pvalues.shape)
    return np.mean(order.min(axis=1)[:, None] <= order[0], axis=0).tolist()


def _repeated_rows(weights: Floats) -> Indices:
    fractional = weights != np.round(weights)
    if fractional.any():
        index = first_index(fractional)
        raise ValueError(
            f"diagnose needs weights that count whole rows, but weight {index} is {weights[index]}"
        )
    return np.repeat(np.arange(len(weights)), weights.astype(np.intp))


def _repeated_by(by: By, rows: Indices, n: int) -> By:
    if isinstance(by, dict):
        return {name: _repeated(column, rows, n) for name, column in by.items()}
    return None if by is None else _repeated(by, rows, n)


def _repeated(by: ArrayLike, rows: Indices, n: int) -> ArrayLike:
    if np.shape(by)[:1] != (n,):
        raise ValueError(f"by must have a value for each of the {n} rows, not shape {np.shape(by)}")
    return take(by, rows)
